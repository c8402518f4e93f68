"""Prints a kernel as LLVM IR."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from poolwright.codegen.printer import Binary, Comparison, Unary
from poolwright.codegen.target import Target
from poolwright.codegen.types import ADDRESS, BOOL, F16, F32, Type
from poolwright.codegen.values import Pointer, Value

_FLOAT_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une", "unordered": "uno"}


def spell(type: Type, lanes: int = 1) -> str:
    if type.is_float:
        scalar = {16: "half", 32: "float", 64: "double"}[type.bits]
    else:
        scalar = "ptr" if type == ADDRESS else f"i{type.bits}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def typed(value: Value) -> str:
    return f"{spell(value.type, value.lanes)} {value.ref}"


def overload_suffix(value: Value) -> str:
    """How LLVM names a type in an intrinsic that takes several."""
    scalar = f"{'f' if value.type.is_float else 'i'}{value.type.bits}"
    return scalar if value.lanes == 1 else f"v{value.lanes}{scalar}"


def pointer_type(pointer: Pointer) -> str:
    return f"ptr addrspace({pointer.space})" if pointer.space else "ptr"


def _literal(number: float, type: Type) -> str:
    if type.is_float:
        if type == F16:
            return "0xH" + struct.pack(">e", number).hex()
        if type == F32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()
    if type == BOOL:
        return "true" if number else "false"
    half_range = 1 << type.bits - 1
    return str((int(number) + half_range) % (2 * half_range) - half_range)


class LlvmPrinter:
    """The body of one function, which `function` then wraps."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._loops: list[int] = []
        self._branches: list[int] = []

    def function(self, signature: str, result: str = "void") -> str:
        """The definition; `signature` is everything between `define` and the body."""
        body = [*self._entry, *self._lines, f"ret {result}"]
        return "\n".join([f"define {signature} {{", "entry:", *body, "}"])

    def module(self, *definitions: str) -> str:
        header = f'target triple = "{self.target.triple}"'
        return "\n".join([header, *self.declarations, *definitions, ""])

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is built inside goes to the start of the function."""
        body, self._lines = self._lines, self._entry
        yield
        self._lines = body

    def statement(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def constant(self, type: Type, lanes: Sequence[int | float]) -> str:
        if len(lanes) == 1:
            return _literal(lanes[0], type)
        if all(number == lanes[0] for number in lanes):
            return f"splat ({spell(type)} {_literal(lanes[0], type)})"
        return "<" + ", ".join(f"{spell(type)} {_literal(n, type)}" for n in lanes) + ">"

    def unary(self, op: Unary, a: Value) -> str:
        if op == "abs" and not a.type.is_float:
            return self._overloaded("abs", a, a.k.constant(False, BOOL))
        return self._overloaded("fabs" if op == "abs" else op, a)

    def binary(self, op: Binary, a: Value, b: Value) -> str:
        if op in ("min", "max"):
            return self._overloaded(("s" if a.type.is_signed else "u") + op, a, b)
        if a.type.is_float:
            name = "f" + op
        elif op == "shr":
            name = "ashr" if a.type.is_signed else "lshr"
        else:
            name = "u" + op if op in ("div", "rem") else op
        return self.assign(f"{name} {typed(a)}, {b.ref}")

    def compare(self, op: Comparison, a: Value, b: Value) -> str:
        if a.type.is_float:
            return self.assign(f"fcmp {_FLOAT_COMPARISONS[op]} {typed(a)}, {b.ref}")
        sign = "" if op in ("eq", "ne") else "s" if a.type.is_signed else "u"
        return self.assign(f"icmp {sign}{op} {typed(a)}, {b.ref}")

    def select(self, condition: Value, a: Value, b: Value) -> str:
        return self.assign(f"select {typed(condition)}, {typed(a)}, {typed(b)}")

    def convert(self, a: Value, type: Type) -> str:
        wider = type.bits > a.type.bits
        if a.type.is_float and type.is_float:
            name = "fpext" if wider else "fptrunc"
        elif a.type.is_float:
            name = "fptosi" if type.is_signed else "fptoui"
        elif type.is_float:
            name = "sitofp" if a.type.is_signed else "uitofp"
        elif type.bits == a.type.bits:
            return str(a.ref)
        else:
            name = ("sext" if a.type.is_signed else "zext") if wider else "trunc"
        return self.assign(f"{name} {typed(a)} to {spell(type, a.lanes)}")

    def bitcast(self, a: Value, type: Type, lanes: int) -> str:
        if spell(a.type, a.lanes) == spell(type, lanes):
            return str(a.ref)
        return self.assign(f"bitcast {typed(a)} to {spell(type, lanes)}")

    def shuffle(self, a: Value, b: Value, picks: Sequence[int | None]) -> str:
        if len(picks) == 1:
            side, lane = divmod(picks[0] or 0, a.lanes)
            source = (a, b)[side]
            if a.lanes == 1:
                return str(source.ref)
            return self.assign(f"extractelement {typed(source)}, i32 {lane}")
        mask = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
        operands = f"{self._as_vector(a)}, {self._as_vector(b)}"
        return self.assign(f"shufflevector {operands}, <{len(picks)} x i32> <{mask}>")

    def intrinsic(self, name: str, type: Type, lanes: int, arguments: Sequence[Value]) -> str:
        result = spell(type, lanes)
        parameters = ", ".join(spell(a.type, a.lanes) for a in arguments)
        self.declarations[f"declare {result} @{name}({parameters})"] = None
        return self.assign(f"call {result} @{name}({', '.join(map(typed, arguments))})")

    def advance(self, pointer: Pointer, elements: Value) -> str:
        base = f"{pointer_type(pointer)} {pointer.ref}"
        return self.assign(f"getelementptr {spell(pointer.type)}, {base}, {typed(elements)}")

    def load(self, pointer: Pointer, lanes: int, alignment: int) -> str:
        address = f"{pointer_type(pointer)} {pointer.ref}"
        return self.assign(f"load {spell(pointer.type, lanes)}, {address}, align {alignment}")

    def store(self, pointer: Pointer, value: Value, alignment: int) -> None:
        address = f"{pointer_type(pointer)} {pointer.ref}"
        self.statement(f"store {typed(value)}, {address}, align {alignment}")

    def variable(self, type: Type, lanes: int) -> str:
        name = f"%x{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {spell(type, lanes)}")
        return name

    def read(self, variable: str, type: Type, lanes: int) -> str:
        return self.assign(f"load {spell(type, lanes)}, ptr {variable}")

    def write(self, variable: str, value: Value) -> None:
        self.statement(f"store {typed(value)}, ptr {variable}")

    def begin_loop(self) -> None:
        self._loops.append(next(self._numbers))
        self.statement(f"br label %loop{self._loops[-1]}\nloop{self._loops[-1]}:")

    def leave_loop_unless(self, condition: Value) -> None:
        self._branch(condition, f"done{self._loops[-1]}")

    def end_loop(self) -> None:
        loop = self._loops.pop()
        self.statement(f"br label %loop{loop}\ndone{loop}:")

    def begin_if(self, condition: Value) -> None:
        self._branches.append(next(self._numbers))
        self._branch(condition, f"endif{self._branches[-1]}")

    def end_if(self) -> None:
        branch = self._branches.pop()
        self.statement(f"br label %endif{branch}\nendif{branch}:")

    def _branch(self, condition: Value, otherwise: str) -> None:
        then = f"then{next(self._numbers)}"
        self.statement(f"br {typed(condition)}, label %{then}, label %{otherwise}\n{then}:")

    def _overloaded(self, name: str, a: Value, *others: Value) -> str:
        return self.intrinsic(f"llvm.{name}.{overload_suffix(a)}", a.type, a.lanes, (a, *others))

    def _as_vector(self, value: Value) -> str:
        if value.lanes > 1:
            return typed(value)
        vector = f"<1 x {spell(value.type)}>"
        return f"{vector} " + self.assign(f"insertelement {vector} poison, {typed(value)}, i32 0")
