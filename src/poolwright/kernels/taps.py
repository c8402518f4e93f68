"""The taps of one window: unrolled with the borders masked, or in loops that skip the borders."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.values import Int, Truth, Value, maximum, minimum
from poolwright.kernels.access import Place, Slot, Source
from poolwright.kernels.axes import Axis
from poolwright.kernels.folds import ONE_CHAIN, Accumulator, fold
from poolwright.kernels.statistics.reducer import Reducer, State


class Tap(NamedTuple):
    """A cell that is safe to read. `outside` is negative if it only stands in for padding."""

    place: Place
    outside: Int = 0

    def load(self, reducer: Reducer, source: Source, lanes: Sequence[Place], step: Place) -> State:
        return blank(reducer, self.outside, source.load(self.place.plus(step), lanes))


def clamping_is_exact(reducer: Reducer, axis: Axis) -> bool:
    """Whether the nearest real cell may stand in for padding, since the window has it anyway."""
    return reducer.idempotent and axis.dilation == 1 and not reducer.bounds.has_empty


def tap_at(reducer: Reducer, tap: Tap, axis: Axis, cell: Int, early: bool, late: bool) -> Tap:
    """Moves to a cell that may lie before the axis (`early`) or after it (`late`)."""
    outside, real = tap.outside, cell
    if early:
        real = maximum(real, 0)
    if late:
        real = minimum(real, axis.size - 1)
    if not clamping_is_exact(reducer, axis):
        outside = outside | (cell if early else 0) | (axis.size - 1 - cell if late else 0)
    return Tap(tap.place.along(axis, real), outside)


def unrolled(
    reducer: Reducer, axes: Sequence[Axis], windows: Sequence[Int], at: Place
) -> list[Tap]:
    """Every tap of the given window of each regular axis."""
    taps = [Tap(at)]
    for axis, window in zip(axes, windows, strict=True):
        cells = [axis.start(window) + t * axis.dilation for t in range(axis.most)]
        taps = [
            tap_at(reducer, tap, axis, cell, axis.may_precede(t), axis.may_follow(t))
            for tap in taps
            for t, cell in enumerate(cells)
        ]
    return taps


def unrolled_rows(
    reducer: Reducer, axes: Sequence[Axis], windows: Sequence[Int], rows: int
) -> list[list[Tap]]:
    """The taps of `rows` consecutive windows of the last axis, by their cell on that axis."""
    *outer, down = axes
    tall = replace(down, most=down.most + (rows - 1) * down.stride)
    taps = unrolled(reducer, [*outer, tall], windows, Place())
    return [taps[i :: tall.most] for i in range(tall.most)]


def is_inside(reducer: Reducer, axes: Sequence[Axis], windows: Sequence[Int]) -> Truth:
    """Whether the given window of each axis is one of those that `inside_of` describes."""
    inside: Truth = True
    for axis, window in zip(axes, windows, strict=True):
        if not clamping_is_exact(reducer, axis):
            inside &= window >= axis.leading if axis.before else True
            inside &= window < axis.count - axis.trailing if axis.overhang else True
    return inside


def inside_of(reducer: Reducer, axes: Sequence[Axis]) -> list[Axis]:
    """The axes, for those windows that need no masking."""
    return [
        axis if clamping_is_exact(reducer, axis) else replace(axis, inside=True) for axis in axes
    ]


def blank(reducer: Reducer, outside: Int, state: State) -> State:
    """The identity if `outside` is negative. A select on a scalar would become a branch."""
    if not isinstance(outside, Value):
        return reducer.unit(state[0].k, state[0].lanes) if outside < 0 else state
    sign, parts = outside >> outside.type.bits - 1, []
    for part, unit in zip(state, reducer.unit(outside.k, state[0].lanes), strict=True):
        bits = part.type.signed
        mask = sign.to(bits).spread(part.lanes)
        parts.append((part.bitcast(bits) & ~mask | unit.bitcast(bits) & mask).bitcast(part.type))
    return tuple(parts)


def each_cell(
    k: Builder, axes: Sequence[Axis], windows: Sequence[Int], at: Place
) -> Iterator[Place]:
    """Loops over the real cells of the given window of each axis."""
    if not axes:
        yield at
        return
    first, count = axes[0].cells(windows[0])
    with k.loop(0, count) as i:
        yield from each_cell(
            k, axes[1:], windows[1:], at.along(axes[0], first + i * axes[0].dilation)
        )


def folded(
    k: Builder,
    reducer: Reducer,
    lanes: Sequence[int],
    axes: Sequence[Axis],
    windows: Sequence[Int],
    at: Place,
    term: Callable[[Place], Sequence[State]],
) -> list[State]:
    """Combines `term` of each real cell of the given window of each axis."""
    if not axes:
        return list(term(at))
    if len(axes) > 1 and (not reducer.inexact or math.prod(a.most for a in axes) <= ONE_CHAIN):
        totals = [Accumulator(reducer, reducer.unit(k, width)) for width in lanes]
        for cell in each_cell(k, axes, windows, at):
            for total, state in zip(totals, term(cell), strict=True):
                total.add(state)
        return [total.get() for total in totals]
    axis = axes[0]
    first, count = axis.cells(windows[0])

    def inner(i: Int) -> list[State]:
        cell = at.along(axis, first + i * axis.dilation)
        return folded(k, reducer, lanes, axes[1:], windows[1:], cell, term)

    return fold(k, reducer, lanes, count, axis.most, inner)


def slot_of(axes: Sequence[Axis], windows: Sequence[Int]) -> Slot:
    slot = Slot()
    for axis, window in zip(axes, windows, strict=True):
        slot = slot.along(axis, window)
    return slot
