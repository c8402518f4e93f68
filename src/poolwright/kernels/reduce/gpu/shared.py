"""What the GPU's pooling schedules share: their reducer, and the width of their accesses."""

from dataclasses import replace

from poolwright.codegen.target import Target
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import SHORT_POSITION, Bounds, Reducer
from poolwright.kernels.windows import gpu


def sketch(problem: ReduceProblem, target: Target) -> Reducer:
    """The reducer that a kernel will have, near enough to plan by."""
    return make_reducer(problem.reduction, tile_bounds(problem), target)


def tile_bounds(problem: ReduceProblem) -> Bounds:
    """The taps of a tile are unrolled, so these are of a window whose size is baked in."""
    last = sum((axis.size - 1) * axis.index for axis in problem.axes)
    return replace(problem.bounds(), short_positions=last < SHORT_POSITION and not problem.whole)


def source_run(problem: ReduceProblem, *numbers: int) -> int:
    return gpu.source_run(problem.axes, problem.reduction.source.itemsize, *numbers)


def result_run(problem: ReduceProblem, *numbers: int) -> int:
    return gpu.result_run(problem.axes, problem.reduction.result.itemsize, *numbers)
