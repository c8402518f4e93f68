"""The GPU kernels for the gradient of pooling. Each cell gathers its own, with no atomics."""

import math
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.values import minimum
from poolwright.kernels.axes import Arranged, arrange
from poolwright.kernels.gpu import describe, gradient_tiles
from poolwright.kernels.gpu.frame import flat_stage, unravel
from poolwright.kernels.gradients import runs
from poolwright.kernels.gradients.cover import Reach
from poolwright.kernels.gradients.shares import Shares, position_type
from poolwright.kernels.problem import Reduction
from poolwright.kernels.program import Program
from poolwright.kernels.registry import Kernel, Table

_BYTES_EACH = 16


@dataclass(frozen=True)
class Runs:
    """A thread takes `turns` runs of `lanes` cells, a group's width apart."""

    axes: tuple[Reach, ...]
    reduction: Reduction
    position: Type
    lanes: int
    turns: int
    carried: bool


def plan(problem: Arranged, target: Target, bytes_each: int = _BYTES_EACH) -> Program:
    inner, reduction = problem.axes[-1], problem.reduction
    lanes = describe.source_run(problem, inner.window.size)
    if inner.carried:
        lanes = math.gcd(lanes, describe.result_run(problem))
    turns = 1 if reduction.op == "lp" else max(1, bytes_each // (lanes * reduction.source.itemsize))
    baked = zip(problem.axes, describe.baked(problem.axes), strict=True)
    axes = tuple(Reach.of(axis, *flags) for axis, flags in baked)
    d = Runs(axes, reduction, position_type(problem), lanes, turns, inner.carried)
    threads = -(-problem.cells // (lanes * turns))
    only = flat_stage(emit, d, target, threads, describe.reach(problem))
    return Program((only,), explanation=f"{turns} x {lanes} cells to a thread")


def emit(k: GpuKernel, d: Runs) -> None:
    buffers = gradient_tiles.buffers(k, d.reduction, d.lanes, d.lanes if d.carried else 1)
    shares = Shares(k, d.reduction, d.position, buffers)
    *outer, inner = d.axes
    gather = runs.carried if d.carried else runs.swept
    counts = [*(reach.axis.size for reach in outer), inner.axis.size // d.lanes]
    first, last = k.group * (k.threads * d.turns) + k.thread, math.prod(counts) - 1
    with k.when(first <= last):
        for turn in range(d.turns):
            # A turn past the end repeats the last run, so that no branch lies between the loads.
            *cells, run = unravel(minimum(first + turn * k.threads, last), counts)
            line = runs.Line(shares, outer, cells)
            gather(line, inner, run * d.lanes, [range(d.lanes)])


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
