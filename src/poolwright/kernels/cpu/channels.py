"""Vectors along a carried axis, so that every lane has the same window. This fits any problem."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, maximum, minimum, select
from poolwright.kernels.access import Place, Slot, steps
from poolwright.kernels.axes import UNIT, Arranged, Axis
from poolwright.kernels.cpu import stage
from poolwright.kernels.cpu.frame import overlapping, segment, units
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.folds import chains_are_long, sliding
from poolwright.kernels.program import Program
from poolwright.kernels.reducers.base import State
from poolwright.kernels.taps import Tap, folded, inside_of, is_inside, slot_of, unrolled

_MOST_UNROLLED = 32  # taps
_LOADS_PER_TURN = 32  # of the interior loop
_SEGMENT_BYTES = 1 << 16  # of a row, in one unit of work
_ENOUGH_UNITS = 32
_CACHED_WINDOW_BYTES = 24 << 10
_LONGEST_BAKED = 4096  # channels


@dataclass(frozen=True)
class Channels:
    pooling: stage.Pooling
    outer: tuple[Axis, ...]
    row: Axis
    channel: Axis
    row_segments: Int
    row_length: Int  # of a segment, in windows
    channel_segments: Int
    segment_length: int  # in channels
    lanes: int
    width: int  # channels that the loop over taps carries at once
    tile: int  # neighbouring windows that the unrolled interior does at once; 0 for no such code
    tile_width: int


def misfit(problem: Arranged, target: Target) -> str | None:
    channel = problem.axes[-1]
    if not channel.carried or abs(channel.source) != 1:
        return "the innermost axis in memory is not a carried one"
    if 2 * channel.window.size < stage.register_lanes(stage.sketch(problem, target)):
        return "the channels fill less than half a vector"
    return None


def ragged(problem: Arranged, target: Target) -> str | None:
    channels, lanes = (
        problem.axes[-1].window.size,
        stage.register_lanes(stage.sketch(problem, target)),
    )
    return (
        "the channels fill their vectors badly"
        if channels % lanes and channels < 3 * lanes
        else None
    )


def drawback(problem: Arranged, target: Target) -> str | None:
    """Why tiles would do better."""
    *outer, _, channel = problem.with_channels
    if (
        channel.window.size < stage.register_lanes(stage.sketch(problem, target))
        and problem.taps > _MOST_UNROLLED
    ):
        return "the channels fill less than a vector"
    is_line = all(axis.carried for axis in outer)
    if max(axis.overlap for axis in problem.axes) > (12 if is_line else 3.5):
        return "the windows overlap too much"
    window_bytes = problem.taps * channel.window.size * problem.reduction.source.itemsize
    if not is_line and problem.overlap > (2 if window_bytes > _CACHED_WINDOW_BYTES else 16):
        return "the cells that windows share would not stay in the first-level cache"
    return None


def plan(problem: Arranged, target: Target) -> Program:
    reducer = stage.sketch(problem, target)
    rest = list(problem.axes)
    carried = [axis for axis in rest if axis.carried]
    channel = rest.pop(len(rest) - 1 - rest[::-1].index(carried[-1])) if carried else UNIT
    *outer, row = rest or [UNIT]
    size = channel.window.size

    lanes = stage.register_lanes(reducer) * stage.narrowing(reducer)
    registers = stage.registers_for(reducer, lanes)
    dense = abs(channel.source) == 1 and reducer.separable
    spare = min(16, target.registers * 3 // 4) - 4 * (len(reducer.identity) > 1)
    if size * registers <= (spare + 2) * lanes:  # one pass is worth the last registers
        spare += 2
    width = _even_width(size, lanes, spare // registers if dense else 1)

    regular = not any(axis.window.adaptive for axis in rest)
    interior = row.window.count - row.axis().leading - row.axis().trailing
    shares = row.window.dilation == 1 and row.window.kernel >= 2 * row.window.stride
    # Loops keep fewer lines of memory in use at once, which wins unless they are short or narrow.
    unrolls = problem.taps <= (_MOST_UNROLLED if shares or width < 4 * lanes else 9)
    tile = 0
    if dense and regular and unrolls and interior > 0:
        shares = row.window.dilation == 1 and row.window.kernel > row.window.stride
        tile = min(
            interior, 1 if not shares or registers > 2 else 4 if row.window.stride == 1 else 2
        )
    loads = max(1, tile) * problem.taps * registers
    tile_width = _even_width(
        size, lanes, max(64 // (lanes * reducer.source.size), _LOADS_PER_TURN // loads)
    )

    window_bytes = problem.taps / max(1, row.overlap) * size * problem.reduction.source.itemsize
    row_length = max(1, 8 * tile, int(_SEGMENT_BYTES / window_bytes))
    row_segments = max(1, row.window.count // row_length)
    rows = row_segments * math.prod(axis.window.count for axis in outer)
    segment_length = width if rows < _ENOUGH_UNITS and not tile else width * 16
    channel_segments = max(1, size // segment_length)
    baked = size <= _LONGEST_BAKED
    axes = (*(axis.axis() for axis in outer), row.axis(strides=baked and dense))
    description = Channels(
        stage.pooling_of(problem, problem.bounds(axes, chains_are_long(a.most for a in axes))),
        axes[:-1],
        axes[-1],
        channel.axis(size=baked and size > 1 and dense, strides=abs(channel.source) <= 4),
        Dynamic(row_segments),
        Dynamic(row_length),
        channel_segments if baked and dense else Dynamic(channel_segments),
        segment_length,
        lanes,
        width,
        tile,
        tile_width,
    )
    text = f"vectors of {min(lanes, size)} channels; " + (
        f"{tile} interior windows at a time, unrolled" if tile else "loops over the taps"
    )
    effort = max(1, problem.overlap / 3)
    return stage.program(
        emit, description, problem, target, rows * channel_segments, text, effort=effort
    )


def _even_width(size: int, lanes: int, most_vectors: int) -> int:
    """The width of a block, such that equal blocks cover `size` with the least overlap."""
    vectors = math.ceil(size / lanes)
    blocks = math.ceil(vectors / max(1, most_vectors))
    return min(size, math.ceil(vectors / blocks) * lanes)


def emit(k: CpuKernel, d: Channels, hasty: bool) -> None:
    counts = [*(axis.count for axis in d.outer), d.channel_segments, d.row_segments]
    for *outer, channel_segment, row_segment in units(k, counts):
        channels = segment(channel_segment, d.channel_segments, d.segment_length, d.channel.size)
        start, stop = segment(row_segment, d.row_segments, d.row_length, d.row.count)
        row = _Row(k, d, hasty, outer, channels)
        if not d.tile:
            with k.loop(start, stop) as window:
                row.any_window(window)
            continue
        first, last = maximum(start, d.row.leading), minimum(stop, d.row.count - d.row.trailing)
        last = select(
            (k.value(last - first, k.index) >= d.tile) & is_inside(row.reducer, d.outer, outer),
            last,
            -1,
        )
        cursor = k.variable(start)
        with k.forever():
            with k.when(cursor.get().equals(first) & (last > 0)):
                row.interior(first, last)
                cursor.set(last)
            k.leave_unless(cursor.get() < stop)
            row.any_window(cursor.get())
            cursor.set(cursor.get() + 1)


class _Row:
    """The windows along the row axis, at one place on all the others."""

    def __init__(
        self,
        k: CpuKernel,
        d: Channels,
        hasty: bool,
        outer: Sequence[Int],
        channels: tuple[Int, Int],
    ) -> None:
        self.k, self.d, self.outer, self.channels = k, d, outer, channels
        self.reducer, self.input, self.output = d.pooling.open(k, hasty)

    def any_window(self, window: Int) -> None:
        k, d, reducer = self.k, self.d, self.reducer
        axes, windows = [*d.outer, d.row], [*self.outer, window]
        slot = slot_of(axes, windows)
        for channel in overlapping(k, *self.channels, d.width):
            vectors = list(self._vectors(d.width))
            at = Place().along(d.channel, channel)
            if reducer.separable:
                widths = [len(places) for places, _ in vectors]
                states = folded(k, reducer, widths, axes, windows, at, partial(self._load, vectors))
            else:
                taps = unrolled(reducer, axes, windows, Place())
                states = [self._column(taps, places, at) for places, _ in vectors]
            for (_, slots), state in zip(vectors, states, strict=True):
                self.output.store(slot.shifted(d.channel, channel), slots, state)

    def interior(self, first: Int, last: Int) -> None:
        k, d, reducer = self.k, self.d, self.reducer
        axes = inside_of(reducer, d.outer)
        taps = unrolled(reducer, axes, self.outer, Place())
        slot = slot_of(axes, self.outer).counting(d.row.kernel, d.row.kernel)
        for window in overlapping(k, first, last, d.tile):
            for channel in overlapping(k, *self.channels, d.tile_width):
                at = Place().along(d.channel, channel).along(d.row, d.row.start(window))
                corner = slot.shifted(d.channel, channel).shifted(d.row, window)
                for places, slots in self._vectors(d.tile_width):
                    column = partial(self._interior_column, taps, places, at)
                    states = sliding(
                        reducer, column, d.tile, d.row.most, d.row.stride, d.row.dilation
                    )
                    for i, state in enumerate(states):
                        self.output.store(corner.shifted(replace(d.row, before=0), i), slots, state)

    def _vectors(self, width: int) -> Iterator[tuple[list[Place], list[Slot]]]:
        places, slots = steps(self.d.channel, width)
        for piece in cover(width, self.d.lanes):
            yield places[piece.start : piece.stop], slots[piece.start : piece.stop]

    def _load(self, vectors: Sequence[tuple[list[Place], list[Slot]]], at: Place) -> list[State]:
        return [self.input.load(at, places) for places, _ in vectors]

    def _column(self, taps: Sequence[Tap], places: Sequence[Place], at: Place) -> State:
        return self.reducer.reduce([tap.load(self.reducer, self.input, places, at) for tap in taps])

    def _interior_column(
        self, taps: Sequence[Tap], places: Sequence[Place], at: Place, cell: int
    ) -> State:
        return self._column(taps, places, at.along(self.d.row, cell))
