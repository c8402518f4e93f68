"""What a tap holds that lies outside the image."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.values import Int, Value, select
from poolwright.kernels.windows.axis import Axis, Border, nearest


class Found(NamedTuple):
    """A cell that is safe to read, and numbers that are negative if it only stands in."""

    cell: Int
    for_fill: Int = 0
    for_constant: Int = 0


@dataclass(frozen=True)
class Outside:
    """The axes count real cells only. `borders` has each one's `pad_mode`, or is empty."""

    fill: int = 0  # the bits of a tap that lies outside the image and any border
    constant: int = 0  # those of `pad_value`
    borders: tuple[Border | None, ...] = ()
    givens: Givens | None = field(default=None, repr=False)

    def deferred(self, borders: tuple[Border | None, ...] = ()) -> "Outside":
        """For a kernel, to which any bits but 0 are given at run time."""
        givens = Givens()
        fill = self.fill and givens.add("fill", self.fill)
        return Outside(
            fill, self.constant and givens.add("constant", self.constant), borders, givens
        )

    def border(self, axis: int) -> Border | None:
        return self.borders[axis] if self.borders else None

    def find(self, axes: Sequence[Axis[Int]], number: int, cell: Int) -> Found:
        axis, border = axes[number], self.border(number)
        if border is None:
            return Found(*nearest(cell, axis.size - 1, axis.before > 0, axis.overhang > 0))
        size = axis.size + (border.before + border.after)
        cell, beyond = nearest(cell + border.before, size - 1, False, axis.overhang > border.after)
        real, constant = replace(axis, size=size, border=border).find(cell)
        return Found(real, beyond, constant)

    def covered(self, cells: Value, found: Sequence[Found]) -> Value:
        """The entries, given the `cells` that were read where each axis has `found` them."""
        _, for_fill, for_constant = zip(*found, strict=True)
        for signs, bits in ((for_constant, self.constant), (for_fill, self.fill)):
            is_outside = functools.reduce(operator.or_, signs) < 0
            cells = select(is_outside, cells.k.value(bits, cells.type, cells.lanes), cells)
        return cells
