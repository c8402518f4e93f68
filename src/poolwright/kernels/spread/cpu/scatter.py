"""Adds each window's gradient at its index."""

import math
from dataclasses import replace

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import tuning
from poolwright.kernels.spread.cpu import planes
from poolwright.kernels.spread.problem import IndexedProblem, SpreadProblem
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.problem import once


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    if not problem.reads("indices"):
        return "there are no indices"
    if not planes.adds_exactly(_as_indexed(problem, target), target):
        return "16-bit sums would be rounded at every step"
    return None


def cost(problem: SpreadProblem, target: Target) -> float:
    size = problem.reduction.result.itemsize
    zeros = problem.cells * max(4, size) / target.vector_bytes * PRICES.store * (1 + 2 * (size < 4))
    plane = math.prod(axis.size for axis in problem.axes if axis.index)
    units = problem.cells / plane / problem.with_channels[-1].size
    cycles = problem.outputs * PRICES.index + zeros + units * PRICES.row
    if problem.cells * size > target.caches.second:
        cycles += problem.cells * size / tuning.CACHE_LINE * 2 * PRICES.far_line
    return cycles * (tuning.SHARED_GAIN if plane > tuning.LARGEST_PLANE else 1)


def plan(problem: SpreadProblem, target: Target) -> Program:
    return planes.plan(_as_indexed(problem, target), target)


@once
def _as_indexed(problem: SpreadProblem, target: Target) -> IndexedProblem:
    assert problem.forward is not None and problem.forward.index is not None
    logical = sorted(problem.axes, key=lambda axis: (-axis.index, -axis.size))
    axes = (replace(axis, saved=axis.result, adaptive=axis.index > 0) for axis in logical)
    return IndexedProblem.of("add", axes, problem.reduction.result, problem.forward.index).arranged(
        target
    )
