"""Marks which numbers of a kernel's description are left to run time.

A schedule describes its kernel as nested frozen dataclasses and tuples, and wraps in `Dynamic`
each integer that is not worth baking in. The emitter sees nothing but that description, so
its `repr` is a complete cache key, and problems that differ only in dynamic numbers share code.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from poolwright.codegen.types import storage
from poolwright.codegen.values import Pointer, Value

Description = TypeVar("Description")

_PLAIN = frozenset([int, bool, str, type(None)])


class Dynamic(int):
    """An integer that reaches the kernel as a parameter. Arithmetic on it gives a plain one."""

    def __repr__(self) -> str:
        return "?"


class Table:
    """Constant data, which the emitter sees as a pointer. A CPU's kernel gets it at run time."""

    def __init__(self, array: "np.ndarray[Any, Any]") -> None:
        self.type, self.data = storage(array.dtype), array.tobytes()

    def __repr__(self) -> str:
        return f"[{self.type}]"


def unbound(description: object) -> tuple[list[int], list[Table]]:
    """The dynamic numbers and the tables, in the order in which `bind` meets them."""
    parts = _unbound([description], [])
    numbers = [int(part) for part in parts if isinstance(part, Dynamic)]
    return numbers, [part for part in parts if isinstance(part, Table)]


def _unbound(parts: Iterable[Any], found: list[Dynamic | Table]) -> list[Dynamic | Table]:
    for part in parts:
        if type(part) in _PLAIN:
            continue
        if isinstance(part, Dynamic | Table):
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
