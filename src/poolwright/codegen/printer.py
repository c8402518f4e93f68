"""What a printer must be able to spell. The builder has already made types and lanes agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from poolwright.codegen.types import Type

if TYPE_CHECKING:
    from poolwright.codegen.values import Pointer, Value

# A printer's own handle on a value; the builder only passes it around.
Ref = Any

# "div" and "rem" of integers take operands that are not negative. "shr" keeps the sign of signed
# types. "min" and "max" are for integers. Integers wrap.
Binary = Literal["add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "min", "max"]
Unary = Literal["abs", "sqrt", "bswap"]
# With a NaN, "ne" and "unordered" are true and the others false.
Comparison = Literal["lt", "le", "eq", "ne", "unordered"]
Atomic = Literal["add", "min", "max", "cmpxchg"]


class Printer(Protocol):
    def constant(self, type: Type, lanes: Sequence[int | float]) -> Ref: ...

    def unary(self, op: Unary, a: Value) -> Ref: ...

    def binary(self, op: Binary, a: Value, b: Value) -> Ref: ...

    def compare(self, op: Comparison, a: Value, b: Value) -> Ref: ...

    def select(self, condition: Value, a: Value, b: Value) -> Ref:
        """The condition has one lane, or as many as the values."""

    def convert(self, a: Value, type: Type) -> Ref:
        """As a C cast; a float must lie within the range of the integer type it goes to."""

    def bitcast(self, a: Value, type: Type, lanes: int) -> Ref: ...

    def shuffle(self, a: Value, b: Value, picks: Sequence[int | None]) -> Ref:
        """Lanes of `a` followed by `b`, which are equally long. None is any value."""

    def intrinsic(self, name: str, type: Type, lanes: int, arguments: Sequence[Value]) -> Ref:
        """An instruction that this printer's targets have; see `idioms`."""

    def advance(self, pointer: Pointer, elements: Value) -> Ref: ...

    def load(self, pointer: Pointer, lanes: int, alignment: int) -> Ref: ...

    def store(self, pointer: Pointer, value: Value, alignment: int) -> None: ...

    def variable(self, type: Type, lanes: int) -> Ref: ...

    def read(self, variable: Ref, type: Type, lanes: int) -> Ref: ...

    def write(self, variable: Ref, value: Value) -> None: ...

    def begin_loop(self) -> None: ...

    def leave_loop_unless(self, condition: Value) -> None: ...

    def end_loop(self) -> None: ...

    def begin_if(self, condition: Value) -> None: ...

    def end_if(self) -> None: ...
