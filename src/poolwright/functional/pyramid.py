"""Image pyramids."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from poolwright.arrays import adapter_for, is_instance
from poolwright.core.arguments import choice, is_default, refusal
from poolwright.core.errors import ValidationError
from poolwright.core.geometry import resolve_windows
from poolwright.core.keywords import AxisList, Sizes
from poolwright.core.layout import checked_layout, lettered, pooled_axes
from poolwright.core.levels import Level, is_per_level, refusing_factor, resolve_levels
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import same_strides
from poolwright.functional.apply import apply
from poolwright.functional.dispatch import function_of, masked_out_cells
from poolwright.functional.hooks import container_for
from poolwright.functional.tallies import elected
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.ops import binding
from poolwright.ops.placing import layout_of
from poolwright.ops.pool import Pool
from poolwright.ops.pyramid import PoolLevels
from poolwright.ops.reduction import unreached_marker
from poolwright.ops.tally import Tally
from poolwright.runtime import memory
from poolwright.runtime.calls import calls

_LARGEST_UNTALLIED = 4096  # cells of a block; for larger ones, tallies are merged


def pyramid(
    x: Any,
    factor: Sizes | Sequence[Sizes] = 2,
    *,
    levels: int | None = None,
    op: str = "avg",
    layout: str | None = None,
    axes: AxisList = None,
    cell_weights: Any = None,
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
    statistic = STATISTICS[choice("op", op, STATISTICS)]
    call: Any = None
    if type(x) is np.ndarray and out is None and cell_weights is None:
        signature = x.shape, x.strides, x.dtype
        call = signature, Pyramid, type(statistic), factor, levels, layout, axes
        call += nodata, empty, device
        if make := calls.find(*call):
            return make(x)  # type: ignore[no-any-return]
    function = function_of(op)
    options = dict(function.__kwdefaults__ or {}, ceil_mode=True, nodata=nodata, empty=empty)
    options |= {"layout": layout, "device": device}
    if cell_weights is not None:
        if "cell_weights" not in options:
            raise refusal("cell_weights", cell_weights, f"{op!r} has no weights; drop them")
        options["cell_weights"] = cell_weights
    if hasattr(container_for(x), "NAMES_AXES"):
        options["axes"] = axes
    elif axes is not None:
        options["layout"], factor = _in_layout(np.ndim(x), axes, layout, factor)
    if "rounding" in options:
        options["rounding"] = "half_even"
    return Pyramid(function, options).of(x, factor, levels, out, call)


def _in_layout(rank: int, axes: Any, layout: str | None, factor: Any) -> tuple[str | None, Any]:
    """A layout for `axes`, and the factor for the axes that it pools."""
    order = layout_of(axes, layout, rank)[1]
    layout = lettered([axis in order for axis in range(rank)])

    def spread(entry: Any) -> tuple[int, ...]:
        with refusing_factor(entry):
            windows = resolve_windows([1] * rank, "X" * rank, entry, ceil_mode=True, order=order)
        return tuple(windows[axis].kernel for axis in pooled_axes(layout, rank))

    return layout, list(map(spread, factor)) if is_per_level(factor) else spread(factor)


@dataclass(frozen=True)
class Pyramid:
    """How each level is pooled: a pooling function, and its keywords."""

    function: Callable[..., Any]
    options: dict[str, Any]

    @property
    def is_weighted(self) -> bool:
        return self.options.get("cell_weights") is not None

    def of(
        self, x: Any, factor: Any, levels: int | None = None, out: Any = None, call: Any = None
    ) -> list[Any]:
        """The levels of any kind of array. `call` is a key under which to keep the quick way."""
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
        pooling = self.marking(x, wanted)
        if out is not None:
            _check_out(pooling, x, wanted, out)
        return pooling(x, wanted, out, call) if wanted else []

    def __call__(
        self, x: Any, levels: Sequence[Level], out: Any = None, call: Any = None
    ) -> list[Any]:
        """The `levels` of an array in memory."""
        fused = self._fused(x, levels, out)
        if fused is None:
            return self._after([], None, x, levels, out)
        if call is None:
            arrays = apply(
                fused, x, out=out and out[: len(fused.levels)], layout=self.options["layout"]
            )
            return self._after(
                arrays if isinstance(arrays, tuple) else [arrays], fused, x, levels, out
            )
        plan = fused.configure(TensorSpec(x.shape, x.dtype, strides=x.strides))
        arrays = plan.run(x)
        calls.keep(partial(self._again, plan, fused, levels), *call)
        return self._after(arrays if isinstance(arrays, tuple) else [arrays], fused, x, levels)

    def _again(self, plan: Any, fused: PoolLevels, levels: Sequence[Level], x: Any) -> list[Any]:
        arrays = [memory.empty(spec.shape, spec.dtype, spec.strides) for spec in plan.task.outputs]
        plan.executable.launch(x, *arrays)
        return self._after(arrays, fused, x, levels)

    def _after(
        self,
        arrays: Sequence[Any],
        fused: PoolLevels | None,
        x: Any,
        levels: Sequence[Level],
        out: Any = None,
    ) -> list[Any]:
        """The `arrays` that one pass has given, and the levels that it has left."""
        results = list(arrays[: len(fused.levels)] if fused else ())
        tally = fused.tally(arrays) if fused else None
        for number in range(len(results), len(levels)):
            level = levels[number]
            if out is None and self._tallies(x, level):
                tally = (
                    tally.coarsened(levels[number - 1], level)
                    if tally
                    else Tally.of_blocks(x, level, self.reduction(x, level).nodata)
                )
                results.append(elected(tally, self.function, self.options, x))
            else:
                tally, options = None, self.options | {"out": out and out[number]}
                results.append(self.function(x, self.kernel(level), **options))
        return results

    def tally(self, x: Any, finer: Sequence[Level]) -> tuple[Tally, Level] | None:
        """That of one of the `finer` levels, if one pass can give it."""
        fused = self._fused(x, finer, None, listed=True) if finer else None
        tally = fused and fused.tally(apply(fused, x, layout=self.options["layout"]))
        return (tally, fused.levels[-1]) if fused and tally else None

    def _fused(
        self, x: Any, levels: Sequence[Level], out: Any, listed: bool = False
    ) -> PoolLevels | None:
        """The operator for as many of the levels as the CPU can make in one pass."""
        adapter = adapter_for(x)
        if is_instance(x, "numpy.ma", "MaskedArray") or adapter.tracks(x) or self.is_weighted:
            return None
        view = adapter.view(x, "x")
        if view.device != "cpu" or not any(
            is_default(self.options["device"], d) for d in (None, "cpu")
        ):
            return None
        spec = TensorSpec(view.shape, view.dtype, strides=view.strides)
        reduction = self.reduction(view, levels[-1])
        depth = PoolLevels(reduction, tuple(levels)).depth(spec)
        if not depth:
            return None
        listed |= out is None and depth < len(levels) and self._tallies(x, levels[depth])
        fused = PoolLevels(reduction, tuple(levels[:depth]), listed)
        given = [binding.out_view(array).strides for array in out or ()]
        pairs = zip(fused.describe(spec).outputs, given, strict=False)
        return (
            fused
            if all(same_strides(o.shape, o.strides, strides) for o, strides in pairs)
            else None
        )

    def _tallies(self, x: Any, level: Level) -> bool:
        is_large = math.prod(window.most_cells for window in level) > _LARGEST_UNTALLIED
        is_here = isinstance(x, np.ndarray) and self.options["device"] is None and x.size > 0
        return (
            is_large
            and is_here
            and not self.is_weighted
            and self.operator(level).operation[0].votes
        )

    def kernel(self, level: Level) -> list[int]:
        axes = pooled_axes(self.layout(len(level)), len(level))
        return [min(level[axis].kernel, level[axis].size) for axis in axes]

    def layout(self, rank: int) -> str | None:
        layout = self.options["layout"]
        return None if layout is None else checked_layout(layout, rank)

    def operator(self, level: Level) -> Pool:
        options = self.options
        if self.is_weighted:  # they may be lazy, and no more than their presence matters here
            options = options | {"cell_weights": 1.0}
        return Pool.for_function(self.function.__name__, self.kernel(level), options)

    def reduction(self, x: Any, level: Level) -> Reduction:
        spec = TensorSpec([window.size for window in level], x.dtype, self.options["layout"])
        return (
            self.operator(level).resolve(spec, is_instance(x, "numpy.ma", "MaskedArray")).reduction
        )

    def marking(self, x: Any, levels: Sequence[Level]) -> "Pyramid":
        """The same, with a marker for absent totals that none of the others can reach."""
        if self.options["nodata"] is None or not levels:
            return self
        taps = math.prod(window.most_cells for window in levels[-1])
        empty = unreached_marker(self.reduction(x, levels[-1]), taps)
        return Pyramid(self.function, self.options | {"empty": empty})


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
