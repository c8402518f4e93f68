"""Image pyramids."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from poolwright.arrays import adapter_for, is_instance
from poolwright.core.arguments import choice, refusal
from poolwright.core.errors import ValidationError
from poolwright.core.keywords import Sizes
from poolwright.core.layout import checked_layout, pooled_axes
from poolwright.core.levels import Level, resolve_levels
from poolwright.core.spec import TensorSpec
from poolwright.functional.dispatch import masked_out_cells
from poolwright.functional.hooks import container_for
from poolwright.functional.pooling import avg_pool, max_pool, min_pool, mode_pool, sum_pool
from poolwright.ops import binding
from poolwright.ops.pool import Pool
from poolwright.ops.reduction import unreached_marker

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "avg": avg_pool,
    "max": max_pool,
    "min": min_pool,
    "sum": sum_pool,
    "mode": mode_pool,
}


@dataclass(frozen=True)
class Pyramid:
    """How each level is pooled: a pooling function, and its keywords."""

    function: Callable[..., Any]
    options: dict[str, Any]

    def kernel(self, level: Level) -> list[int]:
        axes = pooled_axes(self.layout(len(level)), len(level))
        return [min(level[axis].kernel, level[axis].size) for axis in axes]

    def layout(self, rank: int) -> str | None:
        layout = self.options["layout"]
        return None if layout is None else checked_layout(layout, rank)

    def operator(self, level: Level) -> Pool:
        return Pool.for_function(self.function.__name__, self.kernel(level), self.options)

    def marking(self, dtype: Any, masked: bool, levels: Sequence[Level]) -> "Pyramid":
        """The same, with a marker for absent totals that none of the others can reach."""
        if self.options["nodata"] is None or not levels:
            return self
        spec = TensorSpec([w.size for w in levels[0]], dtype, self.options["layout"])
        reduction = self.operator(levels[0]).resolve(spec, masked).reduction
        empty = unreached_marker(reduction, math.prod(w.most_cells for w in levels[-1]))
        return Pyramid(self.function, self.options | {"empty": empty})

    def of(self, x: Any, factor: Any, levels: int | None = None, out: Any = None) -> list[Any]:
        if container := container_for(x):
            if out is not None:
                raise refusal("out", type(out), "Dask and xarray results are new objects; drop out")
            return container.pyramid(self, x, factor, levels)  # type: ignore[no-any-return]
        if not hasattr(x, "shape") or not hasattr(x, "dtype"):
            x = adapter_for(x).view(x, "x")
        if out is not None:
            if not isinstance(out, list | tuple) or levels not in (None, len(out)):
                raise refusal("out", out, "it must be a list with one array for each level")
            levels = len(out)
        layout = self.layout(len(x.shape))
        wanted = resolve_levels(tuple(x.shape), layout, factor, levels, exactly=out is not None)
        pooling = self.marking(x.dtype, is_instance(x, "numpy.ma", "MaskedArray"), wanted)
        if out is not None:
            _check_out(pooling, x, wanted, out)
        return pooling(x, wanted, out)

    def __call__(self, x: Any, levels: Sequence[Level], out: Any = None) -> list[Any]:
        """The `levels` of an array in memory."""
        return [
            self.function(x, self.kernel(level), **self.options | {"out": array})
            for level, array in zip(levels, out or [None] * len(levels), strict=True)
        ]


def pyramid(
    x: Any,
    factor: Sizes | Sequence[Sizes] = 2,
    *,
    levels: int | None = None,
    op: str = "avg",
    layout: str | None = None,
    nodata: float | None = None,
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> list[Any]:
    """Ever smaller levels: level i is `x` pooled by `factor**i`. `x` itself is not among them.

    >>> pyramid([1, 2, 3, 4, 9])
    [array([2, 4, 9]), array([2, 9]), array([4])]

    It stops after `levels`, or when nothing shrinks any more. `factor` may be a list with a tuple
    for each level, which says how much smaller it is than the one before. Partial blocks at the
    edges are kept, and integer means round half to even. `out` is a list of arrays, one for each
    level wanted.
    """
    function = _FUNCTIONS[choice("op", op, _FUNCTIONS)]
    options = dict(function.__kwdefaults__ or {}, ceil_mode=True, nodata=nodata, empty=empty)
    options |= {"layout": layout, "device": device}
    if "rounding" in options:
        options["rounding"] = "half_even"
    return Pyramid(function, options).of(x, factor, levels, out)


def _check_out(pooling: Pyramid, x: Any, levels: Sequence[Level], out: Any) -> None:
    """Refuses a fault in any level before the first is written."""
    if is_instance(x, "numpy.ma", "MaskedArray"):
        x, out = x.data, list(map(masked_out_cells, out))
    views = [adapter_for(x).view(x, "x"), *map(binding.out_view, out)]
    binding.require_one_device(views, views[0].device)
    binding.require_apart(views[:1], views[1:])
    layout = pooling.options["layout"]
    source, *specs = (TensorSpec(v.shape, v.dtype, layout, strides=v.strides) for v in views)
    for level, spec in zip(levels, specs, strict=True):
        if not (status := pooling.operator(level).validate(source, spec)):
            raise ValidationError(status.reason)
