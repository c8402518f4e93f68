"""The steps of `reduce.sorting` as a table, and the loop that plays it.

Absent cells have the highest key. Where some of them would move a window's quantile to a lower
rank, as many get the lowest key in its place, so that the same network finds it.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.lanes import any_lane
from poolwright.codegen.networks import butterfly
from poolwright.codegen.types import I64
from poolwright.codegen.values import Int, Pointer, Truth, Value, dot, minimum, negated, select
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu.ranks.keys import Keys, may_lack
from poolwright.kernels.reduce.sorting import Column, Shape, instructions
from poolwright.kernels.statistics.quantile import ranks_of
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.operands import Workspace

# A record: the shape; where `a` (or the cells' offsets), `b` and the result lie; the length of the
# last input; its role; and the window that it ends, or -1.
_FIELDS = 7
_SORTS, _MERGES, _NARROWS = range(3)


def _passes(shape: Shape) -> list[tuple[int, int]]:
    """A long merge is a bitonic one, in loops. Each pass cuts blocks of one length into another."""
    if shape.a + shape.b <= tuning.NETWORK_MERGE or len(shape.keep) <= 2 or not shape.a:
        return []
    bits = (shape.a + shape.b - 1).bit_length()
    count = -(-bits // 4)
    return list(itertools.pairwise(1 << bits * i // count for i in range(count, -1, -1)))


def _blocks(keep: range, length: int) -> range:
    """The ranks in the blocks of this length that hold any to `keep`."""
    return range(keep.start // length * length, -(-keep.stop // length) * length, length)


def code_length(shape: Shape) -> int:
    passes = _passes(shape)
    return 150 * len(passes) or instructions(shape)


def cycles(shape: Shape) -> float:
    keep, passes = shape.keep, _passes(shape)
    work = sum(len(_blocks(keep, n)) * n * math.log2(n / parts) for n, parts in passes) * 0.75
    return 8 + 0.45 * (work or instructions(shape)) + len(keep) / 2


@dataclass(frozen=True)
class Listing:
    """Lists lie in an array of `length`. The one at 0 has no flaws, and is spare."""

    shapes: tuple[Shape, ...]
    records: Table
    count: Int
    cells: Table
    length: Int
    ranks: int


@functools.lru_cache(maxsize=16)
def listing(column: Column, pitches: tuple[int, ...], lanes: int) -> Listing:
    steps = column.steps
    shapes = [shape for shape, _ in collections.Counter(s.shape for s in steps).most_common()]
    last_use = {earlier: i for i, step in enumerate(steps) for earlier in (i, step.a, step.b)}
    free: dict[Shape, list[int]] = collections.defaultdict(list)
    end, places = max(shape.b for shape in shapes) * lanes, dict[int | None, int]({None: 0})
    records, cells = [], list[Int]()
    for i, step in enumerate(steps):
        if not free[step.shape]:
            passes, keep = _passes(step.shape), step.shape.keep
            room = _blocks(keep, passes[0][1] if passes else 1)
            free[step.shape].append(end + (keep.start - room.start) * lanes)
            end += (room.stop - room.start) * lanes
        places[i] = free[step.shape].pop()
        inputs = len(cells) if step.cells else places[step.a], places[step.b]
        role = _SORTS if step.cells else _NARROWS if step.narrows else _MERGES
        about = step.shape.b or step.shape.a, role, -1 if step.window is None else step.window
        records.append([shapes.index(step.shape), *inputs, places[i], *about])
        cells += [dot(cell, pitches) for cell in step.cells]
        for done in (step.a, step.b, i):
            if done is not None and last_use[done] == i:
                free[steps[done].shape].append(places[done])
    table, offsets = (Table(np.array(numbers, np.int32)) for numbers in (records, cells))
    return Listing(
        tuple(shapes), table, Dynamic(len(steps)), offsets, Dynamic(end), len(column.ranks)
    )


class Player:
    def __init__(
        self, k: CpuKernel, d: Listing, reducer: Reducer, room: Workspace, taps: int, lanes: int
    ) -> None:
        self.k, self.d, self.reducer, self.taps, self.lanes = k, d, reducer, taps, lanes
        self.lists = Keys(room, reducer, d.length)
        self.flawless = tuple(k.constant(0, part.type, lanes) for part in self.lists.flaws.parts)
        self.lists.flaws.store(0, self.flawless)

    def play(
        self,
        staged: Keys,
        load: Callable[[Pointer, Int], Value],
        careful: Truth,
        finish: Callable[[Int, Sequence[Value], State], None],
    ) -> None:
        """`load(array, offset)` reads a vector of staged cells, whose flaws count if `careful`."""
        k, d, lists, lanes = self.k, self.d, self.lists, self.lanes
        with k.loop(0, d.count * _FIELDS, _FIELDS) as record:
            fields = (cast(Pointer, d.records) + record + i for i in range(_FIELDS))
            number, a, b, out, length, role, window = (field.load().to(I64) for field in fields)
            second = k.variable(b)

            def cell(array: Pointer, i: Int) -> Value:
                return load(array, (cast(Pointer, d.cells) + a + i).load().to(I64))

            if careful is not False:
                with k.when(careful & role.equals(_SORTS)):
                    sums = [k.variable(zero) for zero in self.flawless]
                    with k.loop(0, length) as i:
                        for total, part in zip(sums, staged.flaws.parts, strict=True):
                            total.set(total.get() + cell(part, i))
                    lists.flaws.store(out, tuple(total.get() for total in sums))
                with k.when(careful & role.differs(_SORTS)):
                    before, more = (lists.flaws.read(at, lanes) for at in (a, b))
                    after = tuple(x + y for x, y in zip(before, more, strict=True))
                    lists.flaws.store(out, after)
                    if may_lack(self.reducer):
                        with k.when(role.equals(_NARROWS)):
                            second.set(self._lowered(b, length, before[0], after[0]))

            for each, shape in enumerate(d.shapes):
                with k.when(number.equals(each)):
                    if shape.b:
                        self._merge(shape, *(lists.keys + at for at in (a, second.get(), out)))
                    else:
                        self._store(
                            lists.keys + out, shape.run(functools.partial(cell, staged.keys))
                        )
            with k.when(window >= 0):
                ranked = [(lists.keys + out + i * lanes).load(lanes) for i in range(d.ranks)]
                for flawed, applies in ((True, careful), (False, negated(careful))):
                    if applies is not False:
                        with k.when(applies):
                            finish(window, ranked, lists.flaws.read(out, lanes) if flawed else ())

    def _store(self, out: Pointer, values: Iterable[Value]) -> None:
        for i, value in enumerate(values):
            (out + i * self.lanes).store(value)

    def _merge(self, shape: Shape, a: Pointer, b: Pointer, out: Pointer) -> None:
        k, lanes, keep, passes = self.k, self.lanes, shape.keep, _passes(shape)

        def item(array: Pointer, i: Int) -> Value:
            return (array + i * lanes).load(lanes)

        def bitonic(cells: range, i: Int) -> Value:
            """One of these `cells` of a list that has `a`, the highest key, and `b` backwards."""
            last, value = passes[0][0] - 1, k.constant(a.type.highest, a.type, lanes)
            for array, length, at, ends in (
                (a, shape.a, cells.start + i, (cells[0], cells[-1])),
                (b, shape.b, last - cells.start - i, (last - cells[-1], last - cells[0])),
            ):
                if ends[1] < length:
                    return item(array, at)
                if ends[0] < length:
                    value = select(at < length, item(array, minimum(at, length - 1)), value)
            return value

        if not shape.a:
            with k.loop(0, len(keep)) as i:
                self._store(out + i * lanes, [item(b, keep.start + i)])
        elif not passes:
            self._store(
                out, shape.run(lambda i: item(a, i) if i < shape.a else item(b, i - shape.a))
            )
        for number, (length, part) in enumerate(passes):
            blocks, kept, starts = (
                _blocks(keep, length),
                _blocks(keep, part),
                range(0, length, part),
            )
            with k.loop(blocks.start, blocks.stop, length) as block, k.loop(0, part) as i:
                first = out + (block + i - keep.start) * lanes
                values = [
                    item(first, at) if number else bitonic(range(at, at + part), i) for at in starts
                ]
                for at, value in zip(starts, butterfly(values), strict=True):
                    if number or at in kept:
                        self._store(first + at * lanes, [value])

    def _lowered(self, start: Value, length: Value, before: Value, after: Value) -> Value:
        """Where a list lies once it is moved up, by as much as its absent cells lower the rank."""
        k, keys, lanes, ranks = self.k, self.lists.keys, self.lanes, ranks_of(self.reducer)
        first, then = (ranks.locate(self.taps - absent)[0] for absent in (before, after))
        left, place, distance = k.variable(first - then), k.variable(start), k.variable(1)
        with k.forever():
            k.leave_unless(any_lane(left.get().differs(0)))
            moves = (left.get() & 1).differs(0)
            with k.loop(1, length + 1) as turn:
                i = length - turn
                lower = i - distance.get()
                own, moved = (
                    (keys + place.get() + at * lanes).load(lanes)
                    for at in (i, select(lower < 0, 0, lower))
                )
                moved = select(lower < 0, ranks.key.lowest, moved)
                (keys + i * lanes).store(select(moves, moved, own))
            left.set(left.get() >> 1)
            place.set(0)
            distance.set(distance.get() * 2)
        return place.get()
