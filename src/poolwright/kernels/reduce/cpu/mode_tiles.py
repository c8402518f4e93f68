"""The mode of large windows that slide: a tile's labels are numbered, and their counts kept up.

A step counts only the cells that leave a window and those that enter it. If the tile has few
labels, a vector of windows moves down it for each. With more, a rectangle adds and takes off the
histograms of its columns. Otherwise one window winds through the tile, cell by cell.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I8, I32, I64, U8, U32, Type
from poolwright.codegen.values import Int, Value, is_number, maximum, minimum, select
from poolwright.core.dtypes import is_float
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.mode_table import HashTable
from poolwright.kernels.reduce.cpu.ranks import keys, winding
from poolwright.kernels.reduce.cpu.ranks.radix import Sorter, sorter_bytes
from poolwright.kernels.reduce.cpu.ranks.winding import Changes, Move, Tile, Winding
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.mode import Votes
from poolwright.kernels.windows.operands import Workspace, array_bytes
from poolwright.kernels.windows.places import Slot
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "footprint", "scans"}
_ABSENT, _NAN, _FIRST = range(3)  # the numbers of those cells, and of the smallest label
_FOUND = 3  # the counts of those two, and the highest score
_MOST_STEPS = 127  # that a byte can count
_TOGETHER = 4  # labels that share the loads of their cells
_SPARE = 256  # elements that whole vectors may reach past an array's end


@dataclass(frozen=True)
class ModeTiles:
    """A label's score is its count, above `bits` that fall with its number. The highest wins."""

    winding: Winding
    table: HashTable
    score: Type
    bits: int
    histogram: Int  # the room for a column's counts, or 0 unless the window is a plain rectangle

    @property
    def down(self) -> Move | None:
        """The move of a vector of windows, if there can be one."""
        moves = sorted(self.winding.moves, key=lambda move: move.axis)
        has_row = moves[1:] and moves[1].axis == len(self.winding.patch.outer)
        return moves[0] if has_row and self.score == I32 else None

    def arrays(self, key: Type, target: Target) -> dict[str, tuple[Type, Int]]:
        cells, slots = self.winding.length + _SPARE, self.table.slots
        return {
            "keys": (key, cells),
            "voters": (U8, cells),  # and later, the numbers of few labels
            "places": (U32, cells),  # the slot of each cell, and later its number
            "slot_keys": (key, slots),
            "numbers": (U32, slots),
            "taken": (U32, cells),
            "labels": (key, cells),
            "scores": (self.score, cells),
            "histograms": (U8, (self.winding.patch.pitch + 1) * self.histogram),
            "found": (
                I32,
                self.down.windows * _FOUND * target.vector_bytes if self.down else 0,
            ),
        }


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if any(axis.adaptive for axis in problem.axes):
        return "the windows differ"
    return winding.misfit(problem, lambda: _tile(problem, target))


@once
def _tile(problem: ReduceProblem, target: Target) -> Tile:
    return Tile.of(problem, tuning.MODE_WINDOWS, target.vector_bytes)


def cost(problem: ReduceProblem, target: Target) -> float:
    tile, row = _tile(problem, target), problem.rows_last[-1]
    numbering = math.prod(tile.cells) * (6 + 3 * (abs(row.source) > 1)) + 3 * problem.taps + 3000
    counting = 4 * tile.edge(problem) + 25
    if tile.moving[1:] and tile.windows[-1] > 1:
        vectors = row.stride / min(tile.windows[-1], target.vector_bytes)
        counting = min(counting, tuning.USUAL_LABELS * (tile.edge(problem) + 10) * vectors + 4)
    return problem.outputs * (numbering / math.prod(tile.windows) + counting)


def plan(problem: ReduceProblem, target: Target) -> Program:
    tile, reducer = _tile(problem, target), shared.sketch(problem, target)
    table = HashTable.of(problem, math.prod(tile.cells))
    bits = 9 if problem.reduction.source.itemsize == 1 else 17
    labels = min(math.prod(tile.cells), 1 << reducer.source.bits) + _SPARE // 2
    is_short = labels < 1 << bits and problem.taps << bits < I32.highest
    walk = Winding.of(problem, tile, shared.register_lanes(reducer))
    score, bits = (I32, bits) if is_short else (I64, 32)
    d = ModeTiles(walk, table, score, bits, 0)
    if d.down and _is_rectangle(problem, d.down):
        worth = min(labels, tuning.COLUMN_LABELS * problem.rows_last[d.down.axis].most)
        d = replace(d, histogram=Dynamic((worth // 64 | 1) * 64))
    arrays = d.arrays(reducer.identity[0][0], target).values()
    room = sum(int(array_bytes(*array)) for array in arrays) + sorter_bytes(int(walk.length))
    return keys.program(
        emit, d, target, tile.count(problem), str(tile), room, cost(problem, target)
    )


def _is_rectangle(problem: ReduceProblem, down: Move) -> bool:
    sides = problem.rows_last[down.axis], problem.rows_last[-1]
    is_whole = problem.stencil is None or bool(problem.stencil.all())
    is_plain = all(axis.stride == axis.dilation == 1 for axis in sides)
    is_flat = problem.taps == sides[0].most * sides[1].most
    return is_whole and is_plain and is_flat and sides[0].most <= _MOST_STEPS


def emit(k: CpuKernel, d: ModeTiles, fast: bool) -> None:
    tile = _Tile(k, d)
    for starts, result in d.winding.tiles(k):
        end = tile.collect(starts)
        most: Int = 0
        if d.down is not None:
            most = int(tuning.LABEL_BYTES * k.target.vector_bytes / d.winding.patch.row.stride)
            if not is_number(d.histogram, 0):
                most = minimum(tuning.LABEL_EDGES * k.target.vector_bytes // d.down.edge, most)
                with k.when((end > most) & (end <= d.histogram)):
                    tile.by_column(d.down, end, result)
            with k.when(end <= most):
                tile.by_label(d.down, end, result)
        with k.when(end > maximum(most, d.histogram)):
            tile.by_cell(end, result)
        tile.clear(end)


class _Tile:
    def __init__(self, k: CpuKernel, d: ModeTiles) -> None:
        self.k, self.d, self.walk, workspace = k, d, d.winding, Workspace(k.scratch)
        self.reducer, self.source, self.output = d.winding.pooling.open(k, fast=False)
        mode = self.reducer.core
        assert isinstance(mode, Votes)
        self.order, self.lowest = mode.order, (1 << d.bits) - 1
        self.arrays = {
            n: workspace.array(*a) for n, a in d.arrays(mode.order.type, k.target).items()
        }
        self.sorter = Sorter(k, workspace, d.winding.length, self._ordinal)
        self.turn = tuning.TURN_VECTORS * k.target.vector_bytes // d.score.size  # of scores
        lacks = keys.may_lack(self.reducer)
        self.flaws = [_ABSENT] * lacks + [_NAN] * is_float(self.reducer.reduction.source)
        with k.loop(0, d.table.slots, 16) as slot:
            self._put("numbers", slot, k.constant(0, U32, 16))

    def _get(self, name: str, index: Int, lanes: int = 1) -> Value:
        return (self.arrays[name] + self.k.value(index, I64)).load(lanes)

    def _put(self, name: str, index: Int, value: Int) -> None:
        array, lanes = self.arrays[name], value.lanes if isinstance(value, Value) else 1
        (array + self.k.value(index, I64)).store(self.k.value(value, array.type, lanes))

    def _ordinal(self, index: Int) -> Value:
        key = self._get("slot_keys", self._get("taken", index))
        return (key ^ int(key.type.lowest)).bitcast(key.type.unsigned)

    def collect(self, starts: Sequence[Int]) -> Value:
        """Numbers the labels of a tile in rising order, and gives the end of the numbers."""
        k, count = self.k, self.k.variable(0)
        for cell, (key, vote, *_) in self.walk.states(k, self.reducer, self.source, starts):
            self._put("keys", cell, key)
            if _ABSENT in self.flaws:
                self._put("voters", cell, vote)
        with k.loop(0, self.walk.length) as cell:
            key = self._get("keys", cell)
            slot = self.d.table.find(key, self.arrays["slot_keys"], self.arrays["numbers"])
            self._put("places", cell, slot)
            with k.when(self._get("numbers", slot).equals(0)):
                self._put("numbers", slot, 1)
                self._put("slot_keys", slot, key)
                self._put("taken", count.get(), slot)
                count.set(count.get() + 1)
        self.sorter.sort(count.get())
        with k.loop(0, count.get()) as rank:
            slot = self._get("taken", self.sorter.index(rank))
            key, number = self._get("slot_keys", slot), rank + _FIRST
            self._put("labels", number, key)
            is_nan = key.equals(self.order.nan) if _NAN in self.flaws else False
            self._put("numbers", slot, select(is_nan, _NAN, number))
        return count.get() + _FIRST

    def clear(self, end: Value) -> None:
        with self.k.loop(0, end - _FIRST) as i:
            self._put("numbers", self._get("taken", i), 0)

    def _number(self, name: str) -> None:
        with self.k.loop(0, self.walk.length) as cell:
            number = self._get("numbers", self._get("places", cell))
            if _ABSENT in self.flaws:
                number = number * self._get("voters", cell).to(U32)
            self._put(name, cell, number)

    def _finish(self, offset: Int, best: Value, flaws: dict[int, Value]) -> None:
        """From the highest score, and the counts of `flaws`."""
        key = self._get("labels", self.lowest - (best & self.lowest))
        cells = self.k.value(self.walk.taps, best.type) - flaws.get(_ABSENT, 0)
        if _NAN in flaws:
            key = select((flaws[_NAN] > 0) | cells.equals(0), self.order.nan, key)
        state = (key, *(cells.to(type) for type, _ in self.reducer.identity[1:]))
        self.output.store(Slot(offset, 0, (cells,)), [Slot()], state)

    def _finish_scored(self, offset: Int, best: Value) -> None:
        counts = (self._get("scores", n) - int(best.type.lowest) >> self.d.bits for n in self.flaws)
        self._finish(offset, best, dict(zip(self.flaws, counts, strict=True)))

    def _clear_scores(self, end: Value) -> None:
        k, score = self.k, self.d.score
        with k.loop(0, end, self.turn) as i:
            numbers = k.value(i, score) + k.constant(range(self.turn), score)
            self._put("scores", i, select(numbers < _FIRST, score.lowest, self.lowest - numbers))

    def by_column(self, down: Move, end: Value, result: Int) -> None:
        """After the histograms comes one that stays empty."""
        k, cells, row = self.k, self.walk.patch.pitch, self.walk.patch.row
        room, height = (end + (self.turn - 1)) & -self.turn, self.walk.axes[down.axis].kernel
        self._number("places")
        with k.loop(0, (cells + 1) * room, self.turn) as i:
            self._put("histograms", i, k.constant(0, U8, self.turn))

        def count(line: Int, change: int) -> None:
            with k.loop(0, cells) as x:
                at = x * room + self._get("places", line * cells + x).to(I64)
                self._put("histograms", at, (self._get("histograms", at).to(I8) + change).to(U8))

        with k.loop(1 - height, down.windows) as line:
            count(line + (height - 1), 1)
            with k.when(k.value(line, I64) >= 0):
                self._clear_scores(end)
                with k.loop(0, cells) as x:
                    window = k.value(x + 1 - row.kernel, I64)
                    best = self._exchanged(
                        x * room, select(window > 0, window - 1, cells) * room, end
                    )
                    with k.when(window >= 0):
                        offset = line * self.walk.axes[down.axis].result + window * row.result
                        self._finish_scored(result + offset, _highest_lane(best))
                count(line, -1)

    def _exchanged(self, entering: Int, leaving: Int, end: Value) -> Value:
        """Moves the scores on by these two histograms, and gives the highest in some lane."""
        k = self.k
        highest = k.variable(k.constant(0, I32, self.turn))
        with k.loop(0, end, self.turn) as i:
            more, fewer = (self._get("histograms", at + i, self.turn) for at in (entering, leaving))
            change = (more - fewer).to(I8).to(I32) << self.d.bits
            self._put("scores", i, scores := self._get("scores", i, self.turn) + change)
            highest.set(maximum(highest.get(), scores))
        return highest.get()

    def by_cell(self, end: Value, result: Int) -> None:
        k, score, one, lanes = self.k, self.d.score, 1 << self.d.bits, self.turn
        self._number("places")
        self._clear_scores(end)
        # No score is higher, so if its label still has it, that is the winner.
        best = k.variable(k.constant(self.lowest - _FIRST, score))

        def change(changes: Changes) -> None:
            for (number,), sign in changes([self.arrays["places"]]):
                changed = self._get("scores", number) + sign * one
                self._put("scores", number, changed)
                if sign > 0:
                    best.set(maximum(best.get(), changed))

        change(self.walk.first_window)
        for offset in self.walk.wind(k, result, change):
            number = self.lowest - (best.get() & self.lowest)
            with k.when(self._get("scores", number).differs(best.get())):
                highest = k.variable(k.constant(0, score, lanes))
                with k.loop(0, end, lanes) as i:
                    highest.set(maximum(highest.get(), self._get("scores", i, lanes)))
                best.set(_highest_lane(highest.get()))
            self._finish_scored(offset, best.get())

    def by_label(self, down: Move, end: Value, result: Int) -> None:
        k, lanes, row = self.k, self.k.target.vector_bytes, self.walk.patch.row
        windows = next(move.windows for move in self.walk.moves if move is not down)
        self._number("voters")
        # Lanes lie a cell apart, and so with a stride only some are windows.
        step = max(1, lanes // row.stride)
        with k.loop(0, windows, step) as left:
            corner = left * row.stride
            for line, counts in self._counts(down, corner, self.flaws) if self.flaws else ():
                for flaw, count in zip(self.flaws, counts, strict=True):
                    self._put("found", (line * _FOUND + flaw) * lanes, count)
            with k.loop(_FIRST, end, _TOGETHER) as first:
                numbers = [first + i for i in range(_TOGETHER)]
                for line, counts in self._counts(down, corner, numbers):
                    at = (line * _FOUND + _FIRST) * lanes
                    best = self._get("found", at, lanes) & -k.value(first > _FIRST, I32)
                    for number, count in zip(numbers, counts, strict=True):
                        score = count << self.d.bits | k.value(self.lowest - number, I32)
                        best = maximum(best, score)
                    self._put("found", at, best)
            with k.loop(0, down.windows) as line, k.loop(0, minimum(windows - left, step)) as i:
                at = line * _FOUND * lanes + i * row.stride
                found = {n: self._get("found", at + n * lanes) for n in (*self.flaws, _FIRST)}
                offset = line * self.walk.axes[down.axis].result + (left + i) * row.result
                self._finish(result + offset, found.pop(_FIRST), found)

    def _counts(
        self, down: Move, corner: Int, numbers: Sequence[Int]
    ) -> Iterator[tuple[Int, list[Value]]]:
        """Loops down a vector of windows, giving the line and how many cells have each number."""
        k, lanes = self.k, self.k.target.vector_bytes
        totals = [k.variable(k.constant(0, I32, lanes)) for _ in numbers]
        wanted = [k.value(number, U8, lanes) for number in numbers]

        def count(steps: Int, changes: Callable[[Int], Sequence[tuple[Value, int]]]) -> None:
            with k.loop(0, steps, _MOST_STEPS) as start:
                small = [k.variable(k.constant(0, I8, lanes)) for _ in numbers]
                with k.loop(start, minimum(start + _MOST_STEPS, steps)) as i:
                    for cell, sign in changes(i):
                        cells = self._get("voters", cell, lanes)
                        for part, number in zip(small, wanted, strict=True):
                            part.set(part.get() + cells.equals(number).to(I8) * sign)
                for total, part in zip(totals, small, strict=True):
                    total.set(total.get() + part.get().to(I32))

        count(self.walk.taps, lambda tap: [(corner + self.walk.cell(tap), 1)])
        line = k.variable(0)
        with k.forever():
            yield line.get(), [total.get() for total in totals]
            k.leave_unless(line.get() + 1 < down.windows)
            top = corner + line.get() * down.shift
            count(down.edge, lambda i: [(top + down.cell(2 * i, n), 2 * n - 1) for n in (0, 1)])
            line.set(line.get() + 1)


def _highest_lane(value: Value) -> Value:
    while (half := value.lanes // 2) > 0:
        value = maximum(value.part(0, half), value.part(half, half))
    return value
