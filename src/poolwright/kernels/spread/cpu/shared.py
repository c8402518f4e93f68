"""What the schedules that gather share: a unit of work is a piece of one row of the image."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import segment, stage, units
from poolwright.codegen.values import Int
from poolwright.kernels import tuning
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.spread.shares import Line, Shares, Spreading
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.problem import once


@dataclass(frozen=True)
class Rows:
    """The last axis is the row: `length` of a schedule's own steps, cut into `segments`."""

    spreading: Spreading
    length: Int
    segments: Int
    segment_length: Int

    @classmethod
    def of(cls, problem: SpreadProblem, row: Axis[Int], length: int, step: int = 1) -> "Rows":
        """`row` is the last axis, baked, and a step is so many of its cells."""
        spreading = Spreading.of(problem, [*(axis.baked() for axis in problem.axes[:-1]), row])
        most = max(256, tuning.UNIT_ENTRIES // (step * math.prod(spreading.most)))
        if length < 2 * most:
            return cls(spreading, length, 1, 0)
        return cls(spreading, length, Dynamic(length // most), Dynamic(most))

    def each(self, k: CpuKernel, shares: Shares) -> Iterator[tuple[Line, Int, Int]]:
        """Loops over this call's units: the row, and a range of its steps."""
        sizes = (axis.size for axis in self.spreading.axes[:-1])
        for *cells, number in units(k, [*sizes, self.segments]):
            yield (
                shares.line(cells),
                *segment(number, self.segments, self.segment_length, self.length),
            )


@once
def capacity(problem: SpreadProblem, target: Target) -> tuple[int, int]:
    """How many sums a register holds, and how many vectors of them to gather at once."""
    identity = Spreading.of(problem, problem.axes).reducer(target, fast=True).identity
    vectors = 2 if problem.reads("cells") else 8 // len(identity)  # slopes take many registers
    return target.vector_bytes // max(type.size for type, _ in identity), vectors


def share(problem: SpreadProblem) -> float:
    """The cycles to load what a vector of cells gets from one window, and to add it."""
    forward, source = problem.forward, problem.reduction.source
    loads, operations = 1 + 2 * (problem.weights is not None), 1 + (source.itemsize < 4)
    if problem.reads("indices"):
        loads, operations = loads + 2, operations + 5
    elif problem.reads("cells"):
        loads, operations = loads + 1, operations + tuning.SLOPE_EFFORT
    return loads * PRICES.split_load + (operations + (forward is not None)) * PRICES.operation


def gathering(problem: SpreadProblem, outer: Sequence[Axis[int]], each: float) -> float:
    """The cycles to go through the windows that hold a line, spending `each` on each."""
    divides = problem.forward is not None and problem.forward.divides
    for axis in reversed(outer):
        if not axis.carried:
            varies = divides and (axis.clipped or axis.adaptive)
            each = PRICES.loop + axis.overlap * (each + varies * PRICES.loop)
    return each


def program(
    emit: Callable[..., None], description: Any, problem: SpreadProblem, target: Target
) -> Program:
    """`description` has `rows`, and `emit` takes it and whether to be fast."""
    rows: Rows = description.rows
    entries = math.prod(rows.spreading.most) if problem.forward is None else max(1, problem.overlap)
    cell_bytes = entries * problem.reduction.source.itemsize + problem.reduction.result.itemsize
    count = math.prod([int(axis.size) for axis in rows.spreading.axes[:-1]]) * int(rows.segments)
    hazards = rows.spreading.reducer(target, fast=True).hazards
    return Program(
        (stage(emit, description, target, count, problem.cells * cell_bytes, 0, hazards),)
    )
