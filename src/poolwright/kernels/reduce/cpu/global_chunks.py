"""Global pooling with few results: fixed chunks of the window are reduced, then joined."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping, segment, stage, units
from poolwright.codegen.values import Int
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels import selector, tuning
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
_SCHEDULES = channel_vectors, window_vectors  # for the chunks


@dataclass(frozen=True)
class Join:
    pooling: Pooling
    carried: tuple[Axis[Int], ...]  # their source strides are those of the unfinished states
    chunks: Int
    chunk_stride: Int
    cells: Int
    lanes: int
    segments: Int  # of the last axis
    length: Int  # of a segment


def _chunks(problem: ReduceProblem, target: Target) -> int:
    size = next(axis for axis in problem.axes if not axis.carried).size
    total = problem.outputs * problem.taps * problem.reduction.source.itemsize
    planes = problem.outputs // problem.with_channels[-1].size
    most = min(
        size,
        problem.taps // tuning.CHUNK_TAPS,
        tuning.MOST_CHUNKS,
        tuning.MOST_STATES // problem.outputs,
    )
    return min(most, total // planes // tuning.unit_bytes(target))


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if not problem.is_global:
        return "the pooling is not global"
    if problem.reduction.parted:
        return "the windows are parts already"
    planes = problem.outputs // problem.with_channels[-1].size
    if planes >= tuning.ENOUGH_UNITS or _chunks(problem, target) < tuning.FEWEST_CHUNKS:
        return "the windows are small, or many enough to share out whole"
    return problem.inseparable


def cost(problem: ReduceProblem, target: Target) -> float:
    return min(selector.costs(problem, _SCHEDULES, target).values()) / tuning.SHARED_GAIN


def plan(problem: ReduceProblem, target: Target, in_parts: bool = False) -> Program:
    """`in_parts` gives the same bits, in a part for each plane and each few of its channels."""
    strides, results = dense_strides([axis.count for axis in problem.axes]), problem.outputs
    axes = [replace(axis, result=n) for axis, n in zip(problem.axes, strides, strict=True)]
    carried = [
        replace(axis.baked(strides=axis is problem.axes[-1]), source=Dynamic(stride))
        for axis, stride in zip(problem.axes, strides, strict=True)
        if axis.carried
    ]
    # A power of two, so that inputs of many sizes share a kernel.
    i, size = next((i, axis.size) for i, axis in enumerate(axes) if not axis.carried)
    length = 2 * floor_power(size // _chunks(problem, target))
    chunks = math.ceil(size / length)
    axes[i] = axes[i].but(AxisWindow(size, chunks, length, length), result=results)
    axes[i] = replace(axes[i], overhang=length - 1)  # however short the last chunk is
    bounds = problem.bounds(
        [a.baked(taps=False) for a in problem.axes], long_chains=problem.taps > 1 << 26
    )
    reducer = make_reducer(problem.reduction, bounds, target)
    states, room = problem.states(reducer, results * chunks)
    parted = replace(
        problem, axes=tuple(axes), operands=inputs(problem.operands) + states, whole=bounds
    )
    first = selector.choose(parted, _SCHEDULES, target)

    width = int(carried[-1].size) if carried else 1
    segments, planes = 1, list(itertools.takewhile(lambda axis: axis.carried, axes))
    if in_parts and first.name == selector.name_of(channel_vectors):
        first = channel_vectors.plan(parted, target, by_channels=True)
        whole, width = width, channel_vectors.part_width(parted, target)
        segments, planes = whole // width, planes[: len(carried) - 1]
    elif in_parts and len(planes) == len(carried):
        carried, width = [*carried, UNIT.baked()], 1
    join = Join(
        pooling=replace(
            problem.pooling(bounds), operands=read_back(states) + outputs(problem.operands)
        ),
        carried=tuple(carried) or (UNIT.baked(),),
        chunks=Dynamic(chunks),
        chunk_stride=Dynamic(results),
        cells=Dynamic(problem.taps),
        lanes=min(shared.register_lanes(reducer), floor_power(width)),
        segments=Dynamic(segments) if in_parts else 1,
        length=Dynamic(width),
    )
    lines = segments * math.prod(int(axis.size) for axis in carried[:-1])
    second = stage(emit_join, join, target, units=lines, cost=results * chunks)
    program = Program((*first.stages, second), room, explanation=f"{chunks} chunks; {first.name}")
    if in_parts:
        return replace(program, strands=segments * math.prod(axis.size for axis in planes))
    return replace(program, divided=partial(plan, problem, target, True))


def emit_join(k: CpuKernel, d: Join) -> None:
    reducer, partials, output = d.pooling.open(k, fast=False)

    *outer, last = d.carried

    def total(at: Place) -> State:
        def chunk(i: Int) -> list[State]:
            return [partials.load(Place(at.offset + i * d.chunk_stride), run(d.lanes))]

        return fold(k, reducer, [d.lanes], d.chunks, tuning.MOST_CHUNKS, chunk)[0]

    for part, *line in units(k, [d.segments, *(axis.size for axis in outer)]):
        at, slot = Place(), Slot().counting(d.cells, d.cells)
        for axis, i in zip(outer, line, strict=True):
            at, slot = at.along(axis, i), slot.shifted(axis, i)
        for i in overlapping(k, *segment(part, d.segments, d.length, last.size), d.lanes):
            output.store(slot.shifted(last, i), steps(last, d.lanes)[1], total(at.along(last, i)))
