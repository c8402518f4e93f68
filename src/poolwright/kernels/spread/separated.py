"""The gradient of a sum or a mean as two problems: along the rows, and along the other axes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import storage
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels.selector import Kernel, choose
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.statistics.statistic import Linear
from poolwright.kernels.windows.operands import in_workspace
from poolwright.kernels.windows.problem import once


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    if problem.forward is None or not isinstance(problem.forward.derivative, Linear):
        return "only the gradients of sums and means separate"
    return None if sum(not axis.carried for axis in problem.axes) > 1 else "one axis is pooled"


def plan(problem: SpreadProblem, target: Target, schedules: Sequence[Kernel]) -> Program:
    parts, room = passes(problem, target)
    first, second = (choose(part, schedules, target) for part in parts)
    return Program(
        first.stages + second.stages, room, explanation=f"{first.name}, then {second.name}"
    )


@once
def passes(problem: SpreadProblem, target: Target) -> tuple[list[SpreadProblem], int]:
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
    parts = (
        SpreadProblem(tuple(first), (entries, between), replace(reduction, result=wide), forward),
        SpreadProblem(tuple(second), (back, image), replace(reduction, source=wide), once_more),
    )
    return [part.arranged(target) for part in parts], room
