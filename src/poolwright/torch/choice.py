"""Whether a converted model's call is ours or PyTorch's.

Our kernels are the quicker ones, but Python launches them. So a call is ours if they save more than
that costs. The answer depends on the call alone, and not on threads or timings, so results repeat.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolwright.autodiff.step import Request
from poolwright.core.arguments import as_sequence

# All times are in nanoseconds. A call must save this much, without and with a backward pass.
# Amid a model, where our code is in no cache, it costs the host 20 to 80 µs more than PyTorch's.
# A GPU that is given short kernels waits for the host, and their saving is then worth nothing.
_HOST_COST = {"cpu": (0, 25_000), "cuda": (80_000, 150_000)}
# What a CPU saves for each tap in training. PyTorch has vectors only if the channels come last.
_SCALAR_TAP, _VECTOR_TAP = 0.8, 0.15
# What a GPU saves for each tap, and for each cell of a gradient.
_GPU_TAP, _GPU_GRADIENT_CELL, _GPU_GLOBAL_MEAN_CELL = 0.0013, 0.007, 0.002
# PyTorch gives a window to one thread, and launches a kernel for each image that it unfolds.
_GPU_SERIAL_TAP, _GPU_LAUNCH = 40, 4_000
# A module with fewer cells than this has little in it that could pay.
_LEAST_CPU_INPUT, _LEAST_GPU_INPUT = 1 << 13, 1 << 23

_WINDOW_AT = {"max_pool": 3, "avg_pool": 4, "lp_pool": 3}  # in a request


class _Call(NamedTuple):
    kind: str
    rank: int
    window: int  # its taps
    taps: int
    is_global_mean: bool
    is_last: bool


def prefers_ours(request: Request, x: Tensor, shape: Sequence[int], tracked: bool) -> bool:
    """`shape` is the result's, and a `tracked` call will have a backward pass."""
    kind: str = request[0]
    if not x.is_floating_point():  # PyTorch rounds a quantised mean, and folds, in its own way
        return kind == "max_pool" if x.is_quantized else kind != "fold"
    call, cost = _described(request, x, shape), _HOST_COST[x.device.type][tracked]
    if x.is_cpu:
        return _cpu_saving(call) >= cost
    if "unpool" in kind:  # ours waits for the GPU, to report a bad index
        return torch.are_deterministic_algorithms_enabled()
    if tracked and "pool" in kind and _has_unsound_gradient(call, request, x, shape):
        return True
    return _gpu_saving(call, x, tracked) >= cost


def is_too_small(x: Any) -> bool:
    """Whether looking at the calls in a module with this input would cost more than it gains."""
    if type(x) is not Tensor:
        return False
    if not x.is_cuda:
        return x.numel() < _LEAST_CPU_INPUT
    return x.numel() < _LEAST_GPU_INPUT and not torch.are_deterministic_algorithms_enabled()


def _described(request: Request, x: Tensor, shape: Sequence[int]) -> _Call:
    kind = request[0]
    rank, results, window = request[1] if "pool" in kind else 0, math.prod(shape), 1
    if kind in _WINDOW_AT:
        window = math.prod(_each(request[_WINDOW_AT[kind]], rank))
    elif kind.startswith("adaptive"):
        window = max(1, x.numel() // results)
    is_global_mean = kind == "adaptive_avg_pool" and math.prod(shape[-rank:]) == 1
    is_last = x.ndim == rank + 2 and rank > 0 and x.stride(1) < x.stride(-1)
    return _Call(kind, rank, window, max(x.numel(), results * window), is_global_mean, is_last)


def _cpu_saving(call: _Call) -> float:
    if call.kind == "lp_pool" or call.is_global_mean:  # to PyTorch these are several operators
        return math.inf
    if not call.is_last or (call.rank == 3 and call.kind != "max_pool"):
        return call.taps * _SCALAR_TAP
    return 0 if call.kind == "adaptive_max_pool" else call.taps * _VECTOR_TAP


def _gpu_saving(call: _Call, x: Tensor, tracked: bool) -> float:
    if call.is_global_mean:
        return tracked * x.numel() * _GPU_GLOBAL_MEAN_CELL
    launches = {"lp_pool": 6, "unfold": len(x) if x.ndim == 4 else 1}.get(call.kind, 1)
    forward = max(call.taps * _GPU_TAP, call.window * _GPU_SERIAL_TAP, launches * _GPU_LAUNCH)
    return forward + tracked * x.numel() * _GPU_GRADIENT_CELL


def _has_unsound_gradient(call: _Call, request: Request, x: Tensor, shape: Sequence[int]) -> bool:
    """Whether PyTorch's on CUDA is wrong, could have other bits on another run, or is refused."""
    must_repeat, rank = torch.are_deterministic_algorithms_enabled(), call.rank
    if call.kind.startswith("adaptive"):
        overlaps = any(map(int.__mod__, x.shape[-rank:], shape[-rank:]))
        return not call.is_global_mean and (must_repeat or overlaps)
    kernel, stride, padding = (_each(v, rank) for v in request[_WINDOW_AT[call.kind] :][:3])
    if rank == 3:
        return must_repeat or any(map(int.__lt__, stride, kernel))
    # Its kernel for a channels-last mean overlooked the padding.
    return call.kind == "avg_pool" and call.is_last and any(padding) and torch.__version__ < "2.14"


def _each(value: Any, rank: int) -> list[int]:
    """Nothing for a default, or for one of our own spellings of padding."""
    entries = as_sequence(value)
    entries = (value,) if entries is None else entries
    numbers = [int(entry) for entry in entries if hasattr(entry, "__index__")]
    return numbers * rank if len(numbers) == 1 else numbers
