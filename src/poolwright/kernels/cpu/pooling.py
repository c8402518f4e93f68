"""The CPU's pooling kernels, from the most particular to the one that fits everything."""

from collections.abc import Callable

from poolwright.codegen.target import Target
from poolwright.kernels.axes import Arranged, arrange
from poolwright.kernels.cpu import (
    ballots,
    blocks,
    channels,
    long_windows,
    rounds,
    split,
    stage,
    tiles,
)
from poolwright.kernels.registry import Kernel, Table

Misfit = Callable[[Arranged, Target], str | None]


def _separable(problem: Arranged, target: Target) -> str | None:
    return None if stage.sketch(problem, target).separable else "the reduction is not separable"


def _unless(rival: Misfit, reason: Misfit) -> Misfit:
    """Gives way for a `reason`, but only to a `rival` that fits."""

    def misfit(problem: Arranged, target: Target) -> str | None:
        found = reason(problem, target)
        return found if found and not rival(problem, target) else None

    return misfit


def _all(*tests: Misfit) -> Misfit:
    return lambda problem, target: next(
        filter(None, (test(problem, target) for test in tests)), None
    )


_tiles_misfit = _all(_separable, tiles.misfit)
_narrow_misfit = _all(blocks.pixels_misfit, _unless(_tiles_misfit, blocks.drawback))

TABLE = Table(
    arrange=arrange,
    kernels=(
        Kernel("mode_rounds", "counts one value at a time", rounds.misfit, rounds.plan),
        Kernel("mode_table", "counts each window in a hash table", ballots.misfit, ballots.plan),
        Kernel(
            "global_chunks",
            "reduces fixed chunks of each window, then joins them",
            _all(_separable, split.misfit),
            split.plan,
        ),
        Kernel(
            "channel_vectors",
            "vectors along the channels",
            _all(
                channels.misfit,
                _unless(_narrow_misfit, channels.ragged),
                _unless(_tiles_misfit, channels.drawback),
            ),
            channels.plan,
        ),
        Kernel(
            "window_vectors",
            "vectors along each window",
            _all(_separable, long_windows.misfit, _unless(_tiles_misfit, long_windows.drawback)),
            long_windows.plan,
        ),
        Kernel(
            "small_planes",
            "several rows or planes to a vector",
            _all(blocks.planes_misfit, _unless(_tiles_misfit, blocks.planes_drawback)),
            blocks.plan_planes,
        ),
        Kernel(
            "small_window_rows",
            "vectors along the rows; shuffles give the taps",
            _all(blocks.rows_misfit, _unless(_tiles_misfit, blocks.drawback)),
            blocks.plan_rows,
        ),
        Kernel(
            "narrow_channels",
            "width and channels as one run; shuffles give the taps",
            _narrow_misfit,
            blocks.plan_rows,
        ),
        Kernel(
            "separable_tiles",
            "one axis at a time through a tile, sharing work between windows",
            _tiles_misfit,
            tiles.plan,
        ),
        Kernel(
            "general",
            "vectors along a carried axis, at any stride",
            lambda problem, target: None,
            channels.plan,
        ),
    ),
)
