"""What OpenCL and CUDA share: a loaded program, and the trip of host arrays there and back."""

import abc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from poolwright.codegen.program import GpuStage, Program
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.devices import DeviceArray, tuner

ALIGNMENT = 16
# Drivers limit a launch; more groups than this are launched in several parts.
MOST_GROUPS = 1 << 21
OUT_OF_MEMORY = "the device is out of memory; free some, or work in smaller pieces"

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


class Block(NamedTuple):
    """A place in a device's memory, and the object that owns it."""

    address: int
    memory: Any = None


class Stream(abc.ABC):
    """Does work in order, and allocates for it. Each `DeviceArray` names its library's."""

    @abc.abstractmethod
    def allocate(self, size: int) -> Block:
        """Memory aligned to 16 bytes. Work that is queued may go on using it once it is dropped."""

    @abc.abstractmethod
    def write(self, block: Block, data: Bytes) -> None: ...

    @abc.abstractmethod
    def read(self, block: Block, data: Bytes) -> None:
        """Waits for earlier work."""

    @abc.abstractmethod
    def clear(self, block: Block, size: int) -> None: ...

    @abc.abstractmethod
    def launch(self, stage: GpuStage, blocks: Sequence[Block]) -> None: ...

    @abc.abstractmethod
    def finish(self) -> None:
        """Waits for earlier work."""

    def run(self, executable: "Executable", arrays: Sequence[Any], workspace: Any = None) -> None:
        inputs = len(executable.inputs)
        blocks = [self._placed(array, i < inputs) for i, array in enumerate(arrays)]
        if size := executable.workspace_bytes:
            blocks.append(self._placed(workspace, False) if workspace else self.allocate(size))
        self.launch_all(executable, blocks)
        for array, block in zip(arrays[inputs:], blocks[inputs:], strict=False):
            if isinstance(array, np.ndarray):
                self._fetch(block, array)

    def launch_all(self, executable: "Executable", blocks: Sequence[Block]) -> None:
        aligned = all(map(self.is_aligned, blocks))
        for stage in executable.stages if aligned else executable.unaligned_stages:
            self.launch(stage, blocks)

    def is_aligned(self, block: Block) -> bool:
        return not block.address % ALIGNMENT

    def room_for(self, low: int, high: int) -> Block:
        """The aligned cell (0, ..., 0) of new memory that reaches this far to either side."""
        low -= low % ALIGNMENT
        address, memory = self.allocate(high - low)
        return Block(address - low, memory)

    def _placed(self, array: Any, is_input: bool) -> Block:
        if isinstance(array, DeviceArray):
            if array.address % array.dtype.itemsize:
                raise ValidationError(
                    f"a {array.dtype} array on {array.device} starts in the middle of a cell, "
                    "where the device cannot reach it; copy it first"
                )
            return Block(array.address, array.memory)
        low, data = _span(array)
        block = self.room_for(low, low + data.size)
        if is_input:
            self.write(block._replace(address=block.address + low), data)
        return block

    def _fetch(self, block: Block, array: Any) -> None:
        low, data = _span(array)
        # What lies between the cells of a view belongs to others.
        has_gaps = data.size != array.nbytes
        data = np.empty_like(data) if has_gaps else data
        self.read(block._replace(address=block.address + low), data)
        if has_gaps:
            np.copyto(array, np.ndarray(array.shape, array.dtype, data, -low, array.strides))


class Executable:
    """A program for one accelerator. See `devices.Executable`."""

    units = 1

    def __init__(
        self,
        device: "Accelerator",
        program: Program,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
    ) -> None:
        self.device, self.program, self.inputs, self.outputs = device, program, inputs, outputs
        self.workspace_bytes = program.shared_bytes
        self.use(tuner.saved_stages(device, program))

    def use(self, stages: Sequence[GpuStage]) -> None:
        """Launches these variants of the program's stages from now on."""
        if len(stages) > 2:  # Python, LLVM and the driver can each work on one
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(self.device.prepare, stages))
        for stage in stages:
            self.device.prepare(stage)
        self.stages = stages

    @property
    def unaligned_stages(self) -> list[GpuStage]:
        return [stage.variant(stage.threads, False) for stage in self.stages]

    def run(self, *arrays: Any, part: tuple[int, int] | None = None, workspace: Any = None) -> None:
        streams = (array.stream for array in (*arrays, workspace) if isinstance(array, DeviceArray))
        (next(streams, None) or self.device.stream()).run(self, arrays, workspace)


class Accelerator(abc.ABC):
    """See `devices.Device`. `model` and `driver` are the names that tunings are saved under."""

    name: str
    model: str
    driver: str

    @abc.abstractmethod
    def stream(self) -> Stream:
        """Where work on host arrays goes."""

    @abc.abstractmethod
    def source(self, stage: GpuStage) -> str:
        """What the driver is given to compile."""

    @abc.abstractmethod
    def prepare(self, stage: GpuStage) -> object:
        """Compiles as far as is possible without knowing the arrays."""

    def assembly(self, program: Program) -> str:
        return "\n".join(map(self.source, tuner.saved_stages(self, program)))


def launches(stage: GpuStage) -> Iterator[tuple[int, int]]:
    """The first group of each launch, and how many it has."""
    for first in range(0, stage.units, MOST_GROUPS):
        yield first, min(MOST_GROUPS, stage.units - first)


def out_of_memory(error: object) -> DeviceError:
    return DeviceError(f"{OUT_OF_MEMORY}\n{error}")


def _span(array: Any) -> tuple[int, Bytes]:
    """All the bytes from an array's first to its last, and where they start relative to it."""
    low, high = np.lib.array_utils.byte_bounds(array)
    first = array[(*(slice(-1, None) if step < 0 else slice(1) for step in array.strides), ...)]
    start = first.reshape(1).view(np.uint8)
    data = np.lib.stride_tricks.as_strided(start, (high - low,), (1,))
    return low - array.__array_interface__["data"][0], data
