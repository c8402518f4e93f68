"""Turns a computed number into a cell of the result: scaling, rounding and saturation."""

import functools

import numpy as np

from poolwright.codegen.builder import Builder
from poolwright.codegen.halves import from_float, to_float
from poolwright.codegen.idioms import clamped, narrowed
from poolwright.codegen.rounding import rounded, scaled
from poolwright.codegen.types import F32, F64, I32, is_half, storage
from poolwright.codegen.values import Given, Value, is_nan, maximum, minimum, select
from poolwright.core.dtypes import DType, integer_range, is_float
from poolwright.kernels.statistics.reducer import Reducer, State, Tally
from poolwright.kernels.statistics.statistic import Reduction


def cell(k: Builder, number: Given | int | float, dtype: DType) -> Value:
    """A number as the storage type of `dtype` holds it."""
    if is_half(dtype):
        if isinstance(number, Given):
            return from_float(k.value(number, F32), dtype)
        number = int(np.array(number, dtype.newbyteorder("=")).view(np.uint16))
    return k.value(number, storage(dtype))


def equals(cells: Value, number: int | float, dtype: DType) -> Value:
    """Which cells of `dtype` are this number, which may be NaN."""
    if is_float(dtype):
        cells = to_float(cells, dtype, F64 if cells.type == F64 else F32)
    return cells.is_nan() if is_nan(number) else cells.equals(number)


def off_marker(result: Value, rounded_up: Value, reduction: Reduction) -> Value:
    """Moves a result that would read as absent to the nearest other value of its type."""
    marker, dtype = reduction.avoided, reduction.result
    if marker is None or reduction.is_exact_total:
        return result
    below, above = (cell(result.k, near, dtype) for near in reduction.beside_avoided)
    return select(equals(result, marker, dtype), select(rounded_up, below, above), result)


def encode_real(x: Value, reduction: Reduction) -> Value:
    """The result for a float. Under quantisation, `x` counts input steps from the zero point."""
    quant, out_quant = reduction.quant, reduction.out_quant
    if quant is not None:
        x = scaled(x, reduction.factor)
    if is_float(reduction.result):
        result = from_float(x, reduction.result)
        return off_marker(result, x < to_float(result, reduction.result, x.type), reduction)
    zero_point = 0 if out_quant is None else out_quant.zero_point
    rounding = reduction.rounding
    lowest, highest = integer_range(reduction.result)
    type = storage(reduction.result)
    if rounding != "half_even":
        x, zero_point = x + zero_point, 0
    codes = rounded(x, rounding, lowest, highest, type, zero_point)
    return off_marker(narrowed(codes + zero_point, type), x < codes.to(x.type), reduction)


def encode_integer(x: Value, lowest: int, highest: int, dtype: DType) -> Value:
    """An integer that lies between `lowest` and `highest`, saturated to the integer `dtype`."""
    floor, ceiling = integer_range(dtype)
    if max(lowest, x.type.lowest) < floor:
        x = maximum(x, floor)
    if min(highest, x.type.highest) > ceiling:
        x = minimum(x, ceiling)
    return narrowed(x, storage(dtype))


def requantised(cells: Value, reducer: Reducer) -> Value:
    """The result for a cell that was picked out of the input."""
    reduction = reducer.reduction
    if reduction.quant is None or reduction.quant == reduction.out_quant:
        return cells
    steps = cells.to(I32) - reduction.quant.zero_point
    return encode_real(steps.to(reducer.float_type()), reduction)


@functools.cache
def limited(kind: type[Reducer]) -> type[Reducer]:
    """The same kind of reducer, with its results held between the reduction's `limits`."""

    def finish(self: Reducer, state: State, tally: Tally) -> State:
        values, *others = kind.finish(self, state, tally)
        dtype, limits = self.reduction.result, self.reduction.limits
        assert limits is not None
        if is_half(dtype):
            return from_float(clamped(to_float(values, dtype, F32), *limits), dtype), *others
        return clamped(values, *limits), *others

    return type(f"Limited{kind.__name__}", (kind,), {"finish": finish})
