"""Deviations of images, and moving statistics of signals."""

import itertools
from functools import partial

import numpy as np

from benchmarks.filters.job import Job, call

PHOTO = (2048, 2048)
MOVING = {"avg": "mean", "sum": "sum", "min": "min", "max": "max", "std": "std"}
deviation = partial(call, "poolwright.std_pool")


def jobs():
    for dtype, size in itertools.product(("float32", "uint8"), (3, 7, 15, 31)):
        ours = deviation(size, stride=1, padding="same", pad_mode="reflect")
        peers, slack = {"opencv": partial(_opencv, size)}, 1e-3 * (255 if dtype == "uint8" else 1)
        yield Job(f"std-{size}", PHOTO, dtype, ours, peers, ("sliding std",), (1e-3, slack))
    for dtype, size in itertools.product(("float32", "uint16"), (2, 4, 32)):
        peers, ours = {"numpy": partial(_numpy_blocks, size)}, deviation(size)
        yield Job(f"std-blocks-{size}", PHOTO, dtype, ours, peers, ("block std",), (1e-4, 1e-6))
    yield from _moving((4_000_000,), "float64", MOVING, (5, 50, 1000, 100_000), axis=0)
    yield from _moving((4_000_000,), "float32", ("avg", "std"), (10, 1000, 100_000), axis=0)
    for shape, axis in (((40_000, 100), 0), ((100, 40_000), 1)):
        yield from _moving(shape, "float64", ("avg", "max", "std"), (20, 5000), axis)


def _moving(shape, dtype, ops, windows, axis):
    """One cell in a hundred is NaN, and half a window is enough."""
    for op, window in itertools.product(ops, windows):
        placing = {"axes": axis, "stride": 1, "padding": [(window - 1, 0)]}
        absent = {"nodata": np.nan, "min_count": window // 2}
        ours = call(f"poolwright.{op}_pool", window, **placing, **absent)
        peers = {"bottleneck": call(f"bottleneck.move_{MOVING[op]}", window, window // 2, axis)}
        # Bottleneck's float32 sums drift, since it adds and subtracts from end to end.
        tolerance = (1e-6, 1e-6) if dtype == "float64" else (1e-2, 0.1)
        yield Job(f"moving-{op}-{window}", shape, dtype, ours, peers, ("moving",), tolerance, 0.01)


def _opencv(size, x):
    """The mean square less the squared mean, which loses digits to the data's offset."""
    import cv2

    mean, square = (box(x, cv2.CV_32F, (size, size)) for box in (cv2.boxFilter, cv2.sqrBoxFilter))
    return cv2.sqrt(cv2.max(cv2.subtract(square, cv2.multiply(mean, mean)), 0))


def _numpy_blocks(size, x):
    return x.reshape(len(x) // size, size, -1, size).std((1, 3), dtype="float32")
