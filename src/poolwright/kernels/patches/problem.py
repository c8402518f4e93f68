"""What im2col and col2im ask of the kernels. A problem is validated and has no empty axis."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from poolwright.core.window import AxisWindow
from poolwright.kernels.statistics.statistic import Reduction


class PatchAxis(NamedTuple):
    """One axis of the image, and where its windows and taps lie in the patch matrix.

    The entry for windows (o, ...) and taps (t, ...) lies at the sum of `o * patch + t * tap` over
    all axes. Strides count elements and may be negative or zero.
    """

    window: AxisWindow
    image: int  # from a cell to the next
    patch: int  # from a window to the next
    tap: int  # from a tap to the next
    weight: int = 0  # from a tap's weight to the next


@dataclass(frozen=True)
class Im2ColProblem:
    """Copies every tap of every window. The buffers are the image and the matrix.

    Channels are an axis like the others: its windows are the groups, its taps the channels of one
    group, and channel padding is its overhang. Cells are moved as unsigned integers.
    """

    axes: tuple[PatchAxis, ...]
    itemsize: int
    fill: int = 0  # the bits of a tap that lies outside the image
    bias: int | None = None  # the bits of one more entry for each patch ...
    bias_offset: int = 0  # ... which lies this far from the patch's first
    byte_swapped: bool = False  # the image is, and the matrix is not


@dataclass(frozen=True)
class Col2ImProblem:
    """Reduces, for each cell, the entries that im2col would have copied from it.

    The buffers are the matrix, the weights if there are any, and the image. Batch and channels are
    carried axes. `reduction` is a "sum" or an "avg". With `tap` strides of zero every tap of a
    window is the same entry, which makes this the gradient of a sum or average pooling.
    """

    axes: tuple[PatchAxis, ...]
    reduction: Reduction
    weights: np.dtype[Any] | None = None  # float64, or float32 where the device has no other
