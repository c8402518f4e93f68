"""Median filters of a 4096 x 4096 image on a CUDA device, beside CuPy's.

python -m benchmarks.gpu.medians
"""

import time

import cupy as cp
import numpy as np
from cupyx.scipy import ndimage

import poolwright as pw
from benchmarks.filters.job import Job, disk

SHAPE = (4096, 4096)
SIZES = {"float32": (3, 5, 7, 9, 11, 15, 21), "uint8": (3, 5, 7, 15), "float64": (3, 7)}


def timed(call):
    """The result, the seconds of the first call, and the median milliseconds of later ones."""
    start, times = time.perf_counter(), []
    result = call()
    cp.cuda.Device().synchronize()
    first = time.perf_counter() - start
    while len(times) < 20 and sum(times) < 100:
        before, after = cp.cuda.Event(), cp.cuda.Event()
        before.record()
        call()
        after.record()
        after.synchronize()
        times.append(cp.cuda.get_elapsed_time(before, after))
    return result, first, np.median(times)


def race(name, x, footprint):
    window = {"kernel": footprint.shape} if footprint.all() else {"footprint": footprint}
    options = {"stride": 1, "padding": "same", "pad_mode": "symmetric", **window}
    ours, first, our_time = timed(lambda: pw.median_pool(x, **options))
    shape = {"size": footprint.shape} if footprint.all() else {"footprint": cp.asarray(footprint)}
    theirs, _, their_time = timed(lambda: ndimage.median_filter(x, **shape))
    cp.testing.assert_array_equal(ours, theirs)
    print(
        f"{name:8} {x.dtype.name:8} {our_time:7.3f} ms, CuPy {their_time:8.3f} ms: "
        f"{their_time / our_time:5.1f}x; first call {first:.2f} s"
    )


def main():
    for dtype, sizes in SIZES.items():
        x = cp.asarray(Job("", SHAPE, dtype, None, {}).input())
        for size in sizes:
            race(f"{size} x {size}", x, np.ones((size, size), bool))
        race("disk 3", x, disk(3))


if __name__ == "__main__":
    main()
