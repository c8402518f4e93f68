"""Reading and writing large files a block at a time, through Dask."""

import itertools
import math
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from poolwright.io.errors import FileError, one_line, reading
from poolwright.runtime.threads import get_num_threads

BLOCK_BYTES = 32 << 20
IN_MEMORY_BYTES = 128 << 20  # up to here, importing Dask would take longer than the work
_MOST_DEFAULT_THREADS = 8  # each holds a few blocks, and disks gain little from more

Region: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True)
class Cells:
    """An array in a file, decoded in `chunks`. Slices without a step read a region of it."""

    path: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    read: Callable[[Region], Any]
    page: int | None = None  # the page of a TIFF that holds just these values

    def __getitem__(self, region: Region) -> Any:
        parts = itertools.zip_longest(np.index_exp[region], self.shape, fillvalue=slice(None))
        region = tuple(slice(*part.indices(size)) for part, size in parts)  # type: ignore
        if any(part.step != 1 for part in region):
            raise IndexError("a file is read in slices without a step")
        with reading(self.path):
            return np.asarray(self.read(region), self.dtype.newbyteorder("="))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self[()], dtype, copy=copy)


@dataclass(frozen=True)
class ChunkFiles:
    """Takes regions of whole chunks, and keeps each, encoded, in a file that is whole or absent."""

    folder: Path
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    encode: Callable[[Any], Any]

    def __post_init__(self) -> None:
        # Made here, so that a cluster's late workers cannot bring back a folder that was deleted.
        for place in np.ndindex(*self.grid[:-1]):
            self.file(place).mkdir(parents=True, exist_ok=True)

    @property
    def grid(self) -> list[int]:
        return [-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True)]

    def file(self, place: Sequence[int]) -> Path:
        return self.folder.joinpath(*map(str, place))

    def __setitem__(self, region: Region, block: Any) -> None:
        chunk = np.empty(self.chunks, block.dtype.newbyteorder("<"))
        for part in regions(block.shape, self.chunks):
            corner = zip(region, part, self.chunks, strict=True)
            file = self.file([(outer.start + inner.start) // n for outer, inner, n in corner])
            if not file.exists():  # else it is from a run that this one resumes
                if block[part].shape != chunk.shape:
                    chunk.fill(0)
                chunk[tuple(map(slice, block[part].shape))] = block[part]
                file.with_suffix(".part").write_bytes(self.encode(chunk))
                file.with_suffix(".part").replace(file)


def regions(shape: Sequence[int], block: Sequence[int]) -> Iterator[Region]:
    sides = zip(shape, block, strict=True)
    return itertools.product(*([slice(i, i + n) for i in range(0, size, n)] for size, n in sides))


def block_shape(data: Any, unit: Sequence[int]) -> tuple[int, ...]:
    """A multiple of `unit` that covers a chunk of the file, grown along rows to `BLOCK_BYTES`."""
    chunks = getattr(data, "chunksize", None) or getattr(data, "chunks", None) or unit
    sides = zip(data.shape, chunks, unit, strict=True)
    block = [max(1, min(size, -(-chunk // step) * step)) for size, chunk, step in sides]
    for axis in reversed(range(len(block))):
        room = BLOCK_BYTES // (math.prod(block) * data.dtype.itemsize)
        units = -(-data.shape[axis] // block[axis]) or 1
        blocks = -(-units // max(1, room))  # of one size, so that each can reuse another's memory
        block[axis] = max(1, min(data.shape[axis], block[axis] * -(-units // blocks)))
    return tuple(block)


def loaded(data: Any, lazy: bool, unit: Sequence[int] = ()) -> Any:
    """A NumPy array, or a Dask array whose blocks are multiples of `unit`."""
    if not lazy:
        return np.asarray(data)
    import dask.array as da

    block = block_shape(data, unit or [1] * len(data.shape))
    if isinstance(data, da.Array):
        return data.rechunk(block) if unit else data
    meta = np.empty((0,) * len(block), data.dtype.newbyteorder("="))
    name = f"read-{uuid.uuid4().hex}"  # else Dask would hash the cells
    return da.from_array(data, block, name, getitem=_read_block, meta=meta, inline_array=True)


def _read_block(data: Any, region: Region) -> Any:
    return np.asarray(data[region])


@dataclass(frozen=True)
class Engine:
    """Local threads, or the cluster at `scheduler`, whose workers must see the same files."""

    threads: int | None = None
    scheduler: str | None = None

    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads or min(get_num_threads(), _MOST_DEFAULT_THREADS))

    def streams(self, data: Any) -> bool:
        large = math.prod(data.shape) * data.dtype.itemsize > IN_MEMORY_BYTES
        return large or self.scheduler is not None or hasattr(data, "dask")

    def store(self, arrays: Sequence[Any], targets: Sequence[Any]) -> None:
        """Assigns each array to its target, in whole chunks. Work that they share is done once."""
        # Leaving the pool waits for running tasks, so none writes after a failure's clean-up.
        with self.pool() as pool:
            if all(isinstance(array, np.ndarray) for array in arrays):
                for array, target in zip(arrays, targets, strict=True):
                    parts = list(regions(array.shape, target.chunks))
                    list(pool.map(target.__setitem__, parts, map(array.__getitem__, parts)))
                return
            import dask.array as da
            from dask.base import compute
            from tqdm.dask import TqdmCallback

            whole = [
                x.rechunk([-(-n // m) * m for n, m in zip(x.chunksize, to.chunks, strict=True)])
                for x, to in zip(arrays, targets, strict=True)
            ]
            job = da.store(whole, list(targets), lock=False, compute=False)
            if self.scheduler:
                self._on_cluster(job)
                return
            with TqdmCallback(disable=None, leave=False):
                compute(job, scheduler="threads", pool=pool)

    def _on_cluster(self, job: Any) -> None:
        import distributed

        try:
            with distributed.Client(self.scheduler, timeout=10) as client:
                futures = client.compute(job)
                if sys.stderr.isatty():
                    distributed.progress(futures)
                client.gather(futures)
        except FileError:
            raise
        except Exception as error:
            raise FileError(f"--scheduler {self.scheduler} failed: {one_line(error)}") from error
