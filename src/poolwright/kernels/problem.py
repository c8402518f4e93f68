"""What operators ask of the kernels. A problem is already validated and has no empty axis."""

from dataclasses import dataclass

from poolwright.core.window import AxisWindow
from poolwright.kernels.statistics.statistic import Reduction


@dataclass(frozen=True)
class PoolProblem:
    """A pooling call. Tuples have one entry per axis of the input, in logical order.

    The buffers are: the input, its mask if `masked`, the result, its indices if `index`, and
    its mask if `masked`. Each points at its element (0, ..., 0). Strides count elements and
    may be negative or zero; inputs share `source_strides`, and outputs `result_strides`.

    The index of a cell is the sum of its coordinates times `index_weights`. With
    `window_indices` it is the tap number instead, and the weights are not needed.
    """

    windows: tuple[AxisWindow, ...]
    source_strides: tuple[int, ...]
    result_strides: tuple[int, ...]
    reduction: Reduction
    index_weights: tuple[int, ...] = ()
    window_indices: bool = False
