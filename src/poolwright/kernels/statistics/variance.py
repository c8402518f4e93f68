"""The variance and the standard deviation, which lose no digits to the data's offset."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.halves import to_float
from poolwright.codegen.idioms import multiply_add, near_root_of_quotient, small_to_float
from poolwright.codegen.program import Hazard
from poolwright.codegen.rounding import scaled
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32, F64, I32, Type
from poolwright.codegen.values import Value, maximum, select
from poolwright.core.arguments import as_number, refusal
from poolwright.core.dtypes import FLOAT32, DType, integer_range, is_float
from poolwright.core.keywords import Typed
from poolwright.core.limits import MAX_TAPS
from poolwright.core.signatures import Default
from poolwright.kernels import tuning
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import encode_real
from poolwright.kernels.statistics.statistic import Composed, Reduction, Statistic, register

# Squares about one of n cells add up to at most n times those about the mean, and so magnify
# rounding that much. This many cells are safe, by the types of the sums and of the result.
_MOST_ABOUT_A_CELL = {(F32, F32): 32, (F64, F32): 1 << 30, (F64, F64): 1 << 17}


def _checked_ddof(name: str, ddof: object) -> float:
    number = as_number(ddof)
    if number is None or not 0 <= number <= MAX_TAPS:
        raise refusal(name, ddof, "it must be a number of cells, 0 or more")
    return float(number)


class SpreadKeywords(Typed, total=False):
    ddof: Annotated[float, Default(0, _checked_ddof)]


class _Spread(Statistic):
    takes = SpreadKeywords
    weighs = "positive"
    root: bool

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        return WholeSums if _whole_sum_type(reduction, bounds, target) else PivotedSums

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.spread(self.root, **keywords)

    def derivative(self, own: Mapping[str, Any]) -> Composed:
        return Composed(functools.partial(_composed, self.root, own["ddof"]))

    def deferred(self, reduction: Reduction, givens: Givens, sorts: bool) -> dict[str, Any]:
        return {"ddof": (ddof := reduction.own["ddof"]) and givens.add("ddof", ddof)}

    def result_type(self, source: DType) -> DType:
        wide = source.itemsize >= (8 if is_float(source) else 4)
        return np.dtype("float64") if wide else FLOAT32

    def divides(self, own: Mapping[str, Any]) -> bool:
        return True


@register
class Variance(_Spread):
    name, root = "var", False
    squares = True


@register
class Deviation(_Spread):
    name, root = "std", True


def _composed(root: bool, ddof: float, xp: Any, pool: Callable[[str, Any], Any], x: Any) -> Any:
    """The variance of fixed cells, plus what a change in them adds: that is 0, but has a slope."""
    fixed = xp.cast(xp.detach(x), "float64")
    change = x - fixed
    shift = pool("avg", change)
    variance = pool("var", fixed) + pool("avg", change * (2 * fixed + change))
    variance = variance - shift * (2 * pool("avg", fixed) + shift)
    if ddof:
        cells = pool("sum", xp.ones_like(fixed))
        variance = variance * (cells / (cells - ddof).clip(min=0))
    flat = variance == 0  # a corner of the root, where the slope is taken to be 0
    return xp.sqrt(variance + flat) * ~flat if root else variance


class _Sums(Reducer):
    """Finishes from a count, and the sums of the cells' distances from a point and of squares."""

    def spread(self, count: Value, first: Value, second: Value, whole: bool = False) -> Value:
        """If the sums are `whole` numbers, they move to the mean without any rounding."""
        if whole:
            unit_digit = 1.5 * 2.0**52
            first, second = _moved(count, first, second, unit_digit - (first / count + unit_digit))
        excess = multiply_add(count, second, -(first * first))
        freedom = maximum(count - ddof, 0) if (ddof := self.reduction.own["ddof"]) else count
        excess, divisor = maximum(count.k.constant(0, count.type), excess), count * freedom
        result, is_narrow = self.reduction.result, self.source.bits < 64
        has_room = is_narrow and is_float(result) and not self.reduction.weighs
        if self.target.isa == "ptx" and has_room and result.itemsize < count.type.size:
            deviation = near_root_of_quotient(excess, divisor)
            return deviation if self.root else deviation * deviation
        return (excess / divisor).sqrt() if self.root else excess / divisor

    @property
    def root(self) -> bool:
        return isinstance(self.reduction.statistic, Deviation)

    def encoded(self, spread: Value) -> State:
        if (quant := self.reduction.quant) is not None and not self.root:
            spread = scaled(spread, quant.scale)
        return (encode_real(spread, self.reduction),)


def _moved(count: Value, first: Value, second: Value, step: Value) -> State:
    """The sums once each distance has grown by `step`."""
    moved = multiply_add(count, step, first)
    return moved, multiply_add(step, first + moved, second)


def _total(terms: Sequence[Value]) -> Value:
    """As a tree, which keeps both latency and rounding small."""
    half = (len(terms) + 1) // 2
    return terms[0] if len(terms) == 1 else _total(terms[:half]) + _total(terms[half:])


def _largest_cell(reduction: Reduction) -> int:
    return max(map(abs, integer_range(reduction.source)))


def _whole_sum_type(reduction: Reduction, bounds: Bounds, target: Target) -> Type | None:
    """The type that holds the sum of any window's squares exactly, if there is one."""
    is_narrow = not is_float(reduction.source) and reduction.source.itemsize <= 2
    if not is_narrow or reduction.weighs or not target.float64:
        return None
    squares = _largest_cell(reduction) ** 2 * bounds.taps
    return I32 if squares <= I32.highest else F64 if squares < 1 << 52 else None


class WholeSums(_Sums):
    """Narrow integers: the sums of the cells and of their squares are exact."""

    invertible = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.type = _whole_sum_type(self.reduction, self.bounds, self.target) or F64
        return ((self.type, 0),) * 2

    def widen(self, cells: Cells) -> State:
        x = cells.value.to(I32).to(self.type)
        return x, x * x

    def combine(self, a: State, b: State) -> State:
        return a[0] + b[0], a[1] + b[1]

    def finish(self, state: State, tally: Tally) -> State:
        first, second = (part.to(F64) for part in state)
        count = first.k.value(tally.cells(first.k, F64), F64, first.lanes)
        rounds = (_largest_cell(self.reduction) * self.bounds.taps) ** 2 > 1 << 53
        return self.encoded(self.spread(count, first, second, whole=rounds))


class PivotedSums(_Sums):
    """The state is a pivot, the sums of the distances from it and of their squares, and a count.

    The pivot is one of the cells, so that `combine` needs no division, unless that would magnify
    rounding too much: then it follows the mean. Where squares may leave the range, an exact
    reducer has the sums twice more, scaled down and up.
    """

    inexact = linear = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        reduction = self.reduction
        # A GPU has no flags to show that the scaled sums are not needed, so float64 is quicker.
        is_plain = (
            is_float(reduction.source) and is_float(reduction.result) and not reduction.weighs
        )
        is_long = self.bounds.long_chains or self.bounds.taps > tuning.BAKED_RUN
        self.type = self.float_type(precise=self.target.is_gpu or is_long or not is_plain)
        most = _MOST_ABOUT_A_CELL[self.type, self.float_type()]
        is_large = self.bounds.taps > most or reduction.weighs
        # If columns have equal counts, the mean of one is as good a pivot as a cell of a line.
        self.settles = is_large and 0 < self.bounds.axis_taps <= most and not reduction.counts
        self.follows_mean = is_large and not self.settles
        may_leave_range = self.source == F64 or self.type == F32
        if may_leave_range and self.fast:
            self.hazards = Hazard.OVERFLOW | Hazard.UNDERFLOW
        exponents = (-100, 90, -90) if self.type == F32 else (-560, 600, -900)
        down, up, self.tiny = (2.0**exponent for exponent in exponents)
        self.scales = (1.0, down, up) if may_leave_range and not self.fast else (1.0,)
        self.heavy = len(self.scales) > 1 or self.follows_mean
        self.hands_over, self.counts = not may_leave_range, not self.reduction.weighs
        self.splits = self.source.bits == 64 and not self.source.is_float and self.type == F64
        # Adding a negative zero is no operation, which the compiler knows.
        return (self.type, 0.0), *[(self.type, -0.0)] * (2 * len(self.scales)), (self.type, 0.0)

    def widen(self, cells: Cells) -> State:
        value, k = cells.value, cells.value.k
        zero = k.constant(-0.0, self.type, value.lanes)
        count = k.value(1 if cells.weight is None else cells.weight, self.type, value.lanes)
        if not self.splits:
            pivot = to_float(value, self.reduction.source, self.type)
            return pivot, *(zero, zero) * len(self.scales), count
        high, low = (
            small_to_float(half, 1 << 32, F64) for half in (value >> 32, value & 0xFFFFFFFF)
        )
        pivot = high * 2.0**32 + low
        rest = high * 2.0**32 - pivot + low
        return pivot, count * rest, count * rest * rest, count

    def combine(self, a: State, b: State) -> State:
        return self.reduce([a, b])

    def add_weighted(self, total: State, state: State, weight: Value) -> State:
        pivot, *sums = state
        return self.combine(total, (pivot, *(part * weight.to(self.type) for part in sums)))

    def reduce(self, states: Sequence[State]) -> State:
        """The sums of each state move once, to the pivot of them all."""
        if len(states) == 1:
            return states[0]
        count = _total([state[-1] for state in states])
        pivot = self._pivot(states, count)
        first = self._about(pivot, states[0]) if self.follows_mean else states[0][1:-1]
        sums = zip(first, *(self._about(pivot, state) for state in states[1:]), strict=True)
        return pivot, *map(_total, sums), count

    def _pivot(self, states: Sequence[State], count: Value) -> Value:
        """That of the first state with cells, or the mean: as a step from there, so that equal
        cells give their own value. The step to the second of two lands on it exactly."""
        start = states[0][0]
        if len(states) > 2 or not self.follows_mean:
            start = states[-1][0]
            for state in reversed(states[:-1]):
                start = select(state[-1] > 0, state[0], start)
        if not self.follows_mean:
            return start
        count = maximum(count, 2.0**-126 if self.type == F32 else 2.0**-1022)
        if len(states) == 2:
            mean = multiply_add(states[1][0] - start, states[1][-1] / count, start)
        else:
            steps = _total([(state[0] - start) * state[-1] for state in states[1:]])
            mean = multiply_add(steps, 1 / count, start)
        return mean if len(self.scales) == 1 else select(abs(mean) < math.inf, mean, start)

    def settled(self, state: State) -> State:
        if not self.settles:
            return state
        count = maximum(state[-1], 1)
        mean = state[0] + state[1] / count
        if len(self.scales) > 1:  # the sum may have overflowed
            rescued = (state[0] * self.scales[1] + state[3] / count) / self.scales[1]
            mean = select(abs(mean) < math.inf, mean, rescued)
        return mean, *self._about(mean, state), state[-1]

    def _about(self, pivot: Value, state: State) -> State:
        sums: State = ()
        for scale, first, second in zip(self.scales, state[1:-1:2], state[2::2], strict=True):
            step = state[0] * scale - pivot * scale if scale < 1 else (state[0] - pivot) * scale
            sums += _moved(state[-1], first, second, step)
        return sums

    def finish(self, state: State, tally: Tally) -> State:
        pivot, first, second, *_, count = state
        if len(self.scales) == 1:
            spread = self.spread(count, first, second, whole=self.splits)
        else:
            huge = ~(count * second < math.inf)
            tiny = (second < self.tiny) & (state[6] < math.inf)
            first, second = (
                select(huge, down, select(tiny, up, plain))
                for plain, down, up in (state[1:-1:2], state[2::2])
            )
            spread = self.spread(count, first, second)
            for _ in range(1 if self.root else 2):
                down, up = (spread * (1 / scale) for scale in self.scales[1:])
                spread = select(huge, down, select(tiny, up, spread))
        # A lone NaN or infinity is no distance from itself.
        return self.encoded(multiply_add(pivot, pivot.k.constant(0, self.type), spread))
