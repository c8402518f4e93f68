"""Prints a kernel as OpenCL C 1.2. A vector is a tuple of scalars; only memory accesses are wide.

Integers are computed unsigned, since signed overflow is undefined in C. A float16 is held as its
bits and only ever converted, which needs no `cl_khr_fp16`.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from poolwright.codegen.printer import Atomic, Binary, Comparison, Unary
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, F16, F32, F64, U16, U32, Type
from poolwright.codegen.values import Pointer, Value
from poolwright.core.errors import DeviceError

Lanes = tuple[str, ...]

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip
_FROM_HALF = "float from_half(ushort bits) { return vload_half(0, (const __private half *)&bits); }"
_TO_HALF = (
    "ushort to_half(float x) "
    "{ ushort bits; vstore_half_rte(x, 0, (__private half *)&bits); return bits; }"
)


class OpenClPrinter:
    """One kernel. Its frame names the arguments."""

    GLOBAL, LOCAL, CONSTANT = "__global", "__local", "__constant"

    def __init__(self, target: Target) -> None:
        self.target = target
        self._preamble = {"#pragma OPENCL FP_CONTRACT OFF": None}
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        # The expressions that each open block has named already.
        self._scopes: list[dict[tuple[str, str], str]] = [{}]

    def kernel(
        self, parameters: Sequence[Type], buffers: Sequence[bool], threads: int, greedy: bool
    ) -> str:
        """The program. `buffers` says which are read-only; each comes with a byte offset."""
        arguments = [f"{self._spell(type)} n{i}" for i, type in enumerate(parameters)]
        starts = []
        for i, read_only in enumerate(buffers):
            pointer = f"__global {'const ' * read_only}uchar *"
            arguments += [f"{pointer}restrict memory{i}", f"long offset{i}"]
            starts.append(f"  {pointer}b{i} = memory{i} + offset{i};")
        head = [
            f"__kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))",
            f"void kernel_main({', '.join(arguments)}) {{",
        ]
        return "\n".join(
            [*self._preamble, *head, *starts, *self._declarations, *self._lines, "}\n"]
        )

    def parameter(self, number: int) -> Lanes:
        return (f"n{number}",)

    def buffer(self, number: int) -> str:
        return f"b{number}"

    def identifier(self, of_group: bool) -> Lanes:
        return (self._name("uint", f"(uint)get_{'group' if of_group else 'local'}_id(0)"),)

    def local(self, size: int) -> str:
        name = f"local{next(self._numbers)}"
        self._declarations.append(f"  __local uint4 {name}[{-(-size // 16)}];")
        return name

    def table(self, words: Sequence[int]) -> str:
        name, listed = f"table{next(self._numbers)}", ", ".join(f"{word}u" for word in words)
        self._preamble[f"__constant uint {name}[] __attribute__((aligned(16))) = {{{listed}}};"] = (
            None
        )
        return name

    def barrier(self, global_too: bool) -> None:
        self._statement(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * global_too});")

    def atomic(self, op: Atomic, pointer: Pointer, operands: Sequence[Value]) -> Lanes:
        type, family = self._spell(pointer.type), "atomic"
        if pointer.type.bits == 64:
            self._enable(f"cl_khr_int64_{'extended' if op in ('min', 'max') else 'base'}_atomics")
            family = "atom"
        arguments = [f"(volatile {pointer.space} {type} *){pointer.ref}"]
        arguments += [operand.ref[0] for operand in operands]
        return (self._fresh(type, f"{family}_{op}({', '.join(arguments)})"),)

    def constant(self, type: Type, lanes: Sequence[int | float]) -> Lanes:
        return tuple(self._literal(number, type) for number in lanes)

    def unary(self, op: Unary, a: Value) -> Lanes:
        type = self._spell(a.type)
        if op == "bswap":
            order = "".join(map(str, reversed(range(a.type.size))))
            swap = f"as_{type}(as_uchar{a.type.size}({{}}).s{order})"
            return self._map(a.type, swap, a) if a.type.size > 1 else tuple(a.ref)
        name = "fabs" if op == "abs" and a.type.is_float else op
        return self._map(a.type, f"({type}){name}({{}})", a)

    def binary(self, op: Binary, a: Value, b: Value) -> Lanes:
        if op in ("min", "max"):
            return self._map(a.type, f"{op}({{}}, {{}})", a, b)
        if a.type.is_float or a.type == BOOL:
            return self._map(a.type, f"{{}} {_SYMBOLS[op]} {{}}", a, b)
        plain = op in ("and", "or", "xor", "shr")
        cast = "" if plain else "(ulong)" if a.type.bits == 64 else "(uint)"
        form = f"({self._spell(a.type)})({cast}{{}} {_SYMBOLS[op]} {cast}{{}})"
        return self._map(a.type, form, a, b)

    def compare(self, op: Comparison, a: Value, b: Value) -> Lanes:
        form = "isunordered({}, {})" if op == "unordered" else f"{{}} {_SYMBOLS[op]} {{}}"
        return self._map(BOOL, form, a, b)

    def select(self, condition: Value, a: Value, b: Value) -> Lanes:
        return self._map(a.type, "{} ? {} : {}", condition.spread(a.lanes), a, b)

    def convert(self, a: Value, type: Type) -> Lanes:
        if F16 in (a.type, type):
            self._preamble[_TO_HALF if type == F16 else _FROM_HALF] = None
            return self._map(type, "to_half({})" if type == F16 else "from_half({})", a)
        return self._map(type, "{} & 1" if type == BOOL else f"({self._spell(type)}){{}}", a)

    def bitcast(self, a: Value, type: Type, lanes: int) -> Lanes:
        return self._reinterpret(a.ref, a.type, type)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int | None]) -> Lanes:
        both = (*a.ref, *b.ref)
        return tuple(both[pick or 0] for pick in picks)

    def intrinsic(self, name: str, type: Type, lanes: int, arguments: Sequence[Value]) -> Lanes:
        return self._map(type, f"{name}({', '.join(['{}'] * len(arguments))})", *arguments)

    def advance(self, pointer: Pointer, elements: Value) -> str:
        type = f"{pointer.space} {self._spell(pointer.type)} *"
        return self._name(type, f"({type}){pointer.ref} + {elements.ref[0]}")

    def load(self, pointer: Pointer, lanes: int, alignment: int) -> Lanes:
        word, width, places = self._accesses(pointer, lanes, alignment)
        words: list[str] = []
        for place in places:
            name = self._fresh(self._spell(word, width), place)
            words += [f"{name}.s{i}" for i in range(width)] if width > 1 else [name]
        return self._reinterpret(words, word, pointer.type)

    def store(self, pointer: Pointer, value: Value, alignment: int) -> None:
        word, width, places = self._accesses(pointer, value.lanes, alignment)
        words = self._reinterpret(value.ref, pointer.type, word)
        for i, place in enumerate(places):
            listed = ", ".join(words[i * width : (i + 1) * width])
            self._statement(f"{place} = ({self._spell(word, width)})({listed});")

    def variable(self, type: Type, lanes: int) -> Lanes:
        names = tuple(f"x{next(self._numbers)}" for _ in range(lanes))
        self._declarations.append(f"  {self._spell(type)} {', '.join(names)};")
        return names

    def read(self, variable: Lanes, type: Type, lanes: int) -> Lanes:
        return tuple(self._fresh(self._spell(type), name) for name in variable)

    def write(self, variable: Lanes, value: Value) -> None:
        for name, lane in zip(variable, value.ref, strict=True):
            self._statement(f"{name} = {lane};")

    def begin_loop(self) -> None:
        self._statement("for (;;) {")
        self._scopes.append({})

    def leave_loop_unless(self, condition: Value) -> None:
        self._statement(f"if (!{condition.ref[0]}) break;")

    def begin_if(self, condition: Value) -> None:
        self._statement(f"if ({condition.ref[0]}) {{")
        self._scopes.append({})

    def end_if(self) -> None:
        self._scopes.pop()
        self._statement("}")

    end_loop = end_if

    def _spell(self, type: Type, width: int = 1) -> str:
        if type == F64:
            if not self.target.float64:
                raise DeviceError(
                    "this call computes in float64, which the OpenCL device lacks "
                    "(no cl_khr_fp64); use float32, or device='cpu'"
                )
            self._enable("cl_khr_fp64")
        scalar = {BOOL: "int", F16: "ushort", F32: "float", F64: "double"}.get(type)
        scalar = scalar or "u" * (type.kind == "u") + _INTEGERS[type.bits]
        return scalar if width == 1 else f"{scalar}{width}"

    def _enable(self, extension: str) -> None:
        self._preamble[f"#pragma OPENCL EXTENSION {extension} : enable"] = None

    def _literal(self, number: float, type: Type) -> str:
        if type == F16:
            return self._literal(int(np.float16(number).view(np.uint16)), U16)
        if type.is_float:
            with np.errstate(over="ignore"):
                number = float(np.float32(number) if type == F32 else number)
            text = str(number).upper().replace("INF", "INFINITY")
            if math.isfinite(number):
                text = number.hex() + "f" * (type == F32)
        else:
            text = f"{int(number) % (1 << type.bits):#x}{'UL' if type.bits == 64 else 'U'}"
        return f"(({self._spell(type)}){text})"

    def _statement(self, line: str) -> None:
        self._lines.append("  " * len(self._scopes) + line)

    def _fresh(self, type: str, expression: str) -> str:
        name = f"v{next(self._numbers)}"
        self._statement(f"{type} {name} = {expression};")
        return name

    def _name(self, type: str, expression: str) -> str:
        """A name for an expression that reads no memory and no variable."""
        for scope in self._scopes:
            if name := scope.get((type, expression)):
                return name
        name = self._scopes[-1][type, expression] = self._fresh(type, expression)
        return name

    def _map(self, type: Type, form: str, *operands: Value) -> Lanes:
        spelt = self._spell(type)
        lanes = zip(*(operand.ref for operand in operands), strict=True)
        return tuple(self._name(spelt, form.format(*lane)) for lane in lanes)

    def _reinterpret(self, lanes: Iterable[str], old: Type, new: Type) -> Lanes:
        """The same bits as another type. The first lane is the least significant."""
        spelt, small, large = self._spell(new), *sorted((old.bits, new.bits))
        if self._spell(old) == spelt:
            return tuple(lanes)
        whole, part = self._spell(Type("u", large)), self._spell(Type("u", small))
        shifts = range(0, large, small)
        if old.bits == new.bits:
            bits = list(lanes)
        elif old.bits > new.bits:
            bits = [f"({part})(as_{whole}({x}) >> {shift})" for x in lanes for shift in shifts]
        else:
            placed = zip(lanes, itertools.cycle(shifts))
            terms = [f"({whole})as_{part}({x}) << {shift}" for x, shift in placed]
            groups = (terms[i : i + len(shifts)] for i in range(0, len(terms), len(shifts)))
            bits = [f"({whole})({' | '.join(group)})" for group in groups]
        return tuple(self._name(spelt, f"as_{spelt}({x})") for x in bits)

    def _accesses(
        self, pointer: Pointer, lanes: int, alignment: int
    ) -> tuple[Type, int, list[str]]:
        """The widest accesses that are aligned: their type of word, words in each, and places."""
        type = pointer.type
        size = max(type.size, math.gcd(lanes * type.size, alignment, 16))
        word = type if type.size >= min(size, 4) else U32 if size >= 4 else U16
        width = size // word.size
        array = f"(({pointer.space} {self._spell(word, width)} *){pointer.ref})"
        return word, width, [f"{array}[{i}]" for i in range(lanes * type.size // size)]
