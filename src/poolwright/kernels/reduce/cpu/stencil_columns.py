"""Footprints and weights: columns of taps are reduced along a strip, then taken by each window.

The taps are in tables, so one kernel serves every footprint and all weights. Separable weights on
three axes or more first reduce the outermost into a plane of states.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.lanes import cover, floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, F32, I64
from poolwright.codegen.units import segment, stage, units
from poolwright.codegen.values import Int, Pointer, Value, minimum, select, times
from poolwright.core.dtypes import DType
from poolwright.kernels import costs
from poolwright.kernels.reduce import stencils
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.steps import steps_of
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.reduce.stencils import Stencil
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Bounds, State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis, tap_class
from poolwright.kernels.windows.borders import Span, margins, within
from poolwright.kernels.windows.folds import Accumulator
from poolwright.kernels.windows.operands import States, Workspace, array_bytes
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.problem import once
from poolwright.kernels.windows.taps import Source, padded_row

HANDLES = {"borders", "footprint", "weights", "cell_weights"}
_REGISTERS = 8  # that the sums of one turn take
_CHAIN = 48  # an inexact sum starts afresh after so many taps
_ROWS_BYTES = 192 << 10  # that a strip reads again for the next row
_COLUMNS_BYTES = 24 << 10
_BAND = 32
_MOST_BYTES = 8 << 20


@dataclass(frozen=True)
class Columns:
    """Tables of the columns of a `Stencil`, over so many of the outer `axes`."""

    axes: range
    count: Int
    entries: Int
    most: int  # no column has more entries
    taps: Any  # for each entry, its number on each axis
    weights: Any
    ends: Any  # for each column, of its entries
    parents: Any


@dataclass(frozen=True)
class Strips:
    pooling: Pooling
    light: Bounds | None  # for windows whose cells need no counting ...
    always_light: bool  # ... which may be all
    outer: tuple[Axis[Int], ...]
    row: Axis[Int]
    channel: Axis[Int]
    first_pass: Columns | None
    columns: Columns
    offsets: Any  # for each tap of the row that takes part, of its state among the columns
    weights: Any
    taps: Int
    most: int  # no row has more of those
    totals: Any  # the taps that take part in a whole window, and their weight
    strips: Int
    width: Int  # of a strip, in windows; the last may have up to twice as many
    pitch: Int  # states from one column to the next
    bands: Int
    band: Int
    plane: Int  # states that the first pass leaves
    pixels: int  # the most that a turn may take


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if reason := stencils.misfit(problem, target):
        return reason
    return (
        "a strip would be too large"
        if _scratch(_describe(problem, target), target) > _MOST_BYTES
        else None
    )


@once
def _describe(problem: ReduceProblem, target: Target) -> Strips:
    outer, row, channel = stencils.parted(problem)
    (first, stencil), shape = stencils.passes(problem), [axis.most for axis in (*outer, row)]
    last = range(len(outer))[-1 if first else 0 :]
    chains = [
        min(n, _CHAIN) + n // _CHAIN
        for n in (stencil.entries, len(stencil.row), first.entries if first else 0)
    ]
    full, light = stencils.bounds_of(problem, sum(chains) + len(stencil.columns))
    reducer = make_reducer(problem.reduction, light or full, target, True)

    cell_bytes = channel.size * reducer.state_bytes
    rows = math.prod(shape[:-1]) if first is None else shape[-2] + _BAND
    cells = min(
        _ROWS_BYTES // (rows * cell_bytes), _COLUMNS_BYTES // (len(stencil.columns) * cell_bytes)
    )
    width = max(1, max(cells, 8 * row.window.span, 256) // row.stride)
    strips = max(1, round(row.count / width))
    width = row.count // strips
    pitch = ((width + strips - 1) * row.stride + row.window.span) * channel.size
    pitch = (-(-pitch // 64) | 1) * 64  # so that columns do not contend for the same cache sets
    band = _BAND if first else 1
    kind = np.dtype("f8" if target.float64 and reducer.identity[0][0] != F32 else "f4")
    return Strips(
        pooling=problem.pooling(full, taps=False),
        light=light,
        always_light=light is not None and not stencils.counts_at_edges(problem, reducer),
        outer=tuple(axis.baked(taps=False) for axis in outer),
        row=row.baked(strides=abs(row.source) <= 4 * channel.size, taps=False),
        channel=channel.baked(size=True, strides=True),
        first_pass=None if first is None else _tables(first, range(last.start), kind),
        columns=_tables(stencil, last, kind),
        offsets=Table(
            np.array(
                [n * pitch + tap * row.dilation * channel.size for tap, n, _ in stencil.row],
                np.int64,
            )
        ),
        weights=Table(np.array([weight for *_, weight in stencil.row], kind)),
        taps=Dynamic(len(stencil.row)),
        most=_most(len(stencil.row)),
        totals=Table(np.array(stencils.totals(problem), float)),
        strips=Dynamic(strips),
        width=Dynamic(width),
        pitch=Dynamic(pitch),
        bands=Dynamic(-(-outer[-1].count // band)),
        band=band,
        plane=Dynamic(((band - 1) * outer[-1].stride + outer[-1].window.span) * pitch)
        if first
        else 0,
        pixels=min(256, floor_power(max(1, min(row.in_memory.size, row.count)))),
    )


def _most(taps: int) -> int:
    return _CHAIN if taps <= _CHAIN else tap_class(max(taps, 2**14 - 1))


def _tables(stencil: Stencil, axes: range, kind: DType) -> Columns:
    entries = [entry for column in stencil.columns for entry in column.taps]
    lengths = [len(column.taps) for column in stencil.columns]
    return Columns(
        axes=axes,
        count=Dynamic(len(lengths)) if lengths[1:] else 1,
        entries=Dynamic(len(entries)),
        most=_most(max(lengths)),
        taps=Table(np.array([numbers for numbers, _ in entries], np.int64)),
        weights=Table(np.array([weight for _, weight in entries], kind)),
        ends=Table(np.cumsum(lengths, dtype=np.int64)),
        parents=Table(
            np.array([-1 if c.parent is None else c.parent for c in stencil.columns], np.int64)
        ),
    )


def _scratch(d: Strips, target: Target) -> int:
    reducers = [
        make_reducer(d.pooling.reduction, b, target) for b in (d.pooling.bounds, d.light) if b
    ]
    lengths = d.columns.count * d.pitch, d.plane
    states = max(sum(shared.states_bytes(r, int(length)) for length in lengths) for r in reducers)
    entries = int(d.columns.entries + (d.first_pass.entries if d.first_pass else 0))
    return states + 12 * int(array_bytes(I64, entries + 1))


def cost(problem: ReduceProblem, target: Target) -> float:
    s, d, (_, row, channel) = (
        steps_of(problem, target),
        _describe(problem, target),
        stencils.parted(problem),
    )
    entries = int(d.columns.entries + (d.first_pass.entries if d.first_pass else 0))
    column = entries * (s.load + s.combine) + int(d.columns.count) * s.write
    window = int(d.taps) * (s.read + s.combine + costs.gather(target, s.lanes, row.stride, s.size))
    vectors = math.ceil(row.count * channel.size / s.lanes) * (
        row.stride * column + window + s.finish
    )
    if d.light is not None:  # the steps are those of states that count their cells
        vectors *= (
            make_reducer(problem.reduction, d.light, target, True).state_bytes
            / s.reducer.state_bytes
        )
    return (
        problem.outputs / row.count / channel.size * (vectors + PRICES.row + entries * PRICES.loop)
    )


def plan(problem: ReduceProblem, target: Target) -> Program:
    d = _describe(problem, target)
    reducers = [
        make_reducer(problem.reduction, b, target, True) for b in (d.pooling.bounds, d.light) if b
    ]
    hazards = functools.reduce(operator.or_, (reducer.hazards for reducer in reducers))
    count = math.prod(int(n) for n in (*(axis.count for axis in d.outer[:-1]), d.strips, d.bands))
    taps = int(d.columns.entries + d.taps + (d.first_pass.entries if d.first_pass else 0))
    cost = problem.outputs * reducers[-1].state_bytes * max(2, taps / 4)
    only = stage(emit, d, target, count, cost, _scratch(d, target), hazards)
    return Program(
        (only,), explanation=f"{int(d.columns.count)} columns; {taps} loads for a result"
    )


def emit(k: CpuKernel, d: Strips, fast: bool) -> None:
    row, down = d.row, d.outer[-1]
    for *outer, strip, band in units(
        k, [*(axis.count for axis in d.outer[:-1]), d.strips, d.bands]
    ):
        rows = Span(band * d.band, minimum((band + 1) * d.band, down.count))
        whole = Span(*segment(strip, d.strips, d.width, row.count))
        if d.light is None or d.always_light:
            _Strip(k, d, fast, d.light).pool(outer, rows, whole)
            continue
        # The ends are made long enough for vectors.
        ends = [
            max(number, min(d.pixels, 32)) if number and row.clipped else 0
            for number in (row.leading, row.trailing)
        ]
        inner = within(whole, ends[0], row.count - ends[1])
        for axis, (first, stop) in zip(d.outer, [*((w, w + 1) for w in outer), rows], strict=True):
            if axis.clipped:
                inner = inner.only_if(k.value(first, I64) >= axis.leading)
                inner = inner.only_if(k.value(stop, I64) <= axis.count - axis.trailing)
        with k.when(inner.length > 0):
            _Strip(k, d, fast, d.light).pool(outer, rows, inner)
        for side in margins(k, whole, inner):
            _Strip(k, d, fast, None).pool(outer, rows, side)


class _Strip:
    """Some windows of some rows. Unless it is `light`, their cells are counted."""

    def __init__(self, k: CpuKernel, d: Strips, fast: bool, light: Bounds | None) -> None:
        pooling = replace(d.pooling, bounds=light or d.pooling.bounds)
        self.k, self.d, self.light = k, d, light
        self.reducer, self.source, self.sink = pooling.open(k, fast)
        self.channels, self.lanes = int(d.channel.size), shared.register_lanes(self.reducer)
        vectors = max(1, _REGISTERS // shared.registers_for(self.reducer, self.lanes))
        self.pixels = min(d.pixels, floor_power(max(1, vectors * self.lanes // self.channels)))
        self.workspace = Workspace(k.scratch)
        self.columns = self.workspace.states(self.reducer, d.columns.count * d.pitch)
        self.plane = self.workspace.states(self.reducer, d.plane)

    def pool(self, outer: Sequence[Int], rows: Span, windows: Span) -> None:
        k, d, down = self.k, self.d, self.d.outer[-1]
        cells = self.cells = Span(d.row.start(windows.start), d.row.end(windows.stop - 1))
        source, at, axes, row, channel = self.source, Place(), d.outer, d.row, d.channel
        if d.first_pass is not None:
            top, first = down.start(rows.start), _Taps(self, d.first_pass, d.outer, outer)
            with k.loop(*within(Span(top, down.end(rows.stop - 1)), 0, down.size)) as y:
                first.reduce(
                    source, at.along(down, y), row, channel, self.plane + (y - top) * d.pitch
                )
            bare: dict[str, Any] = {"index": 0, "area": 0, "border": None}
            source, at = self.plane, Place(0 - top * d.pitch - cells.start * self.channels)
            axes = (*axes[:-1], replace(down, source=d.pitch, **bare))
            row, channel = (
                replace(row, source=self.channels, **bare),
                replace(channel, source=1, **bare),
            )
        with k.loop(*rows) as y:
            taps = _Taps(self, d.columns, axes, [*outer, y])
            taps.reduce(source, at, row, channel, self.columns)
            self._write(slot_of(d.outer, [*outer, y]), windows)

    def _write(self, line: Slot, windows: Span) -> None:
        k, d, row = self.k, self.d, self.d.row
        # Only whole windows look at these, and the state of any other has its own.
        count, weight = (
            (d.totals.load().to(I64), (d.totals + 1).load()) if self.light else (1, None)
        )
        line = Slot(
            line.offset,
            line.origin,
            (count,),
            (count,),
            weight if d.pooling.reduction.weighted else None,
        )
        for window, _, pixels in padded_row(
            k, replace(row, border=None), Place(), windows, self.pixels
        ):
            pairs = list(itertools.product(range(pixels), range(self.channels)))
            pieces = cover(len(pairs), self.lanes)
            places = [Place(pixel * row.stride * self.channels + c) for pixel, c in pairs]
            first = (row.start(window) - self.cells.start) * self.channels

            def load(
                tap: Int,
                first: Int = first,
                places: list[Place] = places,
                pieces: list[range] = pieces,
            ) -> list[State]:
                at = Place(first + (d.offsets + tap).load())
                return [self.columns.load(at, places[piece.start : piece.stop]) for piece in pieces]

            units = [self.reducer.unit(k, len(piece)) for piece in pieces]
            states = dict(
                zip(
                    pieces, self.added(units, Span(0, d.taps), d.most, d.weights, load), strict=True
                )
            )
            for lanes, state in shared.packed(self.reducer, pieces, states.__getitem__):
                steps = [
                    Slot(times(p, row.result), times(p * row.stride, row.index)).shifted(
                        d.channel, c
                    )
                    for p, c in pairs[lanes.start : lanes.stop]
                ]
                self.sink.store(line.shifted(row, window), steps, state)

    def added(
        self,
        first: Sequence[State],
        taps: Span,
        most: int,
        weights: Pointer,
        load: Callable[[Int], list[State]],
    ) -> list[State]:
        """`first`, and the states of some taps with their weights."""
        k, reducer = self.k, self.reducer
        totals = [Accumulator(reducer, state) for state in first]
        if reducer.inexact and most > _CHAIN:
            with k.loop(*taps, _CHAIN) as start:
                part, units = (
                    Span(start, minimum(start + _CHAIN, taps.stop)),
                    [reducer.unit(k, s[0].lanes) for s in first],
                )
                for total, state in zip(
                    totals, self.added(units, part, _CHAIN, weights, load), strict=True
                ):
                    total.add(state)
        else:
            with k.loop(*taps) as tap:
                weight = (weights + tap).load() if reducer.reduction.weighted else None
                for total, state in zip(totals, load(tap), strict=True):
                    total.add(state, weight)
        return [total.get() for total in totals]


class _Taps:
    """The entries of some columns that lie on cells for one row of windows, and where they lie."""

    def __init__(
        self, strip: _Strip, d: Columns, axes: Sequence[Axis[Int]], windows: Sequence[Int]
    ) -> None:
        self.strip, self.d, k, room = strip, d, strip.k, strip.workspace
        arrays = [room.array(I64, d.entries + 1) for _ in range(5)]
        self.weights, self.ends = room.array(d.weights.type, d.entries + 1), arrays.pop()
        kept, entry = k.variable(0), k.variable(0)
        with k.loop(0, d.count) as column:
            with k.loop(entry.get(), (d.ends + column).load()) as i:
                at, is_real = Place(), k.constant(True, BOOL)
                for n, number in enumerate(d.axes):
                    axis = axes[number]
                    cell = axis.start(windows[number], (d.taps + (i * len(d.axes) + n)).load())
                    at = at.along(axis, cell)
                    is_real &= (cell >= 0) & (cell < axis.size) if axis.clipped else True
                # Only what varies is kept.
                self.places = [
                    array if isinstance(part, Value) else None
                    for array, part in zip(arrays, at, strict=False)
                ]
                for array, part in zip(self.places, at, strict=False):
                    if array is not None:
                        (array + kept.get()).store(k.value(part, I64))
                (self.weights + kept.get()).store((d.weights + i).load())
                kept.set(kept.get() + is_real.to(I64))
            entry.set((d.ends + column).load())
            (self.ends + column).store(kept.get())

    def reduce(
        self, source: Source, at: Place, row: Axis[Int], channel: Axis[Int], into: States
    ) -> None:
        """Leaves each column's states for the strip's cells in a row of `into`."""
        strip, k, cells = self.strip, self.strip.k, self.strip.cells
        into += 0 - cells.start * strip.channels
        real = within(cells, 0, row.size) if row.clipped else cells
        for side in margins(k, cells, real) if row.clipped else ():
            with (
                k.loop(0, self.d.count) as column,
                k.loop(side.start * strip.channels, side.stop * strip.channels) as i,
            ):
                into.store(column * strip.d.pitch + i, strip.reducer.unit(k, 1))
        for cell, place, pixels in padded_row(k, row, at, real, strip.pixels):
            twin = self._twin(row, cell, real) if pixels == 1 else None
            with k.when(True if twin is None else twin.equals(cell)):
                lanes = [
                    Place().step(row, p).step(channel, c)
                    for p in range(pixels)
                    for c in range(strip.channels)
                ]
                self._turn(source, place, lanes, into + cell * strip.channels)
            if twin is not None:
                with k.when(twin.differs(cell)), k.loop(0, self.d.count) as column:
                    states = into + column * strip.d.pitch
                    states.store(
                        cell * strip.channels, states.read(twin * strip.channels, strip.channels)
                    )

    def _twin(self, row: Axis[Int], cell: Int, real: Span) -> Value | None:
        """A cell whose states are known, and the same as this one's in the border; or itself."""
        border, k, strip = row.border, self.strip.k, self.strip
        if border is None or strip.reducer.reduction.index is not None or strip.pixels == 1:
            return None
        inner = within(real, border.before, row.size - border.after)
        found, outside = row.find(k.value(cell, I64))
        if border.mode == "constant":
            follows = (
                (k.value(outside, I64) < 0)
                & (cell > real.start)
                & k.value(cell, I64).differs(inner.stop)
            )
            return select(follows, cell - 1, cell)
        twin = k.value(found + border.before, I64)
        is_known = (twin >= inner.start) & (twin < inner.stop) & (inner.length >= strip.pixels)
        return select(is_known, twin, cell)

    def _turn(self, source: Source, at: Place, lanes: Sequence[Place], into: States) -> None:
        strip, d, k = self.strip, self.d, self.strip.k
        pieces = cover(len(lanes), strip.lanes)

        def load(entry: Int) -> list[State]:
            parts = (0 if array is None else (array + entry).load() for array in self.places)
            here = at.plus(Place(*parts))
            return [source.load(here, lanes[piece.start : piece.stop]) for piece in pieces]

        totals = [Accumulator(strip.reducer, strip.reducer.unit(k, len(piece))) for piece in pieces]
        done = k.variable(0)
        with k.loop(0, d.count) as column:
            parent = (d.parents + column).load()
            # A column that adds to the last one finds its states in the registers.
            if isinstance(column, Value):
                with k.when(parent < 0):
                    for total, piece in zip(totals, pieces, strict=True):
                        total.set(strip.reducer.unit(k, len(piece)))
                with k.when((parent >= 0) & parent.differs(column - 1)):
                    for total, piece in zip(totals, pieces, strict=True):
                        total.set(into.read(parent * strip.d.pitch + piece.start, len(piece)))
            taps = Span(done.get(), (self.ends + column).load())
            states = strip.added(
                [total.get() for total in totals], taps, d.most, self.weights, load
            )
            for total, piece, state in zip(totals, pieces, states, strict=True):
                total.set(state)
                into.store(column * strip.d.pitch + piece.start, state)
            done.set(taps.stop)
