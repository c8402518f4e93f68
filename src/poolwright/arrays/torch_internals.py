"""All the private names of PyTorch that poolwright uses, each beside a slower public way.

Any release may drop one of them. That then costs speed, and changes no result.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from types import CodeType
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
is_profiling = _private("_C._autograd._profiler_enabled", lambda: True)
profiled = _private("_C._profiler._RecordFunctionFast", torch.autograd.profiler.record_function)
# Not None while Dynamo is looking for frames to compile.
frame_compiler = _private("_C._dynamo.eval_frame.get_eval_frame_callback", lambda: None)
# Equal for two calls whose saved tensors go to the same hooks, as a checkpoint's do.
saving_hooks = functools.partial(
    _private("_C._autograd._top_saved_tensors_default_hooks", lambda _: object()), True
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
_tensor_guards = _private("_C._dynamo.guards.TensorGuards")
_frames = _private("_C._dynamo.eval_frame")
_has_global_hooks = _private("nn.modules.module._has_any_global_hook", lambda: True)
_layer_bindings = _private("_C._nn")
_dispatcher = [
    _private(name)
    for name in (
        "_C._parse_dispatch_key",
        "_C._dispatch_tls_is_dispatch_key_included",
        "_C._dispatch_tls_set_dispatch_key_included",
        "_ops._higher_order_ops",
        "_ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS",
    )
]

# Methods of a module that an instance can have its own of. One that PyTorch drops is never called.
MODULE_CALL, MODULE_REPLICA = "_call_impl", "_replicate_for_data_parallel"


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


def matcher(*tensors: Tensor) -> Callable[..., bool]:
    """Tells whether others have the same class, form and device, under the same modes."""
    if _tensor_guards is None:
        return lambda *_: False
    guards = _tensor_guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check  # type: ignore[no-any-return]


def has_hooks(module: torch.nn.Module) -> bool:
    try:
        return bool(
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or _has_global_hooks()
        )
    except AttributeError:
        return True


def hide_from_dynamo(code: CodeType, *, with_callees: bool) -> None:
    """It then starts no graph at this code. Unlike `torch.compiler.disable`, it imports nothing."""
    with contextlib.suppress(AttributeError):
        skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
        strategy = _frames._FrameExecStrategy(skip, skip if with_callees else default)
        _frames.set_code_exec_strategy(code, strategy)


def binding(name: str) -> Callable[..., Any]:
    """An ATen operator, by the quickest way to it."""
    homes = (_layer_bindings, torch, torch.ops.aten)
    found: Callable[..., Any] = next(getattr(home, name) for home in homes if hasattr(home, name))
    return found


class SpareKey:
    """A dispatch key above all that PyTorch uses, which operators without a kernel for it skip.

    A thread reaches its kernels only between `switch(True)` and `switch(False)`.
    """

    _NAME = "TESTING_ONLY_GenericMode"

    def __init__(self, kernels: dict[str, Callable[..., Any]]) -> None:
        self.is_on: Callable[[], bool] = lambda: False
        self.switch: Callable[[bool], None] = lambda _: None
        parse, is_included, include, higher_order, skipped_by_later_ones = _dispatcher
        if None in _dispatcher or (key := parse(self._NAME)) is None:
            return
        library: Any = torch.library.Library
        self._libraries = every, aten = library("_", "IMPL"), library("aten", "IMPL")
        every.fallback(torch.library.fallthrough_kernel, self._NAME)
        skipped_by_later_ones.append(key)  # `torch.cond` and its like dispatch by themselves
        for higher in higher_order.values():
            higher.fallthrough(key)
        for name, kernel in kernels.items():
            aten.impl(name, kernel, self._NAME)
        self.is_on = functools.partial(is_included, key)
        self.switch = functools.partial(include, key)
