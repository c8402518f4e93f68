"""The median and other quantiles, placed and interpolated as NumPy does."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args

from poolwright.codegen.builder import Builder
from poolwright.codegen.dynamic import Givens
from poolwright.codegen.halves import to_float
from poolwright.codegen.lanes import any_lane
from poolwright.codegen.networks import Network
from poolwright.codegen.order import Order
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, F64, I32, I64, U64, Type
from poolwright.codegen.values import Value, is_nan, maximum, minimum, select
from poolwright.core.arguments import as_number, choice, refusal
from poolwright.core.dtypes import DType, is_float, mean_dtype, native
from poolwright.core.signatures import Default
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import cell, encode_real, equals
from poolwright.kernels.statistics.statistic import Ranked, Reduction, Statistic, register
from poolwright.kernels.statistics.sums import Mean, Rounded

Method = Literal["linear", "lower", "higher", "nearest", "midpoint"]


def _checked_q(name: str, q: object) -> float:
    number = as_number(q)
    if number is None or not 0 <= number <= 1:
        raise refusal(name, q, "it must be one number from 0 to 1")
    return abs(float(number))


def _checked_method(name: str, method: object) -> str:
    return str(choice(name, method, get_args(Method)))


class Interpolated(Rounded, total=False):
    method: Annotated[Method, Default("linear", _checked_method)]


class QuantileKeywords(Interpolated, total=False):
    q: Annotated[float, Default(None, _checked_q)]


class Point(NamedTuple):
    """Where a quantile lies among sorted cells."""

    q: float = 0.5
    method: str = "linear"

    @property
    def blends(self) -> bool:
        """Whether it may lie between two cells."""
        return self.method in ("linear", "midpoint") and self.q not in (0, 1)

    def among(self, count: int) -> range:
        """The one or two ranks that make it."""
        place = (count - 1) * self.q
        rank = {"higher": math.ceil(place), "nearest": round(place)}.get(self.method, int(place))
        return range(rank, rank + 1 + (self.blends and place != rank))


@register
class Median(Statistic):
    name = "median"
    takes: ClassVar[type] = Rounded
    separable = False
    keeps_range = ranks = True

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        return Ranks

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.quantile(**keywords)

    def derivative(self, own: Mapping[str, Any]) -> Ranked:
        return Ranked(*Point(**own))

    def result_type(self, source: DType) -> DType:
        return mean_dtype(source)


@register
class Quantile(Median):
    name = "quantile"
    takes = QuantileKeywords

    def deferred(self, reduction: Reduction, givens: Givens, sorts: bool) -> dict[str, Any]:
        q = reduction.own["q"]
        return {} if sorts or q in (0, 0.5, 1) else {"q": givens.add("q", q)}


class Total(NamedTuple):
    """What `join` makes of one term from each cell, starting at `first`."""

    join: Callable[[Value, Value], Value]
    type: Type
    first: int | float


# One pass over a window's cells: `sweep(totals, terms)`, where `terms(state)` has one for each.
Sweep = Callable[[Sequence[Total], Callable[[State], State]], State]


def swept(
    k: Builder,
    lanes: int,
    states: Callable[[], Iterator[State]],
    totals: Sequence[Total],
    terms: Callable[[State], State],
) -> State:
    """A `Sweep` of the loop that `states` starts, with each lane by itself."""
    sums = [k.variable(k.constant(total.first, total.type, lanes)) for total in totals]
    for state in states():
        for total, held, term in zip(totals, sums, terms(state), strict=True):
            held.set(total.join(held.get(), term))
    return tuple(held.get() for held in sums)


class Ranks(Reducer):
    """A state is two keys, a count of cells, and for floats a count of NaNs.

    A cell has its key twice, and a window the keys on either side of its quantile. Absent cells
    have the highest key. Where a NaN sorts is of no account, since it decides its windows.
    """

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        reduction = self.reduction
        self.point = Point(**reduction.own)
        self.order = Order(reduction.source, nan_last=True, merge=False)
        # These have no minimum of 64-bit integers.
        compares_floats = self.source == F64 and self.target.isa in ("sse2", "avx2")
        self.key = F64 if compares_floats else self.order.type
        self.counter = self.key.unsigned if self.key.bits == 8 else self.key.signed
        while self.bounds.taps > self.counter.highest:
            self.counter = self.counter.doubled.signed
        skips_nan = reduction.nodata is not None and is_nan(reduction.nodata)
        self.counts_nan = is_float(reduction.source) and not skips_nan
        top = self.key, self.key.highest
        return top, top, *[(self.counter, 0)] * (1 + self.counts_nan)

    def widen(self, cells: Cells) -> State:
        x = cells.value
        key = x if self.key.is_float else self.order.key(x)
        nans = [equals(x, math.nan, self.reduction.source)] if self.counts_nan else []
        return key, key, x.k.constant(1, self.counter, x.lanes), *(n.to(self.counter) for n in nans)

    def flaws(self, cell: State) -> State:
        """Whether it is absent, and for floats whether it is NaN. Sums of these are flaws too."""
        return cell[2] ^ 1, *cell[3 : len(self.identity)]

    def combine(self, a: State, b: State) -> State:
        raise TypeError("the quantile of a window cannot be made from those of its parts")

    def locate(self, count: Value) -> tuple[Value, Value, Value | float]:
        """As `Point.among`: the first rank, whether the next has a share, and what share."""
        (q, method), last = self.point, maximum(count, 1) - 1
        never = count.k.constant(False, BOOL, count.lanes)
        if q in (0, 1):
            return last * int(q), never, 0.5
        if q == 0.5 and self.point.blends:
            return last >> 1, (last & 1).equals(1), 0.5
        whole = I64 if count.type == I64 and self.bounds.taps > I32.highest else I32
        place = last.to(whole).to(F64) * q
        rank = place.to(whole)
        rest = place - rank.to(F64)
        if method == "higher":
            rank += (rest > 0).to(whole)
        elif method == "nearest":
            rank += ((rest > 0.5) | rest.equals(0.5) & (rank & 1).equals(1)).to(whole)
        between = rest > 0 if self.point.blends else never
        return rank.to(count.type), between, rest if method == "linear" else 0.5

    def reduce(self, states: Sequence[State]) -> State:
        keys, _, *tallies = zip(*states, strict=False)
        count, *nans = (functools.reduce(operator.add, tally) for tally in tallies)
        # Where the count is known the choice folds away, and with it the rest of the network.
        network, rank = Network(len(keys)), self.locate(count)[0]
        wires = network.sort(range(len(keys)))[: self.point.among(len(keys)).start + 2]
        (ordered,) = network.run(keys.__getitem__, [wires])
        low, high = ordered[0], ordered[len(ordered) > 1]
        for i in range(1, len(ordered)):
            reached = rank >= i
            low = select(reached, ordered[i], low)
            high = select(reached, ordered[min(i + 1, len(ordered) - 1)], high)
        return low, high, count, *nans

    def scan(self, k: Builder, lanes: int, states: Callable[[], Iterator[State]]) -> State:
        return self.search(k, functools.partial(swept, k, lanes, states), ways=4)

    def passes(self, taps: float) -> float:
        return 2 * min(2 + 4 * self.key.size, 12)  # with its three cuts, each is worth two

    def search(self, k: Builder, sweep: Sweep, ways: int) -> State:
        """Cuts the range of keys some `ways` in each pass, until a cut parts the two ranks."""
        key, counting = self.key, Total(operator.add, self.counter, 0)
        ends = Total(minimum, key, key.highest), Total(maximum, key, key.lowest)
        least, most, count, *nans = sweep(
            [*ends, *[counting] * (1 + self.counts_nan)],
            lambda s: (s[0], select(s[2].equals(0), key.lowest, s[0]), *s[2:]),
        )
        above = self.locate(count)[0] + 1
        floor = k.variable(self.ordinal(least))
        room = k.variable(select(least < most, self.ordinal(most) - floor.get(), 0))
        below = k.variable(k.constant(0, self.counter, count.lanes))  # cells under the floor
        with k.forever():
            base, reach = floor.get(), room.get()
            k.leave_unless(any_lane(below.get().differs(above) & reach.differs(0)))
            steps = [minimum((reach // ways + 1) * way, reach) for way in range(1, ways)]
            cuts = [self.of_ordinal(base + step) for step in steps]
            counts = sweep(
                [counting] * len(cuts), lambda s: tuple((s[0] < c).to(self.counter) for c in cuts)
            )
            low, high = base * 0, reach
            for step, under in zip(steps, counts, strict=True):
                rises = under <= above
                low, high = select(rises, step, low), select(rises, high, minimum(high, step - 1))
                below.set(select(rises, under, below.get()))
            floor.set(base + low)
            room.set(high - low)
        cut = self.of_ordinal(floor.get())
        upper, lower = sweep(
            ends,
            lambda s: (select(s[0] < cut, key.highest, s[0]), select(s[0] < cut, s[0], key.lowest)),
        )
        return select(below.get().equals(above), lower, upper), upper, count, *nans

    def ordinal(self, key: Value) -> Value:
        """An unsigned integer that sorts as the key does."""
        whole = self.order.fold(key.bitcast(I64)) if self.key.is_float else key
        return whole.to(whole.type.unsigned) ^ -int(whole.type.lowest)

    def of_ordinal(self, ordinal: Value) -> Value:
        whole = (ordinal ^ -int(self.order.type.lowest)).to(self.order.type)
        return self.order.fold(whole).bitcast(F64) if self.key.is_float else whole

    def finish(self, state: State, tally: Tally) -> State:
        low, high, count, *nans = state
        reduction, (_, between, share) = self.reduction, self.locate(count)
        source, keys = reduction.source, (low, select(between, high, low))
        # Which zero a comparison of floats keeps depends on the order, so both become 0.0.
        zero = low.k.constant(0, self.key)
        a, b = (key + zero if self.key.is_float else self.order.cells(key) for key in keys)
        unchanged = native(source) == reduction.result and reduction.quant == reduction.out_quant
        undefined = [n.differs(0) for n in nans] + [count.equals(0)] * self.bounds.has_empty
        if unchanged and not self.point.blends:
            result = a
        elif is_float(source):
            result = self._between_reals(a, b, between, share)
        elif not isinstance(share, Value):
            result = self._mean([a, b])
        elif source.itemsize == 8 and not is_float(reduction.result):
            result = self._between_long_integers(a, b, share)
        else:
            result = self._between_reals(a, b, between, share)
        result = select(between, result, a) if unchanged else result
        for nothing in undefined:
            result = select(nothing, self._undefined(result), result)
        return (result,)

    def _undefined(self, result: Value) -> Value:
        nan = result.k.constant(math.nan, self.float_type())
        if is_float(self.reduction.result):
            return cell(result.k, math.nan, self.reduction.result)
        return encode_real(nan, self.reduction)

    def _between_reals(self, a: Value, b: Value, between: Value, share: Value | float) -> Value:
        source, quant = self.reduction.source, self.reduction.quant
        type = self.float_type(isinstance(share, Value) or not is_float(self.reduction.result))
        x, y = (to_float(end, source, type) - (quant.zero_point if quant else 0) for end in (a, b))
        if isinstance(share, Value):
            rise = y - x
            near = select(share < 0.5, x + rise * share, y - rise * (1 - share))
        else:
            near = rise = (x + y) * 0.5
        real = select(abs(rise) < math.inf, near, x * (1 - share) + y * share)
        return encode_real(select(between, real, x), self.reduction)

    def _between_long_integers(self, a: Value, b: Value, share: Value) -> Value:
        """A float64 lacks their digits. The fraction of the step rounds as so many quarters do."""
        rise = (b - a).to(U64)
        step = rise.to(F64) * share
        whole = minimum(step.to(U64), rise)
        base, rest = a + whole.to(a.type), step - whole.to(F64)
        quarters = (rest > 0, rest >= 0.5, rest > 0.5)
        return self._mean([base, *(base + up.to(a.type) for up in quarters)])

    def _mean(self, cells: Sequence[Value]) -> Value:
        reduction, bounds = replace(self.reduction, statistic=Mean()), Bounds(len(cells))
        mean = Mean().reducer(reduction, bounds, self.target)(reduction, bounds, self.target, False)
        total = mean.reduce([mean.widen(Cells(value)) for value in cells])
        return mean.finish(total, Tally([len(cells)], [len(cells)]))[0]


def ranks_of(reducer: Reducer) -> Ranks:
    assert isinstance(reducer.core, Ranks)
    return reducer.core


def wrapped(reducer: Reducer, state: State) -> State:
    """A window's state from `Ranks`, with the count that the reducer around it may want."""
    return *state, *(state[2].to(type) for type, _ in reducer.identity[len(state) :])
