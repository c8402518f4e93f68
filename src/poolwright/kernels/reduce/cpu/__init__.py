"""The CPU's pooling kernels, from the most particular to the one that fits everything."""

from collections.abc import Callable, Sequence

from poolwright.codegen.target import Target
from poolwright.kernels.reduce.cpu import (
    blocks,
    channel_vectors,
    global_chunks,
    mode_rounds,
    mode_table,
    narrow_channels,
    separable_tiles,
    shared,
    small_planes,
    small_window_rows,
    stencil_columns,
    window_lanes,
    window_vectors,
)
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.registry import Kernel

Misfit = Callable[[ReduceProblem, Target], str | None]


def _separable(problem: ReduceProblem, target: Target) -> str | None:
    return None if shared.sketch(problem, target).separable else "the reduction is not separable"


def _unless(rival: Misfit, reason: Misfit) -> Misfit:
    """Gives way for a `reason`, but only to a `rival` that fits."""

    def misfit(problem: ReduceProblem, target: Target) -> str | None:
        found = reason(problem, target)
        return found if found and not rival(problem, target) else None

    return misfit


def _all(*tests: Misfit) -> Misfit:
    return lambda problem, target: next(
        filter(None, (test(problem, target) for test in tests)), None
    )


_tiles_misfit = _all(_separable, separable_tiles.misfit)
_narrow_misfit = _all(narrow_channels.misfit, _unless(_tiles_misfit, blocks.drawback))

KERNELS: Sequence[Kernel] = (
    Kernel(stencil_columns, stencil_columns.misfit),
    Kernel(mode_rounds, mode_rounds.misfit),
    Kernel(mode_table, mode_table.misfit),
    Kernel(global_chunks, _all(_separable, global_chunks.misfit)),
    Kernel(
        channel_vectors,
        _all(
            channel_vectors.misfit,
            _unless(_narrow_misfit, channel_vectors.ragged),
            _unless(_tiles_misfit, channel_vectors.drawback),
        ),
    ),
    Kernel(
        window_vectors,
        _all(_separable, window_vectors.misfit, _unless(_tiles_misfit, window_vectors.drawback)),
    ),
    Kernel(small_planes, _all(small_planes.misfit, _unless(_tiles_misfit, small_planes.drawback))),
    Kernel(
        small_window_rows, _all(small_window_rows.misfit, _unless(_tiles_misfit, blocks.drawback))
    ),
    Kernel(narrow_channels, _narrow_misfit),
    Kernel(separable_tiles, _tiles_misfit),
    Kernel(channel_vectors),
    Kernel(window_lanes),
)
