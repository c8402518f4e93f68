"""The most frequent value."""

from collections.abc import Sequence
from typing import Any

from poolwright.codegen.order import Order, sorting_network
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.values import Value, maximum, minimum, select
from poolwright.core.dtypes import is_float
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import requantised
from poolwright.kernels.statistics.statistic import Reduction, Statistic, register

GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64; as a hash, it scatters runs of labels


@register
class Mode(Statistic):
    name = "mode"
    separable = False
    keeps_range = picks = votes = True

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        return Votes

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.mode(**keywords)


class Votes(Reducer):
    """A cell's state is its key and a vote. `reduce` sorts the keys and finds the longest run.

    A window too large to sort in registers needs a schedule of its own, which hands `finish`
    the winning key and the number of votes cast.
    """

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.order = Order(self.reduction.source, nan_last=True, merge=True)
        return (self.order.type, self.order.type.highest), (self.order.type, 0)

    def widen(self, cells: Cells) -> State:
        key = self.order.key(cells.value)
        return key, key.k.constant(1, key.type, key.lanes)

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

    def unless_nan(self, best: Value, largest: Value) -> Value:
        """The winning key, or NaN if that is the largest key of the window."""
        if not is_float(self.reduction.source):
            return best
        return select(largest.equals(self.order.nan), largest, best)

    def finish(self, state: State, tally: Tally) -> State:
        return (requantised(self.order.cells(state[0]), self),)
