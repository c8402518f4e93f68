"""Checking arrays against the specs that a plan was configured for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolwright.arrays import View, adapter_for
from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import byte_bounds, same_strides
from poolwright.devices import DeviceArray


def out_arrays(out: Any, count: int) -> tuple[Any, ...]:
    """`out=` as one array for each result."""
    arrays = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(arrays) != count:
        wanted = "one array" if count == 1 else f"a tuple of {count} arrays, one for each result"
        raise ValidationError(f"out must be {wanted}, not {len(arrays)}")
    return arrays


def out_view(array: Any) -> View:
    view = adapter_for(array).writeable_view(array)
    if isinstance(view, np.ndarray) and not view.flags.writeable:
        raise ValidationError("out is read-only; pass an array that can be written")
    return view


def workspace_view(array: Any, size: int, alignment: int, device: str) -> View:
    """`workspace=`, for a plan on `device` that needs so many bytes."""
    mend = f"pass a writeable, dense array of one axis and {size} bytes or more, on {device}"
    try:
        view = out_view(array)
    except ValidationError:
        raise ValidationError(f"workspace is no array that can be written; {mend}") from None
    if view.device != device:
        raise ValidationError(f"workspace is on {view.device}; {mend}")
    if len(view.shape) != 1 or not same_strides(view.shape, view.strides, (view.dtype.itemsize,)):
        raise ValidationError(f"workspace has shape {view.shape}, strides {view.strides}; {mend}")
    if view.dtype.hasobject:
        raise ValidationError(f"workspace holds Python objects; {mend}")
    if (given := view.shape[0] * view.dtype.itemsize) < size:
        raise ValidationError(f"workspace has {given} bytes; {mend}")
    if isinstance(view, DeviceArray) and view.address % alignment:
        raise ValidationError(f"workspace must start at a multiple of {alignment} bytes")
    return view


def require_workspace_apart(workspace: View, views: Sequence[View]) -> None:
    if any(view.device == workspace.device and _overlap(workspace, view) for view in views):
        raise ValidationError(
            "workspace shares memory with an input or a result; pass a separate array"
        )


def require_match(name: str, view: View, spec: TensorSpec) -> None:
    if view.dtype != spec.dtype:
        field = "dtype"
    elif view.shape != spec.shape:
        field = "shape"
    elif not same_strides(spec.shape, view.strides, spec.strides):
        field = "strides"
    else:
        return
    raise ValidationError(
        f"{name}.{field}={getattr(view, field)}: the plan was configured for "
        f"{getattr(spec, field)}; pass such an array, or configure a plan with its {field}"
    )


def require_one_device(views: Sequence[View], device: str) -> None:
    """Arrays are either all in host memory, or all on the plan's device."""
    places = {view.device for view in views}
    if places != {"cpu"} and places != {device}:
        raise ValidationError(
            f"the arrays are on {' and '.join(sorted(places))} and the call runs on {device}; "
            "move them all to one device, and run there"
        )


def require_apart(inputs: Sequence[View], outputs: Sequence[View]) -> None:
    for position, output in enumerate(outputs):
        if any(_overlap(output, other) for other in (*inputs, *outputs[:position])):
            raise ValidationError(
                "out shares memory with an input or another result; pass a separate array"
            )


def _overlap(first: View, second: View) -> bool:
    if isinstance(first, DeviceArray) and isinstance(second, DeviceArray):
        (a, b), (c, d) = _addresses(first), _addresses(second)
        return bool(first.memory == second.memory) and max(a, c) < min(b, d)
    try:
        return bool(np.shares_memory(first, second, max_work=10_000))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def _addresses(array: DeviceArray) -> tuple[int, int]:
    low, high = byte_bounds(array.shape, array.strides, array.dtype.itemsize)
    return array.address + low, array.address + high
