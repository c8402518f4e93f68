"""Integer keys that sort as the floats they stand for, with NaN at one end; sorting them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from poolwright.codegen.idioms import with_sign
from poolwright.codegen.types import Type, storage
from poolwright.codegen.values import Value, select
from poolwright.core.dtypes import integer_range, is_float


@dataclass(frozen=True)
class Order:
    """Keys for cells of `dtype`; integers are their own. NaN sorts last if `nan_last`, else first.

    With `merge`, equal numbers have equal keys (both zeros, and every NaN); that costs more.
    """

    dtype: np.dtype[Any]
    nan_last: bool
    merge: bool

    @property
    def type(self) -> Type:
        return storage(self.dtype).signed if is_float(self.dtype) else storage(self.dtype)

    @property
    def nan(self) -> int:
        """The key of NaN, under `merge`."""
        return self._magnitude if self.nan_last else -self._magnitude

    @property
    def opposite(self) -> int:
        """The key at the other end from NaN: an infinity, or the integer type's limit."""
        if not is_float(self.dtype):
            return integer_range(self.dtype)[not self.nan_last]
        if self.merge:
            return -self._infinity if self.nan_last else self._infinity
        return int(self.type.lowest if self.nan_last else self.type.highest)

    def key(self, cells: Value) -> Value:
        if not is_float(self.dtype):
            return cells
        bits = cells.bitcast(self.type)
        if not self.merge:
            turn, target = self._turn - self.nan_last, bits.k.target
            if target.isa == "avx512":
                return select(bits < 0, (int(self.type.lowest) + turn) - bits, bits + turn)
            if target.isa == "avx2":
                return with_sign(bits & self._magnitude, bits) + turn
            return self.fold(bits) + self._turn
        magnitude = bits & self._magnitude
        return select(magnitude > self._infinity, self.nan, select(bits < 0, -magnitude, magnitude))

    def cells(self, key: Value) -> Value:
        if not is_float(self.dtype):
            return key
        if not self.merge:
            key -= self._turn
            if key.k.target.isa not in ("avx2", "avx512"):
                return self.fold(key).bitcast(storage(self.dtype))
            key += int(self.nan_last)
        return (abs(key) | key & ~self._magnitude).bitcast(storage(self.dtype))

    def fold(self, bits: Value) -> Value:
        """Reverses the negative numbers. It is its own inverse."""
        return bits ^ (bits >> self.type.bits - 1) & self._magnitude

    @property
    def _turn(self) -> int:
        """Folding leaves NaNs at both ends. Adding this wraps one lot round to join the other."""
        nans = self._magnitude - self._infinity
        return -nans if self.nan_last else nans

    @property
    def _magnitude(self) -> int:
        return int(self.type.highest)

    @property
    def _infinity(self) -> int:
        return int(np.array(np.inf, self.dtype.newbyteorder("=")).view(f"i{self.dtype.itemsize}"))


def sorting_network(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's merge exchange sort."""
    top = 1 << max(0, math.ceil(math.log2(count)) - 1)
    p = top
    while p:
        q, r, distance = top, 0, p
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & p == r)
            q, r, distance = q // 2, p, q - p
        p //= 2
