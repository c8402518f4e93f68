"""`activation=`: the limits that a result is held between."""

import math

import numpy as np

from poolwright.core.arguments import as_number, as_sequence, refusal
from poolwright.core.dtypes import DType, integer_range, is_float
from poolwright.core.quant import Quant

Limits = tuple[float, float]
UNLIMITED: Limits = -math.inf, math.inf
_NAMED: dict[str, Limits] = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}


def checked_limits(activation: object) -> Limits:
    """As real numbers."""
    if activation is None:
        return UNLIMITED
    if isinstance(activation, str) and activation in _NAMED:
        return _NAMED[activation]
    match [as_number(limit) for limit in as_sequence(activation) or ()]:
        case [int() | float() as low, int() | float() as high] if low <= high:
            if low < math.inf and high > -math.inf:
                return low, high
    rule = "it must be 'relu', 'relu6', or the least and greatest result, as in (-1, 1)"
    raise refusal("activation", activation, rule)


def cell_limits(limits: Limits, dtype: DType, quant: Quant | None, rounding: str) -> Limits:
    """As a result of this type holds them."""
    if is_float(dtype):
        with np.errstate(over="ignore"):
            low, high = np.array(limits, float).astype(dtype).tolist()
        return low, high
    if quant is not None:
        return _code_limits(limits, quant, dtype, rounding)
    lowest, highest = integer_range(dtype)
    low, high = math.ceil(max(limits[0], lowest)), math.floor(min(limits[1], highest))
    if low > high:
        raise refusal("activation", limits, f"no {dtype.name} lies between its limits")
    return low, high


def _code_limits(limits: Limits, quant: Quant, dtype: DType, rounding: str) -> tuple[int, int]:
    """The codes nearest to the limits. A runtime that is named settles ties in its own way."""
    with np.errstate(over="ignore"):
        steps = np.array(limits, np.float32) / np.float32(quant.scale)
    if rounding == "xnnpack":
        codes = np.rint(steps + np.float32(quant.zero_point))
    elif rounding in ("onnxruntime", "half_even"):
        codes = np.rint(steps) + quant.zero_point
    else:
        codes = np.trunc(steps + np.copysign(0.5, steps, dtype=float)) + quant.zero_point
    low, high = np.clip(codes, *integer_range(dtype))
    return int(low), int(high)
