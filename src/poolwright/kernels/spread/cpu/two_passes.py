"""Shares out along the rows, and then whole rows along the other axes.

The first pass, which needs shuffles or narrow vectors, then has only the result's rows to do.
"""

import math

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import tuning
from poolwright.kernels.selector import costs
from poolwright.kernels.spread import separated
from poolwright.kernels.spread.cpu import phases, row_pattern, runs, sweep
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.tuning import PRICES

_SCHEDULES = runs, row_pattern, sweep, phases


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    if reason := separated.misfit(problem, target):
        return reason
    outer = [axis for axis in problem.axes if not axis.carried][:-1]
    if (
        problem.cells * math.prod(axis.count / axis.size for axis in outer)
        > tuning.MOST_WORKSPACE // 4
    ):
        return "the first pass would leave too much in memory"
    return None


def cost(problem: SpreadProblem, target: Target) -> float:
    passes, room = separated.passes(problem, target)
    price = PRICES.far_line if room > target.caches.second else PRICES.near_line
    cheapest = (min(costs(part, _SCHEDULES, target).values()) for part in passes)
    # Its passes are two more kernels, whose own costs make light of small images.
    return sum(cheapest) + 3 * problem.own_kernel + 3 * room / tuning.CACHE_LINE * price


def plan(problem: SpreadProblem, target: Target) -> Program:
    return separated.plan(problem, target, _SCHEDULES)
