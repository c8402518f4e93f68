"""How the entries that hold a cell become that cell, on any device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.lanes import gather
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, Type, storage
from poolwright.codegen.values import Int, Pointer, Value
from poolwright.kernels.access import Input, Place
from poolwright.kernels.folds import chains_are_long, fold
from poolwright.kernels.patches.axis import Cover, Windows, most_covering, times
from poolwright.kernels.patches.problem import Col2ImProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Bounds, Cells, Factor, Reducer, State, Tally
from poolwright.kernels.statistics.results import encode_real
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.statistics.sums import FloatReducer


class WeightedSum(FloatReducer):
    """The sum of cells times weights and, for a mean, the sum of the weights."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.type = self.float_type(precise=True)
        return ((self.type, 0.0),) * (2 if self.reduction.divides else 1)

    def widen(self, cells: Cells) -> State:
        return (self.number(cells),)

    def weigh(self, state: State, weight: Value) -> State:
        weight = weight.to(self.type)
        return (state[0] * weight, weight)[: len(self.identity)]

    def finish(self, state: State, tally: Tally) -> State:
        return (encode_real(state[0] / state[1] if len(state) == 2 else state[0], self.reduction),)


@dataclass(frozen=True)
class Overlap:
    """The part of a kernel's description that says how entries combine."""

    reduction: Reduction
    weights: Type | None
    most: tuple[int, ...]  # for each axis, no cell is in more windows

    @classmethod
    def of(cls, problem: Col2ImProblem) -> "Overlap":
        weights = None if problem.weights is None else storage(problem.weights)
        return cls(problem.reduction, weights, tuple(map(most_covering, problem.axes)))

    def reducer(self, target: Target, fast: bool = False) -> Reducer:
        bounds = Bounds(math.prod(self.most), long_chains=chains_are_long(self.most))
        if self.weights is not None:
            return WeightedSum(self.reduction, bounds, target, fast)
        return make_reducer(self.reduction, bounds, target, fast)


class Entry(NamedTuple):
    """An entry, or the step from one to another: its offset in the matrix, and its weight's."""

    offset: Int = 0
    weight: Int = 0

    def along(self, axis: Windows, window: Int, tap: Int) -> "Entry":
        return Entry(self.offset + axis.entry(window, tap), self.weight + times(tap, axis.weight))


# An axis, the entries that hold a cell along it, and the most that there can be.
Covered = tuple[Windows, Cover, int]


class Gatherer:
    """The buffers of a col2im kernel, and the loops over the entries of a cell."""

    def __init__(
        self,
        k: Builder,
        overlap: Overlap,
        buffer: Callable[[int, Type], Pointer],
        fast: bool = False,
    ) -> None:
        self.k, self.overlap = k, overlap
        self.reducer = overlap.reducer(k.target, fast)
        self._matrix = Input(self.reducer, buffer)
        self._weights = None if overlap.weights is None else buffer(1, overlap.weights)
        self.image = buffer(1 if self._weights is None else 2, storage(overlap.reduction.result))

    def covered(self, axes: Sequence[Windows], cells: Sequence[Int]) -> list[Covered]:
        """For the first axes, as many as there are `cells`."""
        each = zip(axes, cells, self.overlap.most, strict=False)
        return [(axis, axis.covering(cell), most) for axis, cell, most in each]

    def load(self, at: Entry, lanes: Sequence[Entry]) -> State:
        """The states of the entries that lie these steps from `at`."""
        state = self._matrix.load(Place(at.offset), [Place(lane.offset) for lane in lanes])
        if self._weights is None:
            return state
        assert isinstance(self.reducer, WeightedSum)
        weights = gather(self._weights + at.weight, [lane.weight for lane in lanes])
        return self.reducer.weigh(state, weights)

    def moved(self, state: State, shift: int, present: Sequence[bool]) -> State:
        """Lane i is lane i + shift of `state` where it is `present`, and else adds nothing."""
        if all(present):
            return state
        picks = [lane + shift if has else None for lane, has in enumerate(present)]
        parts = tuple(part.shuffle(picks) for part in state)
        return self.reducer.only(self.k.constant(present, BOOL), parts)

    def total(
        self,
        covered: Sequence[Covered],
        lanes: Sequence[int],
        term: Callable[[Entry], Sequence[State]],
        at: Entry = Entry(),  # noqa: B008
    ) -> Sequence[State]:
        """Combines `term(entry)`, which is states of these `lanes`, over the covering entries."""
        if not covered:
            return term(at)
        (axis, cover, most), *inner = covered

        def nth(number: Int) -> Sequence[State]:
            return self.total(inner, lanes, term, at.along(axis, *axis.nth(cover, number)))

        return fold(self.k, self.reducer, lanes, cover.count, most, nth)

    def finish(self, state: State, covered: Sequence[Covered], *more: Factor) -> Value:
        """The cells of the image. `more` counts the entries along axes that are not `covered`."""
        counts = (*(cover.count for _, cover, _ in covered), *more)
        return self.reducer.finish(state, Tally(counts, counts))[0]

    def cells(self, covered: Sequence[Covered], vectors: Sequence[Sequence[Entry]]) -> list[Value]:
        """Vectors of finished cells, whose entries lie the given steps from those `covered`.

        One cell is `cells(covered(axes, coordinates), [[Entry()]])[0]`.
        """
        widths = [len(lanes) for lanes in vectors]
        states = self.total(covered, widths, lambda at: [self.load(at, v) for v in vectors])
        return [self.finish(state, covered) for state in states]
