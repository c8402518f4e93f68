"""A plan as a C function sees it: its arrays, and stages for all that `run` does."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

from poolwright.codegen.program import Stage
from poolwright.core.spec import TensorSpec
from poolwright.kernels import restride
from poolwright.ops.plan import Plan
from poolwright.runtime.launch import division, whole_lines
from poolwright.runtime.records import CACHE_LINES

WORKSPACE_ALIGNMENT = 64
BAD_ARGUMENT, OVERLAP = -1, -2


class Array(NamedTuple):
    name: str
    spec: TensorSpec
    written: bool


class Buffer(NamedTuple):
    """What the kernels find in one place of their table of addresses."""

    kind: Literal["array", "constant", "workspace", "flag"]
    number: int = 0  # of the array or the constant, or the offset into the workspace


@dataclass(frozen=True)
class Function:
    """The workspace holds `shared_bytes` for all threads, and then a lane for each."""

    name: str
    kernel: str
    arrays: tuple[Array, ...]
    buffers: tuple[Buffer, ...] = ()
    constants: tuple[bytes, ...] = ()
    stages: tuple[Stage, ...] = ()
    shared_bytes: int = 0
    refusals: tuple[tuple[int, str], ...] = ()

    @property
    def parallel_name(self) -> str:
        return f"{self.name}_parallel"

    @property
    def scratch_bytes(self) -> int:
        return whole_lines(max((stage.scratch_bytes for stage in self.stages), default=0))

    @property
    def workspace_bytes(self) -> int:
        return self.shared_bytes + self.scratch_bytes

    @property
    def lane_bytes(self) -> int:
        return CACHE_LINES + self.scratch_bytes

    @property
    def most_threads(self) -> int:
        return max((division(stage)["threads"] for stage in self.stages), default=1)


def function_of(name: str, plan: Plan) -> Function:
    task, program, arrays = plan.task, plan.program, _arrays(plan)
    if task.problem is None:
        return Function(name, program.name, arrays)
    seen, shared = (*task.reads, *task.writes), whole_lines(program.shared_bytes)
    operands = [Buffer("array", number) for number in range(len(arrays))]
    copied = [number for number, array in enumerate(arrays) if array.spec != seen[number]]
    for number in copied:
        operands[number] = Buffer("workspace", shared)
        shared += whole_lines(seen[number].nbytes)
    constants = tuple(array.tobytes() for array in plan.constants(plan.processor))
    buffers = [
        *operands[: len(task.reads)],
        *(Buffer("constant", number) for number in range(len(constants))),
        *operands[len(task.reads) :],
        *[Buffer("flag")] * bool(task.refusals),
        Buffer("workspace"),
    ]
    # The program knows only those buffers. Any more are for the stages around it.
    stages, refusals = list(program.stages), task.refusals
    if guard := plan.guard(len(buffers)):
        buffers.append(Buffer("flag"))
        stages, refusals = [guard[0], *stages], ((1, guard[1]), *refusals)
    copy = functools.partial(restride.copy, target=plan.processor.target)
    for number in copied:
        array, own, stand_in = arrays[number], len(buffers), buffers.index(operands[number])
        buffers.append(Buffer("array", number))
        if array.written:
            stages.append(copy(seen[number], array.spec, (stand_in, own)))
        else:
            stages.insert(0, copy(array.spec, seen[number], (own, stand_in)))
    busy = tuple(stage for stage in stages if stage.units)
    return Function(name, program.name, arrays, tuple(buffers), constants, busy, shared, refusals)


def _arrays(plan: Plan) -> tuple[Array, ...]:
    task = plan.task
    results = ["y", *("y_mask" if spec.dtype == bool else "indices" for spec in task.outputs[1:])]
    # A name such as "mask or cell_weights" is the first if the result has a mask too.
    inputs = [name.split(" or ")[0 if "y_mask" in results else -1] for name in task.names]
    names = [*inputs[: len(task.inputs)], *results]
    names = [f"{name}{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    return tuple(
        Array(name, spec, number >= len(task.inputs))
        for number, (name, spec) in enumerate(zip(names, task.inputs + task.outputs, strict=True))
    )
