"""Where a pooling kernel reads and writes: the caller's arrays, or states in the workspace."""

from collections.abc import Callable
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.types import U8, Type
from poolwright.codegen.values import Int, Pointer
from poolwright.kernels.access import Input, Output, PartialOutput, Source, States
from poolwright.kernels.axes import Axis
from poolwright.kernels.statistics.reducer import Reducer

Buffers = Callable[[int, Type], Pointer]


@dataclass(frozen=True)
class Relay:
    """Each of `reads` and `writes` is where a part of the state starts in the workspace, in bytes.

    Without them, the kernel reads the input and writes the results. The last of several passes
    counts taps along the `axes` of the whole problem.
    """

    reads: tuple[Int, ...] = ()
    writes: tuple[Int, ...] = ()
    axes: tuple[Axis, ...] = ()

    def source(self, k: GpuKernel, reducer: Reducer, buffers: Buffers, run: int) -> Source:
        if self.reads:
            return _states(k, reducer, buffers, self.reads, run)
        return Input(reducer, lambda *buffer: k.wide(buffers(*buffer), run))

    def output(
        self, k: GpuKernel, reducer: Reducer, buffers: Buffers, run: int
    ) -> Output | PartialOutput:
        if self.writes:
            return PartialOutput(reducer, _states(k, reducer, buffers, self.writes, run))
        return Output(reducer, lambda *buffer: k.wide(buffers(*buffer), run))


# For a kernel that does all the work itself.
ALONE = Relay()


def workspace(reducer: Reducer, buffers: Buffers) -> Pointer:
    reduction = reducer.reduction
    return buffers(2 + 2 * reduction.masked + (reduction.index is not None) + reduction.checked, U8)


def _states(
    k: GpuKernel, reducer: Reducer, buffers: Buffers, starts: tuple[Int, ...], run: int
) -> States:
    room, parts = workspace(reducer, buffers), zip(starts, reducer.identity, strict=True)
    return States(tuple(k.wide((room + start).cast(type), run) for start, (type, _) in parts))
