"""The col2im operator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from poolwright.codegen.program import Program
from poolwright.core import dtypes
from poolwright.core.arguments import choice, refusal
from poolwright.core.errors import ValidationError
from poolwright.core.keywords import Axes, Kernel, Laid, Patched
from poolwright.core.layout import checked_layout
from poolwright.core.limits import MAX_WIDE_MEAN_TAPS
from poolwright.core.signatures import Default, with_defaults
from poolwright.core.spec import TensorSpec, checked_shape, dense_spec
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.devices import Device
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.axis import Axis
from poolwright.ops.constants import host_constant
from poolwright.ops.operator import Job, KeywordOperator, Specs
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.placing import layout_of
from poolwright.ops.plan import Plan
from poolwright.ops.reduction import guarding_overflow, refusals

_FEW_CHANNELS = 7


class Blend(NamedTuple):
    problem: SpreadProblem
    weights: NDArray[Any] | None


class Col2ImPlan(Plan):
    def select(self, device: Device) -> Program:
        from poolwright.kernels import registry

        problem, weights = self.task.problem.problem, self._weights(device)
        if weights is not None:
            problem = SpreadProblem.of(problem.axes, problem.reduction, weights=weights.dtype)
        return registry.select(problem, device.target)

    def constants(self, device: Device) -> Sequence[Any]:
        return () if (weights := self._weights(device)) is None else (weights,)

    def _weights(self, device: Device) -> NDArray[Any] | None:
        weights: NDArray[Any] | None = self.task.problem.weights
        return weights if weights is None or device.target.float64 else weights.astype("float32")


class Col2ImKeywords(Patched, Axes, Laid, total=False):
    overlap: Annotated[Literal["sum", "mean"], Default("sum")]
    weights: Annotated[Any, Default(None)]


class Col2Im(KeywordOperator):
    """`col2im` as an operator. The spec is that of the patch matrix.

    >>> op = Col2Im((1, 3, 8, 8), 3, padding=1, layout="NCHW")
    >>> op.configure(TensorSpec((1, 27, 64), "float32")).output.shape
    (1, 3, 8, 8)

    `layout` names the axes of `shape`, so it is given here rather than in the spec.
    """

    input_names = ("cols",)
    plan_class = Col2ImPlan

    @with_defaults
    def __init__(
        self, shape: Sequence[int], kernel: Kernel, **keywords: Unpack[Col2ImKeywords]
    ) -> None:
        vars(self).update(shape=shape, kernel=kernel, **keywords)

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        shape = checked_shape("shape", self.shape)
        layout = spec.layout if self.layout is None else self.layout
        layout = None if layout is None else checked_layout(layout, len(shape))
        patches = Patches.of(shape, layout, self.kernel, self, self.ceil_mode, self.patches)
        if spec.shape != patches.shape:
            rule = f"the patches of an image of shape {shape} have shape {patches.shape}"
            raise refusal("cols.shape", spec.shape, f"{rule}; pass the arguments that im2col had")
        if spec.quant is not None:
            raise refusal("quant", spec.quant, "col2im adds plain numbers; dequantise first")
        weights = self._checked_weights(patches, layout_of(self.axes, layout, len(shape))[1])
        if is_mean := choice("overlap", self.overlap, ("sum", "mean")) == "mean":
            self._check_mean([patches.windows[axis] for axis in patches.pooled], weights, spec)
        result = self.result_type(spec.dtype, is_mean)
        reduction = Reduction(STATISTICS["avg" if is_mean else "sum"], spec.dtype, result)
        entries = math.prod(min(w.kernel, w.count) for w in patches.windows)
        reduction = guarding_overflow(reduction, entries) if weights is None else reduction

        def problem(reads: Specs, writes: Specs) -> Blend:
            steps = patches.steps(reads[0].element_strides)
            axes = list(patches.axes(writes[0].element_strides, *steps))
            weighed, table = patches.pooled, weights
            for axis in patches.channel:
                size, along = shape[axis], axes[axis]
                if weights is not None and not patches.channels_first and size <= _FEW_CHANNELS:
                    # With a weight for each channel, one vector can span several pixels.
                    weighed, table = patches.tap_axes, np.repeat(weights[..., None], size, -1)
                else:
                    axes[axis] = Axis.of(
                        AxisWindow(size, size), source=along.source, result=along.tap
                    )
            if table is not None:
                for axis, step in zip(weighed, dense_strides(table.shape), strict=True):
                    axes[axis] = replace(axes[axis], weight=step)
            seen = replace(reduction, source=reads[0].dtype)
            return Blend(SpreadProblem.of(tuple(axes), seen), table)

        return Job(
            (spec,), (dense_spec(shape, result, layout),), problem, False, refusals(reduction)
        )

    def result_type(self, source: dtypes.DType, is_mean: bool) -> dtypes.DType:
        return (dtypes.mean_dtype if is_mean else dtypes.sum_dtype)(source)

    def _checked_weights(self, patches: Patches, axes: Sequence[int]) -> NDArray[Any] | None:
        if self.weights is None:
            return None
        weights = host_constant("weights", self.weights)
        if weights.shape != (kernel := patches.kernels(axes)):
            raise refusal("weights.shape", weights.shape, f"it must be the kernel's, {kernel}")
        weights = weights.transpose(np.argsort(axes)).astype("float64", order="C")
        if not np.isfinite(weights).all():
            raise refusal("weights", self.weights, "each must be finite")
        return weights

    def _check_mean(
        self, windows: Sequence[AxisWindow], weights: NDArray[Any] | None, spec: TensorSpec
    ) -> None:
        if math.prod(min(w.kernel, w.count) for w in windows) > MAX_WIDE_MEAN_TAPS:
            rule = (
                f"a mean takes at most {MAX_WIDE_MEAN_TAPS} entries for a cell; use a larger stride"
            )
            raise refusal("kernel", self.kernel, rule)
        if not all(map(_covers_all, windows)):
            raise ValidationError(
                "overlap='mean': some cells lie in no window, so they have no mean; pass "
                "ceil_mode=True here and to im2col, or a smaller stride or dilation"
            )
        if weights is not None and weights.min() <= 0 and not _weight_sums(windows, weights).all():
            raise ValidationError(
                "overlap='mean': the weights of some cell add up to 0, so it has no mean; make "
                "every weight positive, or pad the image"
            )


def _covers_all(w: AxisWindow) -> bool:
    """Whether each cell lies in some window."""
    if w.overhang < 0:
        return False
    if w.dilation == 1:
        if w.kernel >= w.stride or w.count == 1:
            return True
        return w.before % w.stride + w.size <= w.kernel
    return w.count * w.kernel >= w.size and bool(_tap_sets(w)[:, 1].all())


def _tap_sets(w: AxisWindow) -> NDArray[np.int64]:
    """The first tap and the number of the entries that hold a cell, once for each such pair."""
    common = math.gcd(w.stride, w.dilation)
    back, on = w.dilation // common, w.stride // common
    # Far from both ends, the pattern repeats with the stride.
    reach = min(w.size, w.span + w.stride)
    late = w.size + min(0, w.overhang) - reach
    position = w.before + np.r_[0:reach, max(late, 0) : w.size]
    first = position // common % on * pow(back, -1, on) % on
    window = (position - first * w.dilation) // w.stride
    skipped = np.maximum(0, -((w.count - 1 - window) // back))
    count = np.minimum(-((first - w.kernel) // on), window // back + 1) - skipped
    count = np.where(position % common, 0, np.maximum(count, 0))
    return np.unique(np.stack([first + skipped * on, count], 1), axis=0)


def _weight_sums(windows: Sequence[AxisWindow], weights: NDArray[Any]) -> NDArray[Any]:
    """Every value that the sum of the weights of a cell takes."""
    for w in windows:
        on = w.stride // math.gcd(w.stride, w.dilation)
        sums = [weights[first::on][:count].sum(0) for first, count in _tap_sets(w)]
        weights = np.stack(sums, -1)
    return weights
