"""An indexed problem as the GPU's threads walk it, and the frame of an attempt at unpooling."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import unravel
from poolwright.codegen.types import I32
from poolwright.codegen.values import Int, Pointer, dot
from poolwright.kernels import tuning
from poolwright.kernels.spread.indices import Plane, Spot, flattened, parted
from poolwright.kernels.spread.problem import IndexedProblem
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described
from poolwright.kernels.windows.operands import opened


@dataclass(frozen=True)
class Walk:
    """`axes` run from the outermost in memory; `rank` lists the pooled ones in logical order."""

    plane: Plane
    axes: tuple[Axis[Int], ...]
    rank: tuple[int, ...]
    attempt: int = 0
    threads: Int = 0

    def spot(self, coordinates: Sequence[Int]) -> Spot:
        at = Spot()
        for axis, coordinate in zip(self.axes, coordinates, strict=True):
            at = at.along(axis, coordinate)
        return at

    def buffers(self, k: GpuKernel) -> list[Pointer]:
        """The array that is read, the indices, and the array that is written."""
        return list(opened(k, self.plane.operands[:3]).values())

    @property
    def workspace(self) -> int:
        """The number of the buffer. It begins with whether each attempt is due."""
        return len(self.plane.operands)

    def with_strides(self, strides: Sequence[Int]) -> "Walk":
        """For another array in the place of the full one."""
        axes = tuple(replace(a, source=step) for a, step in zip(self.axes, strides, strict=True))
        plane = replace(self.plane, axes=tuple(axes[i] for i in self.rank))
        return replace(self, plane=plane, axes=axes)


def arranged(problem: IndexedProblem) -> tuple[Walk, Sequence[Axis[int]]]:
    """The walk, and its axes in plain numbers."""
    (carried, pooled), takes = parted(problem), problem.op == "take"
    pooled = flattened(pooled) if takes else pooled  # blocks need the axes apart
    listed = [*pooled, *carried]
    order = sorted(range(len(listed)), key=lambda i: -_nearness(listed[i], takes))
    axes = [listed[i] for i in order]
    rank = tuple(map(order.index, range(len(pooled))))
    pairs = zip(axes, described(axes), strict=True)
    baked = tuple(replace(axis, index=a.index) if a.adaptive else axis for a, axis in pairs)
    plane = Plane(tuple(baked[i] for i in rank), problem.operands, problem.dtype, problem.index)
    return Walk(plane, baked, rank), axes


def farthest(axes: Sequence[Axis[int]]) -> int:
    """No offset, index or number of an item passes this."""
    lengths = [max(axis.size, axis.count) for axis in axes]
    steps = [max(abs(a.source), abs(a.result), abs(a.saved), a.index) for a in axes]
    return 4 * max(int(dot(lengths, steps)), math.prod(lengths)) + tuning.LOOPING_THREADS


def looping(walk: Walk, attempt: int, count: int) -> Walk:
    """For a stage of this attempt that has so many items."""
    return replace(walk, attempt=attempt, threads=Dynamic(min(count, tuning.LOOPING_THREADS)))


@contextmanager
def attempting(k: GpuKernel, walk: Walk, counts: Sequence[Int]) -> Iterator[list[Int]]:
    """Loops over this thread's share of the items, if it has come to this attempt."""
    me, due = k.group * k.threads + k.thread, (k.source(walk.workspace, I32) + walk.attempt).load()
    with k.when(due.differs(0) & (me < walk.threads)):
        with k.loop(me, math.prod(counts), walk.threads) as number:
            yield unravel(number, counts)


def _nearness(axis: Axis[int], takes: bool) -> float:
    """Threads follow the array that is written."""
    length, stride = (axis.count, axis.result) if takes else (axis.size, axis.source)
    return abs(stride) * (length > 1) or math.inf
