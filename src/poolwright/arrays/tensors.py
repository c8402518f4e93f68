"""PyTorch tensors. This module is imported only once one has been seen."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from poolwright.arrays.adapter import Adapter, View, no_room
from poolwright.core.dtypes import DType, as_dtype
from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import byte_bounds
from poolwright.devices import cpu

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

_unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor


@functools.cache
def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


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
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not _is_transformed(tensor)
    )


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
    def view(self, array: torch.Tensor, name: str) -> View:
        if wants_derivatives(array):
            raise ValidationError(
                f"{name} requires gradients, which this call cannot give; use poolwright.torch, "
                f"or pass {name}.detach()"
            )
        if not has_plain_memory(array) or not array.is_cpu:
            raise ValidationError(
                f"{name} is not a plain dense tensor on the CPU or a CUDA device; convert it, "
                "or use poolwright.torch under torch.compile and torch.func"
            )
        dtype = as_dtype(array.dtype, f"{name}.dtype")
        if not array.numel():
            return np.empty(array.shape, dtype)
        reach = byte_bounds(array.shape, array.stride(), 1)[1] + int(array.storage_offset())
        if reach * dtype.itemsize > array.untyped_storage().nbytes():
            raise ValidationError(f"the storage of {name} was freed or shrunk; restore it first")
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
        dtype = torch_dtype(spec.dtype)
        try:
            tensor = torch.empty_strided(
                spec.shape, spec.element_strides, dtype=dtype, device=like.device
            )
        except RuntimeError as error:
            raise no_room(spec) from error
        return tensor, self.view(tensor, "the result")

    def signature(self, array: torch.Tensor) -> Hashable | None:
        if type(array) not in _PLAIN_TYPES or wants_derivatives(array) or array.is_neg():
            return None
        if not has_plain_memory(array):
            return None
        freed = not array.untyped_storage().nbytes()
        return array.shape, array.stride(), array.dtype, array.device, freed

    def shortcut(
        self, executable: Any, outputs: Sequence[TensorSpec], like: torch.Tensor
    ) -> Callable[[Any], Any] | None:
        if not isinstance(executable, cpu.Executable):
            return None
        forms = [(spec.shape, spec.element_strides, torch_dtype(spec.dtype)) for spec in outputs]
        launch, device = executable.launch_raw, like.device
        first_shape, first_strides, first_dtype = forms[0]

        def run_alike(tensor: torch.Tensor) -> torch.Tensor:
            result = tensor.new_empty_strided(first_shape, first_strides)
            launch(0, tensor.data_ptr(), result.data_ptr())
            return result

        def run(tensor: torch.Tensor) -> Any:
            results, addresses = [], []
            for shape, strides, dtype in forms:
                result = torch.empty_strided(shape, strides, dtype=dtype, device=device)
                results.append(result)
                addresses.append(result.data_ptr())
            launch(0, tensor.data_ptr(), *addresses)
            return results[0] if len(results) == 1 else tuple(results)

        return run_alike if len(forms) == 1 and first_dtype is like.dtype else run
