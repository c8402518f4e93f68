"""Where the tiles lie, what they weigh, and the shape of what a function makes of them."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from poolwright.core.arguments import as_integer, as_number, as_sequence, choice, refusal
from poolwright.core.dtypes import DType, is_float, is_supported, mean_dtype
from poolwright.core.errors import ValidationError
from poolwright.core.layout import POOLED, checked_layout, mend, pooled_axes
from poolwright.ops.placing import host_array

Numbers = tuple[int, ...]
# The Gaussian is that of MONAI and nnU-Net, and the floor MONAI's.
_DEVIATIONS_IN_A_TILE, _LEAST_GAUSSIAN = 8, 1e-3
_LEAST_WEIGHT = 1e-30  # beside the greatest; float32 holds it


class Run(NamedTuple):
    """Neighbouring tiles along one axis, and the cells whose results are wanted of them."""

    starts: Sequence[int]
    side: int
    wanted: slice

    @property
    def extent(self) -> slice:
        return slice(self.starts[0], self.starts[-1] + self.side)

    def touching(self, first: int, stop: int) -> "Run":
        starts = [start for start in self.starts if first - self.side < start < stop]
        return Run(starts, self.side, slice(first, stop))


Block = tuple[Run, ...]  # one for each tiled axis


class Frame(NamedTuple):
    """The shape of one tile, and which of its axes are tiled."""

    shape: Numbers
    tiled: Numbers

    def cut(self, cells: Sequence[slice]) -> tuple[slice, ...]:
        return tuple(self._with(cells, [slice(None)] * len(self.shape)))

    def boxes(self, block: Block, origin: Sequence[int]) -> Iterator[tuple[slice, ...]]:
        """The index of each tile, in an array that starts at `origin`."""
        spans = [
            [slice(start - at, start - at + run.side) for start in run.starts]
            for run, at in zip(block, origin, strict=True)
        ]
        return itertools.product(*self._with(spans, [[slice(None)]] * len(self.shape)))

    def sized(self, sizes: Sequence[int]) -> Numbers:
        return tuple(self._with(sizes, list(self.shape)))

    @property
    def folded(self) -> "Frame":
        """With exactly one axis before the first tiled one."""
        first = self.tiled[0]
        shape = (math.prod(self.shape[:first]), *self.shape[first:])
        return Frame(shape, tuple(axis - first + 1 for axis in self.tiled))

    def _with(self, entries: Sequence[Any], others: list[Any]) -> list[Any]:
        for axis, entry in zip(self.tiled, entries, strict=True):
            others[axis] = entry
        return others


class Returned(NamedTuple):
    """What the function makes of one tile."""

    frame: Frame
    dtype: DType

    @property
    def precision(self) -> DType:
        wide = self.dtype.itemsize >= (8 if is_float(self.dtype) else 4)
        return np.dtype(np.float64 if wide else np.float32)


@dataclass(frozen=True)
class Tiling:
    images: Numbers  # the lengths of the leading N and T axes
    frame: Frame
    whole: Block
    weights: NDArray[Any]  # with the tiled axes only

    @classmethod
    def of(cls, shape: Numbers, tile: Any, overlap: Any, weights: Any, layout: Any) -> Self:
        rank = len(shape)
        if not shape or not all(shape):
            raise refusal("x.shape", shape, "it needs an axis, and a cell along each, for a tile")
        layout = None if layout is None else checked_layout(layout, rank)
        if not (axes := pooled_axes(layout, rank)):
            raise refusal("layout", layout, f"some axis must be tiled, with a letter from {POOLED}")
        if layout is None and rank >= 3 and as_sequence(tile) is None:
            rule = f"without a layout it is unclear which of the {rank} axes to tile"
            raise refusal("tile", tile, f"{rule}; {mend(rank)}, or one entry for each axis")
        asked = [as_integer(entry) or 0 for entry in _each("tile", tile, len(axes))]
        if not all(0 < side < 2**62 for side in asked):
            raise refusal("tile", tile, "each side must be a positive integer")
        runs = []
        for axis, side, entry in zip(
            axes, asked, _each("overlap", overlap, len(axes)), strict=True
        ):
            if (share := as_number(entry)) is None or not 0 <= share < 1:
                raise refusal("overlap", overlap, "it is a share of a tile, from 0 up to but not 1")
            size, side = shape[axis], min(side, shape[axis])
            starts = [*range(0, size - side, max(1, int(side * (1 - share)))), size - side]
            runs.append(Run(starts, side, slice(0, size)))
        lead = 0 if layout is None else rank - len(layout.lstrip("NT"))
        sides, image = (
            [run.side for run in runs],
            Frame(shape[lead:], tuple(a - lead for a in axes)),
        )
        frame = image._replace(shape=image.sized(sides))
        return cls(shape[:lead], frame, tuple(runs), _weights(weights, asked, sides))

    def shape(self, frame: Frame) -> Numbers:
        """That of the array whose tiles have this frame."""
        return (*self.images, *frame.sized([run.wanted.stop for run in self.whole]))

    def returned(self, shape: Numbers, dtype: DType) -> Returned:
        """The other axes may change their lengths, and one for channels may come or go."""
        given, count = self.frame, len(self.whole)
        sides, places = [run.side for run in self.whole], [given.tiled]
        if len(shape) != len(given.shape):
            is_near = len(shape) in (count, count + 1)
            places = [tuple(range(n, n + count)) for n in range(len(shape) - count + 1) if is_near]
        frames = [frame for at in places if (frame := Frame(shape, at)).sized(sides) == shape]
        if len(frames) == 1 and all(shape):
            return Returned(frames[0], mean_dtype(dtype))
        rule = "it must keep the lengths of the tiled axes"
        if frames[1:]:
            rule = "it is unclear which axis is new; give x a channel axis, and name it in layout"
        raise ValidationError(f"function made tiles of {shape} from tiles of {given.shape}: {rule}")


def _each(name: str, value: Any, count: int) -> Sequence[Any]:
    if (entries := as_sequence(value)) is None:
        return [value] * count
    if len(entries) != count:
        rule = f"it needs one entry for each of the {count} tiled axes, which layout names"
        raise refusal(name, value, rule)
    return entries


def _weights(weights: Any, asked: Sequence[int], sides: Sequence[int]) -> NDArray[Any]:
    """A tile that was cut down to `x` takes those of its middle."""
    cuts = [(n - side) // 2 for n, side in zip(asked, sides, strict=True)]
    if weights is None:
        return np.ones(sides, np.float32)
    if isinstance(weights, str):
        choice("weights", weights, ["gaussian"])
        bells = [
            np.exp(-0.5 * ((np.arange(side) + cut - (n - 1) / 2) * _DEVIATIONS_IN_A_TILE / n) ** 2)
            for n, side, cut in zip(asked, sides, cuts, strict=True)
        ]
        bell = functools.reduce(np.multiply.outer, [each.astype(np.float32) for each in bells])
        return np.maximum(bell, _LEAST_GAUSSIAN, out=bell)
    array = host_array("weights", weights)
    if array.shape != tuple(asked):
        raise refusal("weights.shape", array.shape, f"it must be the tile's, {tuple(asked)}")
    array = array.astype(np.float64) if is_supported(array.dtype) else np.zeros(1)
    if not array.min() > _LEAST_WEIGHT * abs(array.max()):
        rule = "each must be finite and positive, since a cell at the border lies in only one tile"
        raise refusal("weights", weights, rule)
    middle = array[*[slice(cut, cut + side) for cut, side in zip(cuts, sides, strict=True)]]
    return np.asarray(middle / array.max())
