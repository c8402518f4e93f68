"""Walking the tiles of a pyramid, and the rows of windows that each level has in one."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.target import Target
from poolwright.codegen.units import units
from poolwright.codegen.values import Int, Truth, ceil_div, minimum
from poolwright.kernels import tuning
from poolwright.kernels.reduce.pyramid.problem import Step

Steps = Sequence[Step]


def tile_count(top: Steps) -> int:
    return math.prod(int(ceil_div(step.count, step.tile)) for step in top)


def tile_windows(level: Steps) -> int:
    return math.prod(int(step.tile) for step in level)


def lead(first: Steps, level: Steps, itemsize: int, target: Target) -> Int:
    """How many cells ahead to prefetch: whole rows of `level`, unless they are very long."""
    least = tuning.PAGE_BYTES // 2 // itemsize
    row = int(level[-2].block) * int(first[-2].source) if level[:-1] else 0
    return Dynamic(
        -(-least // abs(row)) * row
        if 0 < abs(row) * itemsize <= tuning.unit_bytes(target)
        else least
    )


def tiles(k: CpuKernel, top: Steps) -> Iterator[list[Int]]:
    return units(k, [ceil_div(step.count, step.tile) for step in top])


def rows(k: CpuKernel, level: Steps, tile: Sequence[Int]) -> Iterator[list[Int]]:
    """Loops over the windows on all axes but the last."""
    return nested(k, [step.windows(at) for step, at in zip(level[:-1], tile, strict=False)])


def nested(k: CpuKernel, ranges: Sequence[tuple[Int, Int]]) -> Iterator[list[Int]]:
    with contextlib.ExitStack() as loops:
        yield [loops.enter_context(k.loop(*ends)) for ends in ranges]


def offset(windows: Sequence[Int], level: Steps, stride: str) -> Int:
    return sum(
        (w * getattr(step, stride) for w, step in zip(windows, level, strict=False)), start=0
    )


def tile_start(level: Steps, tile: Sequence[Int]) -> Int:
    """Where the first window of a tile would be kept, if they all were."""
    return offset([at * step.tile for at, step in zip(tile, level, strict=True)], level, "kept")


def are_whole(level: Steps, windows: Sequence[Int]) -> Truth:
    whole: Truth = True
    for step, window in zip(level, windows, strict=False):
        if not isinstance(step.block, int) or step.block > 1:
            whole = (window < step.whole) & whole
    return whole


def taps(level: Steps, windows: Sequence[Int], clipped: bool) -> Iterator[tuple[Int, Truth]]:
    """For each tap of a window, where it is read and whether it is real. All may be read."""
    level = level[: len(windows)]
    for tap in itertools.product(*[range(step.factor) for step in level]):
        at: Int = 0
        real: Truth = True
        for step, window, along in zip(level, windows, tap, strict=True):
            cell = window * step.factor + along
            if clipped and along:
                real, cell = (cell < step.size) & real, minimum(cell, step.size - 1)
            at += cell * step.source
        yield at, real
