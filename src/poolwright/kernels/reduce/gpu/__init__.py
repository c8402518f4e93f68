"""The GPU's pooling kernels, from the most particular to the one that fits everything."""

from collections.abc import Sequence

from poolwright.codegen.target import Target
from poolwright.kernels.reduce.gpu import (
    axis_passes,
    mode_table,
    shared,
    staged_tiles,
    stencil_columns,
    team_loops,
    thread_scans,
    thread_tiles,
    tilings,
)
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.registry import Kernel

# A thread that takes more taps than this alone is slower than a team, unless windows overlap.
_MOST_LONELY_TAPS = 64


def _tiles_misfit(problem: ReduceProblem, target: Target) -> str | None:
    if problem.taps > _MOST_LONELY_TAPS and problem.overlap < 4:
        return "the windows are large, and share few cells"
    return tilings.misfit(problem, target)


def _staged_misfit(problem: ReduceProblem, target: Target) -> str | None:
    if reason := _tiles_misfit(problem, target):
        return reason
    inner, itemsize = problem.axes[-1].window, problem.reduction.source.itemsize
    if shared.source_run(problem, inner.size) * itemsize == 16 and inner.count > 1:
        return "the rows are aligned, so wide loads need no staging"
    return staged_tiles.misfit(problem, target)


KERNELS: Sequence[Kernel] = (
    Kernel(stencil_columns, stencil_columns.misfit),
    Kernel(axis_passes, axis_passes.misfit),
    Kernel(staged_tiles, _staged_misfit),
    Kernel(thread_tiles, _tiles_misfit),
    Kernel(mode_table, mode_table.misfit),
    Kernel(thread_scans, thread_scans.misfit),
    Kernel(team_loops),
)
