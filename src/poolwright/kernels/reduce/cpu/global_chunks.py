"""Global pooling with few results: fixed chunks of the window are reduced, then joined."""

import math
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping, stage
from poolwright.codegen.values import Int
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels.reduce.cpu import channel_vectors, shared, window_vectors
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.folds import fold
from poolwright.kernels.windows.operands import inputs, outputs, read_back
from poolwright.kernels.windows.places import Place, Slot, run, steps

HANDLES = {"cell_weights"}

_CHUNK_BYTES = 1 << 16
_FEWEST_TAPS = 32  # in a chunk, or its states would be much to write
_MOST_CHUNKS = 1024
_MOST_STATES = 1 << 15
_ENOUGH_WINDOWS = 32


@dataclass(frozen=True)
class Join:
    pooling: Pooling
    carried: tuple[Axis[Int], ...]  # their source strides are those of the unfinished states
    chunks: Int
    chunk_stride: Int
    cells: Int
    lanes: int


def _chunks(problem: ReduceProblem) -> int:
    size = next(axis for axis in problem.axes if not axis.carried).size
    total = problem.outputs * problem.taps * problem.reduction.source.itemsize
    planes = problem.outputs // problem.with_channels[-1].size
    most = min(size, problem.taps // _FEWEST_TAPS, _MOST_CHUNKS, _MOST_STATES // problem.outputs)
    return min(most, total // planes // _CHUNK_BYTES)


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if problem.taps == 1 or not all(axis.carried or axis.whole for axis in problem.axes):
        return "the pooling is not global"
    if problem.reduction.parted:
        return "the windows are parts already"
    planes = problem.outputs // problem.with_channels[-1].size
    if planes >= _ENOUGH_WINDOWS or _chunks(problem) < 6:
        return "the windows are small, or many enough to share out whole"
    return None


def plan(problem: ReduceProblem, target: Target) -> Program:
    strides, results = dense_strides([axis.count for axis in problem.axes]), problem.outputs
    axes = [replace(axis, result=n) for axis, n in zip(problem.axes, strides, strict=True)]
    carried = [
        replace(axis.baked(strides=axis is problem.axes[-1]), source=Dynamic(stride))
        for axis, stride in zip(problem.axes, strides, strict=True)
        if axis.carried
    ]
    # A power of two, so that inputs of many sizes share a kernel.
    i, size = next((i, axis.size) for i, axis in enumerate(axes) if not axis.carried)
    length = 2 * floor_power(size // _chunks(problem))
    chunks = math.ceil(size / length)
    axes[i] = axes[i].but(AxisWindow(size, chunks, length, length), result=results)
    bounds = problem.bounds([a.baked() for a in problem.axes], long_chains=problem.taps > 1 << 26)
    reducer = make_reducer(problem.reduction, bounds, target)
    states, room = problem.states(reducer, results * chunks)
    parted = replace(
        problem, axes=tuple(axes), operands=inputs(problem.operands) + states, whole=bounds
    )
    schedule = channel_vectors if window_vectors.misfit(parted, target) else window_vectors
    first: Program = schedule.plan(parted, target)

    join = Join(
        pooling=replace(
            problem.pooling(bounds), operands=read_back(states) + outputs(problem.operands)
        ),
        carried=tuple(carried) or (UNIT.baked(),),
        chunks=Dynamic(chunks),
        chunk_stride=Dynamic(results),
        cells=Dynamic(problem.taps),
        lanes=min(
            shared.register_lanes(reducer), floor_power(int(carried[-1].size) if carried else 1)
        ),
    )
    second = stage(emit_join, join, target, units=1, cost=results * chunks)
    return Program(
        (*first.stages, second), room, explanation=f"{chunks} chunks; {first.explanation}"
    )


def emit_join(k: CpuKernel, d: Join) -> None:
    reducer, partials, output = d.pooling.open(k, fast=False)

    def join(axes: tuple[Axis[Int], ...], at: Place, slot: Slot) -> None:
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
