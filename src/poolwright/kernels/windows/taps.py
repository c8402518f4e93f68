"""The taps of one window: unrolled with the borders masked, or in loops that skip the borders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from poolwright.codegen.builder import Builder
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import Int, is_number, times
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import Axis, nearest
from poolwright.kernels.windows.borders import Span, blank, clamping_is_exact, margins, within
from poolwright.kernels.windows.folds import Level, each, folded
from poolwright.kernels.windows.places import Place


class Source(Protocol):
    def load(self, at: Place, lanes: Sequence[Place]) -> State:
        """The states of the cells that lie these steps from `at`."""


class Tap(NamedTuple):
    """A cell that is safe to read. `outside` is negative if it only stands in for padding."""

    place: Place
    outside: Int = 0

    def load(self, reducer: Reducer, source: Source, lanes: Sequence[Place], step: Place) -> State:
        return blank(reducer, self.outside, source.load(self.place.plus(step), lanes))


def tap_at(reducer: Reducer, tap: Tap, axis: Axis[Int], cell: Int, early: bool, late: bool) -> Tap:
    """Moves to a cell that may lie before the axis (`early`) or after it (`late`)."""
    real, outside = nearest(cell, axis.size - 1, early, late)
    outside = 0 if clamping_is_exact(reducer, axis) else outside
    return Tap(tap.place.along(axis, real), tap.outside | outside)


def unrolled(
    reducer: Reducer, axes: Sequence[Axis[Int]], windows: Sequence[Int], at: Place
) -> list[Tap]:
    """Every tap of the given window of each regular axis."""
    taps = [Tap(at)]
    for axis, window in zip(axes, windows, strict=True):
        cells = [axis.start(window, t) for t in range(axis.most)]
        taps = [
            tap_at(reducer, tap, axis, cell, axis.may_precede(t), axis.may_follow(t))
            for tap in taps
            for t, cell in enumerate(cells)
        ]
    return taps


def unrolled_rows(
    reducer: Reducer, axes: Sequence[Axis[Int]], windows: Sequence[Int], rows: int
) -> list[list[Tap]]:
    """The taps of `rows` consecutive windows of the last axis, by their cell on that axis."""
    *outer, down = axes
    tall = replace(down, most=down.most + (rows - 1) * down.stride)
    taps = unrolled(reducer, [*outer, tall], windows, Place())
    return [taps[i :: tall.most] for i in range(tall.most)]


def real_cells(axes: Sequence[Axis[Int]], windows: Sequence[Int]) -> list[Level[Place]]:
    """The loops over the real cells of the given window of each axis."""

    def level(axis: Axis[Int], window: Int) -> Level[Place]:
        first, count = axis.cells(window)
        skipped = 0 if is_number(axis.weight, 0) else axis.real_taps(window)[0]

        def moved(at: Place, i: Int) -> Place:
            cell = at.along(axis, first + i * axis.dilation)
            share = at.share * axis.share(window, first + i)
            return cell._replace(weight=at.weight + times(skipped + i, axis.weight), share=share)

        return Level(count, axis.most, moved)

    return list(map(level, axes, windows))


def padded_row(
    k: CpuKernel, axis: Axis[Int], at: Place, cells: Span, lanes: int
) -> Iterator[tuple[Int, Place, int]]:
    """Loops over some cells of an axis, giving the first of a few, its place, and how many they
    are: `lanes` neighbours in memory, or one. The body is built once for each of the two."""
    border = axis.border
    inner = cells if border is None else within(cells, border.before, axis.size - border.after)
    inner = inner.only_if(inner.length >= lanes)
    with k.when(inner.length > 0):
        for cell in overlapping(k, *inner, lanes):
            yield cell, at.along(replace(axis, inside=True), cell), lanes
    for side in margins(k, cells, inner):
        with k.loop(*side) as cell:
            yield cell, at.along(axis, cell), 1


def reduced(
    k: Builder,
    reducer: Reducer,
    source: Source,
    levels: Sequence[Level[Place]],
    at: Place,
    vectors: Sequence[Sequence[Place]],
) -> list[State]:
    """The states of vectors of windows that lie these steps from the one that `levels` walk."""
    if reducer.separable:
        widths = list(map(len, vectors))
        return folded(
            k, reducer, widths, levels, at, lambda cell: [source.load(cell, v) for v in vectors]
        )

    def states(lanes: Sequence[Place]) -> Iterator[State]:
        return (source.load(cell, lanes) for cell in each(k, levels, at))

    return [reducer.scan(k, len(lanes), partial(states, lanes)) for lanes in vectors]
