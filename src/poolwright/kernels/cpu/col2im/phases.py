"""The general col2im. Cells a stride apart have the same taps, of consecutive windows."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power, scatter
from poolwright.codegen.target import Target
from poolwright.codegen.values import ceil_div, maximum, minimum, select
from poolwright.kernels.cpu.col2im import rows as shared
from poolwright.kernels.cpu.col2im.rows import Rows
from poolwright.kernels.cpu.frame import overlapping
from poolwright.kernels.patches.axis import most_covering
from poolwright.kernels.patches.overlap import Entry, Gatherer
from poolwright.kernels.patches.problem import Col2ImProblem
from poolwright.kernels.program import Program

_SCATTERED_LANES = 8


@dataclass(frozen=True)
class Phases:
    rows: Rows
    lanes: int
    vectors: int


def program(problem: Col2ImProblem, target: Target) -> Program:
    def distance(position: int) -> tuple[bool, float]:
        axis = problem.axes[position]
        return axis.window.count < 4, abs(axis.patch) or math.inf

    problem = shared.along(problem, min(reversed(range(len(problem.axes))), key=distance))
    row, lanes = problem.axes[-1], shared.sum_lanes(problem, target)
    w, dense = row.window, abs(row.patch) == 1 and row.image * row.window.stride == 1
    inner = max(1, min(w.count - most_covering(row) + 1, w.size // w.stride))
    lanes = min(lanes if dense else min(lanes, _SCATTERED_LANES), floor_power(inner))
    vectors = max(1, min(4, inner // (4 * lanes))) if dense else 1
    baked = ["patch"] * (abs(row.patch) == 1) + ["image"] * (row.image == 1)
    phases = Phases(Rows.of(problem, baked, w.stride), lanes, vectors)
    return shared.program(emit, phases, problem, target)


def emit(k: CpuKernel, phases: Phases, hasty: bool) -> None:
    rows, g = phases.rows, Gatherer(k, phases.rows.overlap, k.buffer, hasty)
    axis, block = rows.axes[-1], phases.lanes * phases.vectors
    back, _ = axis.cover_steps
    lanes = [range(start, start + phases.lanes) for start in range(0, block, phases.lanes)]
    vectors = [[Entry().along(axis, lane, 0) for lane in vector] for vector in lanes]
    for covered, row, first, last in rows.each(k, g):
        with k.loop(0, minimum(axis.stride, axis.size)) as phase:
            # Step j is the cell `phase + j * stride`. From `low` up to `high` none lacks a window.
            cover = axis.phase(phase)
            stop = minimum(last, ceil_div(axis.size - phase, axis.stride))
            low = maximum(first, (cover.count - 1) * back - cover.window)
            high = minimum(stop, axis.count - cover.window)
            low, high = (select(high - low < block, first, end) for end in (low, high))
            with k.when(high > low):
                for step in overlapping(k, low, high, block):
                    inner = (
                        axis,
                        cover._replace(window=cover.window + step),
                        rows.overlap.most[-1],
                    )
                    cell = phase + step * axis.stride
                    for vector, result in zip(
                        lanes, g.cells([*covered, inner], vectors), strict=True
                    ):
                        offsets = [lane * axis.stride * axis.image for lane in vector]
                        scatter(row + cell * axis.image, offsets, result)
            with k.loop(first, stop - (high - low)) as edge:
                step = select(edge < low, edge, edge + (high - low))
                rows.write(g, covered, row, phase + step * axis.stride, [range(1)])
