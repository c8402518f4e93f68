"""Affine quantisation."""

from dataclasses import dataclass
from typing import Any

from poolwright.core.arguments import as_number, integer, refusal
from poolwright.core.dtypes import QUANTISED, DType, integer_range, native
from poolwright.core.limits import MAX_SCALE, MIN_SCALE


@dataclass(frozen=True)
class Quant:
    """Says that real = scale * (code - zero_point), for uint8, int8 and int16 codes.

    For a convolution's weights, either number may be an array with one for each output channel.

    >>> import numpy as np, poolwright as pw
    >>> pw.max_pool(np.uint8([12, 14]), 2, quant=pw.Quant(0.5, 10), out_quant=pw.Quant(0.25))
    array([8], dtype=uint8)
    """

    scale: Any
    zero_point: Any = 0


def checked_quant(name: str, quant: object, dtype: DType) -> Quant:
    """`quant` in Python numbers, if it is valid for codes of `dtype`."""
    if not isinstance(quant, Quant):
        raise refusal(name, quant, "it must be a poolwright.Quant(scale, zero_point)")
    if native(dtype) not in QUANTISED:
        raise refusal(
            name, quant, f"codes are uint8, int8 or int16, not {dtype}; convert, or drop {name}"
        )
    scale = as_number(quant.scale)
    if scale is None or not MIN_SCALE <= scale <= MAX_SCALE:
        raise refusal(
            f"{name}.scale", quant.scale, f"it must be one number from {MIN_SCALE} to {MAX_SCALE}"
        )
    zero_point = integer(f"{name}.zero_point", quant.zero_point, *integer_range(dtype))
    return Quant(float(scale), zero_point)
