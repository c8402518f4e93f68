"""Pooling of xarray's labelled arrays, by the names of their dimensions."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from poolwright.core.arguments import is_default, refusal
from poolwright.core.dtypes import cast_scalar, is_float, is_supported, native
from poolwright.core.geometry import resolve_adaptive, resolve_windows
from poolwright.core.layout import CARRIED, POOLED, checked_layout, pooled_axes
from poolwright.core.levels import factors_of, is_per_level, resolve_levels
from poolwright.core.window import AxisWindow
from poolwright.functional.dispatch import container_for
from poolwright.functional.pyramid import Pyramid

_BY_DIMENSION = {"stride": None, "padding": 0, "dilation": 1}
_FILL_ATTRIBUTES = ("_FillValue", "missing_value")
_LINKS = ("bounds", "grid_mapping")  # attributes that `decode_coords` moves to the encoding


def pool(function: Callable[..., Any], x: Any, kernel: Any, options: dict[str, Any]) -> Any:
    """`function(x, kernel, **options)` for a DataArray or Dataset; with indices, a pair of them."""
    if options["out"] is not None:
        raise refusal("out", type(options["out"]), "xarray results are new objects; drop out")
    windows = _windows(x, kernel, options, adaptive="stride" not in options)
    results = _pool(x, [windows], lambda v: [_pool_variable(function, v, windows, options)])[0]
    return results if len(results) > 1 else results[0]


def pyramid(pooling: Pyramid, x: Any, factor: Any, levels: int | None) -> list[Any]:
    def step(entry: Any) -> list[int]:
        if isinstance(entry, str):
            raise refusal("factor", entry, "it must be an integer, or one for each pooled axis")
        windows = _windows(x, entry, pooling.options, adaptive=False)
        dims.update(windows)
        return [windows[dim].kernel if dim in windows else 1 for dim in x.sizes]

    dims: set[Hashable] = set()
    steps = list(map(step, factor)) if is_per_level(factor) else step(factor)
    shape = [size if dim in dims else 1 for dim, size in x.sizes.items()]
    each = [
        {dim: window for dim, window in zip(x.sizes, level, strict=True) if dim in dims}
        for level in resolve_levels(shape, None, steps, levels)
    ]

    def of_variable(variable: Any) -> list[list[Any]]:
        data, nodata = _absent_cells(variable, pooling.options["nodata"])
        layout = _layout(variable.dims, each[0])
        sizes = variable.sizes.items()
        own = [tuple(level.get(d) or AxisWindow(n, n) for d, n in sizes) for level in each]
        call = Pyramid(pooling.function, pooling.options | {"nodata": nodata, "layout": layout})
        if container := container_for(data):
            arrays = container.pyramid(call, data, factors_of(own, layout), None)
        else:
            arrays = call(data, own)
        return [[_like(variable, values)] for values in arrays]

    return [results[0] for results in _pool(x, each, of_variable)] if each else []


def _pool(x: Any, each: list[dict[Hashable, AxisWindow]], pooled: Any) -> list[tuple[Any, ...]]:
    if isinstance(x, xr.DataArray):
        return [
            tuple(xr.DataArray(v, _coordinates(x, windows), name=x.name) for v in results)
            for windows, results in zip(each, pooled(x.variable), strict=True)
        ]
    done = {
        name: pooled(array.variable)
        for name, array in x.data_vars.items()
        if name not in _bounds(x, each[0])
        and is_supported(array.dtype)
        and each[0].keys() & set(array.dims)
    }
    levels: list[tuple[Any, ...]] = []
    for number, windows in enumerate(each):
        values: dict[Hashable, Any] = {}
        indices: dict[Hashable, Any] = {}
        bounds = _bounds(x, windows)
        for name, array in x.data_vars.items():
            if name in bounds:
                values[name] = bounds[name]
            elif name in done:
                values[name], *found = done[name][number]
                indices |= dict.fromkeys([name] * len(found), *found)
            else:
                values[name] = _at_centres(array.variable, windows)
        coords = _coordinates(x, windows)
        result = xr.Dataset(values, coords, x.attrs)
        levels.append((result, xr.Dataset(indices, coords)) if indices else (result,))
    return levels


def _windows(
    x: Any, kernel: Any, options: dict[str, Any], *, adaptive: bool
) -> dict[Hashable, AxisWindow]:
    """The windows along each pooled dimension."""
    name, layout = "size" if adaptive else "kernel", options["layout"]
    geometry = {} if adaptive else {key: options[key] for key in (*_BY_DIMENSION, "ceil_mode")}
    if isinstance(kernel, Mapping):
        if not kernel or not kernel.keys() <= x.sizes.keys():
            raise refusal(name, kernel, f"its keys must be among the dimensions {tuple(x.sizes)}")
        if layout is not None:
            raise refusal("layout", layout, f"the keys of {name} name the pooled axes; drop layout")
        dims = [dim for dim in x.sizes if dim in kernel]
        kernels = [x.sizes[d] if is_default(kernel[d], "global") else kernel[d] for d in dims]
        for key in _BY_DIMENSION.keys() & geometry.keys():
            geometry[key] = _for_dimensions(key, geometry[key], dims, kernels)
        kernel, pooled = kernels, tuple(range(len(dims)))
    elif isinstance(x, xr.Dataset):
        rule = f"a Dataset needs a dict that names some of its dimensions {tuple(x.sizes)}"
        raise refusal(name, kernel, rule)
    else:
        dims, layout = list(x.dims), None if layout is None else checked_layout(layout, x.ndim)
        pooled = pooled_axes(layout, x.ndim)
    resolve: Any = resolve_adaptive if adaptive else resolve_windows
    windows = resolve([x.sizes[dim] for dim in dims], layout, kernel, **geometry)
    return {dims[axis]: windows[axis] for axis in pooled}


def _for_dimensions(name: str, value: Any, dims: list[Hashable], kernels: list[Any]) -> Any:
    if isinstance(value, Mapping):
        if not value.keys() <= set(dims):
            raise refusal(
                name, value, f"its keys must be among the pooled dimensions {tuple(dims)}"
            )
        defaults = kernels if name == "stride" else [_BY_DIMENSION[name]] * len(dims)
        return [value.get(dim, default) for dim, default in zip(dims, defaults, strict=True)]
    if isinstance(value, tuple | list) and len(dims) > 1:
        raise refusal(name, value, "with named dimensions, give one value or a dict by dimension")
    return value if value is None or isinstance(value, str | tuple | list) else [value] * len(dims)


def _pool_variable(
    function: Callable[..., Any],
    variable: Any,
    windows: dict[Hashable, AxisWindow],
    options: dict[str, Any],
) -> list[Any]:
    """The values, and the indices if they are asked for."""
    layout = options["layout"] or _layout(variable.dims, windows)
    # Without a layout every axis is pooled, and the carried ones have windows of one cell.
    sizes = variable.sizes.items()
    axes = [windows.get(d) or AxisWindow(n, n) for d, n in sizes if d in windows or not layout]
    if not layout and options.get("return_indices") in (True, "spatial"):
        rule = f"it needs at most {len(CARRIED)} carried dimensions; stack some, or use 'tensor'"
        raise refusal("return_indices", options["return_indices"], rule)
    data, nodata = _absent_cells(variable, options["nodata"])
    options = options | {"layout": layout, "nodata": nodata}
    if "stride" in options:
        extent = [axis.kernel for axis in axes]
        options["stride"] = [axis.stride for axis in axes]
        options["dilation"] = [axis.dilation for axis in axes]
        if isinstance(options["padding"], str):
            options["ceil_mode"] = False
        options["padding"] = [(axis.before, axis.after) for axis in axes]
    else:
        extent = [axis.count for axis in axes]
    result = function(data, extent, **options)
    values, *indices = result if isinstance(result, tuple) else (result,)
    return [_like(variable, values), *(xr.Variable(variable.dims, i) for i in indices)]


def _like(variable: Any, values: Any) -> Any:
    attrs = dict(variable.attrs)
    for key in _FILL_ATTRIBUTES:  # netCDF insists that these have the variable's type
        if (
            isinstance(attrs.get(key), np.generic)
            and cast_scalar(attrs[key], values.dtype) is not None
        ):
            attrs[key] = values.dtype.type(attrs[key])
    return xr.Variable(variable.dims, values, attrs, _links(variable))


def _layout(dims: tuple[Hashable, ...], pooled: Mapping[Hashable, AxisWindow]) -> str | None:
    """None if there are too few letters. N comes last, as "image" indices leave it out."""
    letters = {True: iter(POOLED), False: iter(reversed(CARRIED))}
    layout = "".join(next(letters[dim in pooled], "") for dim in dims)
    return layout if len(layout) == len(dims) else None


def _absent_cells(variable: Any, nodata: Any) -> tuple[Any, Any]:
    """The data, and the one value that marks its absent cells."""
    data, floats = variable.data, is_float(variable.dtype)
    if nodata is not None:
        return data, nodata
    marks = [v for key in _FILL_ATTRIBUTES for v in np.ravel(variable.attrs.get(key, ())).tolist()]
    held = [cast_scalar(mark, variable.dtype) for mark in marks]
    fills = list(dict.fromkeys(fill for fill in held if fill is not None and fill == fill))
    if not fills:
        return data, math.nan if floats else None
    first = np.array(fills[0], native(variable.dtype))
    for other in fills[1:]:
        data = np.where(data == other, first, data)
    return np.where(np.isnan(data), first, data) if floats else data, fills[0]


def _coordinates(x: Any, windows: dict[Hashable, AxisWindow]) -> Any:
    moved = {name: c.variable for name, c in x.coords.items() if windows.keys() & set(c.dims)}
    coords = x.drop_vars(list(moved)).coords.to_dataset()
    bounds = _bounds(x, windows)
    centred = {k: bounds[k] if k in bounds else _at_centres(v, windows) for k, v in moved.items()}
    return coords.assign_coords(centred).coords


def _bounds(x: Any, windows: dict[Hashable, AxisWindow]) -> dict[Hashable, Any]:
    """CF's cell bounds of the pooled dimensions, widened to those of each window."""
    result = {}
    for dim, window in windows.items():
        name = (x[dim].attrs | x[dim].encoding).get("bounds")
        cells = x.variables.get(name) if isinstance(x, xr.Dataset) else None
        if cells is not None and cells.dims[0] == dim and cells.shape[1:] == (2,):
            ends = np.concatenate([cells.values[at] for at in _first_and_last(window)], axis=1)
            edges = np.sort(ends)[:, [0, 3] if ends[0, 0] <= ends[0, 1] else [3, 0]]
            result[name] = xr.Variable(cells.dims, edges, cells.attrs)
    return result


def _first_and_last(window: AxisWindow) -> Any:
    """The outermost real cells of each window."""
    bounds = np.array([window.bounds(index) for index in range(window.count)])
    return (bounds - [0, 1]).clip(0, window.size - 1).T


def _at_centres(variable: Any, windows: dict[Hashable, AxisWindow]) -> Any:
    """A coordinate at the centre of each window."""
    result = variable.to_base_variable()
    for dim in variable.dims:
        if dim in windows:
            result = _along(result, dim, windows[dim])
    data = result.transpose(*variable.dims).data
    return xr.Variable(variable.dims, data, variable.attrs, _links(variable))


def _links(variable: Any) -> dict[str, Any]:
    """The part of the encoding that stays true. Packing and chunks may not fit the result."""
    return {key: variable.encoding[key] for key in _LINKS if key in variable.encoding}


def _along(variable: Any, dim: Hashable, window: AxisWindow) -> Any:
    first, last = _first_and_last(window)
    centres = window.first_centre + window.step * np.arange(window.count)
    if np.array_equal(first, centres) and np.array_equal(last, centres):
        return variable.isel({dim: first})
    dtype = variable.dtype
    if dtype.kind not in "iufmM" and not xr.core.common.contains_cftime_datetimes(variable):
        return variable.isel({dim: (first + last) // 2})  # a label has no halfway
    if dtype.kind in "iu":
        variable = variable.astype(np.float64)
    elif dtype.kind in "mM" and np.datetime_data(dtype)[0] in ("s", "ms"):
        variable = variable.astype(f"{dtype.kind}8[us]")
    if variable.ndim == 1 and _is_evenly_spaced(values := np.asarray(variable.data)):
        # Partial and padded windows keep their place on the grid.
        wide = values.astype(np.float64) if dtype.kind == "f" else values
        step = (wide[-1] - wide[0]) / (len(wide) - 1)
        return xr.Variable([dim], (wide[0] + _times(step, centres)).astype(values.dtype))
    low, high = variable.isel({dim: first}), variable.isel({dim: last})
    return xr.Variable(variable.dims, low.data + (high.data - low.data) / 2)


def _times(step: Any, factors: Any) -> Any:
    """Whole steps are multiplied as integers, since a float cannot count a year's nanoseconds."""
    whole = np.floor(factors)
    return step * whole.astype(np.int64) + step * (factors - whole)


def _is_evenly_spaced(values: Any) -> bool:
    if len(values) < 2:
        return False
    if values.dtype.kind != "f":
        return bool((np.diff(values) == values[1] - values[0]).all())
    grid = np.linspace(float(values[0]), float(values[-1]), len(values))
    # Grids are often stored in float32, or were once.
    slack = min(np.abs(values).max() * 2.0**-22, abs(grid[1] - grid[0]) / 100)
    return bool(np.abs(values - grid).max() <= slack)
