"""The frame of a CPU kernel: its arguments, and the text of the finished function."""

import re

from poolwright.codegen.builder import Builder
from poolwright.codegen.llvm import LlvmPrinter, typed
from poolwright.codegen.target import Target
from poolwright.codegen.types import ADDRESS, I64, U8, Type
from poolwright.codegen.values import Int, Pointer, Value

_VECTOR = re.compile(r"<(\d+) x (\w+)>")
_MOVES = re.compile("bitcast|shufflevector|insertelement")
_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_SLOW = {"fdiv": 5, "sqrt": 5, "select": 2}


class CpuKernel(Builder):
    """A function that does the units of work from `first` up to `last`."""

    printer: LlvmPrinter

    def __init__(self, target: Target) -> None:
        super().__init__(target, LlvmPrinter(target))
        self.scratch = Pointer(self, "%scratch", U8)
        self.first = Value(self, "%first", I64)
        self.last = Value(self, "%last", I64)

    def buffer(self, number: Int, type: Type) -> Pointer:
        return Pointer(self, self._argument("%buffers", ADDRESS, number).ref, type)

    source = buffer  # only a GPU gains by knowing that a buffer is only read

    def parameter(self, number: int) -> Value:
        return self._argument("%parameters", I64, number)

    def table(self, number: int, type: Type) -> Pointer:
        """Constants that lie as many bytes after the parameters as this one of them says."""
        return (Pointer(self, "%parameters", U8) + self.parameter(number)).cast(type)

    def _argument(self, table: str, type: Type, number: Int) -> Value:
        # LLVM would not move a load out of a branch, and so out of the loops around that.
        with self.printer.at_entry():
            return (Pointer(self, table, type) + number).load()

    def prefetch(self, pointer: Pointer) -> None:
        """Asks for a cache line that will be read soon. Any address is safe."""
        self.printer.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        self.printer.statement(
            f"call void @llvm.prefetch.p0(ptr {pointer.ref}, i32 0, i32 3, i32 1)"
        )

    def stream(self, pointer: Pointer, vector: Value) -> None:
        """Stores an aligned vector past the cache, on x86. `drain` must follow before the end."""
        hints = f"align {vector.lanes * vector.type.size}, !nontemporal !{{i32 1}}"
        self.printer.statement(f"store {typed(vector)}, ptr {pointer.ref}, {hints}")

    def drain(self) -> None:
        """Makes streamed stores visible to other threads, as ordinary ones are."""
        self.printer.declarations["declare void @llvm.x86.sse.sfence()"] = None
        self.printer.statement("call void @llvm.x86.sse.sfence()")

    def address(self, pointer: Pointer) -> Value:
        return Value(self, self.printer.assign(f"ptrtoint ptr {pointer.ref} to i64"), I64)

    def operations(self) -> float:
        """About how many operations on a register the vector arithmetic so far comes to."""
        total = 0.0
        for line in self.text().splitlines():
            if " = " in line and (types := _VECTOR.findall(line)) and not _MOVES.search(line):
                bits = max(int(n) * (_FLOAT_BITS.get(type) or int(type[1:])) for n, type in types)
                effort = next((effort for word, effort in _SLOW.items() if word in line), 1)
                total += effort * max(1, bits / (8 * self.target.vector_bytes))
        return total

    def text(self) -> str:
        # Without "no-builtins" LLVM turns loops into calls to memset, which nothing would link.
        # A stack probe is a call too. The width keeps AVX-512 vectors whole.
        signature = (
            "void @kernel_main(ptr noalias %buffers, ptr noalias %parameters, ptr noalias %scratch,"
            ' i64 %first, i64 %last) nounwind "no-builtins" "no-stack-arg-probe"'
            f' "min-legal-vector-width"="{8 * self.target.vector_bytes}"'
        )
        return self.printer.module(self.printer.function(signature))
