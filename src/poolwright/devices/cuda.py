"""NVIDIA GPUs, through the driver alone: it compiles the PTX that LLVM prints."""

import functools
import struct
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import CFUNCTYPE, Structure, addressof, byref, c_int, c_int64, c_uint, c_void_p
from typing import Any, cast

from poolwright.codegen.program import Code, GpuStage, Program
from poolwright.core.errors import DeviceError
from poolwright.core.lazy import cached_property
from poolwright.core.spec import TensorSpec
from poolwright.devices import accelerator, find_device
from poolwright.devices.accelerator import ALIGNMENT, Accelerator, Block, Bytes, Stream, launches
from poolwright.runtime import llvm
from poolwright.runtime.cache import cached_bytes
from poolwright.runtime.targets import ptx_target

# PTX for one of these runs on every later GPU.
_ARCHITECTURES = (90, 80, 70, 60, 50)
_PER_THREAD_STREAM = 2
_OLDEST_DRIVER = 12000
_MOST_BUFFERS = 8
_PACKERS = [struct.Struct(f"{count}Q").pack_into for count in range(_MOST_BUFFERS + 1)]

_MENDS = {
    "CUDA_ERROR_OUT_OF_MEMORY": accelerator.OUT_OF_MEMORY,
    "CUDA_ERROR_NO_DEVICE": "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_NOT_INITIALIZED": "if this process was forked, start it with 'spawn' instead",
}


# Takes a stream, and the addresses of the buffers.
Launcher = Callable[[int, Sequence[int]], None]


class _LaunchConfig(Structure):
    _fields_ = (
        *((name, c_uint) for name in ("groups", "rows", "layers", "threads", "y", "z", "local")),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class CudaStream(Stream):
    """The stream with this `handle`. `allocator(size)` is that of the caller's library."""

    def __init__(self, device: "Cuda", handle: int, allocator: Callable[[int], Block]) -> None:
        self.device, self.handle, self._allocator = device, handle, allocator

    def allocate(self, size: int) -> Block:
        return self._allocator(size)

    def write(self, block: Block, data: Bytes) -> None:
        with self.device.current():
            if self._is_captured():
                raise DeviceError(
                    "this call copies from the host, which a CUDA graph cannot replay; "
                    "make it outside the capture"
                )
            # The driver has read pageable memory by the time that this returns.
            _call("cuMemcpyHtoDAsync", block.address, data.ctypes.data, data.size, self.handle)

    def read(self, block: Block, data: Bytes) -> None:
        with self.device.current():
            # Of a caller's stream only an error flag is read, and a graph has no way to raise.
            if not self._is_captured():
                _call("cuMemcpyDtoHAsync", data.ctypes.data, block.address, data.size, self.handle)
                _call("cuStreamSynchronize", self.handle)

    def clear(self, block: Block, size: int) -> None:
        with self.device.current():
            _call("cuMemsetD8Async", block.address, 0, size, self.handle)

    def launch(self, stage: GpuStage, blocks: Sequence[Block]) -> None:
        _launcher(self.device, stage)(self.handle, [block.address for block in blocks])

    def launch_all(self, executable: accelerator.Executable, blocks: Sequence[Block]) -> None:
        cast(Executable, executable).launch_raw(self.handle, *[block.address for block in blocks])

    def finish(self) -> None:
        with self.device.current():
            _call("cuStreamSynchronize", self.handle)

    def _is_captured(self) -> bool:
        return bool(int(_call("cuStreamIsCapturing", self.handle)))


class Executable(accelerator.Executable):
    device: "Cuda"

    def use(self, stages: Sequence[GpuStage]) -> None:
        super().use(stages)
        self._launchers = [_launcher(self.device, stage) for stage in stages]

    def launch_raw(self, stream: int, *addresses: int) -> None:
        """Queues the work, unchecked: an address for each array, then that of any workspace."""
        launchers = self._launchers
        for address in addresses:
            if address % ALIGNMENT:
                launchers = self._unaligned_launchers
        for launch in launchers:
            launch(stream, addresses)

    @cached_property
    def _unaligned_launchers(self) -> list[Launcher]:
        return [_launcher(self.device, stage) for stage in self.unaligned_stages]


class Cuda(Accelerator):
    def __init__(self, index: int) -> None:
        handle, attribute = _call("cuDeviceGet", index), _driver().CUdevice_attribute
        major, minor = (
            _call("cuDeviceGetAttribute", getattr(attribute, name), handle)
            for name in (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_M{end}OR" for end in ("AJ", "IN"))
        )
        self.name = f"cuda:{index}"
        self.model = _call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        self.driver = "CUDA {}.{}".format(*divmod(_call("cuDriverGetVersion") // 10, 100))
        if _call("cuDriverGetVersion") < _OLDEST_DRIVER:
            raise DeviceError(f"NVIDIA's driver is for {self.driver}; update it to 12.0 or later")
        if major < 5:
            raise DeviceError(f"{self.model} is older than Maxwell; try device='opencl'")
        architecture = next(number for number in _ARCHITECTURES if number <= 10 * major + minor)
        self.target = ptx_target(f"sm_{architecture}")
        # The one that PyTorch, CuPy and JAX use too.
        self.context = _call("cuDevicePrimaryCtxRetain", handle)
        # Never unloaded, since a CUDA graph may hold on to any of them.
        self._functions: dict[str, Any] = {}

    def load(
        self, program: Program, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> Executable:
        return Executable(self, program, inputs, outputs)

    def stream(self) -> CudaStream:
        return CudaStream(self, _PER_THREAD_STREAM, self._allocate)

    def source(self, stage: GpuStage) -> str:
        return self._ptx(stage.code).decode()

    def prepare(self, stage: GpuStage) -> Any:
        if (function := self._functions.get(stage.code.key)) is None:
            with self.current():
                module = _call("cuModuleLoadData", self._ptx(stage.code) + b"\0")
                function = _call("cuModuleGetFunction", module, b"kernel_main")
            self._functions[stage.code.key] = function
        return function

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the calling thread's GPU for a while."""
        _call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            _driver().cuCtxPopCurrent()

    def _ptx(self, code: Code) -> bytes:
        return cached_bytes(code.key, lambda: llvm.assembly(code.text(), self.target).encode())

    def _allocate(self, size: int) -> Block:
        with self.current():
            address = int(_call("cuMemAlloc", size))
        owner = _Owner()
        weakref.finalize(owner, self._free, address).atexit = False
        return Block(address, owner)

    def _free(self, address: int) -> None:
        with self.current():
            _driver().cuMemFree(address)  # it waits for queued work


class _Owner:
    """Memory is freed along with this."""


def open_device(index: int) -> Cuda:
    if index >= (count := _count()):
        raise DeviceError(f"there is no device 'cuda:{index}'; use 'cuda:0' to 'cuda:{count - 1}'")
    return Cuda(index)


@functools.cache
def numbered(index: int) -> Cuda:
    return cast(Cuda, find_device(f"cuda:{index}"))


def device_count() -> int:
    try:
        return _count()
    except DeviceError:
        return 0


def _count() -> int:
    try:
        _call("cuInit", 0)
    except DeviceError:
        raise
    except (RuntimeError, OSError) as error:
        raise DeviceError(
            "NVIDIA's driver was not found; install it, and check that `nvidia-smi` lists a GPU"
        ) from error
    return int(_call("cuDeviceGetCount"))


@functools.lru_cache(maxsize=256)
def _launcher(device: Cuda, stage: GpuStage) -> Launcher:
    """This is much of a small call's time, so it goes round the bindings' conversions."""
    function, parts = c_void_p(int(device.prepare(stage))), list(launches(stage))
    launch_kernel, get_context = _entry("cuLaunchKernelEx"), _entry("cuCtxGetCurrent")
    push_context, pop_context = _entry("cuCtxPushCurrent"), _entry("cuCtxPopCurrent")
    context, first = int(device.context), 1 + len(stage.parameters)
    count = first + _MOST_BUFFERS
    idle: list[tuple[Any, ...]] = []  # threads that launch at once each need arguments of their own

    def arguments() -> tuple[Any, ...]:
        values = (c_int64 * count)(0, *stage.parameters)
        table = (c_void_p * count)(*range(addressof(values), addressof(values) + 8 * count, 8))
        shape, current = _LaunchConfig(0, 1, 1, stage.threads, 1, 1), c_void_p()
        return values, table, shape, byref(shape), current, byref(current)

    def launch(stream: int, addresses: Sequence[int]) -> None:
        try:
            taken = idle.pop()
        except IndexError:
            taken = arguments()
        values, table, shape, to_shape, current, to_current = taken
        _PACKERS[len(addresses)](values, 8 * first, *addresses)
        shape.stream = stream
        # Autograd's threads have no context, and the caller's may be another GPU's.
        is_foreign = get_context(to_current) or current.value != context
        if is_foreign and (status := push_context(c_void_p(context))):
            raise _failure("cuCtxPushCurrent", _driver().CUresult(status))
        try:
            for values[0], shape.groups in parts:
                if status := launch_kernel(to_shape, function, table, None):
                    raise _failure("cuLaunchKernelEx", _driver().CUresult(status))
        finally:
            if is_foreign:
                pop_context(to_current)
        idle.append(taken)

    return launch


@functools.cache
def _entry(name: str) -> Any:
    """A function of the driver, whose arguments nothing checks or converts."""
    return CFUNCTYPE(c_int)(address_of(name))


def address_of(name: str) -> int:
    return int(_call("cuGetProcAddress", name.encode(), _OLDEST_DRIVER, 0))


@functools.cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError(
            f"CUDA needs cuda-bindings ({error}); in a clone, run: pip install '.[cuda]', "
            "or '.[cuda12]' if the driver is older than 580"
        ) from error
    return driver


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_driver(), name)(*arguments)
    if status:
        raise _failure(name, status)
    return results[0] if results else None


def _failure(call: str, status: Any) -> DeviceError:
    mend = "update NVIDIA's driver and restart the process, and please report this if it persists"
    return DeviceError(f"CUDA's {call} failed with {status.name}: {_MENDS.get(status.name, mend)}")
