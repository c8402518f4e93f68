"""All the private names of PyTorch that poolwright uses, each beside a slower public way.

Any release may drop one of them. That then costs speed, and changes no result.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

PRIVATE_NAMES: list[str] = []


def _private(name: str, otherwise: Any = None) -> Any:
    PRIVATE_NAMES.append(name)
    try:
        return operator.attrgetter(name)(torch)
    except AttributeError:
        return otherwise


class _Untransformable(torch.autograd.Function):
    """Without `setup_context`, it refuses to run under `torch.func`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def _refuses_old_functions() -> bool:
    try:
        _Untransformable.apply()  # type: ignore[no-untyped-call]
    except RuntimeError:
        return True
    return False


def _is_wrapped(tensor: Tensor) -> bool:
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def _has_no_cells(tensor: Tensor) -> bool:
    try:
        tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return True
    return False


def _empty_on(device: str) -> Callable[..., Tensor]:
    return lambda *form: torch.empty_strided(form[0], form[1], dtype=form[2], device=device)


def _quantised_zeros(shape: Any, *, scale: float, zero_point: int, dtype: Any, **where: Any) -> Any:
    zeros = torch.empty(shape, dtype=torch.float32, **where).zero_()
    return torch.quantize_per_tensor(zeros, scale, zero_point, dtype)


def _stream(index: int) -> int:
    return int(torch.cuda.current_stream(index).cuda_stream)


# What is going on around a call. Where that is unknown, the answer is the one that is always safe.
is_transforming = _private("_C._are_functorch_transforms_active", _refuses_old_functions)
is_jit_tracing = _private("_C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
may_have_modes = _private("_C._len_torch_dispatch_stack", lambda: True)
dual_level: Callable[[], int] = (
    functools.partial(getattr, torch.autograd.forward_ad, "_current_level", 0)
    if _private("autograd.forward_ad._current_level") is not None
    else lambda: 0
)

# What a tensor is.
is_transformed = _private("_C._functorch.is_functorch_wrapped_tensor", _is_wrapped)
is_zero_tensor = _private("Tensor._is_zerotensor", _has_no_cells)

# `(shape, strides, dtype)` to a tensor, as in compiled graphs: without the parser and dispatcher.
empty_on_host: Callable[..., Tensor] = _private(
    "_C._dynamo.guards._empty_strided_cpu", _empty_on("cpu")
)
empty_on_cuda = _private("_C._dynamo.guards._empty_strided_cuda", _empty_on("cuda"))
empty_quantised = _private("_empty_affine_quantized", _quantised_zeros)

current_cuda_device = _private("_C._cuda_getDevice", torch.cuda.current_device)
current_cuda_stream = _private("_C._cuda_getCurrentRawStream", _stream)

# The shared library that holds PyTorch's OpenMP, or None.
library = _private("_C.__file__")

# A context in which operators skip autograd, or None.
below_autograd = _private("_C._AutoDispatchBelowAutograd")

_use_count = _private("_C._storage_Use_Count")
_storage_address = _private("_C.StorageBase._cdata")
_bare_apply = _private("_C._FunctionBase.apply")


def storage_users(storage: torch.UntypedStorage) -> int | None:
    """The references to a storage from C++, where tensors are, if they can be counted."""
    if _use_count is None or _storage_address is None:
        return None
    return int(_use_count(_storage_address.__get__(storage)))


def untransformed_apply(function: Any) -> Any:
    """`function.apply`, less the microseconds that it spends on finding no transform active."""
    if _bare_apply is not None:
        with contextlib.suppress(AttributeError):
            return super(torch.autograd.Function, function).apply
    return function.apply
