"""What the col2im schedules share: a unit of work is a piece of one row of the image."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import scatter
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, Pointer
from poolwright.kernels.cpu.frame import code, segment, units
from poolwright.kernels.dynamic import Dynamic, parameters
from poolwright.kernels.patches.axis import Windows, most_covering
from poolwright.kernels.patches.overlap import Covered, Entry, Gatherer, Overlap
from poolwright.kernels.patches.problem import Col2ImProblem
from poolwright.kernels.program import Hazard, Program, Stage

_UNIT_ENTRIES = 32 << 10


@dataclass(frozen=True)
class Rows:
    """The last axis is the row: `length` of a schedule's own steps, cut into `segments`."""

    axes: tuple[Windows, ...]
    overlap: Overlap
    length: Int
    segments: Int
    segment_length: Int

    @classmethod
    def of(cls, problem: Col2ImProblem, baked: Sequence[str], step: int = 1) -> "Rows":
        """`baked` names numbers of the row, and a step is that many of its cells."""
        *outer, row = problem.axes
        axes = (*(Windows.of(axis, "stride") for axis in outer), Windows.of(row, "stride", *baked))
        overlap, length = Overlap.of(problem), -(-row.window.size // step)
        most = max(256, _UNIT_ENTRIES // (step * math.prod(overlap.most)))
        if length < 2 * most:
            return cls(axes, overlap, Dynamic(length), 1, 0)
        return cls(axes, overlap, Dynamic(length), Dynamic(length // most), Dynamic(most))

    def each(self, k: CpuKernel, g: Gatherer) -> Iterator[tuple[list[Covered], Pointer, Int, Int]]:
        """Loops over this call's units: what covers the row, its cells, and a range of steps."""
        outer = self.axes[:-1]
        for *cells, number in units(k, [*(axis.size for axis in outer), self.segments]):
            row = g.image + sum(cell * axis.image for cell, axis in zip(cells, outer, strict=True))
            start, stop = segment(number, self.segments, self.segment_length, self.length)
            yield g.covered(outer, cells), row, start, stop

    def write(
        self,
        g: Gatherer,
        covered: Sequence[Covered],
        row: Pointer,
        cell: Int,
        lanes: Sequence[range],
    ) -> None:
        """Writes vectors of the cells from `cell` on, which all lie in the same windows."""
        axis = self.axes[-1]
        step = (1, 0) if axis.is_carried else (0, 1)
        vectors = [[Entry().along(axis, i * step[0], i * step[1]) for i in v] for v in lanes]
        results = g.cells([*covered, (axis, axis.covering(cell), self.overlap.most[-1])], vectors)
        for vector, result in zip(lanes, results, strict=True):
            scatter(row + cell * axis.image, [i * axis.image for i in vector], result)


def sum_lanes(problem: Col2ImProblem, target: Target) -> int:
    """How many sums a register holds."""
    identity = Overlap.of(problem).reducer(target, fast=True).identity
    return target.vector_bytes // max(type.size for type, _ in identity)


def most_vectors(problem: Col2ImProblem, target: Target) -> int:
    """How many vectors of cells to gather at once."""
    return 8 // len(Overlap.of(problem).reducer(target, fast=True).identity)


def program(
    emit: Callable[..., None], description: Any, problem: Col2ImProblem, target: Target
) -> Program:
    """`description` has `rows`, and `emit` takes it and whether to be fast."""
    rows: Rows = description.rows
    sizes = [axis.window.size for axis in problem.axes]
    entries = math.prod(sizes) * math.prod(map(most_covering, problem.axes))
    cost = entries * problem.reduction.source.itemsize
    cost += math.prod(sizes) * problem.reduction.result.itemsize
    hazards = rows.overlap.reducer(target, fast=True).hazards
    careful = None if hazards == Hazard.NONE else code(emit, description, target, False)
    count = math.prod([*sizes[:-1], int(rows.segments)])
    fast = code(emit, description, target, True)
    return Program((Stage(fast, parameters(description), count, cost, 0, hazards, careful),))
