"""The mode of middling windows, a vector of windows at a time.

Each round counts one value in every lane, from the smallest up, until no lane has enough votes
left to change its winner. Label maps have few values in a window, and so take few rounds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import any_lane
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping, units
from poolwright.codegen.values import Int, Value, maximum, minimum, select
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.mode import Votes
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.folds import each
from poolwright.kernels.windows.operands import Workspace, array_bytes
from poolwright.kernels.windows.places import Place, slot_of, steps
from poolwright.kernels.windows.taps import Source, padded_row, real_cells

HANDLES = {"borders", "scans"}

_MOST_TAPS = 255  # so that a byte can count them


@dataclass(frozen=True)
class Rounds:
    pooling: Pooling
    outer: tuple[Axis[Int], ...]
    row: Axis[Int]
    lanes: int
    segments: Int
    pitch: int  # cells from one staged row to the next


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    row, lanes = problem.rows_last[-1].window, shared.register_lanes(shared.sketch(problem, target))
    if problem.taps > _MOST_TAPS or _reach(row.stride, row.span, lanes) > tuning.near_bytes(
        target, 1 / 2
    ):
        return "the window is too large"
    if any(axis.window.has_empty_windows for axis in problem.axes):
        return "some windows hold no cell"
    return "a row has too few windows" if row.count < lanes else None


def cost(problem: ReduceProblem, target: Target) -> float:
    row, reducer = problem.rows_last[-1], shared.sketch(problem, target)
    lanes, size = shared.register_lanes(reducer), reducer.identity[0][0].size
    staging = 2 * (PRICES.load + PRICES.store) + costs.gather(target, lanes, row.source, size)
    tap = PRICES.rounds + costs.gather(target, lanes, row.stride, size, baked=True)
    tap += (size == 8) * PRICES.rounds / 3  # few targets have a minimum of 64 bits
    vector = problem.taps * tap + PRICES.row + (row.result != 1) * lanes * PRICES.lane
    rows = problem.taps / row.most * (PRICES.loop + row.size / lanes * staging)
    return problem.outputs / row.count * (rows + math.ceil(row.count / lanes) * vector)


def _reach(stride: int, span: int, lanes: int) -> int:
    return 2 * tuning.LIVE_VECTORS * lanes * stride + span


def plan(problem: ReduceProblem, target: Target) -> Program:
    *outer, row = problem.rows_last
    lanes, window = shared.register_lanes(shared.sketch(problem, target)), row.window
    segments = max(1, window.count // (tuning.LIVE_VECTORS * lanes))
    d = Rounds(
        problem.pooling(problem.bounds()),
        tuple(axis.baked() for axis in outer),
        row.baked(strides=abs(row.source) <= tuning.NEAR),
        lanes,
        Dynamic(segments),
        _reach(window.stride, window.span, lanes) + lanes,
    )

    def scratch(reducer: Reducer) -> int:
        staged = shared.states_bytes(reducer, problem.taps // row.most * d.pitch)
        return staged + int(array_bytes(reducer.identity[0][0], problem.taps * lanes))

    count = segments * math.prod(axis.count for axis in outer)
    text = f"{lanes} windows at a time"
    return shared.program(emit, d, problem, target, count, text, scratch, 8 * problem.overlap)


def emit(k: CpuKernel, d: Rounds, fast: bool) -> None:
    reducer, source, output = d.pooling.open(k, fast)
    count, length = _Count(k, d, reducer, source), tuning.LIVE_VECTORS * d.lanes
    for *outer, part in units(k, [*(axis.count for axis in d.outer), d.segments]):
        start = part * length
        stop = select(part + 1 < d.segments, start + length, d.row.count)
        rows = count.stage_rows(outer, d.row.start(start), d.row.end(stop - 1))
        slot = slot_of(d.outer, outer)
        for window in overlapping(k, start, stop, d.lanes):
            winner, votes = count.elect(rows, (window - start) * d.row.stride)
            state = (winner, *(votes.to(type) for type, _ in reducer.identity[1:]))
            output.store(slot.shifted(d.row, window), steps(d.row, d.lanes)[1], state)


class _Count:
    def __init__(self, k: CpuKernel, d: Rounds, reducer: Reducer, source: Source) -> None:
        mode, workspace = reducer.core, Workspace(k.scratch)
        assert isinstance(mode, Votes)
        self.k, self.d, self.reducer, self.source, self.mode = k, d, reducer, source, mode
        rows = math.prod(axis.most for axis in d.outer)
        self.staged = workspace.states(reducer, rows * d.pitch)
        self.ballots = workspace.array(mode.order.type, rows * d.row.most * d.lanes)

    def stage_rows(self, outer: Sequence[Int], origin: Int, end: Int) -> Value:
        """Copies a stretch of each real row of the windows, with padding; gives how many."""
        k, d, rows = self.k, self.d, self.k.variable(0)
        low, high = maximum(origin, 0), minimum(end, d.row.size)
        for at in each(k, real_cells(d.outer, outer), Place()):
            staged = self.staged + (rows.get() * d.pitch - origin)
            for first, stop in ((origin, low), (high, end)):
                with k.loop(first, stop, d.lanes) as cell:
                    staged.store(cell, self.reducer.unit(k, d.lanes))
            for cell, place, lanes in padded_row(k, d.row, at, Span(low, high), d.lanes):
                staged.store(cell, self.source.load(place, steps(d.row, lanes)[0]))
            rows.set(rows.get() + 1)
        return rows.get()

    def elect(self, rows: Value, first_cell: Int) -> State:
        """The winning key and the votes cast, for each window from this staged cell on."""
        k, d, type = self.k, self.d, self.mode.order.type
        zero, top = k.constant(0, type.unsigned, d.lanes), k.constant(type.highest, type, d.lanes)
        votes, value = k.variable(zero), k.variable(top)
        largest = k.variable(k.constant(type.lowest, type, d.lanes))
        windows = [Place(lane * d.row.stride) for lane in range(d.lanes)]
        with k.loop(0, rows) as row, k.loop(0, d.row.most) as tap:
            at = Place(row * d.pitch + first_cell + tap * d.row.dilation)
            key, vote, *_ = self.staged.load(at, windows)
            if not (d.row.clipped or self.mode.bounds.has_empty):
                vote = k.constant(1, vote.type, d.lanes)
            (self.ballots + (row * d.row.most + tap) * d.lanes).store(key)
            votes.set(votes.get() + vote.to(type.unsigned))
            value.set(minimum(value.get(), key))
            largest.set(maximum(largest.get(), select(vote.equals(0), type.lowest, key)))

        best, most, left = k.variable(top), k.variable(zero), k.variable(votes.get())
        with k.forever():
            k.leave_unless(any_lane(left.get() > most.get()))
            count, following = k.variable(zero), k.variable(top)
            with k.loop(0, rows * d.row.most) as tap:
                key = (self.ballots + tap * d.lanes).load(d.lanes)
                count.set(count.get() + key.equals(value.get()).to(type.unsigned))
                following.set(minimum(following.get(), select(key > value.get(), key, top)))
            cast = minimum(count.get(), left.get())  # absent cells have the top key too
            best.set(select(cast > most.get(), value.get(), best.get()))
            most.set(maximum(most.get(), cast))
            left.set(left.get() - cast)
            value.set(following.get())
        return self.mode.unless_nan(best.get(), largest.get()), votes.get()
