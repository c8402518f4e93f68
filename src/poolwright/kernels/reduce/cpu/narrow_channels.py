"""Width and channels as one run; constant shuffles give the taps."""

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels.reduce.cpu import blocks
from poolwright.kernels.reduce.cpu.blocks.shape import row_shape
from poolwright.kernels.reduce.problem import ReduceProblem

HANDLES = {"borders", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    shape = row_shape(problem, target)
    return blocks.misfit(shape) if shape.has_channels else "there are no channels inside the rows"


def cost(problem: ReduceProblem, target: Target) -> float:
    return blocks.cost(problem, target, row_shape(problem, target))


def plan(problem: ReduceProblem, target: Target) -> Program:
    return blocks.plan(problem, target, row_shape(problem, target))
