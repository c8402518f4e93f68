"""The memory order that each of PyTorch's operators gives its result, for any input strides."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolwright.arrays.tensors import wants_derivatives
from poolwright.torch.symbolic import always_holds, holds

Order = tuple[int, ...]


def contiguous(x: Tensor) -> Order:
    return tuple(range(x.ndim))


def channels_last(x: Tensor) -> Order:
    return (0, *range(2, x.ndim), 1)


def of_pooling(x: Tensor, rank: int) -> Order:
    """Channels-last is kept in one and two pooled axes, which PyTorch runs on the same kernels."""
    if x.is_quantized and x.is_cpu:
        return _of_codes(x, rank)
    return _kept(x, rank) if rank < 3 else contiguous(x)


def of_mean(x: Tensor, rank: int) -> Order:
    is_always_last = x.is_quantized and x.is_cpu and x.ndim == 5
    return channels_last(x) if is_always_last else of_pooling(x, rank)


def of_maximum(x: Tensor, rank: int, indexed: bool) -> Order:
    if x.is_quantized and x.is_cpu:
        return _of_codes(x, rank)
    if rank == 1 and x.is_cpu and not indexed and not wants_derivatives(x):
        return contiguous(x)
    if rank == 3 and x.ndim == 4 and not x.is_contiguous() and x.movedim(0, -1).is_contiguous():
        return (1, 2, 3, 0)
    return _kept(x, rank)


def of_adaptive_mean(x: Tensor, rank: int, counts: Sequence[int]) -> Order:
    """A global mean is a reduction of its own, which keeps channels-last in any rank."""
    is_global = all(always_holds(count == 1) for count in counts)
    return _kept(x, rank) if is_global and not x.is_quantized else of_pooling(x, rank)


def of_norm(x: Tensor, rank: int, shape: Sequence[int]) -> Order:
    """Lp is a mean between two elementwise powers, and those prefer a contiguous result."""
    ones = [always_holds(size == 1) for size in shape]
    if ones[1] or all(ones[2:]) or x.is_contiguous():
        return contiguous(x)
    if x.ndim == 4 and x.movedim(1, -1).is_contiguous():
        return channels_last(x) if rank == 2 else contiguous(x)
    return of_pooling(torch.empty_like(x), rank)


def of_unpooling(x: Tensor, rank: int) -> Order:
    if rank == 3 or x.ndim != rank + 2 or x.is_cuda:
        return contiguous(x)
    missing = [1] * (2 - rank)  # one axis is the height of an image
    kept = _looks_channels_last([*x.shape, *missing], [*x.stride(), *missing])
    return channels_last(x) if kept else contiguous(x)


def _kept(x: Tensor, rank: int) -> Order:
    if x.ndim != rank + 2:
        return contiguous(x)
    shape, strides = list(x.shape), list(x.stride())
    if rank == 1:  # it is the width of an image
        shape.insert(2, 1)
        strides.insert(2, shape[3] * strides[2])
    return channels_last(x) if _looks_channels_last(shape, strides) else contiguous(x)


def _of_codes(x: Tensor, rank: int) -> Order:
    """Quantised operators keep channels-last only if it is dense."""
    if x.ndim < 3 or not x.movedim(1, -1).is_contiguous():
        return contiguous(x)
    return _kept(x, rank if x.ndim == 3 else x.ndim - 2)


def _looks_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether each axis, from the channels outward, steps over all of the one before."""
    reach = 0
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if not holds(shape[axis] > 0) or not holds(strides[axis] >= reach):
            return False
        if axis == 0 and holds(reach == strides[1]):  # one cell to an image says nothing
            return False
        reach = strides[axis] * shape[axis]
    return holds(strides[1] > 0)
