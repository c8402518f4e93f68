"""Conversions between array cells and floats. LLVM would call a library for several of them."""

from typing import Any

import numpy as np

from poolwright.codegen.types import F16, F32, F64, I32, U16, Type, is_half, storage
from poolwright.codegen.values import Value, minimum, select

_EXPONENT_GAP = 127 - 15  # between the biases of float32 and float16


def to_float(cells: Value, dtype: np.dtype[Any], type: Type) -> Value:
    """The numbers that cells of `dtype` stand for, as `type`."""
    if not is_half(dtype):
        return cells.to(type)
    if dtype.kind != "f":
        return (cells.to(I32) << 16).bitcast(F32).to(type)
    if cells.k.target.isa != "sse2":
        return cells.bitcast(F16).to(F32).to(type)
    bits = cells.to(I32)
    magnitude = bits & 0x7FFF
    finite = ((magnitude << 13).bitcast(F32) * 2.0**_EXPONENT_GAP).bitcast(I32)
    unsigned = select(magnitude >= 0x7C00, finite | 0x7F800000, finite)
    return (unsigned | (bits ^ magnitude) << 16).bitcast(F32).to(type)


def from_float(x: Value, dtype: np.dtype[Any]) -> Value:
    """Cells of the float type `dtype`, rounded once, to nearest even."""
    if not is_half(dtype):
        return x.to(storage(dtype))
    if x.type == F64:
        x = _narrow_to_odd(x)
    bits = x.bitcast(I32)
    if dtype.kind != "f":
        rounded = bits + 0x7FFF + (bits >> 16 & 1)
        return (select(x.is_nan(), 0x7FC00000, rounded) >> 16).to(U16)
    if x.k.target.isa != "sse2":
        return x.to(F16).bitcast(U16)
    magnitude = bits & 0x7FFFFFFF
    normal = magnitude + (0xFFF - (_EXPONENT_GAP << 23)) + (magnitude >> 13 & 1) >> 13
    # Adding a half leaves exactly the digits that a subnormal float16 keeps.
    subnormal = (abs(x) + 0.5).bitcast(I32) - 0x3F000000
    finite = select(abs(x) < 2.0**-14, subnormal, minimum(normal, 0x7C00))
    return (select(x.is_nan(), 0x7E00, finite) | bits >> 16 & 0x8000).to(U16)


def _narrow_to_odd(x: Value) -> Value:
    """To float32, with the last bit set if inexact, so that rounding again is still right."""
    near = x.to(F32)
    back = near.to(F64)
    toward_zero = near.bitcast(I32) - (abs(back) > abs(x)).to(I32)
    return (toward_zero | back.differs(x).to(I32)).bitcast(F32)
