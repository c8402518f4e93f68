"""Derivatives for poolwright's own functions, when they are given a tensor that wants them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from poolwright.arrays.tensors import wants_derivatives
from poolwright.arrays.torch_internals import is_transformed
from poolwright.core.arguments import choice, is_default
from poolwright.core.dtypes import as_dtype, is_float, sum_dtype
from poolwright.core.errors import ValidationError
from poolwright.core.layout import checked_layout
from poolwright.core.spec import TensorSpec, checked_shape
from poolwright.core.strides import memory_order
from poolwright.devices import find_device
from poolwright.functional.apply import apply_to_cells
from poolwright.ops.indices import checked_kind
from poolwright.ops.operator import Operator
from poolwright.ops.patches.col2im import Col2Im
from poolwright.ops.patches.im2col import Im2Col
from poolwright.ops.pool import Pool
from poolwright.ops.unpool import Unpool
from poolwright.torch.calls import run
from poolwright.torch.step import Options

_WINDOW = ("kernel", "stride", "padding", "dilation", "ceil_mode")
_EXTREME = (*_WINDOW, "op", "nodata", "min_count", "empty", "return_indices", "index_dtype")
_SUM = (*_WINDOW, "op", "count_include_pad", "divisor", "rounding", "dtype", "p", "mean")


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
        raise ValidationError(
            f"the input requires gradients, and there are none with {lack}; "
            "drop that, or detach the input"
        ) from None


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
    if operator.op == "mode":
        raise _NoRequest("mode_pool")
    if operator.op == "lp" and operator.p == math.inf:
        window = {name: getattr(operator, name) for name in _WINDOW}
        _options(operator, _SUM)
        largest = _pool(Pool("max", **window, empty=0), x.abs(), layout)
        return largest.to(getattr(torch, as_dtype(operator.dtype or x.dtype).name))
    extreme = operator.op.endswith(("max", "min"))
    options = dict(_options(operator, _EXTREME if extreme else _SUM))
    if operator.op == "sum" and operator.dtype is None:
        options["dtype"] = sum_dtype(as_dtype(x.dtype))
    for name in {"dtype", "index_dtype"} & options.keys():
        options[name] = as_dtype(options[name], name).name
    if not is_float(as_dtype(options.get("dtype", x.dtype))):
        raise _NoRequest(f"dtype={options['dtype']}")
    kind = checked_kind(operator.return_indices, adaptive=False)
    if kind not in (None, "spatial"):
        options["return_indices"] = False
    results = run(("pool", tuple(options.items()), layout, _order(x)), x)
    if kind in (None, "spatial"):
        return tuple(results) if kind else results[0]
    return results[0], apply_to_cells(operator, [x.detach()], layout)[1]


def _unpool(operator: Unpool, values: Tensor, indices: Any, layout: str | None) -> Tensor:
    indices, order = torch.as_tensor(indices), _order(values)
    request = ("unpool", checked_shape("shape", operator.shape), layout, operator.index_kind, order)
    # Of duplicates only the last reaches the result, so only it gets a gradient.
    numbers = torch.arange(1, values.numel() + 1, device=values.device).view(values.shape)
    (placed,) = run((*request, True), numbers, indices)
    (winners,) = run(("take", layout, operator.index_kind, order, None), placed, indices)
    return run((*request, True), values, indices.long().where(winners == numbers, -1))[0]


def _im2col(operator: Im2Col, x: Tensor, layout: str | None) -> Tensor:
    return run(("im2col", _options(operator, (*_WINDOW, "patches")), layout, _order(x)), x)[0]


def _col2im(operator: Col2Im, columns: Tensor, _: None) -> Tensor:
    if not columns.is_floating_point():
        raise _NoRequest(f"columns of type {columns.dtype}")
    shape = checked_shape("shape", operator.shape)
    layout = None if operator.layout is None else checked_layout(operator.layout, len(shape))
    options = _options(operator, (*_WINDOW, "patches"), ("shape", "layout", "overlap"))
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


def _options(operator: Any, known: Collection[str], handled: Collection[str] = ()) -> Options:
    """The arguments that were given. Each must be one whose gradient is `known`."""
    given = []
    for name, default in _defaults(operator.__class__):
        value = getattr(operator, name)
        if value is default or name in handled:
            continue
        if name in known:
            given.append((name, value))
        elif not is_default(value, default):
            raise _NoRequest(f"{name}=")
    return tuple(given)


@functools.cache
def _defaults(kind: Any) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in dataclasses.fields(kind)]


def _order(x: Tensor) -> tuple[int, ...]:
    return memory_order(x.shape, x.stride())
