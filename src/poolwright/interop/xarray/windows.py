"""From arguments that name dimensions to the windows along each."""

from collections.abc import Hashable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from poolwright.core.arguments import as_integer, as_sequence, is_default, refusal
from poolwright.core.geometry import resolve_adaptive
from poolwright.core.layout import checked_layout, pooled_axes
from poolwright.core.levels import is_per_level, refusing_factor, resolve_levels
from poolwright.core.window import AxisWindow
from poolwright.ops.placing import Placed, layout_of, placed, stencil_arrays

Windows: TypeAlias = dict[Hashable, AxisWindow]

_BY_DIMENSION = {"stride": None, "padding": 0, "dilation": 1, "pad_mode": None}
_STENCILS = ("footprint", "weights")
GEOMETRY = (*_BY_DIMENSION, *_STENCILS, "ceil_mode", "axes", "pad_value", "cell_weights")


def named_windows(x: Any, kernel: Any, options: dict[str, Any]) -> tuple[Windows, tuple[Any, ...]]:
    """The windows along each pooled dimension, and `Placed.weights` as variables."""
    adaptive, layout = "stride" not in options, options["layout"]
    given = {key: options.get(key) for key in GEOMETRY} | {"kernel": kernel, "axes": None}
    key = next((key for key in _STENCILS if given[key] is not None), "kernel")
    name, extent = "size" if adaptive else key, given[key]
    if (dims := _dimensions(x, name, extent, options["axes"])) is not None:
        if layout is not None:
            raise refusal("layout", layout, "the pooled dimensions are named; drop layout")
        if isinstance(extent, Mapping):
            entries = (x.sizes[d] if is_default(extent[d], "global") else extent[d] for d in dims)
            given[key] = tuple(entries)
        given[key] = _bare(given[key])
        layout, is_ordered = "X" * len(dims), options["axes"] is not None
        # Where the stride is left out, it is the kernel.
        lengths = [1] * len(dims) if adaptive else _lengths(key, given[key], len(dims))
        for each in () if adaptive else _BY_DIMENSION:
            if isinstance(given[each], Mapping) or not is_ordered:
                given[each] = _for_dimensions(each, given[each], dims, lengths)
    elif isinstance(x, xr.Dataset):
        rule = f"a Dataset needs a dict that names some of its dimensions {tuple(x.sizes)}"
        raise refusal(name, extent, f"{rule}, or axes=")
    else:
        dims, layout = list(x.dims), None if layout is None else checked_layout(layout, x.ndim)
    shape = [x.sizes[dim] for dim in dims]
    if adaptive:
        placing = Placed(resolve_adaptive(shape, layout, given["kernel"]), layout, ())
    else:
        placing = placed(SimpleNamespace(**given), shape, layout)
    windows, _, weights = placing
    stencil: tuple[Any, ...]
    if len(weights) == 1:
        stencil = (_squeezed(xr.Variable(dims, weights[0])),)
    else:
        stencil = tuple(map(xr.Variable, ([dim] for dim in dims), weights))
    return {dims[axis]: windows[axis] for axis in pooled_axes(layout, len(dims))}, stencil


def _dimensions(x: Any, name: str, extent: Any, axes: Any) -> list[Hashable] | None:
    """Those that the call names, in the order in which its arguments list them."""
    parts = extent if type(extent) is tuple and extent else (extent,)
    if isinstance(extent, Mapping):
        named = [*(d for d in x.sizes if d in extent), *(d for d in extent if d not in x.sizes)]
    elif name in _STENCILS and all(isinstance(part, xr.DataArray) for part in parts):
        named = [dim for part in parts for dim in part.dims]
    elif axes is None:
        return None
    else:
        listed = as_sequence(axes) or (axes,)
        if isinstance(x, xr.DataArray) and all(as_integer(a) is not None for a in listed):
            return [x.dims[axis] for axis in layout_of(axes, None, x.ndim)[1]]
        name, extent, named, axes = "axes", axes, list(listed), None
    if axes is not None:
        raise refusal("axes", axes, f"{name} names the pooled dimensions too; drop axes")
    if not named or sum(dim in named for dim in x.sizes) != len(named):
        rule = f"its keys or names must be among the dimensions {tuple(x.sizes)}, each once"
        raise refusal(name, extent, rule)
    return named


def _bare(extent: Any) -> Any:
    if type(extent) is tuple:
        return tuple(map(_bare, extent))
    return extent.values if isinstance(extent, xr.DataArray) else extent


def _lengths(name: str, extent: Any, rank: int) -> list[Any]:
    if name == "kernel":
        return list(as_sequence(extent) or [extent] * rank)
    return [length for array in stencil_arrays(name, extent, rank) for length in array.shape]


def named_areas(x: Any, cell_weights: Any) -> Any:
    """As a variable whose cells lie as those of x."""
    if isinstance(cell_weights, xr.DataArray):
        shared = [d for d in cell_weights.dims if d in x.indexes and d in cell_weights.indexes]
        moved = {
            d: x.indexes[d] for d in shared if not x.indexes[d].equals(cell_weights.indexes[d])
        }
        try:
            return cell_weights.sel(moved).variable
        except (KeyError, ValueError, pd.errors.InvalidIndexError):
            rule = f"its labels along {tuple(moved)} must include those of x, each once"
            raise refusal("cell_weights.dims", cell_weights.dims, rule) from None
    if cell_weights is None:
        return None
    if isinstance(x, xr.Dataset) or np.ndim(cell_weights) > x.ndim:
        rule = f"it must be a DataArray over some of the dimensions {tuple(x.sizes)}"
        raise refusal("cell_weights", cell_weights, rule)
    dims = x.dims[x.ndim - np.ndim(cell_weights) :]
    cells = cell_weights if hasattr(cell_weights, "shape") else np.asarray(cell_weights)
    return _squeezed(xr.Variable(dims, cells))


def _squeezed(variable: Any) -> Any:
    """It then suits variables that lack a dimension along which it has one cell."""
    return variable.squeeze()


def _for_dimensions(name: str, value: Any, dims: list[Hashable], kernels: list[Any]) -> Any:
    if isinstance(value, Mapping):
        if not value.keys() <= set(dims):
            rule = f"its keys must be among the pooled dimensions {tuple(dims)}"
            raise refusal(name, value, rule)
        defaults = kernels if name == "stride" else [_BY_DIMENSION[name]] * len(dims)
        return [value.get(dim, default) for dim, default in zip(dims, defaults, strict=False)]
    if isinstance(value, tuple | list) and len(dims) > 1:
        raise refusal(name, value, "with named dimensions, give one value or a dict by dimension")
    return value if value is None or isinstance(value, str | tuple | list) else [value] * len(dims)


def named_levels(x: Any, factor: Any, levels: int | None, options: dict[str, Any]) -> list[Windows]:
    """The blocks of each level of a pyramid."""
    listed, named = is_per_level(factor), []
    for entry in factor if listed else [factor]:
        with refusing_factor(entry):
            named.append(named_windows(x, entry, options)[0])
    dims = [dim for dim in x.sizes if any(dim in windows for windows in named)]
    steps = [[windows[d].kernel if d in windows else 1 for d in dims] for windows in named]
    found = resolve_levels([x.sizes[d] for d in dims], None, steps if listed else steps[0], levels)
    return [dict(zip(dims, level, strict=True)) for level in found]


def moving(windows: Windows) -> Windows:
    """Without those at stride 1 that give as many results as cells, and so keep their labels."""
    return {dim: w for dim, w in windows.items() if w.step != 1 or w.count != w.size}


def are_whole(window: AxisWindow) -> bool:
    """Whether the windows are alike, and every tap is a real cell."""
    return not window.adaptive and not window.before and window.overhang <= 0


def outer_cells(window: AxisWindow) -> tuple[Any, Any]:
    """The first and last real cell of each window; the first is the greater if there is none."""
    index = np.arange(window.count)
    if window.adaptive:
        return index * window.size // window.count, ((index + 1) * window.size - 1) // window.count
    first = index * window.stride - window.before
    last, step = first + (window.span - 1), window.dilation
    early, late = np.searchsorted(first, 0), np.searchsorted(last, window.size)
    first[:early] %= step
    last[late:] = window.size - 1 - (window.size - 1 - last[late:]) % step
    return first, last


def fewest_cells(window: AxisWindow) -> int:
    window = window.padded
    if are_whole(window):
        return window.kernel
    first, last = outer_cells(window)
    return max(0, int((last - first).min()) // window.dilation + 1)
