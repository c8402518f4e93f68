"""Adds each window's gradient at its index."""

import math
from dataclasses import replace

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels.spread.cpu import planes, row_pattern
from poolwright.kernels.spread.cpu.shared import capacity
from poolwright.kernels.spread.problem import IndexedProblem, SpreadProblem
from poolwright.kernels.windows.problem import once

# A window that has more taps than this for each lane is less work to visit once.
_MOST_TAPS_PER_LANE = 1.5
# Beyond this a plane is too much work for one thread.
_LARGEST_PLANE = 1 << 20


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    if not problem.reads("indices"):
        return "there are no indices"
    if not planes.adds_exactly(_as_indexed(problem, target)):
        return "16-bit sums would be rounded at every step"
    last, lanes, overlap = problem.axes[-1], capacity(problem, target)[0], problem.overlap
    if overlap > _MOST_TAPS_PER_LANE * lanes:
        return None
    if math.prod(axis.size for axis in problem.axes if axis.index) > _LARGEST_PLANE:
        return "a plane is too large for one thread"
    if last.carried and last.size >= lanes:
        is_quicker = problem.taps <= _MOST_TAPS_PER_LANE * lanes
    else:
        is_small = (
            overlap <= 1 and problem.taps <= lanes and (last.carried or last.size >= 4 * lanes)
        )
        is_quicker = is_small and not row_pattern.misfit(problem, target)
    return "windows are so small that whole vectors are quicker" if is_quicker else None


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
