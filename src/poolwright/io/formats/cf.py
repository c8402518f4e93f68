"""The CF conventions, by which NetCDF, Zarr and HDF5 mark, pack and place cells."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from poolwright.core.dtypes import cast_scalar
from poolwright.io.blocks import Region
from poolwright.io.georeference import Georeference
from poolwright.io.image import UNKNOWN, Axis, Image
from poolwright.io.units import converted, unit_named

_LETTERS = {letter.lower(): letter for letter in "NTCSZYX"} | {"time": "T"}
_LETTERS |= {"channel": "C", "band": "C", "lat": "Y", "latitude": "Y", "lon": "X", "longitude": "X"}
_LETTERS_BY_UNIT = {"degrees_east": "X", "degrees_north": "Y"}
# They name other variables, or describe cells that pooling changes.
_STALE = {"ancillary_variables", "bounds", "cell_measures", "coordinates", "grid_mapping"}
_STALE |= {"actual_range", "GeoTransform", "transform", "res"}


def axis_named(name: Any) -> Axis:
    return Axis(_LETTERS.get(str(name).lower(), UNKNOWN), name=name or None)


def _plain(attributes: Any) -> Any:
    """As JSON can hold them."""

    def simpler(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.squeeze().tolist()
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    kept = {name: value for name, value in attributes.items() if name not in _STALE}
    return json.loads(json.dumps(kept, default=simpler))


def described(image: Image, attributes: Any, float_marks: Any = ()) -> Image:
    """Each way of marking absent cells becomes one no-data value. Packed cells stay packed."""
    about, stored, dtype = _plain(attributes), image.data, image.data.dtype.newbyteorder("=")
    is_unsigned = dtype.kind == "i" and str(about.pop("_Unsigned", "")).lower() == "true"
    dtype = np.dtype(f"u{dtype.itemsize}") if is_unsigned else dtype
    if about.keys() & {"scale_factor", "add_offset"}:
        image = replace(image, packing=[(about.pop("scale_factor", 1), about.pop("add_offset", 0))])

    def cell(value: Any) -> Any:
        is_wrapped = is_unsigned and isinstance(value, int)
        return cast_scalar(value % 256**dtype.itemsize if is_wrapped else value, dtype)

    ends = about.pop("valid_range", [about.pop("valid_min", None), about.pop("valid_max", None)])
    in_other_units = image.packing and dtype.kind != "f" and float in map(type, ends)
    low, high = (None, None) if in_other_units or len(ends) != 2 else map(cell, ends)
    is_limited = (low, high) != (None, None)
    given = [np.ravel(about.pop(name, [])).tolist() for name in ("_FillValue", "missing_value")]
    marks = given[0] + given[1]
    if dtype.kind == "f" and (marks or float_marks or is_limited):
        marks += [np.nan, *float_marks]
    else:
        marks += [end + step for end, step in ((low, -1), (high, 1)) if end is not None]
    marks = [mark for mark in map(cell, marks) if mark is not None]

    def read(region: Region) -> Any:
        cells = stored[region].view(dtype)
        absent = np.isin(cells, np.array(marks, dtype)) | (cells != cells)
        absent |= low is not None and cells < low
        absent |= high is not None and cells > high
        return np.where(absent, dtype.type(marks[0]), cells) if marks else cells

    if is_unsigned or is_limited or len(marks) > 1:
        image = replace(image, data=replace(stored, dtype=dtype, read=read))
    nodata = marks[0] if marks else None
    return image.noting({"attributes": about}, nodata=nodata, is_labels="flag_values" in about)


def located(image: Image, dataset: Any, name: str) -> Image:
    """With the coordinates and the CRS that an undecoded xarray Dataset gives its variable."""
    variable = dataset[name]
    image = replace(image, axes=tuple(_axis(dataset, dimension) for dimension in variable.dims))
    mapping = variable.attrs.get("grid_mapping", "").partition(":")[0]
    lost = {mapping, *variable.attrs.get("coordinates", "").split()} - set(variable.dims)
    if mapping in dataset.variables:
        import pyproj

        about, transform = dataset[mapping].attrs, transform_of(image)
        if not transform and "GeoTransform" in about:
            transform = [float(about["GeoTransform"].split()[at]) for at in (1, 2, 0, 4, 5, 3)]
        with suppress(pyproj.exceptions.CRSError, KeyError):
            place = Georeference(pyproj.CRS.from_cf(about).to_wkt(), transform)
            image, lost = replace(image, georeference=place), lost - {mapping}
    return image.noting({f"coordinate {each}": each in dataset.variables for each in sorted(lost)})


def _axis(dataset: Any, name: str) -> Axis:
    if (
        name not in dataset.coords
        or dataset[name].dtype.kind not in "iuf"
        or not dataset[name].size
    ):
        return axis_named(name)
    about, stored = _plain(dataset[name].attrs), dataset[name].to_numpy()
    values = stored.astype(float) * about.pop("scale_factor", 1) + about.pop("add_offset", 0)
    step = float(values[-1] - values[0]) / max(1, len(values) - 1) or 1.0
    rounding = 4 * np.spacing(abs(stored).max()) if stored.dtype.kind == "f" else 0
    uneven = None if np.allclose(np.diff(values), step, 1e-4, rounding) else values.tolist()
    unit, _ = str(about.get("units", "")), about.pop("_FillValue", None)
    letter = "T" if " since " in unit else _LETTERS_BY_UNIT.get(unit, about.get("axis"))
    letter = letter if letter in ("T", "Y", "X") else axis_named(name).letter
    return Axis(letter, step, float(values[0]), unit_named(unit), name, about, uneven)


def transform_of(image: Image) -> Any:
    """Even coordinates place a raster, with a CRS or without."""
    even = {a.letter: a for a in image.axes if a.attributes is not None and not a.values}
    if not {"X", "Y"} <= even.keys():
        return None
    x, y, meters = even["X"], even["Y"], converted(1, even["X"].unit, "meter") or 1
    transform = x.scale, 0, x.offset - x.scale / 2, 0, y.scale, y.offset - y.scale / 2
    return [number * meters for number in transform]
