"""poolwright's functions in plain, slow NumPy: the definition that the kernels are tested against.

>>> import numpy as np
>>> from poolwright import reference
>>> reference.avg_pool(np.array([1, 2, 4, 9], "uint8"), 2)
array([2, 7], dtype=uint8)

It shares no geometry or arithmetic with the kernels. Integers are exact and floats are worked in
float64. It holds every tap of every window in memory at once, takes NumPy arrays only, has no
`out` or `device`, and does not diagnose bad arguments.
"""

from poolwright.reference.patches import col2im, conv, im2col
from poolwright.reference.pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    max_unpool,
    median_pool,
    min_pool,
    mode_pool,
    pool,
    pyramid,
    quantile_pool,
    resample,
    std_pool,
    sum_pool,
    var_pool,
)

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "col2im",
    "conv",
    "im2col",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "median_pool",
    "min_pool",
    "mode_pool",
    "pool",
    "pyramid",
    "quantile_pool",
    "resample",
    "std_pool",
    "sum_pool",
    "var_pool",
]
