"""Each thread finds the quantiles of a column of windows, which share their sorting.

A thread with padding, an absent cell or a NaN in its windows searches each of them instead.
"""

import functools
import operator
from dataclasses import dataclass, replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, item
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, Truth, Value, minimum, negated
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.reduce.sorting import Cell, Column, instructions, taps_of
from poolwright.kernels.statistics.quantile import Point, ranks_of, wrapped
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.problem import once
from poolwright.kernels.windows.taps import Tap, real_cells, reduced, tap_at

HANDLES = {"borders", "footprint", "scans"}


@dataclass(frozen=True)
class SortedColumns:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    order: tuple[int, ...]  # of the axes in the column's cells
    column: Column


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if not problem.reduction.statistic.ranks:
        return "it is only for quantiles"
    fits = problem.taps <= tuning.NETWORK_THREAD_TAPS and _column(problem, target) is not None
    return None if fits else "the window is too large for a network"


def _order(problem: ReduceProblem) -> list[int]:
    """Neighbouring threads lie along the last axis, so a column takes another if it can."""
    axes = problem.axes
    shares = [axis.overlap > 1 and axis.count > 1 and axis.dilation == 1 for axis in axes]
    return sorted(range(len(axes)), key=lambda i: (not shares[i], i == len(axes) - 1, -i))


@once
def _column(problem: ReduceProblem, target: Target) -> Column | None:
    down, taps = problem.axes[_order(problem)[0]], taps_of(problem, _order(problem))
    ranks = Point(**problem.reduction.own).among(len(taps))
    most = min(4, floor_power(down.count)) if down.dilation == 1 and down.overlap > 1 else 1
    columns = [
        Column(taps, down.stride, windows, run, ranks)
        for windows, run in ((4, 4), (4, 2), (2, 2), (1, 1))
        if windows <= most
    ]
    fitting = [column for column in columns if _work(column) <= tuning.NETWORK_THREAD_WORK]
    return min(fitting, key=lambda column: _work(column) / column.windows, default=None)


def _work(column: Column) -> int:
    return sum(instructions(step.shape) + 3 * len(step.cells) for step in column.steps)


def cost(problem: ReduceProblem, target: Target) -> float:
    column, reduction = _column(problem, target), problem.reduction
    assert column is not None
    # A comparison takes two turns, and long cells soon outgrow the registers.
    work = 3.3 * _work(column) * (2 + problem.taps / 50 if reduction.source.itemsize == 8 else 1)
    *outer, inner = problem.axes
    inside = costs.interior(*(axis for axis in outer if not axis.border))
    if inner.clipped:  # a warp waits for any of its threads that searches
        inside *= max(0, costs.interior(inner) - 1.5 * tuning.WARP / inner.count)
    work += (1 - inside) * 500 * problem.taps * column.windows
    work += reduction.skips * 20 * problem.taps * column.windows  # where some cells are absent
    return costs.launch(problem.outputs // column.windows, 150 + work)


def plan(problem: ReduceProblem, target: Target) -> Program:
    axes, order, column = described(problem.axes), _order(problem), _column(problem, target)
    assert column is not None
    d = SortedColumns(problem.pooling(problem.bounds(axes)), axes, tuple(order), column)
    count = problem.axes[order[0]].count
    threads = problem.outputs // count * -(-count // column.windows)
    text = f"{column.windows} windows to a thread"
    return Program((flat_stage(emit, d, target, threads, extent(problem)),), explanation=text)


def emit(k: GpuKernel, d: SortedColumns) -> None:
    reducer, source, output = d.pooling.open(k, fast=False)
    bare = replace(d.pooling, stencil=None).open(k, fast=False)[1]
    ranks, column, down = ranks_of(reducer), d.column, d.order[0]
    counts = [axis.count for axis in d.axes]
    counts[down] = (counts[down] + (column.windows - 1)) // column.windows
    with item(k, counts) as first:
        top = minimum(first[down] * column.windows, d.axes[down].count - column.windows)
        flaws: list[Truth] = []

        def windows(i: Int) -> list[Int]:
            return [top + i if axis == down else window for axis, window in enumerate(first)]

        @functools.cache
        def step(number: int, tap: int) -> Tap:
            axis = d.axes[number]
            cell = axis.start(windows(0)[number], tap)
            return tap_at(reducer, Tap(Place()), axis, cell, axis.before > 0, axis.overhang > 0)

        def load(cell: Cell) -> Value:
            taps = list(map(step, d.order, cell))
            state = bare.load(functools.reduce(Place.plus, (tap.place for tap in taps)), [Place()])
            flaws.extend(flaw.differs(0) for flaw in ranks.flaws(state))
            flaws.extend(tap.outside < 0 for tap in taps)
            return state[0]

        found = list(column.unrolled(load))
        flawed = functools.reduce(operator.or_, flaws)
        count, none = (k.constant(n, ranks.counter) for n in (len(column.taps), 0))
        with k.when(negated(flawed)):
            for i, keys in enumerate(found):
                state = (keys[0], keys[-1], count, *[none] * ranks.counts_nan)
                output.store(slot_of(d.axes, windows(i)), [Slot()], wrapped(reducer, state))
        with k.when(flawed), k.loop(0, column.windows) as turn:
            levels = real_cells(d.axes, windows(turn))
            (searched,) = reduced(k, reducer, source, levels, Place(), [[Place()]])
            output.store(slot_of(d.axes, windows(turn)), [Slot()], searched)
