"""An uncompressed array inside a file, read and written a region at a time."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from poolwright.cli.errors import reading
from poolwright.cli.image import Region

_MAPPED_BYTES = 16 << 20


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
        """Pages count as our memory while they are mapped, so each map serves a few slices."""
        with reading(self.path):
            view = self.mapped()[region]
            result = np.empty_like(view, self.dtype.newbyteorder("="))
            spans = [
                abs(stride) * (size > 1)
                for stride, size in zip(view.strides, view.shape, strict=True)
            ]
            slowest = int(np.argmax(spans))
            step = max(1, _MAPPED_BYTES // max(1, spans[slowest]))
            for start in range(0, view.shape[slowest], step):
                part = (slice(None),) * slowest + (slice(start, start + step),)
                result[part] = self.mapped()[region][part]
        return result

    def __setitem__(self, region: Region, block: np.ndarray[Any, Any]) -> None:
        """Writes in C order, and not through a map, where a full disk would kill the process."""
        strides = np.cumprod([self.dtype.itemsize, *self.shape[:0:-1]])[::-1].tolist()
        spans = [range(size)[part] for part, size in zip(region, self.shape, strict=True)]
        partial = [axis for axis, size in enumerate(self.shape) if len(spans[axis]) < size]
        run_axis = max(partial, default=0)
        first = self.offset + spans[run_axis].start * strides[run_axis]
        outer = [[index * strides[axis] for index in spans[axis]] for axis in range(run_axis)]
        runs = np.ascontiguousarray(block, self.dtype).view(np.uint8)
        runs = runs.reshape(-1, len(spans[run_axis]) * strides[run_axis])
        with self.path.open("rb+") as file:
            for offsets, run in zip(itertools.product(*outer), runs, strict=True):
                file.seek(first + sum(offsets))
                file.write(run.data)
