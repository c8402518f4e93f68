"""What the GPU's pooling schedules share: their reducer, and the width of their accesses."""

from dataclasses import replace

from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.kernels import tuning
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import SHORT_POSITION, Bounds, Reducer
from poolwright.kernels.windows import gpu
from poolwright.kernels.windows.axis import Axis


def sketch(problem: ReduceProblem, target: Target) -> Reducer:
    """The reducer that a kernel will have, near enough to plan by."""
    return make_reducer(problem.reduction, tile_bounds(problem), target)


def tile_bounds(problem: ReduceProblem) -> Bounds:
    """The taps of a tile are unrolled, so these are of a window whose size is baked in."""
    last = sum((axis.size - 1) * axis.index for axis in problem.axes)
    return replace(problem.bounds(), short_positions=last < SHORT_POSITION and not problem.whole)


def whole_axes(problem: ReduceProblem) -> tuple[Axis[Int], ...]:
    """See `Pass`."""
    return gpu.described(problem.whole_axes) if problem.whole_axes else ()


def parts(problem: ReduceProblem, threads: int) -> int:
    """How many groups of so many threads share a window."""
    wanted = tuning.LOOPING_THREADS // (problem.outputs * threads)
    most = min(wanted, problem.taps // tuning.PARTED_TAPS)
    return most if most >= 4 else 1


def source_run(problem: ReduceProblem, *numbers: int) -> int:
    return gpu.source_run(problem.axes, problem.reduction.source.itemsize, *numbers)


def result_run(problem: ReduceProblem, *numbers: int) -> int:
    return gpu.result_run(problem.axes, problem.reduction.result.itemsize, *numbers)
