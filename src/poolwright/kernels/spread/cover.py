"""Which windows hold a cell, and at which of their taps."""

import math
from typing import NamedTuple

from poolwright.codegen.values import Int, ceil_div, is_number, maximum, minimum, select, times
from poolwright.kernels.windows.axis import Axis


class Cover(NamedTuple):
    """The first of a `number` of windows, each `back` before the last, whose tap moves `on`."""

    window: Int
    tap: Int
    number: Int
    back: int = -1
    on: int = 0

    def nth(self, n: Int) -> tuple[Int, Int]:
        return self.window - n * self.back, self.tap + times(n, self.on)


def is_tiled(axis: Axis[int]) -> bool:
    abutting = axis.dilation == 1 and (axis.kernel == axis.stride or axis.count == 1)
    return abutting and not axis.adaptive and axis.window.overhang >= 0


def most_covering(axis: Axis[int]) -> int:
    """No cell is in more windows than this."""
    if axis.adaptive:
        return -(-axis.count // axis.size) + 1
    common = math.gcd(axis.stride, axis.dilation)
    return min(-(-axis.kernel * common // axis.stride), -(-axis.count * common // axis.dilation))


def phase(axis: Axis[Int], cell: Int) -> Cover:
    """The windows that would hold a cell if they went on without end in both directions."""
    common = math.gcd(axis.stride, axis.dilation)
    back, on, position = axis.dilation // common, axis.stride // common, cell + axis.before
    # The smallest tap for which `position - tap * dilation` is a multiple of the stride.
    tap = position // common % on if on > 1 else 0
    if (inverse := pow(back, -1, on)) > 1:
        tap = tap * inverse % on
    number = ceil_div(axis.kernel - tap, on)
    if common > 1:
        number = select(position % common > 0, 0, number)
    return Cover((position // common + (on - tap) * back) // on - back, tap, number, back, on)


def covering(axis: Axis[Int], cell: Int) -> Cover:
    """The windows that hold a cell of the image. If there are none, the first is no window."""
    if axis.adaptive:
        return touching(axis, cell, 1)
    if axis.tiled:
        position = cell + axis.before
        if is_number(axis.kernel, 1):
            return Cover(position, 0, 1)
        if is_number(axis.count, 1):
            return Cover(0, position, 1)
        return Cover(position // axis.stride, position % axis.stride, 1)
    cover = phase(axis, cell)
    skipped = ceil_div(maximum(cover.window - (axis.count - 1), 0), cover.back)
    number = maximum(minimum(cover.number, (cover.window + cover.back) // cover.back) - skipped, 0)
    return Cover(*cover.nth(skipped), number, cover.back, cover.on)


def touching(axis: Axis[Int], start: Int, cells: int) -> Cover:
    """The windows whose spans meet a run of cells. The tap is not found."""
    if axis.adaptive:
        first = start * axis.count // axis.size
        return Cover(first, 0, ceil_div((start + cells) * axis.count, axis.size) - first)
    first = ceil_div(maximum(start - (axis.end(0) - 1), 0), axis.stride)
    stop = minimum((start + (cells - 1 + axis.before)) // axis.stride + 1, axis.count)
    return Cover(first, 0, stop - first)
