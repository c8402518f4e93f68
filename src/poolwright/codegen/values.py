"""Values of a kernel under construction, and arithmetic on them.

A Python number stands wherever a value can, and arithmetic on numbers alone is done at once.
That is how one schedule serves both a size that is baked in and one known only at run time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from poolwright.codegen.printer import Binary, Comparison, Ref
from poolwright.codegen.types import BOOL, I64, Type

if TYPE_CHECKING:
    from poolwright.codegen.builder import Builder

Int: TypeAlias = "Value | int"
Numeric: TypeAlias = "Value | Given | int | float"
Truth: TypeAlias = "Value | bool"

_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "div": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")


@dataclass(frozen=True)
class Given:
    """A number that reaches the kernel at run time; see `dynamic.Givens`.

    As a Python number does, it takes the type of the value that it meets.
    """

    name: str
    most: int = 0  # a bound on its size, where the code depends on one

    def __repr__(self) -> str:
        return f"<{self.name} {self.most}>"


def size_bound(number: Given | int) -> int:
    return number.most if isinstance(number, Given) else abs(number)


def is_nan(number: Given | float) -> bool:
    return not isinstance(number, Given) and number != number


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A scalar, or a vector of `lanes`. Scalars spread across the lanes of a vector operand."""

    k: Builder
    ref: Ref
    type: Type
    lanes: int = 1

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is built; use select or when")

    def __int__(self) -> int:
        """`int(size)` is how a schedule insists on a size that is baked in."""
        raise TypeError("this number is not known until the kernel runs")

    def __add__(self, other: Numeric) -> Value:
        return _binary("add", self, other)

    def __sub__(self, other: Numeric) -> Value:
        return _binary("sub", self, other)

    def __rsub__(self, other: Numeric) -> Value:
        return _binary("sub", other, self)

    def __mul__(self, other: Numeric) -> Value:
        return _binary("mul", self, other)

    def __truediv__(self, other: Numeric) -> Value:
        return _binary("div", self, other)

    def __rtruediv__(self, other: Numeric) -> Value:
        return _binary("div", other, self)

    def __mod__(self, other: Int) -> Value:
        return _binary("rem", self, other)

    def __rmod__(self, other: Int) -> Value:
        return _binary("rem", other, self)

    def __and__(self, other: Int) -> Value:
        return _binary("and", self, other)

    def __or__(self, other: Int) -> Value:
        return _binary("or", self, other)

    def __xor__(self, other: Int) -> Value:
        return _binary("xor", self, other)

    def __lshift__(self, other: Int) -> Value:
        return _binary("shl", self, other)

    def __rshift__(self, other: Int) -> Value:
        return _binary("shr", self, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__
    # Integer division is only for operands that are not negative.
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__

    def __neg__(self) -> Value:
        return self * -1 if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.type == BOOL else -1)

    def __abs__(self) -> Value:
        if self.type.kind == "u":
            return self
        return self.like(self.k.printer.unary("abs", self))

    def __lt__(self, other: Numeric) -> Value:
        return compare("lt", self, other)

    def __le__(self, other: Numeric) -> Value:
        return compare("le", self, other)

    def __gt__(self, other: Numeric) -> Value:
        return compare("lt", other, self)

    def __ge__(self, other: Numeric) -> Value:
        return compare("le", other, self)

    def equals(self, other: Numeric) -> Value:
        return compare("eq", self, other)

    def differs(self, other: Numeric) -> Value:
        return compare("ne", self, other)

    def is_nan(self) -> Value:
        return compare("unordered", self, self)

    def sqrt(self) -> Value:
        return self.like(self.k.printer.unary("sqrt", self))

    def byte_swapped(self) -> Value:
        bits = self.bitcast(self.type.unsigned)
        return bits.like(self.k.printer.unary("bswap", bits)).bitcast(self.type)

    def to(self, type: Type) -> Value:
        """As a C cast: integers wrap, and floats, which must be in range, lose their fraction."""
        if type == self.type:
            return self
        return Value(self.k, self.k.printer.convert(self, type), type, self.lanes)

    def bitcast(self, type: Type) -> Value:
        """The same bits, in as many lanes of `type` as they fill."""
        if type == self.type:
            return self
        lanes = self.lanes * self.type.bits // type.bits
        return Value(self.k, self.k.printer.bitcast(self, type, lanes), type, lanes)

    def shuffle(self, picks: Sequence[int | None], other: Value | None = None) -> Value:
        """The chosen lanes of this value followed by `other`. None is any value."""
        if len(picks) == self.lanes and all(pick in (i, None) for i, pick in enumerate(picks)):
            return self
        ref = self.k.printer.shuffle(self, self if other is None else other, picks)
        return Value(self.k, ref, self.type, len(picks))

    def part(self, start: int, lanes: int = 1) -> Value:
        return self.shuffle(range(start, start + lanes))

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane; a vector that has those lanes stays as it is."""
        if self.lanes not in (1, lanes):
            raise TypeError(f"cannot spread {self.lanes} lanes over {lanes}")
        return self if self.lanes == lanes else self.shuffle([0] * lanes)

    def like(self, ref: Ref) -> Value:
        return Value(self.k, ref, self.type, self.lanes)


@dataclass(frozen=True, eq=False, slots=True)
class Pointer:
    """An address of cells of `type`. Adding to it counts in those cells."""

    k: Builder
    ref: Ref
    type: Type
    space: str = ""  # a GPU's address space

    def __add__(self, elements: Int) -> Pointer:
        if isinstance(elements, int):
            if elements == 0:
                return self
            elements = self.k.constant(elements, I64)
        return replace(self, ref=self.k.printer.advance(self, elements))

    def cast(self, type: Type) -> Pointer:
        return replace(self, type=type)

    def load(self, lanes: int = 1, alignment: int = 1) -> Value:
        return Value(self.k, self.k.printer.load(self, lanes, alignment), self.type, lanes)

    def store(self, value: Value, alignment: int = 1) -> None:
        if value.type != self.type:
            raise TypeError(f"cannot store {value.type} through a pointer to {self.type}")
        self.k.printer.store(self, value, alignment)


def agree(*operands: Numeric) -> list[Value]:
    """The operands, of which at least one is a value, with one type and one number of lanes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    model = max(values, key=lambda value: value.lanes)
    if any(value.type != model.type for value in values):
        raise TypeError(f"operands of different types: {[value.type for value in values]}")
    return [model.k.value(operand, model.type, model.lanes) for operand in operands]


def _binary(op: Binary, a: Numeric, b: Numeric) -> Value:
    if op in _COMMUTATIVE and not isinstance(a, Value):
        a, b = b, a
    if isinstance(a, Value) and not isinstance(b, Value) and _RIGHT_IDENTITY.get(op) == b:
        return a
    a, b = agree(a, b)
    return a.like(a.k.printer.binary(op, a, b))


def compare(op: Comparison, a: Numeric, b: Numeric) -> Value:
    a, b = agree(a, b)
    return Value(a.k, a.k.printer.compare(op, a, b), BOOL, a.lanes)


@overload
def select(condition: Value, a: Numeric, b: Numeric) -> Value: ...
@overload
def select(condition: Truth, a: Value, b: Value) -> Value: ...
@overload
def select(condition: Truth, a: Int, b: Int) -> Int: ...
def select(condition: Truth, a: Any, b: Any) -> Any:
    """`a` where the condition holds, else `b`. Two numbers take the builder's index type."""
    if not isinstance(condition, Value):
        return a if condition else b
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = condition.k.value(a, condition.k.index)
    a, b = agree(a, b)
    if condition.lanes > 1:
        a, b = a.spread(condition.lanes), b.spread(condition.lanes)
    return a.like(a.k.printer.select(condition, a, b))


@overload
def minimum(a: Value, b: Numeric) -> Value: ...
@overload
def minimum(a: Int, b: Int) -> Int: ...
def minimum(a: Any, b: Any) -> Any:
    """The smaller; `b` if either is NaN."""
    if not isinstance(a, Value) and not isinstance(b, Value):
        return min(a, b)
    a, b = agree(a, b)
    return select(a < b, a, b) if a.type.is_float else _binary("min", a, b)


@overload
def maximum(a: Value, b: Numeric) -> Value: ...
@overload
def maximum(a: Int, b: Int) -> Int: ...
def maximum(a: Any, b: Any) -> Any:
    """The larger; `b` if either is NaN."""
    if not isinstance(a, Value) and not isinstance(b, Value):
        return max(a, b)
    a, b = agree(a, b)
    return select(a > b, a, b) if a.type.is_float else _binary("max", a, b)


def negated(condition: Truth) -> Truth:
    return ~condition if isinstance(condition, Value) else not condition


def ceil_div(a: Int, b: Int) -> Int:
    """For `a` above `-b`, and positive `b`."""
    return (a + (b - 1)) // b


def is_number(value: Int, number: int) -> bool:
    """Whether it is known to be this number as the kernel is built."""
    return isinstance(value, int) and value == number


def times(steps: Int, stride: Int) -> Int:
    """The product, which is a plain 0 if either is: offsets that are known make whole vectors."""
    return 0 if is_number(steps, 0) or is_number(stride, 0) else steps * stride


def dot(steps: Sequence[Int], strides: Sequence[Int]) -> Int:
    return sum(step * stride for step, stride in zip(steps, strides, strict=True))


def assemble(picks: Sequence[tuple[Value, int] | None]) -> Value:
    """A vector made of the given (value, lane) pairs. None is any value."""
    sources = list(dict.fromkeys(pick[0] for pick in picks if pick is not None))
    if len(sources) > 2:
        first = set(sources[: 1 << (len(sources) - 1).bit_length() - 1])
        sides = [None if pick is None else pick[0] in first for pick in picks]
        halves = [
            assemble(
                [pick if side is wanted else None for pick, side in zip(picks, sides, strict=True)]
            )
            for wanted in (False, True)
        ]
        return assemble(
            [None if side is None else (halves[side], i) for i, side in enumerate(sides)]
        )
    width = max(source.lanes for source in sources)
    a, *b = (s.shuffle([*range(s.lanes), *[None] * (width - s.lanes)]) for s in sources)
    order = [
        None if pick is None else pick[1] + width * (pick[0] is not sources[0]) for pick in picks
    ]
    return a.shuffle(order, *b)


def concatenate(values: Sequence[Value]) -> Value:
    if len(values) > 2:
        half = 1 << (len(values) - 1).bit_length() - 1
        values = [concatenate(values[:half]), concatenate(values[half:])]
    return assemble([(value, lane) for value in values for lane in range(value.lanes)])
