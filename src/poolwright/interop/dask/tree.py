"""Windows that span many chunks: each chunk is reduced alone, and the parts are merged."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from poolwright.core.dtypes import integer_range, is_float, native
from poolwright.functional.pooling import avg_pool, max_pool, sum_pool
from poolwright.interop.dask.block import Call, joined, pool_cells
from poolwright.interop.dask.cuts import Cut
from poolwright.interop.dask.tally import Tally
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.runtime.threads import thread_limit


@dataclass(frozen=True)
class Part:
    """What some of the cells of each window come to. `value` is 0 where `count` is.

    It is an extreme (with its flat `index` in x), an exact total of integers, a float64 sum,
    mean or norm, or a `Tally`.
    """

    count: Any
    value: Any
    index: Any
    masked: bool


def reduce_part(call: Call, block: Sequence[Cut], pieces: list[Any]) -> Part:
    reduction, cells = call.resolved.reduction, joined(pieces)
    masked = np.ma.isMaskedArray(cells)
    if reduction.nodata is not None:
        data, nodata = np.ma.getdata(cells), np.array(reduction.nodata, native(cells.dtype))
        cells = np.ma.MaskedArray(cells, np.isnan(data) if nodata != nodata else data == nodata)

    def pooled(function: Any, x: Any, **options: Any) -> Any:
        with thread_limit(1):
            result = pool_cells(call, block, x, function, options)
        return result if isinstance(result, tuple) else _unmasked(result)

    if np.ma.isMaskedArray(cells):
        count = pooled(sum_pool, ~np.ma.getmaskarray(cells))
    else:
        lengths = [[stop - start for start, stop in cut.bounds] for cut in block]
        count = math.prod(np.ix_(*lengths))
    index = None
    if reduction.statistic.name == "mode":
        value = Tally.of(cells, block)
    elif reduction.index is not None:
        value, index = pooled(call.sliding_function, cells, return_indices="tensor")
        value = _unmasked(value)
    elif reduction.statistic.name in ("max", "min"):
        value = pooled(call.sliding_function, cells)
    elif reduction.statistic.name == "lp":
        power = {
            "p": reduction.own["p"],
            "mean": reduction.own.get("mean"),
            "quant": reduction.quant,
        }
        value = pooled(call.sliding_function, cells, dtype="float64", **power)
    elif is_float(reduction.source):
        value = pooled(call.sliding_function, cells, dtype="float64")
    elif _wraps(reduction):
        value = pooled(sum_pool, cells)
    elif cells.itemsize == 8:
        high, low = pooled(sum_pool, cells >> 32), pooled(sum_pool, cells & 0xFFFFFFFF)
        value = (high.astype(object) << 32) + low.astype(object)
    else:
        most = math.prod(w.most_cells for w in call.resolved.windows) << 8 * cells.itemsize
        value = pooled(sum_pool, cells).astype(np.int64 if most < 2**60 else object)
    return Part(count, value, index, masked)


def _wraps(reduction: Reduction) -> bool:
    """Whether this is a sum of 64-bit integers in their own type, which wraps as NumPy's does."""
    source = native(reduction.source)
    return (
        reduction.statistic.name == "sum"
        and source == reduction.result
        and source.name.endswith("int64")
    )


def _unmasked(values: Any) -> Any:
    return values.filled(0) if np.ma.isMaskedArray(values) else values


def merge(call: Call, *parts: Part) -> Part:
    with np.errstate(all="ignore"):
        return functools.reduce(functools.partial(_merge_two, call.resolved.reduction), parts)


def regroup(
    call: Call, block: Sequence[Cut], origins: Sequence[Sequence[Cut]], *parts: Part
) -> Part:
    """The part of `block`, from `parts` whose windows each lie within one of its own, or none."""
    shape = tuple(cut.count for cut in block)
    moved, tallies = [], []
    for origin, part in zip(origins, parts, strict=True):
        targets = [
            (np.arange(old.count) + old.first) // (new.axis.kernel // old.axis.kernel) - new.first
            for old, new in zip(origin, block, strict=True)
        ]
        if isinstance(part.value, Tally):
            tallies.append((part.value, targets))
            part = replace(part, value=part.count)
        for axis, (target, size) in enumerate(zip(targets, shape, strict=True)):
            firsts, ends = (np.searchsorted(target, np.arange(size) + end) for end in (0, 1))
            taps = firsts + np.arange((ends - firsts).max())[:, None]
            part = merge(call, *[_taken(part, axis, tap, tap >= ends) for tap in taps])
        moved.append(part)
    part = merge(call, *moved)
    return replace(part, value=Tally.joined(shape, tallies)) if tallies else part


def _taken(part: Part, axis: int, windows: Any, none: Any) -> Part:
    count, value = (array.take(windows, axis, mode="clip") for array in (part.count, part.value))
    count.swapaxes(0, axis)[none] = value.swapaxes(0, axis)[none] = 0
    return replace(part, count=count, value=value)


def _merge_two(reduction: Reduction, a: Part, b: Part) -> Part:
    count, index = a.count + b.count, None
    averaged = reduction.own.get("mean") or (
        reduction.statistic.name == "avg" and is_float(reduction.source)
    )
    shares = [part.count / np.maximum(count, 1) if averaged else 1 for part in (a, b)]
    if reduction.statistic.name in ("max", "min"):
        second = _second_wins(reduction, a, b)
        value = np.where(second, b.value, a.value)
        index = None if a.index is None else np.where(second, b.index, a.index)
    elif reduction.statistic.name == "lp":
        value = largest = np.maximum(a.value, b.value)
        if reduction.own["p"] < math.inf:
            scale = np.where((largest > 0) & np.isfinite(largest), largest, 1)
            powers = [(part.value / scale) ** reduction.own["p"] for part in (a, b)]
            value = scale * (shares[0] * powers[0] + shares[1] * powers[1]) ** (
                1 / reduction.own["p"]
            )
    elif averaged:
        value = shares[0] * a.value + shares[1] * b.value
    else:
        value = a.value + b.value
    return Part(count, value, index, a.masked or b.masked)


def _second_wins(reduction: Reduction, a: Part, b: Part) -> Any:
    """A NaN beats all, and of equals the first in row-major order wins."""
    a_is_nan, b_is_nan = a.value != a.value, b.value != b.value
    wins = (b.value > a.value if reduction.statistic.name == "max" else b.value < a.value) | (
        b_is_nan > a_is_nan
    )
    if a.index is not None:
        wins |= ((a.value == b.value) | (a_is_nan & b_is_nan)) & (b.index < a.index)
    return (b.count > 0) & (wins | (a.count == 0))


def finish(call: Call, block: Sequence[Cut], part: Part) -> Any:
    reduction = call.resolved.reduction
    with thread_limit(1), np.errstate(all="ignore"):
        values = _values(reduction, part)
    lacking = part.count < reduction.min_count
    emptied = (part.count == 0) & (reduction.empty is not None)
    for where, fill in ((lacking, reduction.nodata), (emptied, reduction.empty)):
        if fill is not None:
            values = np.where(where, np.array(fill, values.dtype), values)
    if part.masked:
        values = np.ma.MaskedArray(values, lacking & ~emptied)
    if reduction.index is None:
        return values
    indices = _indices(call, block, np.maximum(part.index, 0))
    return values, np.where(lacking, -1, indices).astype(reduction.index)


def _values(reduction: Reduction, part: Part) -> Any:
    """Windows of one cell let the kernels do the requantising and converting."""
    value, each = part.value, (1,) * part.count.ndim
    quant, out_quant = reduction.quant, reduction.out_quant
    if reduction.statistic.name in ("max", "min", "mode"):
        value = value.most_frequent() if isinstance(value, Tally) else value
        value = value.astype(native(reduction.source), copy=False)
        return max_pool(value, each, quant=quant, out_quant=out_quant) if quant else value
    if _wraps(reduction):
        return value
    if reduction.statistic.name == "lp":
        value = value / out_quant.scale + out_quant.zero_point if out_quant else value
    elif is_float(reduction.source):
        value = value * (part.count / reduction.divisor) if reduction.divisor else value
    else:
        total = value - part.count * quant.zero_point if quant else value
        divisor = reduction.divisor or (
            np.maximum(part.count, 1) if reduction.statistic.name == "avg" else 1
        )
        divisor = np.asarray(divisor).astype(total.dtype)
        if not is_float(reduction.result):
            return _rounded_quotient(total, divisor, reduction)
        value = (total / divisor).astype(np.float64) * (quant.scale if quant else 1)
    return (
        value if reduction.result == np.float64 else avg_pool(value, each, dtype=reduction.result)
    )


def _rounded_quotient(total: Any, divisor: Any, reduction: Reduction) -> Any:
    zero_point = 0
    if reduction.quant and reduction.out_quant:
        zero_point = reduction.out_quant.zero_point
        ratio = Fraction(reduction.quant.scale) / Fraction(reduction.out_quant.scale)
        if ratio != 1:
            total = total.astype(object) * ratio.numerator
            divisor = divisor.astype(object) * ratio.denominator
    floor, beyond_half = total // divisor, 2 * (total % divisor) - divisor
    up = {
        "half_away": (beyond_half > 0) | ((beyond_half == 0) & (floor + zero_point >= 0)),
        "half_even": (beyond_half > 0) | ((beyond_half == 0) & (floor % 2 == 1)),
        "trunc": (total % divisor > 0) & (floor + zero_point < 0),
        "floor": False,
    }[reduction.rounding]
    return (floor + zero_point + up).clip(*integer_range(reduction.result)).astype(reduction.result)


def _indices(call: Call, block: Sequence[Cut], flat: Any) -> Any:
    """From flat positions in x to the kind of index that was asked for."""
    # NumPy 2.4 unravels a large array wrongly if its last axis has length 1.
    places = [along.reshape(flat.shape) for along in np.unravel_index(flat.ravel(), call.shape)]
    if call.resolved.index_kind != "window":
        return sum(map(np.multiply, places, call.resolved.index_weights))
    starts = np.ix_(*[[cut.start + start for start, _ in cut.bounds] for cut in block])
    taps = tuple(map(np.subtract, places, starts))
    return np.ravel_multi_index(taps, [cut.axis.kernel for cut in block], mode="clip")
