"""Quantiles of large windows: a tile's cells are ranked once, and a window is a set of ranks.

The window winds through the tile, flagging the ranks that enter it and leave it. A cursor follows
the quantile, so a step costs about as much as the window's edge, whatever its shape.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.idioms import bit_count, without_lowest
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I8, I64, U8, U64
from poolwright.codegen.units import units
from poolwright.codegen.values import Int, Pointer, Truth, Value, dot, minimum
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.ranks import keys
from poolwright.kernels.reduce.cpu.ranks.keys import Keys
from poolwright.kernels.reduce.cpu.ranks.patch import Patch
from poolwright.kernels.reduce.cpu.ranks.radix import Sorter, sorter_bytes
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.quantile import ranks_of
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.operands import Workspace
from poolwright.kernels.windows.places import Slot
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "footprint", "scans"}
_WORD = 64  # flags that the cursor looks at


class Tile(NamedTuple):
    """The windows and cells along each of `rows_last`. The window moves on one or two of them."""

    windows: list[int]
    cells: list[int]
    moving: list[int]


@dataclass(frozen=True)
class Move:
    """To the next window along an axis. Its cells' offsets count from the earlier window."""

    axis: int
    windows: Int
    shift: Int
    edge: Int  # how many cells leave, and enter
    cells: Table  # pairs of one that leaves and one that enters


@dataclass(frozen=True)
class RankedTiles:
    pooling: Pooling
    patch: Patch
    length: Int
    taps: Int
    window: Table
    moves: tuple[Move, ...]


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if not problem.reduction.statistic.ranks:
        return keys.ONLY_QUANTILES
    if problem.overlap <= 2 or all(axis.count == 1 or axis.carried for axis in problem.axes):
        return "the windows share few cells"
    cells = math.prod(_tile(problem, target).cells)
    fits = cells <= min(max(tuning.RANKED_CELLS, 16 * problem.taps), tuning.MOST_RANKED_CELLS)
    return None if fits else "the windows lie too far apart"


@once
def _tile(problem: ReduceProblem, target: Target) -> Tile:
    axes = problem.rows_last
    sliding = [i for i, axis in enumerate(axes) if axis.count > 1 and not axis.carried]
    main, *side = sorted(sliding, key=lambda i: (-axes[i].most / axes[i].stride, -i))[:2]
    # Larger tiles sort each cell less often, but the cursor has further to go.
    for spans in (2, 1, 0.5) if side else (8, 4, 2, 1):
        windows = [
            min(a.count, max(1, int(spans * a.window.span / a.stride))) if i in (main, *side) else 1
            for i, a in enumerate(axes)
        ]
        windows = [-(-a.count // -(-a.count // n)) for n, a in zip(windows, axes, strict=True)]
        cells = [(n - 1) * a.stride + a.window.span for n, a in zip(windows, axes, strict=True)]
        if math.prod(cells) * max(1, spans - 1) <= tuning.RANKED_CELLS:
            break
    return Tile(windows, cells, [main, *side])


def cost(problem: ReduceProblem, target: Target) -> float:
    tile, size = _tile(problem, target), problem.reduction.source.itemsize
    main = problem.rows_last[tile.moving[0]]
    edge = problem.taps * (min(1, main.stride / main.most) if main.dilation == 1 else 1)
    sorting = math.prod(tile.cells) * (6 + 4 * min(size, 5)) + 600 * min(size, 4) + 3 * problem.taps
    return problem.outputs * (
        sorting / math.prod(tile.windows) + 5 * edge + (90 if edge > 1 else 45)
    )


def plan(problem: ReduceProblem, target: Target) -> Program:
    (*outer, row), tile = problem.rows_last, _tile(problem, target)
    reducer, length = shared.sketch(problem, target), math.prod(tile.cells)
    taps = tuple(slice(0, axis.window.span, axis.dilation) for axis in problem.rows_last)
    window, moves = np.zeros(tile.cells, bool), []
    order = [next(i for i, own in enumerate(problem.axes) if own is a) for a in problem.rows_last]
    window[taps] = True if problem.stencil is None else problem.stencil.transpose(order)
    for i in tile.moving:
        stride = problem.rows_last[i].stride
        moved = np.roll(window, stride, i)
        pairs = np.stack([np.flatnonzero(window > moved), np.flatnonzero(moved > window)], 1)
        shift = Dynamic(stride * math.prod(tile.cells[i + 1 :]))
        edge = Dynamic(len(pairs)) if len(pairs) > 1 else len(pairs)
        moves.append(Move(i, Dynamic(tile.windows[i]), shift, edge, Table(pairs.astype(np.int32))))
    patch = Patch(
        tuple(axis.baked(taps=False) for axis in outer),
        tuple(Dynamic(lines) if lines > 1 else 1 for lines in tile.cells[:-1]),
        (1,) * len(outer),
        row.baked(strides=abs(row.source) <= tuning.NEAR, taps=False),
        Dynamic(tile.cells[-1]),
        min(shared.register_lanes(reducer), floor_power(tile.cells[-1])),
    )
    cells = np.flatnonzero(window).astype(np.int32)
    pooling = problem.pooling(problem.bounds([*patch.outer, patch.row]), taps=False)
    d = RankedTiles(
        pooling, patch, Dynamic(length), Dynamic(len(cells)), Table(cells), tuple(moves)
    )
    count = math.prod(
        -(-a.count // n) for a, n in zip(problem.rows_last, tile.windows, strict=True)
    )
    room = (
        Keys.bytes(pooling.reducer(target), length, U8) + sorter_bytes(length) + length + 2 * _WORD
    )
    text = f"tiles of {' x '.join(map(str, tile.windows))} windows"
    return keys.program(emit, d, target, count, text, room, cost(problem, target))


def emit(k: CpuKernel, d: RankedTiles, fast: bool) -> None:
    window, axes = _Window(k, d), [*d.patch.outer, d.patch.row]
    sizes = [
        next((move.windows for move in d.moves if move.axis == i), 1) for i in range(len(axes))
    ]
    counts = [(axis.count + (size - 1)) // size for axis, size in zip(axes, sizes, strict=True)]
    # Neighbouring columns lie in the same lines of memory, so they follow each other.
    for last, *others in units(k, [counts[-1], *counts[:-1]]):
        tiles = zip(axes, [*others, last], sizes, strict=True)
        *outer, first = corner = [minimum(i * size, axis.count - size) for axis, i, size in tiles]
        starts = [axis.start(at) for axis, at in zip(axes, outer, strict=False)]
        flawed = window.rank(starts, d.patch.row.start(first))
        window.wind(dot(corner, [axis.result for axis in axes]), flawed)


class _Window:
    def __init__(self, k: CpuKernel, d: RankedTiles) -> None:
        self.k, self.d, workspace = k, d, Workspace(k.scratch)
        self.reducer, self.source, self.output = d.pooling.open(k, fast=False)
        self.ranks = ranks_of(self.reducer)
        self.staged = Keys(workspace, self.reducer, d.length, U8)
        self.sorter = Sorter(k, workspace, d.length, lambda i: self.ranks.ordinal(self._key(i)))
        self.flags = workspace.array(I8, d.length + _WORD)
        # A multiple of a word, and how many of the window's cells rank below it.
        self.cursor, self.below = k.variable(0), k.variable(0)
        self.lost = [k.variable(0) for _ in self.staged.flaws.parts]

    def _key(self, index: Int) -> Value:
        return (self.staged.keys + index).load()

    def rank(self, starts: Sequence[Int], origin: Int) -> Truth:
        """Ranks a tile, and flags its first window; gives whether any cell has a flaw."""
        k, d, cells = self.k, self.d, Span(origin, origin + self.d.patch.pitch)
        states = d.patch.states(k, self.reducer, self.source, starts, cells)
        flawed = self.staged.fill(k, ((at - origin, state) for at, state in states), d.patch.lanes)
        self.sorter.sort()
        with k.loop(0, d.length, _WORD) as rank:
            (self.flags + rank).store(k.constant(0, I8, _WORD))
        for variable in (self.cursor, self.below, *self.lost):
            variable.set(0)
        with k.loop(0, d.taps) as tap:
            cell = (cast(Pointer, d.window) + tap).load().to(I64)
            self._flag(cell, 1)
            self._count(cell, 1)
        return flawed

    def _flag(self, cell: Value, change: int) -> None:
        rank = (self.sorter.ranks + cell).load().to(I64)
        (self.flags + rank).store(self.k.constant(-(change > 0), I8))
        self.below.set(self.below.get() + (rank < self.cursor.get()).to(I64) * change)

    def _count(self, cell: Value, change: int) -> None:
        for total, flaw in zip(self.lost, self.staged.flaws.read(cell, 1), strict=True):
            total.set(total.get() + flaw.to(I64) * change)

    def wind(self, result: Int, flawed: Truth) -> None:
        k, (main, *sides) = self.k, self.d.moves
        axes = [*self.d.patch.outer, self.d.patch.row]
        corner, offset, way = k.variable(0), k.variable(k.value(result, I64)), k.variable(1)

        def step(move: Move, way: Int) -> None:
            back = k.value(way, I64) >> 1 & 1
            earlier = corner.get() - back * move.shift
            for change, applies in ((self._flag, True), (self._count, flawed)):
                if applies is not False:
                    with k.when(applies), k.loop(0, 2 * move.edge, 2) as i:
                        for sign, which in ((-1, back), (1, 1 - back)):
                            cell = (cast(Pointer, move.cells) + which + i).load().to(I64)
                            change(earlier + cell, sign)
            corner.set(corner.get() + move.shift * way)
            offset.set(offset.get() + axes[move.axis].result * way)

        with k.loop(0, sides[0].windows if sides else 1) as line:
            for side in sides:
                with k.when(line > 0):
                    step(side, 1)
                    way.set(-way.get())
            left = k.variable(main.windows)
            with k.forever():
                self._finish(offset.get())
                left.set(left.get() - 1)
                k.leave_unless(left.get() > 0)
                step(main, way.get() if sides else 1)

    def _word(self, start: Int) -> Value:
        return ((self.flags + start).load(_WORD) < 0).bitcast(U64)

    def _finish(self, offset: Int) -> None:
        k, cursor, below, counter = self.k, self.cursor, self.below, self.ranks.counter
        count = self.d.taps - self.lost[0].get() if keys.may_lack(self.reducer) else self.d.taps
        rank, between, _ = self.ranks.locate(k.value(count, I64))
        with k.forever():
            k.leave_unless(below.get() > rank)
            cursor.set(cursor.get() - _WORD)
            below.set(below.get() - bit_count("ctpop", self._word(cursor.get())).to(I64))
        word = k.variable(k.constant(0, U64))
        with k.forever():
            word.set(self._word(cursor.get()))
            beyond = below.get() + bit_count("ctpop", word.get()).to(I64)
            k.leave_unless(beyond <= rank)
            below.set(beyond)
            cursor.set(cursor.get() + _WORD)
        rest, start = without_lowest(word.get(), rank - below.get()), k.variable(cursor.get())
        found = [cursor.get() + bit_count("cttz", rest).to(I64)]
        if self.ranks.point.blends:
            word.set(rest & rest - between.to(U64))
            with k.forever():
                k.leave_unless(word.get().equals(0))
                start.set(start.get() + _WORD)
                word.set(self._word(start.get()))
            found.append(start.get() + bit_count("cttz", word.get()).to(I64))
        ranked = [self._key(self.sorter.index(place)) for place in found]
        lost = tuple(total.get().to(counter) for total in self.lost)
        keys.finish(self.reducer, self.output, offset, [Slot()], ranked, self.d.taps, lost)
