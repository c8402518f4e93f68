"""SciPy's filters and morphology, with its signatures, on poolwright's kernels.

>>> from poolwright import ndimage
>>> ndimage.median_filter([1, 90, 3, 4, 8], 3)
array([1, 3, 4, 4, 8])

Arrays may be from NumPy, CuPy, PyTorch, JAX, Dask or xarray. Unlike in SciPy, a NaN touches only
its own windows, and an integer sum or mean is rounded once.
"""

from poolwright.ndimage.binary import (
    binary_closing,
    binary_dilation,
    binary_erosion,
    binary_opening,
)
from poolwright.ndimage.grey import (
    black_tophat,
    grey_closing,
    grey_dilation,
    grey_erosion,
    grey_opening,
    morphological_gradient,
    white_tophat,
)
from poolwright.ndimage.linear import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    uniform_filter,
    uniform_filter1d,
)
from poolwright.ndimage.ranks import (
    maximum_filter,
    maximum_filter1d,
    median_filter,
    minimum_filter,
    minimum_filter1d,
    percentile_filter,
    rank_filter,
)

__all__ = [
    "binary_closing",
    "binary_dilation",
    "binary_erosion",
    "binary_opening",
    "black_tophat",
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "morphological_gradient",
    "percentile_filter",
    "rank_filter",
    "uniform_filter",
    "uniform_filter1d",
    "white_tophat",
]
