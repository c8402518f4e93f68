"""Pooling the cells of one variable, whatever they hold."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from poolwright.core.arguments import flag, integer, refusal
from poolwright.core.dtypes import is_supported
from poolwright.core.errors import ValidationError
from poolwright.core.layout import CARRIED, lettered, pooled_axes
from poolwright.core.levels import factors_of
from poolwright.core.limits import MAX_TAPS
from poolwright.core.spec import TensorSpec
from poolwright.core.window import AxisWindow
from poolwright.functional.dispatch import function_of
from poolwright.functional.levels import Pyramid
from poolwright.functional.pooling import adaptive_max_pool, max_pool, sum_pool
from poolwright.interop.xarray import metadata
from poolwright.interop.xarray.centres import NOT_A_TIME
from poolwright.interop.xarray.metadata import Outcome
from poolwright.interop.xarray.windows import GEOMETRY, Windows, fewest_cells
from poolwright.kernels.statistics.statistic import Linear, Reduction, Statistic
from poolwright.ops.placing import spelt_out
from poolwright.ops.pool import Pool, operations
from poolwright.ops.reduction import unreached_marker

_ABOUT_NUMBERS = ("dtype", "quant", "out_quant", "activation")


@dataclass(frozen=True)
class Pooling:
    """A call of a pooling function, or with several `levels` the calls of a pyramid."""

    function: Callable[..., Any]
    options: dict[str, Any]
    levels: list[Windows]
    stencil: tuple[Any, ...] = ()  # see `named_windows`
    areas: Any = None
    is_pyramid: bool = False

    def __call__(self, name: Hashable, variable: Any) -> list[list[Any]]:
        """For each level the values, and the indices if they are asked for."""
        dtype = variable.dtype
        try:
            if dtype.kind in "mM":
                results = self._times(variable)
            elif isinstance(dtype, np.dtype) and (is_supported(dtype) or dtype.kind == "c"):
                results = self._complex(variable) if dtype.kind == "c" else self._numbers(variable)
            else:
                mend = "drop it, or make it a coordinate, which gets each window's middle label"
                raise ValidationError(f"cells of type {dtype} cannot be pooled; {mend}")
        except ValidationError as error:
            raise ValidationError(
                f"{error}{'' if name is None else f' (in variable {name!r})'}"
            ) from None
        statistic = self._statistic
        for windows, (values, *_) in zip(self.levels, results, strict=True):
            dims = [dim for dim in variable.dims if dim in windows and windows[dim].most_cells > 1]
            values.attrs = metadata.with_method(values.attrs, dims, statistic)
        return results

    def measure(self, variable: Any, windows: Windows) -> Any:
        """The areas or volumes of the windows, from those of the cells."""
        total = self._other(sum_pool if "stride" in self.options else function_of("area_sum"))
        # Like the bounds, they are of all the real cells in a window, each once.
        real = {dim: replace(w, mode=w.mode and "constant") for dim, w in windows.items()}
        return Pooling(total.function, total.options, [real])._numbers(variable)[0][0]

    def _numbers(self, variable: Any) -> list[list[Any]]:
        options = self.options
        in_range = self._keeps_range(variable)
        if metadata.misleads(variable.attrs, in_range, self._statistic):
            variable = metadata.decoded(variable, options["nodata"])
            options = options | {"nodata": None}
        data, nodata = metadata.absent_cells(variable, options["nodata"])
        least = integer("min_count", options["min_count"], 1, MAX_TAPS)
        fewest = self._fewest(variable)
        if nodata is None and least > max(1, fewest):  # as in xarray, integers get NaN as floats
            data, nodata = data.astype(np.float64), math.nan
        skips = options.get("skipna") is None or flag("skipna", options["skipna"])
        spreads_nan = not skips and nodata != nodata and least == 1 and options["empty"] is None
        if nodata is None or spreads_nan:
            nodata, options = None, options | {"min_count": 1}
        empty, marker = self._markers(variable, data.dtype, nodata, options)
        results = self._run(variable.dims, data, options | {"nodata": nodata, "empty": empty})
        if not skips and marker is not None:
            results = self._spread(variable.dims, data, nodata, marker, results)
        if nodata != nodata and options["empty"] is not None:
            marker = None  # the caller wants a number where there would be NaN
        picked = in_range and self._statistic.picks and options["empty"] is None
        outcome = Outcome(in_range, picked, least > fewest, marker)
        return [
            [
                metadata.like(variable, values, outcome),
                *(xr.Variable(variable.dims, i) for i in rest),
            ]
            for values, *rest in results
        ]

    def _markers(
        self, variable: Any, dtype: Any, nodata: Any, options: dict[str, Any]
    ) -> tuple[Any, Any]:
        """What to pass as `empty`, and the number that then marks absent results."""
        if options["empty"] is None and (nodata is None or nodata != nodata):
            return None, nodata
        numbers = _only(options, "empty", *_ABOUT_NUMBERS)
        reduction = self._reduction(dtype, nodata=nodata, **numbers)
        empty = unreached_marker(reduction, max(self._taps(variable, lambda w: w.most_cells)))
        return empty, None if nodata is None else replace(reduction, empty=empty).marker

    def _spread(self, dims: Any, data: Any, nodata: Any, marker: Any, results: Any) -> Any:
        """Makes each window absent that holds an absent cell."""
        absent = np.isnan(data) if nodata != nodata else data == np.array(nodata, data.dtype)
        any_of = self._other(max_pool if "stride" in self.options else adaptive_max_pool)
        if self.areas is not None:
            absent = absent & (self._areas(dims, data) != 0)
        if "pad_value" in self.options:
            pad, mark = (np.array(n, data.dtype) for n in (self.options["pad_value"], nodata))
            any_of.options["pad_value"] = int(np.array_equal(pad, mark, equal_nan=True))
        return [
            [
                np.where(spoilt, np.array(mark).astype(array.dtype), array)
                for array, mark in zip(arrays, (marker, -1), strict=False)
            ]
            for (spoilt,), arrays in zip(
                any_of._run(dims, absent, any_of.options), results, strict=True
            )
        ]

    def _times(self, variable: Any) -> list[list[Any]]:
        statistic = self._statistic
        is_duration, zone = variable.dtype.kind == "m", getattr(variable.dtype, "tz", None)
        whole = statistic.result_type(np.dtype(np.int64)) == np.int64
        if not (whole if is_duration else self._keeps_range(variable)):
            raise ValidationError(f"{statistic.name!r} of {variable.dtype} is no time; drop it")
        data = pd.DatetimeIndex(variable.data).tz_convert(None).values if zone else variable.data
        plain = dict.fromkeys(_only(self.options, "empty", *_ABOUT_NUMBERS))
        counting = replace(self, options=self.options | plain | {"nodata": NOT_A_TIME})
        results = counting._numbers(xr.Variable(variable.dims, data.astype(np.int64)))
        encoding = metadata.portable(variable.encoding, picked=False)
        for level in results:
            times = level[0].data.astype(data.dtype)
            times = pd.DatetimeIndex(times, tz="UTC").tz_convert(zone) if zone else times
            level[0] = xr.Variable(variable.dims, times, variable.attrs, encoding)
        return results

    def _complex(self, variable: Any) -> list[list[Any]]:
        reduction = self._reduction(np.dtype(np.float64))
        if not isinstance(reduction.statistic.derivative(reduction.own), Linear):
            rule = f"{reduction.statistic.name!r} cannot pool {variable.dtype} part by part"
            raise ValidationError(f"{rule}; drop it, or take its absolute value")
        data = np.where(np.isnan(variable.data), complex(math.nan, math.nan), variable.data)
        is_real = not np.isnan(self.options.get("pad_value", math.nan))
        unpadded = replace(self, options=self.options | {"pad_value": 0}) if is_real else self
        parts = [
            pooling._numbers(variable.copy(data=part))
            for pooling, part in ((self, data.real), (unpadded, data.imag))
        ]
        return [
            [real.copy(data=real.data + np.complex64(1j) * imaginary.data)]
            for (real,), (imaginary,) in zip(*parts, strict=True)
        ]

    @property
    def _statistic(self) -> Statistic:
        return operations()[self.function.__name__.removesuffix("_pool")][0]

    def _keeps_range(self, variable: Any) -> bool:
        options, windows = self.options, self.levels[0]
        own = [w for dim, w in windows.items() if dim in variable.dims]
        padded = any((w.before or w.after) and not w.mode for w in own)
        if any(w.mode == "constant" for w in own) or any(w.min() < 0 for w in self.stencil):
            return False
        rescaled = options.get("divisor") is not None or options["quant"] is not None
        rescaled |= options.get("activation") is not None
        diluted = padded and options.get("count_include_pad")
        statistic = self._statistic
        return statistic.keeps_range and not (rescaled or diluted)

    def _fewest(self, variable: Any) -> int:
        """No window has fewer cells that take part, if none is absent."""
        real, idle = min(self._taps(variable, fewest_cells)), 0
        if self.stencil:
            taps = math.prod(part.size for part in self.stencil)
            idle = taps - math.prod(int(np.count_nonzero(part.data)) for part in self.stencil)
        return max(0, real - idle) if self.areas is None else 0

    def _taps(self, variable: Any, count: Callable[[AxisWindow], int]) -> list[int]:
        return [
            math.prod(count(w) for dim, w in windows.items() if dim in variable.dims)
            for windows in self.levels
        ]

    def _reduction(self, source: Any, quant: Any = None, **numbers: Any) -> Reduction:
        dropped = (*GEOMETRY, *_ABOUT_NUMBERS, "nodata", "min_count", "empty", "skipna")
        options = {key: value for key, value in self.options.items() if key not in dropped}
        weights = self.stencil[0].dtype if self.stencil else None
        if weights is not None and weights.kind != "b":  # their type decides that of a sum
            options["weights"] = np.ones(1, weights)
        if self.areas is not None:
            options["cell_weights"] = 1.0
        kernel = None if "weights" in options else 1
        operator = Pool.for_function(self.function.__name__, kernel, options | numbers)
        return operator.resolve(TensorSpec((1,), source, quant=quant)).reduction

    def _other(self, function: Callable[..., Any]) -> "Pooling":
        """Over the same taps, without weights."""
        shared = _only(self.options, "padding", "ceil_mode", "device")
        options = dict(function.__kwdefaults__ or {}) | shared
        return replace(self, function=function, options=options, areas=None)

    def _areas(self, dims: tuple[Hashable, ...], data: Any) -> Any:
        areas, sizes = self.areas, dict(zip(dims, data.shape, strict=True))
        if any(sizes.get(dim) != size for dim, size in areas.sizes.items()):
            raise refusal("cell_weights.sizes", dict(areas.sizes), f"they must be among {sizes}")
        return (areas.compute() if isinstance(data, np.ndarray) else areas).set_dims(dims).data

    def _weights(self, dims: tuple[Hashable, ...], takes_weights: bool) -> list[Any]:
        """As `Placed` has them."""
        stencil = self.stencil
        if stencil[1:]:
            factors = {part.dims[0]: part.data for part in stencil}
            arrays = [factors.get(dim, np.ones(1, stencil[0].dtype)) for dim in dims]
        elif stencil and not set(stencil[0].dims) <= set(dims):
            raise ValidationError(f"the window spans {stencil[0].dims}, and some are missing")
        else:
            arrays = [part.set_dims(dims).data for part in stencil]
        if takes_weights or not arrays:
            return arrays
        return [functools.reduce(np.multiply.outer, [array != 0 for array in arrays])]

    def _run(self, dims: tuple[Hashable, ...], data: Any, options: dict[str, Any]) -> list[Any]:
        layout = options["layout"] or lettered([dim in self.levels[0] for dim in dims])
        unnamed = dict.fromkeys(_only(options, "skipna", "axes", "weights"))
        options = options | {"layout": layout} | unnamed
        if self.areas is not None:
            options["cell_weights"] = self._areas(dims, data)
        levels = [
            tuple(windows.get(d) or AxisWindow(n, n) for d, n in zip(dims, data.shape, strict=True))
            for windows in self.levels
        ]
        if self.is_pyramid:
            pyramid = Pyramid(self.function, options)
            return [[level] for level in pyramid.of(data, factors_of(levels, layout))]
        if not layout and options.get("return_indices") in (True, "spatial"):
            rule = (
                f"it needs at most {len(CARRIED)} carried dimensions; stack some, or use 'tensor'"
            )
            raise refusal("return_indices", options["return_indices"], rule)
        # Without a layout every axis is pooled, and the carried ones have windows of one cell.
        axes = pooled_axes(layout, len(dims))
        if "stride" in options:
            if isinstance(options["padding"], str):
                options["ceil_mode"] = False
            options |= spelt_out(levels[0], self._weights(dims, "weights" in options), axes)
        else:
            options["size"] = [levels[0][axis].count for axis in axes]
        result = self.function(data, **options)
        return [result if isinstance(result, tuple) else [result]]


def _only(options: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: options[key] for key in keys if key in options}
