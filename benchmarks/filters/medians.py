"""Median filters, moving medians, and the medians of blocks."""

from functools import partial

import numpy as np

from benchmarks.filters.job import Job, call, disk

PHOTO = (2048, 2048)
SMALL = (512, 512)  # SciPy takes seconds for each megapixel
SAME = {"stride": 1, "padding": "same", "pad_mode": "edge"}
median = partial(call, "poolwright.median_pool")


def jobs():
    for size in (3, 5, 7, 9, 15, 31, 101):
        for dtype in ("uint8", "uint16", "float32")[: 3 if size <= 5 else 1]:
            peers = {"opencv": call("cv2.medianBlur", size)}
            yield Job(f"median-{size}", PHOTO, dtype, median(size, **SAME), peers)
    for size in (3, 9):
        peers = {"opencv": call("cv2.medianBlur", size)}
        ours = median(size, layout="HWC", **SAME)
        yield Job(f"median-{size}", (1200, 1200, 3), "uint8", ours, peers)
    for dtype in ("uint16", "float32"):
        for size in (7, 15, 21, 31):
            yield _against_scipy(f"median-{size}", SMALL, dtype, np.ones((size, size), bool))
        for radius in (3, 10):
            yield _against_scipy(f"median-disk-{radius}", SMALL, dtype, disk(radius))
    yield _against_scipy("median-3", (64, 256, 256), "uint16", np.ones((3, 3, 3), bool))
    for size, dtype in ((2, "float32"), (4, "float32"), (8, "float32"), (32, "float32")):
        peers = {"numpy": partial(_numpy_blocks, size)}
        yield Job(f"median-blocks-{size}", PHOTO, dtype, median(size), peers)
    odd = {"tensorstore": partial(_tensorstore_blocks, 4)}  # which takes the lower of two
    lower = call("poolwright.quantile_pool", 4, 0.5, method="lower")
    yield Job("lower-median-blocks-4", PHOTO, "float32", lower, odd)
    for window in (5, 11, 31, 101, 1001, 100_000):
        for shape, absent in (((4_000_000,), 0), ((4_000_000,), 0.01), ((200_000, 20), 0.01)):
            ours = median(window, axes=0, stride=1, padding=[(window - 1, 0)], nodata=np.nan)
            peers = {"bottleneck": call("bottleneck.move_median", window, 1, axis=0)}
            name = f"moving-median-{window}" + "-nan" * bool(absent)
            yield Job(name, shape, "float64", ours, peers, absent=absent)


def _against_scipy(name, shape, dtype, footprint):
    window = {"kernel": footprint.shape} if footprint.all() else {"footprint": footprint}
    peers = {"scipy": call("scipy.ndimage.median_filter", footprint=footprint, mode="nearest")}
    return Job(name, shape, dtype, median(**window, **SAME), peers)


def _numpy_blocks(size, x):
    return np.median(x.reshape(len(x) // size, size, -1, size), (1, 3))


def _tensorstore_blocks(size, x):
    import tensorstore

    return (
        tensorstore.downsample(tensorstore.array(x, copy=False), [size] * 2, "median")
        .read()
        .result()
    )
