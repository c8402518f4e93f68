"""PyTorch tensors on NVIDIA GPUs: work goes on PyTorch's current stream, memory is its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from poolwright.arrays.torch_internals import (
    current_cuda_device,
    current_cuda_stream,
    empty_on_cuda,
)
from poolwright.core.dtypes import DType
from poolwright.devices import DeviceArray, cuda
from poolwright.devices.accelerator import Block, out_of_memory

Form = tuple[Sequence[int], Sequence[int], torch.dtype]  # shape, strides and type


def view(tensor: torch.Tensor, dtype: DType) -> DeviceArray:
    index = tensor.get_device()
    handle = torch.cuda.current_stream(index).cuda_stream
    # The allocator also keeps the tensor alive, in case it is a temporary.
    stream = cuda.CudaStream(cuda.numbered(index), handle, functools.partial(_allocate, tensor))
    strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
    name, address = stream.device.name, tensor.data_ptr()
    return DeviceArray(dtype, tuple(tensor.shape), strides, name, address, stream=stream)


def shortcut(
    executable: cuda.Executable, forms: Sequence[Form], like: torch.Tensor
) -> Callable[[torch.Tensor], Any]:
    """From one tensor to its result, or to a tuple if there are several."""
    if len(forms) > 1 or executable.workspace_bytes:
        run = launcher(executable, forms, like)
        return run if len(forms) > 1 else lambda tensor: run(tensor)[0]
    launch, index = executable.launch_raw, like.get_device()
    allocate, current_stream = _allocator(forms[0], index), current_cuda_stream

    def run_for_one(tensor: torch.Tensor) -> torch.Tensor:
        result = allocate(tensor)
        launch(current_stream(index), tensor.data_ptr(), result.data_ptr())
        return result

    return run_for_one


def launcher(
    executable: cuda.Executable, forms: Sequence[Form], like: torch.Tensor
) -> Callable[..., tuple[torch.Tensor, ...]]:
    """From input tensors, which are not checked, to new results with these `forms`."""
    launch, index, results = executable.launch_raw, like.get_device(), len(forms)
    current_stream, address = current_cuda_stream, torch.Tensor.data_ptr
    if executable.workspace_bytes:
        forms = [*forms, ((executable.workspace_bytes,), (1,), torch.uint8)]
    allocators = [_allocator(form, index) for form in forms]

    def run(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        made = tuple([allocate(tensors[0]) for allocate in allocators])
        launch(current_stream(index), *map(address, tensors + made))
        return made[:results]

    return run


def _allocator(form: Form, index: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """`empty`, but on the current device by the quicker way that compiled graphs take."""
    quick, current_device = empty_on_cuda, current_cuda_device
    shape, strides, dtype = tuple(form[0]), tuple(form[1]), form[2]

    def allocate(like: torch.Tensor) -> Any:
        try:
            return quick(shape, strides, dtype) if current_device() == index else empty(like, form)
        except torch.OutOfMemoryError as error:
            raise out_of_memory(error) from error

    return allocate


def empty(like: torch.Tensor, form: Form) -> torch.Tensor:
    try:
        return like.new_empty_strided(form[0], form[1], dtype=form[2])
    except torch.OutOfMemoryError as error:
        raise out_of_memory(error) from error


def _allocate(like: torch.Tensor, size: int) -> Block:
    tensor = empty(like, ((size,), (1,), torch.uint8))
    return Block(tensor.data_ptr(), tensor)
