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

from poolwright.codegen.copies import Convert, Extent, copy, fill
from poolwright.codegen.types import Type, storage
from poolwright.codegen.values import Int, Pointer, Value, dot
from poolwright.core.dtypes import DType
from poolwright.kernels.reduce.cpu.register_products.shape import Tiling
from poolwright.kernels.reduce.layer import Layer


def numpy_type(type: Type) -> DType:
    return np.dtype(f"{type.kind}{type.size}")


def centred(layer: Layer, type: Type) -> NDArray[Any]:
    """The constant weights without their zero points, as (groups, filters, taps and channels)."""
    weights: NDArray[Any] = layer.constants["weights"].reshape(layer.depth, -1).T
    weights = weights.reshape(layer.channels.count, layer.filters.size, -1)
    if not type.is_float:
        weights = weights - layer.constants["factors"][-1].reshape(*weights.shape[:2], 1)
    with np.errstate(over="ignore"):
        return weights.astype(numpy_type(type), copy=False)


def packed(layer: Layer, t: Tiling) -> NDArray[Any]:
    """For each group, each panel in turn."""
    weights, filters = centred(layer, t.product.weights), layer.filters.size
    groups, run = len(weights), layer.channels.kernel * (layer.axes[-1].kernel if t.joined else 1)
    spare = (0, 0), (0, t.padded(filters) - filters), (0, 0), (0, -run % t.step)
    steps = np.pad(weights.reshape(groups, filters, -1, run), spare)
    steps = steps.reshape(groups, t.padded(filters), -1, t.step)
    panels = np.split(steps, range(t.width, filters, t.width), axis=1)
    return np.concatenate([panel.swapaxes(1, 2).reshape(groups, -1) for panel in panels], axis=1)


@dataclass(frozen=True)
class Packer:
    """Packs a slice of a panel. Each filter is first put into one of the `rows`, unless it lies in
    memory as it would there."""

    tiling: Tiling
    dtype: DType
    strides: tuple[int, ...]  # of the taps along each axis, and of the channels
    filter_stride: int

    def needs_rows(self, sizes: Sequence[int]) -> bool:
        t = self.tiling
        as_it_is = self.dtype.isnative and storage(self.dtype) == t.product.weights
        each = zip(sizes, self.strides, t.steps, strict=True)
        follows = all(size == 1 or stride == step for size, stride, step in each)
        return not (as_it_is and follows and math.prod(sizes) == t.length(tuple(sizes)))

    def pack(
        self,
        weights: Pointer,
        centred: Callable[[Int, Value], Value],
        filters: int,
        taps: Sequence[tuple[Int, int]],
        rows: Pointer,
        panel: Pointer,
    ) -> None:
        k, t, sizes = weights.k, self.tiling, tuple(size for _, size in taps)
        length, width = t.length(sizes), t.padded(filters)
        zero = k.constant(0, panel.type)
        weights, pitch = weights + dot([tap for tap, _ in taps], self.strides), self.filter_stride
        if self.needs_rows(sizes):
            if length > math.prod(sizes):
                fill(rows, filters * length, zero)
            with k.loop(0, filters) as i:
                ends = weights + i * pitch, rows + i * length
                _copy_all(*ends, self._extents(sizes), partial(centred, i))
            weights, pitch = rows, length
        if width > filters:
            fill(panel, width * length, zero)
        steps, bits = length // t.step, t.step * panel.type.bits
        if bits <= 64:
            item = panel.type if t.step == 1 else Type("i", bits)
            if pitch % t.step == 0:
                across = Extent(filters, pitch // t.step, 1)
                copy(weights.cast(item), panel.cast(item), Extent(steps, 1, width), across)
                return
        with k.loop(0, steps) as step, k.loop(0, filters) as i:
            cells = (weights + (i * pitch + step * t.step)).load(t.step)
            (panel + (step * width + i) * t.step).store(cells)

    def _extents(self, sizes: Sequence[int]) -> list[Extent]:
        *taps, channels = map(Extent, sizes, self.strides, self.tiling.steps)
        extents = [Extent(1, 0, 0)]
        for extent in (extent for extent in taps if extent.length > 1):
            outer = extents.pop()
            joins = outer.length == 1 or outer.continues(extent)
            extents += [outer.joined(extent)] if joins else [outer, extent]
        return [*extents, channels]


def _copy_all(
    source: Pointer, target: Pointer, extents: Sequence[Extent], convert: Convert
) -> None:
    first, *rest = extents
    if len(rest) == 1:
        copy(source, target, first, rest[0], convert)
        return
    with source.k.loop(0, first.cells) as i:
        _copy_all(source + i * first.source, target + i * first.target, rest, convert)
