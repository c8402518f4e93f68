"""Order statistics."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.core.arguments import refusal
from poolwright.functional.pooling import max_pool, min_pool, quantile_pool
from poolwright.ndimage import filters
from poolwright.ndimage.calls import body, drop_in
from poolwright.ndimage.filters import Filter
from poolwright.ndimage.windows import (
    FilterError,
    Form,
    Window,
    at_least_one,
    box,
    checked_axes,
    misuse,
    per_axis,
    shaped,
)


@drop_in
def maximum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The largest cell of each window.

    >>> maximum_filter([1, 5, 2, 0, 0], 3)
    array([5, 5, 5, 2, 0])
    """
    window, taps = flat_window(input, size, footprint, mode, cval, origin, axes)
    return picked(max_pool, input, window, taps).giving(output)


@drop_in
def minimum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The smallest cell of each window."""
    window, taps = flat_window(input, size, footprint, mode, cval, origin, axes)
    return picked(min_pool, input, window, taps).giving(output)


@drop_in
def maximum_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """`maximum_filter` along one axis."""
    return body(maximum_filter)(
        input, at_least_one(size), None, output, mode, cval, origin, axes=axis
    )


@drop_in
def minimum_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """`minimum_filter` along one axis."""
    return body(minimum_filter)(
        input, at_least_one(size), None, output, mode, cval, origin, axes=axis
    )


@drop_in
def rank_filter(
    input: Any,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """Each window's cell of this `rank`, where 0 is the smallest and -1 the largest."""
    rank = operator.index(rank)
    window, taps, count = _ranked_window(input, size, footprint, mode, cval, origin, axes)
    if not -count <= rank < count:
        raise misuse("rank", rank, f"the window has {count} cells")
    if (rank := rank % count) in (0, count - 1):
        return picked(max_pool if rank else min_pool, input, window, taps).giving(output)
    return picked(
        quantile_pool, input, window, taps, q=rank / (count - 1), method="nearest"
    ).giving(output)


@drop_in
def median_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The middle cell of each window; of two, the larger."""
    return body(percentile_filter)(
        input, 50, size, footprint, output, mode, cval, origin, axes=axes
    )


@drop_in
def percentile_filter(
    input: Any,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """`rank_filter`, with that share of each window's cells below the rank."""
    if not -100 <= percentile <= 100:
        raise misuse("percentile", percentile, "it must lie from -100 to 100")
    *_, count = _ranked_window(input, size, footprint, mode, cval, origin, axes)
    rank = min(count - 1, int(count * (percentile + 100.0 * (percentile < 0)) / 100))
    return body(rank_filter)(input, rank, size, footprint, output, mode, cval, origin, axes=axes)


def flat_window(
    form: Form, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> tuple[Window, NDArray[Any] | None]:
    """With its footprint, unless that is a whole box."""
    if footprint is not None:
        if not footprint.any():
            raise refusal("footprint", footprint, "it must have a tap that is not 0")
        if not footprint.all():
            return shaped(form, axes, "footprint", footprint, mode, cval, origin), footprint != 0
        size = footprint.shape
    if size is None:
        raise FilterError("there is no window; pass size= or footprint=")
    return box(form, checked_axes(axes, form.ndim), size, mode, cval, origin), None


def _ranked_window(
    form: Form, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> tuple[Window, NDArray[Any] | None, int]:
    """As `flat_window`, with its number of cells. Here SciPy takes a size as it does an array."""
    if footprint is None and size is not None:
        sizes = per_axis("size", size, len(checked_axes(axes, form.ndim)))
        window = shaped(form, axes, "footprint", np.broadcast_to(True, sizes), mode, cval, origin)
        return window, None, math.prod(window.shape)
    if footprint is None:
        raise FilterError("there is no window; pass size= or footprint=")
    window = shaped(form, axes, "footprint", footprint, mode, cval, origin)
    return window, footprint != 0, int(np.count_nonzero(footprint))


def picked(
    function: Any, form: Form, window: Window, taps: NDArray[Any] | None, **keywords: Any
) -> Filter:
    """For a statistic that is one of its cells."""
    if form.dtype.kind == "c":
        raise TypeError(f"the input is {form.dtype}, and complex numbers have no order")
    window = window.for_cells(form.dtype)
    footprint = None if taps is None else window.pooled(taps)
    return filters.pooled(function, window, form.dtype, footprint=footprint, **keywords)
