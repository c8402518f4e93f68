"""Vectors of cells a stride apart, which have the same taps of consecutive windows."""

import math
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import cover, floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import Int, ceil_div, maximum, minimum
from poolwright.core.window import AxisWindow
from poolwright.kernels import costs, tuning
from poolwright.kernels.spread.cover import Cover, covering, most_covering, phase
from poolwright.kernels.spread.cpu.shared import Rows, capacity, gathering, program, share
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.spread.shares import Entry, Line, Receivers, Shares
from poolwright.kernels.spread.vectors import alike, in_step
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis, nearest
from poolwright.kernels.windows.borders import Span, margins, within
from poolwright.kernels.windows.folds import Accumulator, fold
from poolwright.kernels.windows.problem import once


@dataclass(frozen=True)
class Phases:
    rows: Rows
    lanes: int
    vectors: int
    edge_lanes: int  # near the ends of a row; 1 unless windows are neighbours in the matrix
    ends: tuple[Int, Int]  # the lowest and highest offset in the matrix


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    return None if problem.forward is None else "it is only for col2im"


@once
def _shape(problem: SpreadProblem, target: Target) -> tuple[SpreadProblem, int, int, int]:
    """The problem with the axis of the vectors last, and `lanes`, `vectors` and `edge_lanes`."""

    def distance(choice: tuple[int, Axis[int]]) -> tuple[bool, float]:
        _, axis = choice
        return axis.count < tuning.SCATTERED_LANES, abs(axis.result) or math.inf

    choices = list(enumerate(problem.axes))[::-1]
    if problem.weights is None:
        choices += [(i, _exchanged(axis)) for i, axis in choices if axis.kernel >= tuning.TALL]
    position, row = min(choices, key=distance)
    problem = replace(problem, axes=(*problem.axes[:position], *problem.axes[position + 1 :], row))

    lanes, steps = capacity(problem, target)[0], row.size // row.stride
    dense = abs(row.result) == 1 and row.source * row.stride == 1
    lanes = min(
        lanes if dense else min(lanes, 2 * tuning.SCATTERED_LANES), floor_power(max(1, steps))
    )
    inner = min(row.count - most_covering(row) + 1, steps)
    vectors = max(1, min(4, inner // (4 * lanes))) if dense else 1
    return problem, lanes, vectors, lanes if row.result == 1 and row.count > 1 else 1


def cost(problem: SpreadProblem, target: Target) -> float:
    own_kernel = problem.own_kernel
    problem, lanes, vectors, edge_lanes = _shape(problem, target)
    (*outer, row), size, block = problem.axes, problem.reduction.source.itemsize, lanes * vectors
    steps, phases = row.size / row.stride, min(row.stride, row.size)
    inner = min(steps, row.count - (most_covering(row) - 1) * row.dilation)
    inner *= inner >= block
    load = share(problem) + costs.gather(target, lanes, row.result, size, False)
    store = PRICES.store + (row.source * row.stride != 1) * lanes * PRICES.lane
    each = math.ceil(inner / block) * (
        gathering(problem, problem.axes, vectors * load) + vectors * store
    )
    edge = gathering(problem, [row, *outer], share(problem) + PRICES.loop) + PRICES.window
    each += math.ceil((steps - inner) / edge_lanes + (edge_lanes > 1)) * (
        edge + store * edge_lanes / lanes
    )
    cycles = problem.cells / row.size * (phases * (each + PRICES.window))
    return max(0, cycles - own_kernel)  # it serves all small images


def plan(problem: SpreadProblem, target: Target) -> Program:
    problem, lanes, vectors, edge_lanes = _shape(problem, target)
    row = problem.axes[-1]
    baked = row.baked(*["result"] * (abs(row.result) == 1), *["source"] * (row.source == 1))
    rows = Rows.of(problem, baked, Dynamic(-(-row.size // row.stride)), row.stride)
    return program(emit, Phases(rows, lanes, vectors, edge_lanes, _ends(problem)), problem, target)


def _exchanged(axis: Axis[int]) -> Axis[int]:
    """The same entries, with the taps as windows and the windows as taps."""
    window = AxisWindow(axis.size, axis.kernel, axis.count, axis.dilation, axis.stride, axis.before)
    return axis.but(window, result=axis.tap, tap=axis.result)


def _ends(problem: SpreadProblem) -> tuple[Int, Int]:
    ends = [(axis.count - 1) * axis.result for axis in problem.axes]
    ends += [(axis.kernel - 1) * axis.tap for axis in problem.axes]
    return Dynamic(sum(min(end, 0) for end in ends)), Dynamic(sum(max(end, 0) for end in ends))


def emit(k: CpuKernel, d: Phases, fast: bool) -> None:
    shares, axis = Shares(k, d.rows.spreading, fast), d.rows.spreading.axes[-1]
    block = d.lanes * d.vectors
    vectors = [in_step(axis, piece, axis.stride, 1) for piece in cover(block, d.lanes)]
    for line, first, last in d.rows.each(k, shares):
        with k.loop(0, minimum(axis.stride, axis.size)) as start:
            # Step j is the cell `start + j * stride`. The `inner` ones lack no window.
            own = phase(axis, start)
            steps = Span(first, minimum(last, ceil_div(axis.size - start, axis.stride)))
            inner = within(steps, (own.number - 1) * own.back - own.window, axis.count - own.window)
            inner = inner.only_if(inner.length >= block)
            with k.when(inner.length > 0):
                for step in overlapping(k, *inner, block):
                    moved = own._replace(window=own.window + step)
                    alike(shares, line.along(axis, start + step * axis.stride, moved), vectors)
            for side in margins(k, steps, inner):
                with k.loop(*side, d.edge_lanes) as step:
                    step = minimum(step, steps.stop - d.edge_lanes)
                    moved = own._replace(window=own.window + step)
                    _edge(shares, d, line, moved, start + step * axis.stride)


def _edge(shares: Shares, d: Phases, line: Line, own: Cover, cell: Int) -> None:
    """A vector of cells, some of which lack some windows. `own` is the first's `phase`."""
    k, axis, lanes = shares.k, shares.d.axes[-1], d.edge_lanes
    to = shares.receivers(line.at.along(axis, cell), in_step(axis, range(lanes), axis.stride)[0])
    skipped = ceil_div(maximum(own.window - (axis.count - 1), 0), own.back)
    stop = minimum(own.number, ceil_div(maximum(own.window + lanes, 0), own.back))

    def term(number: Int) -> list[State]:
        window, tap = own.nth(skipped + number)
        (total,) = shares.total(line, [lanes], lambda at: [_load(shares, d, to, at, window, tap)])
        low, high = maximum(-window, 0), minimum(axis.count - window, lanes)
        lane = k.constant(range(lanes), I32)
        return [
            shares.reducer.only((lane >= k.value(low, I32)) & (lane < k.value(high, I32)), total)
        ]

    (total,) = fold(k, shares.reducer, [lanes], stop - skipped, shares.d.most[-1], term)
    cells = k.constant(range(lanes), k.index) * axis.stride + cell
    shares.store(to, shares.finish(total, line, covering(axis, cells).number))


def _load(shares: Shares, d: Phases, to: Receivers, at: Entry, window: Int, tap: Int) -> State:
    """One tap of consecutive windows. A lane whose window does not exist holds anything."""
    k, axis, lanes = shares.k, shares.d.axes[-1], range(d.edge_lanes)
    first, (low, high) = at.along(axis, window, tap), d.ends
    if len(lanes) == 1:
        return shares.load(to, first, [Entry()])
    state, offset = (
        Accumulator(shares.reducer, shares.reducer.unit(k, len(lanes))),
        k.value(first.offset, k.index),
    )
    fits = (offset >= low) & (offset <= high - lanes[-1])
    with k.when(fits):
        state.set(shares.load(to, first, [Entry(lane) for lane in lanes]))
    with k.when(~fits):  # at either end of the matrix
        windows = [nearest(window + lane, axis.count - 1, True, True)[0] for lane in lanes]
        state.set(
            shares.load(to, at.along(axis, 0, tap), [Entry().along(axis, w, 0) for w in windows])
        )
    return state.get()
