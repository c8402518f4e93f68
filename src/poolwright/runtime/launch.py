"""A program, compiled for this machine and described to the native scheduler."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolwright.codegen.program import Code, Hazard, Program, Stage
from poolwright.codegen.target import Target
from poolwright.core.lazy import cached_property
from poolwright.runtime import bridge, hazards, loader
from poolwright.runtime.layouts import layouts_hold
from poolwright.runtime.llvm import Library
from poolwright.runtime.memory import Operand, OperandTable, join_group
from poolwright.runtime.records import (
    CACHE_LINES,
    MAX_BUFFERS,
    MAX_THREADS,
    LaunchRecord,
    StageRecord,
    WorkspaceRecord,
)
from poolwright.runtime.targets import host_target
from poolwright.runtime.threads import get_num_threads

THREAD_COST = 96 << 10  # the least work that pays for one more thread
CRUMB_COST = 48 << 10  # about what passing work to another core takes
PIECE_COST = 512 << 10  # a piece that must be redone is then still in the cache

_MAX_COST = 1 << 62
_ALIGNMENT = 64  # that kernels expect of their workspace
_EXECUTE = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 6)


class Launch:
    """Owns the record at `address` and all that it points to."""

    def __init__(
        self, program: Program, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> None:
        if len(inputs) + len(outputs) >= MAX_BUFFERS:
            raise ValueError(f"a program has fewer than {MAX_BUFFERS} operands")
        target = host_target()
        records = self._stage_records = (StageRecord * len(program.stages))()
        self._stages = [_LoadedStage(s, records[i], target) for i, s in enumerate(program.stages)]
        for record in records:
            record.part_units = record.units // max(1, program.parts)
        self._operands = OperandTable([*inputs, *outputs])
        threads = max((record.threads for record in records), default=1)
        shared = whole_lines(program.shared_bytes)
        scratch = max((stage.scratch_bytes for stage in program.stages), default=0)
        lane = CACHE_LINES + whole_lines(scratch)
        self.workspace_bytes: int = _ALIGNMENT + shared + min(threads, get_num_threads()) * lane
        self._group = join_group(self.workspace_bytes)
        self._record = LaunchRecord(
            stages=ctypes.addressof(records),
            stage_count=len(records),
            operands=self._operands.address,
            input_count=len(inputs),
            output_count=len(outputs),
            threads=threads,
            workspace=ctypes.addressof(self._group.record),
            shared_bytes=shared,
            lane_bytes=lane,
        )
        self.address = ctypes.addressof(self._record)

    def load_exact_kernels(self) -> None:
        """For a caller that has no Python to compile them when a hazard is first raised."""
        for stage, record in zip(self._stages, self._stage_records, strict=True):
            if record.hazards and not record.exact:
                stage(0)

    def starter(self) -> Callable[..., None]:
        """`start(first, last, threads, *buffers)`, where a buffer is an address or an array."""
        return bridge.builtin("launch", (self.address, self)) if layouts_hold() else self._start

    def entry(self, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """A native `run(x, out=None)` for one input. Anything unusual goes to `fallback`."""
        if self._record.input_count != 1 or not layouts_hold():
            return fallback
        return bridge.builtin("run", (self.address, fallback, self))

    def start_within(
        self, workspace: "np.ndarray[Any, Any]", first: int, last: int, threads: int, *buffers: Any
    ) -> None:
        """Starts in the caller's memory, on no more threads than that has room for."""
        record, size = LaunchRecord.from_buffer_copy(self._record), workspace.nbytes - _ALIGNMENT
        lent = WorkspaceRecord(workspace.ctypes.data, size, limit=size, alignment=_ALIGNMENT)
        record.workspace = ctypes.addressof(lent)
        lanes = max(1, (size - record.shared_bytes) // record.lane_bytes)
        self._start(first, last, min(threads or lanes, lanes), *buffers, record=record)

    def _start(
        self, first: int, last: int, threads: int, *buffers: Any, record: LaunchRecord | None = None
    ) -> None:
        record = record or self._record
        if len(buffers) != record.input_count + record.output_count:
            raise TypeError("there must be one buffer for each operand")
        addresses = [b.ctypes.data if isinstance(b, np.ndarray) else b for b in buffers]
        table = (ctypes.c_int64 * MAX_BUFFERS)(*addresses)
        self._execute(ctypes.addressof(record), ctypes.addressof(table), first, last, threads)

    @cached_property
    def _execute(self) -> Callable[..., int]:
        """Finding it takes the lock that a thread holds while it compiles."""
        return _EXECUTE(bridge.routine_address("execute"))


class _LoadedStage:
    def __init__(self, stage: Stage, record: StageRecord, target: Target) -> None:
        self._exact, self._record, self._target = stage.exact, record, target
        self._libraries: list[Library] = []
        self._parameters = stage.block
        code = stage.code
        if stage.exact is not None and stage.hazards != Hazard.NONE:
            if hazards.flags_are_kept():
                record.hazards = hazards.status_bits(stage.hazards, target.is_x86)
            else:
                code = stage.exact
        record.kernel = self._load(code)
        record.owner = id(self)
        record.parameters = self._parameters.ctypes.data
        for name, number in division(stage).items():
            setattr(record, name, number)

    def __call__(self, _: int) -> None:
        """Native code calls this when a hazard is first raised."""
        assert self._exact is not None
        self._record.exact = self._load(self._exact)

    def _load(self, code: Code) -> int:
        library = loader.load(code, self._target)
        self._libraries.append(library)
        return library.address("kernel_main")


def division(stage: Stage) -> dict[str, int]:
    """The fields of a `StageRecord` that say how its work is shared out."""
    units, cost = stage.units, max(stage.cost, 1)
    return {
        "units": units,
        "cost": min(stage.cost, _MAX_COST),
        "piece": max(1, min(units, units * PIECE_COST // cost)),
        "crumb": min(units, units * CRUMB_COST // cost),
        "threads": max(1, min(units, cost // THREAD_COST, stage.most_threads, MAX_THREADS)),
    }


def whole_lines(size: int) -> int:
    return size + -size % CACHE_LINES
