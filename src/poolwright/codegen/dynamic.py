"""Marks which numbers of a kernel's description are left to run time.

A schedule describes its kernel as nested frozen dataclasses and tuples, and wraps in `Dynamic`
each integer that is not worth baking in. The emitter sees nothing but that description, so
its `repr` is a complete cache key, and problems that differ only in dynamic numbers share code.
Numbers that are data and not sizes, such as a scale, are `Givens`.
"""

import dataclasses
import itertools
import math
import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from poolwright.codegen.types import F32, F64, Type, storage
from poolwright.codegen.values import Given, Pointer, Value

Description = TypeVar("Description")

_PLAIN = frozenset([int, float, bool, str, range, Type, Given, type(None)])
_WORDS = range(5)


class Dynamic(int):
    """An integer that reaches the kernel as a parameter. Arithmetic on it gives a plain one."""

    def __repr__(self) -> str:
        return "?"


class Table:
    """Constant data, which the emitter sees as a pointer. A CPU's kernel gets it at run time."""

    def __init__(self, array: "np.ndarray[Any, Any]") -> None:
        self.type, self.data = storage(array.dtype), np.frombuffer(array.tobytes(), np.uint8)

    def move_to(self, place: "np.ndarray[Any, Any]") -> None:
        """So that a layer's weights are not held twice."""
        place[:] = self.data
        self.data = place

    def __repr__(self) -> str:
        return f"[{self.type}]"


class Givens:
    """The numbers that the `Given`s of a description stand for. It may lie anywhere in that."""

    def __init__(self) -> None:
        self.numbers: dict[str, int | float] = {}
        self.only: Type | None = None  # if set, no other type is asked for, which saves parameters

    def add(self, name: str, number: int | float, most: int = 0) -> Any:
        self.numbers[name] = number
        return Given(name, most)

    def __repr__(self) -> str:
        return "givens"


class Unbound(NamedTuple):
    """The dynamic numbers and the tables, in the order in which `bind` meets them."""

    numbers: list[int]
    tables: list[Table]
    words: list[int]  # of the givens, which are the next parameters; see `Builder.value`
    places: dict[str, int]  # the number of each given's first parameter


def unbound(description: object) -> Unbound:
    found = Unbound([], [], [], {})
    givens: dict[str, int | float] = {}
    only: dict[str, Type | None] = {}
    for part in _unbound([description], []):
        if isinstance(part, Givens):
            only |= dict.fromkeys(part.numbers, part.only)
            for name, number in part.numbers.items():
                assert givens.setdefault(name, number) in [number], f"two numbers are named {name}"
        elif isinstance(part, Table):
            found.tables.append(part)
        else:
            found.numbers.append(int(part))
    for name, number in givens.items():
        words = _WORDS if (type := only[name]) is None else words_of(type)
        found.places[name] = len(found.numbers) + len(found.words) - words.start
        found.words.extend(_words(number)[words.start : words.stop])
    return found


def words_of(type: Type) -> range:
    """Those of a given's parameters that hold it in this type, the lower half first."""
    first = {F64: 2, F32: 4}.get(type, 0)
    return range(first, first + 1 + (type.bits == 64))


def _words(number: int | float) -> tuple[int, ...]:
    """As a 64-bit integer, a float64 and a float32, so that no thread of a GPU need convert it."""
    whole = int(number) % (1 << 64) if math.isfinite(number) else 0
    single = number if abs(number) < 2.0**128 - 2.0**103 else number * math.inf
    return struct.unpack("5i", struct.pack("=Qdf", whole, number, single))


def _unbound(parts: Iterable[Any], found: list[Any]) -> list[Any]:
    for part in parts:
        if type(part) in _PLAIN:
            continue
        if isinstance(part, (Dynamic, Table, Givens)):
            found.append(part)
        elif isinstance(part, tuple):
            _unbound(part, found)
        elif hasattr(part, "__dataclass_fields__"):
            _unbound(vars(part).values(), found)
    return found


def bind(
    description: Description, parameter: Callable[[int], Value], table: Callable[[Table], Pointer]
) -> Description:
    """The description as the emitter sees it, with a run-time value for each dynamic number."""
    numbers = itertools.count()

    def bound(part: Any) -> Any:
        if isinstance(part, Dynamic):
            return parameter(next(numbers))
        if isinstance(part, Table):
            return table(part)
        if isinstance(part, tuple):
            return tuple(map(bound, part))
        if dataclasses.is_dataclass(part) and not isinstance(part, type) and _unbound([part], []):
            return dataclasses.replace(part, **{name: bound(v) for name, v in vars(part).items()})
        return part

    result: Description = bound(description)
    return result
