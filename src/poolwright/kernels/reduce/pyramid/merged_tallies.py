"""Counts the labels of small bricks in registers, and merges those tallies for larger blocks.

A hash table finds a label's entry among those of the window being merged.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import ceil_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I16, I32, I64, U64, Type, storage
from poolwright.codegen.units import stage
from poolwright.codegen.values import (
    Int,
    Truth,
    Value,
    maximum,
    minimum,
    select,
)
from poolwright.kernels import tuning
from poolwright.kernels.reduce.pyramid import walk
from poolwright.kernels.reduce.pyramid.bricks import MOST_IN_LANES, Brick, Polls, Tallies, elect
from poolwright.kernels.reduce.pyramid.problem import (
    PyramidProblem,
    Step,
)
from poolwright.kernels.statistics.givens import deferred
from poolwright.kernels.statistics.mode import GOLDEN_RATIO
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.operands import Workspace, array_bytes


@dataclass(frozen=True)
class Merged:
    reduction: Reduction
    levels: tuple[tuple[Step, ...], ...]
    in_brick: int  # levels
    capacity: Int  # cells of a tile
    listed: Int  # windows of the last level, if their tallies are wanted, and else 0
    lead: Int


def depth(problem: PyramidProblem, target: Target) -> int:
    """How many of the levels it can make."""
    sizes = [math.prod(problem.block(number)) for number in range(len(problem.levels))]
    in_brick = _in_brick(problem)
    if (
        not in_brick
        or problem.pixel > 1
        or not 1 < problem.block(in_brick - 1)[-1] <= problem.axes[-1].size
    ):
        return 0
    taps = [math.prod(problem.factors(number)) for number in range(len(sizes))]
    fits = [
        size <= tuning.TILE_BLOCK and n <= tuning.LEVEL_TAPS
        for size, n in zip(sizes, taps, strict=True)
    ]
    return [*fits, False].index(False)


def plan(problem: PyramidProblem, target: Target) -> Program:
    levels = problem.tiled(len(problem.levels), tuning.TALLY_TILE)
    in_brick = _in_brick(problem)
    capacity = walk.tile_windows(levels[-1]) * _cells(levels[-1]) + 1
    is_listed = len(problem.operands) > 1 + len(levels)
    listed = Dynamic(math.prod(window.count for window in problem.levels[-1])) if is_listed else 0
    size = problem.reduction.source.itemsize
    lead = walk.lead(levels[0], levels[in_brick - 1], size, target)
    d = Merged(
        deferred(problem.reduction), tuple(levels), in_brick, Dynamic(capacity), listed, lead
    )
    lengths = _lengths(d, storage(problem.reduction.source))
    scratch = sum(int(array_bytes(*array)) for array in lengths)
    text = f"bricks of {_cells(levels[in_brick - 1])} cells"
    work = stage(emit, d, target, walk.tile_count(levels[-1]), problem.cells * (4 + size), scratch)
    return Program((work,), explanation=text)


def _in_brick(problem: PyramidProblem) -> int:
    """How many levels. Bytes count the cells of all but the last."""
    sizes = [math.prod(problem.block(number)) for number in range(len(problem.levels))]
    most = max(MOST_IN_LANES, tuning.BRICK_BYTES // problem.reduction.source.itemsize)
    return sum(
        size <= most and finer <= MOST_IN_LANES for finer, size in itertools.pairwise([1, *sizes])
    )


def _cells(level: Sequence[Step]) -> int:
    return math.prod(int(step.block) for step in level)


def _lengths(d: Merged, key: Type) -> list[tuple[Type, Int]]:
    """The scratch: two lists, a hash table, and room for a brick."""
    bricks = d.capacity // _cells(d.levels[d.in_brick - 1]) + 1
    lists = [(key, d.capacity), (I32, d.capacity), (I32, bricks)] * 2
    return [*lists, (I64, _slots(d, key)), (key, Brick.ROOM)]


def _slots(d: Merged, key: Type) -> int:
    return 2 * ceil_power(min(_cells(d.levels[-1]), 1 << key.bits))


def emit(k: CpuKernel, d: Merged) -> None:
    count = _Count(k, d)
    for tile in walk.tiles(k, d.levels[-1]):
        finer = None
        for number in range(d.in_brick - 1, len(d.levels)):
            finer = count.level(number, tile, finer)


class _Count:
    def __init__(self, k: CpuKernel, d: Merged) -> None:
        self.k, self.d = k, d
        self.polls = Polls(k, d.reduction, d.levels)
        self.type, self.end, scratch = self.polls.order.type, self.polls.end, Workspace(k.scratch)
        *lists, self.table, room = (scratch.array(*each) for each in _lengths(d, self.type))
        self.lists = [Tallies(*lists[:3]), Tallies(*lists[3:])]
        self.brick = Brick(self.polls, d.levels[: d.in_brick], room, d.lead)
        # A slot of the table holds an entry's place plus this, which grows so that none is cleared.
        self.epoch = k.variable(1)
        if len(d.levels) > d.in_brick:
            with k.loop(0, _slots(d, self.type)) as slot:
                (self.table + slot).store(k.constant(0, I64))

    def level(self, number: int, tile: Sequence[Int], finer: Tallies | None) -> Tallies:
        k, level, own = self.k, self.d.levels[number], self.lists[number % 2]
        starts, is_last = (
            own.starts + -walk.tile_start(level, tile),
            number == len(self.d.levels) - 1,
        )
        self.epoch.set(self.epoch.get() + self.end.get())
        self.end.set(0)
        start, stop = level[-1].windows(tile[-1])

        def each(outer: Sequence[Int], start: Int, stop: Int) -> Iterator[list[Int]]:
            row = starts + walk.offset(outer, level, "kept")
            with k.loop(start, stop) as window:
                first = self.end.get()
                yield [*outer, window]
                if not is_last:
                    (row + window).store(first.to(I32))
                    (row + window + 1).store(self.end.get().to(I32))
                elif isinstance(self.d.listed, Value):
                    self._give_out(own, first, walk.offset([*outer, window], level, "result"))

        for outer in walk.rows(k, level, tile):
            if finer is not None:
                taps = list(walk.taps(level, outer, clipped=True))
                for windows in each(outer, start, stop):
                    self._merge(number, windows, taps, finer, own)
                continue
            inner = select(walk.are_whole(level, outer), minimum(stop, level[-1].whole), start)
            for windows in each(outer, start, inner):
                self.brick.count_whole(windows, own)
            for windows in each(outer, inner, stop):
                self.brick.count_partial(windows, own)
        return Tallies(own.keys, own.counts, starts)

    def _merge(
        self,
        number: int,
        windows: Sequence[Int],
        taps: Sequence[tuple[Int, Truth]],
        finer: Tallies,
        own: Tallies,
    ) -> None:
        k, row = self.k, self.d.levels[number][-1]
        best, most = (
            k.variable(k.constant(self.type.highest, self.type)),
            k.variable(k.constant(0, I32)),
        )
        fresh, slots = self.epoch.get() + self.end.get(), _slots(self.d, self.type)
        children = windows[-1] * row.factor, minimum((windows[-1] + 1) * row.factor, row.size)
        for at, real in taps:
            start, stop = ((finer.starts + at + child).load().to(I64) for child in children)
            with k.loop(start, select(real, stop, start)) as entry:
                key, count = (finer.keys + entry).load(), (finer.counts + entry).load()
                probe = k.variable((key.to(U64) * GOLDEN_RATIO >> 65 - slots.bit_length()).to(I64))
                with k.forever():
                    is_new = (stamp := (self.table + probe.get()).load()) < fresh
                    place = k.variable(select(is_new, self.end.get(), stamp - self.epoch.get()))
                    (own.keys + self.end.get()).store(key)
                    k.leave_unless((own.keys + place.get()).load().differs(key))
                    probe.set(probe.get() + 1 & slots - 1)
                (own.counts + self.end.get()).store(k.constant(0, I32))
                count += (own.counts + place.get()).load()
                (own.counts + place.get()).store(count)
                (self.table + probe.get()).store(place.get() + self.epoch.get())
                self.end.set(maximum(self.end.get(), place.get() + 1))
                elect(best, most, key, self.polls.score(key, count, tuning.TILE_BLOCK + 1))
        self.polls.results(number, windows).store(self.polls.finished(best.get(), most.get()))

    def _give_out(self, own: Tallies, first: Value, window: Int) -> None:
        """Each rank of labels is an array of its own, so memory is touched only as needed."""
        k, buffer, length = self.k, 1 + len(self.d.levels), self.end.get() - first
        (k.buffer(buffer, I16) + window).store(length.to(I16))
        with k.loop(0, minimum(length, tuning.LISTED_LABELS)) as rank:
            at = rank * self.d.listed + window
            label = self.polls.order.cells((own.keys + first + rank).load())
            (k.buffer(buffer + 1, label.type) + at).store(label)
            (k.buffer(buffer + 2, I16) + at).store((own.counts + first + rank).load().to(I16))
