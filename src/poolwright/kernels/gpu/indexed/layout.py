"""An indexed problem as the GPU's threads walk it, and the frame of an attempt at unpooling."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.types import I32
from poolwright.codegen.values import Int, Pointer
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.gpu.describe import LONGEST_BAKED
from poolwright.kernels.gpu.frame import unravel
from poolwright.kernels.indexed.planes import Axis, Plane, Spot, merged
from poolwright.kernels.indexed.problem import IndexedAxis, IndexedProblem

FLAG, WORKSPACE = 3, 4  # buffers; the workspace begins with whether each attempt is due
# A stage that may have nothing to do has no more threads than fill a GPU once; they loop.
MOST_THREADS = 1 << 18

Numbers = Sequence[IndexedAxis[int]]


@dataclass(frozen=True)
class Layout:
    """`axes` run from the outermost in memory; `rank` lists the pooled ones in logical order."""

    plane: Plane
    axes: tuple[Axis, ...]
    rank: tuple[int, ...]
    attempt: int = 0
    threads: Int = 0

    def spot(self, coordinates: Sequence[Int]) -> Spot:
        at = Spot()
        for axis, coordinate in zip(self.axes, coordinates, strict=True):
            at = at.along(axis, coordinate)
        return at

    def buffers(self, k: GpuKernel) -> tuple[Pointer, Pointer, Pointer]:
        return self.plane.buffers(lambda n, type: (k.buffer if n == 2 else k.source)(n, type))

    def with_strides(self, strides: Sequence[Int]) -> "Layout":
        """For another array in the place of the full one."""
        axes = tuple(replace(a, full=step) for a, step in zip(self.axes, strides, strict=True))
        plane = replace(self.plane, axes=tuple(axes[i] for i in self.rank))
        return replace(self, plane=plane, axes=axes)


def arranged(problem: IndexedProblem) -> tuple[Layout, Numbers]:
    """The layout, and its axes in plain numbers."""
    (carried, pooled), takes = merged(problem), problem.op == "take"
    if not takes:  # blocks need the axes apart
        pooled = [a for a in problem.axes if a.pooled and (a.size, a.count) != (1, 1)] or pooled
    listed = [*pooled, *carried]
    order = sorted(range(len(listed)), key=lambda i: -_nearness(listed[i], takes))
    axes = [listed[i] for i in order]
    rank = tuple(map(order.index, range(len(pooled))))
    described = _described(axes)
    plane = Plane(tuple(described[i] for i in rank), problem.dtype, problem.index)
    return Layout(plane, described, rank), axes


def reach(axes: Numbers) -> int:
    """No offset, index or number of an item passes this."""
    lengths = [max(axis.size, axis.count) for axis in axes]
    steps = [max(abs(a.full), abs(a.values), abs(a.indices), a.weight) for a in axes]
    return 4 * max(int(dot(lengths, steps)), math.prod(lengths)) + MOST_THREADS


def dot(coordinates: Sequence[Int], strides: Sequence[Int]) -> Int:
    return sum(i * stride for i, stride in zip(coordinates, strides, strict=True))


def looping(layout: Layout, attempt: int, count: int) -> Layout:
    """For a stage of this attempt that has so many items."""
    return replace(layout, attempt=attempt, threads=Dynamic(min(count, MOST_THREADS)))


@contextmanager
def attempting(k: GpuKernel, layout: Layout, counts: Sequence[Int]) -> Iterator[list[Int]]:
    """Loops over this thread's share of the items, if it has come to this attempt."""
    me, due = k.group * k.threads + k.thread, (k.source(WORKSPACE, I32) + layout.attempt).load()
    with k.when(due.differs(0) & (me < layout.threads)):
        with k.loop(me, math.prod(counts), layout.threads) as number:
            yield unravel(number, counts)


def _nearness(axis: IndexedAxis[int], takes: bool) -> float:
    """Threads follow the array that is written."""
    length, stride = (axis.count, axis.values) if takes else (axis.size, axis.full)
    return abs(stride) * (length > 1) or math.inf


def _described(axes: Numbers) -> tuple[Axis, ...]:
    """The batch and long axes are left to run time, as are the strides that step over those."""
    result: list[Axis] = []
    number: type[int] = int
    for a in reversed(axes):
        is_batch = a is axes[0] and not a.pooled
        length = Dynamic if is_batch or max(a.size, a.count) > LONGEST_BAKED else int
        size, count = length(a.size), length(a.count)
        full, values, indices = map(number, (a.full, a.values, a.indices))
        weight = a.weight if a.pooled else number(a.weight)
        result.append(IndexedAxis(size, count, full, values, indices, weight, a.pooled))
        number = length if number is int else number
    return tuple(reversed(result))
