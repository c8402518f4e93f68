"""Reading one argument strictly: 2.0 is no integer, and True is no number."""

import operator
import reprlib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from poolwright.core.errors import ValidationError

Choice = TypeVar("Choice", bound=str)


def show(value: object) -> str:
    """A short repr for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "<an enormous number>"


def refusal(name: str, value: object, rule: str) -> ValidationError:
    """The error for `name=value`. `rule` says what must hold, and how to mend the call."""
    return ValidationError(f"{name}={show(value)}: {rule}")


def as_integer(value: Any) -> int | None:
    """The value of a Python or NumPy integer, or None for anything else."""
    if type(value) is int:
        return value
    if isinstance(value, bool | np.bool_):
        return None
    try:
        return operator.index(value)
    except (TypeError, ValueError, RuntimeError):  # the last two come from tensors
        return None


def as_number(value: Any) -> int | float | None:
    """The value of a real Python or NumPy scalar, or None for anything else."""
    if isinstance(value, np.generic) or type(value) is np.ndarray:  # `numpy.ma.masked` is no 0
        value = value.item() if value.ndim == 0 and value.dtype.kind in "iufV" else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if isinstance(value, int) else float(value)


def as_sequence(value: Any) -> tuple[Any, ...] | None:
    """The entries of a tuple, list or small array, or None for anything else."""
    if isinstance(value, tuple | list):
        return tuple(value)
    if isinstance(value, np.ndarray) and value.ndim and max(value.size, *value.shape) <= 1024:
        return tuple(value.tolist())
    return None


def snapshot(value: Any, depth: int = 8) -> Any:
    """An argument as it is now, for use after the call, whatever its owner does to it by then."""
    if not depth or isinstance(value, int | float | str | np.generic | type | None):
        return value
    if isinstance(value, tuple | list):
        return tuple([snapshot(entry, depth - 1) for entry in value])
    if isinstance(value, Mapping):
        return {name: snapshot(entry, depth - 1) for name, entry in value.items()}
    if isinstance(value, np.ndarray):
        return value.copy("K")
    number = as_integer(value) if hasattr(value, "ndim") else None  # a tensor of one cell
    return value if number is None else number


def integer(name: str, value: object, least: int, most: int) -> int:
    number = as_integer(value)
    if number is None or not least <= number <= most:
        raise refusal(name, value, f"it must be an integer from {least} to {most}")
    return number


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_) or as_integer(value) in (0, 1):
        return bool(value)
    raise refusal(name, value, "it must be True or False")


def choice(name: str, value: object, choices: Collection[Choice]) -> Choice:
    if isinstance(value, str):
        for candidate in choices:
            if candidate == value:
                return candidate
    raise refusal(name, value, f"it must be one of {', '.join(map(repr, choices))}")


def is_default(value: object, default: int | str | None) -> bool:
    """Whether an argument was left at `default`, or was given the same value."""
    if value is default:
        return True
    if isinstance(default, str):
        return isinstance(value, str) and value == default
    if isinstance(value, np.bool_):
        return bool(value) is default
    return default is not None and as_number(value) == default
