"""Scaling floats, and rounding them to integers."""

from typing import Literal

from poolwright.codegen.types import F32, I32, Type
from poolwright.codegen.values import Given, Value, maximum, minimum, select

Rounding = Literal["half_away", "half_even", "trunc", "floor"]


def is_moderate(factor: Given | float) -> bool:
    """Whether float32 holds it with room to spare. Only such a factor may be a `Given`."""
    return isinstance(factor, Given) or 2.0**-120 < factor < 2.0**120


def scaled(x: Value, factor: float) -> Value:
    """`x * factor`, even for a factor outside the range of float32."""
    if x.type == F32 and not is_moderate(factor):
        root = min(max(factor**0.5, 2.0**-120), 2.0**120)
        return x * root * root
    return x * factor


def rounded(
    x: Value, rounding: Rounding, lowest: int, highest: int, type: Type, offset: Given | int = 0
) -> Value:
    """Rounds, and saturates so that a 16-bit `offset` may be added; NaN gives 0.

    The result is at least 32 bits wide.
    """
    type = I32 if type.bits < 32 else type
    # The largest float that the integer type holds; its own limit may have too many digits.
    digits = 24 if x.type == F32 else 53
    spare = max(0, highest.bit_length() - digits)
    top = highest >> spare << spare
    shift = x.k.scalar(offset, x.type)
    from_zero = lowest == 0 and not isinstance(offset, Given) and offset == 0
    held = maximum(x if from_zero else select(x.is_nan(), 0, x), lowest - shift)
    held = minimum(held, top - shift)
    if rounding == "half_away":  # a whole half would carry the float just below one upward
        held = held + _signed(0.5 - 2.0 ** -(digits + 1), held, from_zero)
    elif rounding == "half_even":  # from this size on, floats are whole
        whole = _signed(2.0 ** (digits - 1), held, from_zero)
        near, is_small = held + whole - whole, highest.bit_length() < digits - 2
        held = near if is_small else select(abs(held) < abs(whole), near, held)
    codes = held.to(type)
    if rounding == "floor" and not from_zero:
        codes = codes - (held < codes.to(x.type)).to(type)
    return select(x > top, highest, codes) if spare else codes


def _signed(size: float, x: Value, is_positive: bool) -> Value:
    """`size` with the sign of `x`."""
    number, bits = x.k.constant(size, x.type, x.lanes), x.type.signed
    if is_positive:
        return number
    return (x.bitcast(bits) & int(bits.lowest) | number.bitcast(bits)).bitcast(x.type)
