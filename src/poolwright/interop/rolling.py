"""Moving statistics, with the windows and the gaps that pandas has."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from poolwright.arrays import Adapter, adapter_for, is_instance
from poolwright.core.arguments import as_number, choice, flag, integer, refusal
from poolwright.core.dtypes import as_dtype, is_float
from poolwright.core.errors import ValidationError
from poolwright.core.limits import MAX_TAPS
from poolwright.functional.dispatch import function_of, run_pooling
from poolwright.functional.hooks import container_for
from poolwright.functional.pooling import avg_pool
from poolwright.kernels.statistics import STATISTICS
from poolwright.runtime.calls import calls

_PLACING = ("kernel", "stride", "padding", "dilation", "ceil_mode", "axes", "layout", "footprint")
_ABOUT_GAPS = ("empty", "skipna", "quant", "out_quant")
# With these, it matters how far a window reaches past the ends.
_FEEL_PADDING = ("weights", "pad_mode", "count_include_pad")
_SHORT_PAD = 4096  # cutting a shorter one to the length would cost a kernel for each length
_PANDAS_AXES = {"index": 0, "columns": 1}


def rolling(
    x: Any,
    window: int,
    op: str = "avg",
    *,
    axis: Hashable = 0,
    center: bool = False,
    min_count: int | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """The statistic `op` of the `window` cells that end at each cell, or that lie around it.

    >>> rolling([1, 2, 6, 4, 8], 3)
    array([nan, nan,  3.,  4.,  6.])
    >>> rolling([1, np.nan, 6, 4, 8], 3, "max", center=True, min_count=1)
    array([1., 6., 6., 8., 8.])

    NaN is absent, and a window with fewer than `min_count` cells, by default `window`, gives NaN.
    `options` are the statistic's, such as `ddof` and `q`. The result has the kind, shape and labels
    of `x`, which may be a pandas Series or DataFrame. For xarray, `axis` names a dimension.
    """
    call = None
    if type(x) is np.ndarray and type(op) is str and "cell_weights" not in options:
        kind = type(STATISTICS.get(op))
        result = calls.call(x, out, "rolling", kind, window, axis, center, min_count, options)
        if result is not None:
            return result
        call = ("rolling", kind, window, axis, center, min_count, options)

    if is_instance(x, "pandas", "Series") or is_instance(x, "pandas", "DataFrame"):
        if out is not None:
            raise refusal("out", type(out), "pandas results are new objects; drop out")
        axis = _PANDAS_AXES.get(axis, axis) if isinstance(axis, str) else axis
        cells = _pandas_cells(x)
        values = rolling(
            cells, window, op, axis=axis, center=center, min_count=min_count, **options
        )
        return _labelled_as(x, values)

    function = function_of(choice("op", op, STATISTICS))
    if type(adapter := adapter_for(x)) is Adapter:
        x = adapter.view(x, "x")
    is_named = hasattr(container_for(x), "NAMES_AXES")
    axis, size = _dimension(x, axis) if is_named else _axis(x, axis)
    keywords = (function.__kwdefaults__ or {}) | _keywords(
        op, window, size, center, min_count, options
    )
    if not size and is_named:
        return x.copy()
    if not size:  # only an axis that is not pooled may be empty
        x, axis, out = x[None], 0, None if out is None else out[None]
    nodata = options.get("nodata")
    cells = (_named_floats if is_named else _floats)(x, axis, nodata)
    # xarray's variables may each have a marker of their own.
    keywords |= {"axes": [axis], "nodata": None if is_named else math.nan, "out": out}
    result = run_pooling(function, cells, keywords, call if cells is x and size else None)
    return result if size else result[0]


def _keywords(
    op: str, window: Any, size: int, center: Any, min_count: Any, options: dict[str, Any]
) -> dict[str, Any]:
    """Those of the pooling function, along an axis of `size` cells."""
    for name in options.keys() & {*_PLACING, *_ABOUT_GAPS, "return_indices"}:
        raise refusal(name, options[name], f"rolling has no such option; drop it, or use {op}_pool")
    if (dtype := options.get("dtype")) is not None and not is_float(as_dtype(dtype)):
        raise refusal("dtype", dtype, "it must be a float type, since gaps are NaN")
    window = integer("window", window, 1, MAX_TAPS)
    least = window if min_count is None else integer("min_count", min_count, 0, window)
    after = (window - 1) // 2 if flag("center", center) else 0
    before = window - 1 - after
    if not any(name in options for name in _FEEL_PADDING):
        before, after = (min(pad, max(size - 1, _SHORT_PAD)) for pad in (before, after))
    kernel: int | None = before + 1 + after
    if (weights := options.get("weights")) is not None:
        if tuple(np.shape(weights)) != (window,):
            raise refusal("weights", weights, f"it must have one for each of the {window} cells")
        kernel = None
        if min_count is None:  # a cell of no weight takes no part
            least = sum(1 for weight in weights if weight)
    elif options.get("cell_weights") is None and 0 < (as_number(options.get("ddof")) or 0) < 2**31:
        least = max(least, int(options["ddof"]) + 1)  # NumPy would divide by 0; pandas gives NaN
    placing = {"kernel": kernel, "stride": 1, "padding": [(before, after)]}
    empty = 0 if least == 0 and STATISTICS[op].additive else None
    return options | placing | {"min_count": max(least, 1), "empty": empty}


def _axis(x: Any, axis: Any) -> tuple[int, int]:
    if not (shape := x.shape):
        raise ValidationError("x is a single number; a window needs an axis to roll along")
    axis = integer("axis", axis, -len(shape), len(shape) - 1) % len(shape)
    return axis, shape[axis]


def _dimension(x: Any, axis: Any) -> tuple[Hashable, int]:
    if not any(dim == axis for dim in x.sizes):
        if is_instance(x, "xarray", "Dataset") or isinstance(axis, str):
            raise refusal("axis", axis, f"it must be one of the dimensions {tuple(x.sizes)}")
        axis = x.dims[_axis(x, axis)[0]]
    return axis, x.sizes[axis]


def _floats(x: Any, axis: Hashable, nodata: Any) -> Any:
    """With NaN in place of `nodata`."""
    # A library of the array API may have type objects of its own.
    is_foreign = hasattr(x, "__array_namespace__") and not isinstance(x.dtype, np.dtype)
    has_nan = is_float(
        as_dtype((adapter_for(x).view(x, "x") if is_foreign else x).dtype, "x.dtype")
    )
    if has_nan and (nodata is None or nodata != nodata):
        return x
    absent: Any = {} if nodata is None or nodata != nodata else {"nodata": nodata, "empty": np.nan}
    # JAX may have no float64.
    widest = x.__array_namespace__().result_type(float) if is_instance(x, "jax", "Array") else float
    return avg_pool(x, 1, axes=[axis], dtype=None if has_nan else widest, **absent)  # type: ignore[list-item]


def _named_floats(x: Any, dim: Hashable, nodata: Any) -> Any:
    if is_instance(x, "xarray", "Dataset"):
        return x.assign({name: _named_floats(x[name], dim, nodata).variable for name in x})
    return _floats(x, dim, nodata) if dim in x.dims and x.dtype.kind in "biuf" else x


def _pandas_cells(x: Any) -> Any:
    """In float64, as pandas computes whatever the columns' types."""
    types = x.dtypes.tolist() if x.ndim == 2 else [x.dtype]
    if (kinds := set(types)) == {np.dtype(np.float64)}:
        return np.asarray(x.values)
    for dtype in kinds:
        if dtype.kind not in "biuf" and dtype != np.dtype(object):
            name = x.columns[types.index(dtype)] if x.ndim == 2 else x.name
            mend = "drop it, as with select_dtypes('number'), or make it the index"
            raise ValidationError(f"x has a column {name!r} of {dtype}, which is no number; {mend}")
    try:
        first = object if np.dtype(object) in kinds else np.float64  # an object may be pandas.NA
        return x.to_numpy(first, na_value=np.nan).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValidationError(f"x holds objects that are no numbers: {error}") from error


def _labelled_as(x: Any, values: Any) -> Any:
    import pandas as pd

    if x.ndim == 1:
        return pd.Series(values, x.index, name=x.name, copy=False)
    return pd.DataFrame(values, x.index, x.columns, copy=False)
