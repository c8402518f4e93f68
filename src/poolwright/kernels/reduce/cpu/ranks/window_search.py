"""Quantiles of large windows one at a time, by counting vectors of cells below some cuts.

A window's keys are copied to the workspace: once if they fit, and else in pieces for each pass.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import units
from poolwright.codegen.values import Int, Value, minimum
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.ranks import keys
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.quantile import Total, ranks_of, swept, wrapped
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.folds import each
from poolwright.kernels.windows.operands import States, Workspace, array_bytes
from poolwright.kernels.windows.places import Place, Slot, slot_of, steps
from poolwright.kernels.windows.taps import padded_row, real_cells

HANDLES = {"borders", "scans"}


@dataclass(frozen=True)
class Search:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    lanes: int  # of a copy
    room: int  # cells
    fits: bool


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return "a window's row has gaps" if problem.rows_last[-1].dilation > 1 else None


def cost(problem: ReduceProblem, target: Target) -> float:
    row, size = problem.rows_last[-1], problem.reduction.source.itemsize
    lanes, passes = shared.register_lanes(shared.sketch(problem, target)), min(4 * size, 9) + 2
    copied = min(lanes, floor_power(row.most))
    copy = (3 + costs.gather(target, copied, row.source, size)) / copied + 10 / row.most
    copy *= passes if problem.taps > tuning.SEARCHED_CELLS else 1
    return problem.outputs * (problem.taps * (copy + 2.5 * passes / lanes) + 50 * passes)


def plan(problem: ReduceProblem, target: Target) -> Program:
    *outer, row = problem.rows_last
    near = abs(row.source) <= tuning.NEAR
    axes = (*(axis.baked() for axis in outer), row.baked(strides=near))
    pooling = problem.pooling(problem.bounds(axes), sorts=False)
    fits = problem.taps <= tuning.SEARCHED_CELLS
    reducer = pooling.reducer(target)
    lanes = shared.register_lanes(reducer)
    room = (min(pooling.bounds.taps, tuning.SEARCHED_CELLS) if fits else tuning.PAGE_BYTES) + lanes
    d = Search(pooling, axes, min(lanes, floor_power(row.most)), room, fits)
    scratch = sum(int(array_bytes(type, room)) for type, _ in ranks_of(reducer).identity[1:])
    return keys.program(emit, d, target, problem.outputs, "", scratch, cost(problem, target))


def emit(k: CpuKernel, d: Search, fast: bool) -> None:
    reducer, source, output = d.pooling.open(k, fast)
    ranks, workspace, (*outer, row) = ranks_of(reducer), Workspace(k.scratch), d.axes
    staged = States(tuple(workspace.array(type, d.room) for type, _ in ranks.identity[1:]))
    lanes, parts = shared.register_lanes(reducer), slice(1, len(ranks.identity))

    def copy(at: Place, cells: Span, start: Int) -> None:
        for cell, place, width in padded_row(k, row, at, cells, d.lanes):
            state = source.load(place, steps(row, width)[0])
            staged.store(start + cell - cells.start, state[parts])

    def copied(count: Int) -> Iterator[State]:
        with k.loop(0, count, lanes) as i:
            state = staged.read(i, lanes)
            yield state[0], *state

    def pieces(windows: Sequence[Int], whole: Span) -> Iterator[State]:
        for at in each(k, real_cells(outer, windows[:-1]), Place()):
            with k.loop(*whole, d.room - lanes) as first:
                piece = Span(first, minimum(first + (d.room - lanes), whole.stop))
                copy(at, piece, 0)
                staged.store(piece.length, ranks.unit(k, lanes)[parts])
                yield from copied(piece.length)

    def sweep(
        states: Callable[[], Iterator[State]],
        totals: Sequence[Total],
        terms: Callable[[State], State],
    ) -> State:
        return tuple(map(_across, totals, swept(k, lanes, states, totals, terms)))

    for windows in units(k, [axis.count for axis in d.axes]):
        first, count = row.cells(windows[-1])
        whole, filled = Span(first, first + count), k.variable(0)
        states = functools.partial(pieces, windows, whole)
        if d.fits:
            for at in each(k, real_cells(outer, windows[:-1]), Place()):
                copy(at, whole, filled.get())
                filled.set(filled.get() + count)
            staged.store(filled.get(), ranks.unit(k, lanes)[parts])
            states = functools.partial(copied, filled.get())
        state = ranks.search(k, functools.partial(sweep, states), 4 if d.fits else 8)
        output.store(slot_of(d.axes, windows), [Slot()], wrapped(reducer, state))


def _across(total: Total, vector: Value) -> Value:
    while half := vector.lanes // 2:
        vector = total.join(vector.part(0, half), vector.part(half, half))
    return vector
