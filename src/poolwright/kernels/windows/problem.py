"""What an operator asks of any family of kernels. A problem is validated and has no empty axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, I64, Type
from poolwright.core.lazy import cached_property
from poolwright.kernels import tuning
from poolwright.kernels.windows.arrange import arrange
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.operands import Operand


@dataclass(frozen=True)
class Problem:
    """`axes` are in logical order until they are `arranged`."""

    axes: tuple[Axis[int], ...]
    operands: tuple[Operand, ...]
    known: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def arranged(self, target: Target) -> Self:
        return replace(self, axes=arrange(self.axes))

    @property
    def needs(self) -> set[str]:
        """What a kernel must list in its `HANDLES`."""
        shares = {"shares" for axis in self.axes if axis.shares}
        return shares | {"borders" for axis in self.axes if axis.border}

    @property
    def sequel(self) -> Problem | None:
        """What is left to do to the same operands afterwards."""
        return None

    @cached_property
    def with_channels(self) -> tuple[Axis[int], ...]:
        """The axes, ending in a row and then a carried axis."""
        return self.axes if self.axes[-1].carried and self.axes[:-1] else (*self.axes, UNIT)

    @cached_property
    def recurs(self) -> bool:
        """Whether its row's length will come again, and so is worth a CPU kernel of its own.

        The layers of networks and the blocks of volumes do. Images and series come in every size.
        """
        *outer, row, channel = self.with_channels
        planes = channel.size * math.prod(axis.size for axis in outer if axis.carried)
        if row.size.bit_count() == 1:
            planes *= math.prod(axis.size for axis in outer[:-1] if not axis.carried)
        if planes < tuning.LAYER_PLANES or (self.is_line and not row.whole):
            return False
        if channel.size >= tuning.LAYER_PLANES:
            return row.size <= tuning.BAKED_PIXELS * (tuning.BAKED_PIXELS if row.whole else 1)
        return row.size <= (tuning.BAKED_RUN if row.whole else tuning.BAKED_ROW)

    @cached_property
    def is_fleeting(self) -> bool:
        """Whether a few kernels must serve rows of every length, even the shortest."""
        rows = math.prod(axis.count for axis in self.with_channels[:-2])
        return not self.recurs and rows < tuning.MANY_ROWS

    @cached_property
    def own_kernel(self) -> int:
        """What a kernel adds to its cost if it serves this length of row alone."""
        planes = math.prod(axis.size for axis in self.axes[:-1] if axis.carried)
        return tuning.OWN_KERNEL * self.is_fleeting * (planes if planes <= tuning.COLOURS else 1)

    def bakes_channels(self, channels: int) -> bool:
        """Whether so many will come again, or have pixels enough to be worth a CPU kernel."""
        is_usual = channels <= tuning.BAKED_CHANNELS or channels % tuning.LAYER_CHANNELS == 0
        has_pixels = self.outputs >= channels * tuning.MANY_PIXELS
        return (is_usual or has_pixels) and channels <= tuning.BAKED_RUN

    def block_of(self, channels: int, most: int, lanes: int) -> int:
        """How many channels to take at once, where `most` fill the registers. Of a count that is
        not baked in, two blocks of whole vectors overlap, so that many counts share a kernel."""
        if channels >= most or channels % lanes == 0 or self.bakes_channels(channels):
            return min(channels, most)
        return floor_power(channels) if channels < lanes else -(-channels // (2 * lanes)) * lanes

    @property
    def is_line(self) -> bool:
        """Whether nothing outside the row is pooled."""
        return all(axis.carried for axis in self.with_channels[:-2])

    @property
    def rows_last(self) -> tuple[Axis[int], ...]:
        """The axes, with the innermost pooled one moved to the end."""
        last = max((i for i, axis in enumerate(self.axes) if not axis.carried), default=0)
        return (*self.axes[:last], *self.axes[last + 1 :], self.axes[last])

    @cached_property
    def overlap(self) -> float:
        return math.prod(axis.overlap for axis in self.axes)

    @cached_property
    def taps(self) -> int:
        return math.prod(axis.most for axis in self.axes)

    @property
    def counted(self) -> int:
        """The taps, where a cell counts once for each of its shares."""
        return math.prod(axis.shares.window if axis.shares else axis.most for axis in self.axes)

    @cached_property
    def cells(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @cached_property
    def outputs(self) -> int:
        """How many windows there are."""
        return math.prod(axis.count for axis in self.axes)

    @property
    def traffic(self) -> int:
        """About how many bytes any kernel must move."""
        entries = math.prod([axis.count * (axis.kernel if axis.tap else 1) for axis in self.axes])
        return (self.cells + entries) * self.operands[0].type.size

    @property
    def position(self) -> Type:
        """The type that holds the index of any tap."""
        farthest = sum((a.size + a.before + a.window.span) * a.index for a in self.axes if a.index)
        return I32 if farthest < I32.highest else I64


Asked = TypeVar("Asked", bound=Problem)
Fact = TypeVar("Fact")


def once(find: Callable[[Asked, Target], Fact]) -> Callable[[Asked, Target], Fact]:
    """Keeps what several kernels ask about a problem, since each new shape pays for selection."""

    @functools.wraps(find)
    def found(problem: Asked, target: Target) -> Fact:
        known = problem.known.get(find)
        if known is None or known[0] is not target:
            known = problem.known[find] = target, find(problem, target)
        return known[1]

    return found
