"""Quantiles of large windows: a tile's cells are ranked once, and a window is a set of ranks.

The window winds through the tile, flagging the ranks that enter it and leave it. A cursor follows
the quantile.
"""

import functools
import math
from collections.abc import Sequence

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.idioms import bit_count, without_lowest
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I8, I64, U8, U64
from poolwright.codegen.values import Int, Truth, Value
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.ranks import keys, winding
from poolwright.kernels.reduce.cpu.ranks.keys import Keys
from poolwright.kernels.reduce.cpu.ranks.radix import Sorter, sorter_bytes
from poolwright.kernels.reduce.cpu.ranks.winding import Changes, Tile, Winding
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.quantile import ranks_of
from poolwright.kernels.windows.operands import Workspace
from poolwright.kernels.windows.places import Slot
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "footprint", "scans"}
_WORD = 64  # flags that the cursor looks at


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return winding.misfit(problem, lambda: _tile(problem, target))


@once
def _tile(problem: ReduceProblem, target: Target) -> Tile:
    return Tile.of(problem)


def cost(problem: ReduceProblem, target: Target) -> float:
    tile, size = _tile(problem, target), problem.reduction.source.itemsize
    edge = tile.edge(problem)
    sorting = math.prod(tile.cells) * (6 + 4 * min(size, 5)) + 600 * min(size, 4) + 3 * problem.taps
    return problem.outputs * (
        sorting / math.prod(tile.windows) + 5 * edge + (90 if edge > 1 else 45)
    )


def plan(problem: ReduceProblem, target: Target) -> Program:
    tile = _tile(problem, target)
    d = Winding.of(problem, tile, shared.register_lanes(shared.sketch(problem, target)))
    length = int(d.length)
    room = Keys.bytes(d.pooling.reducer(target), length, U8) + sorter_bytes(length)
    room += length + 2 * _WORD
    return keys.program(
        emit, d, target, tile.count(problem), str(tile), room, cost(problem, target)
    )


def emit(k: CpuKernel, d: Winding, fast: bool) -> None:
    window = _Window(k, d)
    for starts, result in d.tiles(k):
        flawed = window.rank(starts)
        for offset in d.wind(k, result, functools.partial(window.change, flawed)):
            window.finish(offset)


class _Window:
    def __init__(self, k: CpuKernel, d: Winding) -> None:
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

    def rank(self, starts: Sequence[Int]) -> Truth:
        """Ranks a tile, and flags its first window; gives whether any cell has a flaw."""
        k, d = self.k, self.d
        flawed = self.staged.fill(k, d.states(k, self.reducer, self.source, starts), d.patch.lanes)
        self.sorter.sort()
        with k.loop(0, d.length, _WORD) as rank:
            (self.flags + rank).store(k.constant(0, I8, _WORD))
        for variable in (self.cursor, self.below, *self.lost):
            variable.set(0)
        self.change(flawed, d.first_window)
        return flawed

    def change(self, flawed: Truth, changes: Changes) -> None:
        k = self.k
        for (rank,), sign in changes([self.sorter.ranks]):
            (self.flags + rank.to(I64)).store(k.constant(-(sign > 0), I8))
            self.below.set(self.below.get() + (rank.to(I64) < self.cursor.get()).to(I64) * sign)
        if flawed is not False:
            with k.when(flawed):
                for flaws, sign in changes(self.staged.flaws.parts):
                    for total, flaw in zip(self.lost, flaws, strict=True):
                        total.set(total.get() + flaw.to(I64) * sign)

    def _word(self, start: Int) -> Value:
        return ((self.flags + start).load(_WORD) < 0).bitcast(U64)

    def finish(self, offset: Int) -> None:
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
