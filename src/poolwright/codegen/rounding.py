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
    spare = max(0, highest.bit_length() - (24 if x.type == F32 else 53))
    top = highest >> spare << spare
    shift = x.k.scalar(offset, x.type)
    held = minimum(maximum(select(x.is_nan(), 0, x), lowest - shift), top - shift)
    whole = held.to(type)
    rest = held - whole.to(x.type)
    if rounding == "floor":
        whole = whole - (rest < 0).to(type)
    elif rounding != "trunc":
        away = abs(rest) >= 0.5
        if rounding == "half_even":
            away = (abs(rest) > 0.5) | away & (whole & 1).differs(0)
        whole = select(away, select(rest < 0, whole - 1, whole + 1), whole)
    return select(x > top, highest, whole) if spare else whole
