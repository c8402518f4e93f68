"""Coordinates and cell bounds of windows, from those of their cells."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from poolwright.core.window import AxisWindow
from poolwright.interop.xarray.windows import Windows, are_whole, outer_cells

NOT_A_TIME = int(np.iinfo(np.int64).min)
_EAST = ("degrees_east", "degree_east", "degrees_e", "degree_e", "degreese", "degreee")
_LONGITUDES = ("lon", "long", "longitude", "grid_longitude", "nav_lon", "xlong")
# Which of a cell's vertices lie towards the next cell, along each dimension, in CF's order.
_FAR_SIDES = {2: (1,), 4: (2, 1)}


def has_halfway(variable: Any) -> bool:
    """Whether there are values between its values. If not, they are labels."""
    dtype = variable.dtype
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iufcmM" or xr.core.common.contains_cftime_datetimes(variable)
    return isinstance(dtype, pd.DatetimeTZDtype | pd.IntervalDtype)


def middle_cells(window: AxisWindow) -> Any:
    first, last = outer_cells(window)
    return ((first + last) // 2).clip(0, window.size - 1)


def period_of(name: Hashable, variable: Any) -> float | None:
    """A whole turn, if this is a longitude."""
    units = str(variable.attrs.get("units", "degrees")).lower()
    names = str(name).lower(), str(variable.attrs.get("standard_name"))
    if variable.dtype.kind in "iuf" and (units in _EAST or set(names) & set(_LONGITUDES)):
        return {"deg": 360.0, "rad": math.tau}.get(units[:3])
    return None


def at_centres(variable: Any, windows: Windows, period: float | None) -> Any:
    """The data of a coordinate that `has_halfway`, at the centre of each window."""
    data = variable.data
    if isinstance(variable.dtype, pd.IntervalDtype):
        return _intervals(pd.IntervalIndex(data), windows[variable.dims[0]])
    if isinstance(variable.dtype, pd.DatetimeTZDtype):
        instants = xr.Variable(variable.dims, pd.DatetimeIndex(data).tz_convert(None))
        return pd.DatetimeIndex(at_centres(instants, windows, None), tz="UTC").tz_convert(data.tz)
    fill = variable.attrs.get("_FillValue", variable.attrs.get("missing_value"))
    for axis, dim in enumerate(variable.dims):
        if dim in windows:
            on_grid = variable.ndim == 1
            rule = functools.partial(_centres, period=period, fill=fill, on_grid=on_grid)
            data = _along(rule, data, axis, windows[dim])
    return data


def widened(bounds: Any, parent: Any, vertex: Hashable, windows: Windows, period: Any) -> Any:
    """The data of cell bounds, with each vertex from the window's cell on that side."""
    data = bounds.transpose(..., vertex).data
    far_sides = _FAR_SIDES[bounds.sizes[vertex]]
    spanned = parent.dims[-2:] if len(far_sides) == 2 else parent.dims
    for axis, dim in enumerate(d for d in bounds.dims if d != vertex):
        if dim in windows:
            rule: Any = functools.partial(_centres, period=period, fill=None, on_grid=False)
            if dim in spanned:
                far = far_sides[spanned.index(dim) % len(far_sides)]
                unsure = len(spanned) > len(far_sides)
                rule = functools.partial(_vertices, period=period, far=far, unsure=unsure)
            data = _along(rule, data, axis, windows[dim], whole=(-1,))
    return np.moveaxis(data, -1, bounds.dims.index(vertex))


def _along(
    rule: Callable[..., Any], data: Any, axis: int, window: AxisWindow, whole: tuple[int, ...] = ()
) -> Any:
    """`rule(lines, window)` takes and gives NumPy arrays that have the pooled axis first."""
    if not hasattr(data, "map_blocks") and axis == 0:
        return rule(np.asarray(data), window)
    if not hasattr(data, "map_blocks"):
        return np.moveaxis(rule(np.moveaxis(np.asarray(data), axis, 0), window), 0, axis)
    data = data.rechunk(dict.fromkeys(range(data.ndim), "auto") | dict.fromkeys([axis, *whole], -1))
    chunks = (*data.chunks[:axis], (window.count,), *data.chunks[axis + 1 :])
    meta = np.empty((0,) * data.ndim, _halfway_type(data.dtype, window))
    each = functools.partial(_along, rule, axis=axis, window=window)
    return data.map_blocks(lambda lines: each(lines).astype(meta.dtype), chunks=chunks, meta=meta)


def _halfway_type(dtype: Any, window: AxisWindow) -> Any:
    if window.kernel == 1 and are_whole(window):
        return dtype
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] in ("s", "ms"):
        return np.dtype(f"{dtype.kind}8[us]")
    return np.dtype(np.float64) if dtype.kind in "iu" else dtype


def _centres(lines: Any, window: AxisWindow, period: Any, fill: Any, on_grid: bool) -> Any:
    if window.kernel == 1 and are_whole(window):
        return lines[:: window.stride]
    dtype = _halfway_type(lines.dtype, window)
    if fill is not None and lines.dtype.kind in "iuf":
        lines = np.where(lines == fill, np.nan, lines)
    unwrapped = _unwrapped(lines, period)
    wide = np.float64 if dtype.kind == "f" else dtype
    low, high = (_as_type(end, wide) for end in _ends(unwrapped, window))
    centres = _on_grid(low, high, window) if on_grid and not are_whole(window) else None
    if centres is None:
        centres = _halfway(low, high)
    if unwrapped is not lines:
        start = np.nanmin(lines)
        start = 0 if start >= 0 else min(start, -period / 2)
        centres = (centres - start) % period + start
    if fill is not None and dtype.kind == "f":
        centres = np.where(np.isnan(centres), fill, centres)
    return centres.astype(dtype, copy=False)


def _as_type(cells: Any, dtype: Any) -> Any:
    """Times are converted as integers, which is many times as fast."""
    if cells.dtype.kind not in "mM" or cells.dtype == dtype or _has_gaps(cells):
        return cells.astype(dtype, copy=False)
    units = np.ones((), cells.dtype).astype(dtype).view(np.int64)
    return (cells.view(np.int64) * units).view(dtype)


def _has_gaps(cells: Any) -> bool:
    """The least cell is NaN, or not a time, if any is."""
    if cells.dtype.kind in "iu" or not cells.size:
        return False
    if cells.dtype.kind in "mM":
        return bool(cells.view(np.int64).min() == NOT_A_TIME)
    return bool(np.isnan(cells.min()) if cells.dtype.kind == "f" else pd.isna(cells).any())


def _halfway(low: Any, high: Any) -> Any:
    """In place, since fresh memory takes longer than the arithmetic."""
    if low.dtype.kind == "O":
        return low + (high - low) / 2
    if low.dtype.kind not in "mM":
        middle = high - low
        middle /= 2
        middle += low
        return middle
    a, b = low.view(np.int64), high.view(np.int64)  # many times as fast, and centuries fit
    middle = a ^ b
    middle >>= 1
    middle += a & b
    return middle.view(low.dtype)


def _ends(lines: Any, window: AxisWindow) -> tuple[Any, Any]:
    """The values of the outermost cells of each window that have one."""
    if are_whole(window):
        low, high = (lines[at :: window.stride][: window.count] for at in (0, window.span - 1))
    else:
        low, high = (lines.take(at, 0, mode="clip") for at in outer_cells(window))
    if not (_has_gaps(low) or _has_gaps(high)):
        return low, high
    absent, cells = pd.isna(lines), _column(np.arange(len(lines)), lines)
    following = np.minimum.accumulate(np.where(absent, len(lines), cells)[::-1])[::-1]
    preceding = np.maximum.accumulate(np.where(absent, -1, cells))
    first, last = (at.clip(0, window.size - 1) for at in outer_cells(window))
    inner = following[first], preceding[last]
    ends = (np.where(inner[0] <= inner[1], end, _column(first, lines)) for end in inner)
    low, high = (np.take_along_axis(lines, end, 0) for end in ends)
    return low, high


def _column(numbers: Any, like: Any) -> Any:
    return numbers.reshape(-1, *[1] * (like.ndim - 1))


def _unwrapped(lines: Any, period: float | None) -> Any:
    """Longitudes without their jumps at the seam; `lines` itself if there are none."""
    if period is None or not np.fmax.reduce(lines, None) - np.fmin.reduce(lines, None) > period / 2:
        return lines
    known = np.where(np.isnan(lines), 0, _column(np.arange(len(lines)), lines))
    steps = np.diff(
        np.take_along_axis(lines, np.maximum.accumulate(known), 0).astype(float), axis=0
    )
    turns = np.nan_to_num(np.round(steps / period))
    if not turns.any():
        return lines
    return lines - period * np.cumsum(np.insert(turns, 0, 0, axis=0), axis=0)


def _on_grid(low: Any, high: Any, window: AxisWindow) -> Any:
    """If the cells are evenly spaced, partial and padded windows keep their place on that grid."""
    first, last = (at.clip(0, window.size - 1) for at in outer_cells(window))
    if last[-1] <= first[0] or pd.isna(low).any():
        return None
    step = (high[-1] - low[0]) / int(last[-1] - first[0])
    # Grids are often stored in float32, or were once.
    is_float = low.dtype.kind == "f"
    slack = (
        min(max(abs(low[0]), abs(high[-1])) * 2.0**-22, abs(step) / 100) if is_float else step * 0
    )
    for ends, cells in ((low, first), (high, last)):
        if not (abs(ends - low[0] - step * (cells - first[0])) <= slack).all():
            return None
    places = window.first_centre - first[0] + window.step * np.arange(window.count)
    if is_float:
        return low[0] + step * places
    whole = np.floor(places)  # as integers, since a float cannot count a year's nanoseconds
    return low[0] + step * whole.astype(np.int64) + step * (places - whole)


def _vertices(lines: Any, window: AxisWindow, period: Any, far: int, unsure: bool) -> Any:
    """The far vertices are those that a cell shares with the next: `far` and on, unless not so.

    If it is `unsure` that the cells span this axis, and they share none, they get centres.
    """
    count = lines.shape[-1]
    sides = [np.arange(start, start + count // 2) % count for start in range(far, far + count)]

    def distance(a: Any, b: Any) -> float:
        gaps = (a - b).ravel()
        gaps = gaps[~pd.isna(gaps)]
        gaps = abs(gaps if period is None else (gaps + period / 2) % period - period / 2)
        gaps = gaps.astype("m8[us]") if gaps.dtype == object else gaps
        return float(np.sum(gaps / np.timedelta64(1, "s") if gaps.dtype.kind == "m" else gaps))

    signed = lines.astype(np.float64) if lines.dtype.kind in "iuf" else lines
    gaps = [
        distance(signed[:-1, ..., s], signed[1:, ..., (s[::-1] + len(s)) % count]) for s in sides
    ]
    if unsure and 2 * min(gaps) > distance(signed[1:, ..., 0], signed[1:, ..., 1]):
        return _centres(lines, window, period, None, False)
    if len(lines) > 1 and min(gaps) < 0.99 * gaps[0]:
        sides = sides[int(np.argmin(gaps)) :]
    low, high = _ends(lines, window)
    return np.where(np.isin(np.arange(count), sides[0]), high, low)


def _intervals(cells: Any, window: AxisWindow) -> Any:
    first, last = (cells[at.clip(0, window.size - 1)] for at in outer_cells(window))
    left = first.left.where(first.left <= last.left, last.left)
    right = last.right.where(first.right <= last.right, first.right)
    return pd.IntervalIndex.from_arrays(left, right, cells.closed)
