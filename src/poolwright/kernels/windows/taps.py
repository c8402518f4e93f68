"""The taps of one window: unrolled with the borders masked, or in loops that skip the borders."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from poolwright.codegen.values import Int
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import blank, clamping_is_exact, nearest
from poolwright.kernels.windows.folds import Level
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
        return Level(count, axis.most, lambda at, i: at.along(axis, first + i * axis.dilation))

    return list(map(level, axes, windows))
