"""What the CPU's pooling schedules share: their reducer, their buffers and their vector width."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.types import U8, storage
from poolwright.codegen.values import Int, concatenate
from poolwright.kernels.access import (
    Input,
    Output,
    PartialOutput,
    Place,
    States,
    Workspace,
    array_bytes,
)
from poolwright.kernels.axes import Arranged, Strided, once
from poolwright.kernels.cpu.frame import code
from poolwright.kernels.dynamic import parameters
from poolwright.kernels.program import Program, Stage
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Bounds, Reducer, State
from poolwright.kernels.statistics.statistic import Reduction

# Axes up to this long have their size baked in; longer ones share a kernel whatever their size.
LONGEST_BAKED = 256
_MOST_COLOURS = 4
_CACHED_BYTES = 1 << 20  # about a second-level cache
LAST_CACHE_BYTES = 16 << 20
_CACHE_LINE = 64
_LEAD_BYTES = 4096  # what memory can deliver in the time that it takes to answer


@dataclass(frozen=True)
class Pooling:
    """The part of a kernel's description that every schedule has."""

    reduction: Reduction
    bounds: Bounds
    # If not 0, the kernel leaves this many unfinished states in the shared workspace.
    partials: Int
    prefetches: bool

    def reducer(self, target: Target, fast: bool) -> Reducer:
        return make_reducer(self.reduction, self.bounds, target, fast)

    def open(
        self, k: CpuKernel, fast: bool, group: int = 1, pixel: int = 1
    ) -> tuple[Reducer, Input, Output | PartialOutput]:
        reducer = self.reducer(k.target, fast)
        output = Output(reducer, k.buffer)
        finishes = isinstance(self.partials, int) and self.partials == 0
        sink = output if finishes else PartialOutput(reducer, self.shared(k, output))
        return reducer, Input(reducer, k.buffer, group, pixel), sink

    def prefetch(self, k: CpuKernel, at: Place, cells: int, ahead: Int) -> None:
        """Asks for the memory that lies some cells `ahead` of those that are being read."""
        if self.prefetches:
            source = k.buffer(0, storage(self.reduction.source))
            for offset in range(0, cells, _CACHE_LINE // source.type.size):
                k.prefetch(source + (at.offset + ahead + offset))

    def shared(self, k: CpuKernel, output: Output) -> States:
        careful = self.reducer(k.target, fast=False)
        return Workspace(k.buffer(output.next_buffer, U8)).states(careful, self.partials)


@once
def sketch(problem: Arranged, target: Target) -> Reducer:
    """The reducer that a kernel will have, near enough to plan its vectors by."""
    return _quickest(problem, problem.bounds(()), target)


def _quickest(problem: Arranged, bounds: Bounds, target: Target) -> Reducer:
    fast = make_reducer(problem.reduction, bounds, target, True)
    if problem.partials and not fast.hands_over:
        return make_reducer(problem.reduction, bounds, target, False)
    return fast


def bakes_rows(problem: Arranged, row: Strided) -> bool:
    """Whether to bake in a row's length. Layers of networks and blocks of volumes have short rows
    and come again, where lone images come in every size."""
    *outer, _, channel = problem.with_channels
    is_image = len(outer) <= 1 and channel.window.size <= _MOST_COLOURS
    return not is_image and row.window.size <= LONGEST_BAKED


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
    problem: Arranged,
    target: Target,
    units: int,
    explanation: str,
    scratch: Callable[[Reducer], int] = lambda reducer: 0,
    effort: float = 1,
) -> Program:
    """One stage. `effort` is its time relative to that of reading and writing the data once."""
    pooling: Pooling = description.pooling
    quick = _quickest(problem, pooling.bounds, target)
    careful = pooling.reducer(target, fast=False)
    moved = problem.source_bytes + problem.outputs * quick.state_bytes
    stage = Stage(
        code=code(emit, description, target, bool(quick.hazards)),
        parameters=parameters(description),
        units=units,
        cost=min(int(moved * effort), 1 << 62),
        scratch_bytes=max(scratch(quick), scratch(careful)),
        hazards=quick.hazards,
        careful=code(emit, description, target, False) if quick.hazards else None,
    )
    return Program((stage,), explanation=explanation)


def lead(problem: Arranged, cells: int) -> int:
    """How many turns ahead a loop should prefetch, if each turn reads so many new cells."""
    return math.ceil(_LEAD_BYTES / (cells * problem.reduction.source.itemsize))


def pooling_of(problem: Arranged, bounds: Bounds, streams: bool = False) -> Pooling:
    """`streams` says that the kernel gains from prefetching, if its input is not in cache."""
    large = problem.source_bytes > _CACHED_BYTES
    return Pooling(problem.reduction, bounds, problem.partials, streams and large)
