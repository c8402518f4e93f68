"""`rolling` beside Bottleneck on arrays, and beside pandas on its own objects."""

import functools
import itertools

from benchmarks.filters.job import Job, call

OPS = {"avg": "mean", "sum": "sum", "min": "min", "max": "max", "std": "std", "median": "median"}
# A shape, the axis, and windows. Rolling along the last axis is what Fortran's order comes to.
SIGNALS = (
    ((2_000_000,), 0, (5, 100, 100_000)),
    ((40_000, 50), 0, (5, 100, 10_000)),
    ((50, 40_000), 1, (5, 100, 10_000)),
    ((1000,), 0, (20,)),
)


def jobs():
    """One cell in a hundred is NaN, and half a window is enough."""
    alike = {"tolerance": (1e-6, 1e-6), "absent": 0.01}
    for (shape, axis, windows), (op, theirs) in itertools.product(SIGNALS, OPS.items()):
        for window in windows:
            ours = call("poolwright.rolling", window, op, axis=axis, min_count=window // 2)
            peers = {"bottleneck": call(f"bottleneck.move_{theirs}", window, window // 2, axis)}
            name = f"rolling-{op}-{window}"
            yield Job(name, shape, "float64", ours, peers, ("rolling arrays",), **alike)
            if axis == 0:
                ours = functools.partial(_ours, window, op)
                peers = {"pandas": functools.partial(_pandas, window, theirs)}
                yield Job(f"{name}-pandas", shape, "float64", ours, peers, ("rolling",), **alike)


def _labelled(x):
    import pandas as pd

    return (pd.Series if x.ndim == 1 else pd.DataFrame)(x, copy=False)


def _ours(window, op, x):
    import poolwright as pw

    return pw.rolling(_labelled(x), window, op, min_count=window // 2).values


def _pandas(window, method, x):
    options = {"ddof": 0} if method == "std" else {}
    return getattr(_labelled(x).rolling(window, window // 2), method)(**options).values
