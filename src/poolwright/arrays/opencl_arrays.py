"""PyOpenCL arrays: work goes on the array's queue, and memory comes from its allocator."""

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl.array

from poolwright.arrays.adapter import Adapter, Signature, View
from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.devices import DeviceArray, opencl


class OpenClAdapter(Adapter):
    def view(self, array: Any, name: str) -> View:
        if array.queue is None:
            raise ValidationError(f"{name} has no command queue; pass {name}.with_queue(queue)")
        form = array.dtype, array.shape, array.strides
        device, queue = opencl.name_of(array.queue.device), opencl.Queue(array.queue, array)
        return DeviceArray(*form, device, int(array.offset), array.base_data, queue)

    def writeable_view(self, array: Any) -> View:
        return self.view(array, "out")

    def empty(self, spec: TensorSpec, like: Any) -> tuple[Any, View]:
        if spec.size and spec.byte_bounds != (0, spec.nbytes):
            raise ValidationError(f"PyOpenCL cannot allocate the strides {spec.strides}; pass out=")
        with opencl.reported("allocating the result"):
            array = _array(spec, like.queue, like.allocator)
        return array, self.view(array, "the result")

    def signature(self, array: Any) -> Signature | None:
        if array.queue is None:
            return None
        # The shortcut keeps the context alive, so its address stays its own.
        place = array.context.int_ptr, array.queue.device.int_ptr
        return "opencl", array.shape, array.strides, array.dtype, place

    def shortcut(
        self, executable: Any, outputs: Sequence[TensorSpec], like: Any
    ) -> Callable[[Any], Any] | None:
        # It is far quicker to make an array like another. These have no memory.
        models = [_array(spec, like.context, lambda size: None) for spec in outputs]
        for model in models:
            model.allocator = None

        def run(array: Any) -> Any:
            with opencl.reported("allocating the result"):
                results = [
                    pyopencl.array.empty_like(m, array.queue, array.allocator) for m in models
                ]
            executable.run(*[self.view(each, "x") for each in (array, *results)])
            return results[0] if len(results) == 1 else tuple(results)

        return run


def _array(spec: TensorSpec, owner: Any, allocator: Any) -> Any:
    return pyopencl.array.Array(
        owner, spec.shape, spec.dtype, allocator=allocator, strides=spec.strides
    )
