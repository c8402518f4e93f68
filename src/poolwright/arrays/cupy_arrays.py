"""CuPy arrays: work goes on CuPy's current stream, and memory comes from its allocator."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cupy

from poolwright.arrays.adapter import Adapter, Signature, View
from poolwright.core.spec import TensorSpec
from poolwright.devices import DeviceArray, cuda
from poolwright.devices.accelerator import Block, out_of_memory


class CupyAdapter(Adapter):
    def view(self, array: Any, name: str) -> View:
        index = _index(array)
        handle = cupy.cuda.get_current_stream(index).ptr
        stream = cuda.CudaStream(cuda.numbered(index), handle, functools.partial(_allocate, index))
        form = array.dtype, array.shape, array.strides
        return DeviceArray(*form, stream.device.name, array.data.ptr, stream=stream)

    def writeable_view(self, array: Any) -> View:
        return self.view(array, "out")

    def empty(self, spec: TensorSpec, like: Any) -> tuple[Any, View]:
        array = _empty(_index(like), spec, *spec.byte_bounds)
        return array, self.view(array, "the result")

    def signature(self, array: Any) -> Signature | None:
        data = array.data
        return "cupy", array.shape, array.strides, array.dtype, data.device_id, data.ptr % 8

    def shortcut(
        self, executable: Any, outputs: Sequence[TensorSpec], like: Any
    ) -> Callable[[Any], Any] | None:
        if not isinstance(executable, cuda.Executable) or executable.workspace_bytes:
            return None
        index, forms = _index(like), [(spec, *spec.byte_bounds) for spec in outputs]
        launch, current_stream = executable.launch_raw, cupy.cuda.get_current_stream

        def run_for_one(array: Any) -> Any:
            result = _empty(index, *forms[0])
            launch(current_stream(index).ptr, array.data.ptr, result.data.ptr)
            return result

        def run(array: Any) -> Any:
            results = tuple([_empty(index, *form) for form in forms])
            launch(current_stream(index).ptr, array.data.ptr, *[part.data.ptr for part in results])
            return results

        return run_for_one if len(forms) == 1 else run


def _index(array: Any) -> int:
    return int(array.data.device_id)


def _empty(index: int, spec: TensorSpec, low: int, high: int) -> Any:
    memory = _memory(index, high - low)
    return cupy.ndarray(spec.shape, spec.dtype, memory - low if low else memory, spec.strides)


def _allocate(index: int, size: int) -> Block:
    memory = _memory(index, size)
    return Block(memory.ptr, memory)


def _memory(index: int, size: int) -> Any:
    if cupy.cuda.runtime.getDevice() != index:
        with cupy.cuda.Device(index):
            return _memory(index, size)
    try:
        return cupy.cuda.alloc(size)
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise out_of_memory(error) from error
