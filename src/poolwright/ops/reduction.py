"""From the keywords about numbers to a checked `Reduction`."""

import math
import sys
from collections.abc import Sequence
from typing import Any, Protocol, get_args

from poolwright.core import dtypes
from poolwright.core.arguments import as_number, choice, flag, integer, refusal
from poolwright.core.dtypes import DType, cast_scalar, is_float
from poolwright.core.errors import ValidationError
from poolwright.core.limits import MAX_TAPS, MAX_WIDE_MEAN_TAPS
from poolwright.core.quant import Quant, checked_quant
from poolwright.core.spec import TensorSpec
from poolwright.core.window import AxisWindow
from poolwright.kernels.problem import Op, Reduction, Rounding

_ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)


class Keywords(Protocol):
    """As the user gave them."""

    dtype: Any
    out_quant: Any
    nodata: Any
    min_count: Any
    empty: Any
    p: Any
    mean: Any
    count_include_pad: Any
    divisor: Any
    rounding: Any


def checked_reduction(
    op: Op,
    given: Keywords,
    spec: TensorSpec,
    windows: Sequence[AxisWindow],
    index: DType | None,
    masked: bool,
) -> Reduction:
    result = _result_dtype(op, given.dtype, spec)
    nodata = None if given.nodata is None else _checked_nodata(given.nodata, spec.dtype, result)
    min_count = integer("min_count", given.min_count, 1, MAX_TAPS)
    if min_count > 1 and nodata is None and not masked:
        rule = "a window with too few cells gives the no-data value; pass nodata= or a masked array"
        raise refusal("min_count", min_count, rule)
    reduction = Reduction(
        op,
        spec.dtype,
        result,
        index,
        p=_checked_power(given.p),
        mean=flag("mean", given.mean),
        count_include_pad=flag("count_include_pad", given.count_include_pad),
        divisor=None if given.divisor is None else integer("divisor", given.divisor, 1, 2**31 - 1),
        rounding=choice("rounding", given.rounding, _ROUNDINGS),
        nodata=nodata,
        masked=masked,
        min_count=min_count,
        empty=None if given.empty is None else _held("empty", given.empty, result),
        quant=spec.quant,
        out_quant=_result_quant(op, given, spec.quant, result),
    )
    _check_window_size(reduction, windows)
    if nodata is None and not masked and not is_float(result):
        _refuse_nan(reduction, windows)
    return reduction


def _result_dtype(op: Op, dtype: Any, spec: TensorSpec) -> DType:
    if dtype is not None:
        result = dtypes.as_dtype(dtype)
        if result.kind == "b" or not result.isnative:
            raise refusal("dtype", dtype, "it must be a float or integer type in native byte order")
        return result
    if spec.quant is None:
        if op == "sum":
            return dtypes.sum_dtype(spec.dtype)
        if op == "avg":
            return dtypes.mean_dtype(spec.dtype)
        if op == "lp" and not is_float(spec.dtype):
            return dtypes.FLOAT32
    return dtypes.native(spec.dtype)


def _result_quant(op: Op, given: Keywords, quant: Quant | None, result: DType) -> Quant | None:
    if given.out_quant is not None:
        if quant is None:
            rule = "it requantises a quantised input; pass quant= too, such as Quant(1.0)"
            raise refusal("out_quant", given.out_quant, rule)
        return checked_quant("out_quant", given.out_quant, result)
    if quant is None or is_float(result):
        return None
    if op in ("sum", "lp"):
        rule = f"the result of {op!r} outgrows its range; pass out_quant=, or a float dtype="
        raise refusal("quant", quant, rule)
    if result not in dtypes.QUANTISED or cast_scalar(quant.zero_point, result) is None:
        rule = f"with {quant} it must be a float, or uint8, int8 or int16 that holds the zero point"
        raise refusal("dtype", given.dtype, f"{rule}; pass another dtype= or out_quant=")
    return quant


def _held(name: str, value: object, dtype: DType) -> int | float:
    number = cast_scalar(value, dtype)
    if number is None:
        raise refusal(name, value, f"it must be a number that {dtype.name} can hold")
    return math.nan if number != number else number  # always the same NaN, so that keys compare


def _checked_nodata(value: object, source: DType, result: DType) -> int | float:
    nodata = _held("nodata", value, source)
    kept = cast_scalar(nodata, result)
    if kept is None or (kept != nodata and nodata is not math.nan):
        rule = f"it marks results too, and {result.name} cannot hold it exactly"
        raise refusal("nodata", value, f"{rule}; pass a wider dtype=")
    return nodata


def _checked_power(p: object) -> float:
    number = as_number(p)
    if number is None or not (0 < number <= sys.float_info.max or number == math.inf):
        raise refusal("p", p, "it must be a number above 0, or math.inf")
    return float(number)


def _check_window_size(reduction: Reduction, windows: Sequence[AxisWindow]) -> None:
    taps = math.prod([w.most_cells if w.adaptive else w.kernel for w in windows])
    source = reduction.source
    wide_mean = reduction.op == "avg" and source.itemsize == 8 and source.kind in "iu"
    limit = MAX_WIDE_MEAN_TAPS if wide_mean else MAX_TAPS
    if taps > limit:
        raise ValidationError(
            f"a window has {taps} taps, and the limit for {reduction.op!r} of {source.name} is "
            f"{limit}; use a smaller kernel, or pool in two steps"
        )


def _refuse_nan(reduction: Reduction, windows: Sequence[AxisWindow]) -> None:
    """The result type has no NaN, so no window may give one."""
    divides = (reduction.op == "avg" or reduction.mean) and reduction.divisor is None
    if divides and reduction.count_include_pad:
        gives_nan = any(window.has_windows_past_padding for window in windows)
    else:
        gives_nan = (divides or reduction.op == "mode") and any(
            window.has_empty_windows for window in windows
        )
    if gives_nan:
        raise ValidationError(
            f"a window holds no cell, so its {reduction.op!r} is NaN, which "
            f"{reduction.result.name} cannot hold; pass less padding, nodata= or a float type"
        )
