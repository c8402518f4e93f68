"""A pooling call."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.core.dtypes import DType
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.registry import Kernel
from poolwright.kernels.statistics.reducer import Bounds, Reducer
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.axis import Axis, tap_class
from poolwright.kernels.windows.operands import Operand, in_workspace, operands, outputs
from poolwright.kernels.windows.problem import Problem


@dataclass(frozen=True)
class ReduceProblem(Problem):
    """It reads cells or unfinished states, and writes results or unfinished states.

    Its inputs all follow the axes' `source` strides, and its outputs their `result` strides. The
    index of a cell is `origin`, plus its coordinates times the `index` strides.
    """

    reduction: Reduction
    position_unit: int = 0  # see `Bounds`
    origin: int = 0
    whole: Bounds | None = None  # of the windows that these are parts of

    def kernels(self, target: Target) -> Sequence[Kernel]:
        if target.is_gpu:
            from poolwright.kernels.reduce.gpu import KERNELS
        else:
            from poolwright.kernels.reduce.cpu import KERNELS
        return KERNELS

    @property
    def source_bytes(self) -> int:
        return self.cells * self.reduction.source.itemsize

    @property
    def reads_cells(self) -> bool:
        return self.operands[0].name == "cells"

    @property
    def finishes(self) -> bool:
        return outputs(self.operands)[0].name == "results"

    def bounds(self, axes: Sequence[Axis[Int]] = (), long_chains: bool = False) -> Bounds:
        """For a kernel over `axes`, which are these axes with some numbers left to run time."""
        if self.whole is not None:
            return self.whole
        varies = any(isinstance(axis.kernel, Dynamic) for axis in axes)
        return Bounds(
            taps=tap_class(self.taps) if varies else self.taps,
            has_empty=any(axis.clipped and axis.window.has_empty_windows for axis in self.axes),
            has_padding=any(axis.clipped for axis in self.axes),
            position=self.position,
            long_chains=long_chains,
            position_unit=self.position_unit,
        )

    def pooling(self, bounds: Bounds, prefetches: bool = False) -> Pooling:
        origin = Dynamic(self.origin) if self.reduction.parted else 0
        return Pooling(self.reduction, bounds, self.operands, origin, prefetches)

    def states(
        self, reducer: Reducer, length: int, start: int = 0
    ) -> tuple[tuple[Operand, ...], int]:
        """Room in the workspace for so many, and where it ends."""
        types = {f"state{i}": type for i, (type, _) in enumerate(reducer.identity)}
        return in_workspace(types, length, len(self.operands), start)


def pooling_operands(
    reduction: Reduction, reads: Sequence[DType] = (), writes: Sequence[DType] = ()
) -> tuple[Operand, ...]:
    """`reads` and `writes` are the types of the parts of a state, if that is what they are."""
    mask = np.dtype(bool) if reduction.masked else None
    read, written = ({f"state{i}": t for i, t in enumerate(side)} for side in (reads, writes))
    results = {"results": reduction.result, "indices": reduction.index, "mask": mask}
    checked = reduction.checked and not writes
    return operands(
        {**read} or {"cells": reduction.source, "mask": mask}, written or results, checked
    )
