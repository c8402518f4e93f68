"""From arguments that name dimensions to the windows along each."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from poolwright.core.arguments import is_default, refusal
from poolwright.core.geometry import resolve_adaptive, resolve_windows
from poolwright.core.layout import checked_layout, pooled_axes
from poolwright.core.levels import is_per_level, refusing_factor, resolve_levels
from poolwright.core.window import AxisWindow

Windows: TypeAlias = dict[Hashable, AxisWindow]

_BY_DIMENSION = {"stride": None, "padding": 0, "dilation": 1}
GEOMETRY = (*_BY_DIMENSION, "ceil_mode")


def named_windows(x: Any, kernel: Any, options: dict[str, Any]) -> Windows:
    """The windows along each pooled dimension."""
    adaptive = "stride" not in options
    name, layout = "size" if adaptive else "kernel", options["layout"]
    geometry = {} if adaptive else {key: options[key] for key in GEOMETRY}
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
            rule = f"its keys must be among the pooled dimensions {tuple(dims)}"
            raise refusal(name, value, rule)
        defaults = kernels if name == "stride" else [_BY_DIMENSION[name]] * len(dims)
        return [value.get(dim, default) for dim, default in zip(dims, defaults, strict=True)]
    if isinstance(value, tuple | list) and len(dims) > 1:
        raise refusal(name, value, "with named dimensions, give one value or a dict by dimension")
    return value if value is None or isinstance(value, str | tuple | list) else [value] * len(dims)


def named_levels(x: Any, factor: Any, levels: int | None, options: dict[str, Any]) -> list[Windows]:
    """The blocks of each level of a pyramid."""
    listed, named = is_per_level(factor), []
    for entry in factor if listed else [factor]:
        with refusing_factor(entry):
            named.append(named_windows(x, entry, options))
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
    if are_whole(window):
        return window.kernel
    first, last = outer_cells(window)
    return max(0, int((last - first).min()) // window.dilation + 1)
