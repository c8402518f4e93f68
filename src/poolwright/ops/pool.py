"""The pooling operator."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

from poolwright.core.arguments import choice, is_default, refusal
from poolwright.core.dtypes import BOOL, native
from poolwright.core.errors import ValidationError
from poolwright.core.geometry import resolve_adaptive, resolve_windows
from poolwright.core.keywords import Cells, Divided, Kernel, Size, Window
from poolwright.core.signatures import Keyword, declared
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.window import AxisWindow
from poolwright.kernels.reduce.problem import ReduceProblem, pooling_operands
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.extremes import Indexed
from poolwright.kernels.statistics.norm import NormKeywords
from poolwright.kernels.statistics.statistic import Reduction, Statistic
from poolwright.kernels.statistics.sums import Rounded
from poolwright.kernels.windows.axis import axes_of
from poolwright.ops import indices
from poolwright.ops.operator import Job, KeywordOperator, Specs
from poolwright.ops.reduction import checked_reduction, refusals

Operations = dict[str, tuple[Statistic, dict[str, Keyword]]]


class PoolKeywords(Window, Cells, Indexed, Divided, Rounded, NormKeywords):
    """Those that editors show. `Pool` takes any other statistic's as well."""


def operations() -> Operations:
    """For each name that `Pool` takes, its statistic and its keywords."""
    return _operations(*STATISTICS.values())[0]


@functools.lru_cache(maxsize=1)
def _operations(*statistics: Statistic) -> tuple[Operations, dict[str, Keyword]]:
    """And the keywords of them all."""
    sliding, adaptive, every = {}, {}, dict(declared(PoolKeywords))
    for statistic in statistics:
        keywords = declared(Cells, statistic.takes)
        sliding[statistic.name] = statistic, declared(Window) | keywords
        every |= keywords
        if statistic.adaptive:
            unpadded = {name: k for name, k in keywords.items() if name not in declared(Divided)}
            adaptive[f"adaptive_{statistic.name}"] = statistic, unpadded
    return sliding | adaptive, every


class Resolved(NamedTuple):
    """What a pooling call comes to, for one input. Finding it compiles nothing."""

    windows: tuple[AxisWindow, ...]  # one for each axis
    reduction: Reduction
    index_kind: str | None
    index_weights: tuple[int, ...]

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

    `op` is "max", "min", "avg", "sum", "lp", "mode", "adaptive_avg" or "adaptive_max"; for the
    last two, `kernel` is the size of the result. With a pair of specs the second is a bool mask
    of absent cells, and the result's mask is one more output.
    """

    input_names = ("x", "mask")

    def __init__(self, op: str, kernel: Kernel | Size, **keywords: Unpack[PoolKeywords]) -> None:
        known, every = _operations(*STATISTICS.values())
        if unknown := keywords.keys() - every.keys():
            raise TypeError(f"Pool got an unexpected keyword argument {min(unknown)!r}")
        own = known[op][1] if isinstance(op, str) and op in known else {}
        defaults = {name: keyword.default for name, keyword in (every | own).items()}
        vars(self).update({"op": op, "kernel": kernel}, **defaults | keywords)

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

    def resolve(self, spec: TensorSpec, masked: bool = False) -> Resolved:
        """Checks the arguments, and gives the windows and result types. Any size will do."""
        shape, layout = spec.checked().shape, spec.layout
        statistic, keywords = self.operation
        for name, keyword in _operations(*STATISTICS.values())[1].items():
            value, default = vars(self).get(name, keyword.default), keyword.default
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
