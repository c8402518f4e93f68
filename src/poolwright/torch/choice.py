"""Whether a converted model's call is ours or PyTorch's.

The answer depends on the call alone, and not on threads or timings, so results repeat.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolwright.autodiff.step import Request
from poolwright.core.arguments import as_sequence

# Nanoseconds that our backward pass costs the host beyond PyTorch's, which runs no Python.
_TRAINING_COST = {"cpu": 25_000, "cuda": 100_000}
# Nanoseconds that our kernels save for each tap, forward and backward, at the least. PyTorch's
# loops on a CPU are scalar unless the channels come last.
_SCALAR_SAVING, _VECTOR_SAVING, _CUDA_SAVING = 0.4, 0.06, 0.002


def prefers_ours(request: Request, x: Tensor, shape: Sequence[int], tracked: bool) -> bool:
    """`shape` is the result's, and a `tracked` call will have a backward pass."""
    kind: str = request[0]
    if not x.is_floating_point():  # PyTorch rounds a quantised mean, and folds, in its own way
        return kind == "max_pool" if x.is_quantized else kind != "fold"
    if x.is_cuda and _adds_atomically(request, x, shape, tracked):
        return True
    if x.is_cuda and tracked and _has_wrong_gradient(request, x):
        return True
    if x.is_cuda and "unpool" in kind:  # ours waits for the GPU, to report a bad index
        return False
    if not tracked:
        return True
    return _saving(request, x, shape) > _TRAINING_COST[x.device.type]


def _saving(request: Request, x: Tensor, shape: Sequence[int]) -> float:
    kind, taps = request[0], _taps(request, x, shape)
    if x.is_cuda:
        return 0 if _is_global_mean(request, shape) else taps * _CUDA_SAVING
    if kind == "lp_pool" or _is_global_mean(request, shape):  # several operators to PyTorch
        return math.inf
    rank = request[1] if "pool" in kind else 0
    is_vector = x.ndim == rank + 2 and x.stride(1) == 1 and (rank < 3 or kind == "max_pool")
    if is_vector and kind == "adaptive_max_pool":
        return 0
    return taps * (_VECTOR_SAVING if is_vector else _SCALAR_SAVING)


def _taps(request: Request, x: Tensor, shape: Sequence[int]) -> int:
    kernel = {"max_pool": 3, "avg_pool": 4, "lp_pool": 3}.get(request[0])
    sizes = [1] if kernel is None else as_sequence(request[kernel]) or [request[kernel]]
    window = 1 if kernel is None else int(math.prod(sizes)) ** (request[1] // len(sizes))
    return int(max(x.numel(), math.prod(shape) * window))


def _is_global_mean(request: Request, shape: Sequence[int]) -> bool:
    return request[0] == "adaptive_avg_pool" and math.prod(shape[-request[1] :]) == 1


def _has_wrong_gradient(request: Request, x: Tensor) -> bool:
    """Before 2.14, PyTorch's CUDA kernel for a channels-last mean overlooks the padding."""
    if request[0] != "avg_pool" or request[1] == 3 or torch.__version__ >= "2.14":
        return False
    is_last = x.ndim == request[1] + 2 and x.stride(1) < x.stride(-1)
    return is_last and any(as_sequence(request[6]) or [request[6]])


def _adds_atomically(request: Request, x: Tensor, shape: Sequence[int], tracked: bool) -> bool:
    """Whether PyTorch's CUDA kernels could give other bits on another run, or refuse to run."""
    kind, must_repeat = request[0], torch.are_deterministic_algorithms_enabled()
    if "unpool" in kind:
        return must_repeat
    if not tracked or "fold" in kind or _is_global_mean(request, shape):
        return False
    rank = request[1]
    if kind.startswith("adaptive"):
        sizes = zip(x.shape[-rank:], shape[-rank:], strict=True)
        return must_repeat or any(size % count for size, count in sizes)
    kernel, stride = request[4:6] if kind == "avg_pool" else request[3:5]
    return rank == 3 and (must_repeat or bool(stride and stride != kernel))
