"""The description of an array, without its data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from poolwright.core.arguments import as_integer, as_sequence, refusal
from poolwright.core.dtypes import DType, as_dtype, native
from poolwright.core.errors import ValidationError
from poolwright.core.layout import checked_layout
from poolwright.core.limits import MAX_BYTE_OFFSET, MAX_RANK
from poolwright.core.quant import Quant, checked_quant
from poolwright.core.strides import byte_bounds, dense_strides, memory_order


@dataclass(frozen=True, init=False)
class TensorSpec:
    """Shape, type, layout, quantisation and byte strides (by default, those of C order).

    >>> TensorSpec((2, 3), "float32", layout="HW").strides
    (12, 4)

    The constructor never raises: `validate` reports the `fault` of a bad spec.
    """

    shape: tuple[int, ...]
    dtype: DType
    layout: str | None
    quant: Quant | None
    strides: tuple[int, ...]
    fault: str = field(default="", repr=False, init=False)

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        layout: str | None = None,
        quant: Quant | None = None,
        strides: Sequence[int] | None = None,
    ) -> None:
        try:
            shape = checked_shape("shape", shape)
            dtype = as_dtype(dtype)
            layout = None if layout is None else checked_layout(layout, len(shape))
            quant = None if quant is None else checked_quant("quant", quant, dtype)
            strides = _checked_strides(strides, shape, dtype.itemsize)
        except ValidationError as error:
            vars(self)["fault"] = str(error)
        vars(self).update(shape=shape, dtype=dtype, layout=layout, quant=quant, strides=strides)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> tuple[int, ...]:
        """The axes as they lie in memory, outermost first."""
        return memory_order(self.shape, self.strides)

    @property
    def byte_bounds(self) -> tuple[int, int]:
        """The offsets from cell (0, ..., 0) of the first byte, and of the byte past the last."""
        return byte_bounds(self.shape, self.strides, self.dtype.itemsize)

    @property
    def element_strides(self) -> tuple[int, ...]:
        itemsize = self.dtype.itemsize
        return tuple([stride // itemsize for stride in self.strides])

    @property
    def has_element_strides(self) -> bool:
        """False for a field of a packed record array, say, which kernels cannot step through."""
        itemsize = self.dtype.itemsize
        return not math.gcd(*self.strides) % itemsize or all(
            size <= 1 or not stride % itemsize
            for size, stride in zip(self.shape, self.strides, strict=True)
        )

    def checked(self) -> "TensorSpec":
        """This spec, or the ValidationError that its constructor held back."""
        if self.fault:
            raise ValidationError(self.fault)
        return self

    def dense(self, order: Iterable[int] | None = None) -> "TensorSpec":
        """The spec of a gapless copy in native byte order, with its axes in `order` or as here."""
        order = self.order if order is None else order
        return dense_spec(self.shape, native(self.dtype), self.layout, self.quant, order)


def dense_spec(
    shape: tuple[int, ...],
    dtype: DType,
    layout: str | None = None,
    quant: Quant | None = None,
    order: Iterable[int] | None = None,
) -> TensorSpec:
    """The spec of a gapless array, from parts that are checked already."""
    spec = object.__new__(TensorSpec)
    strides = dense_strides(shape, dtype.itemsize, order)
    vars(spec).update(shape=shape, dtype=dtype, layout=layout, quant=quant, strides=strides)
    return spec


def checked_shape(name: str, shape: object) -> tuple[int, ...]:
    sizes = _integers(shape)
    if sizes is None or len(sizes) > MAX_RANK or min(sizes, default=0) < 0:
        raise refusal(name, shape, f"it must be a sequence of up to {MAX_RANK} integers, 0 or more")
    if math.prod(filter(None, sizes)) > MAX_BYTE_OFFSET:
        raise refusal(name, shape, f"no array has more than {MAX_BYTE_OFFSET} cells; use pieces")
    return sizes


def _checked_strides(strides: object, shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    if strides is None:
        return dense_strides(shape, itemsize)
    steps = _integers(strides)
    if steps is None or len(steps) != len(shape):
        raise refusal("strides", strides, f"it must be {len(shape)} integers, which count bytes")
    if steps and max(map(abs, steps)) > MAX_BYTE_OFFSET // (sum(shape) + 1):
        # The stride of an axis of one cell is never used, and may be anything.
        steps = tuple(step if size > 1 else 0 for size, step in zip(shape, steps, strict=True))
        low, high = byte_bounds([size or 1 for size in shape], steps, itemsize)
        if high - low > MAX_BYTE_OFFSET:
            raise refusal("strides", strides, f"the array must span under {MAX_BYTE_OFFSET} bytes")
    return steps


def _integers(value: object) -> tuple[int, ...] | None:
    entries = as_sequence(value)
    if entries is None or set(map(type, entries)) == {int}:
        return entries
    integers = tuple(number for number in map(as_integer, entries) if number is not None)
    return integers if len(integers) == len(entries) else None
