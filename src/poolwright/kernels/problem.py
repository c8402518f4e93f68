"""What operators ask of the kernels. A problem is already validated and has no empty axis."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from poolwright.core.quant import Quant
from poolwright.core.window import AxisWindow

Op = Literal["max", "min", "avg", "sum", "lp", "mode"]
Rounding = Literal["half_away", "half_even", "trunc", "floor"]


@dataclass(frozen=True)
class Reduction:
    """What becomes of the cells of one window.

    `nodata` is exact in both `source` and `result`, and `empty` in `result`; both are Python
    numbers. `out_quant` is set exactly when `quant` is and the result holds codes.
    """

    op: Op
    source: np.dtype[Any]  # may be byte-swapped
    result: np.dtype[Any]
    index: np.dtype[Any] | None = None
    p: float = 2.0
    mean: bool = False
    count_include_pad: bool = False
    divisor: int | None = None  # replaces the count of cells in a mean
    rounding: Rounding = "half_away"
    nodata: int | float | None = None
    masked: bool = False
    min_count: int = 1
    empty: int | float | None = None
    quant: Quant | None = None
    out_quant: Quant | None = None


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
