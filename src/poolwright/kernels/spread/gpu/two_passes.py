"""Shares out along the rows, and then along the other axes: a cell costs the sum of the sides."""

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import tuning
from poolwright.kernels.selector import costs
from poolwright.kernels.spread import separated
from poolwright.kernels.spread.gpu import cell_gather, gather_tiles
from poolwright.kernels.spread.problem import SpreadProblem

_SCHEDULES = gather_tiles, cell_gather


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    return separated.misfit(problem, target) or (
        None if problem.overlap > 4 else "windows seldom overlap"
    )


def cost(problem: SpreadProblem, target: Target) -> float:
    passes, room = separated.passes(problem, target)
    cheapest = (min(costs(part, _SCHEDULES, target).values()) for part in passes)
    return sum(cheapest) + 2 * room / tuning.bytes_per_cycle(target)


def plan(problem: SpreadProblem, target: Target) -> Program:
    return separated.plan(problem, target, _SCHEDULES)
