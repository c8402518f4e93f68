"""Global pooling with few results: fixed chunks of the window are reduced, then joined."""

import math
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.core.window import AxisWindow
from poolwright.kernels.access import Output, Place, Slot, run, steps
from poolwright.kernels.axes import UNIT, Arranged, Axis
from poolwright.kernels.cpu import channels, long_windows, stage
from poolwright.kernels.cpu.frame import code, overlapping
from poolwright.kernels.dynamic import Dynamic, parameters
from poolwright.kernels.folds import fold
from poolwright.kernels.program import Program, Stage
from poolwright.kernels.statistics.reducer import State

_CHUNK_BYTES = 1 << 16
_FEWEST_TAPS = 32  # in a chunk, or its states would be much to write
_MOST_CHUNKS = 1024
_MOST_STATES = 1 << 15
_ENOUGH_WINDOWS = 32


@dataclass(frozen=True)
class Join:
    pooling: stage.Pooling
    carried: tuple[Axis, ...]  # their source strides are those of the unfinished states
    chunks: Int
    chunk_stride: Int
    cells: Int
    lanes: int


def _chunks(problem: Arranged) -> int:
    size = next(axis for axis in problem.axes if not axis.carried).window.size
    total = problem.outputs * problem.taps * problem.reduction.source.itemsize
    planes = problem.outputs // problem.with_channels[-1].window.size
    most = min(size, problem.taps // _FEWEST_TAPS, _MOST_CHUNKS, _MOST_STATES // problem.outputs)
    return min(most, total // planes // _CHUNK_BYTES)


def misfit(problem: Arranged, target: Target) -> str | None:
    if problem.taps == 1 or not all(axis.carried or axis.whole for axis in problem.axes):
        return "the pooling is not global"
    planes = problem.outputs // problem.with_channels[-1].window.size
    if planes >= _ENOUGH_WINDOWS or _chunks(problem) < 6:
        return "the windows are small, or many enough to share out whole"
    return None


def plan(problem: Arranged, target: Target) -> Program:
    axes, outputs = list(problem.axes), 1
    for i in reversed(range(len(axes))):
        axes[i] = axes[i]._replace(result=outputs)
        outputs *= axes[i].window.count
    carried = [
        replace(old.axis(strides=old is problem.axes[-1]), source=Dynamic(new.result))
        for old, new in zip(problem.axes, axes, strict=True)
        if old.carried
    ]
    # A power of two, so that inputs of many sizes share a kernel.
    i = next(i for i, axis in enumerate(axes) if not axis.carried)
    size = axes[i].window.size
    length = 2 * floor_power(size // _chunks(problem))
    chunks = math.ceil(size / length)
    axes[i] = axes[i]._replace(window=AxisWindow(size, chunks, length, length), result=outputs)
    bounds = problem.bounds(
        [axis.axis() for axis in problem.axes], long_chains=problem.taps > 1 << 26
    )
    parted = replace(
        problem, axes=tuple(axes), partials=Dynamic(outputs * chunks), fixed_bounds=bounds
    )
    schedule = channels if long_windows.misfit(parted, target) else long_windows
    first = schedule.plan(parted, target)

    pooling = stage.pooling_of(parted, bounds)
    reducer = pooling.reducer(target, fast=False)
    last = carried[-1].size if carried else 1
    lanes = min(stage.register_lanes(reducer), floor_power(int(last)))
    join = Join(
        pooling,
        tuple(carried) or (UNIT.axis(),),
        Dynamic(chunks),
        Dynamic(outputs),
        Dynamic(problem.taps),
        lanes,
    )
    second = Stage(code(emit_join, join, target), parameters(join), units=1, cost=outputs * chunks)
    return Program(
        (*first.stages, second),
        shared_bytes=stage.states_bytes(reducer, outputs * chunks),
        explanation=f"{chunks} chunks; {first.explanation}",
    )


def emit_join(k: CpuKernel, d: Join) -> None:
    reducer = d.pooling.reducer(k.target, fast=False)
    output = Output(reducer, k.buffer)
    partials = d.pooling.shared(k, output)

    def join(axes: tuple[Axis, ...], at: Place, slot: Slot) -> None:
        axis = axes[0]
        for i in overlapping(k, 0, axis.size, 1 if axes[1:] else d.lanes):
            here, there = at.along(axis, i), slot.shifted(axis, i)
            if axes[1:]:
                join(axes[1:], here, there)
            else:
                output.store(there, steps(axis, d.lanes)[1], total(here))

    def total(at: Place) -> State:
        def chunk(i: Int) -> list[State]:
            return [partials.load(Place(at.offset + i * d.chunk_stride), run(d.lanes))]

        return fold(k, reducer, [d.lanes], d.chunks, _MOST_CHUNKS, chunk)[0]

    join(d.carried, Place(), Slot().counting(d.cells, d.cells))
