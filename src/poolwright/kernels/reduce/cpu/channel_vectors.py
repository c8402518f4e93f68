"""Vectors along a carried axis, so that every lane has the same window. This fits any problem."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import cover
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping, segment, units
from poolwright.codegen.values import Int, ceil_div, select
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.steps import steps_of
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.borders import inside_of, is_inside, unclipped
from poolwright.kernels.windows.folds import (
    ONE_CHAIN,
    Accumulator,
    Level,
    chains_are_long,
    each,
    sliding,
)
from poolwright.kernels.windows.operands import States, Workspace
from poolwright.kernels.windows.places import Place, Slot, slot_of, steps
from poolwright.kernels.windows.problem import once
from poolwright.kernels.windows.taps import Tap, real_cells, reduced, unrolled, unrolled_rows

HANDLES = {"borders", "cell_weights"}


@dataclass(frozen=True)
class Channels:
    pooling: Pooling
    outer: tuple[Axis[Int], ...]
    down: Axis[Int]
    row: Axis[Int]
    channel: Axis[Int]
    bands: Int
    band: Int  # windows down, in a unit of work
    row_segments: Int
    row_length: Int  # of a segment, in windows
    channel_segments: Int
    segment_length: int  # in channels
    lanes: int
    width: int  # channels that the loop over taps carries at once
    tile: int  # neighbouring windows that the unrolled interior does at once; 0 for no such code
    rows: int  # of such tiles that it does at once
    tile_width: int
    streamed: int  # the axis, from the end, whose taps are read in several streams; 0 for none
    by_channels: bool  # the units of one segment of channels follow one another


@once
def _shape(problem: ReduceProblem, target: Target) -> tuple[list[Axis[int]], int, int, int, int]:
    """The axes, ending in down, row and channel. Then `lanes`, `width`, `rows` and `tile`."""
    reducer, rest = shared.sketch(problem, target), list(problem.axes)
    carried = [i for i, axis in enumerate(rest) if axis.carried]
    channel = rest.pop(carried[-1]) if carried else UNIT
    *_, down, row = rest = [UNIT, UNIT][len(rest) :] + rest
    lanes = shared.register_lanes(reducer) * shared.narrowing(reducer)
    registers = shared.registers_for(reducer, lanes)
    dense = abs(channel.source) == 1 and reducer.separable
    spare = tuning.spare_registers(target) - 4 * (len(reducer.identity) > 1)
    if channel.size * registers <= (spare + 2) * lanes:  # one pass is worth the last registers
        spare += 2
    width = _even_width(problem, channel.size, lanes, spare // registers if dense else 1)
    # Loops keep fewer lines of memory in use at once, which wins unless they are short or narrow.
    shares = row.dilation == 1 and row.kernel >= 2 * row.stride
    is_narrow = width < tuning.TURN_VECTORS * lanes
    unrolls = problem.taps <= (tuning.MOST_TAPS if shares or is_narrow else tuning.FEW_TAPS)
    unrolls &= (
        shares or not shared.is_remote(problem, target) or width < tuning.LIVE_VECTORS * lanes
    )
    unrolls &= dense and not any(axis.adaptive for axis in rest)
    return [*rest, channel], lanes, width, *(_tile(down, row, registers) if unrolls else (1, 0))


@once
def _streamed(problem: ReduceProblem, target: Target) -> int:
    """Memory delivers a large window fastest as a few streams of whole pixels."""
    (*axes, channel), lanes, width, _, tile = _shape(problem, target)
    reducer, number = shared.sketch(problem, target), -2 if axes[-2].most >= 4 else -1
    is_far = problem.source_bytes > target.caches.second // 2
    if tile or not (is_far and reducer.separable and abs(channel.source) == 1):
        return 0
    turns = problem.taps // axes[number].most * math.ceil(axes[number].most / tuning.STREAMS)
    is_large = axes[number].most >= 4 and channel.size > width >= tuning.TURN_VECTORS * lanes
    return number if is_large and (turns <= ONE_CHAIN or not reducer.inexact) else 0


def cost(problem: ReduceProblem, target: Target) -> float:
    s, ((*axes, channel), lanes, width, rows, tile) = (
        steps_of(problem, target),
        _shape(problem, target),
    )
    (down, row), size, used = axes[-2:], channel.size, min(channel.size, s.lanes)
    vectors = sum(math.ceil(len(piece) / s.lanes) for piece in cover(width, lanes))
    blocks, pixel_bytes = math.ceil(size / width), size * s.itemsize
    load = s.load + costs.gather(target, used, channel.source, s.itemsize)
    finish = s.finish + (channel.result != 1) * used * PRICES.lane
    finish += (size > lanes and pixel_bytes % target.vector_bytes > 0) * PRICES.store / 2
    loads = math.prod(map(costs.mean_cells, axes)) if s.reducer.separable else problem.taps
    window = PRICES.window + vectors * (loads * (load + s.combine) + finish)
    window += s.reducer.separable * loads * (PRICES.loop / costs.mean_cells(row) + s.wait(vectors))
    if tile:
        share = costs.interior(row) if s.reducer.idempotent else costs.interior(*axes)
        (columns, along), (cells, above) = costs.slid(row, tile), costs.slid(down, rows)
        layers = problem.taps / row.most / down.most
        combines = columns * (above + cells * (layers - 1)) + along
        load += (s.parts > 1) * s.parts * PRICES.spill
        unrolled = vectors * (columns * cells * layers * load + combines * s.combine + finish)
        window += share * (unrolled - window)
        loads += share * (columns * cells * layers - loads)
    if _streamed(problem, target):
        window += vectors * loads / tuning.STREAMS * (s.read + s.write)
        return problem.outputs / size * blocks * window
    # A window that outgrows the nearest cache is read from the next, and from afar in pieces.
    touched = problem.taps * max(
        tuning.CACHE_LINE, size * min(tuning.CACHE_LINE, abs(channel.source) * s.itemsize)
    )
    lines = (touched > tuning.near_bytes(target, 3 / 4)) * loads * pixel_bytes / tuning.CACHE_LINE
    lines *= 1 - 0.5 / max(1, problem.overlap)  # the first reading of a line is foreseen
    window = blocks * window + lines * PRICES.near_line + PRICES.row / row.count
    return problem.outputs / size * window + s.far * (
        blocks > 1 and touched > tuning.unit_bytes(target)
    )


def part_width(problem: ReduceProblem, target: Target) -> int:
    """The fewest channels to give a thread: whole vectors, and a whole line of memory."""
    *_, channel = _shape(problem, target)[0]
    line = tuning.CACHE_LINE // problem.reduction.source.itemsize
    return min(channel.size, max(_shape(problem, target)[1], line))


def plan(problem: ReduceProblem, target: Target, by_channels: bool = False) -> Program:
    """`by_channels` gives the same bits, from units that each have `part_width` channels."""
    (*outer, down, row, channel), lanes, width, rows, tile = _shape(problem, target)
    reducer, size = shared.sketch(problem, target), channel.size
    registers = shared.registers_for(reducer, lanes)
    dense = abs(channel.source) == 1 and reducer.separable
    band = tuning.BAND if rows > 1 else 1
    bands = max(1, down.count // band)
    loads = rows * max(1, tile) * problem.taps * registers
    tile_width = _even_width(
        problem,
        size,
        lanes,
        max(tuning.CACHE_LINE // (lanes * reducer.source.size), tuning.TURN_WORK // loads),
    )

    window_bytes = problem.taps / max(1, row.overlap) * size * problem.reduction.source.itemsize
    row_length = max(1, 8 * tile, int(tuning.unit_bytes(target) / window_bytes))
    row_segments = max(1, row.count // row_length)
    parts = row_segments * bands * math.prod(axis.count for axis in outer)
    segment_length = width if parts < tuning.ENOUGH_UNITS and not tile else width * 16
    if streamed := _streamed(problem, target):
        # Long runs matter more than many units.
        run = max(tuning.PAGE_BYTES // 2 // reducer.source.size, size * parts // tuning.STREAMS)
        segment_length = width * min(16, math.ceil(run / width))
    if by_channels:
        segment_length = part_width(problem, target)
        width, tile_width = min(width, segment_length), min(tile_width, segment_length)
    channel_segments = max(1, size // segment_length)
    baked = problem.bakes_channels(size)
    bake = partial(shared.looped, problem) if reducer.separable and not tile else Axis.baked
    axes = (*map(bake, [*outer, down]), bake(row, strides=baked and dense))
    description = Channels(
        problem.pooling(problem.bounds(axes, chains_are_long(a.most for a in axes))),
        axes[:-2],
        axes[-2],
        axes[-1],
        channel.baked(
            size=baked and size > 1 and dense, strides=abs(channel.source) <= tuning.NEAR
        ),
        Dynamic(bands),
        band,
        Dynamic(row_segments),
        Dynamic(row_length),
        channel_segments if baked and dense else Dynamic(channel_segments),
        segment_length,
        lanes,
        width,
        tile,
        rows,
        tile_width,
        streamed,
        by_channels,
    )
    text = f"vectors of {min(lanes, size)} channels; " + (
        f"{rows} x {tile} interior windows at a time, unrolled" if tile else "loops over the taps"
    )
    effort = max(1, problem.overlap / 3)
    scratch = partial(shared.states_bytes, length=_totals(description))
    count = parts * channel_segments
    program = shared.program(emit, description, problem, target, count, text, scratch, effort)
    if problem.is_global and not by_channels:
        return replace(program, divided=partial(plan, problem, target, True))
    return program


def _totals(d: Channels) -> int:
    """The states that wait in workspace: a longest segment's, with overlapping vectors apart."""
    blocks = math.ceil(2 * d.segment_length / d.width)
    return blocks * len(cover(d.width, d.lanes)) * d.lanes if d.streamed else 0


def _tile(down: Axis[int], row: Axis[int], registers: int) -> tuple[int, int]:
    """How many interior windows, down and along, share their loads without spilling."""

    def shares(axis: Axis[int]) -> bool:
        return axis.dilation == 1 and axis.kernel > axis.stride and registers <= 2

    interior = row.count - row.leading - row.trailing
    if interior <= 0:
        return 1, 0
    rows = 2 if shares(down) and down.count >= tuning.BAND else 1
    is_wide = row.stride == 1 and rows * registers <= 2
    return rows, min(interior, 1 if not shares(row) else 4 if is_wide else 2)


def _even_width(problem: ReduceProblem, size: int, lanes: int, most_vectors: int) -> int:
    """The width of a block, such that equal blocks cover `size` with the least overlap."""
    vectors = math.ceil(size / lanes)
    blocks = math.ceil(vectors / max(1, most_vectors))
    return problem.block_of(size, math.ceil(vectors / blocks) * lanes, lanes)


def emit(k: CpuKernel, d: Channels, fast: bool) -> None:
    counts = [*(axis.count for axis in d.outer), d.bands, d.row_segments]
    counts.insert(turn := 0 if d.by_channels else len(counts) - 1, d.channel_segments)
    for unit in units(k, counts):
        channel_segment = unit.pop(turn)
        *outer, band, row_segment = unit
        channels = segment(channel_segment, d.channel_segments, d.segment_length, d.channel.size)
        top, bottom = segment(band, d.bands, d.band, d.down.count)
        start, stop = segment(row_segment, d.row_segments, d.row_length, d.row.count)
        plane = _Plane(k, d, fast, outer, channels)
        if not d.tile:
            with k.loop(top, bottom) as row, k.loop(start, stop) as window:
                plane.any_window(row, window)
            continue
        (down,) = inside_of(plane.reducer, [d.down])
        high, low = unclipped(down, top, bottom) if down.inside else (top, bottom)
        first, last = unclipped(d.row, start, stop)
        fits = (k.value(last - first, k.index) >= d.tile) & (low - high >= d.rows)
        fits &= is_inside(plane.reducer, d.outer, outer)
        with k.when(fits):
            for row in overlapping(k, high, low, d.rows):
                plane.interior(row, first, last)
        with k.loop(top, bottom) as row:
            done = select(fits & (row >= high) & (row < low), last - first, 0)
            with k.loop(start, stop - done) as window:
                plane.any_window(row, select(window < first, window, window + done))


class _Plane:
    """The windows on the last two axes, at one place on all the others."""

    def __init__(
        self,
        k: CpuKernel,
        d: Channels,
        fast: bool,
        outer: Sequence[Int],
        channels: tuple[Int, Int],
    ) -> None:
        self.k, self.d, self.outer, self.channels = k, d, outer, channels
        self.reducer, self.input, self.output = d.pooling.open(k, fast)

    def any_window(self, row: Int, window: Int) -> None:
        k, d, reducer = self.k, self.d, self.reducer
        axes, windows = [*d.outer, d.down, d.row], [*self.outer, row, window]
        slot = slot_of(axes, windows)
        vectors = list(self._vectors(d.width))
        if d.streamed:
            self._stream(real_cells(axes, windows))
        for channel, totals in self._blocks():
            at = Place().along(d.channel, channel)
            if d.streamed:
                states = [kept.read(0, lanes) for kept, lanes in totals]
            elif reducer.separable:
                levels, lanes = real_cells(axes, windows), [places for places, _ in vectors]
                states = reduced(k, reducer, self.input, levels, at, lanes)
            else:
                taps = unrolled(reducer, axes, windows, Place())
                states = [self._column(taps, places, at) for places, _ in vectors]
            for (_, slots), state in zip(vectors, states, strict=True):
                self.output.store(slot.shifted(d.channel, channel), slots, state)

    def _blocks(self) -> Iterator[tuple[Int, list[tuple[States, int]]]]:
        """Loops over blocks of channels, giving the first, and each vector's room and lanes."""
        d, pieces = self.d, cover(self.d.width, self.d.lanes)
        totals, slot = (
            Workspace(self.k.scratch).states(self.reducer, _totals(d)),
            self.k.variable(0),
        )
        for channel in overlapping(self.k, *self.channels, d.width):
            yield (
                channel,
                [(totals + (slot.get() + i * d.lanes), len(p)) for i, p in enumerate(pieces)],
            )
            slot.set(slot.get() + len(pieces) * d.lanes)

    def _stream(self, levels: list[Level[Place]]) -> None:
        """Leaves a window's states in workspace."""
        k, d, reducer = self.k, self.d, self.reducer
        for _, totals in self._blocks():
            for kept, lanes in totals:
                kept.store(0, reducer.unit(k, lanes))
        streams = levels.pop(d.streamed)
        apart = ceil_div(streams.turns, tuning.STREAMS)
        with k.loop(0, apart) as first:
            for at in each(k, levels, Place()):
                for channel, totals in self._blocks():
                    sums = [Accumulator(reducer, reducer.unit(k, lanes)) for _, lanes in totals]
                    with k.loop(first, streams.turns, apart) as tap:
                        cell = streams.moved(at.along(d.channel, channel), tap)
                        for total, (places, _) in zip(sums, self._vectors(d.width), strict=True):
                            total.add(self.input.load(cell, places))
                    for total, (kept, lanes) in zip(sums, totals, strict=True):
                        kept.store(0, reducer.combine(kept.read(0, lanes), total.get()))

    def interior(self, row: Int, first: Int, last: Int) -> None:
        """Does windows `first` to `last` of some rows, in tiles that share their loads."""
        k, d, reducer = self.k, self.d, self.reducer
        *axes, down = inside_of(reducer, [*d.outer, d.down])
        layers = unrolled_rows(reducer, [*axes, down], [*self.outer, row], d.rows)
        slot = slot_of(axes, self.outer).counting(d.row.kernel, d.row.kernel)
        for window in overlapping(k, first, last, d.tile):
            for channel in overlapping(k, *self.channels, d.tile_width):
                at = (
                    Place()
                    .along(d.channel, channel)
                    .along(replace(d.row, inside=True), d.row.start(window))
                )
                corner = slot.shifted(d.channel, channel).shifted(d.row, window)
                for places, slots in self._vectors(d.tile_width):
                    for i, states in enumerate(self._tile_states(layers, places, at)):
                        for j, state in enumerate(states):
                            place = corner.along(down, row + i).shifted(replace(d.row, before=0), j)
                            self.output.store(place, slots, state)

    def _tile_states(
        self, layers: Sequence[Sequence[Tap]], places: Sequence[Place], at: Place
    ) -> Iterator[list[State]]:
        """The states of each row of a tile."""
        d, reducer = self.d, self.reducer

        @cache
        def columns(cell: int) -> list[State]:
            def layer(i: int) -> State:
                return self._column(layers[i], places, at.step(d.row, cell))

            return sliding(reducer, layer, d.rows, d.down.most, d.down.stride, 1)

        def windows(row: int) -> list[State]:
            along = d.tile, d.row.most, d.row.stride, d.row.dilation
            return sliding(reducer, lambda cell: columns(cell)[row], *along)

        return map(windows, range(d.rows))

    def _vectors(self, width: int) -> Iterator[tuple[list[Place], list[Slot]]]:
        places, slots = steps(self.d.channel, width)
        for piece in cover(width, self.d.lanes):
            yield places[piece.start : piece.stop], slots[piece.start : piece.stop]

    def _column(self, taps: Sequence[Tap], places: Sequence[Place], at: Place) -> State:
        return self.reducer.reduce([tap.load(self.reducer, self.input, places, at) for tap in taps])
