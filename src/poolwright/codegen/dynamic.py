"""Marks which numbers of a kernel's description are left to run time.

A schedule describes its kernel as nested frozen dataclasses and tuples, and wraps in `Dynamic`
each integer that is not worth baking in. The emitter sees nothing but that description, so
its `repr` is a complete cache key, and problems that differ only in dynamic numbers share code.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from poolwright.codegen.values import Value

Description = TypeVar("Description")

_PLAIN = frozenset([int, bool, str, type(None)])


class Dynamic(int):
    """An integer that reaches the kernel as a parameter. Arithmetic on it gives a plain one."""

    def __repr__(self) -> str:
        return "?"


def parameters(description: object) -> tuple[int, ...]:
    """The dynamic numbers, in the order in which `bind` numbers them."""
    numbers: list[int] = []
    _collect([description], numbers)
    return tuple(numbers)


def _collect(parts: Iterable[Any], numbers: list[int]) -> None:
    for part in parts:
        if type(part) in _PLAIN:
            continue
        if isinstance(part, Dynamic):
            numbers.append(int(part))
        elif isinstance(part, tuple):
            _collect(part, numbers)
        elif hasattr(part, "__dataclass_fields__"):
            _collect(vars(part).values(), numbers)


def bind(description: Description, parameter: Callable[[int], Value]) -> Description:
    """The description as the emitter sees it, with a run-time value for each dynamic number."""
    numbers = iter(range(len(parameters(description))))

    def bound(part: Any) -> Any:
        if isinstance(part, Dynamic):
            return parameter(next(numbers))
        if isinstance(part, tuple):
            return tuple(map(bound, part))
        if dataclasses.is_dataclass(part) and not isinstance(part, type) and parameters(part):
            return dataclasses.replace(part, **{name: bound(v) for name, v in vars(part).items()})
        return part

    result: Description = bound(description)
    return result
