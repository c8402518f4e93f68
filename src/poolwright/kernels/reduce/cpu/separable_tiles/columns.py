"""Reduces one outer axis of a tile. Every step is the same operation along whole rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import Int, maximum, minimum
from poolwright.kernels.reduce.cpu.separable_tiles.rows import Strip
from poolwright.kernels.reduce.cpu.separable_tiles.sizing import CORE_ROWS, Tiles
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.folds import fold, sliding
from poolwright.kernels.windows.operands import States, Workspace
from poolwright.kernels.windows.places import Place
from poolwright.kernels.windows.taps import Source, Tap, padded_row, tap_at

Range = tuple[Int, Int]


class Reading(NamedTuple):
    """Where cells are read: `at` is cell 0 of `axes`, the levels left, the row and the channel."""

    source: Source
    at: Place
    axes: tuple[Axis[Int], ...]


class _Turn(NamedTuple):
    """A few vectors of a row: their place in the view, in the results, and among the slots."""

    at: Place
    result: Int
    slot: Int
    pieces: Sequence[range]
    lanes: Sequence[Sequence[Place]]  # of each piece


def _cells(axis: Axis[Int], windows: Range) -> Range:
    """The stretch of the axis that these windows cover."""
    return maximum(axis.start(windows[0]), 0), minimum(axis.end(windows[1] - 1), axis.size)


class Columns:
    def __init__(
        self, k: CpuKernel, d: Tiles, depth: int, reducer: Reducer, workspace: Workspace
    ) -> None:
        self.k, self.d, self.depth, self.reducer = k, d, depth, reducer
        self.level, self.item = d.levels[depth], d.item(depth)
        self.results = workspace.states(reducer, self.level.group * self.item + 2 * d.slack)
        self.results += d.slack
        self.running = workspace.states(reducer, self.level.kept_rows * d.slots(depth))

    def groups(self, reading: Reading, windows: Sequence[Range], strip: Strip) -> Iterator[Range]:
        """Loops over the band, filling `results`; gives each group's first window and count."""
        k, level, (first, stop) = self.k, self.level, windows[0]
        self._reading, self._windows, self._strip = reading, windows, strip
        method, begin = {
            "unrolled": (self._unrolled, None),
            "looped": (self._looped, None),
            "running": (self._forward, self._backward),
            "sliding": (self._slide, self._first_window),
        }[level.method]
        if begin:
            begin()
        with k.loop(first, stop, level.group) as group:
            count = minimum(stop - group, level.group)
            with k.loop(0, count, level.step) as i:
                method(group + i, self.results + i * self.item)
            yield group, count

    def reading(self, index: Int, windows: Sequence[Range], strip: Strip) -> Reading:
        """One item of `results`, as the next level reads it."""
        d, at, axes = self.d, Place(index * self.item), []
        for depth, span in enumerate(windows, self.depth + 1):
            axes.append(replace(d.levels[depth].axis, source=d.item(depth), index=0, border=None))
            at = at.along(axes[-1], -_cells(axes[-1], span)[0])
        row, channel = (
            replace(d.row, source=d.chunk, index=0, border=None),
            replace(d.channel, source=1, index=0),
        )
        return Reading(self.results, at.along(row, -strip.origin), (*axes, row, channel))

    def _turns(self) -> Iterator[_Turn]:
        """Loops over the real cells of the tile on all the axes inside this one."""
        k, d, reading, strip = self.k, self.d, self._reading, self._strip
        slot = k.variable(0)

        def stretches(row: Axis[Int], at: Place) -> Iterator[tuple[Int, Place, int]]:
            if row.border:
                return padded_row(k, row, at, Span(strip.low, strip.high), d.pixels_in)
            firsts = overlapping(k, strip.low, strip.high, d.pixels_in)
            return ((pixel, at.along(row, pixel), d.pixels_in) for pixel in firsts)

        def inside(depth: int, at: Place, result: Int) -> Iterator[_Turn]:
            if depth == len(d.levels):
                *_, row, channel = reading.axes
                for pixel, place, pixels in stretches(row, at):
                    places = [
                        Place().step(row, p).step(channel, c)
                        for p in range(pixels)
                        for c in range(d.chunk)
                    ]
                    pieces = cover(len(places), d.lanes)
                    lanes = [places[piece.start : piece.stop] for piece in pieces]
                    yield _Turn(
                        place, result + (pixel - strip.origin) * d.chunk, slot.get(), pieces, lanes
                    )
                    slot.set(slot.get() + d.slots_of(pixels))
                return
            axis = reading.axes[depth - self.depth]
            low, high = _cells(axis, self._windows[depth - self.depth])
            with k.loop(low, high) as cell:
                yield from inside(
                    depth + 1, at.along(axis, cell), result + (cell - low) * d.item(depth)
                )

        return inside(self.depth + 1, reading.at, 0)

    def _unrolled(self, window: Int, results: States) -> None:
        axis, reducer, step = self._reading.axes[0], self.reducer, self.level.step
        start, reach = (
            axis.start(window),
            (step - 1) * axis.stride + (axis.most - 1) * axis.dilation + 1,
        )
        taps: dict[int, Tap] = {}
        for i in range(reach):
            cell = start + i
            if isinstance(cell, int) and isinstance(axis.size, int):
                taps |= {i: Tap(Place().along(axis, cell))} if 0 <= cell < axis.size else {}
                continue
            # A step may run past the band; those windows are dropped, but must read nothing wild.
            if i >= reach - (step - 1) * axis.stride:
                cell = minimum(cell, axis.end(self._windows[0][1] - 1) - 1)
            late = axis.overhang > 0 and (step > 1 or axis.may_follow(i // axis.dilation))
            taps[i] = tap_at(reducer, Tap(Place()), axis, cell, i < axis.before, late)

        def load(lanes: Sequence[Place], at: Place, i: int) -> State | None:
            return taps[i].load(reducer, self._reading.source, lanes, at) if i in taps else None

        advance = step * axis.stride
        for turn in self._turns():
            for i in taps.keys() & range(reach - advance, reach, axis.dilation):
                self._prefetch(taps[i].place.plus(turn.at), advance)
            for piece, lanes in zip(turn.pieces, turn.lanes, strict=True):
                cell_at = partial(load, lanes, turn.at)
                for i, state in enumerate(
                    sliding(reducer, cell_at, step, axis.most, axis.stride, axis.dilation)
                ):
                    results.store(i * self.item + turn.result + piece.start, reducer.settled(state))

    def _looped(self, window: Int, results: States) -> None:
        axis = self._reading.axes[0]
        first, count = axis.cells(window)
        for turn in self._turns():
            self._hand_on(results, turn, self._rows(turn, first, count, axis.most, count, window))

    def _backward(self) -> None:
        """Leaves in slot row i what window i of the band shares with the first window."""
        axis, (first, stop), slots = (
            self._reading.axes[0],
            self._windows[0],
            self.d.slots(self.depth),
        )
        low, count = axis.cells(stop - 1)
        if axis.dilation == 1:
            count = minimum(axis.end(first), axis.size) - low
        self._restart(self.running + self.level.band * slots)
        self._restart(self.running + (stop - 1 - first) * slots, low, count)
        with self.k.loop(1, stop - first) as back:
            window = stop - 1 - back
            row, (low, count) = self.running + (window - first) * slots, self._left(window + 1)
            for (rows,) in self._usually_a_stride(count):
                for turn in self._turns():
                    states = self._rows(turn, low, rows, axis.stride, -axis.stride)
                    self._keep(row, turn, self._joined(row + slots, turn, states))

    def _forward(self, window: Int, results: States) -> None:
        stride, slots = self._reading.axes[0].stride, self.d.slots(self.depth)
        backward = self.running + (window - self._windows[0][0]) * slots
        forward, (low, count) = self.running + self.level.band * slots, self._entered(window)
        for (rows,) in self._usually_a_stride(count):
            for turn in self._turns():
                states = self._joined(forward, turn, self._rows(turn, low, rows, stride, stride))
                self._keep(forward, turn, states)
                self._hand_on(results, turn, self._joined(backward, turn, states))

    def _first_window(self) -> None:
        self._restart(self.running, *self._reading.axes[0].cells(self._windows[0][0]))

    def _slide(self, window: Int, results: States) -> None:
        stride, (new, entered), (old, left) = (
            self._reading.axes[0].stride,
            self._entered(window),
            self._left(window),
        )
        for more, fewer in self._usually_a_stride(entered, left):
            for turn in self._turns():
                states = self._joined(
                    self.running, turn, self._rows(turn, new, more, stride, stride)
                )
                gone = self._rows(turn, old, fewer, stride, stride)
                states = [self.reducer.without(a, b) for a, b in zip(states, gone, strict=True)]
                self._keep(self.running, turn, states)
                self._hand_on(results, turn, states)

    def _entered(self, window: Int) -> Range:
        """The first and the number of the rows that the band's window before this one lacks."""
        axis, before = self._reading.axes[0], maximum(window - 1, self._windows[0][0])
        low = minimum(axis.end(before), axis.size)
        return low, minimum(axis.end(window), axis.size) - low

    def _left(self, window: Int) -> Range:
        """The same for the rows that only the window before has."""
        axis, before = self._reading.axes[0], maximum(window - 1, self._windows[0][0])
        low = maximum(axis.start(before), 0)
        return low, maximum(axis.start(window), 0) - low

    def _usually_a_stride(self, *counts: Int) -> Iterator[Sequence[Int]]:
        """Builds what follows twice if that spares most windows a loop over a single row."""
        if self._reading.axes[0].stride > 1:
            yield counts
            return
        usual = self.k.value(sum(counts[1:], counts[0]), self.k.index).equals(len(counts))
        with self.k.when(usual):
            yield [1] * len(counts)
        with self.k.when(~usual):
            yield counts

    def _restart(self, row: States, first: Int = 0, count: Int = 0) -> None:
        """Sets a row of slots to the combination of some rows of the view."""
        for turn in self._turns():
            self._keep(row, turn, [self.reducer.unit(self.k, len(lanes)) for lanes in turn.lanes])
        with self.k.loop(0, count, CORE_ROWS) as i:
            low, rows = first + i * self._reading.axes[0].dilation, minimum(count - i, CORE_ROWS)
            for turn in self._turns():
                states = self._rows(turn, low, rows, CORE_ROWS, CORE_ROWS)
                self._keep(row, turn, self._joined(row, turn, states))

    def _rows(
        self, turn: _Turn, first: Int, count: Int, most: int, ahead: Int, window: Int = 0
    ) -> list[State]:
        """Combines some rows, by their shares of `window`. Those `ahead` will be wanted next."""
        axis, source = self._reading.axes[0], self._reading.source

        def row(i: Int) -> list[State]:
            at = turn.at.along(axis, first + i * axis.dilation)
            self._prefetch(at, ahead)
            states = [source.load(at, lanes) for lanes in turn.lanes]
            share = axis.share(window, first + i)
            return [self.reducer.repeated(s, share) for s in states] if axis.shares else states

        return fold(self.k, self.reducer, [len(lanes) for lanes in turn.lanes], count, most, row)

    def _prefetch(self, at: Place, rows: Int) -> None:
        if self.depth == 0:
            cells = self.d.pixels_in * self.d.chunk
            self.d.pooling.prefetch(self.k, at, cells, rows * self._reading.axes[0].source)

    def _joined(self, row: States, turn: _Turn, states: Sequence[State]) -> list[State]:
        kept = (
            row.read(turn.slot + i * len(turn.pieces[0]), state[0].lanes)
            for i, state in enumerate(states)
        )
        return [self.reducer.combine(a, b) for a, b in zip(kept, states, strict=True)]

    def _keep(self, row: States, turn: _Turn, states: Sequence[State]) -> None:
        for i, state in enumerate(states):
            row.store(turn.slot + i * len(turn.pieces[0]), state)

    def _hand_on(self, results: States, turn: _Turn, states: Sequence[State]) -> None:
        for piece, state in zip(turn.pieces, states, strict=True):
            results.store(turn.result + piece.start, self.reducer.settled(state))
