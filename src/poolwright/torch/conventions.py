"""PyTorch's arguments, defaults and memory formats, as steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from poolwright.autodiff import patch_steps, pool_steps
from poolwright.autodiff.step import Step
from poolwright.core.arguments import as_sequence, flag, integer, refusal
from poolwright.core.limits import MAX_EXTENT
from poolwright.torch import formats
from poolwright.torch.formats import Order


def max_pool(x: Tensor, rank: int, return_indices: Any, *window: Any) -> Step:
    indexed = flag("return_indices", return_indices)
    order = partial(formats.of_maximum, indexed=indexed)
    return _pool(x, rank, order, op="max", return_indices=indexed, **_window(rank, *window))


def avg_pool(x: Tensor, rank: int, count_include_pad: Any, divisor: Any, *window: Any) -> Step:
    options = {"count_include_pad": count_include_pad, "divisor": divisor, **_mean(x)}
    return _pool(x, rank, formats.of_mean, op="avg", **options, **_window(rank, *window))


def lp_pool(x: Tensor, rank: int, p: float, *window: Any) -> Step:
    options = {"op": "lp", "p": p, **_window(rank, *window)}
    shape = _pool(x, rank, formats.of_pooling, **options).results[0].shape
    return _pool(x, rank, partial(formats.of_norm, shape=shape), **options)


def adaptive_max_pool(x: Tensor, rank: int, return_indices: Any, size: Any) -> Step:
    options = {"kernel": size, "return_indices": flag("return_indices", return_indices)}
    return _pool(x, rank, formats.of_pooling, op="adaptive_max", **options)


def adaptive_avg_pool(x: Tensor, rank: int, size: Any) -> Step:
    order = partial(formats.of_adaptive_mean, counts=as_sequence(size) or [size])
    return _pool(x, rank, order, op="adaptive_avg", kernel=size, **_mean(x))


def max_unpool(x: Tensor, indices: Tensor, rank: int, output_size: Any, *window: Any) -> Step:
    _layout(x, rank)  # checks the number of axes
    given = _window(rank, *(*window, 1, False))
    kernel = _each("kernel_size", given["kernel"], rank, 1)
    stride = kernel if given["stride"] is None else _each("stride", given["stride"], rank, 1)
    padding = _each("padding", given["padding"], rank, 0)
    windows = zip(x.shape[-rank:], kernel, stride, padding, strict=True)
    sizes = [(count - 1) * s + k - 2 * p for count, k, s, p in windows]
    if output_size is not None:
        wanted = as_sequence(output_size) or ()
        if not rank <= len(wanted) <= rank + 2:
            raise refusal("output_size", output_size, f"it must end in the {rank} pooled sizes")
        usual, sizes = sizes, list(wanted[-rank:])
        for size, default, step in zip(sizes, usual, stride, strict=True):
            if not isinstance(size, torch.SymInt):
                integer("output_size", size, 1, 2**62)
            if not default - step < size < default + step:
                rule = f"pooling gives this input only from sizes within a stride of {usual}"
                raise refusal("output_size", output_size, rule)
    if any(size < 1 for size in sizes):
        raise refusal("padding", given["padding"], "it leaves no cell of the result; use less")
    return max_unpool_to(x, indices, rank, sizes)


def max_unpool_to(x: Tensor, indices: Tensor, rank: int, sizes: Any) -> Step:
    layout, shape = _layout(x, rank), (*x.shape[:-rank], *sizes)
    order = formats.of_unpooling(x, rank)
    return pool_steps.unpool(x, indices, shape, layout, "spatial", order, False)


def unfold(x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Step:
    sizes = as_sequence(kernel)
    rank = len(sizes) if sizes else {2: 1, 5: 3}.get(x.ndim, 2)
    options = ("kernel", kernel), ("stride", stride), ("padding", padding), ("dilation", dilation)
    return patch_steps.im2col(x, options, _layout(x, rank), tuple(range(x.ndim)))


def fold(x: Tensor, size: Any, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Step:
    rank = len(as_sequence(size) or as_sequence(kernel) or "HW")
    if x.ndim not in (2, 3) or rank > 3:
        rule = "it must be (N, C * taps, L) or (C * taps, L), for an image of 1 to 3 axes"
        raise refusal("input.shape", tuple(x.shape), rule)
    taps = 1
    for length in _each("kernel_size", kernel, rank, 1):
        taps *= length
    if x.shape[-2] % taps:
        rule = f"its last axis but one must be a multiple of the kernel's {taps} taps"
        raise refusal("input.shape", tuple(x.shape), rule)
    shape = (*x.shape[:-2], x.shape[-2] // taps, *_each("output_size", size, rank, 1))
    options = ("kernel", kernel), ("stride", stride), ("padding", padding), ("dilation", dilation)
    layout = "NC"[3 - x.ndim :] + "DHW"[-rank:]
    return patch_steps.col2im(x, options, layout, tuple(range(len(shape))), shape)


def _pool(x: Tensor, rank: int, order: Callable[[Tensor, int], Order], **options: Any) -> Step:
    return pool_steps.pool(x, tuple(options.items()), _layout(x, rank), order(x, rank))


def _mean(x: Tensor) -> dict[str, Any]:
    return {"rounding": "half_even" if x.is_quantized else "trunc"}


def _window(
    rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> dict[str, Any]:
    """A sequence of one entry stands for all axes, and an empty stride for the default."""

    def spread(value: Any) -> Any:
        entries = as_sequence(value)
        return entries * rank if entries and len(entries) == 1 else value

    return {
        "kernel": spread(kernel),
        "stride": None if as_sequence(stride) == () else spread(stride),
        "padding": spread(padding),
        "dilation": spread(dilation),
        "ceil_mode": ceil_mode,
    }


def _each(name: str, value: Any, rank: int, least: int) -> list[Any]:
    entries = as_sequence(value) or (value,) * rank
    if len(entries) != rank:
        raise refusal(name, value, f"it must be one integer, or {rank}")
    return [
        n if isinstance(n, torch.SymInt) else integer(name, n, least, MAX_EXTENT) for n in entries
    ]


def _layout(x: Tensor, rank: int) -> str:
    pooled = "DHW"[-rank:]
    if rank > 3 or x.ndim - rank not in (1, 2):
        axes = ", ".join(pooled)
        raise refusal("input.shape", tuple(x.shape), f"it must be (N, C, {axes}) or (C, {axes})")
    return ("NC" + pooled)[-x.ndim :]
