"""From the keywords about windows to checked windows and weights, for any operator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poolwright.arrays import adapter_for
from poolwright.core.arguments import as_integer, as_sequence, refusal
from poolwright.core.dtypes import is_supported
from poolwright.core.errors import ValidationError
from poolwright.core.geometry import resolve_windows
from poolwright.core.layout import pooled_axes
from poolwright.core.limits import MAX_STENCIL_TAPS
from poolwright.core.window import AxisWindow


class Placed(NamedTuple):
    """`layout` may have been made from `axes`, and then has X for pooled axes and S for others.

    `weights` is empty, or has one array shaped as the kernel along every axis, or has one 1-D
    array for every axis. A footprint's is bool, integer weights are int64, and others float64.
    """

    windows: tuple[AxisWindow, ...]
    layout: str | None
    weights: tuple[NDArray[Any], ...]


def layout_of(axes: Any, layout: str | None, rank: int) -> tuple[str | None, tuple[int, ...]]:
    """The layout, and the pooled axes in the order in which window arguments list them."""
    if axes is None:
        return layout, pooled_axes(layout, rank)
    if layout is not None:
        raise refusal("axes", axes, f"layout={layout!r} names the pooled axes too; drop one")
    listed = as_sequence(axes)
    numbers = [as_integer(axis) for axis in ((axes,) if listed is None else listed)]
    order = tuple(axis % rank for axis in numbers if axis is not None and -rank <= axis < rank)
    if not order or len(set(order)) != len(numbers):
        rule = f"it must list different axes, at least one, each from {-rank} to {rank - 1}"
        raise refusal("axes", axes, rule)
    return "".join("X" if axis in order else "S" for axis in range(rank)), order


def placed(
    given: Any, shape: Sequence[int], layout: str | None, default_stride: int | None = None
) -> Placed:
    """`given` has the kernel and the keywords as attributes; it may lack `weights`."""
    layout, order = layout_of(given.axes, layout, len(shape))
    forms = {name: getattr(given, name, None) for name in ("kernel", "footprint", "weights")}
    named = [name for name, value in forms.items() if value is not None]
    if len(named) != 1:
        found = " and ".join(named) or "none"
        raise ValidationError(f"one of kernel, footprint and weights gives the window; got {found}")
    (name,), kernel = named, given.kernel
    arrays = () if name == "kernel" else stencil_arrays(name, forms[name], len(order))
    if arrays:
        kernel = [length for array in arrays for length in array.shape]
    placing = given.stride, given.padding, given.dilation, given.ceil_mode, given.pad_mode
    windows = resolve_windows(
        shape, layout, kernel, *placing, default_stride=default_stride, order=order
    )
    if len(arrays) > 1:
        own = dict(zip(order, arrays, strict=True))
        arrays = tuple(own.get(axis, np.ones(1, arrays[0].dtype)) for axis in range(len(shape)))
    elif arrays:
        logical = arrays[0].transpose(np.argsort(order))
        arrays = (np.ascontiguousarray(logical).reshape([w.kernel for w in windows]),)
    return Placed(windows, layout, () if name == "footprint" and arrays[0].all() else arrays)


def spelt_out(
    windows: Sequence[AxisWindow], weights: Sequence[NDArray[Any]], axes: Sequence[int]
) -> dict[str, Any]:
    """The reverse of `placed`: the kernel and keywords for these rising `axes`, but `ceil_mode`."""
    along = [windows[axis] for axis in axes]
    kernel = [w.kernel for w in along]
    keywords: dict[str, Any] = {
        "kernel": None if weights else kernel,
        "stride": [w.stride for w in along],
        "padding": [(w.before, w.after) for w in along],
        "dilation": [w.dilation for w in along],
        "pad_mode": [w.mode for w in along] if any(w.mode for w in along) else None,
        "footprint": None,
    }
    if len(weights) > 1:
        keywords["weights"] = tuple(weights[axis] for axis in axes)
    elif weights:
        keywords["footprint" if weights[0].dtype == bool else "weights"] = weights[0].reshape(
            kernel
        )
    return keywords


def stencil_arrays(name: str, value: Any, rank: int) -> tuple[NDArray[Any], ...]:
    is_separable = name == "weights" and type(value) is tuple and len(value) == rank
    is_separable = is_separable and all(host_array(name, part).ndim == 1 for part in value)
    arrays = [_array(name, part) for part in (value if is_separable else [value])]
    if not is_separable and arrays[0].ndim != rank:
        rule = f"it must have one axis for each of the {rank} pooled axes; or pass axes="
        raise refusal(f"{name}.shape", arrays[0].shape, rule)
    if name == "footprint":
        return (arrays[0] != 0,)
    whole = all(array.dtype.kind in "biu" and array.max() < 2**63 for array in arrays)
    return tuple(array.astype("int64" if whole else "float64") for array in arrays)


def host_array(name: str, value: Any) -> NDArray[Any]:
    view = adapter_for(value).view(value, name)
    if not isinstance(view, np.ndarray):
        raise refusal(f"{name}.device", view.device, "it must be in host memory; copy it there")
    return view


def _array(name: str, value: Any) -> NDArray[Any]:
    view = host_array(name, value)
    if view.size > MAX_STENCIL_TAPS:
        raise refusal(f"{name}.shape", view.shape, f"it may have up to {MAX_STENCIL_TAPS} taps")
    if not is_supported(view.dtype) or not np.isfinite(view).all() or not view.any():
        raise refusal(name, value, "it must hold finite real numbers, and one that is not 0")
    return view
