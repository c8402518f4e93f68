"""An im2col call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.target import Target
from poolwright.core.dtypes import DType
from poolwright.core.window import AxisWindow
from poolwright.kernels.registry import Kernel
from poolwright.kernels.windows.arrange import arrange, plain
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import operands
from poolwright.kernels.windows.problem import Problem


@dataclass(frozen=True)
class ExpandProblem(Problem):
    """Copies every tap of every window from the image to the matrix, as unsigned integers.

    Channels are an axis like the others: its windows are the groups, its taps the channels of one
    group, and channel padding is its overhang.
    """

    fill: int = 0  # the bits of a tap that lies outside the image
    bias: int | None = None  # the bits of one more entry for each patch ...
    bias_offset: int = 0  # ... which lies this far from the patch's first
    byte_swapped: bool = False  # the image is, and the matrix is not

    @classmethod
    def of(cls, axes: tuple[Axis[int], ...], dtype: DType, **more: Any) -> "ExpandProblem":
        bits = np.dtype(f"u{dtype.itemsize}")
        both = operands({"image": bits}, {"matrix": bits})
        return cls(axes, both, byte_swapped=not dtype.isnative, **more)

    @property
    def itemsize(self) -> int:
        return self.operands[0].type.size

    def kernels(self, target: Target) -> Sequence[Kernel]:
        if target.is_gpu:
            from poolwright.kernels.expand.gpu import KERNELS
        else:
            from poolwright.kernels.expand.cpu import KERNELS
        return KERNELS

    def arranged(self, target: Target) -> "ExpandProblem":
        axes = arrange(map(plain, self.axes))
        axes = axes if target.is_gpu else arrange(map(_copied, axes))
        return replace(self, axes=tuple(map(plain, axes)))

    @property
    def sequel(self) -> "ExpandProblem | None":
        """The bias is the fill of one more tap for each window, which lies outside the image."""
        if self.bias is None:
            return None
        patches = [Axis.of(AxisWindow(a.count, a.count), result=a.result) for a in self.axes]
        image, matrix = self.operands
        shifted = replace(matrix, start=Dynamic(self.bias_offset * self.itemsize))
        return ExpandProblem(
            (*patches, Axis.of(AxisWindow(1, 1, before=1))), (image, shifted), self.bias
        )


def _copied(axis: Axis[int]) -> Axis[int]:
    """As one run, if its windows abut in both the image and the matrix."""
    abutting = axis.kernel == axis.stride > 1 and axis.dilation == 1 and not axis.clipped
    if not abutting or axis.result != axis.kernel * axis.tap:
        return axis
    cells = axis.count * axis.kernel
    return Axis.of(AxisWindow(cells, cells), source=axis.source, result=axis.tap)
