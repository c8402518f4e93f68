"""The weight, or the number, of the taps that each window has on cells, worked out beforehand.

A mean then needs no second sum at the edges. The table leaves out most of each axis's interior.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.lanes import gather
from poolwright.codegen.values import Int, Value, maximum, minimum
from poolwright.core.dtypes import DType
from poolwright.core.strides import dense_strides
from poolwright.kernels import tuning
from poolwright.kernels.reduce import stencils
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.windows.axis import Axis


@dataclass(frozen=True)
class Edges:
    table: Any
    steps: tuple[Int, ...]  # of the table, for each axis
    skipped: tuple[Int, ...]  # windows

    def totals(self, axes: Sequence[Axis[Int]], windows: Sequence[Int], on: Sequence[int]) -> Value:
        """For the windows that lie so many `on` from this one, along the last axis."""
        at = self.table
        for axis, window, step, skipped in zip(
            axes, windows, self.steps, self.skipped, strict=True
        ):
            if axis.clipped:
                at += maximum(minimum(window, axis.leading), window - skipped) * step
        return gather(at, on if axes[-1].clipped else [0])


def tabled(
    problem: ReduceProblem, axes: Sequence[Axis[int]], pixels: int, kind: DType
) -> Edges | None:
    """For vectors of up to so many `pixels`, unless some window has next to nothing."""
    ends = [
        (a.leading + n, a.trailing + n)
        for a, n in zip(axes, [*[1] * len(axes[1:]), pixels], strict=True)
    ]
    lengths = [
        min(a.count, sum(own)) if a.clipped else 1 for a, own in zip(axes, ends, strict=True)
    ]
    products = math.prod(lengths) * max(a.most for a in axes) + problem.taps * max(lengths)
    if products > tuning.EDGE_PRODUCTS or any(array.min() < 0 for array in problem.weights):
        return None
    table = np.reshape(cast(stencils.Array, problem.stencil), [a.most for a in axes]).astype(float)
    for axis, (early, _), length in zip(axes, ends, lengths, strict=True):
        windows = np.arange(length)
        windows[early:] += axis.count - length
        cells = np.add.outer(
            np.arange(axis.most) * axis.dilation, windows * axis.stride - axis.before
        )
        table = np.tensordot(table, (cells >= 0) & (cells < axis.size), (0, 0))
    if table.min() < 2.0**-30:
        return None
    skipped = (Dynamic(axis.count - length) for axis, length in zip(axes, lengths, strict=True))
    steps = (*map(Dynamic, dense_strides(lengths)[:-1]), 1)
    return Edges(Table(table.astype(kind)), steps, tuple(skipped))
