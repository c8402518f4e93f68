"""What the GPU's pooling schedules share: which numbers are baked in, and how far offsets reach."""

from collections.abc import Sequence
from dataclasses import replace

from poolwright.codegen.target import Target
from poolwright.codegen.types import I64
from poolwright.kernels.axes import Arranged, Axis, Strided
from poolwright.kernels.gpu.frame import widest_run
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import SHORT_POSITION, Bounds, Reducer

# Dividing by a number that is baked in is cheap. Longer axes share a kernel whatever their size.
LONGEST_BAKED = 512


def baked(axes: Sequence[Strided]) -> list[tuple[bool, bool]]:
    """Whether each axis's size is baked in, and its strides.

    The batch is left to run time, as are long axes and the strides that step over them.
    """
    result = []
    strides = True
    for axis in reversed(axes):
        is_batch = axis.carried and axis is axes[0]
        size = axis.window.size <= LONGEST_BAKED and not is_batch
        result.append((size, strides))
        strides &= size
    return result[::-1]


def described(axes: Sequence[Strided]) -> tuple[Axis, ...]:
    return tuple(axis.axis(*flags) for axis, flags in zip(axes, baked(axes), strict=True))


def sketch(problem: Arranged, target: Target) -> Reducer:
    """The reducer that a kernel will have, near enough to plan by."""
    return make_reducer(problem.reduction, tile_bounds(problem), target)


def tile_bounds(problem: Arranged) -> Bounds:
    last = sum((axis.window.size - 1) * axis.weight for axis in problem.axes)
    short = last < SHORT_POSITION and problem.fixed_bounds is None
    return replace(problem.bounds(()), short_positions=short)


def reach(problem: Arranged) -> int:
    """No offset, position or intermediate coordinate passes this, padding included."""
    if problem.bounds(()).position == I64:
        return int(I64.highest)
    total = problem.taps
    for axis in problem.axes:
        w = axis.window
        # A thread's last tile may run past the last window, but by less than their number.
        cells = w.size + w.before + w.span + 2 * w.count * w.stride
        total += cells * max(abs(axis.source), axis.weight, 1) + 2 * w.count * abs(axis.result)
        total += (w.count + 1) * w.size * w.adaptive
    return total


def source_run(problem: Arranged, *numbers: int) -> int:
    """The most cells of the innermost axis in an aligned load; see `widest_run`."""
    *outer, inner = problem.axes
    strides = [axis.source for axis in outer if axis.window.size > 1]
    itemsize = problem.reduction.source.itemsize
    return widest_run(itemsize, *strides, *numbers) if inner.source == 1 else 1


def result_run(problem: Arranged, *numbers: int) -> int:
    """The most results along the innermost axis in an aligned store."""
    *outer, inner = problem.axes
    strides = [axis.result for axis in outer if axis.window.count > 1]
    itemsize = problem.reduction.result.itemsize
    return widest_run(itemsize, inner.window.count, *strides, *numbers) if inner.result == 1 else 1
