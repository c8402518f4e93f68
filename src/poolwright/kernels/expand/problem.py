"""An im2col call."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poolwright.codegen.builder import Builder
from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.core.dtypes import DType
from poolwright.core.lazy import cached_property
from poolwright.core.window import AxisWindow
from poolwright.kernels import tuning
from poolwright.kernels.expand.borders import Outside
from poolwright.kernels.windows.arrange import arrange, plain
from poolwright.kernels.windows.axis import STRIDES, Axis
from poolwright.kernels.windows.operands import operands
from poolwright.kernels.windows.problem import Problem


@dataclass(frozen=True)
class Listed:
    """The `count` taps of a footprint, whose entries lie `step` apart."""

    axes: tuple[int, ...]
    table: Any  # a row for each, with its number along those axes
    count: Int
    step: Int

    def taps(self, k: Builder, entry: Int) -> dict[int, Int]:
        row = self.table + entry * len(self.axes)
        return {axis: (row + i).load().to(k.index) for i, axis in enumerate(self.axes)}


@dataclass(frozen=True)
class ExpandProblem(Problem):
    """Copies the taps of every window from the image to the matrix, as unsigned integers.

    Channels are an axis like the others: its windows are the groups, its taps the channels of one
    group, and channel padding is its overhang.
    """

    outside: Outside = field(default_factory=Outside)
    bias: int | None = None  # the bits of one more entry for each patch ...
    bias_offset: int = 0  # ... which lies this far from the patch's first
    byte_swapped: bool = False  # the image is, and the matrix is not
    # A flag for each tap, at the axes' `weight` strides. The entries of those that are set lie
    # `entry_step` apart, and their axes have no `tap` stride.
    footprint: "np.ndarray[Any, Any] | None" = field(default=None, compare=False)
    entry_step: int = 0

    @classmethod
    def of(cls, axes: tuple[Axis[int], ...], dtype: DType, **more: Any) -> "ExpandProblem":
        bits = np.dtype(f"u{dtype.itemsize}")
        both = operands({"image": bits}, {"matrix": bits})
        return cls(axes, both, byte_swapped=not dtype.isnative, **more)

    @property
    def itemsize(self) -> int:
        return self.operands[0].type.size

    @property
    def needs(self) -> set[str]:
        return set() if self.footprint is None else {"footprint"}

    @cached_property
    def entry_taps(self) -> "dict[int, np.ndarray[Any, Any]]":
        """For each axis of the footprint, the tap of each entry."""
        flat = np.flatnonzero(() if self.footprint is None else self.footprint)
        return {i: flat // a.weight % a.kernel for i, a in enumerate(self.axes) if a.weight}

    @cached_property
    def listed(self) -> Listed | None:
        if self.footprint is None:
            return None
        taps = np.stack([*self.entry_taps.values()], 1).astype("int32")
        counts = Dynamic(len(taps)), Dynamic(self.entry_step)
        return Listed(tuple(self.entry_taps), Table(taps), *counts)

    def arranged(self, target: Target) -> "ExpandProblem":
        """Borders move from the axes to `outside`, so that to a schedule they are padding."""
        axes = arrange(map(plain, self.axes), unit=tuning.NEAR)
        axes = axes if target.is_gpu else arrange(map(_copied, axes), unit=tuning.NEAR)
        if not any(borders := tuple(axis.border for axis in axes)):
            return replace(self, axes=tuple(map(plain, axes)), outside=self.outside.deferred())
        real = (plain(Axis.of(a.in_memory, **{n: getattr(a, n) for n in STRIDES})) for a in axes)
        return replace(self, axes=tuple(real), outside=self.outside.deferred(borders))

    @property
    def sequel(self) -> "ExpandProblem | None":
        """The bias is the fill of one more tap for each window, which lies outside the image."""
        if self.bias is None:
            return None
        patches = [Axis.of(AxisWindow(a.count, a.count), result=a.result) for a in self.axes]
        image, matrix = self.operands
        shifted = replace(matrix, start=Dynamic(self.bias_offset * self.itemsize))
        return ExpandProblem(
            (*patches, Axis.of(AxisWindow(1, 1, before=1))), (image, shifted), Outside(self.bias)
        )


def _copied(axis: Axis[int]) -> Axis[int]:
    """As one run, if its windows abut in both the image and the matrix."""
    abutting = axis.kernel == axis.stride > 1 and axis.dilation == 1 and not axis.clipped
    if not abutting or axis.border or axis.result != axis.kernel * axis.tap:
        return axis
    cells = axis.count * axis.kernel
    return Axis.of(AxisWindow(cells, cells), source=axis.source, result=axis.tap)
