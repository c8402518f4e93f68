"""JAX arrays. On an NVIDIA GPU, only a foreign call of XLA's sees its stream and its allocator."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend.core
import numpy as np

from poolwright.arrays.adapter import View
from poolwright.arrays.dlpack import JaxAdapter
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import dense_strides, same_strides
from poolwright.devices import DeviceArray, cuda, xla
from poolwright.devices.accelerator import out_of_memory

# The names of the foreign calls. Saved programs hold them.
PLAIN, IN_GRAPHS = "poolwright", "poolwright_in_graphs"

# Kept for good, since XLA asks for one at a time of its own.
_executables: dict[str, cuda.Executable] = {}
xla.LOADERS["loaded"] = lambda name, *_: xla.Loaded(_executables[name])

_CAN_STAGE = jax.__version_info__ >= (0, 10, 2)


@functools.cache
def register() -> None:
    """Tells XLA of the handlers."""

    def capsule(name: str) -> Any:
        return jax.ffi.pycapsule(xla.handler(name))

    jax.ffi.register_ffi_target(PLAIN, capsule("on_host"), "cpu")
    for target, name in ((PLAIN, "on_cuda"), (IN_GRAPHS, "on_cuda_in_graphs")):
        stages = {"initialize": capsule(name), "execute": capsule(name)}
        jax.ffi.register_ffi_target(target, stages, "CUDA")
    jax.ffi.register_ffi_target_as_batch_partitionable(PLAIN)


def name_of(gpu: Any) -> str:
    return f"cuda:{gpu.local_hardware_id}"


@dataclass(eq=False)
class Slot:
    """Holds an array; that of a result, only once the call has been made."""

    array: Any = None
    is_index: bool = False


class XlaAdapter(JaxAdapter):
    """Arrays that are neither tracked nor on one NVIDIA GPU go through host memory."""

    def tracks(self, array: Any) -> bool:
        """Under a transformation any array is, since another operand may be traced."""
        if not _CAN_STAGE or isinstance(array, jax.core.Tracer):
            return bool(_CAN_STAGE)
        device, *others = array.sharding.device_set
        is_staged = bool(others) or jax.extend.core.find_top_trace(()) is not _plain_trace()
        return is_staged and (device.platform == "cpu" or _is_nvidia(device))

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

    def run(self, executable: cuda.Executable, arrays: Sequence[Any], workspace: Any) -> None:
        inputs, outputs = arrays[: len(executable.inputs)], arrays[len(executable.inputs) :]
        given = (array for array in (*arrays, workspace) if isinstance(array, DeviceArray))
        if not all(isinstance(array.memory, Slot) for array in given):
            raise ValidationError("JAX arrays cannot be mixed with those of another library")
        launched = [(s.code.key, s.parameters, s.units, s.threads) for s in executable.stages]
        name = xla.digest(repr((executable.device.name, executable.workspace_bytes, launched)))
        _executables.setdefault(name, executable)
        operands = [_operand(array) for array in inputs]
        forms = [(array.shape, array.dtype) for array in outputs]
        try:
            with jax.enable_x64(True), jax.core.eval_context():
                results = _call(name, tuple(forms))(*operands)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise out_of_memory(error) from error
            raise DeviceError(f"XLA could not run poolwright's kernel: {error}") from error
        for position, (array, result) in enumerate(zip(outputs, results, strict=True)):
            if isinstance(array, np.ndarray):
                np.copyto(array, result)
            else:
                array.memory.array, array.memory.is_index = result, position > 0


@functools.cache
def _plain_trace() -> Any:
    with jax.core.eval_context():
        return jax.extend.core.find_top_trace(())


def _gpu_of(array: Any) -> Any:
    if isinstance(array, jax.core.Tracer):
        return None
    device, *others = array.devices()
    return device if not others and _is_nvidia(device) else None


def _is_nvidia(device: Any) -> bool:
    return "cuda" in device.client.platform_version.lower()


def _view(form: Any, device: Any, slot: Slot) -> DeviceArray:
    """Of an array, or of the spec of a result. XLA hands over only dense row-major arrays."""
    dtype = np.dtype(form.dtype)
    strides = dense_strides(form.shape, dtype.itemsize)
    return DeviceArray(dtype, tuple(form.shape), strides, name_of(device), 0, slot, XlaStream())


def _operand(array: Any) -> Any:
    if isinstance(array, DeviceArray):
        return array.memory.array
    # The kernel follows the host array's strides, so its cells go in the order of its memory.
    return array.ravel("K")


@functools.lru_cache(maxsize=1024)
def _call(name: str, forms: tuple[Any, ...]) -> Any:
    register()
    results = [jax.ShapeDtypeStruct(*form) for form in forms]
    call = jax.ffi.ffi_call(PLAIN, results)
    return jax.jit(functools.partial(call, call=xla.call_text("loaded", name)))
