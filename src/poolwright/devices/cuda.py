"""NVIDIA GPUs, through the driver alone: it compiles the PTX that LLVM prints."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import addressof, c_int64
from typing import Any, cast

from poolwright.codegen.program import Code, GpuStage, Program
from poolwright.core.errors import DeviceError
from poolwright.core.lazy import cached_property
from poolwright.core.spec import TensorSpec
from poolwright.devices import accelerator, find_device
from poolwright.devices.accelerator import ALIGNMENT, Accelerator, Block, Bytes, Stream, launches
from poolwright.runtime import bridge, llvm
from poolwright.runtime.cache import cached_bytes
from poolwright.runtime.records import CUDA_FUNCTIONS, GridRecord, QueueRecord
from poolwright.runtime.targets import ptx_target

# PTX for one of these runs on every later GPU.
_ARCHITECTURES = (90, 80, 70, 60, 50)
_PER_THREAD_STREAM = 2
_OLDEST_DRIVER = 12000
_SHOWN_NAME = b"poolwright_kernel"  # in profiles

_MENDS = {
    "CUDA_ERROR_OUT_OF_MEMORY": accelerator.OUT_OF_MEMORY,
    "CUDA_ERROR_NO_DEVICE": "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_NOT_INITIALIZED": "if this process was forked, start it with 'spawn' instead",
}


class Queue:
    """The launches of some stages, described to native code: Python would double their cost.

    `run(stream, *addresses)` gives the driver's status.
    """

    def __init__(self, device: "Cuda", stages: Sequence[GpuStage]) -> None:
        self._numbers, grids = [], []
        for stage in stages:
            for first, groups in launches(stage):
                numbers = (c_int64 * (1 + len(stage.parameters)))(first, *stage.parameters)
                self._numbers.append(numbers)
                shape = int(device.prepare(stage)), groups, stage.threads
                grids.append(GridRecord(*shape, addressof(numbers), len(numbers)))
        self._grids = (GridRecord * len(grids))(*grids)
        driver = int(device.context), *map(address_of, CUDA_FUNCTIONS)
        self._record = QueueRecord(addressof(self._grids), len(grids), *driver)
        self.address = addressof(self._record)

    @cached_property
    def run(self) -> Callable[..., int]:
        return bridge.builtin("queue", self.address, "cuda")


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
        queue = _queue_of(self.device, stage)
        if status := queue.run(self.handle, *[block.address for block in blocks]):
            raise _launch_failure(status)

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
        self._queue = Queue(self.device, stages)

    def launch_raw(self, stream: int, *addresses: int) -> None:
        """Queues the work, unchecked: an address for each array, then that of any workspace."""
        queue = self._queue  # which must outlive the call
        for address in addresses:
            if address % ALIGNMENT:
                queue = self._unaligned_queue
        if status := queue.run(stream, *addresses):
            raise _launch_failure(status)

    @cached_property
    def _unaligned_queue(self) -> Queue:
        return Queue(self.device, self.unaligned_stages)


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
                ptx = self._ptx(stage.code).replace(b"kernel_main", _SHOWN_NAME)
                module = _call("cuModuleLoadData", ptx + b"\0")
                function = _call("cuModuleGetFunction", module, _SHOWN_NAME)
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
def _queue_of(device: Cuda, stage: GpuStage) -> Queue:
    return Queue(device, [stage])


@functools.cache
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


def _launch_failure(status: int) -> DeviceError:
    return _failure("cuLaunchKernel", _driver().CUresult(status))


def _failure(call: str, status: Any) -> DeviceError:
    mend = "update NVIDIA's driver and restart the process, and please report this if it persists"
    return DeviceError(f"CUDA's {call} failed with {status.name}: {_MENDS.get(status.name, mend)}")
