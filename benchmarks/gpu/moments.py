"""Deviations and resampling of a 4096 x 4096 image on a CUDA device, beside CuPy's nearest.

python -m benchmarks.gpu.moments
"""

from functools import partial

import cupy as cp
from cupyx.scipy import ndimage

import poolwright as pw
from benchmarks.filters.job import Job
from benchmarks.gpu.medians import SHAPE, timed

SAME = {"stride": 1, "padding": "same", "pad_mode": "symmetric"}


def plain_formula(x, size):
    x = x.astype("float32", copy=False)
    variance = ndimage.uniform_filter(x * x, size) - ndimage.uniform_filter(x, size) ** 2
    return cp.sqrt(variance.clip(0))


def blocks(x, size):
    return x.reshape(len(x) // size, size, -1, size).std((1, 3), dtype="float32")


def smoothed_zoom(x, size):
    """CuPy has no resampling by area."""
    smooth = ndimage.uniform_filter(x, round(len(x) / size))
    return ndimage.zoom(smooth, size / len(x), order=1, mode="nearest", grid_mode=True)


def main():
    for dtype in ("float32", "uint8"):
        x = cp.asarray(Job("", SHAPE, dtype, None, {}).input())
        for name, ours, theirs, sizes in (
            ("sliding std", partial(pw.std_pool, **SAME), plain_formula, (3, 7, 15, 31)),
            ("block std", pw.std_pool, blocks, (4, 32)),
            ("resample", pw.resample, smoothed_zoom, (1229, 224)),
        ):
            for size in sizes:
                our_time, their_time = (timed(partial(f, x, size))[2] for f in (ours, theirs))
                print(
                    f"{name:12} {size:4} {dtype:8} {our_time:7.3f} ms, "
                    f"CuPy {their_time:8.3f} ms: {their_time / our_time:5.1f}x"
                )


if __name__ == "__main__":
    main()
