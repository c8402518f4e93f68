"""The CPU's pooling kernels, from the most particular to the one that fits everything."""

from collections.abc import Callable

from poolwright.codegen.target import Target
from poolwright.kernels.axes import Arranged, arrange
from poolwright.kernels.cpu import ballots, blocks, channels, long_windows, split, tiles
from poolwright.kernels.registry import Kernel, Table

Misfit = Callable[[Arranged, Target], str | None]


def _separable(problem: Arranged, target: Target) -> str | None:
    return "the mode is not separable" if problem.reduction.op == "mode" else None


def _little_overlap(problem: Arranged, target: Target) -> str | None:
    """Whether reading each window by itself beats keeping reduced rows in a tile."""
    overlaps = sorted(axis.overlap for axis in problem.axes)
    if overlaps[-1] > 3.5 and not _all(_separable, tiles.misfit)(problem, target):
        return "the windows overlap too much"
    return None


def _all(*tests: Misfit) -> Misfit:
    return lambda problem, target: next(
        filter(None, (test(problem, target) for test in tests)), None
    )


TABLE = Table(
    arrange=arrange,
    kernels=(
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
            _all(channels.misfit, _little_overlap),
            channels.plan,
        ),
        Kernel(
            "window_vectors",
            "vectors along each window",
            _all(_separable, long_windows.misfit, _little_overlap),
            long_windows.plan,
        ),
        Kernel(
            "small_planes",
            "several rows or planes to a vector",
            blocks.planes_misfit,
            blocks.plan_planes,
        ),
        Kernel(
            "small_window_rows",
            "vectors along the rows; shuffles give the taps",
            _all(blocks.rows_misfit, _little_overlap),
            blocks.plan_rows,
        ),
        Kernel(
            "narrow_channels",
            "width and channels as one run; shuffles give the taps",
            _all(blocks.pixels_misfit, _little_overlap),
            blocks.plan_rows,
        ),
        Kernel(
            "separable_tiles",
            "one axis at a time through a tile, sharing work between windows",
            _all(_separable, tiles.misfit),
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
