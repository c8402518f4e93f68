"""PyTorch tensors. This module is imported only once one has been seen."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from poolwright.arrays import cuda_tensors, storages
from poolwright.arrays.adapter import Adapter, View, no_room
from poolwright.core.dtypes import DType, as_dtype
from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import byte_bounds
from poolwright.devices import cpu, cuda
from poolwright.runtime.threads import get_num_threads, use_openmp

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_LARGE_BYTES = 1 << 20
_MOST_SEEN, MOST_ALIKE = 1024, 32
_FORKED_WITHOUT_EXEC = 0x40  # one of Linux's flags for a process

_unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor
# What compiled graphs allocate with: `torch.empty_strided` without its parser and dispatcher.
_empty_on_host: Callable[..., torch.Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


def _is_forked() -> bool:
    """In a child of `fork`, GNU OpenMP would wait for ever for its parent's threads."""
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


if not _is_forked():
    use_openmp(torch._C.__file__)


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
    return forward_ad._current_level >= 0 and _unpack_dual(tensor).tangent is not None


def has_plain_memory(tensor: torch.Tensor) -> bool:
    """False for sparse, nested, fake and transformed tensors, which no pointer describes."""
    return (
        tensor.layout is torch.strided
        and not tensor.is_nested
        and not tensor._is_zerotensor()
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not _is_transformed(tensor)
    )


def checker(*tensors: torch.Tensor) -> Callable[..., bool]:
    """Tells, in C++, whether others have the same class, type, device, shape, strides and flags.

    It aborts the process if it is given a nested tensor.
    """
    guards = torch._C._dynamo.guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    return guards.check


def require_storage(tensor: torch.Tensor, name: str) -> None:
    reach = byte_bounds(tensor.shape, tensor.stride(), 1)[1] + int(tensor.storage_offset())
    if tensor.numel() and reach * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise ValidationError(f"the storage of {name} was freed or shrunk; restore it first")


def host_allocator(spec: TensorSpec) -> Callable[[], torch.Tensor]:
    """A quick way to new dense tensors."""
    shape, strides, dtype = form_of(spec)
    if (nbytes := spec.nbytes) < _LARGE_BYTES:
        return functools.partial(_empty_on_host, shape, strides, dtype)

    def allocate_large() -> torch.Tensor:
        try:
            storage = storages.take(nbytes)
        except RuntimeError as error:
            raise no_room(spec) from error
        return _empty_on_host((0,), (1,), dtype).set_(storage, 0, shape, strides)

    return allocate_large


def _team() -> int:
    """For a launch: PyTorch's threads if it has as many as we are to use, and otherwise ours."""
    threads = get_num_threads()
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
    def __init__(self) -> None:
        # A tensor's signature is its checker. They are filed by the size of its storage.
        self._seen: dict[int, tuple[Callable[..., bool], ...]] = {}

    def tracks(self, array: torch.Tensor) -> bool:
        return wants_derivatives(array) or _is_transformed(array)

    def view(self, array: torch.Tensor, name: str) -> View:
        if wants_derivatives(array):
            raise ValidationError(
                f"{name} requires gradients, which this call cannot give; use poolwright.torch, "
                f"or pass {name}.detach()"
            )
        if not has_plain_memory(array) or not (array.is_cpu or array.is_cuda):
            raise ValidationError(
                f"{name} is not a plain dense tensor on the CPU or a CUDA device; convert it, "
                "or use poolwright.torch under torch.compile and torch.func"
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

    def signature(self, array: torch.Tensor) -> Hashable | None:
        if (array.requires_grad or forward_ad._current_level >= 0) and wants_derivatives(array):
            return None
        if type(array) not in _PLAIN_TYPES or array.is_nested:
            return None
        try:
            size = array.untyped_storage().nbytes()
        except RuntimeError:  # it is sparse, or transformed
            return None
        for fits in self._seen.get(size, ()):
            if fits(array):
                return fits
        if array.is_neg() or not has_plain_memory(array):
            return None
        if len(self._seen) > _MOST_SEEN:
            self._seen.clear()
        fits = checker(array)
        self._seen[size] = (fits, *self._seen.get(size, ())[:MOST_ALIKE])
        return fits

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
            launch(_team(), tensor.data_ptr(), result.data_ptr())
            return result

        def run(tensor: torch.Tensor) -> Any:
            results = tuple([allocate() for allocate in allocators])
            launch(_team(), tensor.data_ptr(), *map(torch.Tensor.data_ptr, results))
            return results

        return run_for_one if len(outputs) == 1 else run
