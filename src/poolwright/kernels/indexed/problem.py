"""Moving values between a pooled array and the cells of a full one that their indices name."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np

Number = TypeVar("Number")


@dataclass(frozen=True)
class IndexedAxis(Generic[Number]):
    """An axis of `size` cells in the full array and `count` in the others. Strides count elements.

    An index is the sum of a cell's coordinates times their `weight`. Along an axis that is not
    `pooled`, it must name the coordinate at which it stands itself.
    """

    size: Number
    count: Number
    full: Number
    values: Number
    indices: Number
    weight: Number
    pooled: bool


@dataclass(frozen=True)
class IndexedProblem:
    """`axes` are in logical order. An index with all bits set names no cell.

    "put" stores the values in zeros, the last of duplicates winning. Its buffers are the values,
    the indices, the full array and an int32 flag, which is set if any other index names no cell.
    "add" sums floats instead and has no flag; only the CPU does it. "take" goes the other way, and
    gives 0 for no cell; its buffers are the full array, the indices and the values.
    Inputs may be byte-swapped. Only `count` may be 0.
    """

    op: Literal["put", "add", "take"]
    axes: tuple[IndexedAxis[int], ...]
    dtype: np.dtype[Any]
    index: np.dtype[Any]
