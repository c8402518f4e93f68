"""Reading and writing many lines, or stretches of a line, in step."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import vector_of
from poolwright.codegen.transposition import transpose
from poolwright.codegen.types import BOOL, I32, I64
from poolwright.codegen.values import (
    Int,
    Truth,
    Value,
    is_number,
    minimum,
    negated,
    select,
    times,
)
from poolwright.kernels.reduce.cpu.running_lines.sizing import Lines
from poolwright.kernels.reduce.ends import Input, Output, Sink
from poolwright.kernels.statistics.reducer import Cells, Factor, Reducer, State
from poolwright.kernels.windows.axis import Axis, nearest
from poolwright.kernels.windows.folds import Accumulator, fold
from poolwright.kernels.windows.operands import States
from poolwright.kernels.windows.places import Place, Slot, run
from poolwright.kernels.windows.taps import Source

Vectors = list[State]  # a state for each vector of the lanes


class Running:
    """Vectors that grow across the iterations of a loop."""

    def __init__(self, reducer: Reducer, first: Vectors) -> None:
        self._each = [Accumulator(reducer, state) for state in first]

    def get(self) -> Vectors:
        return [total.get() for total in self._each]

    def add(self, states: Vectors) -> Vectors:
        for total, state in zip(self._each, states, strict=True):
            total.add(state)
        return self.get()


@dataclass(frozen=True)
class Lanes:
    """Cells and windows are numbered for the first stretch. The others lie `starts` windows on."""

    k: CpuKernel
    d: Lines
    reducer: Reducer
    source: Source
    output: Sink
    at: Place
    slot: Slot
    starts: Sequence[Int]

    @property
    def _vectors(self) -> list[list[tuple[int, int]]]:
        """The stretch and the line of each lane."""
        lanes = list(itertools.product(range(self.d.stretches), range(self.d.chunk)))
        return [lanes[piece.start : piece.stop] for piece in self.d.pieces]

    @property
    def unit(self) -> Vectors:
        return [self.reducer.unit(self.k, len(piece)) for piece in self.d.pieces]

    def joined(self, a: Vectors, b: Vectors) -> Vectors:
        return list(map(self.reducer.combine, a, b))

    def fold(self, count: int, term: Callable[[Int], Vectors]) -> Vectors:
        widths = list(map(len, self.d.pieces))
        return fold(self.k, self.reducer, widths, count, count, term) if count else self.unit

    def keep(self, array: States, index: Int, states: Vectors) -> None:
        for i, state in enumerate(states):
            array.store((index * len(states) + i) * self.d.lanes, state)

    def kept(self, array: States, index: Int) -> Vectors:
        pieces, lanes = self.d.pieces, self.d.lanes
        return [array.read((index * len(pieces) + i) * lanes, len(p)) for i, p in enumerate(pieces)]

    def ways(self, start: Int, stop: Int, whole: Truth = True) -> Iterator[tuple[Axis[Int], int]]:
        """Builds what follows for where these cells are real in all lanes and fill `whole` tiles,
        and again for elsewhere. Each way has its view of the row, and the steps in a tile."""
        row, border = self.d.row, self.d.row.border
        quick = whole if self.d.tile > 1 else True
        if row.clipped or border:
            before, after = (border.before, border.after) if border else (0, 0)
            last = self.k.value(stop + self.starts[-1] * row.stride, I64)
            first = self.k.value(start + functools.reduce(minimum, self.starts) * row.stride, I64)
            quick &= (first >= before) & (last <= row.size - after)
        with self.k.when(quick):
            yield replace(row, inside=True), self.d.tile
        if quick is not True:
            with self.k.when(negated(quick)):
                yield row, 1

    def tiles(self, count: Int, tile: int) -> Iterator[Int]:
        """Loops over the steps of a band. A short one has too few turns to pay for a loop."""
        if tile > 1 and self.d.unrolls:
            yield from range(0, self.d.band, tile)
            return
        with self.k.loop(0, count, tile) as i:
            yield i

    def total(self, start: Int, cells: int) -> Vectors:
        """A stretch that has only padding here reads the last one's cells, which are dropped."""
        row, last = self.d.row, self.starts[-1]
        if not row.before or self.d.stretches == 1 or cells < self.d.band:
            return self._total(start, cells)
        real = [self.k.value(start + s * row.stride + cells, I64) > 0 for s in self.starts]
        starts = [select(is_real, s, last) for is_real, s in zip(real, self.starts, strict=True)]
        return self._only(real, replace(self, starts=starts)._total(start, cells))

    def _only(self, real: Sequence[Truth], states: Vectors) -> Vectors:
        """Keeps the lanes of the stretches that are `real`."""
        masks = (vector_of(self.k, [real[s] for s, _ in lanes], BOOL) for lanes in self._vectors)
        return list(map(self.reducer.only, masks, states))

    def _total(self, start: Int, cells: int) -> Vectors:
        total = Running(self.reducer, self.unit)
        for row, tile in self.ways(start, start + cells) if cells else ():
            tiled = cells // tile * tile

            def term(i: Int, row: Axis[Int] = row, tile: int = tile) -> Vectors:
                return functools.reduce(self.joined, self._cells(row, start + i * tile, tile))

            total.add(self.fold(cells // tile, term))
            for cell in range(tiled, cells):
                total.add(*self._cells(row, start + cell, 1))
        return total.get()

    def steps(self, row: Axis[Int], start: Int, tile: int) -> list[Vectors]:
        """For each of some steps from a window to the next, the cells that it passes."""
        if row.stride == 1:
            return self._cells(row, start, tile)
        return [self.fold(row.stride, lambda i: self._cells(row, start + i, 1)[0])]

    def prefetch(self, row: Axis[Int], cell: Int) -> None:
        if row.inside:
            adjacent = self.d.chunk if is_number(self.d.channel.source, 1) else 1
            lanes = itertools.product(self._steps(row), range(0, self.d.chunk, adjacent))
            for step, line in lanes:
                at = self.at.along(row, cell).plus(step).step(self.d.channel, line)
                self.d.pooling.prefetch(self.k, at, adjacent, 0)
                if adjacent > 1:  # they may end in one more line
                    self.d.pooling.prefetch(self.k, at, 1, adjacent - 1)

    def _steps(self, row: Axis[Int]) -> list[Place]:
        return [Place().step(row, times(start, row.stride)) for start in self.starts]

    def _cells(self, row: Axis[Int], cell: Int, tile: int) -> list[Vectors]:
        outside: Sequence[Int] = [0]
        if row.inside or not (row.clipped or row.border):
            at, steps = self.at.along(row, cell), self._steps(row)
        else:
            cells = (cell + start * row.stride for start in self.starts)
            found = [nearest(c, row.size - 1, row.before > 0, row.overhang > 0) for c in cells]
            at, steps = self.at, [Place().along(row, real) for real, _ in found]
            outside = [sign for _, sign in found]
            if len(steps) == 1:
                at, steps = at.plus(steps[0]), [Place()]
        vectors = []
        for lanes in self._vectors:
            places = [steps[s].step(self.d.channel, c) for s, c in lanes]
            vectors.append(
                self._tile(at, places, tile) if tile > 1 else [self.source.load(at, places)]
            )
        tiled = list(map(list, zip(*vectors, strict=True)))
        if all(is_number(sign, 0) for sign in outside):
            return tiled
        return [self._only([sign >= 0 for sign in outside], states) for states in tiled]

    def _tile(self, at: Place, lanes: Sequence[Place], tile: int) -> list[State]:
        assert isinstance(self.source, Input)
        runs = [self.source.read(at.plus(lane), run(tile)) for lane in lanes]
        parts = [transpose(part) for part in zip(*runs, strict=True) if part[0] is not None]
        return [self.source.widen(Cells(*cells)) for cells in zip(*parts, strict=True)]

    def write(self, row: Axis[Int], window: Int, steps: Sequence[Vectors]) -> None:
        """Finishes a tile of windows."""
        windows = [window + start for start in self.starts]
        counts = [row.cells(w)[1] for w in windows], [row.declared(w) for w in windows]
        apart = [Slot(times(s, row.result), times(s * row.stride, row.index)) for s in self.starts]
        for lanes, *states in zip(self._vectors, *steps, strict=True):
            real, declared = (self._factor([each[s] for s, _ in lanes]) for each in counts)
            at = self.slot.shifted(row, window).counting(real, declared)
            slots = [apart[s].shifted(self.d.channel, c) for s, c in lanes]
            if len(states) == 1:
                self.output.store(at, slots, *states)
                if self.d.pooling.prefetches and isinstance(self.output, Output):
                    ahead = at.offset + slots[0].offset + self.d.band // 4 * row.result
                    self.k.prefetch(self.output.pointers[0] + ahead)
                continue
            assert isinstance(self.output, Output)
            results = [self.output.finish(at, slots, state) for state in states]
            for pointer, *values in zip(self.output.pointers, *results, strict=True):
                for slot, cells in zip(slots, _runs(values), strict=True):
                    (pointer + (at.offset + slot.offset)).store(cells)

    def _factor(self, counts: Sequence[Int]) -> Factor:
        if all(count is counts[0] for count in counts):
            return counts[0]
        return vector_of(self.k, counts, I32 if self.d.row.most <= I32.highest else I64)


def _runs(steps: Sequence[Value]) -> list[Value]:
    """For each lane, its cell of each step. Square tiles are transposed side by side."""
    side, lanes = len(steps), steps[0].lanes
    low = [s + i // 2 + i % 2 * lanes for s in range(0, lanes, side) for i in range(side)]
    high = [lane + side // 2 for lane in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(steps[: side // 2], steps[side // 2 :], strict=True)
        steps = [a.shuffle(picks, b) for a, b in pairs for picks in (low, high)]
    return [steps[lane % side].part(lane - lane % side, side) for lane in range(lanes)]
