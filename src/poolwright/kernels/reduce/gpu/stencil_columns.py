"""Footprints and weights: a group leaves columns of taps in local memory for its windows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import stage, unravel
from poolwright.codegen.lanes import ceil_power, floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, ceil_div, minimum
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce import stencils
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.reduce.stencils import Stencil
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import Axis, nearest
from poolwright.kernels.windows.folds import chain
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.operands import States, inputs, outputs, read_back
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.problem import once
from poolwright.kernels.windows.taps import Tap

HANDLES = {"borders", "footprint", "weights", "cell_weights"}
_CHAIN = 32


@dataclass(frozen=True)
class Strips:
    """A group takes `rows` rows of `width` windows, which span `length` states of a row."""

    pooling: Pooling
    outer: tuple[Axis[Int], ...]
    row: Axis[Int]
    channel: Axis[Int]
    stencil: Stencil
    totals: tuple[int, float]
    givens: Givens
    rows: int
    width: int
    length: int


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if reason := stencils.misfit(problem, target):
        return reason
    return None if _passes(problem, target) else "the window is too large for a group"


def cost(problem: ReduceProblem, target: Target) -> float:
    found, total = _passes(problem, target), 0.0
    assert found is not None
    for d in found[0]:
        groups = math.prod(int(count) for count in _counts(d))
        terms = d.stencil.entries + d.width * int(d.channel.size) * len(d.stencil.row) / d.length
        total += costs.launch(groups * d.rows * d.length, 40 + 3 * terms)
    return total


def plan(problem: ReduceProblem, target: Target) -> Program:
    found, stages = _passes(problem, target), []
    assert found is not None
    for d in found[0]:
        groups = math.prod(int(count) for count in _counts(d))
        threads = floor_power(min(tuning.LARGEST_GROUP, target.group_threads, 2 * d.length - 1))
        farthest = max(extent(problem), groups, 2 * found[1])
        stages.append(stage(emit, d, target, lambda _, n=groups: n, farthest, threads, [threads]))  # type: ignore[misc]
    text = f"{len(d.stencil.columns)} columns; {d.rows} x {d.width} windows to a group"
    return Program(tuple(stages), found[1], explanation=text)


@once
def _passes(problem: ReduceProblem, target: Target) -> tuple[list[Strips], int] | None:
    """With the workspace that they need."""
    outer, row, channel = stencils.parted(problem)
    apart = min(math.prod(axis.most for axis in outer[:-1]), outer[-1].most) > 3
    first, last = stencils.passes(problem, [*outer, row], apart)
    terms = [last.entries, len(last.row), first.entries if first else 0]
    full, light = stencils.bounds_of(problem, sum(map(chain, terms)) + len(last.columns))
    if light is None or stencils.counts_at_edges(
        problem, make_reducer(problem.reduction, light, target)
    ):
        light = full
    pooling, room = problem.pooling(light, taps=False), 0
    parts = [(pooling, [*outer, row, channel], last)]
    if first is not None:
        done, left = outer[:-1], [outer[-1], row, channel]
        lengths = [*(axis.count for axis in done), *(axis.size for axis in left)]
        steps, kept = dense_strides(lengths), [AxisWindow(length, length) for length in lengths]
        states, room = problem.states(pooling.reducer(target), math.prod(lengths))
        before = [
            a.but(w, result=n)
            for a, w, n in zip(
                done + left, [a.window for a in done] + kept[-3:], steps, strict=True
            )
        ]
        after = [
            replace(a, border=None).but(w, source=n)
            for a, w, n in zip(
                done + left, kept[:-3] + [a.window for a in left], steps, strict=True
            )
        ]
        parts = [
            (
                replace(pooling, operands=inputs(pooling.operands) + states),
                before,
                first.within(0, 1),
            ),
            (
                replace(pooling, operands=read_back(states) + outputs(pooling.operands)),
                after,
                last.within(len(done), 0),
            ),
        ]
    found = [_strips(*part, stencils.totals(problem), target) for part in parts]
    return None if None in found else (cast(list[Strips], found), room)


def _strips(
    pooling: Pooling,
    axes: Sequence[Axis[int]],
    stencil: Stencil,
    totals: tuple[int, float],
    target: Target,
) -> Strips | None:
    *_, down, row, channel = axes
    reducer, span = pooling.reducer(target), row.window.span
    terms = (stencil.entries + len(stencil.row)) * len(reducer.identity)
    room = min(tuning.STRIP_BYTES, target.local_bytes) // (
        len(stencil.columns) * reducer.state_bytes
    )
    cells = (
        min(
            ceil_power(max(tuning.LARGEST_GROUP, tuning.STRIP_WINDOWS[0] * span * channel.size)),
            room,
        )
        // channel.size
    )
    if cells < span or terms > tuning.THREAD_TERMS:
        return None
    width = min(row.count, (cells - span) // row.stride + 1)
    length = ((width - 1) * row.stride + span) * channel.size
    rows = floor_power(
        max(1, min(tuning.THREAD_ROWS, down.count, room // length, tuning.MOST_WORK // terms))
    )
    *outer, baked_row, _ = described(axes)
    givens = Givens()
    if pooling.reduction.weighted:
        givens.only = reducer.identity[0][0]
        stencil, totals = stencil.deferred(givens), (totals[0], givens.add("weight", totals[1]))
    return Strips(
        pooling,
        tuple(outer),
        baked_row,
        channel.baked(size=True, strides=True),
        stencil,
        totals,
        givens,
        rows,
        width,
        length,
    )


def _counts(d: Strips) -> list[Int]:
    bands, strips = ceil_div(d.outer[-1].count, d.rows), ceil_div(d.row.count, d.width)
    return [*(axis.count for axis in d.outer[:-1]), bands, strips]


def emit(k: GpuKernel, d: Strips) -> None:
    reducer, source, sink = d.pooling.open(k, fast=False)
    *outer, band, strip = unravel(k.group, _counts(d))
    down, row, channels, weighted = (
        d.outer[-1],
        d.row,
        int(d.channel.size),
        reducer.reduction.weighted,
    )
    top, left, each = band * d.rows, strip * d.width, len(d.stencil.columns) * d.length
    columns = States(tuple(k.local(type, d.rows * each) for type, _ in reducer.identity))

    def added(terms: Sequence[tuple[State, float]]) -> State:
        if len(terms) > _CHAIN:
            return reducer.reduce(
                [added(terms[i : i + _CHAIN]) for i in range(0, len(terms), _CHAIN)]
            )
        if not weighted or all(weight == 1 for _, weight in terms):
            return reducer.reduce([state for state, _ in terms])
        total = reducer.unit(k, 1)
        for state, weight in terms:
            total = reducer.add_weighted(total, state, k.value(weight, state[0].type))
        return total

    def reduce_columns(axes: Sequence[Axis[Int]]) -> None:
        with k.loop(k.thread, d.length, k.threads) as element:
            cell = row.start(left) + element // channels
            real, outside = nearest(cell, row.size - 1, row.before > 0, True)
            first = Tap(
                Place().along(row, real).along(d.channel, element % channels),
                outside if row.clipped else 0,
            )

            @functools.cache
            def load(*cells: int) -> State:
                tap = first
                for axis, window, cell in zip(axes, [*outer, top], cells, strict=True):
                    early, late = cell < axis.before, axis.overhang > 0 or axis is axes[-1]
                    real, outside = nearest(
                        axis.start(window) + cell,
                        axis.size - 1,
                        early and not axis.inside,
                        late and not axis.inside,
                    )
                    tap = Tap(
                        tap.place.along(axis, real), tap.outside | (outside if axis.clipped else 0)
                    )
                return tap.load(reducer, source, [Place()], Place())

            for i in range(d.rows):
                states: list[State] = []
                for number, column in enumerate(d.stencil.columns):
                    terms = [] if column.parent is None else [(states[column.parent], 1.0)]
                    for taps, weight in column.taps:
                        *cells, last = (
                            tap * axis.dilation for tap, axis in zip(taps, axes, strict=True)
                        )
                        terms.append((load(*cells, last + i * down.stride), weight))
                    states.append(added(terms))
                    columns.store(i * each + number * d.length + element, states[-1])

    inside = (k.value(top, k.index) >= down.leading) & (top + d.rows <= down.count - down.trailing)
    with k.when(inside):
        reduce_columns([*d.outer[:-1], replace(down, inside=True)])
    with k.when(~inside):
        reduce_columns(d.outer)
    k.barrier()

    count, weight = (
        d.totals[0],
        k.value(d.totals[1], reducer.identity[0][0]) if weighted else None,
    )
    with k.loop(k.thread, minimum(row.count - left, d.width) * channels, k.threads) as element:
        window, channel = element // channels, element % channels
        first = columns + (window * (row.stride * channels) + channel)
        for i in range(d.rows):
            offsets = (
                (i * each + n * d.length + tap * row.dilation * channels, w)
                for tap, n, w in d.stencil.row
            )
            state = added([(first.read(offset, 1), w) for offset, w in offsets])
            at = slot_of([*d.outer, row, d.channel], [*outer, top + i, left + window, channel])
            with k.when(top + i < down.count):
                sink.store(Slot(at.offset, at.origin, (count,), (count,), weight), [Slot()], state)
