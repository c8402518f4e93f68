"""What the CPU's pooling schedules share: their reducer and their vector width."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import stage
from poolwright.codegen.values import Int, concatenate
from poolwright.kernels import tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Bounds, Reducer, State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import array_bytes
from poolwright.kernels.windows.problem import once


@once
def sketch(problem: ReduceProblem, target: Target) -> Reducer:
    """The reducer that a kernel will have, near enough to plan its vectors by."""
    return quickest(problem, problem.bounds(), target)


def quickest(problem: ReduceProblem, bounds: Bounds, target: Target) -> Reducer:
    fast = make_reducer(problem.reduction, bounds, target, True)
    if problem.reads_cells and (problem.finishes or fast.hands_over):
        return fast
    return make_reducer(problem.reduction, bounds, target, False)


def bakes_rows(problem: ReduceProblem, row: Axis[int]) -> bool:
    """Whether to bake in a row's length."""
    return problem.recurs and not problem.is_line and row.size <= tuning.BAKED_ROW


def looped(problem: ReduceProblem, axis: Axis[int], strides: bool = False) -> Axis[Int]:
    """`Axis.baked` for a kernel with loops over the taps, which serve any global window."""
    return axis.baked(strides=strides, taps=problem.recurs or not axis.whole)


def register_lanes(reducer: Reducer) -> int:
    """How many lanes fill one register with the first part of a state."""
    return reducer.target.vector_bytes // reducer.identity[0][0].size


def registers_for(reducer: Reducer, lanes: int) -> int:
    return sum(
        math.ceil(type.size * lanes / reducer.target.vector_bytes) for type, _ in reducer.identity
    )


def narrowing(reducer: Reducer) -> int:
    """How many vectors of states to finish together, since narrow results pack best so."""
    ratio = reducer.identity[0][0].size // reducer.reduction.result.itemsize
    converts_halves = reducer.reduction.result.kind == "f" and reducer.target.is_x86
    return 1 if converts_halves else max(1, min(ratio, 4))


def packed(
    reducer: Reducer, pieces: Sequence[range], state: Callable[[range], State]
) -> Iterator[tuple[range, State]]:
    """The `state` of each piece of a run of results, with neighbours joined for `narrowing`."""
    while pieces:
        count, width = floor_power(min(narrowing(reducer), len(pieces))), len(pieces[0])
        while pieces[count - 1] != range(end := pieces[0].start + (count - 1) * width, end + width):
            count //= 2
        states = [state(piece) for piece in pieces[:count]]
        yield (
            range(pieces[0].start, end + width),
            tuple(map(concatenate, zip(*states, strict=True))),
        )
        pieces = pieces[count:]


def states_bytes(reducer: Reducer, length: int) -> int:
    return sum(int(array_bytes(type, length)) for type, _ in reducer.identity)


def program(
    emit: Callable[[CpuKernel, Any, bool], None],
    description: Any,
    problem: ReduceProblem,
    target: Target,
    units: int,
    explanation: str,
    scratch: Callable[[Reducer], int] = lambda reducer: 0,
    effort: float = 1,
) -> Program:
    """One stage. `effort` is its time relative to that of reading and writing the data once."""
    pooling: Pooling = description.pooling
    quick = quickest(problem, pooling.bounds, target)
    moved = problem.source_bytes + problem.outputs * quick.state_bytes
    room = max(scratch(quick), scratch(pooling.reducer(target)))
    only = stage(emit, description, target, units, moved * effort, room, quick.hazards)
    return Program((only,), explanation=explanation)


def lead(problem: ReduceProblem, cells: int) -> int:
    """How many turns ahead a loop should prefetch, if each turn reads so many new cells."""
    return math.ceil(tuning.PAGE_BYTES / (cells * problem.reduction.source.itemsize))


def is_far(problem: ReduceProblem, target: Target) -> bool:
    """Whether the input comes from beyond the core's own caches, so that prefetching may pay."""
    return problem.source_bytes > target.caches.second


def is_remote(problem: ReduceProblem, target: Target) -> bool:
    """Whether it comes from main memory, which is slow unless it is read in order."""
    return problem.source_bytes > target.caches.last // 2
