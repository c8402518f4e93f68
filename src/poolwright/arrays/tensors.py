"""PyTorch tensors. This module is imported only once one has been seen."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from poolwright.arrays import cuda_tensors, storages
from poolwright.arrays.adapter import Adapter, Signature, View, no_room
from poolwright.arrays.torch_internals import (
    dual_level,
    empty_on_host,
    is_jit_tracing,
    is_profiling,
    is_transformed,
    is_transforming,
    is_zero_tensor,
    library,
    may_have_modes,
    profiled,
)
from poolwright.core.dtypes import DType, as_dtype
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import byte_bounds
from poolwright.devices import cpu, cuda
from poolwright.runtime.calls import FLATTENERS
from poolwright.runtime.records import STATE
from poolwright.runtime.threads import use_openmp

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_LARGE_BYTES = 1 << 20
_FORKED_WITHOUT_EXEC = 0x40  # one of Linux's flags for a process

_unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual
_has_function_mode = torch.overrides.has_torch_function_unary

FLATTENERS.update({torch.Size: tuple, torch.dtype: id, torch.device: str})


def _is_forked() -> bool:
    """In a child of `fork`, GNU OpenMP would wait for ever for its parent's threads."""
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


if library is not None and not _is_forked():
    use_openmp(library)


@functools.cache
def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def form_of(spec: TensorSpec) -> cuda_tensors.Form:
    return spec.shape, spec.element_strides, torch_dtype(spec.dtype)


def wants_derivatives(tensor: torch.Tensor) -> bool:
    """Whether reading the bare cells would drop a gradient or a tangent."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return dual_level() >= 0 and _unpack_dual(tensor).tangent is not None


def has_plain_memory(tensor: torch.Tensor) -> bool:
    """False for sparse, nested, fake and transformed tensors, which no pointer describes."""
    return (
        tensor.layout is torch.strided
        and not tensor.is_nested
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not is_transformed(tensor)
        and not is_zero_tensor(tensor)
    )


def is_watched(tensor: torch.Tensor) -> bool:
    """Whether a tracer or a mode may be watching operators, and would miss a bare kernel."""
    return may_have_modes() or is_jit_tracing() or (_has_function_mode(tensor) and _is_traced())


def is_bare(tensor: torch.Tensor) -> bool:
    """Whether it has cells that a kernel may read, with nothing in PyTorch looking on."""
    if type(tensor) is not torch.Tensor or is_transforming() or is_watched(tensor):
        return False
    is_near = tensor.is_cpu or tensor.is_cuda
    return is_near and has_plain_memory(tensor) and bool(tensor.data_ptr())


def _is_traced() -> bool:
    """Whether a graph is being recorded, in which a bare kernel's result would be a constant."""
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")  # it is slow to import
    return is_jit_tracing() or (tracer is not None and tracer.get_proxy_mode() is not None)


def signature(tensor: torch.Tensor) -> Signature:
    """All that a launch relies on. RuntimeError is for one that is sparse, nested or transformed.

    The size of the storage is there because its owner may shrink it.
    """
    return (
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
        tensor.untyped_storage().nbytes(),
        tensor.is_cpu or (tensor.get_device() if tensor.is_cuda else tensor.device),
        tensor.is_neg() or is_zero_tensor(tensor),
    )


def require_storage(tensor: torch.Tensor, name: str) -> None:
    reach = byte_bounds(tensor.shape, tensor.stride(), 1)[1] + int(tensor.storage_offset())
    if tensor.numel() and reach * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise ValidationError(f"the storage of {name} was freed or shrunk; restore it first")


def host_allocator(spec: TensorSpec) -> Callable[[], torch.Tensor]:
    """A quick way to new dense tensors."""
    shape, strides, dtype = form_of(spec)
    if (nbytes := spec.nbytes) < _LARGE_BYTES:
        return functools.partial(empty_on_host, shape, strides, dtype)

    def allocate_large() -> torch.Tensor:
        try:
            storage = storages.take(nbytes)
        except RuntimeError as error:
            raise no_room(spec) from error
        return empty_on_host((0,), (1,), dtype).set_(storage, 0, shape, strides)

    return allocate_large


def team() -> int:
    """For a launch: PyTorch's threads if it has as many as we are to use, and otherwise ours."""
    threads: int = STATE.threads
    return -threads if threads <= torch.get_num_threads() else 0


class _Memory:
    """Shows NumPy a tensor's cells. `Tensor.numpy` would forbid resizing its storage for good."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        itemsize = tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"V{itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * itemsize for stride in tensor.stride()]),
        }


class TorchAdapter(Adapter):
    def tracks(self, array: torch.Tensor) -> bool:
        is_wrapped = is_transforming() or is_transformed(array)
        return is_wrapped or wants_derivatives(array) or is_watched(array)

    def view(self, array: torch.Tensor, name: str) -> View:
        if wants_derivatives(array):
            raise ValidationError(
                f"{name} requires gradients, which this call cannot give; use poolwright.torch, "
                f"or pass {name}.detach()"
            )
        if _is_traced():
            raise ValidationError(
                f"{name} is being traced, and the graph would keep this call's result as a "
                "constant; make the call outside the trace, or use poolwright.torch"
            )
        if not has_plain_memory(array) or not (array.is_cpu or array.is_cuda):
            raise ValidationError(
                f"{name} is not a plain dense tensor on the CPU or a CUDA device; convert it, "
                "or use poolwright.torch under torch.compile and torch.func"
            )
        if array.is_cuda and torch.version.hip:  # to PyTorch, ROCm is a kind of CUDA
            raise DeviceError(
                f"{name} is on an AMD GPU (ROCm), and poolwright reads tensors only on the CPU "
                f"and on NVIDIA GPUs; pass {name}.cpu(), or use PyTorch's own operator"
            )
        dtype = as_dtype(array.dtype, f"{name}.dtype")
        require_storage(array, name)
        if array.is_cuda:
            return cuda_tensors.view(array.resolve_neg(), dtype)
        if not array.numel():
            return np.empty(array.shape, dtype)
        return np.asarray(_Memory(array.resolve_neg())).view(dtype)

    def writeable_view(self, array: torch.Tensor) -> View:
        if array.is_neg():
            raise ValidationError("out is a lazily negated view; pass a plain tensor")
        return self.view(array, "out")

    def wrote(self, array: torch.Tensor) -> None:
        # Autograd must notice if it saved these cells for a backward pass.
        torch.autograd.graph.increment_version(array)

    def empty(self, spec: TensorSpec, like: torch.Tensor) -> tuple[Any, View]:
        if min(spec.strides, default=0) < 0 or not spec.has_element_strides:
            raise ValidationError(f"no tensor has the result's strides {spec.strides}; pass out=")
        tensor = cuda_tensors.empty(like, form_of(spec)) if like.is_cuda else host_allocator(spec)()
        return tensor, self.view(tensor, "the result")

    def labelled(self, operator: Any, run: Callable[..., Any]) -> Callable[..., Any]:
        label = f"poolwright::{operator.label}"

        def run_labelled(*arguments: Any) -> Any:
            if not is_profiling():
                return run(*arguments)
            with profiled(label):
                return run(*arguments)

        return run_labelled

    def signature(self, array: torch.Tensor) -> Signature | None:
        if type(array) not in _PLAIN_TYPES or is_transforming() or is_watched(array):
            return None
        if (array.requires_grad or dual_level() >= 0) and wants_derivatives(array):
            return None
        try:
            found = signature(array)
        except RuntimeError:
            return None
        return None if found[-1] else found  # its memory does not hold its values

    def shortcut(
        self, executable: Any, outputs: Sequence[TensorSpec], like: torch.Tensor
    ) -> Callable[[Any], Any] | None:
        if isinstance(executable, cuda.Executable) and like.is_cuda:
            return cuda_tensors.shortcut(executable, list(map(form_of, outputs)), like)
        if not isinstance(executable, cpu.Executable):
            return None
        launch, allocators = executable.launch_raw, list(map(host_allocator, outputs))
        allocate = allocators[0]

        def run_for_one(tensor: torch.Tensor) -> torch.Tensor:
            result = allocate()
            launch(team(), tensor.data_ptr(), result.data_ptr())
            return result

        def run(tensor: torch.Tensor) -> Any:
            results = tuple([allocate() for allocate in allocators])
            launch(team(), tensor.data_ptr(), *map(torch.Tensor.data_ptr, results))
            return results

        return run_for_one if len(outputs) == 1 else run
