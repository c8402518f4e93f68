"""Functions with the signatures, defaults and results of those in `torch.nn.functional`.

>>> import torch
>>> max_pool1d(torch.tensor([[1.0, 9.0, 2.0, 3.0]]), 2)
tensor([[9., 3.]])
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from poolwright.core.arguments import refusal
from poolwright.torch.calls import run

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]
OutputSize: TypeAlias = int | Sequence[int | None] | None


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest cell of each window, and with `return_indices` where it is."""
    request = ("max_pool", 1, return_indices, kernel_size, stride, padding, dilation, ceil_mode)
    results = run(request, input)
    return (results[0], results[1]) if return_indices else results[0]


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest cell of each window, and with `return_indices` where it is."""
    request = ("max_pool", 2, return_indices, kernel_size, stride, padding, dilation, ceil_mode)
    results = run(request, input)
    return (results[0], results[1]) if return_indices else results[0]


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest cell of each window, and with `return_indices` where it is."""
    request = ("max_pool", 3, return_indices, kernel_size, stride, padding, dilation, ceil_mode)
    results = run(request, input if return_indices else widened(input, "cpu"))
    return (results[0], results[1]) if return_indices else results[0]


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
) -> Tensor:
    """The mean of each window."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _avg_pool(input, 1, count_include_pad, divisor_override, window)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
) -> Tensor:
    """The mean of each window."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _avg_pool(input, 2, count_include_pad, divisor_override, window)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
) -> Tensor:
    """The mean of each window."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _avg_pool(widened(input, "cpu"), 3, count_include_pad, divisor_override, window)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The root of the sum of powers in each window."""
    return _lp_pool(input, 1, norm_type, (kernel_size, stride, 0, 1, ceil_mode))


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The root of the sum of powers in each window."""
    return _lp_pool(input, 2, norm_type, (kernel_size, stride, 0, 1, ceil_mode))


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The root of the sum of powers in each window."""
    return _lp_pool(widened(input, "cpu"), 3, norm_type, (kernel_size, stride, 0, 1, ceil_mode))


def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The largest cell of each of `output_size` windows."""
    results = run(("adaptive_max_pool", 1, return_indices, output_size), input)
    return (results[0], results[1]) if return_indices else results[0]


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The largest cell of each of `output_size` windows."""
    results = run(("adaptive_max_pool", 2, return_indices, output_size), input)
    return (results[0], results[1]) if return_indices else results[0]


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The largest cell of each of `output_size` windows."""
    results = run(("adaptive_max_pool", 3, return_indices, output_size), widened(input, "cpu"))
    return (results[0], results[1]) if return_indices else results[0]


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows."""
    return run(("adaptive_avg_pool", 1, output_size), input)[0]


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows."""
    return run(("adaptive_avg_pool", 2, output_size), input)[0]


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows."""
    return run(("adaptive_avg_pool", 3, output_size), widened(input, "cpu"))[0]


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with the values at the indices that `max_pool1d` gave."""
    request = ("max_unpool", 1, output_size, kernel_size, stride, padding)
    return run(request, widened(input, "cpu"), indices)[0]


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with the values at the indices that `max_pool2d` gave."""
    request = ("max_unpool", 2, output_size, kernel_size, stride, padding)
    return run(request, widened(input, "cpu"), indices)[0]


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with the values at the indices that `max_pool3d` gave."""
    request = ("max_unpool", 3, output_size, kernel_size, stride, padding)
    return run(request, widened(input, "cpu"), indices)[0]


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Padding = 0, stride: Sizes = 1
) -> Tensor:
    """The patches as columns. A `kernel_size` of one or three entries unfolds as many axes."""
    return run(("unfold", kernel_size, stride, padding, dilation), input)[0]


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Padding = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The sum of the patches, as an image with an axis for each entry of `output_size`."""
    return run(("fold", output_size, kernel_size, stride, padding, dilation), input)[0]


def _avg_pool(
    x: Tensor, rank: int, padded: bool, divisor: int | None, window: tuple[Any, ...]
) -> Tensor:
    if isinstance(divisor, int) and divisor < 0:
        return -_avg_pool(x, rank, padded, -divisor, window)
    return run(("avg_pool", rank, padded, divisor, *window), x)[0]


def _lp_pool(x: Tensor, rank: int, p: float, window: tuple[Any, ...]) -> Tensor:
    if not isinstance(p, int | float | Tensor) or (not isinstance(p, Tensor) and p == 0):
        raise refusal("norm_type", p, "it must be a number other than 0")
    kernel, ceil_mode = window[0], window[-1]
    if not isinstance(p, Tensor):
        if abs(p) == math.inf:
            sign = 1 if p > 0 else -1
            return run(("max_pool", rank, False, *window), x.abs() * sign)[0] * sign
        # PyTorch takes no absolute value, and scales up a window that overhangs.
        if p > 0 and p % 2 == 0 and not ceil_mode:
            return run(
                ("lp_pool", rank, p, *window), widened(x * 1.0 if _is_whole(x) else x, "cuda")
            )[0]
    mean = _avg_pool(x.pow(p), rank, True, None, window)
    sizes = kernel if isinstance(kernel, tuple | list) else (kernel,)
    taps: int = math.prod(sizes) ** (rank // len(sizes))
    # The root of 0 has no slope. Going through `where` makes its gradient 0, not NaN.
    return (mean.where(mean != 0, 0) * taps).pow(1 / p)


def _is_whole(x: Tensor) -> bool:
    return isinstance(x, Tensor) and not x.is_floating_point()


def widened(x: Tensor, device: str) -> Tensor:
    """For operations that autocast runs in float32 on this kind of device."""
    if (
        torch.is_autocast_enabled(device)
        and isinstance(x, Tensor)
        and x.device.type == device
        and x.dtype in (torch.float16, torch.bfloat16)
    ):
        return x.float()
    return x
