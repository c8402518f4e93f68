"""Logarithms and powers in plain arithmetic, because kernels link to no library."""

import math
from collections.abc import Sequence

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
    t = (a_fraction - b_fraction) / (a_fraction + b_fraction)
    terms = 5 if a.type == F32 else 11
    series = _polynomial(t * t, [2 / math.log(2) / (2 * i + 1) for i in range(terms)])
    return t * series + exponent.to(a.type)


def exp2(x: Value) -> Value:
    """2**x, held within the normal range."""
    digits, bias = _format(x)
    x = maximum(minimum(x, bias), 1 - bias)
    biased = (x + (bias + 0.5)).to(I32)
    fraction = x - (biased - bias).to(x.type)
    terms = 8 if x.type == F32 else 14
    series = _polynomial(fraction, [math.log(2) ** i / math.factorial(i) for i in range(terms)])
    return series * (biased.to(x.type.signed) << digits).bitcast(x.type)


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
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total
