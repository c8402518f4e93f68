"""Counting the labels of a brick: a block so small that a few dozen vectors hold it.

Each round counts one of its labels, for every window of every level in the brick.
Most bricks of a label map have one label, and need no round.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from poolwright.codegen.builder import Variable
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import ceil_power
from poolwright.codegen.types import BOOL, I8, I16, I32, I64, Type, storage
from poolwright.codegen.values import (
    Int,
    Pointer,
    Value,
    concatenate,
    maximum,
    minimum,
    select,
)
from poolwright.core.dtypes import is_float
from poolwright.kernels import tuning
from poolwright.kernels.reduce.pyramid import walk
from poolwright.kernels.reduce.pyramid.walk import Steps
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.mode import Votes
from poolwright.kernels.statistics.reducer import Bounds, Cells, State, Tally, decoded
from poolwright.kernels.statistics.statistic import Reduction

MOST_CELLS = tuning.BRICK_BYTES
MOST_IN_LANES = 64  # cells of a window below the brick's own level, so that a byte counts them


@dataclass(frozen=True)
class Tallies:
    """Those of a tile's windows, in order. Each runs from its start to that of the next."""

    keys: Pointer
    counts: Pointer
    starts: Pointer


class Polls:
    """From cells to keys, and from the keys that win to results."""

    def __init__(self, k: CpuKernel, reduction: Reduction, levels: Sequence[Steps]) -> None:
        self.k, self.reduction, self.levels = k, reduction, levels
        self.reducer = make_reducer(reduction, Bounds(MOST_IN_LANES), k.target)
        assert isinstance(self.reducer.core, Votes)
        self.order = self.reducer.core.order
        self.end = k.variable(0)  # of the tallies being written

    def keys(self, cells: Value) -> State:
        """And their votes, which are 0 for absent cells."""
        return self.reducer.widen(Cells(decoded(cells, self.reduction.source)))[:2]

    def score(self, key: Value, count: Value, unbeaten: int) -> Value:
        """A NaN wins every window that it is in."""
        if not is_float(self.reduction.source):
            return count
        return select((count > 0) & key.equals(self.order.nan), unbeaten, count)

    def append(self, tallies: Tallies, key: Value, count: Value, is_sure: bool = False) -> None:
        (tallies.keys + self.end.get()).store(key)
        (tallies.counts + self.end.get()).store(count.to(I32))
        self.end.set(
            self.end.get() + (1 if is_sure or not self.reduction.skips else (count > 0).to(I64))
        )

    def finished(self, key: Value, votes: Value) -> Value:
        counts = (votes.differs(0).to(type) for type, _ in self.reducer.identity[1:])
        return self.reducer.finish((key, *counts), Tally((), ()))[0]

    def results(self, number: int, windows: Sequence[Int]) -> Pointer:
        results = self.k.buffer(1 + number, storage(self.reduction.result))
        return results + walk.offset(windows, self.levels[number], "result")


class Brick:
    """The last of `levels` has a window for each brick."""

    ROOM = 4 * MOST_CELLS

    def __init__(self, polls: Polls, levels: Sequence[Steps], room: Pointer, lead: Int) -> None:
        self.k, self.polls, self.levels, self.lead = polls.k, polls, levels, lead
        self.type, self.shape = polls.order.type, [int(step.block) for step in levels[-1]]
        self.size, self.width = math.prod(self.shape), self.shape[-1]
        # For each level, the windows along each axis.
        self.shapes = [
            [n // int(s.block) for n, s in zip(self.shape, level, strict=True)] for level in levels
        ]
        self.keys, self.present = room, (room + MOST_CELLS).cast(I8)
        self.copy = (room + 3 * MOST_CELLS).cast(polls.reducer.source)

    def count_whole(self, windows: Sequence[Int], tallies: Tallies) -> None:
        k, polls, source = self.k, self.polls, self._source(windows)
        rows = [
            source + walk.offset(row, self.levels[0], "source") for row in _grid(self.shape[:-1])
        ]
        self._prefetch(rows, windows[-1])
        cells, first = concatenate([row.load(self.width) for row in rows]), source.load()
        is_mixed = _any(cells.bitcast(self.type) ^ first.bitcast(self.type))
        with k.when(~is_mixed):
            key, vote = polls.keys(first)
            polls.append(tallies, key, vote.to(I32) * self.size)
            result = polls.finished(key, vote)
            self._store(windows, [result.spread(math.prod(shape)) for shape in self.shapes])
        with k.when(is_mixed):
            self._store(windows, self._rounds(cells, None, tallies))

    def count_partial(self, windows: Sequence[Int], tallies: Tallies) -> None:
        k, source = self.k, self._source(windows)
        real = [step.cells(window) for window, step in zip(windows, self.levels[-1], strict=True)]
        # Rows that end early are read from further back, and spill over cells that are not real.
        back = self.width - real[-1]
        for row in walk.nested(k, [(0, n) for n in real[:-1]]):
            cells = (source + walk.offset(row, self.levels[0], "source") + -back).load(self.width)
            (self.copy + (_flat([*row, 0], self.shape) - back)).store(cells)
        winners = self._rounds(self.copy.load(self.size), real, tallies)
        for number, (level, shape) in enumerate(zip(self.levels, self.shapes, strict=True)):
            self.copy.store(winners[number])
            corner = [window * n for window, n in zip(windows, shape, strict=True)]
            ends = [minimum(n, s.count - at) for n, s, at in zip(shape, level, corner, strict=True)]
            results = self.polls.results(number, corner)
            for at in walk.nested(k, [(0, end) for end in ends]):
                (results + walk.offset(at, level, "result")).store(
                    (self.copy + _flat(at, shape)).load()
                )

    def _source(self, windows: Sequence[Int]) -> Pointer:
        corner = [window * n for window, n in zip(windows, self.shape, strict=True)]
        cells = self.k.buffer(0, self.polls.reducer.source)
        return cells + walk.offset(corner, self.levels[0], "source")

    def _prefetch(self, rows: Sequence[Pointer], window: Int) -> None:
        """Each brick asks for some of the rows, so that a line's worth of bricks ask for all."""
        per_line = tuning.CACHE_LINE // ceil_power(self.width * self.type.size)
        turns = math.gcd(self.shape[-2], per_line or 1) if self.shape[:-1] else 1
        ahead = self.lead + ((window & turns - 1) * self.levels[0][-2].source if turns > 1 else 0)
        for row in rows[::turns]:
            self.k.prefetch(row + ahead)

    def _rounds(self, cells: Value, real: Sequence[Int] | None, tallies: Tallies) -> list[Value]:
        """The results of each level. Both they and the `cells` are in row-major order."""
        k, polls, places = self.k, self.polls, _by_tap(self.levels)
        keys, votes = polls.keys(cells.shuffle([int(_flat(place, self.shape)) for place in places]))
        self.keys.store(keys)
        present, has_gaps = -votes.differs(0).to(I8), real is not None or polls.reduction.skips
        for along, size in zip(zip(*places, strict=True), real or (), strict=False):
            type = I8 if max(along) < I8.highest else I16
            present &= -(k.constant(along, type) < k.value(size, type)).to(I8)
        if has_gaps:  # through memory, since LLVM would take a long vector of truths apart
            self.present.store(present)
        lanes = [math.prod(shape) for shape in self.shapes]
        best = [k.variable(k.constant(self.type.highest, self.type, n)) for n in lanes]
        most = [k.variable(k.constant(0, self.type.signed if n > 1 else I32, n)) for n in lanes]
        left = k.variable(_bits(present < 0))
        with k.forever():
            k.leave_unless(left.get().differs(0))
            key = (self.keys + _counted("cttz", left.get(), k.constant(1, BOOL)).to(I64)).load()
            same = -keys.equals(key).to(I8)
            same = same & self.present.load(self.size) if has_gaps else same
            left.set(left.get() & ~_bits(same < 0))
            total = _counted("ctpop", _bits(same < 0))
            polls.append(tallies, key, total, is_sure=True)
            for n, winner, count in zip(lanes, best, most, strict=True):
                if n > 1:
                    same = _folded(same, n)
                    score = polls.score(key, -same, MOST_IN_LANES + 1).to(self.type.signed)
                else:
                    score = polls.score(key, total, MOST_CELLS + 1)
                elect(winner, count, key, score)
        results = []
        for number, (winner, count) in enumerate(zip(best, most, strict=True)):
            order = _by_tap(self.levels, number + 1)
            in_rows = sorted(range(len(order)), key=order.__getitem__)
            results.append(polls.finished(winner.get(), count.get()).shuffle(in_rows))
        return results

    def _store(self, windows: Sequence[Int], results: Sequence[Value]) -> None:
        for number, (level, shape) in enumerate(zip(self.levels, self.shapes, strict=True)):
            corner = self.polls.results(
                number, [w * n for w, n in zip(windows, shape, strict=True)]
            )
            for at, row in enumerate(_grid(shape[:-1])):
                part = results[number].part(at * shape[-1], shape[-1])
                (corner + walk.offset(row, level, "result")).store(part)


def elect(winner: Variable, most: Variable, key: Value, score: Value) -> None:
    """Of equal scores the smaller key wins. One that wins with 0 is beaten by any that follows."""
    wins = score + (key < winner.get()).to(score.type) > most.get()
    winner.set(select(wins, key, winner.get()))
    most.set(maximum(most.get(), score))


def _grid(shape: Sequence[int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, shape)))


def _flat(place: Sequence[Int], shape: Sequence[int]) -> Int:
    return sum((i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(place)), start=0)


def _by_tap(levels: Sequence[Steps], start: int = 0) -> list[tuple[int, ...]]:
    """The corners of what level `start` reads in a brick: the first tap of each window, and so on.

    In that order, adding up equal parts of a vector takes its counts from one level to the next.
    """
    places = [(0,) * len(levels[0])]
    for level in levels[start:]:
        along = [range(0, int(s.block), int(s.block) // s.factor) for s in level]
        places = [
            tuple(map(int.__add__, at, tap)) for at in places for tap in itertools.product(*along)
        ]
    return places


def _folded(values: Value, lanes: int, combine: Any = operator.add) -> Value:
    """By halves while it can, since those are whole registers."""
    while values.lanes > lanes:
        size = values.lanes // 2 if values.lanes % (2 * lanes) == 0 else lanes
        values = functools.reduce(
            combine, (values.part(at, size) for at in range(0, values.lanes, size))
        )
    return values


def _any(values: Value) -> Value:
    lanes = values.k.target.vector_bytes // values.type.size
    values = values if values.lanes % lanes else _folded(values, lanes, operator.or_)
    return _bits(values.differs(0)).differs(0)


def _bits(truths: Value) -> Value:
    return truths.bitcast(Type("u", truths.lanes))


def _counted(name: str, bits: Value, *more: Value) -> Value:
    return bits.k.intrinsic(f"llvm.{name}.i{bits.type.bits}", bits.type, 1, bits, *more).to(I32)
