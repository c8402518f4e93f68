"""A window that winds through a tile, and the cells that leave and enter it at each step.

A step costs as much as the window's edge, whatever its shape.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.types import I64
from poolwright.codegen.units import units
from poolwright.codegen.values import Int, Pointer, Value, dot, minimum
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu.ranks.patch import Patch
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.taps import Source

# Each call starts a loop over some cells. It gives what the arrays have for each, with -1 for one
# that leaves and 1 for one that enters.
Changes = Callable[[Sequence[Pointer]], Iterator[tuple[list[Value], int]]]
_AT_ONCE = 4  # pairs that are read ahead, since a load may wait for an earlier store's address


class Tile(NamedTuple):
    """The windows and cells along each of `rows_last`. The window moves on one or two of them."""

    windows: list[int]
    cells: list[int]
    moving: list[int]

    @staticmethod
    def of(problem: ReduceProblem, least: int = 1, lanes: int = 1) -> "Tile":
        """It has about `least` windows if they fit, and a multiple of `lanes` along the row."""
        axes = problem.rows_last
        sliding = [i for i, axis in enumerate(axes) if axis.count > 1 and not axis.carried]
        moving = sorted(sliding, key=lambda i: (-axes[i].most / axes[i].stride, -i))[:2]
        # Larger tiles sort each cell less often, but there is more to search in them.
        for spans in (2, 1, 0.5) if moving[1:] else (8, 4, 2, 1):
            windows = [1] * len(axes)
            for i in moving:
                axis, unit = axes[i], lanes if i == len(axes) - 1 else 1
                side = max(spans * axis.window.span, least ** (1 / len(moving))) / axis.stride
                even = -(-axis.count // -(-axis.count // max(1, int(side))))
                windows[i] = min(axis.count, -(-even // unit) * unit)
            cells = [axis.spanned(n) for n, axis in zip(windows, axes, strict=True)]
            if math.prod(cells) * max(1, spans - 1) <= tuning.RANKED_CELLS:
                break
        return Tile(windows, cells, moving)

    def edge(self, problem: ReduceProblem) -> float:
        """About how many cells enter at most steps."""
        main = problem.rows_last[self.moving[0]]
        return problem.taps * (min(1, main.stride / main.most) if main.dilation == 1 else 1)

    def count(self, problem: ReduceProblem) -> int:
        sides = zip(problem.rows_last, self.windows, strict=True)
        return math.prod(-(-axis.count // windows) for axis, windows in sides)

    def __str__(self) -> str:
        return f"tiles of {' x '.join(map(str, self.windows))} windows"


def misfit(problem: ReduceProblem, tile: Callable[[], Tile]) -> str | None:
    if problem.overlap <= 2 or all(axis.count == 1 or axis.carried for axis in problem.axes):
        return "the windows share few cells"
    most = min(max(tuning.RANKED_CELLS, 16 * problem.taps), tuning.MOST_RANKED_CELLS)
    return None if math.prod(tile().cells) <= most else "the windows lie too far apart"


@dataclass(frozen=True)
class Move:
    """To the next window along an axis. Its cells' offsets count from the earlier window."""

    axis: int
    windows: Int
    shift: Int
    edge: Int  # how many cells leave, and enter
    cells: Table  # pairs of one that leaves and one that enters

    def cell(self, number: Int, side: Int) -> Value:
        return (cast(Pointer, self.cells) + side + number).load().to(I64)


@dataclass(frozen=True)
class Winding:
    pooling: Pooling
    patch: Patch
    length: Int
    taps: Int
    window: Table
    moves: tuple[Move, ...]

    @staticmethod
    def of(problem: ReduceProblem, tile: Tile, lanes: int) -> "Winding":
        *outer, row = axes = problem.rows_last
        taps = tuple(slice(0, axis.window.span, axis.dilation) for axis in axes)
        window, moves = np.zeros(tile.cells, bool), []
        order = [next(i for i, own in enumerate(problem.axes) if own is axis) for axis in axes]
        window[taps] = True if problem.stencil is None else problem.stencil.transpose(order)
        for i in tile.moving:
            moved = np.roll(window, axes[i].stride, i)
            pairs = np.stack([np.flatnonzero(window > moved), np.flatnonzero(moved > window)], 1)
            shift = Dynamic(axes[i].stride * math.prod(tile.cells[i + 1 :]))
            edge = Dynamic(len(pairs)) if len(pairs) > 1 else len(pairs)
            moves.append(Move(i, Dynamic(tile.windows[i]), shift, edge, Table(pairs.astype("i4"))))
        patch = Patch(
            tuple(axis.baked(taps=False) for axis in outer),
            tuple(Dynamic(lines) if lines > 1 else 1 for lines in tile.cells[:-1]),
            (1,) * len(outer),
            row.baked(strides=abs(row.source) <= tuning.NEAR, taps=False),
            Dynamic(tile.cells[-1]),
            min(lanes, floor_power(tile.cells[-1])),
        )
        cells = np.flatnonzero(window).astype("i4")
        pooling = problem.pooling(
            problem.bounds([*patch.outer, patch.row]), taps=False, sorts=False
        )
        sizes = Dynamic(window.size), Dynamic(len(cells))
        return Winding(pooling, patch, *sizes, Table(cells), tuple(moves))

    @property
    def axes(self) -> list[Axis[Int]]:
        return [*self.patch.outer, self.patch.row]

    def tiles(self, k: CpuKernel) -> Iterator[tuple[list[Int], Int]]:
        """Loops over this call's tiles, giving the first cell on each axis and the first result."""
        axes, moving = self.axes, {move.axis: move.windows for move in self.moves}
        sizes = [moving.get(i, 1) for i in range(len(axes))]
        counts = [(axis.count + (size - 1)) // size for axis, size in zip(axes, sizes, strict=True)]
        # Neighbouring columns lie in the same lines of memory, so they follow each other.
        for last, *others in units(k, [counts[-1], *counts[:-1]]):
            tiles = zip(axes, [*others, last], sizes, strict=True)
            corner = [minimum(i * size, axis.count - size) for axis, i, size in tiles]
            starts = [axis.start(at) for axis, at in zip(axes, corner, strict=True)]
            yield starts, dot(corner, [axis.result for axis in axes])

    def states(
        self, k: CpuKernel, reducer: Reducer, source: Source, starts: Sequence[Int]
    ) -> Iterator[tuple[Int, State]]:
        """Loops over a tile, giving the number of a cell and a vector or single state."""
        *outer, origin = starts
        cells = Span(origin, origin + self.patch.pitch)
        return ((at - origin, s) for at, s in self.patch.states(k, reducer, source, outer, cells))

    def cell(self, tap: Int) -> Value:
        """Of the first window."""
        return (cast(Pointer, self.window) + tap).load().to(I64)

    def first_window(self, arrays: Sequence[Pointer]) -> Iterator[tuple[list[Value], int]]:
        """As `Changes` from nothing."""
        with arrays[0].k.loop(0, self.taps) as tap:
            yield [(array + self.cell(tap)).load() for array in arrays], 1

    def wind(self, k: CpuKernel, result: Int, change: Callable[[Changes], None]) -> Iterator[Value]:
        """Loops over a tile's windows from the first, giving the offset of each one's result."""
        main, *sides = self.moves
        corner, offset, way = k.variable(0), k.variable(k.value(result, I64)), k.variable(1)

        def step(move: Move, way: Int) -> None:
            back = k.value(way, I64) >> 1 & 1
            earlier = corner.get() - back * move.shift

            def changes(arrays: Sequence[Pointer]) -> Iterator[tuple[list[Value], int]]:
                grouped = move.edge // _AT_ONCE * _AT_ONCE
                for start, stop, pairs in ((0, grouped, _AT_ONCE), (grouped, move.edge, 1)):
                    with k.loop(2 * start, 2 * stop, 2 * pairs) as i:
                        cells = [
                            (move.cell(i + 2 * pair, side), sign)
                            for pair in range(pairs)
                            for sign, side in ((-1, back), (1, 1 - back))
                        ]
                        yield from [
                            ([(a + earlier + c).load() for a in arrays], s) for c, s in cells
                        ]

            change(changes)
            corner.set(corner.get() + move.shift * way)
            offset.set(offset.get() + self.axes[move.axis].result * way)

        with k.loop(0, sides[0].windows if sides else 1) as line:
            for side in sides:
                with k.when(line > 0):
                    step(side, 1)
                    way.set(-way.get())
            left = k.variable(main.windows)
            with k.forever():
                yield offset.get()
                left.set(left.get() - 1)
                k.leave_unless(left.get() > 0)
                step(main, way.get() if sides else 1)
