"""The steps of pooling and unpooling, for any layout, with their derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from poolwright.arrays.tensors import torch_dtype
from poolwright.core.arguments import as_integer, as_sequence
from poolwright.core.dtypes import as_dtype
from poolwright.core.geometry import resolve_adaptive, resolve_windows
from poolwright.core.layout import CARRIED, pooled_axes
from poolwright.core.spec import dense_spec
from poolwright.core.window import AxisWindow
from poolwright.ops.gradient import PoolGradient, TrainingPool, narrowest_index
from poolwright.ops.unpool import Take, Unpool
from poolwright.torch.norms import Norm
from poolwright.torch.step import (
    Derivatives,
    Form,
    Linear,
    Options,
    Request,
    Runner,
    Step,
    dtype_name,
)
from poolwright.torch.symbolic import always_holds, without_symbols


def pool(x: Tensor, options: Options, layout: str | None, order: Sequence[int]) -> Step:
    """Indices, if the options ask for them, must be spatial."""
    given = dict(options)
    op, operator = given["op"], TrainingPool(**given)
    if op.startswith("adaptive"):
        windows = _adaptive_windows(x.shape, layout, operator.kernel)
    else:
        placing = operator.stride, operator.padding, operator.dilation, operator.ceil_mode
        windows = resolve_windows(x.shape, layout, operator.kernel, *placing)
    shape = tuple([window.count for window in windows])
    dtype = x.dtype if operator.dtype is None else torch_dtype(as_dtype(operator.dtype))
    results = [Form(shape, dtype, order)]
    itself = ("pool", options, layout, order)
    adjoint = ("pool_gradient", options, layout, order, tuple(x.shape), dtype_name(x.dtype))
    derivatives: Derivatives | None = Linear(itself, adjoint)
    recording = None
    if op == "lp":
        derivatives = Norm(given, layout, order, adjoint, windows)
    elif operator.return_indices:
        index = torch_dtype(as_dtype(operator.narrow or operator.index_dtype))
        results.append(Form(shape, index, order))
        derivatives = Linear(("take", layout, "spatial", order, adjoint), adjoint)
    elif op.endswith(("max", "min")):
        cells = 1
        for axis in pooled_axes(layout, x.ndim):
            cells *= x.shape[axis]
        given |= {"return_indices": True, "narrow": narrowest_index(cells, always_holds)}
        derivatives, recording = None, ("pool", tuple(given.items()), layout, order)
    return Step(
        tuple(results),
        lambda: operator,
        layout,
        derivatives,
        recording,
        needs_zero_point=op.endswith("avg"),
        stacks=_starts_carried(layout),
    )


def pool_gradient(gradient: Tensor, *arguments: Any) -> Step:
    *saved, options, layout, order, shape, dtype = arguments
    operator, shape = TrainingPool(**dict(options)), tuple(shape)
    if stacks := _starts_carried(layout):
        shape = (gradient.shape[0], *shape[1:])
    itself = ("pool_gradient", options, layout, order, shape, dtype)
    derivatives = None
    if operator.op != "lp":
        take = ("take", layout, "spatial", order, itself)
        derivatives = Linear(itself, take if saved else ("pool", options, layout, order))

    def bound() -> PoolGradient:
        return PoolGradient(operator, dense_spec(shape, as_dtype(dtype), layout, None, order))

    result = Form(shape, getattr(torch, dtype), order)
    return Step((result,), bound, layout, derivatives, dense=True, stacks=stacks)


def take(
    x: Tensor,
    indices: Tensor,
    layout: str | None,
    kind: str,
    order: Sequence[int],
    adjoint: Request | None,
) -> Step:
    """Without an `adjoint`, the layout is channels-first and the indices are spatial."""
    itself = ("take", layout, kind, order, adjoint)
    derivatives = Linear(itself, adjoint) if adjoint else _AnyTake(itself, (), tuple(x.shape))
    operator = Take(kind if layout else "tensor")  # without a layout, all kinds are the same
    return Step(
        (Form(tuple(indices.shape), x.dtype, order),), lambda: operator, layout, derivatives
    )


def unpool(
    values: Tensor,
    indices: Tensor,
    shape: Sequence[int],
    layout: str | None,
    kind: str,
    order: Sequence[int],
    distinct: bool,
) -> Step:
    """Unless the indices are known to be `distinct`, each duplicate gets a gradient."""
    itself = ("unpool", shape, layout, kind, order, distinct)
    derivatives = Linear(itself, ("take", layout, kind, order, itself if distinct else None))
    result = Form(tuple(shape), values.dtype, order)
    return Step((result,), lambda: Unpool(shape, index_kind=kind), layout, derivatives)


@dataclass(frozen=True)
class _AnyTake(Linear):
    """Indices that lie in no known windows. Only second derivatives of unpooling come here."""

    shape: tuple[int, ...]

    def backward(self, run: Runner, gradient: Tensor, *saved: Tensor) -> Tensor:
        first = pooled_axes(self.forward[1], gradient.ndim)[0]
        indices, values = saved[0].flatten(first).long(), gradient.flatten(first)
        zeros = gradient.new_zeros(self.shape).flatten(first)
        total = zeros.scatter_add(-1, indices.clamp(min=0), values.where(indices >= 0, 0))
        return total.view(self.shape)


def _adaptive_windows(
    shape: Sequence[int], layout: str | None, size: Any
) -> tuple[AxisWindow, ...]:
    """Only their counts, since asking whether a symbolic length divides would fix the answer."""
    resolve_adaptive(without_symbols(shape), layout, without_symbols(size))  # checks them
    axes = pooled_axes(layout, len(shape))
    counts = dict(zip(axes, as_sequence(size) or [size] * len(axes), strict=True))
    given = {axis: _size(count) for axis, count in counts.items() if count is not None}
    return tuple([AxisWindow(n, given.get(axis, n), adaptive=True) for axis, n in enumerate(shape)])


def _size(count: Any) -> Any:
    return count if isinstance(count, torch.SymInt) else as_integer(count)


def _starts_carried(layout: str | None) -> bool:
    return layout is not None and layout[0] in CARRIED
