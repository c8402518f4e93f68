"""Reduces along the rows of a tile, whose padding holds the identity, and writes the results."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import ceil_power, cover, gather, vector_of
from poolwright.codegen.types import I32, I64
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import (
    Int,
    Pointer,
    Truth,
    Value,
    assemble,
    concatenate,
    maximum,
    minimum,
    negated,
)
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu.separable_tiles.along import Pass, row_passes, run_up, slide
from poolwright.kernels.reduce.cpu.separable_tiles.sizing import Tiles
from poolwright.kernels.reduce.cpu.shared import narrowing, packed
from poolwright.kernels.reduce.ends import Sink
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.borders import Span, blank, margins, within
from poolwright.kernels.windows.folds import across_lanes, fold, sliding
from poolwright.kernels.windows.operands import States, Workspace
from poolwright.kernels.windows.places import Place, Slot


class Strip(NamedTuple):
    """Windows `first` to `stop` of a row: cells from `origin` on, real from `low` to `high`."""

    first: Int
    stop: Int
    origin: Int
    low: Int
    high: Int


class Rows:
    def __init__(
        self,
        k: CpuKernel,
        d: Tiles,
        reducer: Reducer,
        workspace: Workspace,
        cells: States,
        output: Sink,
    ) -> None:
        self.k, self.d, self.reducer, self.cells, self.output = k, d, reducer, cells, output
        room = d.pitch * d.rows_at_once + 2 * d.slack
        self.spare = [workspace.states(reducer, room) + d.slack for _ in range(2)]
        counter = I32 if d.row.most <= I32.highest else I64
        self.starts, self.real, self.declared = (
            workspace.array(t, d.width) for t in (I64, counter, counter)
        )
        self.shares = workspace.array(reducer.identity[0][0], d.width * d.shares)
        self.varies = (d.row.adaptive and not d.row.shares) or (
            d.row.clipped and reducer.counts_cells
        )
        self.prepared = k.variable(-1)
        # Short windows fold across sooner from vectors no longer than they are.
        self.lanes = min(d.lanes, max(4, ceil_power(d.row.most))) if d.across else d.lanes
        self.lanes = d.lanes if d.packs_windows else self.lanes

    def enter(self, column: Int) -> Strip:
        """The tile, with its padding and tables ready. Neighbouring units mostly share those."""
        k, d, row = self.k, self.d, self.d.row
        first, stop = column * row.count // d.columns, (column + 1) * row.count // d.columns
        origin, end = row.start(first), row.end(stop - 1)
        strip = Strip(first, stop, origin, maximum(origin, 0), minimum(end, row.size))
        if row.clipped or row.adaptive or d.shifts:
            with k.when(self.prepared.get().differs(column)):
                self.prepared.set(column)
                self._prepare(strip)
        return strip

    def _prepare(self, strip: Strip) -> None:
        k, d, row = self.k, self.d, self.d.row
        group, windows = d.levels[-1].group, Span(strip.first, strip.stop)
        early = -run_up(row.most, d.shifts, d.lanes)
        if row.adaptive or d.short_rows:
            self._blank(Span(early, group * d.pitch + 1))
        else:
            cells = strip.low, strip.high, row.end(strip.stop - 1)
            low, high, end = ((cell - strip.origin) * d.chunk for cell in cells)
            for side in margins(k, Span(early, end), Span(low, high)):
                with k.loop(0, group) as i:
                    self._blank(Span(i * d.pitch + side.start, i * d.pitch + side.stop))
        if row.adaptive:
            self._tabulate(strip, windows)
        elif self.varies and not (d.short_rows and d.pixels_out == row.count):
            # Only a turn that meets the padding reads the tables.
            low, high = row.leading + d.pixels_out, row.count - row.trailing - d.pixels_out
            for side in margins(k, windows, within(windows, low, high)):
                self._tabulate(strip, side)

    def _blank(self, states: Span) -> None:
        with self.k.loop(*states, self.d.lanes) as i:
            self.cells.store(i, self.reducer.unit(self.k, self.d.lanes))

    def _tabulate(self, strip: Strip, windows: Span) -> None:
        k, d, row = self.k, self.d, self.d.row
        with k.loop(*windows) as window:
            i = window - strip.first
            (self.starts + i).store(k.value((row.start(window) - strip.origin) * d.chunk, I64))
            (self.real + i).store(k.value(row.cells(window)[1], self.real.type))
            (self.declared + i).store(k.value(row.declared(window), self.real.type))
            if row.shares:
                with k.loop(0, d.shares) as tap:
                    share = row.share(window, row.start(window, tap))
                    (self.shares + (i * d.shares + tap)).store(k.value(share, self.shares.type))

    def finish(self, strip: Strip, slot: Slot, first: Int, count: Int) -> None:
        """Does `count` rows of `cells`, which are the last level's windows from `first` on."""
        k, d = self.k, self.d
        with k.loop(0, count, d.rows_at_once) as i:
            rows = count if d.rows_at_once > 1 else 1
            cells = self.cells + i * d.pitch
            is_direct = d.row.adaptive or d.across or d.unrolled
            start = slot.along(d.levels[-1].axis, first + i).shifted(d.row, strip.first)
            terms = [cells] if is_direct else self._widened(cells, strip, rows, start)
            with k.loop(0, rows) as j:
                at = slot.along(d.levels[-1].axis, first + i + j)
                self._write([term + j * d.pitch for term in terms], strip, at)

    def _widened(self, cells: States, strip: Strip, rows: Int, start: Slot) -> list[States]:
        """Rows whose combination, at the start of each window, is that window."""
        k, d, row = self.k, self.d, self.d.row
        turn = tuning.TURN_VECTORS * d.lanes
        starts = (rows - 1) * d.pitch + (strip.stop - strip.first - 1) * row.stride * d.chunk

        def foresee(first: Int) -> None:
            if d.foresees:
                d.pooling.prefetch_results(k, start.offset + first, turn)

        if d.shifts:
            length = starts + d.chunk
            for first in slide(k, self.reducer, cells, self.spare[0], length, row.most, d.shifts):
                foresee(first)
            return self.spare[:1]
        passes = list(row_passes(row.most, self.reducer.idempotent))
        # Picking every few lanes is costly, so it is done once, not for each term.
        if row.stride > 1 and d.chunk < d.lanes and row.most > 2:
            passes.append(Pass(row.most, [0], []))
        tap, latest = row.dilation * d.chunk, cells
        for number, step in enumerate(passes):
            terms = [
                *(latest + i * tap for i in step.wide),
                *(cells + i * tap for i in step.single),
            ]
            if step is passes[-1]:
                break
            beyond = (row.most - step.taps) * tap + d.chunk
            length = starts + beyond
            least = (
                length
                if isinstance(length, int)
                else (d.pixels_out - 1) * row.stride * d.chunk + beyond
            )
            block, latest = min(least, turn), self.spare[number % 2]
            for i in overlapping(k, 0, length, block):
                if number == 0:
                    foresee(i)
                for piece in cover(block, d.lanes):
                    states = [term.read(i + piece.start, len(piece)) for term in terms]
                    latest.store(i + piece.start, self.reducer.reduce(states))
        return terms

    def _write(self, terms: Sequence[States], strip: Strip, slot: Slot) -> None:
        k, d, row = self.k, self.d, self.d.row
        count, step = strip.stop - strip.first, d.pixels_out
        for i in overlapping(k, 0, count, step):
            inside: Truth = not self.varies
            if self.varies and not row.adaptive and isinstance(i, Value):
                window = i + strip.first
                inside = (window >= row.leading) & (window <= row.count - row.trailing - step)
            for whole, applies in ((True, inside), (False, negated(inside))):
                if applies is not False:
                    with k.when(applies):
                        self._turn(terms, i, slot.shifted(row, strip.first + i), whole)

    def _turn(self, terms: Sequence[States], first: Int, slot: Slot, whole: bool) -> None:
        """Writes a few windows, which count as `whole` or get their counts from the tables."""
        d, row = self.d, self.d.row
        lanes = [(pixel, c) for pixel in range(d.pixels_out) for c in range(d.chunk)]
        adaptive = self._adaptive(terms[0], first) if row.adaptive and not d.across else []
        inner = replace(row, before=0, adaptive=False, shares=None)

        @functools.cache
        def unrolled(channel: int) -> list[State]:
            def cell(i: int) -> State:
                return terms[0].read((first * row.stride + i) * d.chunk + channel, d.lanes)

            return sliding(self.reducer, cell, d.pixels_out, row.most, row.stride, 1)

        def state_of(piece: range) -> State:
            if d.unrolled:
                return unrolled(piece.start % d.chunk)[piece.start // d.chunk]
            if d.packs_windows:
                return self._packed(terms[0], first + piece.start, len(piece))
            if d.across:
                vectors = [self._along_window(terms[0], first + pixel) for pixel in piece]
                return across_lanes(self.reducer, vectors)
            if adaptive:
                return tuple(assemble([part[lane] for lane in piece]) for part in adaptive)
            step = row.stride * d.chunk
            places = [Place(pixel * step + c) for pixel, c in lanes[piece.start : piece.stop]]
            return self.reducer.reduce([term.load(Place(first * step), places) for term in terms])

        pieces = cover(len(lanes), self.lanes)
        if d.unrolled:  # a few channels of all the windows, and then the next
            pieces.sort(key=lambda p: p.start % d.chunk // (d.lanes * narrowing(self.reducer)))
        for cells, state in packed(self.reducer, pieces, state_of):
            chosen = lanes[cells.start : cells.stop]
            real = declared = row.shares.window if row.shares else row.kernel
            if not whole:
                real = self._counts(self.real, first, chosen)
                if row.after < row.overhang or row.adaptive:
                    declared = self._counts(self.declared, first, chosen)
            slots = [Slot().shifted(inner, pixel).shifted(d.channel, c) for pixel, c in chosen]
            self.output.store(slot.counting(real, declared), slots, state)

    def _counts(self, table: Pointer, first: Int, lanes: Sequence[tuple[int, int]]) -> Int:
        row, pixels = self.d.row, [pixel for pixel, _ in lanes]
        if isinstance(first, int) and self.d.short_rows:
            windows = [first + pixel for pixel in pixels]
            counts = [row.cells(w)[1] if table is self.real else row.declared(w) for w in windows]
            return vector_of(self.k, counts, table.type)
        return gather(table + first, pixels[:1] if pixels[0] == pixels[-1] else pixels)

    def _along_window(self, cells: States, window: Int) -> State:
        """A vector whose lanes together hold the cells of a window of the tile."""
        k, row, lanes, reducer = self.k, self.d.row, self.lanes, self.reducer
        start, length = window * row.stride, row.kernel
        if row.adaptive and isinstance(window, int) and self.d.short_rows:
            start, length = row.cells(window)
        elif row.adaptive:
            start, length = (self.starts + window).load(), (self.real + window).load().to(I64)

        def vector(i: Int) -> list[State]:
            state = cells.read(start + i * lanes, lanes)
            return [self._shared(state, window, i * lanes, lanes) if row.shares else state]

        if row.shares and row.most <= tuning.TURN_VECTORS * lanes:
            return reducer.reduce([vector(i)[0] for i in range(math.ceil(row.most / lanes))])

        fits = isinstance(length, Value) and row.most <= lanes
        whole, rest = (0, length) if fits else (length // lanes, length % lanes)
        if isinstance(whole, int) and whole <= tuning.PASS_TERMS:
            states = [vector(i)[0] for i in range(whole)]
        else:
            states = fold(k, reducer, [lanes], whole, row.most // lanes, vector)
        if isinstance(rest, Value) or rest:
            lane = k.constant(range(lanes), reducer.identity[0][0].signed)
            states.append(reducer.only(lane < k.value(rest, lane.type), vector(whole)[0]))
        return reducer.reduce(states)

    def _packed(self, cells: States, first: Int, windows: int) -> State:
        taps = self.d.row.most
        runs = [cells.read((self.starts + (first + i)).load(), taps) for i in range(windows)]
        state = tuple(map(concatenate, zip(*runs, strict=True)))
        state = self._shared(state, first, 0, windows * taps)
        while (lanes := state[0].lanes) > windows:
            halves = (range(odd, lanes, 2) for odd in (0, 1))
            state = self.reducer.reduce([tuple(p.shuffle(h) for p in state) for h in halves])
        return state

    def _shared(self, state: State, window: Int, tap: Int, taps: int) -> State:
        """Some taps of a window, times their shares. Those past its end may hold anything."""
        shares = (self.shares + (window * self.d.shares + tap)).load(taps)
        state = self.reducer.repeated(state, shares)
        return self.reducer.only(shares > 0, state) if self.reducer.inexact and taps > 1 else state

    def _adaptive(self, cells: States, first: Int) -> list[list[tuple[Value, int]]]:
        """For each part of the state, the vector and lane of each channel of one turn's windows."""
        d = self.d
        # A pixel is read as a whole power of two of lanes, of which the last few are dropped.
        pieces = cover(d.chunk, d.lanes) if d.chunk > d.lanes else [range(ceil_power(d.chunk))]
        together = max(1, d.lanes // len(pieces[0])) if len(pieces) == 1 else 1
        picks: list[dict[tuple[int, int], tuple[Value, int]]] = [{} for _ in self.reducer.identity]
        for pixels in cover(d.pixels_out, min(together, 8)):
            if d.pairs_pixels:
                states = [self._paired(cells, first + pixels.start, len(pixels), len(pieces[0]))]
            else:
                states = self._side_by_side(cells, [first + pixel for pixel in pixels], pieces)
            for piece, state in zip(pieces, states, strict=True):
                for found, part in zip(picks, state, strict=True):
                    lanes = enumerate(itertools.product(pixels, piece))
                    found |= {cell: (part, lane) for lane, cell in lanes}
        return [
            [found[p, c] for p in range(d.pixels_out) for c in range(d.chunk)] for found in picks
        ]

    def _paired(self, cells: States, first: Int, windows: int, lanes: int) -> State:
        """So many lanes for each window. A pixel of which it has no share may hold anything."""
        reducer, taps = self.reducer, []
        starts = [cells + (self.starts + (first + i)).load() for i in range(windows)]
        both = (self.shares + 2 * first).load(2 * windows)
        for tap in range(2):
            pixels = [start.read(tap * self.d.chunk, lanes) for start in starts]
            shares = both.shuffle([2 * (lane // lanes) + tap for lane in range(windows * lanes)])
            state = reducer.repeated(tuple(map(concatenate, zip(*pixels, strict=True))), shares)
            taps.append(reducer.only(shares > 0, state) if tap and reducer.inexact else state)
        return reducer.combine(*taps)

    def _side_by_side(
        self, cells: States, windows: Sequence[Int], pieces: Sequence[range]
    ) -> list[State]:
        """For each piece of the channels, one vector with that piece of each adaptive window."""
        d, reducer = self.d, self.reducer
        starts = [cells + (self.starts + window).load() for window in windows]
        lasts = [(self.real + window).load().to(I64) - 1 for window in windows]

        def cell(
            window: Int, start: States, last: Value, piece: range, tap: Int, optional: bool
        ) -> State:
            at = minimum(last, tap) if optional else tap
            state = start.read(at * d.chunk + piece.start, len(piece))
            state = self._shared(state, window, tap, 1) if d.row.shares else state
            masks = optional and not reducer.idempotent
            return blank(reducer, last - tap, state) if masks else state

        def vectors(tap: Int, optional: bool = False) -> list[State]:
            spans = list(zip(windows, starts, lasts, strict=True))
            each = ([cell(*span, piece, tap, optional) for span in spans] for piece in pieces)
            return [tuple(map(concatenate, zip(*states, strict=True))) for states in each]

        # Windows have up to two cells more than the shortest possible one.
        shortest = maximum(d.row.parts.window // d.row.parts.cell, 1)
        lanes = [len(windows) * len(piece) for piece in pieces]
        common = fold(self.k, reducer, lanes, shortest, d.row.most, vectors)
        parts = zip(common, vectors(shortest, True), vectors(shortest + 1, True), strict=True)
        return [reducer.reduce(states) for states in parts]
