"""A call of col2im, a gradient, or unpooling."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from poolwright.codegen.target import Target
from poolwright.core.dtypes import DType
from poolwright.kernels import tuning
from poolwright.kernels.statistics.statistic import Reduction, Sloped
from poolwright.kernels.windows.arrange import arrange, plain
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.operands import operands
from poolwright.kernels.windows.problem import Problem


@dataclass(frozen=True)
class SpreadProblem(Problem):
    """Each cell of the image gathers a share from every window that holds it, so that no two
    threads write one cell. `reduction` is the sum or the mean of those shares.

    In col2im a share is the entry of a patch matrix, times its tap's weight. In the gradient of
    `forward`, all taps have their window's entry, times the statistic's derivative.
    """

    reduction: Reduction
    forward: Reduction | None = None
    weights: DType | None = None

    @classmethod
    def of(
        cls,
        axes: tuple[Axis[int], ...],
        reduction: Reduction,
        forward: Reduction | None = None,
        weights: DType | None = None,
    ) -> "SpreadProblem":
        reads = {"entries": reduction.source, "weights": weights}
        if forward is not None and isinstance(forward.derivative, Sloped):
            reads |= {"cells": forward.source, "results": forward.result}
        elif forward is not None:
            reads |= {"indices": forward.index}
        arrays = operands(reads, {"image": reduction.result}, reduction.checked)
        return cls(axes, arrays, reduction, forward, weights)

    def arranged(self, target: Target) -> "SpreadProblem":
        def joins(inner: Axis[int]) -> bool:
            return not inner.tap or (inner.size < tuning.LONG_RUN and not target.is_gpu)

        return replace(self, axes=tuple(map(plain, arrange(map(plain, self.axes), joins))))

    def reads(self, name: str) -> bool:
        return any(operand.name == name for operand in self.operands)


@dataclass(frozen=True)
class IndexedProblem(Problem):
    """Moves values between windows and the cells that their indices name.

    Where those windows lie is unknown, so a pooled axis counts as `adaptive`; its `count` may be
    0. Along a carried one, an index must name the coordinate at which it stands itself. An index
    with all bits set names no cell. Inputs may be byte-swapped.

    "put" stores the values in zeros, the last of duplicates winning, and sets the flag if any
    other index names no cell. "add" sums floats instead, on the CPU alone. "take" goes the other
    way, and gives 0 for no cell.
    """

    op: Literal["put", "add", "take"]
    dtype: DType
    index: DType

    @classmethod
    def of(
        cls,
        op: Literal["put", "add", "take"],
        axes: Iterable[Axis[int]],
        dtype: DType,
        index: DType,
    ) -> "IndexedProblem":
        bits = np.dtype(f"u{dtype.itemsize}")
        arrays = operands({"read": bits, "indices": index}, {"written": bits}, op == "put")
        return cls(tuple(axes), arrays, op, dtype, index)

    def arranged(self, target: Target) -> "IndexedProblem":
        """The carried axes in memory order, then the pooled ones in logical order; one at least."""
        axes = [axis for axis in self.axes if (axis.size, axis.count) != (1, 1)]
        carried = [a for a in arrange(a for a in axes if not a.adaptive) if a.size > 1]
        pooled = [axis for axis in axes if axis.adaptive] or [replace(UNIT, index=1, adaptive=True)]
        return replace(self, axes=(*carried, *pooled))
