"""Many levels of a pyramid in one pass, where the CPU has a kernel for that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poolwright.codegen.target import Target
from poolwright.core.levels import Level
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.window import AxisWindow
from poolwright.kernels import tuning
from poolwright.kernels.reduce.pyramid.problem import PyramidProblem, kernel_for
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import operands
from poolwright.ops.operator import Job, Operator
from poolwright.ops.tally import Tally
from poolwright.runtime.records import MAX_BUFFERS


@dataclass
class PoolLevels(Operator):
    """The `levels` of an array. If `listed`, three more results tally the last one's labels."""

    reduction: Reduction
    levels: tuple[Level, ...]
    listed: bool = False

    @property
    def identity(self) -> tuple[Any, ...]:
        return PoolLevels, repr(self)

    def depth(self, spec: TensorSpec) -> int:
        """How many of its first levels this can make of such an array."""
        reduction, problem = self.reduction, self._problem(spec, ())
        in_place = (
            spec.size and spec.has_element_strides and problem.axes[-1].source == problem.pixel
        )
        if not in_place or reduction.masked or reduction.checked:
            return 0
        return min(kernel_for(reduction).depth(problem, Target("sse2")), MAX_BUFFERS - 5)

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        result, order = self.reduction.result, spec.order
        shapes = [tuple(window.count for window in level) for level in self.levels]
        outputs = [dense_spec(shape, result, spec.layout, order=order) for shape in shapes]
        if self.listed:
            ranks, short = (0, *(axis + 1 for axis in order)), np.dtype(np.int16)
            listed = min(tuning.LISTED_LABELS, math.prod(w.most_cells for w in self.levels[-1]))
            outputs.append(dense_spec(shapes[-1], short, order=order))
            outputs += [dense_spec((listed, *shapes[-1]), t, order=ranks) for t in (result, short)]
        return Job((spec,), tuple(outputs), lambda reads, writes: self._problem(reads[0], writes))

    def tally(self, results: Sequence[Any]) -> Tally | None:
        """That of the last level, unless it is not `listed` or some window has too many labels.

        Its rows are not sorted, so it serves only to be joined.
        """
        if not self.listed or (most := results[-3].max()) > tuning.LISTED_LABELS:
            return None
        lengths, labels, counts = results[-3].ravel(), results[-2][:most], results[-1][:most]
        real = np.arange(most)[:, None] < lengths
        rows = (
            np.nonzero(real)[1],
            labels.reshape(real.shape)[real],
            counts.reshape(real.shape)[real],
        )
        return Tally(results[-3].shape, *rows)

    def _problem(self, spec: TensorSpec, outputs: tuple[TensorSpec, ...]) -> PyramidProblem:
        shape, strides = spec.shape, spec.element_strides
        *order, last = [axis for axis in spec.order if shape[axis] > 1] or [0]
        is_carried = self.levels[-1][last].kernel == strides[last] == 1
        is_pixel = order and is_carried and shape[last] <= tuning.COLOURS
        order, pixel = (order, shape[last]) if is_pixel else ([*order, last], 1)
        axes = tuple(Axis.of(AxisWindow(shape[a], shape[a]), source=strides[a]) for a in order)
        arrays = operands({"cells": spec.dtype}, {str(i): o.dtype for i, o in enumerate(outputs)})
        levels = tuple(tuple(level[axis] for axis in order) for level in self.levels)
        return PyramidProblem(axes, arrays, self.reduction, levels, pixel)
