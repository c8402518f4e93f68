"""Long windows on the innermost pooled axis: vectors run along each window, then fold across."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.idioms import bit_count
from poolwright.codegen.lanes import floor_power, vector_of
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64, U64, Type
from poolwright.codegen.units import overlapping, segment, units
from poolwright.codegen.values import Int, Value, maximum, minimum, select
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.steps import steps_of
from poolwright.kernels.reduce.ends import Input, Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.extremes import Extreme, IndexedExtreme
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.folds import across_lanes, chains_are_long, each, fold, folded
from poolwright.kernels.windows.operands import States, Workspace
from poolwright.kernels.windows.places import Place, Slot, run, slot_of, steps
from poolwright.kernels.windows.taps import Source, real_cells

HANDLES = {"borders", "cell_weights"}


@dataclass(frozen=True)
class WindowVectors:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]  # the last is the row
    channel: Axis[Int]
    across: int  # the axis on which `batch` neighbouring windows are finished together
    batch: int
    segments: Int
    group: int
    lanes: int
    vectors: int  # in one turn of the loop along a window
    ahead: int  # from the cells that are read to those that are prefetched
    searches: bool  # a second pass finds where the extreme lies


def _turn(problem: ReduceProblem, reducer: Reducer) -> tuple[int, int, int]:
    """The group, lanes and vectors of the shortest turn that is a whole number of pixels."""
    *_, row, channel = problem.with_channels
    channels, lanes = channel.size, shared.register_lanes(reducer)
    group = reducer.group if channels == 1 else 1
    while group > 1 and group * lanes > row.most_cells:
        group //= 2
    return group, lanes, channels // math.gcd(channels, lanes)


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    *_, row, channel = problem.with_channels
    group, lanes, vectors = _turn(problem, shared.sketch(problem, target))
    if (channel.source, row.source, row.dilation) != (1, channel.size, 1) or row.border:
        return "the cells of a window's row are not adjacent in memory"
    if channel.size >= lanes or vectors >= tuning.LIVE_VECTORS:
        return "the channels do not come back into step with a few vectors"
    if row.most_cells * channel.size < group * lanes * vectors:
        return "a window's row is too short"
    return problem.inseparable


def _shape(problem: ReduceProblem, reducer: Reducer) -> tuple[int, int, int, int, int]:
    """`group`, `lanes`, `vectors`, `across` and `batch`."""
    (*rest, channel), (group, lanes, vectors) = problem.with_channels, _turn(problem, reducer)
    if rest[-1].most_cells * channel.size // (group * lanes) > tuning.MOST_ROWS:
        vectors *= max(1, tuning.TURN_VECTORS // (vectors * shared.registers_for(reducer, lanes)))
    across = max((i for i, axis in enumerate(rest) if axis.count > 1), default=0)
    most = min(lanes, 4) if rest[across].clipped or rest[across].adaptive else lanes
    light = channel is UNIT and problem.taps < tuning.HEAVY_WINDOW * group * lanes
    return group, lanes, vectors, across, min(floor_power(rest[across].count), most) if light else 1


def _searches(problem: ReduceProblem, reducer: Reducer) -> bool:
    """Positions take several times the registers of narrow cells."""
    *_, row, channel = problem.with_channels
    is_even = problem.reads_cells and channel.size == 1 and not (row.clipped or row.adaptive)
    return is_even and isinstance(reducer, IndexedExtreme) and reducer.type.size <= 2


def cost(problem: ReduceProblem, target: Target) -> float:
    s, (*outer, row, channel) = steps_of(problem, target), problem.with_channels
    group, lanes, vectors, number, batch = _shape(problem, s.reducer)
    across = problem.with_channels[number]
    varies = row.clipped or row.adaptive or (row.whole and not problem.recurs)
    cells, turn = costs.mean_cells(row) * channel.size, group * lanes * vectors
    loads = (cells // turn + 1) * vectors if varies else math.ceil(cells / (group * lanes))
    waits = (varies or loads > tuning.MOST_ROWS) * s.wait(vectors)
    line = loads * (s.load + s.combine + waits + 2 * (group > 1) * PRICES.operation)
    line += vectors * (6 if varies else 3 * (cells % turn > 0)) * PRICES.operation  # masking
    rows = math.prod(map(costs.mean_cells, outer))
    folding = turn / channel.size * (s.read + s.combine + PRICES.loop)
    if channel.size == 1:
        halvings = 1 + math.log2(lanes / batch) / batch
        folding = halvings * (2 * s.parts * PRICES.shuffle + s.combine) + s.read + s.write
    if _searches(problem, s.reducer):
        line = loads * (2 * PRICES.load + 6 * PRICES.operation) + PRICES.loop
        folding = folding / s.parts + PRICES.loop
    each = rows * line + (rows > 1) * PRICES.loop + folding + s.finish / batch
    each += (across.clipped or across.adaptive) * PRICES.window
    each *= math.ceil(across.count / batch) * batch / across.count
    # Memory is slow to follow the many rows of a tall window.
    return problem.outputs / channel.size * each + s.far * min(2, (rows - 1) / tuning.MOST_STREAMS)


def plan(problem: ReduceProblem, target: Target) -> Program:
    *rest, channel = problem.with_channels
    group, lanes, vectors, across, batch = _shape(problem, shared.sketch(problem, target))
    row, count = rest[-1], rest[across].count
    is_dense = (rest[across].result, rest[across].source) == (1, row.size)
    is_dense &= row.whole and problem.recurs
    axes = tuple(
        shared.looped(problem, a, i == len(rest) - 1 or (i == across and is_dense))
        for i, a in enumerate(rest)
    )
    long_chains = chains_are_long(
        [*(axis.most for axis in axes[:-1]), axes[-1].most // (lanes * vectors) + 1], lanes
    )
    description = WindowVectors(
        problem.pooling(problem.bounds(axes, long_chains), shared.is_far(problem, target)),
        axes,
        channel.baked(size=True, strides=True),
        across,
        batch,
        Dynamic(count // batch),
        group,
        lanes,
        vectors,
        shared.lead(problem, 1),
        _searches(problem, shared.sketch(problem, target)),
    )
    total = math.prod(axis.count for axis in rest) // count * (count // batch)
    text = f"vectors of {group * lanes} cells; {batch} windows folded across at a time"
    scratch = partial(shared.states_bytes, length=lanes * max(batch, vectors))
    return shared.program(
        emit, description, problem, target, total, text, scratch, max(1, problem.overlap)
    )


def emit(k: CpuKernel, d: WindowVectors, fast: bool) -> None:
    reducer, source, output = d.pooling.open(k, fast, d.group)
    totals = Workspace(k.scratch).states(reducer, d.lanes * max(d.batch, d.vectors))
    with_positions, positions = source, totals.parts[-1]
    if d.searches:
        reducer = Extreme(reducer.reduction, reducer.bounds, k.target, fast)
        source, totals = replace(cast(Input, source), reducer=reducer), States(totals.parts[:1])
    across, channels = d.axes[d.across], int(d.channel.size)
    others = [*d.axes[: d.across], *d.axes[d.across + 1 :]]

    def vectors_of(windows: Sequence[Int]) -> list[State]:
        along_row = partial(_along_row, k, d, reducer, source, windows[-1])
        lanes = [d.lanes] * (1 if channels == 1 else d.vectors)
        return folded(k, reducer, lanes, real_cells(d.axes[:-1], windows[:-1]), Place(), along_row)

    counts = [d.segments if axis is across else axis.count for axis in d.axes]
    for unit in units(k, counts):
        before, part, after = unit[: d.across], unit[d.across], unit[d.across + 1 :]
        slot = slot_of(others, [*before, *after])
        for first in overlapping(k, *segment(part, d.segments, d.batch, across.count), d.batch):
            with k.loop(0, d.batch) as i:
                for j, state in enumerate(vectors_of([*before, first + i, *after])):
                    totals.store((i + j) * d.lanes, state)
            if channels > 1:
                pixels = d.lanes * d.vectors // channels
                (state,) = fold(
                    k, reducer, [channels], pixels, pixels,
                    lambda pixel: [totals.load(Place(pixel * channels), run(channels))],
                )  # fmt: skip
                output.store(slot.along(across, first), steps(d.channel, channels)[1], state)
            else:
                states = [totals.load(Place(i * d.lanes), run(d.lanes)) for i in range(d.batch)]
                state = across_lanes(reducer, states)
                if d.searches:
                    totals.store(0, state)
                    with k.loop(0, d.batch) as i:
                        windows, (key,) = [*before, first + i, *after], totals.read(i, 1)
                        (positions + i).store(
                            _search(d, with_positions, windows, key, positions.type)
                        )
                    state += (positions.load(d.batch),)
                output.store(*_slots(k, slot, across, first, d.batch), state)


def _search(
    d: WindowVectors, source: Source, windows: Sequence[Int], key: Value, type: Type
) -> Value:
    """The least position of a key in its window. Nothing branches on the cells."""
    k, row = key.k, d.axes[-1]
    (first, count), least = row.cells(windows[-1]), k.variable(k.constant(type.highest, type))
    for at in each(k, real_cells(d.axes[:-1], windows[:-1]), Place()):
        start, matches = k.variable(0), k.variable(k.constant(0, U64))
        for back in overlapping(k, 0, count, d.lanes):
            cell = k.value(first + (count - d.lanes) - back, I64)
            equal = source.load(at.along(row, cell), run(d.lanes))[0].equals(key)
            bits = equal.bitcast(Type("u", d.lanes)).to(U64)
            start.set(select(bits.equals(0), start.get(), cell))
            matches.set(select(bits.equals(0), matches.get(), bits))
        cell = start.get() + bit_count("cttz", matches.get()).to(I64)
        position = k.value(at.along(row, cell).position + d.pooling.origin, type)
        least.set(minimum(least.get(), select(matches.get().equals(0), type.highest, position)))
    return least.get()


def _along_row(
    k: CpuKernel, d: WindowVectors, reducer: Reducer, source: Source, window: Int, at: Place
) -> list[State]:
    """Combines one row of a window into vectors: one, or as many as keep channels apart."""
    row, channels = d.axes[-1], int(d.channel.size)
    width = d.group * d.lanes
    pixels = width * d.vectors // channels
    first, count = row.cells(window)
    if isinstance(count, int) and count < pixels:  # a lone window that is mostly padding
        count = k.value(count, k.index)
    places = [
        Place().along(row, p).along(d.channel, c) for p in range(pixels) for c in range(channels)
    ]

    def vector(pixel: Int, index: int, keep: tuple[Int, Int] | None = None) -> State:
        """A vector of the turn that starts at `pixel`, with only the turn's cells in `keep`."""
        here, lanes = at.along(row, pixel), places[index * width : (index + 1) * width : d.group]
        if keep is None:
            return source.load(here, lanes)
        lane = k.constant(range(width), reducer.source.signed)
        low, high = (
            k.value(minimum(maximum(end - index * width, 0), width), lane.type) for end in keep
        )
        wanted = (lane >= low) & (lane < high)
        if isinstance(source, Input) and d.group > 1:
            cells = source.read(here, lanes)
            return source.widen(cells._replace(value=select(wanted, cells.value, 0)))
        return reducer.only(wanted, source.load(here, lanes))

    def turn(i: Int) -> list[State]:
        d.pooling.prefetch(k, at.along(row, first + i * pixels), pixels * channels, d.ahead)
        return [vector(first + i * pixels, index) for index in range(d.vectors)]

    turns, rest = count // pixels, count % pixels
    if isinstance(turns, int) and turns * d.vectors <= tuning.MOST_ROWS:
        states = [reducer.reduce(column) for column in zip(*map(turn, range(turns)), strict=True)]
    else:
        states = fold(k, reducer, [d.lanes] * d.vectors, turns, row.most // pixels, turn)
    # The last turn ends with the window, unless that would start it before the row.
    start = first + count - pixels
    keep: tuple[Int, Int]
    if isinstance(count, Value):
        start = minimum(maximum(k.value(start, I64), 0), row.size - pixels)
        keep = ((first + count - rest - start) * channels, (first + count - start) * channels)
    else:
        keep = ((pixels - rest) * channels, pixels * channels)
    for index in range(d.vectors):
        if isinstance(keep[0], Value) or keep[0] < (index + 1) * width:
            states[index] = reducer.combine(states[index], vector(start, index, keep))
    return [reducer.reduce(states)] if channels == 1 else states


def _slots(
    k: CpuKernel, slot: Slot, axis: Axis[Int], first: Int, count: int
) -> tuple[Slot, list[Slot]]:
    """Where consecutive windows go, with the cells of each."""
    windows = [first + i for i in range(count)]
    real, declared = [axis.cells(w)[1] for w in windows], [axis.declared(w) for w in windows]
    if axis.clipped or axis.adaptive:
        slot = slot.counting(vector_of(k, real, I64), vector_of(k, declared, I64))
    else:
        slot = slot.counting(axis.kernel, axis.kernel)
    origins = [(axis.start(w) - axis.start(first)) * axis.index for w in windows]
    return slot.shifted(axis, first), [Slot(i * axis.result, origins[i]) for i in range(count)]
