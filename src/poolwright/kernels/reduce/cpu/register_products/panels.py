"""A layer's weights in the order in which the product takes them: step, filter, cell.

Constant weights are packed when the plan is made. Others are packed by the kernel, into scratch,
just before each use.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.codegen.copies import Extent, copy, fill
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.types import I8, Type, storage
from poolwright.codegen.units import offsets, pieces
from poolwright.codegen.values import Int, Pointer, Value
from poolwright.core.dtypes import DType
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu.register_products.shape import Tiling, weight_centre
from poolwright.kernels.reduce.layer import Layer


def numpy_type(type: Type) -> DType:
    return np.dtype(f"{type.kind}{type.size}")


def centred(layer: Layer, t: Tiling, type: Type) -> NDArray[Any]:
    """The constant weights less their centres, as (groups, filters, taps and channels)."""
    weights: NDArray[Any] = layer.constants["weights"].reshape(layer.depth, -1).T
    weights = weights.reshape(layer.channels.count, layer.filters.size, -1)
    if not type.is_float:
        own = layer.constants["factors"][-1].reshape(*weights.shape[:2], 1)
        centre = weight_centre(layer.numbers, t.product)
        weights = weights - (own if centre is None else np.int32(centre))
    with np.errstate(over="ignore"):
        return weights.astype(numpy_type(type), copy=False)


def packed(layer: Layer, t: Tiling) -> NDArray[Any]:
    """For each group, each panel in turn. Codes stay bytes if they can, whatever the product."""
    weights, filters = centred(layer, t, t.product.weights), layer.filters.size
    if (
        not t.product.weights.is_float
        and weights.min() >= I8.lowest
        and weights.max() <= I8.highest
    ):
        weights = weights.astype(np.int8, copy=False)
    groups, run = len(weights), layer.channels.kernel * (layer.axes[-1].kernel if t.joined else 1)
    spare = (0, 0), (0, t.padded(filters) - filters), (0, 0), (0, -run % t.step)
    steps = np.pad(weights.reshape(groups, filters, -1, run), spare)
    steps = steps.reshape(groups, t.padded(filters), -1, t.step)
    panels = np.split(steps, range(t.width, filters, t.width), axis=1)
    return np.concatenate([panel.swapaxes(1, 2).reshape(groups, -1) for panel in panels], axis=1)


def widen(t: Tiling, sizes: Sequence[int], filters: int, stored: Pointer, panel: Pointer) -> None:
    """Copies a slice of a panel of bytes, in the product's type."""
    width = t.padded(filters)
    run = Extent(t.run(sizes) * t.step * width, 1, 1)
    for source, target in offsets(panel.k, t.runs(sizes), t.strides(t.sizes), t.strides(sizes)):
        ends = stored + source * width, panel + target * width
        copy(*ends, Extent(1, 0, 0), run, lambda codes: codes.to(panel.type))


@dataclass(frozen=True)
class Packer:
    """Packs a slice of a panel. Each filter is first put into one of the `rows`, unless its runs
    lie in memory as they would there."""

    tiling: Tiling
    dtype: DType
    strides: tuple[int, ...]  # of the taps along each axis, and of the channels
    filter_stride: int

    def needs_rows(self, sizes: Sequence[int]) -> bool:
        t = self.tiling
        as_it_is = self.dtype.isnative and storage(self.dtype) == t.product.weights
        each = list(zip(sizes, self.strides, t.strides(sizes), strict=True))[-1 - t.joined :]
        follows = all(size == 1 or stride == step for size, stride, step in each)
        return not (as_it_is and follows and math.prod(sizes) == t.length(sizes))

    def fetch(self, k: CpuKernel, weights: Pointer, filters: int, sizes: Sequence[int]) -> None:
        """Asks for a slice all at once, as its runs are too short for the processor to foresee."""
        *taps, step = self.strides
        if not 0 < step <= math.prod(sizes[:-1]):
            return
        counts = filters, *(sizes[:-1] if step == 1 else ())
        for (start,) in offsets(k, counts, [self.filter_stride, *taps]):
            with k.loop(0, sizes[-1] * step, tuning.CACHE_LINE // weights.type.size) as line:
                k.prefetch(weights + (start + line))

    def pack(
        self,
        weights: Pointer,
        centred: Callable[[Int, Value], Value],
        filters: int,
        sizes: Sequence[int],
        rows: Pointer,
        panel: Pointer,
    ) -> None:
        k, t, zero = weights.k, self.tiling, weights.k.constant(0, panel.type)
        length, width = t.length(sizes), t.padded(filters)
        if width > filters:
            fill(panel, width * length, zero)
        if not self.needs_rows(sizes):
            for start, packed in offsets(k, t.runs(sizes), self.strides, t.strides(sizes)):
                run = self.filter_stride, filters, t.run(sizes)
                self._interleave(weights + start, panel + packed * width, *run)
            return
        if length > math.prod(sizes):
            fill(rows, filters * length, zero)
        with k.loop(0, filters) as i:
            *outer, taps, channels = self._extents(sizes)
            each = [e.length for e in outer], [e.source for e in outer], [e.target for e in outer]
            for start, packed in offsets(k, *each):
                ends = weights + (i * self.filter_stride + start), rows + (i * length + packed)
                copy(*ends, taps, channels, partial(centred, i))
        self._interleave(rows, panel, length, filters, length // t.step)

    def _interleave(
        self, rows: Pointer, panel: Pointer, pitch: int, filters: int, steps: int
    ) -> None:
        k, step = rows.k, self.tiling.step
        width, bits = self.tiling.padded(filters), step * panel.type.bits
        if bits <= 64 and pitch % step == 0:  # a step's weights move as one number
            item = panel.type if step == 1 else Type("i", bits)
            across = Extent(filters, pitch // step, 1)
            # A piece of the panel stays in the first cache until its lines are full.
            for first, some in pieces(k, steps, tuning.PAGE_BYTES // tuning.CACHE_LINE):
                ends = rows.cast(item) + first, panel.cast(item) + first * width
                copy(*ends, Extent(some, 1, width), across)
            return
        with k.loop(0, steps) as i, k.loop(0, filters) as j:
            (panel + (i * width + j) * step).store((rows + (j * pitch + i * step)).load(step))

    def _extents(self, sizes: Sequence[int]) -> list[Extent]:
        *taps, channels = map(Extent, sizes, self.strides, self.tiling.strides(sizes))
        extents = [Extent(1, 0, 0)]
        for extent in (extent for extent in taps if extent.length > 1):
            outer = extents.pop()
            joins = outer.length == 1 or outer.continues(extent)
            extents += [outer.joined(extent)] if joins else [outer, extent]
        return [*extents, channels]
