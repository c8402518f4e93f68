"""The arrays that a kernel reads and writes, and the workspace between its stages."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.lanes import any_lane, gather
from poolwright.codegen.types import I32, U8, Type, storage
from poolwright.codegen.values import Int, Pointer, Value, maximum
from poolwright.core.dtypes import DType
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.places import Place

Pointers = dict[str, Pointer]
FLAG = "flag"


@dataclass(frozen=True)
class Operand:
    """Its element (0, ..., 0) lies `start` bytes into one of the kernel's buffers."""

    name: str
    type: Type
    buffer: int
    written: bool
    start: Int = 0


def operands(
    reads: Mapping[str, DType | None], writes: Mapping[str, DType | None], checked: bool = False
) -> tuple[Operand, ...]:
    """A buffer each, in this order, for those that have a type. Any workspace comes next.

    If `checked`, a flag comes last, which the kernel sets to have the call refused.
    """
    flag = [(FLAG, I32, True)] * checked
    sides = (reads, False), (writes, True)
    typed = [
        (n, storage(t), written)
        for side, written in sides
        for n, t in side.items()
        if t is not None
    ]
    return tuple(Operand(n, t, i, written) for i, (n, t, written) in enumerate(typed + flag))


def in_workspace(
    types: Mapping[str, Type], length: int, buffer: int, start: int = 0
) -> tuple[tuple[Operand, ...], int]:
    """Arrays that one stage writes for the next, from `start` on, and where they end."""
    arrays = []
    for name, type in types.items():
        arrays.append(Operand(name, type, buffer, True, Dynamic(start)))
        start += int(array_bytes(type, length))
    return tuple(arrays), start


def inputs(operands: Iterable[Operand]) -> tuple[Operand, ...]:
    return tuple(operand for operand in operands if not operand.written)


def outputs(operands: Iterable[Operand]) -> tuple[Operand, ...]:
    return tuple(operand for operand in operands if operand.written)


def read_back(operands: Iterable[Operand]) -> tuple[Operand, ...]:
    return tuple(replace(operand, written=False) for operand in operands)


def opened(k: CpuKernel | GpuKernel, operands: Iterable[Operand]) -> Pointers:
    """By name. An input and an output may have the same, and are then opened apart."""
    return {
        o.name: ((k.buffer if o.written else k.source)(o.buffer, U8) + o.start).cast(o.type)
        for o in operands
    }


def report(flag: Pointer, faults: Value) -> None:
    """Sets the flag if any lane has a fault. Threads may race, since any fault will do."""
    with flag.k.when(any_lane(faults.differs(0))):
        flag.store(functools.reduce(maximum, map(faults.part, range(faults.lanes))))


@dataclass(frozen=True)
class States:
    """Unfinished states in workspace, each part in an array of its own."""

    parts: tuple[Pointer, ...]

    def load(self, at: Place, lanes: Sequence[Place]) -> State:
        offsets = [lane.offset for lane in lanes]
        return tuple(gather(part + at.offset, offsets) for part in self.parts)

    def read(self, offset: Int, lanes: int) -> State:
        return tuple((part + offset).load(lanes) for part in self.parts)

    def store(self, offset: Int, state: State) -> None:
        for part, value in zip(self.parts, state, strict=True):
            (part + offset).store(value)

    def __add__(self, offset: Int) -> "States":
        return States(tuple(part + offset for part in self.parts))


class Workspace:
    """Deals out arrays, each 64-byte aligned if the start is."""

    def __init__(self, start: Pointer) -> None:
        self._next = start.cast(U8)

    def array(self, type: Type, length: Int) -> Pointer:
        array = self._next.cast(type)
        self._next += array_bytes(type, length)
        return array

    def states(self, reducer: Reducer, length: Int) -> States:
        return States(tuple(self.array(type, length) for type, _ in reducer.identity))


def array_bytes(type: Type, length: Int) -> Int:
    return (length * type.size + 63) // 64 * 64
