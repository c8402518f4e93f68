"""Vectors of neighbouring windows or channels, in loops over the taps. This fits any problem."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import cover, floor_power, rung
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping, segment, units
from poolwright.codegen.values import Int, times
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.steps import steps_of
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span, margins, unclipped, within
from poolwright.kernels.windows.folds import chains_are_long
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.taps import real_cells, reduced

HANDLES = {"borders", "footprint", "weights", "cell_weights", "shares", "scans", "filters"}


@dataclass(frozen=True)
class WindowLanes:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]  # the last is the row
    channel: Axis[Int]
    segments: Int
    lanes: int
    width: int  # channels at a time
    pixels: int  # interior windows at a time


def _shape(problem: ReduceProblem, target: Target) -> tuple[int, int, int]:
    """`lanes`, `width` and `pixels`."""
    (*_, row, channel), reducer = problem.with_channels, shared.sketch(problem, target)
    lanes = shared.register_lanes(reducer)
    # Several sums keep the adders busy. A scan has loops of its own for each vector.
    vectors = max(1, tuning.LIVE_VECTORS // shared.registers_for(reducer, lanes))
    most = lanes * (vectors if reducer.separable else 1)
    width = problem.block_of(channel.size, most, lanes)
    interior = row.count - row.leading - row.trailing
    wanted = 1 if row.adaptive else floor_power(most // width)
    pixels = rung(wanted if width == channel.size else 1, interior, 8 if problem.is_fleeting else 2)
    return lanes, width, pixels


def cost(problem: ReduceProblem, target: Target) -> float:
    s, (*outer, row, channel) = steps_of(problem, target), problem.with_channels
    lanes, width, pixels = _shape(problem, target)
    taps = math.prod(map(costs.mean_cells, [*outer, row]))
    passes = 1 if s.reducer.separable else s.reducer.core.passes(taps)

    def each(pixels: int) -> float:
        vectors, used = len(cover(pixels * width, lanes)), min(lanes, pixels * width)
        step = channel.source if width > 1 else row.stride * row.source
        load = s.load + costs.gather(
            target, used, step, s.itemsize, abs(row.source) <= tuning.NEAR or None
        )
        if pixels > 1 and width > 1 and width % lanes and row.stride * row.source != width * step:
            load += costs.pieced(used, width)
        tap = vectors * passes * (load + s.combine) + s.wait(vectors)
        tap += PRICES.loop / costs.mean_cells(row)
        finish = vectors * (s.finish if pixels > 1 or not row.clipped else s.edge)
        finish += ((channel if width > 1 else row).result != 1) * pixels * width * PRICES.lane
        return (PRICES.window + taps * tap + finish) / pixels

    share = costs.interior(row)
    each_window = share * each(pixels) + (1 - share) * each(1) + PRICES.row / row.count
    cycles = problem.outputs / channel.size * math.ceil(channel.size / width) * each_window + s.far
    rows = math.prod(axis.count for axis in outer) * max(1, row.count // tuning.ROW_SEGMENT)
    cycles *= tuning.SHARED_GAIN if rows < tuning.ENOUGH_UNITS else 1
    return max(0, cycles - problem.own_kernel)  # it serves all small images


def plan(problem: ReduceProblem, target: Target) -> Program:
    (*outer, row, channel), (lanes, width, pixels) = problem.with_channels, _shape(problem, target)
    near = abs(row.source) <= tuning.NEAR * channel.size and pixels > 1
    axes = (*(_baked(problem, axis) for axis in outer), _baked(problem, row, near))
    segments = max(1, row.count // tuning.ROW_SEGMENT)
    d = WindowLanes(
        pooling=problem.pooling(problem.bounds(axes, chains_are_long(axis.most for axis in axes))),
        axes=axes,
        channel=channel.baked(
            size=width == channel.size, strides=abs(channel.source) <= tuning.NEAR
        ),
        segments=Dynamic(segments),
        lanes=lanes,
        width=width,
        pixels=pixels,
    )
    count = segments * math.prod(axis.count for axis in outer)
    text, effort = f"{pixels} x {width} results at a time", max(1, problem.overlap)
    return shared.program(
        emit, d, problem, target, count, text, effort=effort * (8 if problem.inseparable else 1)
    )


def _baked(problem: ReduceProblem, axis: Axis[int], strides: bool = False) -> Axis[Int]:
    """Loops clip their own taps, so one kernel serves however far windows reach into padding."""
    if problem.is_fleeting and axis.overhang < axis.after and not axis.whole:
        axis = replace(axis, overhang=axis.after)
    return shared.looped(problem, axis, strides)


def emit(k: CpuKernel, d: WindowLanes, fast: bool) -> None:
    reducer, source, output = d.pooling.open(k, fast)
    *outer, row = d.axes

    def pool(windows: Sequence[Int], row: Axis[Int], pixels: int) -> None:
        pairs = list(itertools.product(range(pixels), range(d.width)))
        places = [Place().step(row, p * row.stride).step(d.channel, c) for p, c in pairs]
        slots = [
            Slot(times(p, row.result), times(p * row.stride, row.index)).shifted(d.channel, c)
            for p, c in pairs
        ]
        pieces = [slice(piece.start, piece.stop) for piece in cover(len(pairs), d.lanes)]
        levels, slot = real_cells([*outer, row], windows), slot_of([*outer, row], windows)
        for channel in overlapping(k, 0, d.channel.size, d.width):
            at, vectors = Place().along(d.channel, channel), [places[piece] for piece in pieces]
            for piece, state in zip(
                pieces, reduced(k, reducer, source, levels, at, vectors), strict=True
            ):
                output.store(slot.shifted(d.channel, channel), slots[piece], state)

    for *windows, part in units(k, [*(axis.count for axis in outer), d.segments]):
        whole = Span(*segment(part, d.segments, tuning.ROW_SEGMENT, row.count))
        inner = within(whole, *unclipped(row, *whole))
        inner = inner.only_if(inner.length >= d.pixels if d.pixels > 1 else False)
        if d.pixels > 1:
            with k.when(inner.length > 0):
                for first in overlapping(k, *inner, d.pixels):
                    pool([*windows, first], replace(row, inside=True), d.pixels)
        for side in margins(k, whole, inner):
            with k.loop(*side) as window:
                pool([*windows, window], row, 1)
