"""The Lp norm, safe from overflow and underflow on the way."""

import functools
import math
import sys
from collections.abc import Mapping
from typing import Annotated, Any

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.idioms import float_extreme
from poolwright.codegen.program import Hazard
from poolwright.codegen.target import Target
from poolwright.codegen.transcendental import (
    exp2,
    integer_power,
    log2_ratio,
    moderate_power,
    moderate_root,
)
from poolwright.codegen.types import F32, Type
from poolwright.codegen.values import Given, Value, minimum, select
from poolwright.core.arguments import as_number, flag, refusal
from poolwright.core.dtypes import FLOAT32, DType, is_float, native
from poolwright.core.keywords import Padded, Typed
from poolwright.core.signatures import Default
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import encode_real
from poolwright.kernels.statistics.statistic import Composed, Reduction, Sloped, Statistic, register
from poolwright.kernels.statistics.sums import FloatReducer, FloatSum

_LARGEST_POWER = 2.0**60  # beyond this every root is 1 to the last bit
# The class of a `p` below 1, above 16, or between. From there on, it is 2p for 1.5, 2.5 and 3.5.
_SMALL, _LARGE, _MODERATE = range(3)


def _checked_power(name: str, p: object) -> float:
    number = as_number(p)
    if number is None or not (0 < number <= sys.float_info.max or number == math.inf):
        raise refusal(name, p, "it must be a number above 0, or math.inf")
    return float(number)


class NormKeywords(Padded, Typed, total=False):
    p: Annotated[float, Default(2, _checked_power)]
    mean: Annotated[bool, Default(False, flag)]


@register
class Norm(Statistic):
    name = "lp"
    takes = NormKeywords

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        p = reduction.own["p"]
        is_moderate = p.most >= _MODERATE if isinstance(p, Given) else 1 < p <= 16
        has_flags = not (target.is_gpu or reduction.parted)
        other = PlainPowerSum if is_moderate and has_flags else PowerSum
        return {1: MagnitudeSum, 2: SquareSum}.get(p, other)

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.lp(**keywords)

    def derivative(self, own: Mapping[str, Any]) -> Sloped | Composed:
        if own["p"] == math.inf:
            return Composed(lambda xp, pool, x: pool("max", abs(x)))
        power: Any = Given("p - 1") if isinstance(own["p"], Given) else own["p"] - 1
        return Sloped(_slope, functools.partial(_slope_of_arrays, power), power)

    def deferred(self, reduction: Reduction, givens: Givens, sorts: bool) -> dict[str, Any]:
        """A small whole `p` is so many products. Any other is known only by its class."""
        p = reduction.own["p"]
        if p > _LARGEST_POWER or p == int(p) <= 16:
            return {}
        givens.add("p - 1", p - 1)
        givens.add("1 / 3p", min(1 / (3 * p), 2.0**100))
        kind = _SMALL if p < 1 else _MODERATE if p < 16 else _LARGE
        return {"p": givens.add("p", p, most=int(2 * p) if p in (1.5, 2.5, 3.5) else kind)}

    def result_type(self, source: DType) -> DType:
        return native(source) if is_float(source) else FLOAT32

    def divides(self, own: Mapping[str, Any]) -> bool:
        return bool(own["mean"])


def _slope(x: Value, norm: Value, reduction: Reduction) -> Value:
    """It is 0 at the corners, where the cell or the norm is."""
    p = reduction.own["p"]
    if p == 2:
        return select(norm.equals(0), 0, x / norm)
    if p == 1:
        size = x * 0 + 1
    elif not isinstance(p, Given) and p <= 16:
        size = integer_power(abs(x) / norm, int(p) - 1)
    else:
        # The logarithm ignores NaN and infinity; the last term brings them back.
        power = Given("p - 1") if isinstance(p, Given) else p - 1
        size = exp2(log2_ratio(abs(x), norm.spread(x.lanes)) * power) + norm * 0
    return select(x.equals(0) | norm.equals(0), 0, select(x < 0, -size, size))


def _slope_of_arrays(power: float, xp: Any, x: Any, norm: Any) -> Any:
    """Each 0 is replaced before it is divided by or raised, or its own derivative would be NaN."""
    ratio = xp.where(norm != 0, x / xp.where(norm != 0, norm, 1), 0)
    return ratio if power == 1 else xp.sign(ratio) * abs(xp.where(ratio != 0, ratio, 1)) ** power


class MagnitudeSum(FloatSum):
    def number(self, cells: Cells) -> Value:
        return abs(super().number(cells))


class SquareSum(FloatReducer):
    """L2. Sums scaled down and up by powers of two stand in where squares leave the range."""

    hands_over = False

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        may_leave_range = self.choose_type()
        if may_leave_range and self.fast:
            self.hazards = Hazard.OVERFLOW | Hazard.UNDERFLOW
        exponents = (-85, 90, -60) if self.type == F32 else (-533, 600, -900)
        self.down, self.up, self.tiny = (2.0**exponent for exponent in exponents)
        return ((self.type, 0.0),) * (3 if may_leave_range and not self.fast else 1)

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

    heavy = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.choose_type()
        self.p: Given | float = self.reduction.own["p"]
        if isinstance(self.p, Given) and self.p.most == _SMALL:  # the root magnifies any error
            self.type = self.float_type(precise=True)
        self.is_maximum = not isinstance(self.p, Given) and self.p > _LARGEST_POWER
        return ((self.type, 0.0),) * (1 if self.is_maximum else 2)

    def widen(self, cells: Cells) -> State:
        x = abs(self.number(cells))
        return (x,) if self.is_maximum else (x, x.k.constant(1, self.type, x.lanes))

    def combine(self, a: State, b: State) -> State:
        large = float_extreme(a[0], b[0], largest=True)
        if self.is_maximum:
            return (large,)
        small, p = minimum(a[0], b[0]), self.p
        if not isinstance(p, Given):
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
            power = Given("1 / 3p") if isinstance(self.p, Given) else 1 / (3 * self.p)
            third = exp2(logarithm * power)
            root = third * third * third  # but if it is not, a subnormal result rounds only once
            in_range = (root > 2.0**-100) & (root < 2.0**100)
            result = select(in_range, result * root, result * third * third * third)
        if self.reduction.divides and self.bounds.has_empty:
            divisor = result.k.value(
                self.divisor(result.k, tally, self.type), self.type, result.lanes
            )
            result = select(divisor.equals(0), math.nan, result)
        return (encode_real(result, self.reduction),)


class PlainPowerSum(PowerSum):
    """The first part of the state is the sum of |x| ** p. The others, which only an exact reducer
    has, stand in where that nears an end of the range."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        scaled = super().prepare()
        if self.fast:
            self.hazards = Hazard.OVERFLOW | Hazard.UNDERFLOW
        return (self.type, 0.0), *(() if self.fast else scaled)

    def widen(self, cells: Cells) -> State:
        x, one = super().widen(cells)
        if not isinstance(self.p, Given):
            term = integer_power(x, int(self.p))
        elif self.p.most > _MODERATE:
            term = integer_power(x, self.p.most // 2) * x.sqrt()
        else:
            term = select(x.equals(0), 0, moderate_power(x, x.k.value(self.p, self.type)))
        return (term,) if self.fast else (term, x, one)

    def combine(self, a: State, b: State) -> State:
        return a[0] + b[0], *(() if self.fast else super().combine(a[1:], b[1:]))

    def hand_over(self, state: State) -> State:
        total, usable = state[0], self._is_usable(state[0])
        largest, ratios = state[1:] or (total, total.k.constant(1, self.type, total.lanes))
        return total, select(usable, self._root(total), largest), select(usable, 1, ratios)

    def finish(self, state: State, tally: Tally) -> State:
        usable, total = self._is_usable(state[0]), self.averaged(state[0], tally)
        if self.fast:
            return (encode_real(select(usable, self._root(total), total), self.reduction),)
        plain = encode_real(self._root(total), self.reduction)
        return (select(usable, plain, *super().finish(state[1:], tally)),)

    def _is_usable(self, total: Value) -> Value:
        """If not, these products raise a flag, unless it is 0, infinite or NaN. The second is
        never exact, since its factor has every digit set."""
        tiny, digit = (2.0**-126, 2.0**-24) if self.type == F32 else (2.0**-1022, 2.0**-53)
        return (total * 16 < math.inf) & (total * (2.0**-64 * (1 - digit)) >= tiny)

    def _root(self, total: Value) -> Value:
        if isinstance(self.p, Given) or int(self.p).bit_count() > 1:
            return moderate_root(total, total.k.value(self.p, self.type))
        for _ in range(int(self.p).bit_length() - 1):
            total = total.sqrt()
        return total
