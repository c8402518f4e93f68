"""Footprints and weights: columns of taps are reduced along a strip, then taken by each window.

Each cell of a strip becomes a state once, borders included, so the loops that add terms see only
aligned rows that are in the cache. Separable weights add up their outer axes on the way there.
"""

import functools
import math
import operator

import numpy as np

from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32
from poolwright.codegen.units import stage
from poolwright.core.window import AxisWindow
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce import stencils
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.stencil_columns import edges, terms
from poolwright.kernels.reduce.cpu.stencil_columns.strips import Planes, Strips, emit, turn
from poolwright.kernels.reduce.cpu.steps import steps_of
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Reducer
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import STRIDES, UNIT, Axis, tap_class
from poolwright.kernels.windows.folds import chain
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "footprint", "weights", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if reason := stencils.misfit(problem, target):
        return reason
    fits = _scratch(_describe(problem, target)[0], target) <= tuning.MOST_WORKSPACE
    return None if fits else "a strip would be too large"


def cost(problem: ReduceProblem, target: Target) -> float:
    (d, loads), (_, row, channel) = _describe(problem, target), _parted(problem)
    s, reducer = steps_of(problem, target), _reducers(d, target, True)[-1]
    # The steps are those of states that count their cells.
    share, length = reducer.state_bytes / s.reducer.state_bytes, row.count * channel.size
    apart = row.most * costs.gather(target, s.lanes, row.stride, s.size)
    vector = loads * (s.read + s.combine) + row.stride * (s.load + s.write) + apart + s.finish
    lines = (2 + int(d.columns) + int(d.planes.count) * int(d.planes.depth)) * PRICES.row
    return problem.outputs / length * (math.ceil(length / s.lanes) * vector * share + lines)


def plan(problem: ReduceProblem, target: Target) -> Program:
    d, loads = _describe(problem, target)
    reducers = _reducers(d, target, True)
    hazards = functools.reduce(operator.or_, (reducer.hazards for reducer in reducers))
    count = math.prod(int(n) for n in (*(axis.count for axis in d.outer[:-1]), d.strips, d.bands))
    effort = problem.outputs * reducers[-1].state_bytes * max(2, loads / 4)
    only = stage(emit, d, target, count, effort, _scratch(d, target), hazards)
    return Program((only,), explanation=f"{int(d.columns)} columns; {loads:.0f} loads for a result")


def _parted(problem: ReduceProblem) -> tuple[list[Axis[int]], Axis[int], Axis[int]]:
    """Channels that were a row of their own would cost a plane for each tap of another axis."""
    *outer, row, channel = problem.with_channels
    sizes = range(min(channel.size, tuning.STRIP_CHANNELS), tuning.PIXEL_CHANNELS, -1)
    chunk = next((size for size in sizes if channel.size % size == 0), 0)
    is_low = math.prod(axis.most for axis in outer) <= (1 if chunk == channel.size else tuning.NEAR)
    if is_low or not chunk or abs(channel.source) != 1:
        return stencils.parted(problem)
    steps = {name: getattr(channel, name) * chunk for name in STRIDES}
    chunks = [channel.but(AxisWindow(n, n), **steps) for n in [channel.size // chunk] if n > 1]
    return [*chunks, *outer], row, channel.but(AxisWindow(chunk, chunk))


def _reducers(d: Strips, target: Target, fast: bool) -> list[Reducer]:
    bounds = filter(None, (d.pooling.bounds, d.light))
    return [make_reducer(d.pooling.reduction, each, target, fast) for each in bounds]


def _scratch(d: Strips, target: Target) -> int:
    lengths = d.planes.count * d.planes.size, d.rows * d.columns * d.pitch
    reducers = _reducers(d, target, False) + _reducers(d, target, True)
    return max(sum(shared.states_bytes(r, int(n)) for n in lengths) for r in reducers)


@once
def _describe(problem: ReduceProblem, target: Target) -> tuple[Strips, float]:
    """With the vectors of states that are loaded for one of results."""
    outer, _, _ = _parted(problem)
    found = _over(problem, outer, target)
    if problem.factors is not None and found[0].band < outer[-1].window.span < outer[-1].count:
        # Few windows would share the rows of a plane, so each adds up its own.
        found = min(found, _over(problem, [*outer, UNIT], target), key=lambda each: each[1])
    return found


def _over(problem: ReduceProblem, outer: list[Axis[int]], target: Target) -> tuple[Strips, float]:
    (_, row, channel), down = _parted(problem), outer[-1]
    first, stencil = stencils.passes(problem, [*outer, row], apart=True)
    far_taps = sorted({taps[:-1] for column in stencil.columns for taps, _ in column.taps})
    added = dict(first.columns[0].taps) if first else dict.fromkeys(far_taps, 1.0)
    planes, depth = len(far_taps), len(added) // len(far_taps)
    chains = (min(n, terms.CHAIN) + n // 40 + 8 for n in (stencil.entries, len(stencil.row)))
    full, light = stencils.bounds_of(problem, sum(chains) + chain(depth) + len(stencil.columns))
    reducer = make_reducer(problem.reduction, light or full, target, True)
    kind = np.dtype("f4" if reducer.identity[0][0] == F32 else "f8")
    lanes = shared.register_lanes(reducer)
    pixels = min(tuning.BAKED_ROW, floor_power(max(1, min(row.in_memory.size, row.count))))
    always_light, ends = light is not None and not stencils.counts_at_edges(problem, reducer), None
    reduction = problem.reduction
    if light and not always_light and reduction.index is None:
        entry = kind if reduction.weighted else np.dtype("i4")
        ends = edges.tabled(problem, [*outer, row], min(pixels, turn(reducer)), entry)
        always_light = ends is not None
    widest = reducer if always_light else make_reducer(reduction, full, target)

    # Low windows wait for memory, which is quicker in long runs.
    run_bytes = tuning.PAGE_BYTES * (2 if down.window.span <= tuning.FEW_TAPS else 1)
    for reach in tuning.STRIP_WINDOWS:
        cells = run_bytes * reach / tuning.STRIP_WINDOWS[0] / (channel.size * reducer.state_bytes)
        strips, width, length = _cut(row, max(cells, reach * row.window.span), pixels)
        # An odd number of cache lines, so that rows do not contend for the same sets.
        pitch = (-(-(length * channel.size + 2 * turn(reducer)) // 64) | 1) * 64
        lines = tuning.tile_bytes(target) / 2 / (planes * pitch * reducer.state_bytes)
        bands, band, height = _cut(down, max(lines, reach * (down.window.span - 1)), 1)
        if planes * height * pitch * widest.state_bytes <= tuning.USUAL_WORKSPACE:
            break

    columns = [
        {(far_taps.index(t[:-1]) * height + t[-1] * down.dilation) * pitch: w for t, w in c.taps}
        for c in stencil.columns
    ]
    rows = min(tuning.BAND, turn(reducer) // lanes, floor_power(band))
    run, column_loads = _best_run(columns, down.stride * pitch, rows, tuning.RUNS_DOWN)
    shifts = [(tap * row.dilation * channel.size, n, w) for tap, n, w in stencil.row]
    taken = [{n * pitch + shift: w for shift, n, w in shifts}]
    if stencils.totals(problem)[0] <= depth * (column_loads + 2 * len(columns) + len(shifts)):
        # So few taps are read sooner than their columns are stored.
        for own, column in zip(columns, stencil.columns, strict=True):
            own.update({} if column.parent is None else columns[column.parent])
        taken = [{at + shift: v * w for shift, n, w in shifts for at, v in columns[n].items()}]
        columns, run, column_loads = [], 1, 0
    step = math.lcm(lanes, row.dilation * channel.size) if row.stride == 1 else 0
    together = min(turn(reducer), pixels * channel.size) // step if step else 1
    along, row_loads = _best_run(taken, step, together, tuning.RUNS_ALONG)
    lines_ahead = (tuning.BAND * axis.source for axis in reversed(outer) if axis.size > 1)
    weighs = first is not None and problem.reduction.weighted
    is_near = abs(row.source) <= tuning.NEAR * channel.size or channel.size > tuning.PIXEL_CHANNELS
    d = Strips(
        pooling=problem.pooling(
            light if light and always_light else full, shared.is_far(problem, target), taps=False
        ),
        light=light,
        always_light=always_light,
        outer=tuple(axis.baked(taps=False) for axis in outer),
        row=row.baked(strides=is_near, taps=False),
        channel=channel.baked(size=True, strides=True),
        totals=Table(np.array(stencils.totals(problem), float)),
        edges=ends,
        planes=Planes(
            count=Dynamic(planes) if planes > 1 else 1,
            depth=Dynamic(depth) if depth > 1 else 1,
            most=tap_class(depth),
            taps=Table(np.array(list(added), np.int64)),
            weights=Table(np.array(list(added.values()), kind)) if weighs else None,
            size=Dynamic(height * pitch),
        ),
        columns=Dynamic(len(columns)) if columns[1:] else len(columns),
        parents=Table(np.array([-1 if c.parent is None else c.parent for c in stencil.columns])),
        down=terms.tabled(columns, down.stride * pitch, run, kind) if columns else (),
        rows=rows if run > 1 else 1,
        along=terms.tabled(taken, step, along, kind),
        step=step if along > 1 else 0,
        pitch=Dynamic(pitch),
        strips=Dynamic(strips),
        width=Dynamic(width),
        bands=Dynamic(bands),
        band=Dynamic(band),
        pixels=pixels,
        ahead=Dynamic(next(lines_ahead, width * row.stride * row.source)),
    )
    widened = planes * (depth + 1) * min(height / band, down.window.span)
    return d, (widened + column_loads + len(columns)) * length / width + row_loads


def _cut(axis: Axis[int], cells: float, unit: int) -> tuple[int, int, int]:
    """Into stretches of about so many cells: how many, their windows, and the longest's cells."""
    windows = max(1, axis.count // max(1, round(axis.count * axis.stride / max(1, cells))))
    windows -= windows % unit if windows > 2 * unit else 0
    count = axis.count // windows
    return count, windows, (axis.count - (count - 1) * windows - 1) * axis.stride + axis.window.span


def _best_run(
    sums: list[terms.Weights], step: int, together: int, lengths: tuple[int, ...]
) -> tuple[int, float]:
    """The length of run that saves most loads, if it saves enough, and those left."""
    plain = terms.loads(sums, step, 1, 1)
    costs = {n: terms.loads(sums, step, n, together) for n in lengths if together > 1}
    best = min(costs, key=costs.__getitem__, default=1)
    return (best, costs[best]) if costs.get(best, plain) < tuning.RUN_SHARE * plain else (1, plain)
