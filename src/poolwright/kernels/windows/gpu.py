"""The axes as a GPU sees them: what is baked in, how wide an access is, how far offsets go."""

from collections.abc import Sequence

from poolwright.codegen.groups import widest_run
from poolwright.codegen.values import Int
from poolwright.kernels import tuning
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.problem import Problem


def source_run(axes: Sequence[Axis[int]], itemsize: int, *numbers: int) -> int:
    """The most cells of the innermost axis in an aligned access; see `widest_run`."""
    strides = [axis.source for axis in axes[:-1] if axis.size > 1]
    return widest_run(itemsize, *strides, *numbers) if axes[-1].source == 1 else 1


def result_run(axes: Sequence[Axis[int]], itemsize: int, *numbers: int) -> int:
    """The same for the windows of the innermost axis."""
    strides = [axis.result for axis in axes[:-1] if axis.count > 1]
    strides += [axes[-1].count, *(axis.tap for axis in axes)]
    return widest_run(itemsize, *strides, *numbers) if axes[-1].result == 1 else 1


def described(axes: Sequence[Axis[int]]) -> tuple[Axis[Int], ...]:
    """The batch is left to run time, as are long axes and the strides that step over them."""
    batch = axes[0].carried
    short = [(a.count if a.tap else a.size) <= tuning.GPU_BAKED for a in axes]
    # Any stride of a patch matrix may step over any axis.
    varies = any(axis.tap for axis in axes) and not all(short[batch:])
    return tuple(
        axis.baked(size=short[i] and i >= batch, strides=all(short[i + 1 :]) and not varies)
        for i, axis in enumerate(axes)
    )


def extent(problem: Problem) -> int:
    """No offset, position or intermediate coordinate passes this, padding included."""
    total = problem.counted
    for a in problem.axes:
        # A thread's last tile may run past the last window.
        windows = a.count + min(a.count, 512)
        cells = max(a.size, windows * a.stride) + a.before + a.window.span
        total += cells * max(abs(a.source), a.index, 1) + windows * abs(a.result)
        total += a.kernel * (abs(a.tap) + abs(a.weight)) + (a.count + 1) * a.size * a.adaptive
        total += (a.size + 2) * (a.shares.cell if a.shares else 0)
        total += a.stride * a.stride * (a.dilation > 1)
    return total
