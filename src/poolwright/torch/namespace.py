"""PyTorch's arithmetic, as the `Namespace` of the derivative rules."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, concatenate, detach, sign, sqrt, where

from poolwright.arrays.tensors import wants_derivatives
from poolwright.arrays.torch_internals import dual_level
from poolwright.autodiff.namespace import dtype_name
from poolwright.autodiff.step import Form
from poolwright.core.strides import memory_order
from poolwright.torch.symbolic import always_holds, holds

__all__ = [
    "always_holds",
    "concatenate",
    "detach",
    "holds",
    "sign",
    "sqrt",
    "wants_derivatives",
    "where",
]

Tensors: TypeAlias = tuple[Tensor, ...]


def dtype_of(dtype: Any) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype_name(dtype))
    return found


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x.to(dtype_of(dtype))


def asarray(values: Any, like: Tensor) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    return tensor.to(like.device)


def empty(form: Form, like: Tensor) -> Tensor:
    return torch.empty_permuted(form.shape, [*form.order], dtype=form.dtype, device=like.device)


def full(shape: Sequence[int], value: float, dtype: Any, like: Tensor) -> Tensor:
    return like.new_full(shape, value, dtype=dtype_of(dtype))


def ones_like(x: Tensor) -> Tensor:
    return x.new_ones(()).expand(x.shape)


def arange(start: int, stop: int, like: Tensor) -> Tensor:
    return torch.arange(start, stop, device=like.device)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.index_select(axis, indices)


def argsort(x: Tensor) -> Tensor:
    return x.argsort(stable=True)


def take_along_rows(x: Tensor, indices: Tensor) -> Tensor:
    return x.gather(-1, indices)


def added_at(values: Tensor, indices: Tensor, length: int) -> Tensor:
    zeros = values.new_zeros((*values.shape[:-1], length))
    return zeros.scatter_add(-1, indices.long().expand(values.shape), values)


def spaced(x: Tensor, steps: Sequence[int]) -> Tensor:
    wide = x.new_zeros([(size - 1) * step + 1 for size, step in zip(x.shape, steps, strict=True)])
    wide[tuple(slice(None, None, step) for step in steps)] = x
    return wide


def order(x: Tensor) -> tuple[int, ...]:
    return memory_order(x.shape, x.stride())


def may_differentiate() -> bool:
    return torch.is_grad_enabled() or dual_level() >= 0


def is_symbol(size: Any) -> bool:
    return isinstance(size, torch.SymInt)
