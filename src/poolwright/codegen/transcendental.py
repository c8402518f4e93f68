"""Logarithms and powers in plain arithmetic, because kernels link to no library."""

import math
from collections.abc import Sequence

from poolwright.codegen.idioms import multiply_add
from poolwright.codegen.types import F32, I32
from poolwright.codegen.values import Value, maximum, minimum, select


def log2_ratio(a: Value, b: Value) -> Value:
    """log2(a / b) for positive finite operands, even where the quotient would not fit."""
    (a_fraction, a_exponent), (b_fraction, b_exponent) = _split(a), _split(b)
    # Bring the quotient of the fractions near 1, where the series of atanh is short and exact.
    high = a_fraction > b_fraction * math.sqrt(2)
    low = b_fraction > a_fraction * math.sqrt(2)
    a_fraction = select(low, a_fraction * 2, a_fraction)
    b_fraction = select(high, b_fraction * 2, b_fraction)
    exponent = a_exponent - b_exponent + high.to(I32) - low.to(I32)
    return _log2_near_one(a_fraction, b_fraction, 5 if a.type == F32 else 11) + exponent.to(a.type)


def exp2(x: Value) -> Value:
    """2**x, held within the normal range."""
    digits, bias = _format(x)
    x = maximum(minimum(x, bias), 1 - bias)
    biased = (x + (bias + 0.5)).to(I32)
    fraction = x - (biased - bias).to(x.type)
    series = _exp2_near_zero(fraction, 8 if x.type == F32 else 14)
    return series * (biased.to(x.type.signed) << digits).bitcast(x.type)


def moderate_power(x: Value, p: Value) -> Value:
    """x**p for a scalar p from 1 to 16, and x above 0. It raises no flag.

    What is out of range, as for a subnormal, infinite or NaN x, comes near that end of the range.
    """
    high = _leading_digits(p)
    return _power(x, high, p - high, saturates=True)


def moderate_root(x: Value, p: Value) -> Value:
    """Its inverse, for a normal x."""
    high, leading = _leading_digits(1 / p), _leading_digits(p)
    return _power(x, high, (1 - high * leading - high * (p - leading)) / p, saturates=False)


def _leading_digits(x: Value) -> Value:
    """So few that their product with an exponent is exact."""
    return (x.bitcast(x.type.signed) & -1 << _format(x)[0] - 9).bitcast(x.type)


def _power(x: Value, high: Value, low: Value, saturates: bool) -> Value:
    """To the power of `high + low`. The large part of the logarithm is never rounded."""
    (digits, bias), bits, is_short = _format(x), x.type.unsigned, x.type == F32
    least = int(math.sqrt(2) * 2**digits) + (bias - 2 << digits)  # the bits of the least fraction
    moved = x.bitcast(bits) + ((bias << digits) - least)
    fraction = ((moved & (1 << digits) - 1) + least).bitcast(x.type)
    exponent = (moved >> digits | bias + digits << digits).bitcast(x.type) - (2.0**digits + bias)
    logarithm = _log2_near_one(fraction, x.k.constant(1, x.type), 4 if is_short else 10)
    large, small = exponent * high, multiply_add(logarithm, high + low, exponent * low)
    zero = 1.5 * 2.0**digits + bias  # the last bits of numbers near this are a biased exponent
    whole = large + small + zero
    series = _exp2_near_zero(large - (whole - zero) + small, 7 if is_short else 13)
    whole = maximum(minimum(whole, zero + bias - 1), zero - bias + 2) if saturates else whole
    return series * (whole.bitcast(bits) << digits).bitcast(x.type)


def _log2_near_one(a: Value, b: Value, terms: int) -> Value:
    t = (a - b) / (a + b)
    return t * _polynomial(t * t, [2 / math.log(2) / (2 * i + 1) for i in range(terms)])


def _exp2_near_zero(x: Value, terms: int) -> Value:
    return _polynomial(x, [math.log(2) ** i / math.factorial(i) for i in range(terms)])


def integer_power(x: Value, power: int) -> Value:
    if power == 1:
        return x
    root = integer_power(x, power // 2)
    return root * root * x if power % 2 else root * root


def _format(x: Value) -> tuple[int, int]:
    """The bits of the fraction, and the bias of the exponent."""
    return (23, 127) if x.type == F32 else (52, 1023)


def _split(x: Value) -> tuple[Value, Value]:
    """A fraction in [1, 2), and the exponent plus a constant."""
    digits, bias = _format(x)
    subnormal = x < 2.0 ** (1 - bias)
    bits = select(subnormal, x * 2.0**digits, x).bitcast(x.type.unsigned)
    fraction = (bits & (1 << digits) - 1 | bias << digits).bitcast(x.type)
    return fraction, (bits >> digits).to(I32) - subnormal.to(I32) * digits


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total, *others = (x.k.constant(number, x.type, x.lanes) for number in reversed(coefficients))
    for coefficient in others:
        total = multiply_add(total, x, coefficient)
    return total
