"""The operators behind automatic differentiation of pooling."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import same_strides
from poolwright.core.window import AxisWindow, Shares
from poolwright.kernels.reduce.problem import ReduceProblem, pooling_operands
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.statistic import Linear, Reduction, Sloped
from poolwright.kernels.windows.axis import Axis
from poolwright.ops.operator import Job, Operator
from poolwright.ops.pool import Pool, Resolved


def narrowest_index(cells: Any, holds: Callable[[Any], bool] = bool) -> str:
    """The type in which training keeps the spatial indices of a plane, with room for -1."""
    return "uint16" if holds(cells < 2**16) else "int32" if holds(cells < 2**31) else "int64"


class TrainingPool(Pool):
    """A max or min whose indices have a type that is for gradients alone."""

    def __init__(
        self, op: str, kernel: Any = None, narrow: str | None = None, **keywords: Any
    ) -> None:
        super().__init__(op, kernel, **keywords)
        self.narrow = narrow

    def resolve(self, spec: TensorSpec, masked: bool = False) -> Resolved:
        resolved = super().resolve(spec, masked)
        if self.narrow is None:
            return resolved
        return resolved._replace(
            reduction=dataclasses.replace(resolved.reduction, index=np.dtype(self.narrow))
        )


@dataclass
class PoolGradient(Operator):
    """The gradient of the `source` of a pooling of floats.

    It takes the gradient of the result, and then the spatial indices if the derivative is at
    those, or the input and result if it has a slope. All are dense, with their axes in the order
    of the source's.
    """

    pool: Pool
    source: TensorSpec

    input_names = ("gradient", "saved", "result")

    @property
    def label(self) -> str:
        return f"{self.pool.label}_backward"

    def describe(self, spec: TensorSpec, /, *saved: TensorSpec) -> Job:
        forward = self.pool.describe(self.source)
        result, problem = forward.outputs[0], forward.problem(forward.inputs, forward.outputs)
        reduction, expected = problem.reduction, [result]
        if isinstance(reduction.derivative, Sloped):
            expected += [self.source, result]
        elif reduction.index is not None:
            expected.append(result)
            reduction = dataclasses.replace(reduction, index=saved[0].dtype)
        _require_alike((spec, *saved), expected)
        if (mirror := _mirrored(problem)) is not None:
            return Job((spec,), (self.source,), lambda *_: mirror)
        shares = Reduction(STATISTICS["sum"], reduction.result, reduction.source)
        gradient = SpreadProblem.of(problem.axes, shares, reduction)
        return Job((spec, *saved), (self.source,), lambda *_: gradient)


def _mirrored(forward: ReduceProblem) -> ReduceProblem | None:
    """At stride 1 and with one divisor, the gradient of a sum or mean is such a pooling itself."""
    reduction, windows = forward.reduction, [axis.window for axis in forward.axes]
    divisor = reduction.divisor
    if any(w.shares for w in windows):
        return _resampled_back(forward)
    if not isinstance(reduction.derivative, Linear) or any(
        w.adaptive or w.stride > 1 or max(w.before, w.overhang) >= w.span for w in windows
    ):
        return None
    if reduction.divides and divisor is None:
        if not reduction.count_include_pad and any(w.before or w.overhang for w in windows):
            return None
        if any(w.overhang > w.after for w in windows):
            return None
        divisor = math.prod([w.kernel for w in windows])
    if divisor is not None and divisor >= 2**31:
        return None
    mirrored = tuple(
        dataclasses.replace(
            w,
            size=w.count,
            count=w.size,
            before=w.span - 1 - w.before,
            after=w.span - 1 - w.overhang,
        )
        for w in windows
    )
    sums = Reduction(reduction.statistic, reduction.result, reduction.source, divisor=divisor)
    pairs = zip(mirrored, forward.axes, strict=True)
    axes = tuple(Axis.of(w, source=axis.result, result=axis.source) for w, axis in pairs)
    return ReduceProblem(axes, pooling_operands(sums), sums)


def _resampled_back(forward: ReduceProblem) -> ReduceProblem:
    """Cells and windows change places, and have the same parts in common."""
    reduction, axes = forward.reduction, []
    for axis in forward.axes:
        w, shares = axis.window, axis.shares or Shares(1, axis.kernel)
        back = AxisWindow(w.count, w.size, adaptive=True, shares=Shares(shares.window, shares.cell))
        axes.append(Axis.of(w if axis.carried else back, source=axis.result, result=axis.source))
    divisor = reduction.divisor or forward.counted
    sums = Reduction(reduction.statistic, reduction.result, reduction.source, divisor=divisor)
    return ReduceProblem(tuple(axes), pooling_operands(sums), sums)


def _require_alike(given: Sequence[TensorSpec], expected: Sequence[TensorSpec]) -> None:
    for spec, model in zip(given, expected, strict=True):
        typed = spec.dtype == model.dtype or (spec.dtype.kind in "iu" and spec is not given[0])
        if not (
            typed
            and spec.shape == model.shape
            and same_strides(spec.shape, spec.element_strides, model.element_strides)
        ):
            raise ValidationError(f"the gradient of this pooling takes {model}, not {spec}")
