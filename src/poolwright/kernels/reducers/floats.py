"""Sums, means and Lp norms in floating point, safe from overflow and underflow on the way."""

import math

from poolwright.codegen.halves import to_float
from poolwright.codegen.idioms import divided, float_extreme
from poolwright.codegen.transcendental import exp2, integer_power, log2_ratio
from poolwright.codegen.types import F32, F64, I32, Type
from poolwright.codegen.values import Value, minimum, select
from poolwright.kernels.program import Hazard
from poolwright.kernels.reducers.base import Cells, Reducer, State, Tally
from poolwright.kernels.reducers.results import encode_real, is_float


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
        if self.reduction.op == "avg" or self.reduction.mean:
            return divided(total, self.divisor(total.k, tally, self.type), not tally.varies)
        return total


class FloatSum(FloatReducer):
    """A sum or mean; of magnitudes for L1. A second sum, scaled down, stands in on overflow."""

    _ROOM = 2.0**41  # more than the cells of any window

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.may_overflow = self.choose_type()
        if self.may_overflow and self.hasty:
            self.hazards = Hazard.OVERFLOW
        return ((self.type, 0.0),) * (2 if self.may_overflow and not self.hasty else 1)

    def widen(self, cells: Cells) -> State:
        x = abs(self.number(cells)) if self.reduction.op == "lp" else self.number(cells)
        return (x,) if len(self.identity) == 1 else (x, x * (1 / self._ROOM))

    def hand_over(self, state: State) -> State:
        if not self.may_overflow:
            return state
        scaled = state[0] * (1 / self._ROOM)
        return state[0], scaled if self.hasty else select(abs(scaled) < math.inf, scaled, state[1])

    def finish(self, state: State, tally: Tally) -> State:
        result = self.averaged(state[0], tally)
        if len(state) == 2:
            rescued = self.averaged(state[1], tally) * self._ROOM
            result = select(abs(state[0]) < math.inf, result, rescued)
        return (encode_real(result, self.reduction),)


class SquareSum(FloatReducer):
    """L2. Sums scaled down and up by powers of two stand in where squares leave the range."""

    hands_over = False

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        may_leave_range = self.choose_type()
        if may_leave_range and self.hasty:
            self.hazards = Hazard.OVERFLOW | Hazard.UNDERFLOW
        exponents = (-85, 90, -60) if self.type == F32 else (-533, 600, -900)
        self.down, self.up, self.tiny = (2.0**exponent for exponent in exponents)
        return ((self.type, 0.0),) * (3 if may_leave_range and not self.hasty else 1)

    def widen(self, cells: Cells) -> State:
        x = self.number(cells)
        scaled = (x * scale for scale in (1, self.down, self.up)[: len(self.identity)])
        return tuple(y * y for y in scaled)

    def finish(self, state: State, tally: Tally) -> State:
        if len(state) == 1:
            return (encode_real(self.averaged(state[0], tally).sqrt(), self.reduction),)
        plain, down, up = state
        huge, tiny = plain.equals(math.inf), plain < self.tiny
        root = self.averaged(select(huge, down, select(tiny, up, plain)), tally).sqrt()
        result = select(huge, root * (1 / self.down), select(tiny, root * (1 / self.up), root))
        return (encode_real(result, self.reduction),)


class PowerSum(FloatReducer):
    """Lp for any p. The state is the largest magnitude m, and the sum of (|x| / m) ** p."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.choose_type()
        if self.reduction.p < 1:  # the root multiplies any error by 1 / p
            self.type = self.float_type(precise=True)
        # Beyond this every root is 1 to the last bit.
        self.is_maximum = self.reduction.p > 2.0**60
        return ((self.type, 0.0),) * (1 if self.is_maximum else 2)

    def widen(self, cells: Cells) -> State:
        x = abs(self.number(cells))
        return (x, x.k.constant(1, self.type, x.lanes))[: len(self.identity)]

    def combine(self, a: State, b: State) -> State:
        large = float_extreme(a[0], b[0], largest=True)
        if self.is_maximum:
            return (large,)
        small, p = minimum(a[0], b[0]), self.reduction.p
        if p == int(p) <= 16:
            share = integer_power(small / large, int(p))
        else:
            share = exp2(log2_ratio(small, large) * p)
        share = select((small > 0) & (large < math.inf), share, 0)
        a_leads = a[0] > b[0]
        return large, select(a_leads, a[1], b[1]) + select(a_leads, b[1], a[1]) * share

    def finish(self, state: State, tally: Tally) -> State:
        result = state[0]
        if not self.is_maximum:
            total = self.averaged(state[1], tally)
            logarithm = log2_ratio(total, total.k.constant(1, self.type, total.lanes))
            # In thirds, since the whole root may be out of range where the result is not.
            third = exp2(logarithm * min(1 / (3 * self.reduction.p), 2.0**100))
            root = third * third * third  # but if it is not, a subnormal result rounds only once
            in_range = (root > 2.0**-100) & (root < 2.0**100)
            result = select(in_range, result * root, result * third * third * third)
        if self.reduction.mean and self.bounds.has_empty:
            divisor = result.k.value(
                self.divisor(result.k, tally, self.type), self.type, result.lanes
            )
            result = select(divisor.equals(0), math.nan, result)
        return (encode_real(result, self.reduction),)
