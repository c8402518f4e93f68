"""Filters of a 4096 x 4096 image on a CUDA device, beside CuPy's.

python -m benchmarks.gpu.filters
"""

import time
from functools import partial

import cupy as cp
import numpy as np
from cupyx.scipy import ndimage

import poolwright as pw
from benchmarks.filters.job import Job, disk

SHAPE = (4096, 4096)
MEDIANS = {"float32": (3, 5, 7, 9, 11, 15, 21), "uint8": (3, 5, 7, 15), "float64": (3, 7)}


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


def race(name, x, our_call, their_call, error=0):
    ours, first, our_time = timed(our_call)
    theirs, _, their_time = timed(their_call)
    assert abs(ours.astype(float) - theirs).max() <= error, name
    print(
        f"{name:32} {x.dtype.name:8} {our_time:7.3f} ms, CuPy {their_time:8.3f} ms: "
        f"{their_time / our_time:5.1f}x; first call {first:.2f} s",
        flush=True,
    )


def same_call(name, detail, x, error=0, **keywords):
    on_device = {key: cp.asarray(v) if np.ndim(v) else v for key, v in keywords.items()}
    ours, theirs = getattr(pw.ndimage, name), getattr(ndimage, name)
    race(f"{name} {detail}", x, lambda: ours(x, **keywords), lambda: theirs(x, **on_device), error)


def plain_formula(x, size):
    """CuPy has only the deviation that loses digits."""
    x = x.astype("float32", copy=False)
    variance = ndimage.uniform_filter(x * x, size) - ndimage.uniform_filter(x, size) ** 2
    return cp.sqrt(variance.clip(0))


def blocks(x, size):
    return x.reshape(len(x) // size, size, -1, size).std((1, 3), dtype="float32")


def smoothed_zoom(x, size):
    """CuPy has no resampling by area."""
    smooth = ndimage.uniform_filter(x, round(len(x) / size))
    return ndimage.zoom(smooth, size / len(x), order=1, mode="nearest", grid_mode=True)


def nearest_calls(x):
    """The errors are shares of the cells' range."""
    sliding = partial(pw.std_pool, stride=1, padding="same", pad_mode="symmetric")
    for name, ours, theirs, sizes, error in (
        ("sliding deviation", sliding, plain_formula, (3, 7, 15, 31), 0.01),
        ("block deviation", pw.std_pool, blocks, (4, 32), 0.01),
        ("resample", pw.resample, smoothed_zoom, (1229, 224), 0.2),
    ):
        for size in sizes:
            calls = partial(ours, x, size), partial(theirs, x, size)
            race(f"{name} {size}", x, *calls, error * float(x.max()))


def main():
    for dtype, sizes in MEDIANS.items():
        x = cp.asarray(Job("", SHAPE, dtype, None, {}).input())
        for size in sizes:
            same_call("median_filter", size, x, size=size)
        same_call("median_filter", "disk 3", x, footprint=disk(3))
        if dtype == "float64":
            continue
        error = 1e-5 if dtype == "float32" else 3  # CuPy truncates after each axis
        for radius in (3, 10, 25):
            same_call("maximum_filter", f"disk {radius}", x, footprint=disk(radius))
        for size in (3, 21):
            same_call("maximum_filter", size, x, size=size)
            same_call("uniform_filter", size, x, error, size=size)
        for sigma in (1, 3, 10):
            same_call("gaussian_filter", sigma, x, error, sigma=sigma)
        for radius in (1, 10):
            weights = disk(radius) / disk(radius).sum()
            same_call("correlate", f"disk {radius}", x, error, weights=weights)
        same_call("white_tophat", "disk 7", x, footprint=disk(7))
        nearest_calls(x)


if __name__ == "__main__":
    main()
