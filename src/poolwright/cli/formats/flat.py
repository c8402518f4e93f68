"""An uncompressed array inside a file, read and written a region at a time."""

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from poolwright.cli.errors import reading
from poolwright.cli.image import Region

_FEW_CELLS, _MOST_CELLS = 1 << 14, 1 << 21  # in one read that takes more than is wanted
_MOST_EXCESS = 8


@dataclass(frozen=True)
class FlatFile:
    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"

    @property
    def chunks(self) -> tuple[int, ...]:
        return (1,) * len(self.shape)

    def mapped(self) -> np.ndarray[Any, Any]:
        return np.asarray(
            np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)
        )

    def __getitem__(self, region: Region) -> np.ndarray[Any, Any]:
        """Reads, since a map takes twice as long and its pages count as our memory."""
        if self.order == "F":
            return replace(self, shape=self.shape[::-1], order="C")[region[::-1]].T
        spans = self._spans(region)
        result = np.empty([len(span) for span in spans], self.dtype)
        if not result.size:
            return result
        axis = next(axis for axis in range(len(spans)) if self._reads_at_once(spans, axis))
        runs = result.reshape(-1, *result.shape[axis:])
        shape = (len(spans[axis]), *self.shape[axis + 1 :])
        wider = None if shape == runs.shape[1:] else np.empty(shape, self.dtype)
        with reading(self.path), self.path.open("rb") as file:
            for offset, run in zip(self._offsets(spans, axis), runs, strict=True):
                target = run if wider is None else wider
                file.seek(offset)
                if file.readinto(target.view(np.uint8).data) < target.nbytes:
                    raise ValueError("it ends before its cells do")
                if wider is not None:
                    run[...] = wider[:, *region[axis + 1 :]]
        return result.astype(self.dtype.newbyteorder("="), copy=False)

    def __setitem__(self, region: Region, block: np.ndarray[Any, Any]) -> None:
        """Writes in C order, and not through a map, where a full disk would kill the process."""
        spans = self._spans(region)
        partial = [axis for axis, size in enumerate(self.shape) if len(spans[axis]) < size]
        axis = max(partial, default=0)
        runs = np.ascontiguousarray(block, self.dtype).reshape(-1, math.prod(block.shape[axis:]))
        with self.path.open("rb+") as file:
            for offset, run in zip(self._offsets(spans, axis), runs.view(np.uint8), strict=True):
                file.seek(offset)
                file.write(run.data)

    def _spans(self, region: Region) -> list[range]:
        return [range(size)[part] for part, size in zip(region, self.shape, strict=True)]

    def _reads_at_once(self, spans: list[range], axis: int) -> bool:
        """Whether to take a span of `axis` with the axes after it whole, and drop the excess."""
        wanted = math.prod(map(len, spans[axis:]))
        read = len(spans[axis]) * math.prod(self.shape[axis + 1 :])
        return read == wanted or read <= min(_MOST_CELLS, max(_MOST_EXCESS * wanted, _FEW_CELLS))

    def _offsets(self, spans: list[range], axis: int) -> Iterator[int]:
        """Where the span of `axis` starts in the file, for each place on the axes before it."""
        strides = [math.prod(self.shape[at + 1 :]) for at in range(axis + 1)]
        for place in itertools.product(*spans[:axis], spans[axis][:1]):
            yield self.offset + self.dtype.itemsize * sum(map(operator.mul, place, strides))
