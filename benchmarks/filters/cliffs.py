"""Calls that would be far slower than their neighbours without a way of their own.

Each has a peer, or is followed by the same call without its feature, whose name ends in "-plain".
"""

from functools import partial

import numpy as np

from benchmarks.filters.job import Job, call, disk

IMAGE, SMALL, SIGNAL = (1024, 1024), (512, 512), (1_024_000,)
SAME = {"stride": 1, "padding": "same"}
BELL = np.hanning(27)[1:-1]
# The function, the input's shape and type, the keywords, and those that make the feature.
FEATURES = {
    "dilated-mean": ("avg", IMAGE, "float32", {"kernel": 101, **SAME}, {"dilation": 5}),
    "dilated-border": (
        "avg",
        IMAGE,
        "float32",
        {"kernel": 101, "pad_mode": "reflect", **SAME},
        {"dilation": 2},
    ),
    "dilated-max": ("max", IMAGE, "float32", {"kernel": 31, **SAME}, {"dilation": 2}),
    "dilated-median": ("median", (100_000,), "float64", {"kernel": 501, **SAME}, {"dilation": 2}),
    "all-padding": ("sum", IMAGE, "float32", {"kernel": 31, **SAME}, {"padding": 40}),
    "l3-blocks": ("lp", IMAGE, "float32", {"kernel": 4}, {"p": 3}),
    "l1.5": ("lp", IMAGE, "float32", {"kernel": 15, **SAME}, {"p": 1.5}),
    "l2.2": ("lp", IMAGE, "float32", {"kernel": 15, **SAME}, {"p": 2.2}),
    "indices": ("max", SIGNAL, "uint8", {"kernel": 1000}, {"return_indices": True}),
    "clipped-weights": (
        "avg",
        SMALL,
        "float32",
        {"weights": (BELL, BELL), "pad_mode": "edge", **SAME},
        {"pad_mode": None},
    ),
    "weighted-std": (
        "std",
        SMALL,
        "float32",
        {"kernel": 25, **SAME},
        {"kernel": None, "weights": (BELL, BELL)},
    ),
    "absent-median": ("median", IMAGE, "uint8", {"kernel": 3, **SAME}, {"nodata": 100}),
}


def jobs():
    for name, (op, shape, dtype, plain, feature) in FEATURES.items():
        pool = partial(call, f"poolwright.{op}_pool")
        yield Job(f"cliff-{name}", shape, dtype, pool(**plain | feature), {})
        yield Job(f"cliff-{name}-plain", shape, dtype, pool(**plain), {})
    blocks, boxes = call("poolwright.avg_pool", 2), call("poolwright.avg_pool", 15, **SAME)
    for name, order in (("mask-order", "F"), ("mask-order-plain", "C")):
        yield Job(f"cliff-{name}", IMAGE, "float32", blocks, {}, made=partial(_masked, order))
    yield Job("cliff-long-mean", IMAGE, "int32", boxes, {}, made=np.int64)
    yield Job("cliff-long-mean-plain", IMAGE, "float64", boxes, {})
    ours, scipy = (partial(_flood, library) for library in ("poolwright", "scipy"))
    yield Job("cliff-flood", IMAGE, "bool", ours, {"scipy": scipy})
    yield from _modes()


def _modes():
    images = {"noise": _noise, "labels": _labels}
    for name, footprint in (
        ("21", np.ones((21, 21), bool)),
        ("disk-10", disk(10)),
        ("51", np.ones((51, 51), bool)),
    ):
        ours = call("poolwright.mode_pool", footprint=footprint, **SAME)
        peers = {"skimage": call("skimage.filters.rank.modal", footprint)}
        for kind, made in images.items():
            for dtype in ("uint8", "uint16"):
                yield Job(f"cliff-mode-{name}-{kind}", SMALL, dtype, ours, peers, made=made)


def _noise(x):
    return np.random.default_rng(0).integers(0, 256, x.shape, x.dtype)


def _labels(x):
    """Twelve classes in bands with speckled edges."""
    return x // (np.iinfo(x.dtype).max // 12 + 1)


def _masked(order, x):
    return np.ma.MaskedArray(x, np.array(x > 0.8, order=order))


def _flood(library, mask):
    seeds = np.zeros_like(mask)
    seeds[0] = mask[0]
    return call(f"{library}.ndimage.binary_dilation", iterations=-1, mask=mask)(seeds)
