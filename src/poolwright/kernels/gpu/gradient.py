"""The GPU kernels for the gradient of pooling. Each cell gathers its own, with no atomics."""

import math
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.values import Int, Pointer, Value
from poolwright.kernels.axes import Arranged, arrange
from poolwright.kernels.gpu import describe, gradient_tiles
from poolwright.kernels.gpu.frame import flat_stage, items
from poolwright.kernels.gradients import runs
from poolwright.kernels.gradients.cover import Reach
from poolwright.kernels.gradients.shares import Shares, position_type
from poolwright.kernels.program import Program
from poolwright.kernels.registry import Kernel, Table
from poolwright.kernels.statistics.statistic import Reduction

_BYTES_EACH = 32
_MOST_PLANES = 16


@dataclass(frozen=True)
class Runs:
    """A thread takes `turns` runs of `lanes` cells, or else one cell of several `planes`."""

    axes: tuple[Reach, ...]
    reduction: Reduction
    position: Type
    lanes: int
    turns: int
    planes: int
    carried: bool


def plan(problem: Arranged, target: Target) -> Program:
    (first, *_), inner, reduction = problem.axes, problem.axes[-1], problem.reduction
    lanes = describe.source_run(problem, inner.window.size)
    if inner.carried:
        lanes = math.gcd(lanes, describe.result_run(problem))
    turns = max(1, _BYTES_EACH // (lanes * reduction.source.itemsize))
    planes = 1
    if reduction.statistic.name == "lp":
        turns = 1
    elif first.carried and not inner.carried and not inner.whole and lanes <= 2:
        lanes, turns, planes = 1, 1, math.gcd(first.window.size, _MOST_PLANES)
    baked = zip(problem.axes, describe.baked(problem.axes), strict=True)
    axes = tuple(Reach.of(axis, *flags) for axis, flags in baked)
    d = Runs(axes, reduction, position_type(problem), lanes, turns, planes, inner.carried)
    each = lanes * turns * planes
    emitter = emit_planes if planes > 1 else emit
    only = flat_stage(emitter, d, target, -(-problem.cells // each), describe.reach(problem))
    return Program((only,), explanation=f"{each} cells to a thread; stores of {lanes}")


def emit(k: GpuKernel, d: Runs) -> None:
    buffers = gradient_tiles.buffers(k, d.reduction, d.lanes, d.lanes if d.carried else 1)
    shares = Shares(k, d.reduction, d.position, buffers)
    *outer, inner = d.axes
    gather = runs.carried if d.carried else runs.swept
    counts = [*(reach.axis.size for reach in outer), inner.axis.size // d.lanes]
    for *cells, run in items(k, counts, d.turns):
        gather(runs.Line(shares, outer, cells), inner, run * d.lanes, [range(d.lanes)])


def emit_planes(k: GpuKernel, d: Runs) -> None:
    """The same cell of several planes, which share all the work of finding its windows."""
    shares = Shares(k, d.reduction, d.position, gradient_tiles.buffers(k, d.reduction, 1, 1))
    axis, inner = d.axes[0].axis, d.axes[1:]
    counts = [axis.size // d.planes, *(reach.axis.size for reach in inner)]
    for block, *cells in items(k, counts, 1):
        line, first = runs.Line(shares, inner, cells), block * d.planes
        for sums in line.sums(axis, first, [range(i, i + 1) for i in range(d.planes)]):
            for offset, divisor in line.windows():
                scale, start = shares.scale(divisor), offset + first * axis.result
                for plane, total in enumerate(sums):

                    def read(array: Pointer, at: Int = start, plane: int = plane) -> Value:
                        return (array + at + plane * axis.result).load()

                    shares.add(total, read, scale)


TABLE = Table(
    (
        Kernel(
            "gather_tiles",
            "each thread loads the windows of a tile of cells once",
            gradient_tiles.misfit,
            gradient_tiles.plan,
        ),
        Kernel("gather_loops", "each cell loops over its windows", lambda *_: None, plan),
    ),
    lambda problem: arrange(problem.forward),
)
