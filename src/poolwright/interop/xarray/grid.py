"""Attributes that describe the grid: corrected for the windows, or removed."""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from poolwright.core.window import AxisWindow
from poolwright.interop.xarray.windows import Windows

_AXIS_NAMES = {
    "X": ("x", "lon", "longitude", "rlon", "grid_longitude", "projection_x_coordinate"),
    "Y": ("y", "lat", "latitude", "rlat", "grid_latitude", "projection_y_coordinate"),
    "T": ("t", "time"),
}
_AFFINE = ("transform", "proj:transform", "spatial:transform")
# Free-form attributes, by the axes that they speak of. Each kind fails when the windows do this.
_OF_SPACING = {
    "X": ("geospatial_lon_resolution", "longitude_resolution", "longitude_step", "DX"),
    "Y": ("geospatial_lat_resolution", "latitude_resolution", "latitude_step", "DY"),
    "XY": ("resolution", "spatial_resolution", "nominal_resolution", "grid_resolution", "gsd"),
    "T": ("time_coverage_resolution", "temporal_resolution", "frequency"),
}
_OF_EXTENT = {
    "X": ("geospatial_lon_min", "geospatial_lon_max"),
    "Y": ("geospatial_lat_min", "geospatial_lat_max"),
    "XY": ("geospatial_bounds", "proj:bbox", "spatial:bbox"),
    "T": ("time_coverage_start", "time_coverage_end", "time_coverage_duration"),
}
_OF_COORDINATE_SPACING = ("resolution", "step", "spacing", "delta_t")


@dataclass(frozen=True)
class Grid:
    """The windows along X, Y and T. Along one whose labels stay, each window is one cell."""

    axes: dict[str, AxisWindow]

    @classmethod
    def of(cls, x: Any, moved: Windows) -> Self:
        arrays = x.data_vars.values() if isinstance(x, xr.Dataset) else [x]
        dims = {axis: dim for dim in x.sizes if (axis := _axis_of(x, dim))}
        unnamed = max(
            ([d for d in a.dims if d != dims.get("T")] for a in arrays), key=len, default=[]
        )
        if len(unnamed) > 1 and not dims.keys() & "XY":
            dims["Y"], dims["X"] = unnamed[-2:]
        sizes = {axis: x.sizes[dims[axis]] if axis in dims else 1 for axis in _AXIS_NAMES}
        return cls({a: moved.get(dims.get(a)) or AxisWindow(n, n) for a, n in sizes.items()})

    def corrected(self, attrs: Mapping[Any, Any]) -> dict[Any, Any]:
        moved = {axis for axis, w in self.axes.items() if w != AxisWindow(w.size, w.size)}
        respaced = {axis for axis, w in self.axes.items() if w.step != 1}
        cut = {axis for axis, w in self.axes.items() if not w.adaptive and w.overhang < 0}
        false = {
            key
            for changed, table in ((respaced, _OF_SPACING), (cut, _OF_EXTENT))
            for axes, keys in table.items()
            for key in keys
            if changed & set(axes)
        }
        result = {key: value for key, value in attrs.items() if key not in false}
        for key in attrs if moved & set("XY") else ():
            try:
                if (value := self._placed(key, attrs[key])) is not None:
                    result[key] = value
            except (TypeError, ValueError, LookupError):  # not in the form that its name suggests
                if key != "transform":
                    del result[key]
        return result

    def _placed(self, key: Any, value: Any) -> Any:
        x, y = self.axes["X"], self.axes["Y"]
        if key == "GeoTransform":
            numbers = np.array(value.split() if isinstance(value, str) else value, float)
            numbers = np.roll(self._affine(np.roll(numbers.reshape(2, 3), -1, 1)), 1, 1).ravel()
            return " ".join(map(str, numbers)) if isinstance(value, str) else _like(value, numbers)
        if key in _AFFINE:
            numbers = np.array(value, float).ravel()
            return _like(value, [*self._affine(numbers[:6].reshape(2, 3)).ravel(), *numbers[6:]])
        if key == "res":
            return _like(value, np.multiply(value, [x.step, y.step]))
        if key in ("proj:shape", "spatial:shape"):
            return _like(value, [y.count, x.count])
        if key not in ("gcps", "rpcs"):
            return None
        points = json.loads(value if isinstance(value, str) else json.dumps(value))
        for window, pixel, rpc in ((x, "col", "samp"), (y, "row", "line")):
            if key == "rpcs":  # which count from the first cell's centre
                points[f"{rpc}_off"] = (points[f"{rpc}_off"] - window.first_centre) / window.step
                points[f"{rpc}_scale"] /= window.step
            for point in (feature["properties"] for feature in points.get("features", ())):
                point[pixel] = (point[pixel] - _edge(window)) / window.step
        return json.dumps(points) if isinstance(value, str) else points

    def _affine(self, matrix: Any) -> Any:
        x, y = self.axes["X"], self.axes["Y"]
        return matrix @ np.array([[x.step, 0, _edge(x)], [0, y.step, _edge(y)], [0, 0, 1]])


def respaced(attrs: Mapping[Any, Any], step: float) -> dict[Any, Any]:
    """The attributes of a coordinate whose cells are now `step` times as far apart."""
    result = dict(attrs)
    for key in result.keys() & _OF_COORDINATE_SPACING if step != 1 else ():
        if isinstance(spacing := result.pop(key), int | float | np.number):
            result[key] = spacing * step
    return result


def _edge(window: AxisWindow) -> float:
    """Where the first result's cell starts, counted from where the first input cell does."""
    return window.first_centre + (1 - window.step) / 2


def _like(model: Any, numbers: Any) -> Any:
    numbers = np.array(numbers)
    if isinstance(model, np.ndarray):
        return numbers
    if hasattr(model, "to_gdal"):  # an Affine
        return type(model)(*numbers[:6].tolist())
    return tuple(numbers.tolist()) if isinstance(model, tuple) else numbers.tolist()


def _axis_of(x: Any, dim: Hashable) -> str | None:
    attrs = x.coords.variables[dim].attrs if dim in x.coords else {}
    names = {str(dim).lower(), str(attrs.get("standard_name"))}
    found = (a for a, known in _AXIS_NAMES.items() if names & {*known} or attrs.get("axis") == a)
    return next(found, None)
