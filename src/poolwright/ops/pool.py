"""The pooling operator."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from poolwright.core.arguments import choice, is_default, refusal
from poolwright.core.dtypes import BOOL, native
from poolwright.core.errors import ValidationError
from poolwright.core.geometry import resolve_adaptive, resolve_windows
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.window import AxisWindow
from poolwright.kernels.reduce.problem import ReduceProblem, pooling_operands
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.statistic import Reduction, Statistic
from poolwright.kernels.windows.axis import axes_of
from poolwright.ops import indices
from poolwright.ops.operator import Job, Operator, Specs
from poolwright.ops.reduction import checked_reduction, refusals

_CELLS = ("nodata", "min_count", "empty", "out_quant")
_WINDOW = ("stride", "padding", "dilation", "ceil_mode")
_ABOUT_PADDING = ("count_include_pad", "divisor")


def operations() -> dict[str, tuple[Statistic, tuple[str, ...]]]:
    """For each name that `Pool` takes, its statistic and its keywords."""
    sliding, adaptive = {}, {}
    for name, statistic in STATISTICS.items():
        keywords = (*_CELLS, *statistic.keywords, *(own.name for own in statistic.own_keywords))
        sliding[name] = statistic, (*keywords, *_WINDOW)
        if statistic.adaptive:
            unpadded = tuple(keyword for keyword in keywords if keyword not in _ABOUT_PADDING)
            adaptive[f"adaptive_{name}"] = statistic, unpadded
    return sliding | adaptive


class Resolved(NamedTuple):
    """What a pooling call comes to, for one input. Finding it compiles nothing."""

    windows: tuple[AxisWindow, ...]  # one for each axis
    reduction: Reduction
    index_kind: str | None
    index_weights: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([window.count for window in self.windows])


@dataclass
class Pool(Operator):
    """Pooling as an operator. The keywords are those of the function named `{op}_pool`.

    >>> op = Pool("max", 3, stride=2, padding=1)
    >>> op.configure(TensorSpec((1, 112, 112, 64), "uint8", layout="NHWC")).output.shape
    (1, 56, 56, 64)
    >>> bool(op.validate(TensorSpec((1, 112, 112, 64), "complex64", layout="NHWC")))
    False

    `op` is "max", "min", "avg", "sum", "lp", "mode", "adaptive_avg" or "adaptive_max"; for the
    last two, `kernel` is the size of the result. With a pair of specs the second is a bool mask
    of absent cells, and the result's mask is one more output.
    """

    op: str
    kernel: Any
    _: KW_ONLY
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: bool | str = False
    nodata: float | None = None
    min_count: int = 1
    out_quant: Quant | None = None
    return_indices: bool | str = False
    index_dtype: Any = "int64"
    empty: float | None = None
    count_include_pad: bool = False
    divisor: int | None = None
    rounding: str = "half_away"
    dtype: Any = None
    p: float = 2
    mean: bool = False

    input_names = ("x", "mask")

    @classmethod
    def for_function(cls, name: str, kernel: Any, options: Mapping[str, Any]) -> "Pool":
        """The operator behind a call of the function `name`, such as "max_pool"."""
        keywords = {key: value for key, value in options.items() if key in _DEFAULTS}
        return cls(name.removesuffix("_pool"), kernel, **keywords)

    def resolve(self, spec: TensorSpec, masked: bool = False) -> Resolved:
        """Checks the arguments, and gives the windows and result types. Any size will do."""
        shape, layout = spec.checked().shape, spec.layout
        known = operations()
        statistic, keywords = known[choice("op", self.op, known)]
        for name, default in _DEFAULTS.items():
            value = getattr(self, name)
            if value is not default and name not in keywords and not is_default(value, default):
                raise refusal(name, value, f"{self.op!r} pooling has no such option; drop it")
        if "stride" in keywords:
            windows = resolve_windows(
                shape, layout, self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode
            )
        else:
            windows = resolve_adaptive(shape, layout, self.kernel)
        kind = indices.checked_kind(self.return_indices, adaptive="stride" not in keywords)
        index = indices.checked_dtype(self.index_dtype, kind, windows, layout)
        reduction = checked_reduction(statistic, self, spec, windows, index, masked)
        return Resolved(windows, reduction, kind, indices.index_weights(kind, shape, layout))

    def describe(self, spec: TensorSpec, /, *mask: TensorSpec) -> Job:
        if mask and (mask[0].shape != spec.shape or native(mask[0].dtype) != BOOL):
            raise ValidationError(f"the mask must be of type bool, and of shape {spec.shape}")
        windows, reduction, kind, weights = resolved = self.resolve(spec, masked=bool(mask))
        shape, order = resolved.shape, spec.order
        outputs = [dense_spec(shape, reduction.result, spec.layout, reduction.out_quant, order)]
        if reduction.index is not None:
            outputs.append(dense_spec(shape, reduction.index, spec.layout, None, order))
        if mask:
            outputs.append(dense_spec(shape, BOOL, spec.layout, None, order))

        def problem(reads: Specs, writes: Specs) -> ReduceProblem:
            source, seen = reads[0], reduction
            if source.dtype != reduction.source:  # a copy is in native byte order
                seen = dataclasses.replace(reduction, source=source.dtype)
            steps, unit = indices.index_steps(kind, weights, windows)
            axes = axes_of(
                windows,
                source=source.element_strides,
                result=writes[0].element_strides,
                index=steps,
            )
            return ReduceProblem(axes, pooling_operands(seen), seen, unit)

        return Job((spec, *mask), tuple(outputs), problem, True, refusals(reduction))


_DEFAULTS: dict[str, Any] = {
    field.name: field.default for field in dataclasses.fields(Pool) if field.kw_only
}
