"""Quantiles by comparison networks, with a window in each lane and sorting shared down a column.

The steps of `reduce.sorting` are unrolled for a small window. Otherwise they are a table, and the
code holds each shape of network once. Padding, absent cells and NaN also take the table's way.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import ceil_power, floor_power, gather
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping, units
from poolwright.codegen.values import (
    Int,
    Pointer,
    Truth,
    Value,
    dot,
    maximum,
    minimum,
    negated,
    select,
)
from poolwright.core.strides import dense_strides
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.ranks import keys
from poolwright.kernels.reduce.cpu.ranks.keys import Keys, may_lack
from poolwright.kernels.reduce.cpu.ranks.patch import Patch
from poolwright.kernels.reduce.cpu.ranks.steps import Listing, Player, code_length, cycles, listing
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.reduce.sorting import Column, instructions, taps_of
from poolwright.kernels.statistics.quantile import ranks_of
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.operands import Workspace
from poolwright.kernels.windows.places import Place, steps
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "footprint", "scans"}


@dataclass(frozen=True)
class Layout:
    """`column` runs along `outer[0]`, and its cells count lines of the patch, then its cells."""

    outer: tuple[Axis[int], ...]
    row: Axis[int]
    channel: Axis[int]
    lanes: int
    column: Column
    unrolled: bool
    lines: tuple[int, ...]
    apart: tuple[int, ...]
    width: int  # the most windows of the row in a patch

    @property
    def pitch(self) -> int:
        cells = (self.width - 1) * self.row.stride + self.row.window.span
        return ((cells * self.channel.size // self.lanes + 2) | 1) * self.lanes


@dataclass(frozen=True)
class SortedTiles:
    pooling: Pooling
    patch: Patch
    pitches: tuple[int, ...]  # from a cell of the column to its offset in the patch
    length: int  # of the patch
    taps: int
    height: int
    width: Int
    segments: Int
    unrolled: Column | None
    listing: Listing


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if problem.taps > tuning.NETWORK_TAPS or (layout := _layout(problem, target)) is None:
        return "the window is too large for a network"
    room = Keys.bytes(shared.sketch(problem, target), math.prod(layout.lines) * layout.pitch)
    return "the windows lie too far apart" if room > 8 * target.caches.second else None


def _axes(problem: ReduceProblem, lanes: int) -> tuple[list[int], int, int]:
    """The places in `_padded(problem)` of the outer axes, the row and the channel."""
    axes, none = _padded(problem), len(problem.axes)
    *outer, row, channel = range(none + (not axes[none - 1].carried or none == 1))
    r, c = axes[row], axes[channel]
    dense = r.stride == 1 and (r.source, r.result) == (c.size * c.source, c.size * c.result)
    if c.size >= lanes * (4 if dense and not problem.is_line else 1):
        outer, row, channel = [*outer, row], channel, none
    elif c.size > 1 and not dense:
        outer, channel = [*outer, channel], none
    down = max([none + 1, *outer], key=lambda i: axes[i].overlap * (axes[i].count > 1) + i / 1e9)
    down = down if axes[down].overlap > 1 and axes[down].count > 1 else none + 1
    return [down, *(i for i in outer if i != down)], row, channel


def _padded(problem: ReduceProblem) -> tuple[Axis[int], ...]:
    return (*problem.axes, UNIT, UNIT)


@once
def _layout(problem: ReduceProblem, target: Target) -> Layout | None:
    reducer, axes = shared.sketch(problem, target), _padded(problem)
    lanes, ranks = shared.register_lanes(reducer), ranks_of(reducer)
    order, *others = _axes(problem, lanes)
    (down, *outer), (row, channel) = [axes[i] for i in order], [axes[i] for i in others]
    lanes = min(lanes, floor_power(row.count * channel.size))
    apart = math.gcd(down.stride, down.dilation)
    numbers = taps_of(problem, [*order, others[0]])
    taps = tuple((y * down.dilation // apart, *rest) for y, *rest in numbers)
    wanted = ranks.point.among(len(taps))
    if may_lack(reducer) and ranks.point.blends:
        wanted = range(wanted.start, min(wanted.start + 2, len(taps)))
    # The code that picks every few cells out of a line is long, and longest for narrow cells.
    picking = 8 * min(row.stride, 8) // ranks.key.size if row.stride > 1 else 0
    is_small = len(taps) <= tuning.MOST_TAPS and len(taps) * picking <= tuning.NETWORK_WORK // 3
    windows = (
        min(ceil_power(down.most), tuning.LIVE_VECTORS) if is_small else tuning.NETWORK_WINDOWS
    )
    windows = min(windows, floor_power(down.count))
    column = _cheapest(Column(taps, down.stride // apart, windows, 1, wanted), is_small, picking)
    if column is None:
        return None
    lines = (taps[-1][0] + (windows - 1) * column.stride + 1, *(axis.most for axis in outer))
    room = tuning.near_bytes(target, 0.5) // ranks.key.size
    cells = max(room // (math.prod(lines) * row.stride), tuning.PATCH_VECTORS * lanes)
    width = -(-cells // (lanes * channel.size)) * lanes
    spacing = (apart, *(axis.dilation for axis in outer))
    return Layout((down, *outer), row, channel, lanes, column, is_small, lines, spacing, width)


@functools.lru_cache(maxsize=64)
def _cheapest(column: Column, unrolled: bool, picking: int) -> Column | None:
    def fits(column: Column) -> bool:
        shapes = {step.shape for step in column.steps}
        loads = sum(shape.a for shape in shapes if not shape.b)
        return sum(map(code_length, shapes)) + loads * picking <= tuning.NETWORK_WORK

    longest = min(column.windows, column.taps[-1][0] // column.stride + 1)
    runs = [replace(column, run=1 << i) for i in range(longest.bit_length())][-2:]
    return min(filter(fits, runs), key=lambda each: _cycles(each, unrolled), default=None)


@functools.lru_cache(maxsize=64)
def _cycles(column: Column, unrolled: bool) -> float:
    """For one vector of windows."""
    shapes = [step.shape for step in column.steps]
    work = sum(map(instructions, shapes)) * 0.3 if unrolled else sum(map(cycles, shapes))
    return work / column.windows


def cost(problem: ReduceProblem, target: Target) -> float:
    layout = _layout(problem, target)
    assert layout is not None
    column, lanes, row, channel = layout.column, layout.lanes, layout.row, layout.channel
    size, along = problem.reduction.source.itemsize, row if channel.size == 1 else channel
    loads = sum(len(step.cells) for step in column.steps) / column.windows
    copies = math.prod(layout.lines) / column.windows * row.stride
    vector = _cycles(column, layout.unrolled) * (1 + (size == 8) / 3 + problem.reduction.skips / 3)
    vector += loads * costs.gather(target, lanes, row.stride, size, baked=True)
    vector += copies * (2 + costs.gather(target, lanes, along.source, size))
    vector += (along.result != 1) * lanes
    windows = row.count * channel.size
    return (
        problem.outputs / windows * (math.ceil(windows / lanes) * vector + 30 * copies / row.stride)
    )


def plan(problem: ReduceProblem, target: Target) -> Program:
    layout, reducer = _layout(problem, target), shared.sketch(problem, target)
    assert layout is not None
    column, lanes, row, channel = layout.column, layout.lanes, layout.row, layout.channel
    patch = Patch(
        tuple(axis.baked() for axis in layout.outer),
        layout.lines,
        layout.apart,
        row.baked(strides=abs(row.source) <= tuning.NEAR * channel.size),
        layout.pitch,
        lanes,
        channel.baked(size=True, strides=True),
    )
    pitches = [step * layout.pitch for step in dense_strides(layout.lines)]
    pitches.append(row.dilation * channel.size)
    segments = -(-row.count // layout.width)
    width = min(-(-row.count // (segments * lanes)) * lanes, layout.width, row.count)
    exact = replace(column, ranks=ranks_of(reducer).point.among(len(column.taps)))
    streams = layout.outer[0].stride == 1 < column.windows and shared.is_far(problem, target)
    d = SortedTiles(
        problem.pooling(problem.bounds(), streams, taps=False),
        patch,
        tuple(pitches),
        math.prod(layout.lines) * layout.pitch,
        len(column.taps),
        column.windows,
        Dynamic(width),
        Dynamic(-(-row.count // width)),
        exact if layout.unrolled else None,
        listing(column, tuple(pitches), lanes),
    )
    down, *outer = (axis.count for axis in layout.outer)
    count = -(-down // d.height) * math.prod(outer) * int(d.segments)
    text = f"{d.height} x {lanes} windows at a time, in runs of {column.run}"
    room = Keys.bytes(reducer, d.length) + Keys.bytes(reducer, int(d.listing.length))
    return keys.program(emit, d, target, count, text, room, cost(problem, target))


def emit(k: CpuKernel, d: SortedTiles, fast: bool) -> None:
    tile, (down, *outer), row = _Tile(k, d), d.patch.outer, d.patch.row
    bands = (down.count + (d.height - 1)) // d.height
    pooled = [axis.count for axis in outer]
    for *windows, band, part in units(k, [*pooled, bands, d.segments]):
        start = minimum(part * d.width, row.count - d.width)
        top = minimum(band * d.height, down.count - d.height)
        tile.pool([top, *windows], Span(start, start + d.width))


class _Tile:
    def __init__(self, k: CpuKernel, d: SortedTiles) -> None:
        self.k, self.d, workspace = k, d, Workspace(k.scratch)
        self.reducer, self.source, self.output = d.pooling.open(k, fast=False)
        self.staged = Keys(workspace, self.reducer, d.length)
        self.player = Player(k, d.listing, self.reducer, workspace, d.taps, d.patch.lanes)

    def pool(self, windows: Sequence[Int], span: Span) -> None:
        k, d, patch, row = self.k, self.d, self.d.patch, self.d.patch.row
        channels, lanes = int(patch.channel.size), patch.lanes
        starts = [axis.start(window) for axis, window in zip(patch.outer, windows, strict=True)]
        # The first cell that is in memory gets an aligned place.
        origin = row.start(span.start)
        skew = (origin - maximum(origin, row.border.before if row.border else 0)) * channels
        skew &= lanes - 1

        def stage(part: Span, with_flaws: bool) -> Truth:
            cells = Span(row.start(part.start), row.end(part.stop - 1))
            states = patch.states(k, self.reducer, self.source, starts, cells, with_flaws)
            placed = ((offset + (skew - origin * channels), state) for offset, state in states)
            return self.staged.fill(k, placed, lanes, with_flaws)

        flawed = stage(span, False)
        for i, (axis, window) in enumerate(zip(patch.outer, windows, strict=True)):
            if axis.clipped:
                stop = window + (1 if i else d.height)
                flawed |= (window < axis.leading) | (stop > axis.count - axis.trailing)
        sound = Span(row.leading, row.count - row.trailing) if row.clipped else span
        if flawed is not False:
            reach = -(-lanes // channels)
            left = Span(
                span.start, select(flawed, span.stop, minimum(sound.start + reach, span.stop))
            )
            right = Span(maximum(sound.stop - reach, left.stop), span.stop)
            with k.loop(0, 1 + row.clipped) as side:
                part = Span(*(select(side < 1, a, b) for a, b in zip(left, right, strict=True)))
                with k.when((flawed | row.clipped) & (part.length > 0)):
                    stage(part, True)

        corner = dot(windows, [axis.result for axis in patch.outer]) + span.start * row.result
        ahead = Place().step(patch.outer[0], patch.lines[0])  # the lines that the next band adds
        for axis, start in zip([*patch.outer, row], [*starts, origin], strict=True):
            ahead = ahead.along(replace(axis, inside=True), start)
        low, high = ((end - span.start) * channels for end in sound)
        for first in overlapping(k, 0, span.length * channels, lanes):
            careful = flawed | (first < low) | (first + lanes > high) if row.clipped else flawed
            for line in range(d.height if d.pooling.prefetches else 0):
                d.pooling.prefetch(
                    k, ahead.step(patch.outer[0], line).step(patch.along, first), 1, 0
                )
            self._vector(corner + first * patch.along.result, skew + first * row.stride, careful)

    def _vector(self, result: Int, offset: Int, careful: Truth) -> None:
        k, d, patch = self.k, self.d, self.d.patch
        lanes = [lane * patch.row.stride for lane in range(patch.lanes)]

        def finish(window: Int, ranked: Sequence[Value], lost: State = ()) -> None:
            at, slots = result + window * patch.outer[0].result, steps(patch.along, patch.lanes)[1]
            keys.finish(self.reducer, self.output, at, slots, ranked, d.taps, lost)

        def load(array: Pointer, cell: Int) -> Value:
            return gather(array + offset + cell, lanes)

        if d.unrolled is None:
            self.player.play(self.staged, load, careful, finish)
            return
        with k.when(negated(careful)):
            ranked = d.unrolled.unrolled(lambda cell: load(self.staged.keys, dot(cell, d.pitches)))
            for window, found in enumerate(ranked):
                finish(window, found)
        if careful is not False:
            with k.when(careful):
                self.player.play(self.staged, load, True, finish)
