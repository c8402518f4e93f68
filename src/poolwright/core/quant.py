"""Affine quantisation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Quant:
    """Says that real = scale * (code - zero_point), for uint8, int8 and int16 codes."""

    scale: float
    zero_point: int = 0
