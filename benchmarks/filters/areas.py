"""Resampling by area."""

from functools import partial

import numpy as np

from benchmarks.filters.job import Job, call

SIZES = [
    ((2048, 2048), "float32", (614, 614)),
    ((2048, 2048), "float32", (50, 50)),
    ((2048, 2048), "uint8", (614, 614)),
    ((2048, 2048), "uint16", (1500, 1500)),
    ((2048, 2048, 3), "uint8", (224, 224)),
    ((2048, 2048, 3), "uint8", (1365, 1365)),
    ((3023, 4031, 3), "uint8", (600, 800)),
    ((375, 500, 3), "uint8", (112, 150)),
    ((600, 600), "float32", (1400, 1400)),
]


def jobs():
    for shape, dtype, size in SIZES:
        peers, tolerance = {"opencv": partial(_opencv, size)}, (1e-3, float(dtype != "float32"))
        if dtype == "uint8":  # Pillow takes each cell wholly or not at all
            peers["pillow"], tolerance = partial(_pillow, size), (0, 64)
        ours = call("poolwright.resample", size, layout="HWC"[: len(shape)])
        yield Job(f"resample-{size[0]}", shape, dtype, ours, peers, ("resample",), tolerance)


def _opencv(size, x):
    import cv2

    return cv2.resize(x, size[::-1], interpolation=cv2.INTER_AREA)


_pictures = {}


def _pillow(size, x):
    from PIL import Image

    if id(x) not in _pictures:  # so that converting the input is not timed
        _pictures.clear()
        _pictures[id(x)] = x, Image.fromarray(x)
    return np.asarray(_pictures[id(x)][1].resize(size[::-1], Image.Resampling.BOX))
