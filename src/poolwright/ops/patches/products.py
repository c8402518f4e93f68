"""Running a convolution: for each tile, im2col into the workspace and a product by BLAS."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poolwright.core.spec import dense_spec
from poolwright.devices import Device, cpu
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.patches.tiling import Tiling
from poolwright.ops.pool import Pool
from poolwright.runtime.memory import join_group

_MOST_KEPT = 1024  # tiles whose geometry is worked out once
_LONG_RUN = 256  # cells, enough for one of NumPy's inner loops
_BIAS_COPIES = 64

Array = NDArray[Any]


class Slab(NamedTuple):
    """Some taps of a tile's patches."""

    taps: slice
    cells: tuple[slice, ...]  # of the image
    extract: Callable[[Array, list[Array]], Array]  # from those cells and the workspace


class Tile(NamedTuple):
    groups: slice
    outputs: slice
    windows: tuple[slice, ...]
    slabs: tuple[Slab, ...]


class TiledProducts:
    """An executable whose arrays are the image, the weights, any bias, and the result.

    im2col runs on the calling thread alone, which leaves the other cores to BLAS's threads.
    """

    units = 1

    def __init__(self, tiling: Tiling, device: Device) -> None:
        self._tiling, self._device = tiling, device
        patches = self._patches = tiling.conv.patches
        self._order = patches.channel + patches.batch + patches.pooled
        self._groups = patches.windows[patches.channel[0]].count
        self._buffers = tiling.buffers
        self.workspace_bytes = tiling.workspace_bytes
        self._group = join_group(self.workspace_bytes)
        self._extractor = functools.lru_cache(256)(self._new_extractor)
        first = list(itertools.islice(self._tiles(), _MOST_KEPT + 1))
        self._kept = first if len(first) <= _MOST_KEPT else None

    def run(self, *arrays: Any, part: tuple[int, int] | None = None) -> None:
        image, weights, *bias, result = arrays
        dtype, groups = self._tiling.conv.dtype, self._groups
        result = result.transpose(self._order)
        result = result.reshape(groups, -1, *result.shape[1:])
        with np.errstate(all="ignore"), self._group.borrow(self.workspace_bytes) as block:
            weights = np.ascontiguousarray(weights, dtype).reshape(groups, result.shape[1], -1)
            offsets = self._repeated(np.asarray(bias[0], dtype)) if bias else None
            np.setbufsize(_LONG_RUN)  # until the `errstate` ends; NumPy copies shorter runs
            buffers, start = [], 0
            for kind, cells in self._buffers:
                buffers.append(np.ndarray(cells, kind, block, start))
                start += -(-cells * kind.itemsize // 64) * 64
            for tile in self._kept or self._tiles():
                self._multiply(tile, image, weights, offsets, result, buffers)

    def _repeated(self, bias: Array) -> Array:
        """As (groups, outputs, 1, windows). A few channels side by side are slow to add to."""
        copies = 1 if self._patches.channels_first or bias.size >= _LONG_RUN else _BIAS_COPIES
        return np.tile(bias, (copies, 1)).T.reshape(self._groups, -1, 1, copies)

    def _multiply(
        self,
        tile: Tile,
        image: Array,
        weights: Array,
        bias: Array | None,
        result: Array,
        buffers: list[Array],
    ) -> None:
        channels, direct = (tile.groups, tile.outputs), self._tiling.writes_result
        target = result[channels + tile.windows]
        shape = (*target.shape[:2], math.prod(target.shape[2:]))
        total = target.reshape(shape) if direct else self._matrices(buffers[2], shape)
        for number, slab in enumerate(tile.slabs):
            product = self._matrices(buffers[3], shape) if number else total
            matrix = slab.extract(image[slab.cells], buffers)
            np.matmul(weights[(*channels, slab.taps)], matrix, out=product)
            if number:
                total += product
        if bias is not None:
            copies = math.gcd(shape[2], bias.shape[3])
            runs = total.reshape(*shape[:2], -1, copies)
            runs += bias[channels][..., :copies]
        if not direct:
            np.copyto(target, total.reshape(target.shape), casting="unsafe")

    def _matrices(self, buffer: Array, shape: tuple[int, ...]) -> Array:
        """The start of the buffer as (groups, taps or channels, windows)."""
        groups, rows, windows = shape
        cells = buffer[: groups * rows * windows]
        if self._tiling.columns:
            return cells.reshape(shape)
        return cells.reshape(groups, windows, rows).swapaxes(1, 2)

    def _tiles(self) -> Iterator[Tile]:
        tiling, (channel, *axes) = self._tiling, self._order
        outputs = tiling.conv.result.shape[channel] // self._groups
        for box in tiling.window_boxes():
            groups, *windows = _slices(box[axis] for axis in (channel, *axes))
            slabs = tuple(self._slabs(box))
            for first in range(0, outputs, tiling.outputs):
                yield Tile(groups, slice(first, first + tiling.outputs), tuple(windows), slabs)

    def _slabs(self, windows: dict[int, range]) -> Iterator[Slab]:
        start = 0
        for taps in self._tiling.tap_boxes():
            piece, cells = self._patches.cropped(windows, taps)
            yield Slab(slice(start, start + piece.patch_length), cells, self._extractor(piece))
            start += piece.patch_length

    def _new_extractor(self, piece: Patches) -> Callable[[Array, list[Array]], Array]:
        from poolwright.kernels import registry

        tiling, device, order = self._tiling, self._device, self._order
        groups, *counts = piece.counts(order)
        shape = (groups, piece.patch_length, math.prod(counts))
        if tiling.reads_image:
            return lambda cells, _: cells.transpose(order).reshape(shape)
        image, dtype = tiling.conv.image, tiling.conv.dtype
        flat = dense_spec((math.prod(shape),), tiling.conv.result.dtype)
        im2col = device.load(
            registry.select(tiling.extraction(piece), device.target), [image], [flat]
        )
        widen = None
        if flat.dtype != dtype:
            widen = Pool("sum", 1, dtype=dtype).configure(flat).executable
        assert isinstance(im2col, cpu.Executable) and isinstance(widen, cpu.Executable | None)

        def extract(cells: Array, buffers: list[Array]) -> Array:
            im2col.launch_raw(1, cells, buffers[widen is not None])
            if widen is not None:
                widen.launch_raw(1, buffers[1], buffers[0])
            return self._matrices(buffers[0], shape)

        return extract


def _slices(ranges: Iterable[range]) -> list[slice]:
    return [slice(some.start, some.stop) for some in ranges]
