"""Round windows, weights and borders."""

from functools import partial

import numpy as np

from benchmarks.filters.job import Job, call, disk

PHOTO = (2048, 2048)
SAME = {"stride": 1, "padding": "same"}
MIRRORED = {**SAME, "pad_mode": "reflect"}  # as OpenCV's borders are


def jobs():
    for shape, dtype in ((PHOTO, "uint8"), (PHOTO, "float32"), ((700, 1100), "uint16")):
        for radius in (1, 3, 10, 25):
            ours = call("poolwright.max_pool", footprint=disk(radius), **SAME)
            peers = {"opencv": call("cv2.dilate", disk(radius).astype("uint8"))}
            yield Job(f"disk-max-{radius}", shape, dtype, ours, peers)
    for radius in (3, 10):
        ours = call("poolwright.avg_pool", footprint=disk(radius), **MIRRORED)
        peers = {"opencv": call("cv2.filter2D", -1, disk(radius) / disk(radius).sum())}
        yield Job(f"disk-mean-{radius}", PHOTO, "float32", ours, peers, tolerance=(1e-4, 1e-6))
    for shape, dtype in ((PHOTO, "float32"), ((700, 1100), "uint16"), ((1080, 1920, 3), "uint8")):
        for sigma in (1, 3, 10):
            taps = np.exp(-0.5 * (np.arange(-4 * sigma, 4 * sigma + 1) / sigma) ** 2)
            ours = call("poolwright.avg_pool", weights=(taps, taps), axes=(0, 1), **MIRRORED)
            peers = {"opencv": call("cv2.GaussianBlur", (len(taps),) * 2, sigma)}
            # OpenCV rounds the weights of integers.
            tolerance = (1e-5, 0) if dtype == "float32" else (1e-3, 2)
            yield Job(f"gaussian-{sigma}", shape, dtype, ours, peers, tolerance=tolerance)
    for size in (3, 7):
        weights = np.random.default_rng(size).random((size, size), "float32")
        ours = call("poolwright.sum_pool", weights=weights, **MIRRORED)
        peers = {"opencv": call("cv2.filter2D", -1, weights)}
        yield Job(f"weights-{size}", PHOTO, "float32", ours, peers, tolerance=(1e-5, 0))
    for name, size, dtype in (("max", 3, "uint8"), ("max", 21, "float32"), ("avg", 7, "uint16")):
        pool = partial(call, f"poolwright.{name}_pool", size, **SAME)
        for mode in (None, "reflect", "constant", "wrap"):
            yield Job(
                f"{name}-{size}-border-{mode or 'none'}", PHOTO, dtype, pool(pad_mode=mode), {}
            )
