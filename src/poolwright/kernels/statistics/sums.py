"""The sum and the mean. Floats are safe from overflow on the way; `integers` are exact."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.halves import to_float
from poolwright.codegen.idioms import divided
from poolwright.codegen.program import Hazard
from poolwright.codegen.rounding import Rounding
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32, F64, I32, Type
from poolwright.codegen.values import Value, select
from poolwright.core.dtypes import DType, is_float, mean_dtype, sum_dtype
from poolwright.core.keywords import Divided, Typed
from poolwright.core.limits import MAX_TAPS, MAX_WIDE_MEAN_TAPS
from poolwright.core.signatures import Default
from poolwright.kernels.statistics import runtimes
from poolwright.kernels.statistics.integers import IntegerSum, TwoWordSum, needs_two_words
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import encode_real
from poolwright.kernels.statistics.statistic import Linear, Reduction, Runtime, Statistic, register

_ROOM = 2.0**41  # more than the cells of any window


class Rounded(Typed, total=False):
    rounding: Annotated[Rounding | Runtime, Default("half_away")]


class MeanKeywords(Divided, Rounded): ...


class _Linear(Statistic):
    weighs = "any"
    resamples = True

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        if reduction.layer is not None:
            return LayerSum
        if reduction.weighs:
            return FloatSum if bounds.complete else WeightedSum
        if is_float(reduction.source):
            return FloatSum
        return TwoWordSum if needs_two_words(reduction, bounds) else IntegerSum

    def derivative(self, own: Mapping[str, Any]) -> Linear:
        return Linear()


@register
class Sum(_Linear):
    name = "sum"
    takes = Typed
    additive = True

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.sum(**keywords)

    def result_type(self, source: DType) -> DType:
        return sum_dtype(source)


@register
class Mean(_Linear):
    name = "avg"
    takes = MeanKeywords
    adaptive = keeps_range = True

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        if reduction.runtime is None:
            return super().reducer(reduction, bounds, target)
        return runtimes.reducer_for(reduction)

    def deferred(self, reduction: Reduction, givens: Givens, sorts: bool) -> dict[str, Any]:
        if reduction.runtime is not None:
            givens.numbers |= runtimes.numbers_for(reduction)
        return {}

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.mean(**keywords)

    def result_type(self, source: DType) -> DType:
        return mean_dtype(source)

    def divides(self, own: Mapping[str, Any]) -> bool:
        return True

    def most_taps(self, source: DType) -> int:
        return MAX_WIDE_MEAN_TAPS if source.itemsize == 8 and source.kind in "iu" else MAX_TAPS


class FloatReducer(Reducer):
    """Keeps one or more sums of terms of the cells."""

    inexact = True

    def choose_type(self) -> bool:
        """Sets the type of the sums; returns whether cells can span its whole range."""
        source, result = self.reduction.source, self.reduction.result
        needs_digits = not is_float(result) and result.itemsize > 2
        self.type = self.float_type(precise=self.bounds.long_chains or needs_digits)
        if not is_float(source):
            return source.itemsize == 8 and self.type == F32
        is_float16 = source.kind == "f" and source.itemsize == 2
        return not is_float16 and (self.type == F32 or self.source == F64)

    def number(self, cells: Cells) -> Value:
        value, quant = cells.value, self.reduction.quant
        if quant is not None:
            value = value.to(I32) - quant.zero_point
        return to_float(value, self.reduction.source, self.type)

    def combine(self, a: State, b: State) -> State:
        return tuple(x + y for x, y in zip(a, b, strict=True))

    def averaged(self, total: Value, tally: Tally) -> Value:
        if self.reduction.divides and tally.weight is not None and not self.reduction.divisor:
            weight = tally.weight.to(self.type)
            # Only a true quotient finds the ties of an integer's rounding.
            return total * (1 / weight) if is_float(self.reduction.result) else total / weight
        if self.reduction.divides:
            return divided(total, self.divisor(total.k, tally, self.type), not tally.varies)
        return total


class FloatSum(FloatReducer):
    """A sum or mean. A second sum, scaled down, stands in on overflow."""

    linear = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.may_overflow = self.choose_type()
        if self.may_overflow and self.fast:
            self.hazards = Hazard.OVERFLOW
        return ((self.type, 0.0),) * (2 if self.may_overflow and not self.fast else 1)

    def widen(self, cells: Cells) -> State:
        x = self.number(cells)
        return (x,) if len(self.identity) == 1 else (x, x * (1 / _ROOM))

    def hand_over(self, state: State) -> State:
        if not self.may_overflow:
            return state
        scaled = state[0] * (1 / _ROOM)
        return state[0], scaled if self.fast else select(abs(scaled) < math.inf, scaled, state[1])

    def finish(self, state: State, tally: Tally) -> State:
        result = self.averaged(state[0], tally)
        if len(state) == 2:
            rescued = self.averaged(state[1], tally) * _ROOM
            result = select(abs(state[0]) < math.inf, result, rescued)
        return (encode_real(result, self.reduction),)


class WeightedSum(FloatReducer):
    """The sum of cells times their weights and, for a mean, the sum of the weights.

    Only float64 can overflow on the way, and a second sum, scaled down, then stands in.
    """

    linear = True
    sums = 1

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.type = self.float_type(precise=self.reduction.weighs)
        self.sums = 2 if self.source == F64 and self.reduction.weighs else 1
        adds_weights = self.reduction.divides and not self.reduction.divisor
        return ((self.type, 0.0),) * (self.sums + adds_weights)

    def widen(self, cells: Cells) -> State:
        x = self.number(cells)
        weight = x.k.value(1 if cells.weight is None else cells.weight, self.type, x.lanes)
        terms = [x, x * (1 / _ROOM)] if self.sums == 2 else [x]
        weighed = terms if cells.weight is None else [term * weight for term in terms]
        return (*weighed, weight)[: len(self.identity)]

    def finish(self, state: State, tally: Tally) -> State:
        divisor = state[-1] if len(state) > self.sums else self.reduction.divisor or 1
        result = state[0] / divisor
        if self.sums == 2:
            result = select(abs(state[0]) < math.inf, result, state[1] / divisor * _ROOM)
        return (encode_real(result, self.reduction),)


class LayerSum(WeightedSum):
    """A depthwise convolution. Codes are summed exactly, and every tap takes part."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        assert self.reduction.layer is not None
        self.type, self.zero_point = self.reduction.layer.sums, self.reduction.layer.zero_point
        if self.type == F32:
            self.type = self.float_type(precise=self.bounds.long_chains)
        return ((self.type, 0),)

    def number(self, cells: Cells) -> Value:
        return super().number(cells) - (self.zero_point or 0)

    def finish(self, state: State, tally: Tally) -> State:
        """A kernel that only estimates its cost has no channels."""
        return state if tally.channels is None else (tally.channels.finish(state[0]),)
