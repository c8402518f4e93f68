"""Shares out along the rows, and then whole rows along the other axes.

The first pass, which needs shuffles or narrow vectors, then has only the result's rows to do.
"""

import math
from dataclasses import replace

import numpy as np

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import storage
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels import tuning
from poolwright.kernels.selector import choose, costs
from poolwright.kernels.spread.cpu import phases, row_pattern, runs, sweep
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.statistics.statistic import Linear
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.operands import in_workspace
from poolwright.kernels.windows.problem import once

_SCHEDULES = runs, row_pattern, sweep, phases


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    if problem.forward is None or not isinstance(problem.forward.derivative, Linear):
        return "only the gradients of sums and means separate"
    outer = [axis for axis in problem.axes if not axis.carried][:-1]
    if not outer:
        return "one axis is pooled"
    if (
        problem.cells * math.prod(axis.count / axis.size for axis in outer)
        > tuning.MOST_WORKSPACE // 4
    ):
        return "the first pass would leave too much in memory"
    return None


def cost(problem: SpreadProblem, target: Target) -> float:
    passes, room = _passes(problem, target)
    price = PRICES.far_line if room > target.caches.second else PRICES.near_line
    cheapest = (min(costs(part, _SCHEDULES, target).values()) for part in passes)
    return sum(cheapest) + 3 * room / tuning.CACHE_LINE * price


def plan(problem: SpreadProblem, target: Target) -> Program:
    passes, room = _passes(problem, target)
    first, second = (choose(part, _SCHEDULES, target) for part in passes)
    return Program(
        first.stages + second.stages, room, explanation=f"{first.name}, then {second.name}"
    )


@once
def _passes(problem: SpreadProblem, target: Target) -> tuple[list[SpreadProblem], int]:
    """With the bytes of the dense array, of full precision, that lies between them."""
    axes, reduction, forward = problem.axes, problem.reduction, problem.forward
    assert forward is not None
    row = max(number for number, axis in enumerate(axes) if not axis.carried)
    lengths = [axis.size if number == row else axis.count for number, axis in enumerate(axes)]
    first, second = [], []
    for number, (axis, length, step) in enumerate(
        zip(axes, lengths, dense_strides(lengths), strict=True)
    ):
        windows = (axis.window, AxisWindow(length, length))[:: 1 if number == row else -1]
        first.append(axis.but(windows[0], source=step))
        second.append(axis.but(windows[1], result=step))
    wide = np.result_type(
        np.float32, *(t for t in (reduction.source, reduction.result) if t.itemsize > 2)
    )
    (between,), room = in_workspace(
        {"image": storage(wide)}, math.prod(lengths), len(problem.operands)
    )
    entries, image = problem.operands
    back = replace(between, name=entries.name, written=False)
    # A divisor that is given is applied once. Any other has a factor for each axis.
    once_more = replace(forward, divisor=forward.divisor and 1)
    passes = (
        SpreadProblem(tuple(first), (entries, between), replace(reduction, result=wide), forward),
        SpreadProblem(tuple(second), (back, image), replace(reduction, source=wide), once_more),
    )
    return [part.arranged(target) for part in passes], room
