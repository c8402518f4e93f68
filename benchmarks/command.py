"""The `command` suite: whole runs of `poolwright pool`, start-up included, on a warm kernel cache.

The peers are the short scripts that one would write instead, with as many threads, and libvips
and ImageMagick where they are on the PATH. All write JPEG at quality 95 with full colour.
"""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from poolwright.bench.harness import Run, Suite

SCRIPT = """
import sys, pathlib, concurrent.futures
source, out, factor, threads = *map(pathlib.Path, sys.argv[1:3]), *map(int, sys.argv[3:])
{}
with concurrent.futures.ThreadPoolExecutor(threads) as pool:
    list(pool.map(shrink, source.iterdir()))
"""
PILLOW = """
from PIL import Image
def shrink(path):
    Image.open(path).reduce(factor).save(out / path.name, quality=95, subsampling=0)
"""
OPENCV = """
import cv2
jpeg = [cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x111111]
def shrink(path):
    small = cv2.resize(cv2.imread(path), None, None, 1 / factor, 1 / factor, cv2.INTER_AREA)
    cv2.imwrite(out / path.name, small, jpeg if path.suffix == ".jpg" else [])
"""


@dataclass(frozen=True)
class Folder:
    """`count` photos of different sizes, from `width` pixels wide down to half of that."""

    name: str
    count: int
    width: int
    suffix: str
    factor: int
    seed: int
    groups = ()

    @property
    def id(self):
        return f"{self.name}/{self.suffix}/by-{self.factor}"

    @property
    def tolerance(self):
        return 0, 1 if self.suffix == "png" else 3

    def fill(self, folder):
        """Crops of a photograph that is tiled to a camera's size."""
        from PIL import Image
        from skimage.data import coffee

        rng, tiled = np.random.default_rng(self.seed), np.tile(coffee(), (8, 7, 1))
        for number in range(self.count):
            width = rng.integers(self.width // 2, self.width, endpoint=True) // 16 * 16
            photo = Image.fromarray(tiled[: width * 3 // 4, :width])
            photo.save(folder / f"{number}.{self.suffix}", quality=92, compress_level=1)


def timed(folder, lines):
    """`lines(source, out)` lists the commands that shrink every photo."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
        folder.fill(Path(source))

        def call():
            for line in lines(Path(source), Path(out)):
                subprocess.run(list(map(str, line)), check=True)

        # Means of 8 by 8, since two JPEG encoders disagree on single pixels.
        last = Path(out, f"{folder.count - 1}.{folder.suffix}")
        yield Run(call, lambda _: np.asarray(Image.open(last).reduce(8))[:-1, :-1])


def ours(folder, threads):
    command = [sys.executable, "-m", "poolwright", "pool", "--force", "--kernel", folder.factor]
    return timed(folder, lambda source, out: [[*command, source, out]])


def script(body, folder, threads):
    command = [sys.executable, "-c", SCRIPT.format(body)]
    return timed(folder, lambda source, out: [[*command, source, out, folder.factor, threads]])


pillow, opencv = partial(script, PILLOW), partial(script, OPENCV)


def vips(folder, threads):
    saving = "[Q=95,subsample-mode=off]" * (folder.suffix == "jpg")
    options = [folder.factor, folder.factor, f"--vips-concurrency={threads}"]

    def lines(source, out):
        return [
            ["vips", "shrink", p, f"{out / p.name}{saving}", *options] for p in source.iterdir()
        ]

    return timed(folder, lines)


def magick(folder, threads):
    command = [
        "magick",
        "mogrify",
        "-limit",
        "thread",
        threads,
        "-scale",
        f"{100 / folder.factor}%",
    ]
    command += ["-quality", 95, "-sampling-factor", "1x1"] * (folder.suffix == "jpg")
    return timed(folder, lambda source, out: [[*command, "-path", out, *source.iterdir()]])


def suite(options):
    folders = [
        Folder("start-up", 1, 128, "png", 2, options.seed),
        Folder("24-photos", 24, 4000, "jpg", 2, options.seed),
        Folder("24-photos", 24, 4000, "jpg", 4, options.seed),
        Folder("8-photos", 8, 3000, "png", 2, options.seed),
    ]
    peers = ["pillow", "opencv", *filter(shutil.which, ("vips", "magick"))]
    racing = {"poolwright": f"{__name__}:ours"} | {name: f"{__name__}:{name}" for name in peers}
    return Suite("command", folders, racing)
