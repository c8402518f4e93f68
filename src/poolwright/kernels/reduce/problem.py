"""A pooling call."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.core.dtypes import DType
from poolwright.core.lazy import cached_property
from poolwright.core.strides import dense_strides
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.statistics.givens import deferred
from poolwright.kernels.statistics.reducer import Bounds, Reducer
from poolwright.kernels.statistics.statistic import MOST_AT_ONCE, Reduction
from poolwright.kernels.windows.arrange import arrange
from poolwright.kernels.windows.axis import Axis, tap_class
from poolwright.kernels.windows.operands import Operand, in_workspace, operands, outputs
from poolwright.kernels.windows.problem import Problem


class Pass(NamedTuple):
    """What a problem knows of the one that it is a pass of."""

    whole_axes: tuple[Axis[int], ...]  # for the last pass, which takes the counts of taps from them
    workspace: int  # the number of that buffer
    taken: int  # bytes of it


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
    # With borders, positions are in the padded array. These are the axes that an index counts, in
    # logical order, with the real array's index steps for their `source`.
    indexed: tuple[Axis[int], ...] = ()
    # One array with a weight for each tap, at the axes' `weight` strides; or one for each axis of
    # the input, whose outer product that array is.
    weights: tuple["np.ndarray[Any, Any]", ...] = field(default=(), compare=False)
    tables: tuple[tuple[str, Table], ...] = field(default=(), compare=False)  # constant inputs
    place: Pass | None = None

    def arranged(self, target: Target) -> "ReduceProblem":
        if self.reduction.in_order:
            return self
        weights = self.weights if target.float64 else tuple(w.astype("f4") for w in self.weights)
        return replace(self, axes=arrange(self.axes), weights=weights)

    @property
    def needs(self) -> set[str]:
        reduction = self.reduction
        is_large = self.taps > MOST_AT_ONCE or reduction.weighs
        wanted = {
            "footprint": reduction.footprint and self.reads_cells,
            "weights": reduction.weighted and self.reads_cells,
            "cell_weights": reduction.cell_weights is not None and self.reads_cells,
            "filters": reduction.layer is not None,
            "scans": is_large and not reduction.statistic.separable,
        }
        return super().needs | {name for name, is_wanted in wanted.items() if is_wanted}

    @cached_property
    def _flat_weights(self) -> "np.ndarray[Any, Any]":
        return np.ravel(functools.reduce(np.multiply.outer, self.weights))

    @property
    def stencil(self) -> "np.ndarray[Any, Any] | None":
        """The weight of each tap, with an axis for each of `axes`. A footprint's are bool."""
        if not self.weights:
            return None
        flat, shape = self._flat_weights, [axis.most for axis in self.axes]
        strides = [axis.weight * flat.itemsize for axis in self.axes]
        return np.lib.stride_tricks.as_strided(flat, shape, strides, writeable=False)

    @property
    def factors(self) -> "tuple[np.ndarray[Any, Any], ...] | None":
        """If the weights were given so, a 1-D array for each of `axes`, in place of `stencil`."""
        if not self.weights or any(w.ndim != 1 for w in self.weights):
            return None
        steps = dense_strides([len(w) for w in self.weights])
        found = []
        for axis in self.axes:  # it may be several of the input's
            own = range(axis.weight, axis.weight * axis.most)
            parts = [
                w for w, step in zip(self.weights, steps, strict=True) if len(w) > 1 and step in own
            ]
            found.append(np.ravel(functools.reduce(np.multiply.outer, parts, np.ones(1))))
        found[-1] = found[-1] * math.prod(w[0] for w in self.weights if len(w) == 1)
        return tuple(found)

    @property
    def source_bytes(self) -> int:
        return self.cells * self.reduction.source.itemsize

    @property
    def is_global(self) -> bool:
        return self.taps > 1 and all(axis.carried or axis.whole for axis in self.axes)

    @property
    def inseparable(self) -> str | None:
        """The misfit of a kernel that reduces a window in parts."""
        return None if self.reduction.statistic.separable else "the statistic is not separable"

    @property
    def whole_axes(self) -> tuple[Axis[int], ...]:
        return self.place.whole_axes if self.place else ()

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
        varies = any(isinstance(axis.kernel, Dynamic) or axis.shares for axis in axes)
        return Bounds(
            taps=tap_class(self.counted) if varies or self.origin else self.counted,
            has_empty=any(axis.clipped and axis.window.has_empty_windows for axis in self.axes),
            has_padding=any(axis.clipped for axis in self.axes),
            position=self.position,
            long_chains=long_chains,
            position_unit=self.position_unit,
        )

    def pooling(
        self, bounds: Bounds, prefetches: bool = False, taps: bool = True, sorts: bool = True
    ) -> Pooling:
        """Unless `taps`, the kernel applies any footprint or weights by itself. Unless it `sorts`
        with comparison networks, one kernel serves every quantile."""
        varies = self.reduction.parted or any(axis.border and axis.index for axis in self.axes)
        origin = Dynamic(self.origin) if varies or self.origin else 0
        stencil = Table(self._flat_weights) if self.weights and taps and self.reads_cells else None
        indexed = tuple(axis.baked() for axis in self.indexed)
        given = deferred(self.reduction, sorts), bounds, self.operands
        return Pooling(*given, origin, stencil, indexed, prefetches, self.tables)

    def states(
        self, reducer: Reducer, length: int, start: int = 0
    ) -> tuple[tuple[Operand, ...], int]:
        """Room in the workspace for so many, and where it ends."""
        types = {f"state{i}": type for i, (type, _) in enumerate(reducer.identity)}
        buffer = self.place.workspace if self.place else len(self.operands)
        return in_workspace(types, length, buffer, start)


def pooling_operands(
    reduction: Reduction, reads: Sequence[DType] = (), writes: Sequence[DType] = ()
) -> tuple[Operand, ...]:
    """`reads` and `writes` are the types of the parts of a state, if that is what they are."""
    mask = np.dtype(bool) if reduction.masked else None
    read, written = ({f"state{i}": t for i, t in enumerate(side)} for side in (reads, writes))
    results = {"results": reduction.result, "indices": reduction.index, "mask": mask}
    checked = reduction.checked and not writes
    return operands(
        {**read} or {"cells": reduction.source, "mask": mask, "areas": reduction.cell_weights},
        written or results,
        checked,
    )
