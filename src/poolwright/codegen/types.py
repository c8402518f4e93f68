"""The types that a kernel computes in."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Type:
    """The type of one lane: signed, unsigned, float, a truth value, or an address."""

    kind: Literal["i", "u", "f", "b", "p"]
    bits: int

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}"

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.kind == "i"

    @property
    def signed(self) -> "Type":
        return Type("i", self.bits)

    @property
    def unsigned(self) -> "Type":
        return Type("u", self.bits)

    @property
    def doubled(self) -> "Type":
        return Type(self.kind, 2 * self.bits)

    @property
    def lowest(self) -> int | float:
        if self.is_float:
            return -math.inf
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def highest(self) -> int | float:
        return math.inf if self.is_float else (1 << self.bits - self.is_signed) - 1


I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))
BOOL = Type("b", 1)
ADDRESS = Type("p", 64)


def is_half(dtype: np.dtype[Any]) -> bool:
    """Whether this is float16 or bfloat16."""
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def storage(dtype: np.dtype[Any]) -> Type:
    """The type that holds an array's cells: bool is a byte, and 16-bit floats are their bits."""
    bits = 8 * dtype.itemsize
    if dtype.kind == "i":
        return Type("i", bits)
    return Type("f", bits) if dtype.kind == "f" and bits > 16 else Type("u", bits)
