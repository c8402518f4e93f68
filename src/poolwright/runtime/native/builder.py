"""The kernel builder, with what systems code needs besides: calls, records and atomics.

A routine is a Python function `routine(k, *words)`. Every argument, address and result is a 64-bit
word, which all supported C conventions pass as they do a pointer or a smaller integer.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from poolwright.codegen.builder import Builder
from poolwright.codegen.llvm import LlvmPrinter, typed
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, I32, I64, Type
from poolwright.codegen.values import Int, Pointer, Value
from poolwright.runtime.records import CLOCK, State

Routine = Callable[..., "Int | None"]
Ordering = Literal["monotonic", "acquire", "release", "acq_rel"]

WORD = 8


class View:
    """A record at an address. Reading and assigning its fields emits loads and stores."""

    address: Value
    _layout: type[ctypes.Structure]

    def __init__(self, layout: type[ctypes.Structure], address: Value) -> None:
        vars(self).update(_layout=layout, address=address)

    def __getattr__(self, name: str) -> Value:
        return self._cell(name).load().to(I64)

    def __setattr__(self, name: str, value: Int) -> None:
        cell = self._cell(name)
        cell.store(cell.k.value(value, cell.type))

    def __getitem__(self, index: Int) -> "View":
        return View(self._layout, self.address + index * ctypes.sizeof(self._layout))

    def field(self, name: str) -> Value:
        """The address of a field."""
        return self.address + int(getattr(self._layout, name).offset)

    def _cell(self, name: str) -> Pointer:
        return cells(self.field(name), Type("i", 8 * getattr(self._layout, name).size))


class Words:
    """An array of words at an address."""

    def __init__(self, address: Value) -> None:
        self.address = address

    def __getitem__(self, index: Int) -> Value:
        return (cells(self.address, I64) + index).load()

    def __setitem__(self, index: Int, value: Int) -> None:
        (cells(self.address, I64) + index).store(self.address.k.value(value, I64))


def cells(address: Value, type: Type) -> Pointer:
    printer = address.k.printer
    assert isinstance(printer, LlvmPrinter)
    return Pointer(address.k, printer.assign(f"inttoptr {typed(address)} to ptr"), type)


def is_true(c_int: Value) -> Value:
    """For the result of a C function that returns `int`, and so sets only half of the word."""
    return c_int.to(I32).differs(0)


class NativeBuilder(Builder):
    """Code that is not `hosted` runs without Python, and has no `state`."""

    printer: LlvmPrinter

    def __init__(self, target: Target, hosted: bool = True) -> None:
        super().__init__(target, LlvmPrinter(target))
        self.hosted = hosted
        if hosted:
            self.state = View(State, self._word("load i64, ptr @state"))
        self.callees: list[Routine] = []

    def address_of(self, thing: Routine | str) -> Value:
        """That of a routine, or of the symbol of this name."""
        if not isinstance(thing, str):
            self.callees.append(thing)
            thing = thing.__name__
        return self._word(f"ptrtoint ptr @{thing} to i64")

    def call(self, callee: Routine | Value, *arguments: Int) -> Value:
        """Calls another routine, or the C function at an address."""
        if isinstance(callee, Value):
            name = cells(callee, I64).ref
        else:
            self.callees.append(callee)
            name = "@" + callee.__name__
        words = ", ".join(typed(self.value(argument, I64)) for argument in arguments)
        return self._word(f"call i64 {name}({words})")

    def api(self, name: str, *arguments: Int) -> Value:
        """Calls a function of CPython, NumPy or the system, through its address in the state."""
        return self.call(getattr(self.state, name), *arguments)

    def return_(self, result: Int) -> None:
        self.printer.statement(f"ret {typed(self.value(result, I64))}")

    def return_if(self, condition: Value, result: Int) -> None:
        with self.when(condition):
            self.return_(result)

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self.forever():
            self.leave_unless(condition())
            yield

    def local(self, size: int) -> Value:
        """The address of `size` bytes on the stack."""
        variable = self.printer.variable(Type("i", 8 * size), 1)
        return self._word(f"ptrtoint ptr {variable} to i64")

    def now(self) -> Value:
        """Nanoseconds on a steady clock."""
        if CLOCK == "_PyTime_GetPerfCounter":
            return self.api(CLOCK)
        time = Words(self.local(WORD))
        self.api(CLOCK, time.address)
        return time[0]

    def instruction(self, name: str, *arguments: Value | Pointer) -> None:
        """An intrinsic that returns nothing."""
        types = ["ptr" if isinstance(a, Pointer) else f"i{a.type.bits}" for a in arguments]
        self.printer.declarations[f"declare void @{name}({', '.join(types)})"] = None
        operands = ", ".join(f"{t} {a.ref}" for t, a in zip(types, arguments, strict=True))
        self.printer.statement(f"call void @{name}({operands})")

    def prefetch(self, address: Value) -> None:
        for_reading, all_caches, data = (self.constant(number, I32) for number in (0, 3, 1))
        self.instruction("llvm.prefetch.p0", cells(address, I64), for_reading, all_caches, data)

    def atomic_load(self, address: Value, ordering: Ordering) -> Value:
        return self._word(f"load atomic i64, ptr {cells(address, I64).ref} {ordering}, align 8")

    def atomic_store(self, address: Value, value: Int, ordering: Ordering) -> None:
        word, cell = typed(self.value(value, I64)), cells(address, I64).ref
        self.printer.statement(f"store atomic {word}, ptr {cell} {ordering}, align 8")

    def atomic_update(
        self, op: Literal["add", "or", "xchg"], address: Value, value: Int, ordering: Ordering
    ) -> Value:
        """Returns the word as it was."""
        word, cell = typed(self.value(value, I64)), cells(address, I64).ref
        return self._word(f"atomicrmw {op} ptr {cell}, {word} {ordering}")

    def atomic_replace(self, address: Value, old: int, new: int) -> Value:
        """Whether the word was `old`, and so now is `new`. It acquires and releases."""
        cell = cells(address, I64).ref
        pair = self.printer.assign(f"cmpxchg ptr {cell}, i64 {old}, i64 {new} acq_rel acquire")
        return Value(self, self.printer.assign(f"extractvalue {{i64, i1}} {pair}, 1"), BOOL)

    def _word(self, instruction: str) -> Value:
        return Value(self, self.printer.assign(instruction), I64)


def module_text(target: Target, routines: Sequence[Routine], hosted: bool = True) -> str:
    """The routines and all that they call. The loader points the global `state` at the state.

    A routine that takes `*words` names them in its attribute `words`.
    """
    module = LlvmPrinter(target)
    definitions = ["@state = dso_local global i64 0"] * hosted
    wanted = list(routines)
    for routine in wanted:
        k = NativeBuilder(target, hosted)
        code = routine.__code__
        names = getattr(routine, "words", code.co_varnames[1 : code.co_argcount])
        result = routine(k, *(Value(k, f"%the.{name}", I64) for name in names))
        parameters = ", ".join(f"i64 %the.{name}" for name in names)
        signature = (
            f"dso_local i64 @{routine.__name__}({parameters})"
            ' nounwind "no-builtins" "no-stack-arg-probe"'
        )
        returned = typed(k.value(0 if result is None else result, I64))
        definitions.append(k.printer.function(signature, returned))
        module.declarations |= k.printer.declarations
        wanted += [callee for callee in dict.fromkeys(k.callees) if callee not in wanted]
    return module.module(*definitions)
