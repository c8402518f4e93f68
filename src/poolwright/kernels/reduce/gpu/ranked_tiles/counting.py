"""How a thread's windows count their way through a sorted tile."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from poolwright.codegen.builder import Variable
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import unravel
from poolwright.codegen.idioms import bit_count
from poolwright.codegen.types import BOOL, I32, U32
from poolwright.codegen.values import Int, Value, maximum, minimum, select
from poolwright.core.dtypes import is_float
from poolwright.kernels.reduce.gpu.ranked_tiles import tile as tags
from poolwright.kernels.reduce.gpu.ranked_tiles.tile import WORD, RankedTiles, Record, Tile
from poolwright.kernels.statistics.mode import Votes
from poolwright.kernels.statistics.quantile import ranks_of, wrapped
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import nearest
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.taps import Tap

# Gives the state of one window of a block, from its number there and its place in the tile.
Finder = Callable[[Int, Sequence[Int]], State]


def emit(k: GpuKernel, d: RankedTiles) -> None:
    reducer, source, output = d.pooling.open(k, fast=False)
    shape, tile = d.shape, Tile(k, d, reducer.identity[0][0])
    counts = [run.count(axis) for run, axis in zip(shape.runs, d.axes, strict=True)]
    votes = isinstance(reducer.core, Votes)

    def record(number: Int) -> Record:
        tap, cells = Tap(Place()), unravel(number, [1 << bits for bits in shape.bits])
        for axis, first, cell, bits in zip(d.axes, firsts, cells, shape.bits, strict=True):
            cell = axis.start(first, cell if bits else 0)
            real, outside = nearest(cell, axis.size - 1, axis.before > 0, bits > 0 or axis.clipped)
            tap = Tap(tap.place.along(axis, real), tap.outside | (outside if axis.clipped else 0))
        state = tap.load(reducer, source, [Place()], Place())
        absent, nan = (flaw.to(shape.tag) for flaw in _flaws(reducer, state))
        tag = k.value(number, shape.tag) << tags.FLAGS
        return state[0], tag | absent << tags.ABSENT | nan << tags.NAN

    with _tiles(k, d, tile, math.prod(counts)) as number:
        firsts = [run.first(n) for run, n in zip(shape.runs, unravel(number, counts), strict=True)]
        tile.sort(record)
        if votes:
            tile.mark_values()
        tile.transpose()
        with k.loop(k.thread, math.prod(shape.blocks), k.threads) as block:
            corner = [*map(operator.mul, unravel(block, [1, *shape.blocks])[1:], shape.block)]
            found = (_modes if votes else _quantiles)(_Block(k, tile, corner), reducer)
            with k.loop(0, math.prod(shape.block)) as turn:
                own = [*map(operator.add, corner, unravel(turn, shape.block))]
                windows, exists = [], k.constant(True, BOOL)
                for run, axis, first, i in zip(shape.runs, d.axes, firsts, own, strict=True):
                    windows.append(first + i * run.phases)
                    exists = exists & (i < run.windows) & (windows[-1] < axis.count)
                with k.when(exists):
                    output.store(slot_of(d.axes, windows), [Slot()], found(turn, own))


@contextmanager
def _tiles(k: GpuKernel, d: RankedTiles, tile: Tile, count: Int) -> Iterator[Int]:
    if not tile.in_workspace:
        yield k.group
        return
    with k.loop(k.group, count, d.rooms) as number:
        yield number
        tile.barrier()


def _flaws(reducer: Reducer, cell: State) -> tuple[Value, Value]:
    """Whether it is absent, and whether it is NaN."""
    core, never = reducer.core, cell[0].k.constant(False, BOOL)
    if isinstance(core, Votes):
        absent = cell[1].equals(0)
        is_nan = cell[0].equals(core.order.nan) & ~absent if is_float(core.order.dtype) else never
        return absent, is_nan
    absent, *nan = (flaw.differs(0) for flaw in ranks_of(reducer).flaws(cell))
    return absent, next(iter(nan), never)


def _ones(word: Value) -> Value:
    return bit_count("ctpop", word).to(I32)


def _picked(values: Sequence[Value], number: Int) -> Value:
    found = values[0]
    for i, value in enumerate(values[1:], 1):
        found = select(number >= i, value, found)
    return found


class _Block:
    """A thread's windows, with how many cells each has, and whether any is NaN."""

    def __init__(self, k: GpuKernel, tile: Tile, corner: Sequence[Int]) -> None:
        self.k, self.tile, self.corner, self.words = k, tile, corner, tile.shape.cells // WORD
        counts, nans = self.variables(tile.taps), self.variables(0)
        with k.loop(0, self.words) as word:
            absent, nan = tile.planes(word)[: tags.NAN + 1]
            with k.when((absent | nan).differs(0)):
                for count, held, members in zip(counts, nans, self.members(word), strict=True):
                    count.set(count.get() - _ones(members & absent))
                    held.set(held.get() | (members & nan).to(I32))
        self.counts = [count.get() for count in counts]
        self.has_nan = [held.get().differs(0) for held in nans]

    def variables(self, first: int) -> list[Variable]:
        number = self.k.constant(first, I32)
        return [self.k.variable(number) for _ in range(math.prod(self.tile.shape.block))]

    def members(self, word: Int) -> list[Value]:
        return self.tile.members(self.tile.planes(word), self.corner, self.tile.shape.block)


def _quantiles(block: _Block, reducer: Reducer) -> Finder:
    """Absent cells have the highest key, so they change no rank that is asked for."""
    k, tile, ranks = block.k, block.tile, ranks_of(reducer)
    wanted = [ranks.locate(count.to(ranks.counter))[0].to(I32) for count in block.counts]
    lefts, spares = [k.variable(rank) for rank in wanted], [k.variable(r.to(U32)) for r in wanted]
    reached = block.variables(0)  # less the number of words that were gone through
    cursor = k.variable(0)
    with k.forever():
        for left, spare, word, members in zip(
            lefts, spares, reached, block.members(cursor.get()), strict=True
        ):
            left.set(left.get() - _ones(members))
            spare.set(minimum(spare.get(), left.get().to(U32)))  # its last value above -1
            word.set(word.get() + (left.get() >> 31))
        cursor.set(cursor.get() + 1)
        searching = functools.reduce(operator.and_, (left.get() for left in lefts)) >= 0
        k.leave_unless(searching & (cursor.get() < block.words))

    def found(number: Int, own: Sequence[Int]) -> State:
        word = k.variable(_picked([w.get() for w in reached], number).to(k.index) + cursor.get())
        spare = k.variable(_picked([each.get() for each in spares], number).to(I32))
        count = _picked(block.counts, number).to(ranks.counter)

        def key() -> Value:
            held = k.variable(k.constant(0, U32))
            with k.forever():
                held.set(*tile.members(tile.planes(word.get()), own, [1] * len(own)))
                k.leave_unless((spare.get() >= _ones(held.get())) & (word.get() < block.words - 1))
                spare.set(spare.get() - _ones(held.get()))
                word.set(word.get() + 1)
            return tile.key(word.get() * WORD + _nth_bit(held.get(), spare.get()).to(k.index))

        high = k.variable(low := key())
        if ranks.point.blends:
            with k.when(ranks.locate(count)[1]):
                spare.set(spare.get() + 1)
                high.set(key())
        nans = [_picked(block.has_nan, number).to(ranks.counter)] * ranks.counts_nan
        return wrapped(reducer, (low, high.get(), count, *nans))

    return found


def _nth_bit(word: Value, spare: Value) -> Value:
    """The place of the bit that has so many set ones below it."""
    place = word.k.constant(0, U32)
    for half in (16, 8, 4, 2, 1):
        below = _ones(word >> place & (1 << half) - 1)
        place = select(spare >= below, place + half, place)
        spare = select(spare >= below, spare - below, spare)
    return place


def _modes(block: _Block, reducer: Reducer) -> Finder:
    k, tile, mode = block.k, block.tile, reducer.core
    assert isinstance(mode, Votes)
    carried, most, best = (block.variables(0) for _ in range(3))
    with k.loop(0, block.words) as word:
        planes, windows = tile.planes(word), block.members(word)
        ends, rest = k.variable(planes[tags.LAST_OF_ITS_VALUE]), k.variable(~planes[tags.ABSENT])
        with k.forever():
            k.leave_unless(ends.get().differs(0))
            done = ends.get() ^ ends.get() - 1
            rank = k.value(word * WORD - 1, I32) + _ones(done)
            for earlier, record, at, members in zip(carried, most, best, windows, strict=True):
                votes = earlier.get() + _ones(members & done & rest.get())
                at.set(select(votes > record.get(), rank, at.get()))
                record.set(maximum(record.get(), votes))
                earlier.set(0)
            ends.set(ends.get() & ~done)
            rest.set(rest.get() & ~done)
        for earlier, members in zip(carried, windows, strict=True):
            earlier.set(earlier.get() + _ones(members & rest.get()))

    def found(number: Int, own: Sequence[Int]) -> State:
        key = tile.key(_picked([at.get() for at in best], number).to(k.index))
        if is_float(mode.order.dtype):
            key = select(_picked(block.has_nan, number), mode.order.nan, key)
        count = _picked(block.counts, number)
        return select(count > 0, key, key.type.highest), *(
            count.to(part) for part, _ in reducer.identity[1:]
        )

    return found
