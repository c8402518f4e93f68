"""Where a cell, or a result, lies among the operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolwright.codegen.values import Int, Value, times
from poolwright.kernels.statistics.reducer import Factor
from poolwright.kernels.windows.axis import Axis, nearest


class Place(NamedTuple):
    """A cell, or the step from one to another."""

    offset: Int = 0
    position: Int = 0  # its index
    area: Int = 0  # the offset of its weight
    outside: Int = 0  # negative if it is `pad_value`
    weight: Int = 0  # the offset of the weight of the tap that it is read for
    share: Int = 1  # how many times it counts in that window

    def along(self, axis: Axis[Int], cell: Int) -> Place:
        """To this cell of the axis."""
        real, outside = axis.find(cell)
        if axis.border is None:
            return self.step(axis, real)
        position = self.position + times(cell - axis.border.before, axis.index)
        return self.step(axis, real)._replace(position=position, outside=self.outside | outside)

    def step(self, axis: Axis[Int], cells: Int) -> Place:
        """So many cells on in memory, whatever border lies there."""
        steps = (times(cells, stride) for stride in (axis.source, axis.index, axis.area))
        return self.plus(Place(*steps))

    def plus(self, step: Place) -> Place:
        return Place(
            self.offset + step.offset,
            self.position + step.position,
            self.area + step.area,
            self.outside | step.outside,
            self.weight + step.weight,
            self.share,
        )


def step_across(axis: Axis[Int], start: Int, cells: int, clamped: bool = False) -> Place:
    """The step to a cell that may lie in the border, from where cell `start` would be in memory.

    If `clamped`, a cell beyond the border is harmless.
    """
    assert axis.border is not None
    real, outside = axis.find(nearest(start + cells, axis.size - 1, clamped, clamped)[0])
    moved = Place().step(axis, real - (start - axis.border.before))
    return moved._replace(position=times(cells, axis.index), outside=outside)


def run(lanes: int) -> list[Place]:
    """The steps to neighbouring cells."""
    return [Place(lane) for lane in range(lanes)]


@dataclass(frozen=True)
class Slot:
    """A result, or a vector of them: the offset in the outputs, and what `Tally` wants to know."""

    offset: Int = 0
    origin: Int = 0
    real: tuple[Factor, ...] = ()
    declared: tuple[Factor, ...] = ()
    weight: Value | None = None

    def along(self, axis: Axis[Int], window: Int) -> Slot:
        if axis.shares:
            return self.shifted(axis, window).counting(axis.shares.window, axis.shares.window)
        return self.shifted(axis, window).counting(axis.cells(window)[1], axis.declared(window))

    def shifted(self, axis: Axis[Int], window: Int) -> Slot:
        origin = self.origin + axis.start(window) * axis.index
        return replace(self, offset=self.offset + window * axis.result, origin=origin)

    def counting(self, real: Factor, declared: Factor) -> Slot:
        return replace(self, real=(*self.real, real), declared=(*self.declared, declared))


def steps(axis: Axis[Int], lanes: int) -> tuple[list[Place], list[Slot]]:
    """The steps to consecutive cells of a carried axis, and to their results."""
    places = [Place().step(axis, lane) for lane in range(lanes)]
    return places, [Slot(lane * axis.result, lane * axis.index) for lane in range(lanes)]


def slot_of(axes: Sequence[Axis[Int]], windows: Sequence[Int]) -> Slot:
    slot = Slot()
    for axis, window in zip(axes, windows, strict=True):
        slot = slot.along(axis, window)
    return slot
