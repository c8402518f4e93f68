"""Every function of `poolwright.ndimage` beside SciPy's, on images, volumes and signals."""

import inspect

import numpy as np

from benchmarks.filters.job import Job, call
from poolwright import ndimage

INPUTS = [
    ((1000, 1300), "uint8"),
    ((1000, 1300), "float32"),
    ((48, 150, 150), "uint16"),
    ((1_000_000,), "float64"),
    ((20, 20), "float64"),
]


def jobs():
    for name in ndimage.__all__:
        takes = inspect.signature(getattr(ndimage, name)).parameters
        for shape, dtype in INPUTS:
            rank = 1 if "axis" in takes else len(shape)
            side = {1: 15, 2: 5, 3: 3}[rank]
            weights = np.random.default_rng(0).random([side] * rank)
            known = {"size": side, "sigma": 2, "rank": 3, "percentile": 30}
            known["weights"] = weights / weights.sum()
            keywords = {key: value for key, value in known.items() if key in takes}
            sums = "footprint" not in takes and not name.startswith(("max", "min", "binary"))
            # SciPy truncates integers after each axis.
            tolerance = (1e-5, 3 * (dtype[0] == "u")) if sums else (0, 0)
            ours, theirs = (
                call(f"{package}.ndimage.{name}", **keywords) for package in ("poolwright", "scipy")
            )
            kind = "bool" if "iterations" in takes and dtype[0] == "u" else dtype
            group = "ndimage, 20 x 20" if shape == (20, 20) else "ndimage"
            yield Job(f"ndimage-{name}", shape, kind, ours, {"scipy": theirs}, (group,), tolerance)
