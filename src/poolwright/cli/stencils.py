"""Footprints and weights, by name or from a file. Each waits to learn how many axes are pooled."""

import argparse
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.core.limits import MAX_STENCIL_TAPS

Stencil = Callable[[int], Any]
_DEVIATIONS = 4  # at which a Gaussian is cut off


def npy_file(text: str) -> Any:
    try:
        with open(text, "rb") as file:
            return np.lib.format.read_array(file)
    except (OSError, ValueError, MemoryError) as error:
        raise argparse.ArgumentTypeError(
            f"{text} is no npy file that can be read: {error}"
        ) from None


def footprint(text: str) -> Stencil:
    return _named(text, "disk:", _disk)


def weights(text: str) -> Stencil:
    return _named(text, "gaussian:", _gaussian)


def _named(text: str, name: str, make: Callable[[list[float]], Any]) -> Stencil:
    if not text.startswith(name):
        array = npy_file(text)
        return lambda _: array
    sizes = list(map(float, text.removeprefix(name).split(",")))
    if not all(0 <= size <= MAX_STENCIL_TAPS for size in sizes):
        raise ValueError(text)

    def stencil(rank: int) -> Any:
        if len(sizes) not in (1, rank):
            raise ValidationError(f"{text} needs one number, or one for each of {rank} pooled axes")
        return make(sizes if sizes[1:] else sizes * rank)

    return stencil


def _offsets(radii: list[int]) -> list[Any]:
    if math.prod(2 * radius + 1 for radius in radii) > MAX_STENCIL_TAPS:
        raise ValidationError(f"a footprint or weights may have up to {MAX_STENCIL_TAPS} taps")
    return [np.arange(-radius, radius + 1) for radius in radii]


def _disk(radii: list[float]) -> Any:
    offsets = _offsets(list(map(int, radii)))
    squares = [(along / (radius or 1)) ** 2 for along, radius in zip(offsets, radii, strict=True)]
    return functools.reduce(np.add.outer, squares) <= 1 + 1e-12  # cells on the rim belong to it


def _gaussian(sigmas: list[float]) -> Any:
    offsets = _offsets([int(_DEVIATIONS * sigma + 0.5) for sigma in sigmas])
    bells = [
        np.exp(-0.5 * (at / (sigma or 1)) ** 2) for at, sigma in zip(offsets, sigmas, strict=True)
    ]
    return tuple(bell / bell.sum() for bell in bells)
