"""From SciPy's arguments about a window to poolwright's.

Programs tell its errors apart by their types and by a phrase or two, so ours keep those.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from poolwright.core.arguments import as_sequence, refusal, show
from poolwright.core.dtypes import DType, integer_range, is_float
from poolwright.core.errors import ValidationError

_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


class FilterError(ValidationError, RuntimeError):
    """A bad argument, for which SciPy raises either of these."""


def misuse(name: str, value: object, rule: str) -> FilterError:
    return FilterError(*refusal(name, value, rule).args)


class Form(NamedTuple):
    """All that a filter depends on of its input."""

    ndim: int
    dtype: DType


class Side(NamedTuple):
    """A window along one axis."""

    size: int = 1
    before: int = 0  # taps that come before the cell whose result it gives
    mode: str = "edge"


@dataclass(frozen=True)
class Window:
    sides: tuple[Side, ...]  # one for each axis of the input
    cval: Any = 0

    def mirrored(self) -> "Window":
        return replace(
            self, sides=tuple(s._replace(before=s.size - 1 - s.before) for s in self.sides)
        )

    def for_cells(self, dtype: DType) -> "Window":
        """With a `cval` that integers can hold."""
        if is_float(dtype) or not self.reads_cval or self.cval != self.cval:
            return self
        low, high = integer_range(dtype)
        return replace(self, cval=int(min(max(self.cval, low), high)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.size for side in self.sides)

    @property
    def axes(self) -> tuple[int, ...]:
        """Those that are pooled: at least one, if the input has any."""
        long = tuple(axis for axis, size in enumerate(self.shape) if size > 1)
        return long or tuple(range(len(self.sides)))[-1:]

    @property
    def reads_cval(self) -> bool:
        return any(side.mode == "constant" and side.size > 1 for side in self.sides)

    def pooled(self, taps: NDArray[Any]) -> NDArray[Any]:
        """An array with an entry for each tap, without the axes that are not pooled."""
        return taps.reshape([self.shape[axis] for axis in self.axes])


def checked_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    listed = as_sequence(axes)
    numbers = [operator.index(axis) for axis in ([axes] if listed is None else listed)]
    if not all(-ndim <= axis < ndim for axis in numbers):
        raise refusal("axes", axes, f"one is out of range for an input with {ndim}")
    if len({axis % ndim for axis in numbers}) < len(numbers):
        raise refusal("axes", axes, "axes must be unique")
    return tuple(axis % ndim for axis in numbers)


def per_axis(name: str, value: Any, count: int) -> Sequence[Any]:
    listed = as_sequence(value)
    if listed is not None and len(listed) != count:
        rule = "a sequence argument must have length equal to input rank, or to that of axes"
        raise misuse(name, value, f"{rule}: {count}")
    return [value] * count if listed is None else listed


def at_least_one(size: Any) -> Any:
    if size < 1:
        raise misuse("size", size, "it must be at least 1")
    return size


def box(form: Form, axes: Sequence[int], size: Any, mode: Any, cval: Any, origin: Any) -> Window:
    """Each argument but `cval` is one for all the `axes`, or has one for each."""
    sides = [Side()] * form.ndim
    named = {"size": size, "mode": mode, "origin": origin}
    each = (per_axis(name, value, len(axes)) for name, value in named.items())
    for axis, length, name, shift in zip(axes, *each, strict=True):
        length = max(1, int(length))
        if not isinstance(name, str) or name not in _MODES:
            raise misuse("mode", mode, f"it must be one of {', '.join(_MODES)}")
        before = length // 2 + operator.index(shift)
        if not 0 <= before < length:
            rule = f"for a window of {length} it lies from {-(length // 2)} to {(length - 1) // 2}"
            raise refusal("origin", origin, rule)
        sides[axis] = Side(length, before, _MODES[name])
    return Window(tuple(sides), cval)


def shaped(
    form: Form, axes: Any, name: str, taps: NDArray[Any], mode: Any, cval: Any, origin: Any
) -> Window:
    """That of an array of `taps`. As in SciPy, its axes are the `axes` in rising order."""
    listed = checked_axes(axes, form.ndim)
    if taps.ndim != len(listed) or not taps.size:
        raise FilterError(
            f"{name}.ndim ({taps.ndim}) must match len(axes) ({len(listed)}), and no axis may be "
            f"empty; its shape is {show(taps.shape)}"
        )
    if as_sequence(mode) is not None:
        raise misuse("mode", mode, f"with a {name} array it must be one name for all axes")
    rising = sorted(listed)
    listed = tuple(rising) if len(listed) == form.ndim else listed
    return box(
        form, listed, [taps.shape[rising.index(axis)] for axis in listed], mode, cval, origin
    )
