"""PyOpenCL arrays: work goes on the array's queue, and memory comes from its allocator."""

from typing import Any

import pyopencl.array

from poolwright.arrays.adapter import Adapter, View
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
        with opencl.reported(f"allocating {spec.nbytes} bytes"):
            array = pyopencl.array.Array(
                like.queue, spec.shape, spec.dtype, allocator=like.allocator, strides=spec.strides
            )
        return array, self.view(array, "the result")
