"""Several rows or planes to a vector."""

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels.reduce.cpu import blocks
from poolwright.kernels.reduce.cpu.blocks.shape import planes_shape, row_shape
from poolwright.kernels.reduce.problem import ReduceProblem

HANDLES = {"borders", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    shape = planes_shape(problem, target)
    if len(shape.inner) == len(row_shape(problem, target).inner):
        return "a row of results fills enough of a vector"
    return blocks.misfit(shape)


def cost(problem: ReduceProblem, target: Target) -> float:
    return blocks.cost(problem, target, planes_shape(problem, target))


def plan(problem: ReduceProblem, target: Target) -> Program:
    return blocks.plan(problem, target, planes_shape(problem, target))
