"""Long windows on one axis, at a cost that does not grow with them.

Each lane walks a line, or a stretch of one. A band of neighbouring windows has a core of cells in
common. Running combinations go backward from it and forward, and each window joins one of each.
The cores are themselves sliding windows, over the totals of earlier bands, and are found the same
way. Nothing is subtracted, so a NaN or a huge value touches only its own windows.
"""

import functools
import math

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64
from poolwright.codegen.units import overlapping, segment, units
from poolwright.codegen.values import Int, ceil_div, is_number, minimum
from poolwright.kernels import costs
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.running_lines.lanes import Lanes, Running, Vectors
from poolwright.kernels.reduce.cpu.running_lines.sizing import Lines, describe
from poolwright.kernels.reduce.cpu.steps import steps_of
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.operands import States, Workspace
from poolwright.kernels.windows.places import Place, slot_of

HANDLES = {"borders", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    row = problem.rows_last[-1]
    if sum(not axis.carried for axis in problem.axes) != 1:
        return "it is for one pooled axis"
    if row.adaptive or row.dilation > 1 or row.kernel < 3 * row.stride or row.count == 1:
        return "the windows share few cells"
    return problem.inseparable


def cost(problem: ReduceProblem, target: Target) -> float:
    s, d, row = steps_of(problem, target), describe(problem, target), problem.rows_last[-1]
    width = d.chunk * d.stretches
    adjacent = d.stretches == 1 and is_number(d.channel.source, 1)
    moving = 0 if adjacent else min(width, s.lanes) * PRICES.lane / d.tile
    cell = s.load + moving + s.combine
    step = 2 * row.stride * cell + s.combine + s.write + s.read + s.finish + moving
    starting = PRICES.loop * (s.parts - 1) ** 2 if d.unrolls else 2 * PRICES.row
    step += (starting + d.spare * cell + d.totals / d.group * s.read) / d.band
    step += (1 - costs.interior(row)) * (not adjacent) * width * PRICES.index
    stretch = row.count / int(d.segments) / d.stretches
    vectors = problem.outputs / width * math.ceil(width / s.lanes)
    # Lines that are read a few channels at a time come from memory piece by piece.
    waiting = s.far * (1 + 8 * (adjacent and int(d.chunks) > 1))
    return vectors * (step + row.kernel / stretch * cell) + waiting


def plan(problem: ReduceProblem, target: Target) -> Program:
    d = describe(problem, target)
    count = math.prod(int(n) for n in (*(axis.count for axis in d.carried), d.segments, d.chunks))
    text = f"bands of {d.band} windows, in {d.stretches} stretches x {d.chunk} lines at a time"
    return shared.program(emit, d, problem, target, count, text, d.scratch_bytes, effort=3)


def emit(k: CpuKernel, d: Lines, fast: bool) -> None:
    reducer, source, output = d.pooling.open(k, fast)
    workspace, vectors = Workspace(k.scratch), len(d.pieces) * d.lanes
    suffixes, totals = (workspace.states(reducer, n * vectors) for n in (d.band, d.ring))
    for *outer, part, chunk in units(k, [*(a.count for a in d.carried), d.segments, d.chunks]):
        first, stop = segment(part, d.segments, d.length, d.row.count)
        count, at = ceil_div(stop - first, d.stretches), Place()
        starts = [0, *(minimum(i * count, stop - first - count) for i in range(1, d.stretches))]
        for axis, cell in zip(d.carried, outer, strict=True):
            at = at.step(axis, cell)
        for line in overlapping(k, *segment(chunk, d.chunks, d.chunk, d.channel.size), d.chunk):
            slot = slot_of(d.carried, outer).shifted(d.channel, line)
            lanes = Lanes(k, d, reducer, source, output, at.step(d.channel, line), slot, starts)
            _walk(lanes, first, count, suffixes, totals)


def _walk(lanes: Lanes, first: Int, count: Int, suffixes: States, totals: States) -> None:
    """`totals` is a ring, with what entered in each of the bands that make up the next core."""
    k, d, row = lanes.k, lanes.d, lanes.d.row
    cells, bands, ring = d.band * row.stride, ceil_div(count, d.band), d.ring - 1
    if d.totals:
        with k.loop(0, d.totals) as i:
            lanes.keep(totals, i, lanes.total(row.start(first) + (i + 1) * cells + d.spare, cells))
    with k.loop(0, bands, d.group) as group:
        if d.totals > 1:
            after = group + d.group
            common = lanes.fold(d.totals - d.group, lambda i: lanes.kept(totals, after + i & ring))
            later = Running(lanes.reducer, common)
            with k.loop(0, d.group) as i:
                index = after - 1 - i & ring
                lanes.keep(totals, index, later.add(lanes.kept(totals, index)))
        recent = Running(lanes.reducer, lanes.unit)
        with k.loop(group, minimum(group + d.group, bands)) as band:
            window = first + band * d.band
            core = [lanes.total(row.start(window) + cells, d.spare)] if d.spare else []
            core += [lanes.kept(totals, band & ring), recent.get()] if d.totals else []
            _backward(lanes, window, functools.reduce(lanes.joined, core or [lanes.unit]), suffixes)
            entered = _forward(lanes, window, minimum(count - band * d.band, d.band), suffixes)
            if d.totals:
                lanes.keep(totals, band + d.totals & ring, entered)
                recent.add(entered)


def _backward(lanes: Lanes, first: Int, core: Vectors, suffixes: States) -> None:
    """Leaves for each window of a band what it has of the cells that were there before the band."""
    band, stride, start = lanes.d.band, lanes.d.row.stride, lanes.d.row.start(first)
    for row, tile in lanes.ways(start, start + band * stride):
        later = Running(lanes.reducer, core)
        for back in lanes.tiles(band, tile):
            i = band - tile - back
            if lanes.d.totals:
                lanes.prefetch(row, start + (band + back) * stride)
            for j, states in reversed([*enumerate(lanes.steps(row, start + i * stride, tile))]):
                lanes.keep(suffixes, i + j, later.add(states))


def _forward(lanes: Lanes, first: Int, count: Int, suffixes: States) -> Vectors:
    """Writes `count` windows, and gives the total of the cells that entered with them."""
    d, stride, entered = lanes.d, lanes.d.row.stride, Running(lanes.reducer, lanes.unit)
    start, reduction = d.row.end(first) - stride, d.pooling.reduction
    # Unless the state counts cells, a window that starts in the padding needs its own tally.
    tallies = reduction.count_include_pad or (lanes.reducer.counts_cells and not reduction.counts)
    whole = lanes.k.value(count, I64).equals(d.band)
    for row, tile in lanes.ways(
        d.row.start(first) if tallies else start, start + d.band * stride, whole
    ):
        for i in lanes.tiles(count, tile):
            lanes.prefetch(row, start + (i + d.band) * stride)
            steps = enumerate(lanes.steps(row, start + i * stride, tile))
            windows = [lanes.joined(lanes.kept(suffixes, i + j), entered.add(s)) for j, s in steps]
            lanes.write(row, first + i, windows)
    return entered.get()
