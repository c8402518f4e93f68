"""Sliding maxima and means over squares, on 8- and 16-bit images."""

import itertools

import numpy as np

from benchmarks.filters.job import Job, call
from benchmarks.filters.stencils import MIRRORED, PHOTO, SAME


def jobs():
    images = itertools.product((PHOTO, (1080, 1920, 3)), ("uint8", "uint16"))
    for (shape, dtype), size in itertools.product(images, (5, 9, 21, 45)):
        ours = call("poolwright.max_pool", size, axes=(0, 1), **SAME)
        peers = {"opencv": call("cv2.dilate", np.ones((size, size), "uint8"))}
        yield Job(f"box-max-{size}", shape, dtype, ours, peers, ("boxes",))
        ours = call("poolwright.avg_pool", size, axes=(0, 1), **MIRRORED)
        peers = {"opencv": call("cv2.blur", (size, size))}
        # On a GPU the peer is CuPy, which truncates after each axis.
        yield Job(f"box-mean-{size}", shape, dtype, ours, peers, ("boxes",), tolerance=(0, 2))
