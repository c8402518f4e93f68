"""The call cache: what is known about a call that has been made before.

A call is a subject and options. The subject is a NumPy array, or a signature: plain values that
describe arrays. Its key holds the type and value of every part, and no part itself, so a caller may
change a list afterwards. `native/calls.py` spells the keys.
"""

import abc
import dataclasses
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from poolwright.core.quant import Quant
from poolwright.kernels.statistics.statistic import Statistic
from poolwright.runtime import bridge
from poolwright.runtime.launch import Launch
from poolwright.runtime.layouts import layouts_hold
from poolwright.runtime.records import STATE

# Quick functions that turn other types into numbers, strings and tuples. Adapters add their own.
# `tuple` is only for lists and for subclasses of tuple.
FLATTENERS: dict[type, Callable[[Any], object]] = {
    list: tuple,
    abc.ABCMeta: id,
    Quant: operator.attrgetter("scale", "zero_point"),
}
for _dtype in map(np.dtype, "?bBhHiIlLqQefd"):
    FLATTENERS[type(_dtype)] = operator.attrgetter("byteorder")
    FLATTENERS[_dtype.type] = np.generic.item

_NAMES = (str, type)


class CallCache:
    """`find(subject, *options)` gives what was kept, or None.

    `call(x, out, *options)` runs the launch that was kept for a NumPy array, in native code from
    end to end. It gives the result, or None if Python must look at the call.
    """

    def __init__(self, limit: int = 2048) -> None:
        self.call: Callable[..., Any] = _nothing
        self.find: Callable[..., Any] = _nothing
        self._key_of: Callable[..., Hashable | None] | None = None
        self._limit = limit
        # The address of a launch or 0, the value, and the options that are names or classes.
        # A key spells a class by its address, so the class must live as long as the key.
        self._entries: dict[Hashable, tuple[int, Any, list[Any]]] = {}

    def __reduce__(self) -> str:
        return "calls"  # a function that is sent to another process uses the cache there

    def __len__(self) -> int:
        return len(self._entries)

    def keep(self, value: Any, signature: tuple[Any, ...], *options: Any) -> None:
        self._add(0, value, signature, options)

    def keep_launch(self, launch: Launch, x: "np.ndarray[Any, Any]", *options: Any) -> None:
        """`launch` has `x` as its only input."""
        if layouts_hold():
            self._add(launch.address, launch, x, options)

    def forget(self, name: str) -> None:
        """Drops all that was kept with this name among its options."""
        for key, (_, _, names) in self._entries.copy().items():
            if name in names:
                self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()

    def _add(self, address: int, value: Any, subject: Any, options: tuple[Any, ...]) -> None:
        key_of = self._key_of or self._start()
        if (key := key_of(subject, *options)) is not None:
            self._entries[key] = address, value, [o for o in options if isinstance(o, _NAMES)]
        if len(self._entries) > self._limit:
            for oldest in list(self._entries)[: self._limit // 8 + 1]:
                self._entries.pop(oldest, None)

    def _start(self) -> Callable[..., Hashable | None]:
        """Native code is loaded only once there is something to find."""
        if layouts_hold():
            self.call = bridge.builtin("call", self._entries)
            self.find = bridge.builtin("find", self._entries)
            self._key_of = bridge.builtin("key_of")
        else:
            self.find = lambda *call: self._entries.get(_plain_key(*call), (0, None))[1]
            self._key_of = _plain_key
        return self._key_of


def _nothing(*_: Any) -> None:
    return None


def _flatten(value: Any) -> object:
    """For a type without a flattener. What it cannot take is never cached."""
    if isinstance(value, tuple | list):
        return tuple(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, np.dtype):
        return value.str, value.type
    if isinstance(value, type):
        return id(value)
    if isinstance(value, Statistic):
        return repr(value)
    if dataclasses.is_dataclass(value):
        return tuple([getattr(value, field.name) for field in dataclasses.fields(value)])
    if (isinstance(value, np.generic) or type(value) is np.ndarray) and not value.dtype.hasobject:
        cells = value.tobytes()
        return value.dtype, value.shape, cells.hex() if len(cells) <= 256 else _digest(cells)
    return value.hex() if isinstance(value, float) else hex(value)  # or by `__index__`


def _digest(cells: bytes) -> str:
    import hashlib  # it is slow to import

    return hashlib.sha256(cells).hexdigest()


def _plain_key(*call: Any) -> Hashable | None:
    """A key as strict as the native one, for where native code cannot read Python's objects."""

    def spell(value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if kind is tuple:
            return kind, *map(spell, value)
        if kind is dict:
            return kind, *map(spell, value.items())
        if kind in (type(None), bool, int, str, type):
            return kind, value
        return kind, spell(FLATTENERS.get(kind, _flatten)(value))

    try:
        return spell(call)
    except Exception:  # an argument's own methods may raise anything
        return None


STATE.flatteners, STATE.flatten = id(bridge.immortal(FLATTENERS)), id(bridge.immortal(_flatten))

calls = CallCache()
