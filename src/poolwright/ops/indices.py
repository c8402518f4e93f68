"""The kinds of index that max and min pooling return."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from poolwright.core.arguments import choice, flag, refusal
from poolwright.core.dtypes import DType, as_dtype
from poolwright.core.layout import pooled_axes
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow

KINDS = ("spatial", "image", "tensor", "window")

# The largest index of each type. In uint32 one more than that stands for -1.
LARGEST_INDEX: dict[DType, int] = {
    np.dtype("int64"): 2**63 - 1,
    np.dtype("int32"): 2**31 - 1,
    np.dtype("uint32"): 2**32 - 2,
}


def checked_kind(return_indices: object, *, adaptive: bool) -> str | None:
    """The kind of index asked for, or None if there is none."""
    if not isinstance(return_indices, str):
        return "spatial" if flag("return_indices", return_indices) else None
    # Adaptive windows differ in shape, so their taps have no common numbering.
    return choice("return_indices", return_indices, KINDS[:-1] if adaptive else KINDS)


def checked_dtype(
    index_dtype: Any, kind: str | None, windows: Sequence[AxisWindow], layout: str | None
) -> DType | None:
    """The type of the indices, or None if there are none."""
    dtype = as_dtype(index_dtype, "index_dtype")
    if dtype not in LARGEST_INDEX:
        raise refusal("index_dtype", index_dtype, "it must be 'int64', 'int32' or 'uint32'")
    if kind is None:
        return None
    if kind == "window":
        count = math.prod(window.kernel for window in windows)
    else:
        count = math.prod(windows[axis].size for axis in indexed_axes(kind, layout, len(windows)))
    if count - 1 > LARGEST_INDEX[dtype]:
        raise refusal("index_dtype", index_dtype, f"indices go up to {count - 1}; use 'int64'")
    return dtype


def indexed_axes(kind: str, layout: str | None, rank: int) -> tuple[int, ...]:
    """The axes over which a "spatial", "image" or "tensor" index is a flat position."""
    if kind == "spatial":
        return pooled_axes(layout, rank)
    batch = layout.find("N") if layout and kind == "image" else -1
    return tuple(axis for axis in range(rank) if axis != batch)


def index_weights(kind: str | None, shape: Sequence[int], layout: str | None) -> tuple[int, ...]:
    """What one step along each axis adds to an index; nothing, for tap numbers."""
    if kind is None or kind == "window":
        return ()
    axes = indexed_axes(kind, layout, len(shape))
    weights = dict(zip(axes, dense_strides([shape[axis] for axis in axes]), strict=True))
    return tuple(weights.get(axis, 0) for axis in range(len(shape)))


def index_steps(
    kind: str | None, weights: Sequence[int], windows: Sequence[AxisWindow]
) -> tuple[Sequence[int], int]:
    """Steps under which positions rise along every window, and the step of a tap number."""
    if kind != "window":
        return weights or [0] * len(windows), 0
    unit = later = math.lcm(*(window.dilation for window in windows))
    steps = []
    for window in reversed(windows):
        steps.append(later // window.dilation if window.kernel > 1 else 0)
        later *= window.kernel
    return steps[::-1], unit
