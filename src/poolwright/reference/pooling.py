"""The pooling functions."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.kernels.statistics import STATISTICS
from poolwright.reference.numbers import Array
from poolwright.reference.reductions import Cells, indexed_axes
from poolwright.reference.runtimes import RUNTIMES, runtime_mean
from poolwright.reference.windows import (
    adaptive_windows,
    listed_axes,
    per_axis,
    pooled_axes,
    sliding_windows,
)

_PLACING = ("stride", "padding", "dilation", "ceil_mode", "pad_mode", "footprint", "weights")
_ABOUT_CELLS = ("nodata", "min_count", "empty", "quant", "out_quant", "pad_value", "cell_weights")


def pool(
    op: str,
    x: Any,
    kernel: Any = None,
    *,
    layout: str | None = None,
    axes: Any = None,
    **keywords: Any,
) -> Any:
    """Any statistic, by the name that `poolwright.Pool` takes."""

    def taken(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: keywords.pop(name) for name in names if name in keywords}

    statistic = STATISTICS[op.removeprefix("adaptive_").removeprefix("area_")]
    padding = keywords.get("padding", 0)
    if op == statistic.name:
        windows = sliding_windows(np.shape(x), kernel, layout=layout, axes=axes, **taken(_PLACING))
    else:
        windows = adaptive_windows(np.shape(x), kernel, layout, axes, op.startswith("area_"))
    if axes is not None:
        pooled = listed_axes(axes, None, np.ndim(x))
        layout = "".join("SX"[axis in pooled] for axis in range(np.ndim(x)))
    cells = Cells(statistic, x, windows, layout, **taken(_ABOUT_CELLS))
    activation, rounding = keywords.pop("activation", None), keywords.get("rounding", "")
    if rounding in RUNTIMES:
        may_be_global = op != statistic.name or isinstance(kernel, str)
        results = runtime_mean(cells, may_be_global, padding, **keywords)
    else:
        results = statistic.define(cells, **keywords)
    if activation is not None:
        cells.activate(results[0] if isinstance(results, tuple) else results, activation, rounding)
    return results


max_pool = partial(pool, "max")
min_pool = partial(pool, "min")
avg_pool = partial(pool, "avg")
sum_pool = partial(pool, "sum")
lp_pool = partial(pool, "lp")
var_pool = partial(pool, "var")
std_pool = partial(pool, "std")
mode_pool = partial(pool, "mode")
median_pool = partial(pool, "median")


def quantile_pool(x: Any, kernel: Any = None, q: Any = None, **keywords: Any) -> Any:
    return pool("quantile", x, kernel, q=q, **keywords)


def adaptive_avg_pool(x: Any, size: Any, **keywords: Any) -> Any:
    """Output i is the mean of cells floor(i * I / O) up to ceil((i + 1) * I / O)."""
    return pool("adaptive_avg", x, size, **keywords)


def adaptive_max_pool(x: Any, size: Any, **keywords: Any) -> Any:
    return pool("adaptive_max", x, size, **keywords)


def resample(x: Any, size: Any, *, op: str = "avg", **keywords: Any) -> Any:
    """Output i spans i * I / O up to (i + 1) * I / O, where cell c spans c up to c + 1."""
    return pool(f"area_{op}", x, size, **keywords)


def pyramid(x: Any, factor: Any = 2, **options: Any) -> list[Any]:
    """Each level is `x` itself, pooled by the product of the factors so far."""
    calls = pyramid_calls(x, factor, **options)
    return [globals()[name](x, kernel, **keywords) for name, kernel, keywords in calls]


def pyramid_calls(
    x: Any, factor: Any = 2, *, levels: int | None = None, op: str = "avg", **options: Any
) -> Iterator[tuple[str, list[int], dict[str, Any]]]:
    """The function, kernel and keywords of each level: `levels`, or until none is smaller."""
    options |= {"ceil_mode": True} | ({"rounding": "half_even"} if op in ("avg", "median") else {})
    sizes = np.take(
        np.shape(x), listed_axes(options.get("axes"), options.get("layout"), np.ndim(x))
    )
    dtype, nodata = np.asarray(x).dtype, options.get("nodata")
    if op == "sum" and dtype.kind in "biu" and nodata is not None and options.get("empty") is None:
        reachable = not np.ma.isMaskedArray(x) and (nodata != 0 or dtype.kind == "i")
        far = (2**64 - 1, -(2**63)) if dtype.itemsize == 8 else (2**53, -(2**53))
        options["empty"] = far[dtype.kind != "u"] if reachable else None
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
