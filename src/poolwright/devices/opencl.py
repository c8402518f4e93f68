"""OpenCL devices, through PyOpenCL."""

import functools
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from poolwright.codegen.program import Code, GpuStage, Program
from poolwright.codegen.target import Target
from poolwright.core.errors import DeviceError
from poolwright.core.lazy import cached_property
from poolwright.core.spec import TensorSpec
from poolwright.devices import DeviceArray
from poolwright.devices.accelerator import (
    OUT_OF_MEMORY,
    Accelerator,
    Block,
    Bytes,
    Executable,
    Stream,
    launches,
)
from poolwright.runtime.cache import cached_bytes

_MOST_KERNELS = 512
_LOCK = threading.Lock()  # a kernel's arguments are shared state until it is queued


class Queue(Stream):
    """A command queue. Each command waits for the last, since a queue may run out of order."""

    def __init__(self, queue: Any, array: Any = None) -> None:
        self.queue = queue
        self.array = array  # the `pyopencl.array.Array` that this came with
        self._events: list[Any] = []

    def run(self, executable: Executable, arrays: Sequence[Any], workspace: Any = None) -> None:
        owners = [a.stream.array for a in (*arrays, workspace) if isinstance(a, DeviceArray)]
        if any(owner.context != self.queue.context for owner in owners):
            raise DeviceError("the arrays belong to different OpenCL contexts; make them in one")
        self._events = [event for owner in owners for event in owner.events]
        super().run(executable, arrays, workspace)
        for owner in owners:
            # Not `add_event`, which waits once an array has a few. This one follows them all.
            owner.events[:] = self._events

    def allocate(self, size: int) -> Block:
        cl, allocator = _library(), getattr(self.array, "allocator", None)
        unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        with reported(f"allocating {size} bytes"):
            # A pool gives memory out again at once, which is safe only if work is done in order.
            if allocator is not None and not self.queue.properties & unordered:
                return Block(0, allocator(size))
            return Block(0, cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size))

    def is_aligned(self, block: Block) -> bool:
        # A device may use the host's memory in place, wherever that starts.
        cl = _library()
        is_buffer = isinstance(block.memory, cl.MemoryObjectHolder)
        own = is_buffer and not block.memory.flags & cl.mem_flags.USE_HOST_PTR
        return own and super().is_aligned(block)

    def write(self, block: Block, data: Bytes) -> None:
        with reported("copying to the device"):
            self._then(_library().enqueue_copy, block.memory, data, dst_offset=block.address)

    def read(self, block: Block, data: Bytes) -> None:
        with reported("copying from the device"):
            self._then(_library().enqueue_copy, data, block.memory, src_offset=block.address)

    def clear(self, block: Block, size: int) -> None:
        with reported("clearing memory"):
            fill = _library().enqueue_fill_buffer
            self._then(fill, block.memory, np.uint8(0), block.address, size)

    def launch(self, stage: GpuStage, blocks: Sequence[Block]) -> None:
        queue, numbers = self.queue, (f"i{stage.parameter_bytes}",) * (1 + len(stage.parameters))
        with reported("launching a kernel"), _LOCK:
            kernel, buffers, most_threads = _kernel(
                queue.context, queue.device, stage.code, numbers
            )
            if stage.threads <= most_threads:
                arguments = list(stage.parameters)
                for address, memory in blocks[:buffers]:
                    arguments += [memory, address]
                for first, groups in launches(stage):
                    sizes = (groups * stage.threads,), (stage.threads,)
                    self._then(kernel, *sizes, first, *arguments)
                return
        # A kernel with many registers may not fit as many threads as the device's limit says.
        if not (smaller := [choice for choice in stage.choices if choice <= most_threads]):
            raise DeviceError(
                f"this kernel needs {stage.threads} threads in a group, and {queue.device.name} "
                f"has room for {most_threads}; use device='cpu'"
            )
        self.launch(stage.variant(max(smaller), stage.aligned), blocks)

    def finish(self) -> None:
        with reported("running a kernel"):
            self.queue.finish()

    def _then(self, enqueue: Any, *arguments: Any, **options: Any) -> None:
        self._events = [enqueue(self.queue, *arguments, wait_for=self._events, **options)]


class OpenCl(Accelerator):
    def __init__(self, index: int, device: Any) -> None:
        self.name, self.model, self.driver = f"opencl:{index}", device.name, device.driver_version
        self._device = device
        if device.profile != "FULL_PROFILE" and "cles_khr_int64" not in device.extensions:
            raise DeviceError(f"{device.name} has no 64-bit integers; use another device")
        self.target = Target(
            "opencl",
            float64="cl_khr_fp64" in device.extensions,
            group_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=min(device.local_mem_size, 48 << 10),
        )

    def load(
        self, program: Program, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> Executable:
        return Executable(self, program, inputs, outputs)

    def stream(self) -> Queue:
        return Queue(self._queue)

    def source(self, stage: GpuStage) -> str:
        return _source(stage.code)

    # A program belongs to a context, which only the arrays will tell.
    prepare = source

    @cached_property
    def _queue(self) -> Any:
        cl = _library()
        with reported(f"opening {self.model}"):
            return cl.CommandQueue(cl.Context([self._device]))


def open_device(index: int) -> OpenCl:
    found = _devices()
    if not found:
        raise DeviceError(
            "no OpenCL device was found; install your GPU's OpenCL driver, or PoCL to run on the "
            "CPU, and check that `clinfo` lists it"
        )
    if index >= len(found):
        names = ", ".join(f"'opencl:{i}' ({device.name})" for i, device in enumerate(found))
        raise DeviceError(f"there is no device 'opencl:{index}'; use one of {names}")
    return OpenCl(index, found[index])


def device_count() -> int:
    try:
        return len(_devices())
    except DeviceError:
        return 0


@functools.lru_cache(maxsize=64)
def name_of(device: Any) -> str:
    """What `device=` calls a PyOpenCL device, or the one that it is a part of."""
    while device not in _devices():
        device = device.parent_device
    return f"opencl:{_devices().index(device)}"


@contextmanager
def reported(action: str) -> Iterator[None]:
    """Turns PyOpenCL's errors into ours."""
    cl = _library()
    try:
        yield
    except cl.Error as error:
        full = isinstance(error, cl.MemoryError) or "INVALID_BUFFER_SIZE" in str(error)
        mend = (
            OUT_OF_MEMORY
            if full
            else "update the driver or use another device, and please report this if it persists"
        )
        raise DeviceError(f"OpenCL failed while {action}: {mend}\n{error}") from error


def _library() -> Any:
    library, process = _import()
    if process != os.getpid():  # the driver's threads are gone, and a call would wait for ever
        raise DeviceError(
            "OpenCL was started before this process was forked, and cannot be used in it; "
            "start workers with multiprocessing's 'spawn' method"
        )
    return library


@functools.cache
def _import() -> tuple[Any, int]:
    try:
        import pyopencl
    except ImportError as error:
        raise DeviceError(
            f"OpenCL needs PyOpenCL ({error}); in a clone, run: pip install '.[opencl]'"
        ) from error
    return pyopencl, os.getpid()


@functools.cache
def _devices() -> list[Any]:
    """GPUs come first, so that "opencl" means one if there is one."""
    cl, found = _library(), []
    # No platform, and a platform without devices, are both reported as errors.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    # A driver that is registered twice lists its devices twice.
    return sorted(dict.fromkeys(found), key=lambda device: not device.type & cl.device_type.GPU)


def _source(code: Code) -> str:
    return cached_bytes(code.key, lambda: code.text().encode()).decode()


@functools.lru_cache(maxsize=_MOST_KERNELS)
def _kernel(
    context: Any, device: Any, code: Code, numbers: tuple[str, ...]
) -> tuple[Any, int, int]:
    """The built kernel, how many buffers it takes, and the most threads in a group of it."""
    cl, options = _library(), ["-cl-std=CL1.2", "-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    with reported("building a kernel"), warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program = cl.Program(context, _source(code)).build(options, devices=[device])
        kernel = cl.Kernel(program, "kernel_main")
    most_threads = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    buffers = (kernel.num_args - len(numbers)) // 2
    # Without their types, PyOpenCL takes ten times as long to pass numbers.
    kernel.set_scalar_arg_dtypes([*map(np.dtype, numbers), *[None, np.dtype("i8")] * buffers])
    return kernel, buffers, most_threads
