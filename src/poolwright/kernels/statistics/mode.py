"""The most frequent value."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from poolwright.codegen.builder import Builder
from poolwright.codegen.lanes import any_lane
from poolwright.codegen.order import Order, sorting_network
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, I64, Type
from poolwright.codegen.values import Int, Value, maximum, minimum, select
from poolwright.core.dtypes import is_float
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import requantised
from poolwright.kernels.statistics.statistic import Reduction, Statistic, register

GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64; as a hash, it scatters runs of labels


@register
class Mode(Statistic):
    name = "mode"
    separable = False
    weighs = "positive"
    keeps_range = picks = votes = resamples = True

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        return Votes

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.mode(**keywords)


class Votes(Reducer):
    """A cell's state is its key and its votes. `reduce` sorts the keys and finds the longest run.

    A window too large to sort in registers needs a schedule of its own, which hands `finish`
    the winning key and the number of votes cast.
    """

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.order = Order(self.reduction.source, nan_last=True, merge=True)
        self.votes = self.float_type(precise=True) if self.reduction.weighs else self.order.type
        return (self.order.type, self.order.type.highest), (self.votes, 0)

    def widen(self, cells: Cells) -> State:
        key = self.order.key(cells.value)
        return key, key.k.value(1 if cells.weight is None else cells.weight, self.votes, key.lanes)

    def repeated(self, state: State, times: Int) -> State:
        return state[0], *super().repeated(state[1:], times)

    def combine(self, a: State, b: State) -> State:
        raise TypeError("the mode of a window cannot be made from the modes of its parts")

    def reduce(self, states: Sequence[State]) -> State:
        keys = [state[0] for state in states]
        votes = sum((state[1] for state in states[1:]), states[0][1])
        for i, j in sorting_network(len(keys)):
            keys[i], keys[j] = minimum(keys[i], keys[j]), maximum(keys[i], keys[j])
        # Absent cells have the largest key, so they now lie beyond the votes.
        best = last = keys[0]
        run = longest = votes.k.constant(0, votes.type.signed, votes.lanes)
        for i in range(1, len(keys)):
            voted = votes > i
            run = select(keys[i].equals(keys[i - 1]) & voted, run + 1, 0)
            best = select(run > longest, keys[i], best)
            longest = maximum(longest, run)
            last = select(voted, keys[i], last)
        return self.unless_nan(best, last), votes

    def scan(self, k: Builder, lanes: int, states: Callable[[], Iterator[State]]) -> State:
        """Each round counts one value in every lane, from the smallest up, and finds the next."""
        type, wide = self.order.type, self.votes if self.votes.is_float else I64
        top, zero = k.constant(type.highest, type, lanes), k.constant(0, wide, lanes)
        value, best, most = (
            k.variable(k.constant(type.lowest, type, lanes)),
            k.variable(top),
            k.variable(zero),
        )
        with k.forever():
            count, following = k.variable(zero), k.variable(top)
            more = k.variable(k.constant(False, BOOL, lanes))
            for key, votes in states():
                count.set(count.get() + select(key.equals(value.get()), votes.to(wide), 0))
                later = (key > value.get()) & votes.differs(0)
                following.set(minimum(following.get(), select(later, key, top)))
                more.set(more.get() | later)
            best.set(select(count.get() > most.get(), value.get(), best.get()))
            most.set(maximum(most.get(), count.get()))
            k.leave_unless(any_lane(more.get()))
            value.set(select(more.get(), following.get(), value.get()))
        return self.unless_nan(best.get(), value.get()), k.constant(0, self.votes, lanes)

    def unless_nan(self, best: Value, largest: Value) -> Value:
        """The winning key, or NaN if that is the largest key of the window."""
        if not is_float(self.reduction.source):
            return best
        return select(largest.equals(self.order.nan), largest, best)

    def finish(self, state: State, tally: Tally) -> State:
        return (requantised(self.order.cells(state[0]), self),)
