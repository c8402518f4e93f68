"""NumPy's .npy files, which name no axes. They are also the scratch files of other formats."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from poolwright.io.blocks import Cells, Engine, Region, regions
from poolwright.io.image import UNKNOWN, Image
from poolwright.io.paths import local

_SLABS = 16


def read(path: Any, part: Any = None) -> Image:
    mapped = np.lib.format.open_memmap(local(path), mode="r")  # refuses pickled objects
    return Image.of(flat_cells(path, mapped), UNKNOWN * mapped.ndim)


def flat_cells(path: Any, mapped: Any) -> Cells:
    order: Any = "C" if mapped.flags.c_contiguous else "F"
    form: Any = mapped.filename, mapped.dtype, "r", mapped.offset, mapped.shape, order

    def read_region(region: Region) -> Any:
        """A slab at a time, since a map's pages count as our memory for as long as it lasts."""
        block = np.empty_like(np.memmap(*form)[region], subok=False)
        outer = int(np.argmax(np.multiply(block.strides, np.greater(block.shape, 1))))
        slab = [max(1, -(-n // _SLABS) if at == outer else n) for at, n in enumerate(block.shape)]
        for part in regions(block.shape, slab):
            block[part] = np.memmap(*form)[region][part]
        return block

    chunks = tuple(n if (at, order) == (0, "F") else 1 for at, n in enumerate(mapped.shape))
    return Cells(path, mapped.shape, mapped.dtype, chunks, read_region)


@dataclass(frozen=True)
class _Rows:
    """Writes in C order, and not through a map, where a full disk would kill the process."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    def __setitem__(self, region: Region, block: Any) -> None:
        spans = [range(size)[part] for part, size in zip(region, self.shape, strict=True)]
        axis = max((at for at, size in enumerate(self.shape) if len(spans[at]) < size), default=0)
        runs = np.ascontiguousarray(block).reshape(-1, math.prod(block.shape[axis:]))
        starts = itertools.product(*spans[:axis], *(span[:1] for span in spans[axis:]))
        with self.path.open("rb+") as file:
            for start, run in zip(starts, runs, strict=True):
                file.seek(self.offset + run.itemsize * int(np.ravel_multi_index(start, self.shape)))
                file.write(run.view(np.uint8).data)


def holds(image: Image, path: Any) -> set[str]:
    return set()


def write(image: Image, path: Path, engine: Engine) -> None:
    save(image.data, path, engine)


def save(data: Any, path: Path, engine: Engine) -> Any:
    """Returns a map of the file."""
    shape = tuple(map(int, data.shape))
    with path.open("wb") as file:
        header = {"descr": data.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        chunks = getattr(data, "chunksize", shape)
        target = _Rows(path, file.tell(), shape, tuple(max(1, n) for n in chunks))
    engine.store([data], [target])
    return np.load(path, mmap_mode="r")


def computed(data: Any, beside: Path, engine: Engine) -> Any:
    """`data` for a library that wants the whole array: a Dask array goes to a scratch file."""
    if isinstance(data, np.ndarray):
        return data
    return np.asarray(save(data, beside.with_name(f"{data.name}.npy"), engine))
