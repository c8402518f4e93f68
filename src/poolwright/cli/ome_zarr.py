"""The levels of an OME-Zarr 0.5 image, and their description."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from poolwright.cli.formats import npy
from poolwright.cli.formats.zarr import create
from poolwright.cli.image import SPATIAL, Axis, Image
from poolwright.cli.pooling import Pooling
from poolwright.cli.streaming import BLOCK_BYTES, Engine, block_shape, in_blocks, in_memory

_LARGEST_BLOCK_BYTES = 4 * BLOCK_BYTES
_AXIS_TYPES = {"T": "time", "C": "channel", "S": "channel"} | dict.fromkeys(SPATIAL, "space")


@dataclass(frozen=True)
class LevelWriter:
    """Each pass over a level writes the next, so memory does not grow with the image."""

    factors: list[dict[str, int]]
    chunk: dict[str, int]
    engine: Engine
    scratch: Path

    def write(self, image: Image, path: Path, op: str, axes: Sequence[Axis] = ()) -> list[Image]:
        """Writes the levels, with any of `axes` that the image lacks, and returns them."""
        zarr.create_group(path)
        load = self._in_blocks if self.engine.streams(image.nbytes) else _in_memory
        first = load(image, self.factors[0] if self.factors else {})
        if op != "mode":
            first = first.in_colour()
        pending = [_in_ome_order(first.in_grey() if op == "avg" else first, axes)]
        levels: list[Image] = []
        for factor in self.factors:
            source = pending[0] if pending else load(levels[-1], factor)
            kernel = [factor[letter] for letter in source.layout if letter in SPATIAL]
            options = {"ceil_mode": True} | ({"rounding": "half_even"} if op == "avg" else {})
            pending.append(Pooling(op, kernel, options)(source))
            levels += self._store(pending, path, len(levels))
            pending = []
        return levels or self._store(pending, path, 0)

    def _chunks(self, image: Image) -> list[int]:
        """Space is tiled. The samples of a pixel stay together, and the rest stand alone."""
        sizes = zip(image.layout, image.data.shape, strict=True)
        return [min(n, self.chunk.get(a, n if a == "S" else 1)) for a, n in sizes]

    def _in_blocks(self, image: Image, factor: dict[str, int]) -> Image:
        """Blocks that hold whole chunks and, unless that is too much, whole windows."""
        data, chunks = image.data, self._chunks(image)
        unit = [math.lcm(n, factor.get(a, 1)) for a, n in zip(image.layout, chunks, strict=True)]
        if _is_too_large(np.minimum(unit, data.shape), data):
            unit = chunks
        block = block_shape(data, unit)
        if _is_too_large(block, data) and not _is_too_large(unit, data):
            # Compressed planes would be decoded again for each block that cuts through them.
            planes = in_blocks(data, block_shape(data, [1] * len(unit)))
            data = npy.save(planes, self.scratch / "scratch.npy", self.engine)
            block = block_shape(data, unit)
        return replace(image, data=in_blocks(data, block))

    def _store(self, levels: list[Image], path: Path, first: int) -> list[Image]:
        arrays, targets = [], []
        for index, level in enumerate(levels, first):
            data, chunks = level.data, self._chunks(level)
            if not isinstance(data, np.ndarray):
                sizes = zip(data.chunksize, chunks, strict=True)
                data = data.rechunk([-(-size // chunk) * chunk for size, chunk in sizes])
            arrays.append(data)
            targets.append(create(level, path / str(index), chunks))
        self.engine.store(arrays, targets, f"level {first + len(levels) - 1}")
        return [replace(level, data=target) for level, target in zip(levels, targets, strict=True)]


def _in_memory(image: Image, factor: dict[str, int]) -> Image:
    return replace(image, data=in_memory(image.data))


def _is_too_large(block: Any, data: Any) -> bool:
    return bool(math.prod(map(int, block)) * data.dtype.itemsize > _LARGEST_BLOCK_BYTES)


def _in_ome_order(image: Image, wanted: Sequence[Axis]) -> Image:
    missing = [axis for axis in wanted if axis.letter not in image.layout]
    axes = [
        replace(axis, name="c" if axis.letter == "S" else axis.letter.lower())
        for axis in (*image.axes, *missing)
    ]
    image = replace(image, data=image.data[..., *[None] * len(missing)], axes=tuple(axes))
    return image.transposed("".join(letter for letter in "TNCSZYX" if letter in image.layout))


def describe(path: Path, **ome: Any) -> None:
    zarr.open_group(path, mode="a").attrs["ome"] = {"version": "0.5", **ome}


def multiscales(levels: list[Image], name: str, op: str) -> list[dict[str, Any]]:
    axes = [
        {"name": axis.name, "type": _AXIS_TYPES.get(axis.letter, "batch"), "unit": axis.unit}
        for axis in levels[0].axes
    ]
    datasets = [
        {
            "path": str(index),
            "coordinateTransformations": [
                {"type": "scale", "scale": [axis.scale for axis in level.axes]},
                {"type": "translation", "translation": [axis.offset for axis in level.axes]},
            ],
        }
        for index, level in enumerate(levels)
    ]
    known = [{key: value for key, value in axis.items() if value} for axis in axes]
    return [{"name": name, "type": op, "axes": known, "datasets": datasets}]
