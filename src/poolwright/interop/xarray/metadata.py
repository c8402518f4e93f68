"""What a variable's attributes and encoding say of its cells, and what holds of the results."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from poolwright.core.dtypes import cast_scalar, is_float, native
from poolwright.kernels.statistics.statistic import Statistic

_FILLS = ("_FillValue", "missing_value", "nodata", "nodatavals")
_RANGES = ("valid_range", "valid_min", "valid_max")
_FLAGS = ("flag_values", "flag_masks", "flag_meanings")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
# Of the encoding: what depends on the stored type, and what on the shape or the source file.
_STORAGE = ("dtype", "rasterio_dtype", "filters", "serializer", "least_significant_digit")
_OF_THE_FILE = ("chunks", "chunksizes", "preferred_chunks", "shards", "original_shape", "source")
# CF's words, where they differ from ours.
_METHODS = {
    "avg": "mean",
    "max": "maximum",
    "min": "minimum",
    "var": "variance",
    "std": "standard_deviation",
}


class Outcome(NamedTuple):
    """How the results of one variable stand to its cells."""

    in_range: bool  # each lies between the least and the greatest
    picked: bool  # each is one of them
    new_gaps: bool = False  # some may be absent though no cell is
    marker: Any = None  # the number that marks those that are absent


def absent_cells(variable: Any, nodata: Any) -> tuple[Any, Any]:
    """The data, and the one value that marks its absent cells."""
    data, floats = variable.data, is_float(variable.dtype)
    if nodata is not None:
        return data, nodata
    attrs = variable.attrs
    marks = [v for key in _FILLS if key in attrs for v in np.ravel(attrs[key]).tolist()]
    held = [cast_scalar(mark, variable.dtype) for mark in marks]
    fills = list(dict.fromkeys(fill for fill in held if fill is not None and fill == fill))
    if not fills:
        return data, np.nan if floats else None
    first = np.array(fills[0], native(variable.dtype))
    for other in fills[1:]:
        data = np.where(data == other, first, data)
    return np.where(np.isnan(data), first, data) if floats else data, fills[0]


def misleads(attrs: Any, in_range: bool, statistic: Statistic) -> bool:
    """Whether the cells are codes whose pooled result would not decode to the right one."""
    if attrs.keys().isdisjoint(_PACKING):
        return False
    flipped = np.any(np.less(attrs.get("scale_factor", 1), 0)) or "_Unsigned" in attrs
    squared = statistic.squares and np.any(np.not_equal(attrs.get("scale_factor", 1), 1))
    return bool(flipped or squared or (not in_range and np.any(attrs.get("add_offset", 0))))


def decoded(variable: Any, nodata: Any) -> Any:
    variable = variable.copy(deep=False)
    if nodata is not None:
        variable.attrs = _without(variable.attrs, _FILLS) | {"_FillValue": nodata}
    times = {"decode_times": False, "decode_timedelta": False, "decode_coords": False}
    return xr.decode_cf(xr.Dataset({"cells": variable}), **times).variables["cells"]  # type: ignore[arg-type]


def portable(encoding: Any, picked: bool) -> dict[Any, Any]:
    """Without what fits the input alone. Values that were not `picked` may need another type."""
    packed = encoding.keys() & _PACKING or np.dtype(encoding.get("dtype", float)).kind in "iu"
    storage = () if picked else (*_STORAGE, *_PACKING, *(_FILLS if packed else ()))
    result = _without(encoding, (*_OF_THE_FILE, *storage))
    if not picked and str(encoding.get("units")).startswith(("day", "hour", "minute", "second")):
        result["dtype"] = np.dtype(np.float64)  # a time may now fall between two of them
    return result


def like(variable: Any, values: Any, outcome: Outcome) -> Any:
    """`values`, with what still holds of the attributes and encoding of `variable`."""
    attrs = {
        key: value
        for key, value in variable.attrs.items()
        if key != "actual_range" and not str(key).startswith("STATISTICS_")
    }
    attrs = _without(
        attrs, (*(() if outcome.in_range else _RANGES), *(() if outcome.picked else _FLAGS))
    )
    can_mark = not outcome.new_gaps or variable.encoding.keys() & _FILLS
    stored = outcome.picked and bool(can_mark) and values.dtype == native(variable.dtype)
    encoding = portable(variable.encoding, stored)
    if not stored:
        attrs = _with_real_ranges(attrs, variable.encoding)
    if outcome.marker is not None and (outcome.marker == outcome.marker or attrs.keys() & _FILLS):
        for key in attrs.keys() & _FILLS or ["_FillValue"]:
            several = len(attrs[key]) if key == "nodatavals" else 0
            attrs[key] = (outcome.marker,) * several or outcome.marker
        encoding = _without(encoding, _FILLS) if outcome.marker == outcome.marker else encoding
    elif not outcome.in_range:
        attrs = _without(attrs, _FILLS)
    for key in attrs.keys() & {*_FILLS, *_RANGES} - {"nodatavals"}:
        if not variable.encoding.keys() & _PACKING or not stored or key in _FILLS:
            attrs[key] = _typed(attrs[key], values.dtype)
    if not stored and values.dtype.kind == "f":
        values = _off_the_fills(values, encoding)
    elif not stored:
        encoding = _without(encoding, _FILLS)
    # Checking an array of times takes xarray as long as pooling 100,000 cells does.
    is_plain = type(values) is np.ndarray and values.dtype.kind != "O"
    return xr.Variable(variable.dims, values, attrs, encoding, fastpath=is_plain)


def with_method(attrs: Any, dims: Sequence[Hashable], statistic: Statistic) -> dict[Any, Any]:
    """CF's `cell_methods` list what was done to the cells, in order, and the `units` follow."""
    if statistic.squares and (units := str(attrs.get("units", "1"))) not in ("", "1"):
        attrs = {**attrs, "units": f"{units}2" if units.isalpha() else f"({units})2"}
    if "cell_methods" not in attrs or not dims:
        return dict(attrs)
    done = [
        attrs["cell_methods"],
        *(f"{dim}:" for dim in dims),
        _METHODS.get(statistic.name, statistic.name),
    ]
    return {**attrs, "cell_methods": " ".join(map(str, done))}


def _with_real_ranges(attrs: Any, encoding: Any) -> dict[str, Any]:
    """Decoding leaves a valid range in stored codes, which it is if it has their type."""
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    stored_kind = np.dtype(encoding.get("dtype", int)).kind.replace("u", "i")
    kept, result = dict(attrs), {}
    for key in attrs.keys() & _RANGES if encoding.keys() & _PACKING else ():
        codes = np.asarray(attrs[key])
        if codes.dtype.kind.replace("u", "i") != stored_kind:
            continue
        if "_Unsigned" in encoding and codes.dtype.kind == "i":
            codes = codes.astype(f"u{np.dtype(encoding.get('dtype', codes.dtype)).itemsize}")
        other = {"valid_min": "valid_max", "valid_max": "valid_min"}.get(key, key)
        real = codes.astype(np.result_type(scale, offset, np.float32)) * scale + offset
        result[key if scale > 0 else other] = np.sort(real) if real.ndim else real[()]
        del kept[key]
    return kept | result


def _typed(value: Any, dtype: Any) -> Any:
    """netCDF insists that fills and ranges have the variable's type."""
    if dtype.kind not in "iuf":
        return value
    numbers = [cast_scalar(number, dtype) for number in np.ravel(value).tolist()]
    if None in numbers:
        return value
    return np.array(numbers, dtype).reshape(np.shape(value))[()]


def _off_the_fills(values: Any, encoding: Any) -> Any:
    """A valid result that equals the fill of the encoding would be absent once it is stored."""
    fills = {
        cast_scalar(v, values.dtype)
        for k in encoding.keys() & _FILLS
        for v in np.ravel(encoding[k])
    }
    for fill in (values.dtype.type(fill) for fill in fills if fill is not None and fill == fill):
        values = np.where(values == fill, np.nextafter(fill, values.dtype.type(fill <= 0)), values)
    return values


def _without(entries: Any, keys: Sequence[Any]) -> dict[Any, Any]:
    return {key: value for key, value in entries.items() if key not in keys}
