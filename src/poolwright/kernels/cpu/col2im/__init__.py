"""The CPU kernels of col2im. Each cell gathers its entries, so no two threads write to one."""

from dataclasses import replace

from poolwright.kernels.cpu.col2im import phases, runs, unrolled
from poolwright.kernels.patches.arrange import merged
from poolwright.kernels.patches.problem import Col2ImProblem
from poolwright.kernels.registry import Kernel, Table

_LONG_RUN = 32  # cells; so many channels gain nothing by joining the width


def _arrange(problem: Col2ImProblem) -> Col2ImProblem:
    return replace(problem, axes=merged(problem.axes, lambda inner: inner.window.size < _LONG_RUN))


TABLE = Table(
    (
        Kernel(
            "col2im_unrolled",
            "sums consecutive windows in vectors, with the taps of a row unrolled",
            unrolled.misfit,
            unrolled.program,
        ),
        Kernel(
            "col2im_runs",
            "sums in vectors along channels, or along the taps of one stride",
            runs.misfit,
            runs.program,
        ),
        Kernel(
            "col2im_phases",
            "sums consecutive windows in vectors, one phase of the stride at a time",
            lambda problem, target: None,
            phases.program,
        ),
    ),
    _arrange,
)
