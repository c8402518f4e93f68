"""Each thread makes as many passes over one window as its statistic needs."""

from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, item
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.kernels import costs
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu import shared
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.taps import real_cells, reduced

HANDLES = {"borders", "footprint", "weights", "cell_weights", "shares", "scans"}


@dataclass(frozen=True)
class Scans:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return "one pass is enough" if problem.reduction.statistic.separable else None


def cost(problem: ReduceProblem, target: Target) -> float:
    passes = shared.sketch(problem, target).core.passes(problem.taps)
    passes *= 2.5 if problem.reduction.statistic.ranks else 1
    return costs.launch(problem.outputs, 80 + problem.taps * (60 + 15 * passes))


def plan(problem: ReduceProblem, target: Target) -> Program:
    axes = described(problem.axes)
    d = Scans(problem.pooling(problem.bounds(axes)), axes)
    return Program((flat_stage(emit, d, target, problem.outputs, extent(problem)),))


def emit(k: GpuKernel, d: Scans) -> None:
    reducer, source, output = d.pooling.open(k, fast=False)
    with item(k, [axis.count for axis in d.axes]) as windows:
        (state,) = reduced(k, reducer, source, real_cells(d.axes, windows), Place(), [[Place()]])
        output.store(slot_of(d.axes, windows), [Slot()], state)
