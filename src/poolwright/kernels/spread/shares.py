"""What a cell gets from one window, and from all that hold it, on any device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.halves import to_float
from poolwright.codegen.lanes import gather, scatter, vector_of
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.values import Given, Int, Pointer, Value, is_number, select, times
from poolwright.kernels.spread.cover import Cover, covering, is_tiled, most_covering
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.givens import deferred
from poolwright.kernels.statistics.reducer import (
    Bounds,
    Cells,
    Factor,
    Reducer,
    State,
    Tally,
    decoded,
)
from poolwright.kernels.statistics.statistic import Reduction, Sloped
from poolwright.kernels.statistics.sums import WeightedSum
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.folds import Level, chains_are_long, folded
from poolwright.kernels.windows.operands import FLAG, Operand, opened, report
from poolwright.kernels.windows.places import Place

# Reads what belongs to a vector of windows from any operand that is shaped as the entries.
Reader = Callable[[Pointer], Value]


@dataclass(frozen=True)
class Spreading:
    """The part of a kernel's description that every schedule has."""

    axes: tuple[Axis[Int], ...]
    most: tuple[int, ...]  # for each axis, no cell is in more windows
    operands: tuple[Operand, ...]
    reduction: Reduction
    forward: Reduction | None
    position: Type

    @classmethod
    def of(cls, problem: SpreadProblem, baked: Sequence[Axis[Int]]) -> "Spreading":
        pairs = zip(problem.axes, baked, strict=True)
        return cls(
            axes=tuple(replace(axis, tiled=is_tiled(known)) for known, axis in pairs),
            most=tuple(map(most_covering, problem.axes)),
            operands=problem.operands,
            reduction=deferred(replace(problem.reduction, weighted=problem.weights is not None)),
            forward=problem.forward and deferred(problem.forward),
            position=problem.position,
        )

    def reducer(self, target: Target, fast: bool = False) -> Reducer:
        if self.reduction.weighted or self.forward is not None:
            return WeightedSum(self.reduction, Bounds(1), target, fast)
        bounds = Bounds(math.prod(self.most), long_chains=chains_are_long(self.most))
        return make_reducer(self.reduction, bounds, target, fast)


class Entry(NamedTuple):
    """An entry, or the step from one to another: its offset, its weight's, and its divisor."""

    offset: Int = 0
    weight: Int = 0
    divisor: Int = 1

    def along(self, axis: Axis[Int], window: Int, tap: Int, divisor: Int = 1) -> "Entry":
        weight = self.weight + times(tap, axis.weight)
        return Entry(self.offset + axis.entry(window, tap), weight, self.divisor * divisor)


class Line(NamedTuple):
    """The cells that have given coordinates on the first few axes, and what holds them there."""

    at: Place = Place()
    covers: tuple[Cover, ...] = ()

    def along(self, axis: Axis[Int], cell: Int, cover: Cover | None = None) -> "Line":
        return Line(self.at.along(axis, cell), (*self.covers, cover or covering(axis, cell)))


class Receivers(NamedTuple):
    """A vector of cells, which lie these steps from `at`, with what their shares depend on."""

    at: Place
    lanes: Sequence[Place]
    positions: Value | None
    cells: Value | None


class Shares:
    """On a GPU, `runs` are the longest aligned accesses to cells and to windows."""

    def __init__(
        self,
        k: CpuKernel | GpuKernel,
        d: Spreading,
        fast: bool = False,
        runs: tuple[int, int] = (1, 1),
    ) -> None:
        self.k, self.d, self.reducer = k, d, d.reducer(k.target, fast)
        self.type, self.arrays = self.reducer.identity[0][0], opened(k, d.operands)
        if isinstance(k, GpuKernel):
            shaped = {"image": runs[0], "cells": runs[0], "weights": 1}
            self.arrays = {n: k.wide(at, shaped.get(n, runs[1])) for n, at in self.arrays.items()}

    def line(self, cells: Sequence[Int]) -> Line:
        line = Line()
        for axis, cell in zip(self.d.axes, cells, strict=False):
            line = line.along(axis, cell)
        return line

    def receivers(self, at: Place, lanes: Sequence[Place]) -> Receivers:
        positions, cells, type = None, None, self.d.position
        if "indices" in self.arrays:
            steps = vector_of(self.k, [lane.position for lane in lanes], type)
            positions = steps + self.k.value(at.position, type)
        if "cells" in self.arrays:
            loaded = gather(self.arrays["cells"] + at.offset, [lane.offset for lane in lanes])
            cells = to_float(loaded, self.d.reduction.result, self.type)
        return Receivers(at, lanes, positions, cells)

    def divisor(self, axis: Axis[Int], window: Int) -> Int:
        """One axis's factor of what the forward pooling divided by."""
        forward = self.d.forward
        if forward is None or forward.divisor is not None or not forward.divides:
            return 1
        return axis.declared(window) if forward.count_include_pad else axis.cells(window)[1]

    def scale(self, divisor: Int) -> Value | float:
        if isinstance(divisor, Value):
            return 1 / divisor.to(self.type)
        if isinstance(given := self.d.forward and self.d.forward.divisor, Given):
            return self.k.value(Given("1 / divisor"), self.type)
        return 1 / (given or max(divisor, 1))  # a window that holds no cell has no share to scale

    def share(
        self, to: Receivers, read: Reader, scale: Value | float, weigh: Reader | None = None
    ) -> State:
        """What each lane gets from one window."""
        d, arrays = self.d, self.arrays
        entries, weight = decoded(read(arrays["entries"]), d.reduction.source), None
        if d.reduction.weighted and weigh is not None:
            weight = weigh(arrays["weights"])
            entries = entries.spread(max(entries.lanes, weight.lanes))
        state = self.reducer.widen(Cells(entries, weight=weight))
        if d.forward is not None:
            share = state[0] * scale
            if to.positions is not None:
                share = select(
                    read(arrays["indices"]).to(d.position).equals(to.positions), share, 0
                )
            elif to.cells is not None and isinstance(rule := d.forward.derivative, Sloped):
                results = to_float(read(arrays["results"]), d.forward.result, self.type)
                share *= rule.slope(to.cells, results, d.forward)
            state = (share,)
        return tuple(part.spread(len(to.lanes)) for part in state)

    def load(self, to: Receivers, at: Entry, lanes: Sequence[Entry]) -> State:
        """The shares from the entries that lie these steps from `at`."""

        def reader(start: Int, steps: list[Int]) -> Reader:
            alike = all(is_number(step, 0) for step in steps)
            return lambda array: gather(array + start, steps[:1] if alike else steps)

        read = reader(at.offset, [lane.offset for lane in lanes])
        weigh = reader(at.weight, [lane.weight for lane in lanes])
        return self.share(to, read, self.scale(at.divisor), weigh)

    def levels(self, line: Line) -> list[Level[Entry]]:
        """The loops over the windows that hold a line."""

        def level(axis: Axis[Int], cover: Cover, most: int) -> Level[Entry]:
            def moved(at: Entry, n: Int) -> Entry:
                window, tap = cover.nth(n)
                return at.along(axis, window, tap, self.divisor(axis, window))

            return Level(cover.number, most, moved)

        return list(map(level, self.d.axes, line.covers, self.d.most))

    def total(
        self, line: Line, lanes: Sequence[int], term: Callable[[Entry], Sequence[State]]
    ) -> list[State]:
        """Combines `term(entry)`, which is states of these `lanes`, over what holds the line."""
        at, loops = Entry(), []
        for level in self.levels(line):
            if is_number(level.turns, 1):
                at = level.moved(at, 0)
            else:
                loops.append(level)
        return folded(self.k, self.reducer, lanes, loops, at, term)

    def finish(self, state: State, line: Line, *more: Factor) -> Value:
        """The cells of the image. `more` counts their windows along the axes after the line's."""
        counts = (*(cover.number for cover in line.covers), *more)
        (cells,) = self.reducer.finish(state, Tally(counts, counts))
        if FLAG in self.arrays:
            report(self.arrays[FLAG], self.reducer.fault(state, cells))
        return cells

    def store(self, to: Receivers, cells: Value) -> None:
        scatter(self.arrays["image"] + to.at.offset, [lane.offset for lane in to.lanes], cells)
