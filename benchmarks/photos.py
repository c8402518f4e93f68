"""The `photos` suite: shrink 200 photos of 200 sizes once, compiling included.

Every measurement starts in a new process with an empty kernel cache. The photos take 3 GB.
"""

import math
import os
import tempfile
from dataclasses import dataclass

import numpy as np

from poolwright.bench.cases import aligned_empty
from poolwright.bench.harness import Run, Suite

COUNT = 200
THUMBNAIL = 224


@dataclass(frozen=True)
class Album:
    """Photos of 1 to 12 megapixels, shrunk by `factor`, or without one to a thumbnail."""

    factor: int | None
    seed: int
    groups = ()

    @property
    def id(self):
        return f"{COUNT}-photos/" + (f"by-{self.factor}" if self.factor else f"to-{THUMBNAIL}")

    @property
    def tolerance(self):
        # INTER_AREA weighs the cells that a window's edge cuts, where adaptive pooling takes
        # them whole. On these smooth photos that moves a mean by a code or two.
        return 0, 1 if self.factor else 2

    def photos(self):
        """Each photo, which is a crop of one large picture, and the shape to shrink it to."""
        rng = np.random.default_rng(self.seed)
        picture = aligned_empty((3000, 4000, 3), np.uint8)
        rows, columns = np.ogrid[:3000, :4000]
        for channel in range(3):
            waves = 60 * np.sin(rows / (70 + channel)) + 60 * np.cos(columns / (90 - 9 * channel))
            picture[..., channel] = waves + rng.integers(126, 130, waves.shape, np.uint8)
        step = self.factor or 1
        for width in rng.choice(range(1200, 4001, step), COUNT, replace=False).tolist():
            height = math.floor(width * rng.uniform(0.56, 0.75) / step) * step
            shape = (height // step, width // step) if self.factor else (THUMBNAIL, THUMBNAIL)
            yield picture[:height, :width].copy(), shape


def shrink_all(album, shrink):
    photos = list(album.photos())

    def call():
        # Keep a little of each result to compare, and drop the rest as a saving program would.
        return tuple(shrink(photo, shape)[::16, ::16].copy() for photo, shape in photos)

    return Run(call, cold=True)


def ours(album, threads):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["POOLWRIGHT_CACHE_DIR"] = cache
        import poolwright as pw

        if album.factor:
            yield shrink_all(album, lambda x, _: pw.avg_pool(x, album.factor, layout="HWC"))
        else:
            yield shrink_all(album, lambda x, shape: pw.adaptive_avg_pool(x, shape, layout="HWC"))


def opencv(album, threads):
    import cv2

    cv2.setNumThreads(threads)
    area = cv2.INTER_AREA
    yield shrink_all(album, lambda x, shape: cv2.resize(x, shape[::-1], interpolation=area))


def suite(options):
    albums = [Album(factor, options.seed) for factor in (2, 4, None)]
    racing = {"poolwright": f"{__name__}:ours", "opencv": f"{__name__}:opencv"}
    return Suite("photos", albums, racing, cold=True)
