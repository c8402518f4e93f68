"""From the keywords about numbers to a checked `Reduction`."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, get_args

from poolwright.codegen.rounding import Rounding
from poolwright.core import dtypes
from poolwright.core.activation import cell_limits, checked_limits
from poolwright.core.arguments import choice, flag, integer, refusal
from poolwright.core.dtypes import DType, cast_scalar, is_float
from poolwright.core.errors import ValidationError
from poolwright.core.limits import MAX_TAPS
from poolwright.core.quant import Quant, checked_quant
from poolwright.core.spec import TensorSpec
from poolwright.core.window import AxisWindow
from poolwright.kernels.statistics.reducer import MET_MARKER, OVERFLOWED, WAS_EMPTY
from poolwright.kernels.statistics.statistic import RUNTIMES, Reduction, Statistic
from poolwright.ops.placing import Placed
from poolwright.ops.weights import cell_weights_spec, check_weights, may_be_empty, total_dtype

_ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)


class Keywords(Protocol):
    """As the user gave them."""

    dtype: Any
    out_quant: Any
    activation: Any
    nodata: Any
    min_count: Any
    empty: Any
    count_include_pad: Any
    divisor: Any
    rounding: Any
    pad_value: Any
    weights: Any
    cell_weights: Any

    @property
    def by_area(self) -> bool: ...


def checked_reduction(
    statistic: Statistic,
    given: Keywords,
    spec: TensorSpec,
    placing: Placed,
    index: DType | None,
    masked: bool,
) -> Reduction:
    windows, weighted = placing.windows, given.weights is not None
    result, areas = (
        _result_dtype(statistic, given.dtype, spec),
        cell_weights_spec(given.cell_weights, spec.shape),
    )
    area_type = areas.dtype if areas else None
    if weighted:
        check_weights(statistic, placing, given.weights)
    if (
        (weighted or areas or given.by_area)
        and statistic.additive
        and given.dtype is None
        and not (spec.quant or is_float(spec.dtype))
    ):
        result = total_dtype(spec.dtype, placing.weights, area_type)
    marks = result if given.empty is None or statistic.picks else spec.dtype
    nodata = None if given.nodata is None else _checked_nodata(given.nodata, spec.dtype, marks)
    own = [(k.name, k.check(k.name, getattr(given, k.name))) for k in statistic.own_keywords]
    min_count = integer("min_count", given.min_count, 1, MAX_TAPS)
    if min_count > 1 and nodata is None and not masked:
        rule = "a window with too few cells gives the no-data value; pass nodata= or a masked array"
        raise refusal("min_count", min_count, rule)
    rounding: Any = choice("rounding", given.rounding, (*_ROUNDINGS, *RUNTIMES))
    reduction = Reduction(
        statistic,
        spec.dtype,
        result,
        index,
        settings=tuple(own),
        count_include_pad=flag("count_include_pad", given.count_include_pad),
        divisor=None if given.divisor is None else integer("divisor", given.divisor, 1, 2**31 - 1),
        rounding="half_away" if rounding in RUNTIMES else rounding,
        nodata=nodata,
        masked=masked,
        min_count=min_count,
        empty=None if given.empty is None else held_number("empty", given.empty, result),
        quant=spec.quant,
        pad_value=held_number("pad_value", given.pad_value, spec.dtype),
        footprint=bool(placing.weights) and not weighted,
        weighted=weighted,
        cell_weights=area_type,
        out_quant=_result_quant(statistic, given, spec.quant, result),
    )
    if given.activation is not None:
        reduction = _activated(reduction, given.activation, rounding)
    taps = math.prod([w.most_counted if w.adaptive else w.kernel for w in windows])
    _check_window_size(reduction, taps, any(w.shares for w in windows))
    if given.by_area:
        reduction = _by_area(reduction, windows)
    if not reduction.skips and given.empty is None and not is_float(result):
        _refuse_nan(reduction, windows)
        if _needs_a_cell(reduction) and (areas or (placing.weights and may_be_empty(placing))):
            reduction = replace(reduction, refuses_empty=True)
    if given.dtype is not None or reduction.weighs:
        return reduction
    return guarding_overflow(reduction, math.prod([w.most_cells for w in windows]))


def _activated(reduction: Reduction, activation: object, rounding: str) -> Reduction:
    real = checked_limits(activation)
    limits = cell_limits(real, reduction.result, reduction.out_quant, rounding)
    if reduction.nodata is not None and reduction.marker == reduction.nodata:
        cutting = [limit for limit, given in zip(limits, real, strict=True) if math.isfinite(given)]
        if reduction.nodata in cutting:
            rule = f"results at its limit would read as nodata={reduction.nodata}"
            raise refusal("activation", activation, f"{rule}; use a masked array")
    return replace(reduction, limits=limits)


def _by_area(reduction: Reduction, windows: Sequence[AxisWindow]) -> Reduction:
    """Whole shares keep a mean of integers exact. They cannot count cells, or make fractions."""
    statistic, shares = reduction.statistic, [w.shares for w in windows if w.shares]
    is_fraction = statistic.additive and not is_float(reduction.source)
    floats = is_fraction or (bool(shares) and (statistic.votes or reduction.min_count > 1))
    parts = math.prod(each.cell for each in shares) if statistic.additive and shares else None
    return replace(reduction, float_shares=floats, divisor=parts)


def _result_dtype(statistic: Statistic, dtype: Any, spec: TensorSpec) -> DType:
    if dtype is not None:
        result = dtypes.as_dtype(dtype)
        if result.kind == "b" or not result.isnative:
            raise refusal("dtype", dtype, "it must be a float or integer type in native byte order")
        return result
    return statistic.result_type(spec.dtype) if spec.quant is None else dtypes.native(spec.dtype)


def _result_quant(
    statistic: Statistic, given: Keywords, quant: Quant | None, result: DType
) -> Quant | None:
    if given.out_quant is not None:
        if quant is None:
            rule = "it requantises a quantised input; pass quant= too, such as Quant(1.0)"
            raise refusal("out_quant", given.out_quant, rule)
        return checked_quant("out_quant", given.out_quant, result)
    if quant is None or is_float(result):
        return None
    if not statistic.keeps_range:
        rule = f"{statistic.name!r} outgrows its range; pass out_quant=, or a float dtype="
        raise refusal("quant", quant, rule)
    if result not in dtypes.QUANTISED or cast_scalar(quant.zero_point, result) is None:
        rule = f"with {quant} it must be a float, or uint8, int8 or int16 that holds the zero point"
        raise refusal("dtype", given.dtype, f"{rule}; pass another dtype= or out_quant=")
    return quant


def held_number(name: str, value: object, dtype: DType) -> int | float:
    number = cast_scalar(value, dtype)
    if number is None:
        raise refusal(name, value, f"it must be a number that {dtype.name} can hold")
    return math.nan if number != number else number  # always the same NaN, so that keys compare


def _checked_nodata(value: object, source: DType, result: DType) -> int | float:
    nodata = held_number("nodata", value, source)
    kept = cast_scalar(nodata, result)
    if kept is None or (kept != nodata and nodata is not math.nan):
        rule = f"it marks results too, and {result.name} cannot hold it exactly"
        raise refusal("nodata", value, f"{rule}; pass empty=, or a wider dtype=")
    return nodata


def _check_window_size(reduction: Reduction, taps: int, cuts_cells: bool) -> None:
    statistic, source = reduction.statistic, reduction.source
    if taps > (limit := statistic.most_taps(source)):
        unit = "equal parts of cells" if cuts_cells else "taps"
        mend = "a size that shares a factor with the shape" if cuts_cells else "a smaller kernel"
        raise ValidationError(
            f"a window has {taps} {unit}, and the limit for {statistic.name!r} of {source.name} is "
            f"{limit}; use {mend}, or pool in two steps"
        )


def _refuse_nan(reduction: Reduction, windows: Sequence[AxisWindow]) -> None:
    """The result type has no NaN, so no window may give one."""
    divides = reduction.divides and reduction.divisor is None
    if divides and reduction.count_include_pad:
        gives_nan = any(window.has_windows_past_padding for window in windows)
    else:
        gives_nan = _needs_a_cell(reduction) and any(window.has_empty_windows for window in windows)
    if gives_nan:
        raise ValidationError(
            f"a window holds no cell, so its {reduction.statistic.name!r} is NaN, which "
            f"{reduction.result.name} cannot hold; pass less padding, empty=, nodata= or floats"
        )


def _needs_a_cell(reduction: Reduction) -> bool:
    return (reduction.divides and reduction.divisor is None) or not reduction.statistic.separable


def guarding_overflow(reduction: Reduction, taps: int) -> Reduction:
    """The same, but refusing a total of so many cells that its result type cannot hold."""
    if not reduction.is_exact_total:
        return reduction
    cells, results = map(dtypes.integer_range, (reduction.source, reduction.result))
    may_overflow = cells[0] * taps < results[0] or cells[1] * taps > results[1]
    return replace(reduction, refuses_overflow=may_overflow)


def unreached_marker(reduction: Reduction, taps: int) -> int | float | None:
    """What to pass as `empty`, so that no total of so many cells can read as absent."""
    if not reduction.refuses_marker:
        return reduction.empty
    if is_float(reduction.result):
        return math.nan
    (low, high), ends = map(dtypes.integer_range, (reduction.source, reduction.result))
    end = ends[0] or ends[1]
    # GDAL and rasterio hold a marker as a float64, and misread larger ones.
    for marker in (max(-(2**53), min(end, 2**53)), end):
        if not low * taps <= marker <= high * taps:
            return marker
    return end if reduction.result.itemsize == 8 else None


def refusals(reduction: Reduction) -> tuple[tuple[int, str], ...]:
    """The error for each number that a kernel may set its flag to."""
    overflow = (
        f"a sum passes the range of {reduction.result.name}; use floats, as in dtype='float64', "
        f"or saturate with dtype={reduction.result.name!r}"
    )
    marker = (
        f"nodata={reduction.nodata}: a sum of valid cells comes to the same number, and would read "
        "as absent; pass empty= with a marker that no sum reaches, or use a masked array"
    )
    empty = (
        f"nothing takes part in some window, so its {reduction.statistic.name!r} is NaN, which "
        f"{reduction.result.name} cannot hold; pass empty=, nodata= or floats"
    )
    errors = (OVERFLOWED, overflow), (MET_MARKER, marker), (WAS_EMPTY, empty)
    possible = reduction.refuses_overflow, reduction.refuses_marker, reduction.refuses_empty
    return tuple(itertools.compress(errors, possible))
