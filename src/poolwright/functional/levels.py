"""Making the levels of a pyramid, in as few passes over an array as its kind allows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from poolwright.arrays import adapter_for, is_instance
from poolwright.core.arguments import is_default, refusal
from poolwright.core.errors import ValidationError
from poolwright.core.layout import checked_layout, pooled_axes
from poolwright.core.levels import Level, resolve_levels
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import same_strides
from poolwright.functional.apply import apply
from poolwright.functional.dispatch import masked_out_cells
from poolwright.functional.hooks import container_for
from poolwright.functional.tallies import elected
from poolwright.kernels import tuning
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.ops import binding
from poolwright.ops.pool import Pool
from poolwright.ops.pyramid import PoolLevels
from poolwright.ops.reduction import unreached_marker
from poolwright.ops.tally import Tally
from poolwright.runtime import memory
from poolwright.runtime.calls import calls

Made = tuple[list[Any], Tally | None]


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
        return pooling.made(x, wanted, out, call)[0]

    def made(
        self,
        x: Any,
        levels: Sequence[Level],
        out: Any = None,
        call: Any = None,
        listed: bool = False,
    ) -> Made:
        """The `levels` of an array in memory. `listed` asks for the last one's tally too."""
        fused = self._fused(x, levels, out, listed) if levels else None
        if fused is None:
            return self._rest(x, levels, [], None, out)
        if call is None:
            arrays = apply(fused, x, out=out and out[: len(fused.levels)])
        else:
            plan = fused.configure(TensorSpec(x.shape, x.dtype, strides=x.strides))
            arrays = plan.run(x)
            makers = [memory.maker(o.shape, o.dtype, o.strides) for o in plan.task.outputs]
            calls.keep(partial(self._again, plan.executable, makers, fused, levels), *call)
        arrays = list(arrays) if isinstance(arrays, tuple) else [arrays]
        return self._rest(x, levels, arrays[: len(fused.levels)], fused.tally(arrays), out)

    def _again(
        self, executable: Any, makers: Any, fused: PoolLevels, levels: Sequence[Level], x: Any
    ) -> list[Any]:
        arrays = [make() for make in makers]
        executable.launch(x, *arrays)
        return self._rest(x, levels, arrays[: len(fused.levels)], fused.tally(arrays), None)[0]

    def _rest(
        self, x: Any, levels: Sequence[Level], done: list[Any], tally: Tally | None, out: Any
    ) -> Made:
        """Each level that is not `done` comes from the `tally` of the one before, or from `x`."""
        for number, level in enumerate(levels[len(done) :], len(done)):
            if out is not None or not self._tallies(x, level):
                tally, options = None, self.options | {"out": out and out[number]}
                done.append(self.function(x, self.kernel(level), **options))
                continue
            if tally is None:
                tally = Tally.of_blocks(x, level, self.reduction(x, level).nodata)
            else:
                tally = tally.coarsened(levels[number - 1], level)
            done.append(elected(tally, self.function, self.options, x))
        return done, tally

    def _fused(self, x: Any, levels: Sequence[Level], out: Any, listed: bool) -> PoolLevels | None:
        """The operator for as many of the levels as the CPU can make in one pass."""
        adapter, is_masked = adapter_for(x), is_instance(x, "numpy.ma", "MaskedArray")
        if is_masked or self.is_weighted or not self._stays or adapter.tracks(x):
            return None
        view = adapter.view(x, "x")
        spec = TensorSpec(view.shape, view.dtype, strides=view.strides)
        reduction = self.reduction(view, levels[-1])
        if view.device != "cpu" or not (depth := PoolLevels(reduction, tuple(levels)).depth(spec)):
            return None
        listed |= out is None and depth < len(levels) and self._tallies(x, levels[depth])
        fused = PoolLevels(reduction, tuple(levels[:depth]), listed)
        for dense, array in zip(fused.describe(spec).outputs, out or (), strict=False):
            if not same_strides(dense.shape, dense.strides, binding.out_view(array).strides):
                return None
        return fused

    def _tallies(self, x: Any, level: Level) -> bool:
        """Whether to merge tallies, since a table for each large block would be slow and huge."""
        is_large = math.prod(window.most_cells for window in level) > tuning.TILE_BLOCK
        is_plain = isinstance(x, np.ndarray) and x.size > 0 and self._stays and not self.is_weighted
        return is_large and is_plain and self.operator(level).operation[0].votes

    @property
    def _stays(self) -> bool:
        """Whether an array on the CPU is pooled there."""
        return any(is_default(self.options["device"], device) for device in (None, "cpu"))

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
