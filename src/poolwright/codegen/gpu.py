"""The frame of a GPU kernel, for either printer: threads, buffers, local memory and atomics."""

import math
from dataclasses import dataclass

from poolwright.codegen.builder import Builder
from poolwright.codegen.opencl import OpenClPrinter
from poolwright.codegen.printer import Atomic
from poolwright.codegen.ptx import PtxPrinter
from poolwright.codegen.target import Target
from poolwright.codegen.types import U32, Type
from poolwright.codegen.values import Numeric, Pointer, Value


@dataclass(frozen=True, eq=False, slots=True)
class WidePointer(Pointer):
    """An access of n cells through it starts at a multiple of gcd(n, `run`) cells."""

    run: int = 1

    def load(self, lanes: int = 1, alignment: int = 1) -> Value:
        return Pointer.load(self, lanes, self._alignment(lanes))

    def store(self, value: Value, alignment: int = 1) -> None:
        Pointer.store(self, value, self._alignment(value.lanes))

    def _alignment(self, lanes: int) -> int:
        return math.gcd(math.gcd(lanes, self.run) * self.type.size, self.k.target.vector_bytes)


class GpuKernel(Builder):
    """What one thread does, in a row of groups of `threads` threads.

    The arguments are the number of the launch's first group, the parameters, and the buffers.
    Unless `aligned`, buffers may start at any cell, and `wide` leaves their accesses narrow.
    """

    printer: OpenClPrinter | PtxPrinter

    def __init__(
        self, target: Target, index: Type, parameters: int, threads: int, aligned: bool
    ) -> None:
        printer = PtxPrinter(target) if target.isa == "ptx" else OpenClPrinter(target)
        super().__init__(target, printer, index)
        self.threads = threads
        # Whether to spend registers on loads that are under way at once, even if fewer threads fit.
        self.greedy = False
        self._aligned = aligned
        self._parameters = 1 + parameters
        self._written: dict[int, bool] = {}
        self.thread = Value(self, printer.identifier(of_group=False), U32).to(index)
        self.group = Value(self, printer.identifier(of_group=True), U32).to(index)
        self.group += Value(self, printer.parameter(0), index)

    def parameter(self, number: int) -> Value:
        return Value(self, self.printer.parameter(1 + number), self.index)

    def source(self, number: int, type: Type) -> Pointer:
        """A buffer that this kernel only reads."""
        self._written.setdefault(number, False)
        return Pointer(self, self.printer.buffer(number), type, self.printer.GLOBAL)

    def buffer(self, number: int, type: Type) -> Pointer:
        self._written[number] = True
        return self.source(number, type)

    def local(self, type: Type, length: int) -> Pointer:
        """An array that the threads of a group share, aligned to 16 bytes."""
        return Pointer(self, self.printer.local(length * type.size), type, self.printer.LOCAL)

    def table(self, data: bytes, type: Type) -> Pointer:
        """Constants, which become part of the code."""
        words = memoryview(data + bytes(-len(data) % 4)).cast("I")
        return Pointer(self, self.printer.table(words), type, self.printer.CONSTANT)

    def wide(self, pointer: Pointer, run: int) -> Pointer:
        """Promises that an access of n cells starts at a multiple of gcd(n, `run`) cells."""
        if pointer.space == self.printer.GLOBAL and not self._aligned:
            return pointer
        return WidePointer(self, pointer.ref, pointer.type, pointer.space, run)

    def barrier(self, global_too: bool = False) -> None:
        """Waits for all of the group's threads, and for what they wrote to local memory."""
        self.printer.barrier(global_too)

    def atomic(self, op: Atomic, pointer: Pointer, *operands: Numeric) -> Value:
        """Updates an integer of 32 or 64 bits, and gives what it held before.

        "cmpxchg" takes the value that it must hold, then the new one.
        """
        values = [self.value(operand, pointer.type) for operand in operands]
        return Value(self, self.printer.atomic(op, pointer, values), pointer.type)

    def text(self) -> str:
        read_only = [not self._written.get(i) for i in range(max(self._written) + 1)]
        parameters = [self.index] * self._parameters
        return self.printer.kernel(parameters, read_only, self.threads, self.greedy)
