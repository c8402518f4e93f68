"""Pooling of xarray's labelled arrays, by the names of their dimensions."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from poolwright.core.arguments import refusal
from poolwright.functional.levels import Pyramid
from poolwright.interop.xarray.grid import Grid
from poolwright.interop.xarray.labels import Labels
from poolwright.interop.xarray.metadata import portable
from poolwright.interop.xarray.variables import Pooling
from poolwright.interop.xarray.windows import moving, named_areas, named_levels, named_windows

TAKES_SKIPNA = True  # for other arrays, the functions refuse it
NAMES_AXES = True


def pool(function: Callable[..., Any], x: Any, kernel: Any, options: dict[str, Any]) -> Any:
    """`function(x, kernel, **options)` for a DataArray or Dataset; with indices, a pair of them."""
    if options["out"] is not None:
        raise refusal("out", type(options["out"]), "xarray results are new objects; drop out")
    windows, stencil = named_windows(x, kernel, options)
    areas = named_areas(x, options.get("cell_weights"))
    (results,) = _levels(x, Pooling(function, options, [windows], stencil, areas))
    return tuple(results) if len(results) > 1 else results[0]


def pyramid(call: Pyramid, x: Any, factor: Any, levels: int | None) -> list[Any]:
    wanted = named_levels(x, factor, levels, call.options)
    areas = named_areas(x, call.options.get("cell_weights"))
    pooling = Pooling(call.function, call.options, wanted, areas=areas, is_pyramid=True)
    return [level for (level,) in _levels(x, pooling)] if wanted else []


def _levels(x: Any, pooling: Pooling) -> list[list[Any]]:
    """For each level the values, and the indices if they are asked for."""
    labels, is_dataset = Labels(x), isinstance(x, xr.Dataset)
    cells = (
        {x.name: x.variable}
        if not is_dataset
        else {name: variable for name, variable in x.variables.items() if name not in labels.names}
    )
    pooled = {
        name: pooling(name, variable)
        for name, variable in cells.items()
        if pooling.levels[0].keys() & set(variable.dims)
    }
    levels = []
    for number, windows in enumerate(pooling.levels):
        moved = moving(windows)
        described, indexes = labels.of_windows(pooling, moved)
        values = {
            n: pooled[n][number][0] if n in pooled else v.copy(deep=False) for n, v in cells.items()
        }
        indices = {name: each[number][1] for name, each in pooled.items() if each[number][1:]}
        for variable in values.values():
            if moved.keys() & set(variable.dims):
                labels.forget_measures(variable)
        owners = (*values.values(), *(v for v in described.values() if not v.dims))
        if is_dataset or any(variable.attrs for variable in owners):
            grid = Grid.of(x, moved)
            for variable in owners:
                variable.attrs = grid.corrected(variable.attrs)
        own = {name: described[name] for name in x.coords}
        if is_dataset:
            coords = xr.Coordinates(own, indexes)
            everything = described | values
            result = xr.Dataset({name: everything[name] for name in x.data_vars}, coords)
            result.attrs, result.encoding = grid.corrected(x.attrs), portable(x.encoding, True)
            levels.append([result, xr.Dataset(indices, coords)] if indices else [result])
        else:
            variables = *values.values(), *indices.values()
            levels.append([_array(variable, own, indexes, x.name) for variable in variables])
    return levels


def _array(variable: Any, coords: dict[Any, Any], indexes: dict[Any, Any], name: Any) -> Any:
    """The checked constructor would copy every coordinate's cells."""
    own = {key: coordinate.copy(deep=False) for key, coordinate in coords.items()}
    return xr.DataArray(variable, own, name=name, indexes=dict(indexes), fastpath=True)
