"""Prints a kernel as LLVM IR for NVIDIA GPUs."""

from collections.abc import Sequence

from poolwright.codegen.llvm import LlvmPrinter, pointer_type, spell, typed
from poolwright.codegen.printer import Atomic
from poolwright.codegen.types import U32, Type
from poolwright.codegen.values import Pointer, Value


class PtxPrinter(LlvmPrinter):
    """One kernel. Its frame names the arguments."""

    GLOBAL, LOCAL, CONSTANT = "1", "3", "1"

    def kernel(
        self, parameters: Sequence[Type], buffers: Sequence[bool], threads: int, greedy: bool
    ) -> str:
        """The module. `buffers` says which are read-only."""
        arguments = [f"{spell(type)} %n{i}" for i, type in enumerate(parameters)]
        for i, read_only in enumerate(buffers):
            arguments.append(f"ptr addrspace(1) noalias {'readonly ' * read_only}%b{i}")
        signature = f'ptx_kernel void @kernel_main({", ".join(arguments)}) nounwind "no-builtins"'
        # The driver leaves registers for that many threads, and for more groups unless told not to.
        bounds = f'!"maxntidx", i32 {threads}' + ', !"minctasm", i32 1' * greedy
        note = f"!nvvm.annotations = !{{!0}}\n!0 = !{{ptr @kernel_main, {bounds}}}"
        return self.module(self.function(signature), note)

    def parameter(self, number: int) -> str:
        return f"%n{number}"

    def buffer(self, number: int) -> str:
        return f"%b{number}"

    def identifier(self, of_group: bool) -> str:
        register = "ctaid" if of_group else "tid"
        return self.intrinsic(f"llvm.nvvm.read.ptx.sreg.{register}.x", U32, 1, ())

    def local(self, size: int) -> str:
        name = f"@local{next(self._numbers)}"
        array = f"{name} = internal addrspace(3) global [{size} x i8] undef, align 16"
        self.declarations[array] = None
        return name

    def table(self, words: Sequence[int]) -> str:
        name, listed = f"@table{next(self._numbers)}", ", ".join(f"i32 {word}" for word in words)
        array = f"[{len(words)} x i32] [{listed}]"
        self.declarations[f"{name} = internal addrspace(1) constant {array}, align 16"] = None
        return name

    def barrier(self, global_too: bool) -> None:
        self.declarations["declare void @llvm.nvvm.barrier0()"] = None
        self.statement("call void @llvm.nvvm.barrier0()")

    def atomic(self, op: Atomic, pointer: Pointer, operands: Sequence[Value]) -> str:
        arguments = ", ".join([f"{pointer_type(pointer)} {pointer.ref}", *map(typed, operands)])
        if op == "cmpxchg":
            pair = self.assign(f"cmpxchg {arguments} monotonic monotonic")
            return self.assign(f"extractvalue {{{spell(pointer.type)}, i1}} {pair}, 0")
        sign = "u" if op != "add" and not pointer.type.is_signed else ""
        return self.assign(f"atomicrmw {sign}{op} {arguments} monotonic")

    def instruction(self, name: str, a: Value, b: Value) -> str:
        """An instruction that LLVM cannot be trusted to select, on integers of 16 to 64 bits."""
        register = {16: "h", 32: "r", 64: "l"}[a.type.bits]
        text = f'"{name} $0, $1, $2;", "={register},{register},{register}"'
        return self.assign(f"call {spell(a.type)} asm {text}({typed(a)}, {typed(b)}) memory(none)")

    # A cell is always aligned to its own size; LLVM would otherwise move single bytes.
    def load(self, pointer: Pointer, lanes: int, alignment: int) -> str:
        return super().load(pointer, lanes, max(alignment, pointer.type.size))

    def store(self, pointer: Pointer, value: Value, alignment: int) -> None:
        super().store(pointer, value, max(alignment, pointer.type.size))
