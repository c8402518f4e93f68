"""The GPU's pooling kernels, from the most particular to the one that fits everything."""

from poolwright.codegen.target import Target
from poolwright.kernels.axes import Arranged, arrange
from poolwright.kernels.gpu import ballots, describe, direct, loops, passes, staged, tilings
from poolwright.kernels.registry import Kernel, Table

# A thread that takes more taps than this alone is slower than a team, unless windows overlap.
_MOST_LONELY_TAPS = 64


def _tiles_misfit(problem: Arranged, target: Target) -> str | None:
    if problem.taps > _MOST_LONELY_TAPS and problem.overlap < 4:
        return "the windows are large, and share few cells"
    return tilings.misfit(problem, target)


def _staged_misfit(problem: Arranged, target: Target) -> str | None:
    if reason := _tiles_misfit(problem, target):
        return reason
    inner, itemsize = problem.axes[-1].window, problem.reduction.source.itemsize
    if describe.source_run(problem, inner.size) * itemsize == 16 and inner.count > 1:
        return "the rows are aligned, so wide loads need no staging"
    return staged.misfit(problem, target)


TABLE = Table(
    arrange=arrange,
    kernels=(
        Kernel("axis_passes", "one axis at a time", passes.misfit, passes.plan),
        Kernel("staged_tiles", "slabs pass through local memory", _staged_misfit, staged.plan),
        Kernel("thread_tiles", "each thread pools a tile of windows", _tiles_misfit, direct.plan),
        Kernel("mode_table", "a team counts each window's values", ballots.misfit, ballots.plan),
        Kernel("team_loops", "a team loops over each window", lambda *_: None, loops.plan),
    ),
)
