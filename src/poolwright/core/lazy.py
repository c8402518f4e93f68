"""Attributes that are worked out on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    """Python 3.11's own has a lock for each class, which a child of `fork` may inherit held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # Threads that race all get the first one's value.
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
