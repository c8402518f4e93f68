"""poolwright's own functions as requests, for a tensor that PyTorch must keep track of."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolwright.arrays.tensors import wants_derivatives
from poolwright.arrays.torch_internals import is_transformed
from poolwright.core.arguments import choice
from poolwright.core.dtypes import as_dtype, native
from poolwright.core.errors import ValidationError
from poolwright.core.layout import checked_layout, lettered, pooled_axes
from poolwright.core.spec import TensorSpec, checked_shape
from poolwright.core.strides import memory_order
from poolwright.core.window import AxisWindow
from poolwright.devices import find_device
from poolwright.ops.indices import checked_kind
from poolwright.ops.operator import Operator
from poolwright.ops.patches.col2im import Col2Im
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.patches.im2col import Im2Col
from poolwright.ops.placing import host_array, spelt_out
from poolwright.ops.pool import Pool
from poolwright.ops.unpool import Unpool
from poolwright.torch.borders import padded
from poolwright.torch.calls import run
from poolwright.torch.stencils import STENCILS, as_names
from poolwright.torch.step import Options, Refused, Tensors

_PLAIN_PATCHES = ("stride", "padding", "dilation", "ceil_mode", "patches", "axes")
_SHAPING = {"axes", "pad_mode", "pad_value", "cell_weights", *STENCILS}


def apply(
    operator: Operator,
    arrays: tuple[Any, ...],
    layout: str | None,
    quant: Any,
    out: Any,
    device: str | None,
) -> Any:
    """The hook for a tensor that wants derivatives, or is transformed or watched."""
    try:
        return _through_requests(operator, arrays, layout, quant, out, device)
    except _NoRequest as lack:
        if not wants_derivatives(arrays[0]) and not is_transformed(arrays[0]):
            return NotImplemented
        raise Refused(str(lack)).error() from None


class _NoRequest(Exception):
    """Names the part of a call that PyTorch cannot be told about."""


def _through_requests(
    operator: Operator,
    arrays: tuple[Any, ...],
    layout: str | None,
    quant: Any,
    out: Any,
    device: str | None,
) -> Any:
    x = arrays[0]
    for name, value in (("quant", quant), ("out", out)):
        if value is not None:
            raise _NoRequest(f"{name}=")
    if device is not None and str(device) not in (x.device.type, str(x.device)):
        raise _NoRequest(f"device={find_device(device).name!r} for a tensor on {x.device}")
    if (function := _FUNCTIONS.get(type(operator))) is None:
        raise _NoRequest(type(operator).__name__.lower())
    return function(operator, *arrays, None if layout is None else checked_layout(layout, x.ndim))


def _pool(operator: Pool, x: Tensor, layout: str | None) -> Any:
    defaults = {name: keyword.default for name, keyword in operator.operation[1].items()}
    options = {"op": operator.op, "kernel": operator.kernel} | _given(operator, defaults)
    for name in sorted({"out_quant", "activation"} & options.keys()):
        raise _NoRequest(f"{name}=")
    for name in {"dtype", "index_dtype"} & options.keys():
        options[name] = as_dtype(options[name], name).name
    kind = checked_kind(operator.return_indices, adaptive=False)
    if options.keys() & _SHAPING:
        return _pool_shaped(operator, options, x, layout, kind)
    if kind in (None, "spatial"):
        return tuple(_pooled(options, layout, x)) if kind else _pooled(options, layout, x)[0]
    values = _pooled(options | {"return_indices": False}, layout, x)[0]
    return values, _pooled(options, layout, x.detach())[1]


def _pooled(options: dict[str, Any], layout: str | None, x: Tensor, *areas: Tensor) -> Tensors:
    return run(("pool", tuple(options.items()), layout, _order(x)), x, *areas)


def _pool_shaped(
    operator: Pool, options: dict[str, Any], x: Tensor, layout: str | None, kind: str | None
) -> Any:
    """Derivatives know footprints and weights. Axes become a layout, and a pad mode a copy."""
    areas, checked = _areas(options.pop("cell_weights", None), x), copy.copy(operator)
    vars(checked)["cell_weights"] = _spec(areas[0]) if areas else None
    call = checked.resolve(_spec(x, layout))
    axes = pooled_axes(call.layout, x.ndim)
    plain = layout if operator.axes is None else lettered([a in axes for a in range(x.ndim)])
    options = {key: value for key, value in options.items() if key not in _SHAPING}
    if "count_include_pad" in options and not call.reduction.count_include_pad:
        del options["count_include_pad"]
    if isinstance(operator.padding, str):
        options.pop("ceil_mode", None)

    def spelt(windows: Sequence[AxisWindow], axes: Sequence[int]) -> dict[str, Any]:
        if "stride" not in operator.operation[1]:
            return options | {"kernel": [windows[axis].count for axis in axes]}
        return _named(options | spelt_out(windows, call.weights, axes))

    unpadded = spelt([w.padded for w in call.windows], pooled_axes(plain, x.ndim))
    unpadded.pop("return_indices", None)
    cells = padded(x, call.windows, call.reduction.pad_value)
    values = _pooled(unpadded, plain, cells, *[padded(a, call.windows, None) for a in areas])[0]
    if kind is None:
        return values
    indexed = spelt(call.windows, axes) | ({} if operator.axes is None else {"axes": axes})
    if any(w.mode for w in call.windows):
        indexed["pad_value"] = call.reduction.pad_value
    return values, _pooled(indexed, layout, x.detach())[1]


def _areas(cell_weights: Any, x: Tensor) -> Tensors:
    if cell_weights is None:
        return ()
    if not isinstance(cell_weights, Tensor):
        cells = host_array("cell_weights", cell_weights)
        dtype = native(as_dtype(cells.dtype, "cell_weights.dtype"))
        cell_weights = torch.from_numpy(np.array(cells, dtype, order="C"))
    if wants_derivatives(cell_weights):
        raise ValidationError("cell_weights requires gradients, and gets none; detach it")
    return (cell_weights.to(x.device)[(None,) * (x.ndim - cell_weights.ndim)],)


def _spec(x: Tensor, layout: str | None = None) -> TensorSpec:
    return TensorSpec(tuple(map(int, x.shape)), as_dtype(x.dtype, "input.dtype"), layout)


def _named(options: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None}
    return given | {key: as_names(given[key]) for key in STENCILS if key in given}


def _unpool(operator: Unpool, values: Tensor, indices: Any, layout: str | None) -> Tensor:
    indices, order = torch.as_tensor(indices), _order(values)
    request = ("unpool", checked_shape("shape", operator.shape), layout, operator.index_kind, order)
    # Of duplicates only the last reaches the result, so only it gets a gradient.
    numbers = torch.arange(1, values.numel() + 1, device=values.device).view(values.shape)
    (placed,) = run((*request, True), numbers, indices)
    (winners,) = run(("take", layout, operator.index_kind, order, None), placed, indices)
    return run((*request, True), values, indices.long().where(winners == numbers, -1))[0]


def _im2col(operator: Im2Col, x: Tensor, layout: str | None) -> Tensor:
    options = _patch_options(operator, ("pad_mode", "pad_value", "footprint"))
    if operator.pad_mode is None and operator.footprint is None:
        return run(("im2col", options, layout, _order(x)), x)[0]
    operator.describe(spec := _spec(x, layout))
    patches = Patches.of(
        spec.shape, layout, operator.kernel, operator, operator.ceil_mode, operator.patches
    )
    plain = dict(options) | spelt_out([w.padded for w in patches.windows], (), patches.pooled)
    plain |= {} if operator.axes is None else {"axes": patches.pooled}
    plain["ceil_mode"] = not isinstance(operator.padding, str) and operator.ceil_mode
    x = padded(x, patches.windows, operator.pad_value)
    (matrix,) = run(("im2col", tuple(_named(plain).items()), layout, _order(x)), x)
    if not patches.footprint:
        return matrix
    flags, channels = np.frombuffer(patches.footprint, bool), patches.patch_length // patches.taps
    flags = np.tile(flags, channels) if patches.channels_first else np.repeat(flags, channels)
    entries = torch.tensor(np.flatnonzero(flags), device=x.device)
    return matrix.index_select(-2 if patches.columns else -1, entries)


def _col2im(operator: Col2Im, columns: Tensor, _: None) -> Tensor:
    if not columns.is_floating_point():
        raise _NoRequest(f"columns of type {columns.dtype}")
    shape = checked_shape("shape", operator.shape)
    layout = None if operator.layout is None else checked_layout(operator.layout, len(shape))
    options = _patch_options(operator, ("layout", "overlap"))
    request = ("col2im", options, layout, tuple(range(len(shape))), shape)
    wide = columns if columns.element_size() > 2 else columns.float()
    if choice("overlap", operator.overlap, ("sum", "mean")) == "sum":
        return run(request, wide if columns.dtype == torch.float16 else columns)[0]
    operator.describe(TensorSpec(columns.shape, columns.dtype).checked())  # is each cell covered?
    (counts,) = run(request, wide.new_ones(()).expand(columns.shape))
    return (run(request, wide)[0] / counts).to(columns.dtype)


_FUNCTIONS: dict[type, Callable[..., Any]] = {
    Pool: _pool,
    Unpool: _unpool,
    Im2Col: _im2col,
    Col2Im: _col2im,
}


def _patch_options(operator: Im2Col | Col2Im, handled: Collection[str] = ()) -> Options:
    given = _given(operator, type(operator).__init__.__kwdefaults__ or {})
    if unknown := given.keys() - {*_PLAIN_PATCHES, *handled}:
        raise _NoRequest(f"{min(unknown)}=")
    return ("kernel", operator.kernel), *[(k, v) for k, v in given.items() if k not in handled]


def _given(operator: Operator, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that were not left alone."""
    values = vars(operator)
    changed = [name for name, default in defaults.items() if values[name] is not default]
    return {name: values[name] for name in changed if not _equals(values[name], defaults[name])}


def _equals(value: Any, default: Any) -> bool:
    """Of the same type too, so that 1.0 for an integer still reaches its check."""
    return type(value) is type(default) and bool(value == default)


def _order(x: Tensor) -> tuple[int, ...]:
    return memory_order(x.shape, x.stride())
