"""Vectors along the rows; constant shuffles give the taps."""

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels.reduce.cpu import blocks
from poolwright.kernels.reduce.cpu.blocks.shape import row_shape
from poolwright.kernels.reduce.problem import ReduceProblem

HANDLES = {"borders", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    shape = row_shape(problem, target)
    return "there are channels inside the rows" if shape.has_channels else blocks.misfit(shape)


def cost(problem: ReduceProblem, target: Target) -> float:
    return blocks.cost(problem, target, row_shape(problem, target))


def plan(problem: ReduceProblem, target: Target) -> Program:
    return blocks.plan(problem, target, row_shape(problem, target))
