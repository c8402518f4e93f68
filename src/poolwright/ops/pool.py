"""The pooling operator."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from poolwright.core.arguments import choice, is_default, refusal
from poolwright.core.dtypes import BOOL, native
from poolwright.core.errors import ValidationError
from poolwright.core.geometry import resolve_adaptive
from poolwright.core.keywords import (
    Axes,
    Cells,
    CellWeighted,
    Divided,
    Kernel,
    Size,
    Weighted,
    Window,
)
from poolwright.core.signatures import Keyword, declared
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.extremes import Indexed
from poolwright.kernels.statistics.norm import NormKeywords
from poolwright.kernels.statistics.quantile import QuantileKeywords
from poolwright.kernels.statistics.statistic import RUNTIMES, Reduction, Statistic
from poolwright.kernels.statistics.sums import Rounded
from poolwright.kernels.statistics.variance import SpreadKeywords
from poolwright.ops import indices
from poolwright.ops.operator import Job, KeywordOperator, Specs
from poolwright.ops.placing import Placed, host_array, layout_of, placed
from poolwright.ops.reduction import checked_reduction, refusals
from poolwright.ops.runtimes import matching
from poolwright.ops.weights import (
    area_strides,
    cell_weights_spec,
    with_padding_counted,
    within_range,
)

if TYPE_CHECKING:
    from poolwright.kernels.reduce.problem import ReduceProblem

Operations = dict[str, tuple[Statistic, dict[str, Keyword]]]


class PoolKeywords(
    Window,
    Weighted,
    Cells,
    Indexed,
    Divided,
    Rounded,
    NormKeywords,
    QuantileKeywords,
    SpreadKeywords,
):
    """Those that editors show. `Pool` takes any other statistic's as well."""


def operations() -> Operations:
    """For each name that `Pool` takes, its statistic and its keywords."""
    return _operations(*STATISTICS.values())[0]


@functools.lru_cache(maxsize=1)
def _operations(*statistics: Statistic) -> tuple[Operations, dict[str, Keyword]]:
    """And the keywords of them all."""
    adaptive: Operations = {}
    sliding, every = {}, dict(declared(PoolKeywords))
    for statistic in statistics:
        keywords = declared(Cells, statistic.takes)
        weighs = statistic.weighs != "none"
        sliding[statistic.name] = statistic, declared(Window, *[Weighted] * weighs) | keywords
        every |= keywords
        unpadded = {name: k for name, k in keywords.items() if name not in declared(Divided)}
        sized = statistic, declared(Axes, *[CellWeighted] * weighs) | unpadded
        kinds = ["adaptive"] * statistic.adaptive + ["area"] * statistic.resamples
        adaptive |= {f"{kind}_{statistic.name}": sized for kind in kinds}
    return sliding | adaptive, every


@functools.lru_cache(maxsize=64)
def _defaults(op: str, *statistics: Statistic) -> dict[str, Any]:
    """Of every keyword. Where two statistics share a name, the default is that of `op`."""
    known, every = _operations(*statistics)
    own = known[op][1] if op in known else {}
    return {name: keyword.default for name, keyword in (every | own).items()}


def to_size(op: str) -> str:
    """The name of the operation that brings an image to a size: by area, if the statistic can."""
    return f"area_{op}" if f"area_{op}" in operations() else f"adaptive_{op}"


class Resolved(NamedTuple):
    """What a pooling call comes to, for one input. Finding it compiles nothing."""

    windows: tuple[AxisWindow, ...]  # one for each axis
    reduction: Reduction
    index_kind: str | None
    index_weights: tuple[int, ...]
    layout: str | None  # see `Placed`
    weights: tuple[NDArray[Any], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([window.count for window in self.windows])


class Pool(KeywordOperator):
    """Pooling as an operator. The keywords are those of the function named `{op}_pool`.

    >>> op = Pool("max", 3, stride=2, padding=1)
    >>> op.configure(TensorSpec((1, 112, 112, 64), "uint8", layout="NHWC")).output.shape
    (1, 56, 56, 64)
    >>> bool(op.validate(TensorSpec((1, 112, 112, 64), "complex64", layout="NHWC")))
    False

    `op` may also be "area_avg", "area_sum" or "area_mode", for `resample`. For those and for
    "adaptive_avg" and "adaptive_max", `kernel` is the size of the result. With a pair of specs the
    second is a bool mask of absent cells, and the result's mask is one more output.
    `cell_weights` is an array, which the plan keeps a copy of, or the spec of one more input.
    """

    input_names = ("x", "mask or cell_weights", "cell_weights")

    def __init__(
        self, op: str, kernel: Kernel | Size | None = None, **keywords: Unpack[PoolKeywords]
    ) -> None:
        defaults = _defaults(op if isinstance(op, str) else "", *STATISTICS.values())
        arguments = defaults | keywords
        if len(arguments) > len(defaults):
            unknown = min(keywords.keys() - defaults.keys())
            raise TypeError(f"Pool got an unexpected keyword argument {unknown!r}")
        vars(self).update({"op": op, "kernel": kernel} | arguments)

    @classmethod
    def for_function(cls, name: str, kernel: Any, options: Mapping[str, Any]) -> "Pool":
        """The operator behind a call of the function `name`, such as "max_pool"."""
        every = _operations(*STATISTICS.values())[1]
        keywords = {key: value for key, value in options.items() if key in every}
        return cls(name.removesuffix("_pool"), kernel, **keywords)

    @property
    def identity(self) -> tuple[Any, ...]:
        # A name may be given to another statistic, as when a notebook defines it again.
        return *super().identity, type(self.operation[0])

    @property
    def operation(self) -> tuple[Statistic, dict[str, Keyword]]:
        known = operations()
        return known[choice("op", self.op, known)]

    @property
    def label(self) -> str:
        return f"{self.op}_pool"

    @property
    def by_area(self) -> bool:
        return str(self.op).startswith("area_")

    def resolve(self, spec: TensorSpec, masked: bool = False) -> Resolved:
        """Checks the arguments, and gives the windows and result types. Any size will do."""
        shape, layout = spec.checked().shape, spec.layout
        statistic, keywords = self.operation
        for name, keyword in _operations(*STATISTICS.values())[1].items():
            value, default = vars(self).get(name, keyword.default), keyword.default
            if value is not default and name not in keywords and not is_default(value, default):
                raise refusal(name, value, f"{self.op!r} pooling has no such option; drop it")
        if "stride" in keywords:
            placing = placed(self, shape, layout)
        else:
            layout, order = layout_of(self.axes, layout, len(shape))
            windows = resolve_adaptive(shape, layout, self.kernel, order, self.by_area)
            placing = Placed(windows, layout, ())
        kind = indices.checked_kind(self.return_indices, adaptive="stride" not in keywords)
        index = indices.checked_dtype(self.index_dtype, kind, placing.windows, placing.layout)
        reduction = checked_reduction(statistic, self, spec, placing, index, masked)
        if self.rounding in RUNTIMES:
            is_global = "stride" not in keywords or is_default(self.kernel, "global")
            reduction = matching(self.rounding, reduction, placing, is_global)
        (windows, layout, weights), reduction = with_padding_counted(
            *within_range(placing, reduction)
        )
        steps = indices.index_weights(kind, shape, layout)
        return Resolved(windows, reduction, kind, steps, layout, weights)

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        areas = cell_weights_spec(self.cell_weights, spec.shape)
        is_input = isinstance(self.cell_weights, TensorSpec)
        mask = more[:-1] if is_input and more and more[-1] == areas else more
        if mask and (mask[1:] or mask[0].shape != spec.shape or native(mask[0].dtype) != BOOL):
            raise ValidationError(f"the mask must be of type bool, and of shape {spec.shape}")
        resolved = self.resolve(spec, masked=bool(mask))
        reduction, shape, order = resolved.reduction, resolved.shape, spec.order
        outputs = [dense_spec(shape, reduction.result, spec.layout, reduction.out_quant, order)]
        if reduction.index is not None:
            outputs.append(dense_spec(shape, reduction.index, spec.layout, None, order))
        if mask:
            outputs.append(dense_spec(shape, BOOL, spec.layout, None, order))

        def problem(reads: Specs, writes: Specs) -> "ReduceProblem":
            return _problem(resolved, reads[0], writes[0], reads[-1] if is_input else areas)

        job = Job((spec, *mask), tuple(outputs), problem, True, refusals(reduction))
        if areas is None or is_input:
            return job._replace(apart=(areas,) if areas else ())
        return job._replace(
            constants=(
                np.array(host_array("cell_weights", self.cell_weights), areas.dtype, order="C"),
            )
        )


def _problem(
    call: Resolved, source: TensorSpec, result: TensorSpec, areas: TensorSpec | None
) -> "ReduceProblem":
    # The kernels load at the first call, and not with `import poolwright`.
    from poolwright.kernels.reduce.problem import ReduceProblem, pooling_operands
    from poolwright.kernels.windows.axis import Axis, axes_of

    windows, kind = call.windows, call.index_kind
    # A copy is in native byte order.
    reduction = dataclasses.replace(
        call.reduction, source=source.dtype, cell_weights=areas.dtype if areas else None
    )
    sizes = [window.padded.size for window in windows]
    steps, unit = indices.index_steps(
        kind, indices.index_weights(kind, sizes, call.layout), windows
    )
    axes = axes_of(
        windows,
        source=source.element_strides,
        result=result.element_strides,
        index=steps,
        area=area_strides(areas, source.shape),
        weight=[
            s * (w.kernel > 1) * bool(call.weights)
            for w, s in zip(windows, dense_strides([w.kernel for w in windows]), strict=True)
        ],
    )
    indexed: tuple[Axis[int], ...] = ()
    if call.index_weights and any(window.mode for window in windows):
        pairs = zip(axes, call.index_weights, strict=True)
        indexed = tuple(dataclasses.replace(axis, source=step) for axis, step in pairs if step)
    origin = sum(axis.border.before * axis.index for axis in axes if axis.border)
    return ReduceProblem(
        axes,
        pooling_operands(reduction),
        reduction,
        unit,
        origin,
        indexed=indexed,
        weights=call.weights,
    )
