"""Which windows hold a cell. Every cell sums its own gradient, so no two threads write one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.values import Int, ceil_div, maximum, minimum
from poolwright.kernels.axes import Axis, Strided
from poolwright.kernels.patches.axis import Windows
from poolwright.kernels.patches.problem import PatchAxis


class Holders(NamedTuple):
    """`number` windows along one axis, `step` apart."""

    first: Int
    number: Int
    step: int = 1


@dataclass(frozen=True)
class Reach:
    """An axis as its cells see it. An adaptive one has no `windows`."""

    axis: Axis
    windows: Windows | None

    @classmethod
    def of(cls, strided: Strided, size: bool = False, strides: bool = False) -> "Reach":
        axis = strided.axis(size, strides)
        if axis.adaptive:
            return cls(axis, None)
        baked = ["image", "stride", "before", "kernel", *["size", "count"] * size]
        return cls(axis, Windows.of(PatchAxis(strided.window, 0, 0, 0), *baked))

    @property
    def single(self) -> bool:
        """Whether one window holds every cell."""
        w = self.windows
        return w is not None and w.tiled and isinstance(w.count, int) and w.count == 1

    def holding(self, cell: Int) -> Holders:
        """The windows that hold a cell."""
        if self.windows is None:
            return self.touching(cell, 1)
        window, _, count = self.windows.covering(cell)
        return Holders(window, count, -self.windows.cover_steps[0])

    def touching(self, start: Int, cells: int) -> Holders:
        """The windows whose spans meet a run of cells."""
        a = self.axis
        if self.single:
            return Holders(0, 1)
        if a.adaptive:
            first = start * a.count // a.size
            return Holders(first, ceil_div((start + cells) * a.count, a.size) - first)
        behind = start + (a.before - (a.kernel - 1) * a.dilation)
        first = ceil_div(maximum(behind, 0), a.stride)
        stop = minimum((start + (cells - 1 + a.before)) // a.stride + 1, a.count)
        return Holders(first, stop - first)


def each(k: Builder, holders: Sequence[Holders]) -> Iterator[list[Int]]:
    """Loops over the windows that are the product of those along each axis."""
    if not holders:
        yield []
        return
    first, count, step = holders[-1]
    for outer in each(k, holders[:-1]):
        with k.loop(0, count) as number:
            yield [*outer, first + number * step]
