"""PyTorch tensors on NVIDIA GPUs: work goes on PyTorch's current stream, memory is its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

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
    shape, strides, dtype = forms[0]
    if len(forms) > 1 or executable.workspace_bytes or dtype is not like.dtype:
        run = launcher(executable, forms, like)
        return run if len(forms) > 1 else lambda tensor: run(tensor)[0]
    launch, index = executable.launch_raw, like.get_device()
    current_stream = torch._C._cuda_getCurrentRawStream

    def run_alike(tensor: torch.Tensor) -> torch.Tensor:
        try:
            result = tensor.new_empty_strided(shape, strides)
        except torch.OutOfMemoryError as error:
            raise out_of_memory(error) from error
        launch(current_stream(index), tensor.data_ptr(), result.data_ptr())
        return result

    return run_alike


def launcher(
    executable: cuda.Executable, forms: Sequence[Form], like: torch.Tensor
) -> Callable[..., tuple[torch.Tensor, ...]]:
    """From input tensors, which are not checked, to new results with these `forms`."""
    launch, index, results = executable.launch_raw, like.get_device(), len(forms)
    current_stream, address = torch._C._cuda_getCurrentRawStream, torch.Tensor.data_ptr
    if executable.workspace_bytes:
        forms = [*forms, ((executable.workspace_bytes,), (1,), torch.uint8)]

    def run(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        made = tuple([empty(tensors[0], form) for form in forms])
        launch(current_stream(index), *map(address, tensors + made))
        return made[:results]

    return run


def empty(like: torch.Tensor, form: Form) -> torch.Tensor:
    try:
        return like.new_empty_strided(form[0], form[1], dtype=form[2])
    except torch.OutOfMemoryError as error:
        raise out_of_memory(error) from error


def _allocate(like: torch.Tensor, size: int) -> Block:
    tensor = empty(like, ((size,), (1,), torch.uint8))
    return Block(tensor.data_ptr(), tensor)
