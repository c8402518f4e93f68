"""The loops: a strip's rows become states, those become columns, and those become results."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover, floor_power
from poolwright.codegen.types import I64
from poolwright.codegen.units import overlapping, segment, units
from poolwright.codegen.values import Int, Value, maximum, select, times
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.stencil_columns import terms
from poolwright.kernels.reduce.cpu.stencil_columns.edges import Edges
from poolwright.kernels.reduce.cpu.stencil_columns.terms import Runs, Spot
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.statistics.reducer import Bounds, Reducer, State
from poolwright.kernels.windows.axis import Axis, nearest
from poolwright.kernels.windows.borders import Span, blank, margins, within
from poolwright.kernels.windows.folds import fold
from poolwright.kernels.windows.operands import States, Workspace
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.taps import padded_row


@dataclass(frozen=True)
class Planes:
    """What the axes outside the last two leave: a plane for each tap, or one for them all."""

    count: Int
    depth: Int  # the taps that each one adds up
    most: int  # of those
    taps: Any  # for each, its number on each axis
    weights: Any
    size: Int  # in states


@dataclass(frozen=True)
class Strips:
    pooling: Pooling
    light: Bounds | None  # for windows whose cells need no counting ...
    always_light: bool  # ... which may be all
    outer: tuple[Axis[Int], ...]
    row: Axis[Int]
    channel: Axis[Int]
    totals: Any  # the taps that take part in a whole window, and their weight
    edges: Edges | None  # the same for any window
    planes: Planes
    columns: Int  # none, if windows take their cells from the planes
    parents: Any  # of each column, or -1
    down: tuple[Runs, ...]  # what each column adds to its parent
    rows: int  # whose columns are made together
    along: tuple[Runs, ...]  # the columns that a window takes
    step: int  # between the terms of a run of those
    pitch: Int  # states from one row or column to the next
    strips: Int
    width: Int  # of a strip, in windows
    bands: Int
    band: Int
    pixels: int  # the most that a turn may take
    ahead: Int  # from the cells that are read to those that are prefetched


def turn(reducer: Reducer) -> int:
    """How many states fill the registers of one turn."""
    lanes = shared.register_lanes(reducer)
    return lanes * floor_power(max(1, tuning.LIVE_VECTORS // shared.registers_for(reducer, lanes)))


def emit(k: CpuKernel, d: Strips, fast: bool) -> None:
    row, (*far, down) = d.row, d.outer
    for *outer, band, strip in units(k, [*(axis.count for axis in far), d.bands, d.strips]):
        rows = Span(*segment(band, d.bands, d.band, down.count))
        whole = Span(*segment(strip, d.strips, d.width, row.count))
        if d.light is None or d.always_light:
            _Strip(k, d, fast, d.light, d.rows).pool(outer, rows, whole)
            continue
        # The ends are made long enough for vectors.
        left, right = (
            max(number, min(d.pixels, tuning.LONG_RUN)) if number and row.clipped else 0
            for number in (row.leading, row.trailing)
        )
        inner = within(whole, left, row.count - right)
        middle = within(rows, down.leading, down.count - down.trailing) if down.clipped else rows
        middle = middle.only_if((middle.length >= d.rows) & (k.value(inner.length, I64) > 0))
        for axis, window in zip(far, outer, strict=True):
            if axis.clipped:
                window = k.value(window, I64)
                middle = middle.only_if(window >= axis.leading)
                middle = middle.only_if(window < axis.count - axis.trailing)
        with k.when(middle.length > 0):
            _Strip(k, d, fast, d.light, d.rows).pool(outer, middle, inner)
        for lines, windows in _frame(k, rows, whole, middle, inner):
            _Strip(k, d, fast, None, 1).pool(outer, lines, windows)


def _last_cell(axis: Axis[Int], window: Int) -> Int:
    """The one that the window before has not read. It need not exist."""
    return axis.end(window) - 1 - (axis.border.before if axis.border else 0)


def _frame(
    k: CpuKernel, rows: Span, windows: Span, middle: Span, inner: Span
) -> Iterator[tuple[Span, Span]]:
    """Loops over the rectangles that surround the `inner` windows of the `middle` rows."""
    edges = rows.start, middle.start, middle.stop, rows.stop
    with k.loop(0, 3) as i:
        lines = Span(*(select(i < 1, a, select(i < 2, b, c)) for a, b, c in (edges[:3], edges[1:])))
        with k.when(lines.length > 0):
            for side in margins(k, windows, inner.only_if(k.value(i, I64).equals(1))):
                yield lines, side


class _Strip:
    """Some windows of some rows. Unless it is `light`, their cells are counted."""

    def __init__(
        self, k: CpuKernel, d: Strips, fast: bool, light: Bounds | None, rows: int
    ) -> None:
        pooling = replace(d.pooling, bounds=light or d.pooling.bounds)
        self.k, self.d, self.light, self.rows = k, d, light, rows
        self.reducer, self.source, self.sink = pooling.open(k, fast)
        self.channels, self.lanes = int(d.channel.size), shared.register_lanes(self.reducer)
        self.pixels = min(d.pixels, floor_power(max(1, turn(self.reducer) // self.channels)))
        workspace = Workspace(k.scratch)
        self.planes = workspace.states(self.reducer, d.planes.count * d.planes.size)
        self.columns = workspace.states(self.reducer, d.rows * d.columns * d.pitch)

    def pool(self, outer: Sequence[Int], rows: Span, windows: Span) -> None:
        k, d, down = self.k, self.d, self.d.outer[-1]
        cells = Span(d.row.start(windows.start), d.row.end(windows.stop - 1))
        top = down.start(rows.start)
        ready = k.variable(k.value(top, I64))
        for y in overlapping(k, *rows, self.rows):
            with k.loop(maximum(ready.get(), down.start(y)), down.end(y + self.rows - 1)) as line:
                self._widen(outer, line, cells, self.planes + (line - top) * d.pitch)
            ready.set(k.value(down.end(y + self.rows - 1), I64))
            columns = self.planes + (down.start(y) - top) * d.pitch
            if d.down:
                self._reduce_columns(columns, cells.length * self.channels)
                columns = self.columns
            with k.loop(0, self.rows) as i:
                own = columns + (i * d.columns * d.pitch - cells.start * self.channels)
                first = Place()
                for axis, window in zip(d.outer, [*outer, y + i], strict=True):
                    first = first.step(axis, _last_cell(axis, window))
                self._write(own, first, [*outer, y + i], windows)

    def _widen(self, outer: Sequence[Int], line: Int, cells: Span, into: States) -> None:
        """Leaves the states of one row of cells in each plane. Padding becomes the identity."""
        k, d, reducer, down = self.k, self.d, self.reducer, self.d.outer[-1]
        real = within(cells, 0, d.row.size) if d.row.clipped else cells
        if down.clipped:
            real = real.only_if((line >= 0) & (line < down.size))
        start, stop, end = ((cell - cells.start) * self.channels for cell in (*real, cells.stop))
        with k.loop(0, d.planes.count) as plane:
            states = into + plane * d.planes.size
            # The last turn of the columns runs past the end.
            for gap in [Span(0, start)] * d.row.clipped + [Span(stop, end + turn(reducer))]:
                with k.loop(*gap, self.lanes) as i:
                    states.store(i, reducer.unit(k, self.lanes))
            for cell, at, pixels in padded_row(
                k, d.row, Place().along(down, line), real, self.pixels
            ):
                lanes = [
                    Place().step(d.row, pixel).step(d.channel, channel)
                    for pixel in range(pixels)
                    for channel in range(self.channels)
                ]
                pieces = cover(len(lanes), self.lanes)

                term = functools.partial(
                    self._load, outer, plane, at, [lanes[p.start : p.stop] for p in pieces]
                )
                widths = [len(piece) for piece in pieces]
                totals = fold(k, reducer, widths, d.planes.depth, d.planes.most, term)
                for piece, state in zip(pieces, totals, strict=True):
                    states.store((cell - cells.start) * self.channels + piece.start, state)

    def _load(
        self, outer: Sequence[Int], plane: Int, at: Place, pieces: list[list[Place]], tap: Int
    ) -> list[State]:
        """The states of some cells of a row, for one of the taps that a plane adds up."""
        k, d, reducer, far = self.k, self.d, self.reducer, self.d.outer[:-1]
        outside: Int = 0
        for n, (axis, window) in enumerate(zip(far, outer, strict=True)):
            number = (d.planes.taps + ((plane + tap) * len(far) + n)).load()
            cell = axis.start(window, number)
            cell, beyond = nearest(cell, axis.size - 1, axis.clipped, axis.clipped)
            at, outside = at.along(axis, cell), outside | beyond
        states = [blank(reducer, outside, self.source.load(at, lanes)) for lanes in pieces]
        if d.planes.weights is None:
            return states
        weight = (d.planes.weights + tap).load()
        return [reducer.add_weighted(reducer.unit(k, s[0].lanes), s, weight) for s in states]

    def _reduce_columns(self, planes: States, length: Int) -> None:
        k, d, reducer = self.k, self.d, self.reducer
        width = min(turn(reducer) // self.rows, self.pixels * self.channels)
        pieces = cover(floor_power(max(self.lanes, width)), self.lanes)
        spots = [Spot(i, piece) for i in range(self.rows) for piece in pieces]
        with k.loop(0, length, pieces[-1].stop) as element:

            def load(offset: Int, spot: Spot) -> State:
                line = planes + (element + offset) + spot.steps * (d.outer[-1].stride * d.pitch)
                return line.read(spot.lanes.start, len(spot.lanes))

            def place(column: Int, spot: Spot) -> Int:
                return (spot.steps * d.columns + column) * d.pitch + element + spot.lanes.start

            totals = terms.empty(k, reducer, spots)
            with k.loop(0, d.columns) as column:
                # A column that adds to the last one finds its states in the registers.
                if isinstance(column, Value):
                    parent = (d.parents + column).load()
                    with k.when(parent < 0):
                        for spot, total in totals.items():
                            total.set(reducer.unit(k, len(spot.lanes)))
                    with k.when((parent >= 0) & parent.differs(column - 1)):
                        for spot, total in totals.items():
                            total.set(self.columns.read(place(parent, spot), len(spot.lanes)))
                terms.add(k, reducer, totals, d.down, column, load)
                for spot, total in totals.items():
                    self.columns.store(place(column, spot), total.get())

    def _write(self, columns: States, first: Place, outer: Sequence[Int], windows: Span) -> None:
        k, d, row, line = self.k, self.d, self.d.row, slot_of(self.d.outer, outer)
        # Only whole windows look at these, and the state of any other has its own.
        count, weight = (
            (d.totals.load().to(I64), (d.totals + 1).load()) if self.light else (1, None)
        )
        weight = weight if d.pooling.reduction.weighted else None
        line = Slot(line.offset, line.origin, (count,), (count,), weight)
        for window, _, pixels in padded_row(
            k, replace(row, border=None), Place(), windows, self.pixels
        ):
            pairs = list(itertools.product(range(pixels), range(self.channels)))
            places = [Place(pixel * row.stride * self.channels + c) for pixel, c in pairs]
            spots = {}
            if pixels > 1:
                # Here the wait for memory is hidden behind arithmetic.
                ahead = first.step(row, _last_cell(row, window))
                d.pooling.prefetch(k, ahead, len(pairs) * row.stride, d.ahead)
                if d.pooling.prefetches:
                    below = line.shifted(row, window).shifted(d.outer[-1], 1)
                    d.pooling.prefetch_results(k, below.offset, len(pairs))
            for piece in cover(len(pairs), self.lanes):
                steps, start = divmod(piece.start, d.step) if d.step else (0, piece.start)
                spots[piece] = Spot(steps, range(start, start + len(piece)))

            load = functools.partial(
                self._take, columns + row.start(window) * self.channels, places
            )
            totals = terms.empty(k, self.reducer, list(spots.values()))
            terms.add(k, self.reducer, totals, d.along, 0, load)
            states = {piece: totals[spot].get() for piece, spot in spots.items()}
            for lanes, state in shared.packed(self.reducer, list(spots), states.__getitem__):
                slots = [
                    Slot(times(p, row.result), times(p * row.stride, row.index)).shifted(
                        d.channel, c
                    )
                    for p, c in pairs[lanes.start : lanes.stop]
                ]
                at = line.shifted(row, window)
                if d.edges is not None:
                    on = [pixel for pixel, _ in pairs[lanes.start : lanes.stop]]
                    own = d.edges.totals([*d.outer, row], [*outer, window], on)
                    at = (
                        replace(at, weight=own)
                        if weight is not None
                        else Slot(at.offset).counting(own, own)
                    )
                self.sink.store(at, slots, state)

    def _take(self, columns: States, places: list[Place], offset: Int, spot: Spot) -> State:
        at = Place(offset + spot.steps * self.d.step)
        return columns.load(at, places[spot.lanes.start : spot.lanes.stop])
