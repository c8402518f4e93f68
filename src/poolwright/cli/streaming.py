"""Running work on large files through Dask, a block at a time."""

import math
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from poolwright.cli.errors import CommandError, one_line

BLOCK_BYTES = 32 << 20
IN_MEMORY_BYTES = 128 << 20  # up to here, importing Dask would take longer than the work
_CONNECT_SECONDS = 10


def block_shape(data: Any, unit: Sequence[int]) -> tuple[int, ...]:
    """A multiple of `unit` that covers a chunk of the file and is near `BLOCK_BYTES`.

    It grows along the axes that are adjacent in the file, for long reads.
    """
    chunks = getattr(data, "chunks", unit)
    block = [
        max(1, min(size, -(-chunk // step) * step))
        for size, chunk, step in zip(data.shape, chunks, unit, strict=True)
    ]
    axes = range(len(block))
    for axis in axes if getattr(data, "order", "C") == "F" else reversed(axes):
        room = BLOCK_BYTES // (math.prod(block) * data.dtype.itemsize)
        units = -(-data.shape[axis] // block[axis]) or 1
        blocks = -(-units // max(1, room))  # of one size, so that each can reuse another's memory
        block[axis] = max(1, min(data.shape[axis], block[axis] * -(-units // blocks)))
    return tuple(block)


def in_memory(data: Any) -> np.ndarray[Any, Any]:
    return np.asarray(data[(slice(None),) * len(data.shape)])


def in_blocks(data: Any, block: Sequence[int]) -> Any:
    """`data`, an array or a file's reader, as a Dask array."""
    import dask.array as da
    from dask.array.core import normalize_chunks

    dtype = data.dtype.newbyteorder("=")
    return da.map_blocks(
        _Blocks(data),
        name=f"read-{uuid.uuid4().hex}",
        chunks=normalize_chunks(tuple(block), data.shape),
        meta=np.empty((0,) * len(block), dtype),
    )


@dataclass(frozen=True)
class _Blocks:
    data: Any

    def __call__(self, block_info: Any = None) -> Any:
        return self.data[tuple(slice(*ends) for ends in block_info[None]["array-location"])]


@dataclass(frozen=True)
class Engine:
    """Local threads, or the cluster at `scheduler`, whose workers must see the same files."""

    threads: int
    scheduler: str | None = None

    def streams(self, nbytes: int) -> bool:
        return nbytes > IN_MEMORY_BYTES or self.scheduler is not None

    def store(self, arrays: Sequence[Any], targets: Sequence[Any], label: str = "pooling") -> None:
        """Assigns each array to its target. Work that they share is done once."""
        if all(isinstance(array, np.ndarray) for array in arrays):
            for array, target in zip(arrays, targets, strict=True):
                if array.size:
                    target[(slice(None),) * array.ndim] = array
            return
        import dask.array as da
        from dask.base import compute

        job = da.store(list(arrays), list(targets), lock=False, compute=False)
        if self.scheduler:
            self._on_cluster(job)
            return
        from tqdm.dask import TqdmCallback

        # Leaving the pool waits for running tasks, so none writes after a failure's clean-up.
        with ThreadPoolExecutor(self.threads) as pool:
            with TqdmCallback(desc=label, disable=None, leave=False):
                compute(job, scheduler="threads", pool=pool)

    def _on_cluster(self, job: Any) -> None:
        import distributed

        try:
            client = distributed.Client(self.scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            message = f"cannot reach --scheduler {self.scheduler}: {one_line(error)}"
            raise CommandError(message) from error
        with client:
            futures = client.compute(job)
            if sys.stderr.isatty():
                distributed.progress(futures)
            try:
                client.gather(futures)
            except distributed.KilledWorker as error:
                raise CommandError(f"the cluster gave up: {one_line(error)}") from error
