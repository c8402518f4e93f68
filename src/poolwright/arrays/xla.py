"""JAX arrays on NVIDIA GPUs.

JAX shows its stream and its allocator only to a foreign function, which XLA calls when the
operands are on their way. The structures here are the first fields of those in XLA's `c_api.h`.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from poolwright.arrays.adapter import View
from poolwright.arrays.dlpack import JaxAdapter
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import dense_strides, same_strides
from poolwright.devices import DeviceArray, cuda
from poolwright.devices.accelerator import out_of_memory

_TARGET = "poolwright_launch"
_METADATA_EXTENSION = 1
_INTERNAL_ERROR = 13


def _structure(**fields: Any) -> Any:
    head = [("size", c_size_t), ("extension", c_void_p)]
    return type("Structure", (ctypes.Structure,), {"_fields_": [*head, *fields.items()]})


_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)
_Version = _structure(major=c_int, minor=c_int)
_Api = _structure(
    version=_Version, internal=c_void_p, new_error=_Function, others=c_void_p * 3, stream=_Function
)
_Buffer = _structure(dtype=c_int, data=c_void_p)
_Buffers = _structure(count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
# A scalar attribute is two words: its type, and the address of its value.
_Scalars = POINTER(POINTER(POINTER(c_int64)))
_Attributes = _structure(count=c_int64, kinds=c_void_p, names=c_void_p, items=_Scalars)
_Frame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)
_StreamRequest = _structure(context=c_void_p, stream=c_void_p)
_ErrorRequest = _structure(message=c_char_p, code=c_int)

# Kept for good, since XLA calls by number and at a time of its own.
_numbers: dict[Hashable, int] = {}
_launchers: dict[int, Callable[..., None]] = {}
_counter = itertools.count()


@dataclass(eq=False)
class Slot:
    """Holds an array; that of a result, only once the call has been made."""

    array: Any = None
    is_index: bool = False


class XlaAdapter(JaxAdapter):
    """Arrays that are not on one NVIDIA GPU go through host memory."""

    def view(self, array: Any, name: str) -> View:
        device = _gpu_of(array)
        return super().view(array, name) if device is None else _view(array, device, Slot(array))

    def empty(self, spec: TensorSpec, like: Any) -> tuple[Any, View]:
        if (device := _gpu_of(like)) is None:
            return super().empty(spec, like)
        if not same_strides(spec.shape, dense_strides(spec.shape, 1), spec.element_strides):
            raise ValidationError(f"no JAX array has the result's strides {spec.strides}")
        # No kernel will run to make an empty result.
        slot = Slot(None if spec.size else jax.device_put(np.empty(spec.shape, spec.dtype), device))
        return slot, _view(spec, device, slot)

    def finish(self, result: Any, like: Any) -> Any:
        if not isinstance(result, Slot):
            return super().finish(result, like)
        array = result.array
        narrow = jax.dtypes.canonicalize_dtype(array.dtype)
        if narrow == array.dtype:
            return array
        if not result.is_index or like.size >= 2**31:
            return super().finish(np.asarray(array), like)  # it checks that nothing is cut off
        with jax.enable_x64(True):
            return array.astype(narrow)


class XlaStream:
    """Takes the place of a `Stream`, and makes the foreign call."""

    def run(self, executable: cuda.Executable, arrays: Sequence[Any]) -> None:
        inputs, outputs = arrays[: len(executable.inputs)], arrays[len(executable.inputs) :]
        if any(isinstance(a, DeviceArray) and not isinstance(a.memory, Slot) for a in arrays):
            raise ValidationError("JAX arrays cannot be mixed with those of another library")
        key = (executable.device.name, *executable.stages)
        number = _numbers.setdefault(key, next(_counter))
        _launchers.setdefault(number, executable.launch_raw)
        operands = [_operand(array) for array in inputs]
        forms = [(array.shape, array.dtype) for array in outputs]
        forms += [((executable.workspace_bytes,), np.uint8)] * bool(executable.workspace_bytes)
        try:
            with jax.enable_x64(True):
                results = _call(number, tuple(forms))(*operands)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise out_of_memory(error) from error
            raise DeviceError(f"XLA could not run poolwright's kernel: {error}") from error
        for position, (array, result) in enumerate(zip(outputs, results, strict=False)):
            if isinstance(array, np.ndarray):
                np.copyto(array, result)
            else:
                array.memory.array, array.memory.is_index = result, position > 0


def _gpu_of(array: Any) -> Any:
    if isinstance(array, jax.core.Tracer):
        return None
    device, *others = array.devices()
    return device if not others and "cuda" in device.client.platform_version.lower() else None


def _view(form: Any, device: Any, slot: Slot) -> DeviceArray:
    """Of an array, or of the spec of a result. XLA hands over only dense row-major arrays."""
    dtype = np.dtype(form.dtype)
    strides = dense_strides(form.shape, dtype.itemsize)
    name = f"cuda:{device.local_hardware_id}"
    return DeviceArray(dtype, tuple(form.shape), strides, name, 0, slot, XlaStream())


def _operand(array: Any) -> Any:
    if isinstance(array, DeviceArray):
        return array.memory.array
    # The kernel follows the host array's strides, so its cells go in the order of its memory.
    return array.ravel("K")


@functools.cache
def _call(number: int, forms: tuple[Any, ...]) -> Any:
    _register()
    results = [jax.ShapeDtypeStruct(*form) for form in forms]  # type: ignore[no-untyped-call]
    call = jax.ffi.ffi_call(_TARGET, results)
    return jax.jit(functools.partial(call, number=np.int64(number)))


@functools.cache
def _register() -> None:
    capsule = jax.ffi.pycapsule(_HANDLER)  # type: ignore[no-untyped-call]
    jax.ffi.register_ffi_target(_TARGET, capsule, platform="CUDA")


def _handle(address: int) -> int | None:
    frame = _Frame.from_address(address)
    if frame.extension:  # its size, kind, next extension and content
        _, kind, _, content = (c_int64 * 4).from_address(frame.extension)
        if c_int(kind).value == _METADATA_EXTENSION:
            version = _Version.from_address(content + ctypes.sizeof(c_size_t))
            version.major, version.minor = 0, frame.api[0].version.minor
            return None
    api = frame.api[0]
    try:
        request = _StreamRequest(ctypes.sizeof(_StreamRequest), None, frame.context)
        if failure := api.stream(ctypes.addressof(request)):
            return int(failure)
        lists = (frame.operands, frame.results)
        addresses = [each.items[i][0].data or 0 for each in lists for i in range(each.count)]
        _launchers[frame.attributes.items[0][1][0]](request.stream or 0, *addresses)
    except Exception as error:  # XLA must hear of it, since nothing can be raised through C
        message = str(error).encode()
        report = _ErrorRequest(ctypes.sizeof(_ErrorRequest), None, message, _INTERNAL_ERROR)
        return int(api.new_error(ctypes.addressof(report)))
    return None


_HANDLER = _Function(_handle)
