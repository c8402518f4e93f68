"""Where a cell, or a result, lies among the operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolwright.codegen.values import Int
from poolwright.kernels.statistics.reducer import Factor
from poolwright.kernels.windows.axis import Axis


class Place(NamedTuple):
    """A cell, or the step from one to another: the offset in memory, and the position (index)."""

    offset: Int = 0
    position: Int = 0

    def along(self, axis: Axis[Int], cells: Int) -> Place:
        return Place(self.offset + cells * axis.source, self.position + cells * axis.index)

    def plus(self, step: Place) -> Place:
        return Place(self.offset + step.offset, self.position + step.position)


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

    def along(self, axis: Axis[Int], window: Int) -> Slot:
        return self.shifted(axis, window).counting(axis.cells(window)[1], axis.declared(window))

    def shifted(self, axis: Axis[Int], window: Int) -> Slot:
        origin = self.origin + axis.start(window) * axis.index
        return replace(self, offset=self.offset + window * axis.result, origin=origin)

    def counting(self, real: Factor, declared: Factor) -> Slot:
        return replace(self, real=(*self.real, real), declared=(*self.declared, declared))


def steps(axis: Axis[Int], lanes: int) -> tuple[list[Place], list[Slot]]:
    """The steps to consecutive cells of a carried axis, and to their results."""
    places = [Place().along(axis, lane) for lane in range(lanes)]
    return places, [Slot(lane * axis.result, lane * axis.index) for lane in range(lanes)]


def slot_of(axes: Sequence[Axis[Int]], windows: Sequence[Int]) -> Slot:
    slot = Slot()
    for axis, window in zip(axes, windows, strict=True):
        slot = slot.along(axis, window)
    return slot
