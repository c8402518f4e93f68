"""Result types, exact integer arithmetic, and float64 arithmetic that stays in range."""

from fractions import Fraction
from typing import Any

import numpy as np

from poolwright.core.quant import Quant

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"  # bfloat16 has no kind of its own


def limits(dtype: DType) -> tuple[Any, Any]:
    if is_float(dtype):
        return -np.inf, np.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def neighbours(value: Any, dtype: DType) -> Array:
    """The finite values of `dtype` on each side of `value`; twice the same if one is lacking."""
    if is_float(dtype):
        near = np.nextafter(np.array(value, dtype), np.array([-np.inf, np.inf], dtype))
        return np.asarray(near[np.isfinite(near)][[0, -1]])
    lowest, highest = limits(dtype)
    return np.array([n for n in (int(value) - 1, int(value) + 1) if lowest <= n <= highest], dtype)[
        [0, -1]
    ]


def sum_type(dtype: DType) -> DType:
    return np.dtype("float32") if dtype == "float16" else np.zeros(1, dtype).sum().dtype


def mean_type(dtype: DType) -> DType:
    return np.dtype("float32") if dtype.kind == "b" else dtype


def spread_type(dtype: DType) -> DType:
    return np.result_type(dtype, "float32")


def exact_sum(taps: Array) -> Array:
    """Sums over the last axis, as Python integers."""
    return np.asarray(taps.astype("int64" if taps.itemsize < 8 else object).sum(-1), object)


def magnitude(taps: Array) -> Array:
    """A power of two near each window's largest finite tap, by which to scale it."""
    largest = np.where(np.isfinite(taps), abs(taps), 0).max(-1)
    return np.asarray(np.ldexp(0.5, np.frexp(largest)[1]))


def round_quotient(numerator: Array, denominator: Array, rounding: str) -> Array:
    floor, twice_rest = numerator // denominator, 2 * (numerator % denominator)
    above, tie = twice_rest > denominator, twice_rest == denominator
    up = {
        "half_away": above | (tie & (numerator > 0)),
        "half_even": above | (tie & (floor % 2 == 1)),
        "trunc": (twice_rest > 0) & (numerator < 0),
        "floor": False,
    }[rounding]
    return np.where(up, floor + 1, floor)


def from_quotient(
    numerator: Array,
    denominator: Any,
    dtype: DType,
    rounding: str = "half_away",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
) -> Array:
    """An exact quotient of integers, in steps of `quant.scale` from real 0, as `dtype`."""
    numerator, denominator = numerator.astype(object), np.asarray(denominator).astype(object)
    if is_float(dtype):
        quotient = (numerator / denominator).astype("float64")
        return from_float(quotient * (quant.scale if quant else 1), dtype)
    zero_point = 0
    if quant:
        out_quant = out_quant or quant
        ratio = Fraction(float(quant.scale)) / Fraction(float(out_quant.scale))
        numerator, denominator = numerator * ratio.numerator, denominator * ratio.denominator
        zero_point = int(out_quant.zero_point)
    if rounding == "half_even":
        codes = round_quotient(numerator, denominator, rounding) + zero_point
    else:
        codes = round_quotient(numerator + zero_point * denominator, denominator, rounding)
    return np.asarray(codes.clip(*limits(dtype)), dtype)


def from_float(values: Array, dtype: DType) -> Array:
    """float64 as `dtype`: to an integer it rounds half away, saturates, and makes NaN 0."""
    if is_float(dtype):
        with np.errstate(over="ignore", invalid="ignore"):
            return values.astype(dtype)
    values = np.nan_to_num(values).clip(-(2.0**65), 2.0**65)
    fraction, whole = np.modf(values)
    rounded = np.frompyfunc(int, 1, 1)(whole + np.trunc(2 * fraction))
    return np.asarray(rounded.clip(*limits(dtype)), dtype)


def activation_limits(activation: Any) -> tuple[float, float]:
    named = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}
    low, high = named[activation] if isinstance(activation, str | None) else activation
    return low, high


def code_limits(real: tuple[float, float], quant: Quant, dtype: DType, rounding: str) -> Array:
    """The codes of two real numbers, as a runtime finds them in float32."""
    steps = (np.array(real, "float32") / np.float32(quant.scale)).clip(-(2**17), 2**17)
    if rounding == "xnnpack":
        codes = np.rint(steps + np.float32(quant.zero_point))
    elif rounding in ("onnxruntime", "half_even"):
        codes = np.rint(steps) + quant.zero_point
    else:
        codes = from_float(steps.astype(float), np.dtype("int64")) + quant.zero_point
    return np.asarray(codes.clip(*limits(dtype)), dtype)
