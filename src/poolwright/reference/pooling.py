"""The pooling functions.

`**window` takes `stride`, `padding`, `dilation`, `ceil_mode`, `layout`, `nodata`, `min_count`,
`empty`, `quant` and `out_quant`; the adaptive functions take those from `layout` on.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.reference.numbers import Array
from poolwright.reference.reductions import Cells, indexed_axes
from poolwright.reference.windows import adaptive_windows, per_axis, pooled_axes, sliding_windows


def _sliding(
    x: Any,
    kernel: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool | str = False,
    layout: str | None = None,
    **values: Any,
) -> Cells:
    windows = sliding_windows(
        np.shape(x),
        kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        layout=layout,
    )
    return Cells(x, windows, layout, **values)


def _adaptive(x: Any, size: Any, *, layout: str | None = None, **values: Any) -> Cells:
    return Cells(x, adaptive_windows(np.shape(x), size, layout), layout, **values)


def max_pool(
    x: Any,
    kernel: Any,
    *,
    return_indices: bool | str = False,
    index_dtype: Any = "int64",
    **window: Any,
) -> Any:
    """The largest cell of each window."""
    return _sliding(x, kernel, **window).extreme(True, return_indices, index_dtype)


def min_pool(
    x: Any,
    kernel: Any,
    *,
    return_indices: bool | str = False,
    index_dtype: Any = "int64",
    **window: Any,
) -> Any:
    """The smallest cell of each window."""
    return _sliding(x, kernel, **window).extreme(False, return_indices, index_dtype)


def avg_pool(
    x: Any,
    kernel: Any,
    *,
    count_include_pad: bool = False,
    divisor: int | None = None,
    rounding: str = "half_away",
    dtype: Any = None,
    **window: Any,
) -> Any:
    """The sum of each window over `divisor`, or else over its number of cells."""
    return _sliding(x, kernel, **window).mean(count_include_pad, divisor, rounding, dtype)


def sum_pool(x: Any, kernel: Any, *, dtype: Any = None, **window: Any) -> Any:
    """The sum of each window."""
    return _sliding(x, kernel, **window).sum(dtype)


def lp_pool(
    x: Any,
    kernel: Any,
    *,
    p: float = 2,
    mean: bool = False,
    count_include_pad: bool = False,
    dtype: Any = None,
    **window: Any,
) -> Any:
    """The p-th root of the sum, or the mean, of |x|^p."""
    return _sliding(x, kernel, **window).lp(p, mean, count_include_pad, dtype)


def mode_pool(x: Any, kernel: Any, **window: Any) -> Any:
    """The most frequent value of each window; the smallest wins a tie."""
    return _sliding(x, kernel, **window).mode()


def adaptive_avg_pool(
    x: Any, size: Any, *, rounding: str = "half_away", dtype: Any = None, **window: Any
) -> Any:
    """Output i is the mean of cells floor(i * I / O) up to ceil((i + 1) * I / O)."""
    return _adaptive(x, size, **window).mean(False, None, rounding, dtype)


def adaptive_max_pool(
    x: Any,
    size: Any,
    *,
    return_indices: bool | str = False,
    index_dtype: Any = "int64",
    **window: Any,
) -> Any:
    """Output i is the largest of cells floor(i * I / O) up to ceil((i + 1) * I / O)."""
    return _adaptive(x, size, **window).extreme(True, return_indices, index_dtype)


def pyramid(x: Any, factor: Any = 2, **options: Any) -> list[Any]:
    """Each level is `x` itself, pooled by the product of the factors so far."""
    calls = pyramid_calls(x, factor, **options)
    return [globals()[name](x, kernel, **keywords) for name, kernel, keywords in calls]


def pyramid_calls(
    x: Any, factor: Any = 2, *, levels: int | None = None, op: str = "avg", **options: Any
) -> Iterator[tuple[str, list[int], dict[str, Any]]]:
    """The function, kernel and keywords of each level: `levels`, or until none is smaller."""
    options |= {"ceil_mode": True} | ({"rounding": "half_even"} if op == "avg" else {})
    sizes = np.take(np.shape(x), pooled_axes(options.get("layout"), np.ndim(x)))
    listed = isinstance(factor, list | tuple) and any(np.ndim(entry) for entry in factor)
    kernel = np.ones(len(sizes), int)
    for entry in itertools.islice(factor if listed else itertools.repeat(factor), levels):
        larger = np.minimum(kernel * per_axis(entry, len(sizes)), sizes)
        if not listed and (larger == kernel).all():
            return
        kernel = larger
        yield f"{op}_pool", kernel.tolist(), options


def max_unpool(
    values: Any,
    indices: Any,
    shape: tuple[int, ...],
    *,
    layout: str | None = None,
    index_kind: str = "spatial",
) -> Array:
    """Zeros of `shape`, with the values at their indices. The last of duplicates wins."""
    values, indices = np.asarray(values), np.asarray(indices)
    result = np.zeros(shape, values.dtype.newbyteorder("="))
    used = indices != np.array(-1).astype(indices.dtype)
    if not used.any():
        return result
    axes = indexed_axes(index_kind, layout, len(shape))
    own = np.array(np.nonzero(used))
    target = own.copy()
    try:
        target[axes] = np.unravel_index(indices[used], [shape[axis] for axis in axes])
    except ValueError as error:
        raise ValidationError("an index is out of range") from error
    moved = np.nonzero((target != own).any(1))[0]
    if layout is not None and not set(moved) <= set(pooled_axes(layout, len(shape))):
        raise ValidationError("an index is outside its own plane")
    flat = np.asarray(np.ravel_multi_index(target, shape))
    cells, from_end = np.unique(flat[::-1], return_index=True)
    result.reshape(-1)[cells] = values[used][::-1][from_end]
    return result
