"""A tile's cells in order, and which of them a window has."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.order import sorting_network
from poolwright.codegen.types import U8, U16, U32, Type
from poolwright.codegen.values import Int, Value, concatenate, maximum, minimum, select
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu.runs import Run
from poolwright.kernels.windows.axis import Axis

WORD = 32
# The bits of a cell's tag. Its coordinates follow, from the last axis to the first.
ABSENT, NAN, LAST_OF_ITS_VALUE, FLAGS = range(4)
_AT_ONCE = 8  # cells that a thread sorts in its registers

# The first tap and the one past the last, along each axis.
Box: TypeAlias = tuple[tuple[int, int], ...]
Record: TypeAlias = tuple[Value, Value]  # a key and a tag


@dataclass(frozen=True)
class Shape:
    """Along each axis a tile has `1 << bits` taps, and holds one run. A thread takes a `block`."""

    bits: tuple[int, ...]
    runs: tuple[Run, ...]
    block: tuple[int, ...]
    boxes: tuple[Box, ...]

    @property
    def cells(self) -> int:
        return 1 << sum(self.bits)

    @property
    def blocks(self) -> list[int]:
        return [-(-run.windows // n) for run, n in zip(self.runs, self.block, strict=True)]

    @property
    def tag(self) -> Type:
        return U16 if FLAGS + sum(self.bits) <= 16 else U32


@dataclass(frozen=True)
class RankedTiles:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    shape: Shape
    rooms: Int  # in the workspace, one for each group; if 0, a tile is in local memory


class Tile:
    def __init__(self, k: GpuKernel, d: RankedTiles, key: Type) -> None:
        self.k, self.shape, self.in_workspace = k, d.shape, isinstance(d.rooms, Value)
        sizes = [d.shape.cells * type.size for type in (key, d.shape.tag)]
        if self.in_workspace:
            room = k.buffer(len(d.pooling.operands), U8) + k.group * sum(sizes)
            arrays = [room, room + sizes[0]]
        else:
            arrays = [k.local(U8, size) for size in sizes]
        self.records = arrays[0].cast(key), arrays[1].cast(d.shape.tag)
        self.words = k.wide(arrays[1].cast(U32), 4)  # they take the place of the tags

    def barrier(self) -> None:
        self.k.barrier(self.in_workspace)

    def key(self, rank: Int) -> Value:
        return (self.records[0] + _spot(rank)).load()

    def sort(self, record: Callable[[Int], Record]) -> None:
        """Batcher's bitonic sort, three steps at a time. `record` gives that of a cell's number."""
        k, turns = self.k, self.shape.cells // _AT_ONCE
        with k.loop(k.thread, turns, k.threads) as turn:
            some = [record(turn + i * turns) for i in range(_AT_ONCE)]
            spots = [_spot(turn * _AT_ONCE) ^ i for i in range(_AT_ONCE)]
            self._exchange(some, [*sorting_network(_AT_ONCE)], spots, k.value(turn, k.index) & 1)
        self.barrier()
        pairs = [(i, i + far) for far in (4, 2, 1) for i in range(_AT_ONCE) if not i & far]
        with k.loop(4, sum(self.shape.bits) + 1) as level:
            with k.loop(0, level, 3) as done:
                # A step that is taken again changes nothing.
                low = k.value(maximum(level - done - 3, 0), k.index)
                one = k.constant(1, k.index) << low
                with k.loop(k.thread, turns, k.threads) as turn:
                    first = turn * _AT_ONCE - (turn & one - 1) * (_AT_ONCE - 1)
                    spots = [_spot(first) ^ _spot(one * i) for i in range(_AT_ONCE)]
                    keys, tags = ([(a + spot).load() for spot in spots] for a in self.records)
                    some = list(zip(keys, tags, strict=True))
                    self._exchange(some, pairs, spots, first >> level & 1)
                self.barrier()

    def _exchange(
        self, some: list[Record], pairs: list[tuple[int, int]], spots: list[Int], falls: Value
    ) -> None:
        for i, j in pairs:
            (key, tag), (other, its) = some[i], some[j]
            swaps = (other < key) ^ falls.differs(0)
            some[i] = select(swaps, other, key), select(swaps, its, tag)
            some[j] = select(swaps, key, other), select(swaps, tag, its)
        for spot, found in zip(spots, some, strict=True):
            for array, part in zip(self.records, found, strict=True):
                (array + spot).store(part)

    def mark_values(self) -> None:
        k, last = self.k, self.shape.cells - 1
        with k.loop(k.thread, last + 1, k.threads) as rank:
            ends = self.key(rank).differs(self.key(minimum(rank + 1, last))) | (rank >= last)
            tag = self.records[1] + _spot(rank)
            tag.store(tag.load() | ends.to(tag.type) << LAST_OF_ITS_VALUE)
        self.barrier()

    def transpose(self) -> None:
        """From the tags of each 32 ranks to a word for each of their bits."""
        k, bits = self.k, self.shape.tag.bits
        with k.loop(k.thread, self.shape.cells // WORD, k.threads) as word:
            spots = (_spot(word * WORD) ^ _spot(i) for i in range(WORD))
            rows = [(self.records[1] + spot).load().to(U32) for spot in spots]
            if bits < WORD:
                rows = [low | high << bits for low, high in zip(rows, rows[bits:], strict=False)]
            for far in (bits >> halvings for halvings in range(1, bits.bit_length())):
                mask = sum(1 << i for i in range(WORD) if not i & far)
                for i in (i for i in range(bits) if not i & far):
                    changes = (rows[i] >> far ^ rows[i + far]) & mask
                    rows[i], rows[i + far] = rows[i] ^ changes << far, rows[i + far] ^ changes
            for i in range(0, bits, 4):
                (self.words + word * bits + i).store(concatenate(rows[i : i + 4]))
        self.barrier()

    def planes(self, word: Int) -> list[Value]:
        first, used = self.words + word * self.shape.tag.bits, FLAGS + sum(self.shape.bits)
        fours = [(first + i).load(4) for i in range(0, used, 4)]
        return [four.part(i) for four in fours for i in range(4)]

    def members(
        self, planes: Sequence[Value], corner: Sequence[Int], block: Sequence[int]
    ) -> list[Value]:
        """For each window of a block, which of a word's cells it has."""
        shape, ranges, stop = self.shape, [], FLAGS + sum(self.shape.bits)
        for bits, run, window in zip(shape.bits, shape.runs, corner, strict=True):
            ranges.append(
                _Coordinates(self.k, planes[stop - bits : stop], window * run.step).within
            )
            stop -= bits

        def inside(box: Box, windows: Sequence[int]) -> Value:
            each = zip(ranges, box, windows, shape.runs, strict=True)
            sides = (within(a + i * r.step, b + i * r.step) for within, (a, b), i, r in each)
            return functools.reduce(operator.and_, sides)

        return [
            functools.reduce(operator.or_, (inside(box, windows) for box in shape.boxes))
            for windows in itertools.product(*map(range, block))
        ]

    @property
    def taps(self) -> int:
        return sum(math.prod(stop - start for start, stop in box) for box in self.shape.boxes)


def _spot(rank: Int) -> Int:
    """Where a rank is kept, so that the threads of a sort share no bank."""
    return rank ^ rank >> 3 & 31


class _Coordinates:
    """Those of 32 cells along one axis, less an origin. One that wraps round lies in no window."""

    def __init__(self, k: GpuKernel, planes: Sequence[Value], origin: Int) -> None:
        self.none = borrow = k.constant(0, U32)
        self.planes, self.within = [], functools.cache(self._within)
        self.compared = functools.cache(self._compared)
        for i, plane in enumerate(planes):
            bit = 0 - k.value(origin >> i & 1, U32)
            self.planes.append(plane ^ bit ^ borrow)
            borrow = ~plane & (bit | borrow) | bit & borrow

    def _within(self, start: int, stop: int) -> Value:
        return self.compared(stop, 0)[0] & ~self.compared(start, 0)[0]

    def _compared(self, number: int, low: int) -> tuple[Value, Value]:
        """Which are below a number and which equal it, without their `low` lowest bits."""
        if low == len(self.planes):
            return (~self.none, self.none) if number else (self.none, ~self.none)
        (below, equal), plane = self.compared(number >> 1, low + 1), self.planes[low]
        return (below | equal & ~plane, equal & plane) if number & 1 else (below, equal & ~plane)
