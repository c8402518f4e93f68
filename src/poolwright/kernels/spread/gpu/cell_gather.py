"""Each thread gathers a few cells."""

import math
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, items
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import costs, tuning
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.spread.shares import Shares, Spreading
from poolwright.kernels.spread.vectors import alike, in_step, swept
from poolwright.kernels.windows.gpu import described, extent, result_run, source_run


@dataclass(frozen=True)
class Gather:
    """A thread takes `turns` runs of `lanes` cells, or else one cell of several `planes`, which
    share all the work of finding its windows."""

    spreading: Spreading
    lanes: int
    turns: int
    planes: int
    carried: bool  # the innermost axis is
    sweeps: bool  # its lanes lie in different windows
    unrolled: bool


def _shape(problem: SpreadProblem) -> tuple[int, int, int]:
    """`lanes`, `turns` and `planes`."""
    axes, reduction, inner = problem.axes, problem.reduction, problem.axes[-1]
    is_light = problem.forward is not None and not problem.reads("cells")
    itemsize = reduction.result.itemsize if problem.forward else max(2, reduction.source.itemsize)
    lanes = source_run(axes, itemsize, inner.size) if inner.carried or problem.forward else 1
    if inner.carried:
        lanes = math.gcd(lanes, result_run(axes, reduction.source.itemsize))
    turns, planes = max(1, tuning.THREAD_BYTES // (lanes * itemsize)) if is_light else 1, 1
    is_pooled = not (inner.carried or inner.whole)
    if (
        axes[0].carried
        and axes[1:]
        and (is_pooled and lanes <= 2 if is_light else lanes == 1 and not problem.forward)
    ):
        lanes, turns, planes = 1, 1, math.gcd(axes[0].size, tuning.THREAD_PLANES if is_light else 4)
    return lanes, turns, planes


def cost(problem: SpreadProblem, target: Target) -> float:
    (lanes, _, planes), inner = _shape(problem), problem.axes[-1]
    effort = tuning.SLOPE_EFFORT if problem.reads("cells") else 1 + problem.reads("indices")
    windows = max(1, problem.overlap) * (1 if inner.carried else 1 + (lanes - 1) / inner.most)
    threads = problem.cells / lanes / planes
    each = 60 + planes * (7 + 21 * (effort > 1) + lanes * effort)
    stored = planes * lanes * problem.reduction.result.itemsize
    return costs.launch(threads, 20 + windows * each, stores=stored)


def plan(problem: SpreadProblem, target: Target) -> Program:
    (lanes, turns, planes), axes, inner = _shape(problem), problem.axes, problem.axes[-1]
    is_pooled = not (inner.carried or inner.whole)
    spreading = Spreading.of(problem, described(axes))
    unrolled = not problem.forward and math.prod(spreading.most) <= tuning.THREAD_WINDOWS
    d = Gather(spreading, lanes, turns, planes, inner.carried, is_pooled and lanes > 1, unrolled)
    each = lanes * turns * planes
    only = flat_stage(emit, d, target, -(-problem.cells // each), extent(problem))
    return Program((only,), explanation=f"{each} cells to a thread; stores of {lanes}")


def emit(k: GpuKernel, d: Gather) -> None:
    shares, axes = (
        Shares(k, d.spreading, runs=(d.lanes, d.lanes if d.carried else 1)),
        d.spreading.axes,
    )
    blocks = [1] * len(axes)
    blocks[0] *= d.planes
    blocks[-1] *= d.lanes
    vectors = [in_step(axes[-1], range(d.lanes), 1, d.carried)]
    if d.planes > 1:
        vectors = [in_step(axes[0], range(plane, plane + 1), 1, 1) for plane in range(d.planes)]
    for block in items(k, [axis.size // n for axis, n in zip(axes, blocks, strict=True)], d.turns):
        cells = [i * n for i, n in zip(block, blocks, strict=True)]
        if d.sweeps:
            swept(shares, shares.line(cells[:-1]), cells[-1], [range(d.lanes)])
        else:
            alike(shares, shares.line(cells), vectors, d.unrolled)
