"""The general col2im. Cells a stride apart have the same taps, of consecutive windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power, scatter
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32
from poolwright.codegen.values import Int, Value, ceil_div, maximum, minimum
from poolwright.core.window import AxisWindow
from poolwright.kernels.cpu.col2im import rows as shared
from poolwright.kernels.cpu.col2im.rows import Rows
from poolwright.kernels.cpu.frame import overlapping
from poolwright.kernels.cpu.spans import Span, margins, within
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.folds import fold
from poolwright.kernels.patches.axis import Cover, most_covering
from poolwright.kernels.patches.overlap import Covered, Entry, Gatherer
from poolwright.kernels.patches.problem import Col2ImProblem, PatchAxis
from poolwright.kernels.program import Program
from poolwright.kernels.statistics.reducer import State

_SCATTERED_LANES = 8
_FEW_WINDOWS = 4
_MANY_TAPS = 16


@dataclass(frozen=True)
class Phases:
    rows: Rows
    lanes: int
    vectors: int
    edge_lanes: int  # near the ends of a row; 1 unless windows are neighbours in the matrix
    reach: tuple[Int, Int]  # the lowest and highest offset in the matrix


def program(problem: Col2ImProblem, target: Target) -> Program:
    def distance(choice: tuple[int, PatchAxis]) -> tuple[bool, float]:
        _, axis = choice
        return axis.window.count < _FEW_WINDOWS, abs(axis.patch) or math.inf

    choices = list(enumerate(problem.axes))[::-1]
    if problem.weights is None:
        choices += [(i, _exchanged(a)) for i, a in choices if a.window.kernel >= _MANY_TAPS]
    position, row = min(choices, key=distance)
    problem = replace(problem, axes=(*problem.axes[:position], *problem.axes[position + 1 :], row))

    w, lanes = row.window, shared.sum_lanes(problem, target)
    dense = abs(row.patch) == 1 and row.image * w.stride == 1
    lanes = min(
        lanes if dense else min(lanes, _SCATTERED_LANES), floor_power(max(1, w.size // w.stride))
    )
    inner = min(w.count - most_covering(row) + 1, w.size // w.stride)
    vectors = max(1, min(4, inner // (4 * lanes))) if dense else 1
    baked = ["patch"] * (abs(row.patch) == 1) + ["image"] * (row.image == 1)
    edge_lanes = lanes if row.patch == 1 and w.count > 1 else 1
    phases = Phases(Rows.of(problem, baked, w.stride), lanes, vectors, edge_lanes, _reach(problem))
    return shared.program(emit, phases, problem, target)


def _exchanged(axis: PatchAxis) -> PatchAxis:
    """The same entries, with the taps as windows and the windows as taps."""
    w = axis.window
    window = AxisWindow(w.size, w.kernel, w.count, w.dilation, w.stride, w.before)
    return PatchAxis(window, axis.image, axis.tap, axis.patch)


def _reach(problem: Col2ImProblem) -> tuple[Int, Int]:
    ends = [(axis.window.count - 1) * axis.patch for axis in problem.axes]
    ends += [(axis.window.kernel - 1) * axis.tap for axis in problem.axes]
    return Dynamic(sum(min(end, 0) for end in ends)), Dynamic(sum(max(end, 0) for end in ends))


def emit(k: CpuKernel, phases: Phases, fast: bool) -> None:
    rows, g = phases.rows, Gatherer(k, phases.rows.overlap, k.buffer, fast)
    axis, block = rows.axes[-1], phases.lanes * phases.vectors
    back, _ = axis.cover_steps
    lanes = [range(start, start + phases.lanes) for start in range(0, block, phases.lanes)]
    vectors = [[Entry().along(axis, lane, 0) for lane in vector] for vector in lanes]
    places = [[lane * axis.stride * axis.image for lane in vector] for vector in lanes]
    for covered, row, first, last in rows.each(k, g):
        with k.loop(0, minimum(axis.stride, axis.size)) as phase:
            # Step j is the cell `phase + j * stride`. The `inner` ones lack no window.
            cover = axis.phase(phase)
            steps = Span(first, minimum(last, ceil_div(axis.size - phase, axis.stride)))
            inner = within(
                steps, (cover.count - 1) * back - cover.window, axis.count - cover.window
            )
            inner = inner.only_if(inner.length >= block)
            with k.when(inner.length > 0):
                for step in overlapping(k, *inner, block):
                    own = (axis, cover._replace(window=cover.window + step), rows.overlap.most[-1])
                    for offsets, cells in zip(
                        places, g.cells([*covered, own], vectors), strict=True
                    ):
                        scatter(row + (phase + step * axis.stride) * axis.image, offsets, cells)
            for side in margins(k, steps, inner):
                with k.loop(*side, phases.edge_lanes) as step:
                    step = minimum(step, steps.stop - phases.edge_lanes)
                    cell = phase + step * axis.stride
                    cells = _edge(
                        g, phases, covered, cover._replace(window=cover.window + step), cell
                    )
                    scatter(row + cell * axis.image, places[0][: phases.edge_lanes], cells)


def _edge(
    g: Gatherer, phases: Phases, covered: Sequence[Covered], cover: Cover, cell: Int
) -> Value:
    """A vector of cells, some of which lack some windows. `cover` is the first's `phase`."""
    k, axis, lanes = g.k, phases.rows.axes[-1], phases.edge_lanes
    back, _ = axis.cover_steps
    skipped = ceil_div(maximum(cover.window - (axis.count - 1), 0), back)
    stop = minimum(cover.count, ceil_div(maximum(cover.window + lanes, 0), back))

    def term(number: Int) -> list[State]:
        window, tap = axis.nth(cover, skipped + number)
        (total,) = g.total(covered, [lanes], lambda at: [_load(g, phases, at, window, tap)])
        low, high = maximum(-window, 0), minimum(axis.count - window, lanes)
        lane = k.constant(range(lanes), I32)
        return [g.reducer.only((lane >= k.value(low, I32)) & (lane < k.value(high, I32)), total)]

    (total,) = fold(k, g.reducer, [lanes], stop - skipped, phases.rows.overlap.most[-1], term)
    each = k.constant(range(lanes), k.index) * axis.stride + cell
    return g.finish(total, covered, axis.covering(each).count).spread(lanes)


def _load(g: Gatherer, phases: Phases, at: Entry, window: Int, tap: Int) -> State:
    """One tap of consecutive windows. A lane whose window does not exist holds anything."""
    k, axis, lanes = g.k, phases.rows.axes[-1], range(phases.edge_lanes)
    first, (low, high) = at.along(axis, window, tap), phases.reach
    if len(lanes) == 1:
        return g.load(first, [Entry()])

    parts = [k.variable(part) for part in g.reducer.unit(k, len(lanes))]

    def keep(state: State) -> None:
        for part, value in zip(parts, state, strict=True):
            part.set(value)

    offset = k.value(first.offset, k.index)
    fits = (offset >= low) & (offset <= high - lanes[-1])
    with k.when(fits):
        keep(g.load(first, [Entry(lane) for lane in lanes]))
    with k.when(~fits):  # at either end of the matrix
        windows = [minimum(maximum(window + lane, 0), axis.count - 1) for lane in lanes]
        keep(g.load(at.along(axis, 0, tap), [Entry().along(axis, w, 0) for w in windows]))
    return tuple(part.get() for part in parts)
