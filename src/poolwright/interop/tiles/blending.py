"""Handing tiles to the function, and gathering what it returns."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poolwright.core.dtypes import DType, as_dtype, is_float, mean_dtype, native
from poolwright.core.errors import ValidationError
from poolwright.functional.pooling import avg_pool
from poolwright.interop.tiles import kinds
from poolwright.interop.tiles.tiling import Block, Frame, Numbers, Returned, Tiling
from poolwright.ops.blend import blend

Job = tuple[Numbers, Block]  # an image, and some of its tiles
_COPIED_IN_PARALLEL = 1 << 18  # cells of a tile, from which PyTorch's copy gains on NumPy's


@dataclass
class Mapper:
    """`returned` is known from the first batch on, and each other must agree with it."""

    function: Callable[[Any], Any]
    tiling: Tiling
    batch: int
    returned: Returned | None = None

    def results(self, x: Any, jobs: Sequence[Job]) -> Iterator[Any]:
        """For each tile in turn, in the folded frame, and valid only until the next."""
        is_large = math.prod(self.tiling.frame.shape) >= _COPIED_IN_PARALLEL
        like = kinds.home_of(x) if is_large else kinds.workplace_of(x)
        tiles, dtype = self._tiles(x, jobs, like), native(as_dtype(x.dtype, "x.dtype"))
        for left in range(tile_count(jobs), 0, -self.batch):
            # A copy, so that the function may write to it or keep it.
            shape = (min(left, self.batch), *self.tiling.frame.shape)
            batch = kinds.empty(shape, dtype, kinds.home_of(x))
            cells = kinds.brought(batch, like)
            for place in range(shape[0]):
                cells[place] = next(tiles)
            yield from self.call(kinds.as_given(batch, x))

    def call(self, batch: Any) -> Any:
        values = self.function(batch)
        if not hasattr(values, "dtype"):
            kind = type(values).__name__
            raise ValidationError(f"function returned a {kind}: it must return one array of tiles")
        if (shape := tuple(values.shape))[:1] != (len(batch),):
            rule = "the first axis must have an entry for each tile"
            raise ValidationError(f"function made {shape} from {tuple(batch.shape)}: {rule}")
        dtype = as_dtype(values.dtype, "the dtype that function returns")
        first = self.returned = self.returned or self.tiling.returned(shape[1:], dtype)
        if (shape[1:], mean_dtype(dtype)) != (first.frame.shape, first.dtype):
            found = self.tiling.returned(shape[1:], dtype)
            both = " and then ".join(f"{r.dtype} tiles of {r.frame.shape}" for r in (first, found))
            raise ValidationError(f"function returned {both}: all must be alike")
        values = kinds.dense(kinds.brought(values, kinds.workplace_of(batch)), first.precision)
        return values.reshape(-1, *first.frame.folded.shape)

    def _tiles(self, x: Any, jobs: Sequence[Job], like: Any) -> Iterator[Any]:
        """A store is read a slab at a time."""
        frame = self.tiling.frame
        for image, (down, *across) in jobs:
            for top in down.starts:
                layer = (down._replace(starts=[top]), *across)
                slab = kinds.brought(x[*image, *frame.cut([run.extent for run in layer])], like)
                for box in frame.boxes(layer, [run.starts[0] for run in layer]):
                    yield slab[box]
                del slab  # before the next is read


def tile_count(jobs: Sequence[Job]) -> int:
    return sum(math.prod(len(run.starts) for run in block) for _, block in jobs)


def rounded_for(dtype: DType, means: Any) -> Any:
    """Ready to be cast to that type, which for an integer would truncate and wrap."""
    return means if is_float(dtype) else avg_pool(means, (1,) * means.ndim, dtype=native(dtype))


def shared_frame(frame: Frame) -> Frame:
    """That of the weights and totals which go with a folded frame."""
    return frame._replace(shape=(1, *frame.shape[1:]))


def spread_weights(tiling: Tiling, returned: Returned, like: Any) -> Any:
    frame = shared_frame(returned.frame.folded)
    ones = frame._replace(shape=(1,) * len(frame.shape))
    weights = np.broadcast_to(tiling.weights.reshape(ones.sized(tiling.weights.shape)), frame.shape)
    return kinds.brought(kinds.dense(weights, returned.precision), like)


class Sheet:
    """An array in a folded frame, which holds the cells of a larger one from `origin` on."""

    def __init__(self, array: Any, frame: Frame, origin: Sequence[int]) -> None:
        self.array, self.frame, self.origin = array, frame, list(origin)

    @classmethod
    def over(cls, cells: Sequence[slice], frame: Frame, dtype: DType, like: Any) -> "Sheet":
        array = kinds.empty(frame.sized([c.stop - c.start for c in cells]), dtype, like)
        return cls(array, frame, [c.start for c in cells])

    def __getitem__(self, cells: Sequence[slice]) -> Any:
        own = [slice(c.start - at, c.stop - at) for c, at in zip(cells, self.origin, strict=True)]
        return self.array[self.frame.cut(own)]

    def scroll(self, top: int, stop: int) -> None:
        """Drops the rows above `top`, and keeps those up to `stop`."""
        if step := top - self.origin[0]:
            # In parts that do not overlap their sources.
            for row in range(0, stop - top, step):
                end = min(row + step, stop - top)
                self.array[:, row:end] = self.array[:, row + step : end + step]
        self.origin[0] = top


@dataclass
class Canvas:
    """Running means, and the totals of the weights that went into them."""

    means: Sheet
    totals: Sheet
    team: int = 0

    @classmethod
    def over(cls, cells: Sequence[slice], returned: Returned) -> "Canvas":
        frame, rest = returned.frame.folded, (returned.precision, kinds.HOST)
        totals = Sheet.over(cells, shared_frame(frame), *rest)
        totals.array[...] = 0
        return cls(Sheet.over(cells, frame, *rest), totals)

    def add(self, cells: Sequence[slice], values: Any, weights: Any) -> None:
        blend(values, weights, self.means[cells], self.totals[cells])

    def add_tiles(self, block: Block, results: Iterator[Any], weights: Any) -> None:
        means, totals = (
            map(sheet.array.__getitem__, sheet.frame.boxes(block, sheet.origin))
            for sheet in (self.means, self.totals)
        )
        for mean, total in zip(means, totals, strict=True):
            blend(next(results), weights, mean, total, self.team)
