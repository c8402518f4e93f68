"""How a convolution is cut into matrix products that fit the cache and the workspace."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.core.dtypes import FLOAT32, DType
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import dense_strides
from poolwright.kernels.expand.problem import ExpandProblem
from poolwright.ops.patches.geometry import Patches

_CACHED_BYTES = 2 << 20  # a tile is at least this large, if there is that much to do
# BLAS rearranges the weights for every product, which this many patches make up for.
_ENOUGH_PATCHES = 1024
# With a tile of 16-bit cells beside the first, and two of the second, these come to 15 MB.
_MOST_TILE_BYTES = 6_000_000
_MOST_RESULT_BYTES = 3_000_000
# An image with this many windows is worth a product of its own.
_LARGE_PLANE = 128


class Convolution(NamedTuple):
    patches: Patches
    image: TensorSpec
    result: TensorSpec
    constants: tuple[NDArray[Any], ...] = ()

    @property
    def dtype(self) -> DType:
        """The type that BLAS multiplies in."""
        return FLOAT32 if self.result.dtype.itemsize == 2 else self.result.dtype


@dataclass(frozen=True)
class Tiling:
    """The extents of a tile. Its matrix is (groups, taps, windows), whichever way it is stored."""

    conv: Convolution
    groups: int
    windows: tuple[int, ...]  # along the batch and the pooled axes
    taps: tuple[int, ...]  # along `tap_axes`
    outputs: int  # channels of one group
    columns: bool
    reads_image: bool  # the image is the matrix already
    writes_result: bool  # BLAS can write to the result

    @classmethod
    def of(cls, conv: Convolution) -> "Tiling":
        patches, itemsize = conv.patches, conv.dtype.itemsize
        (channel,), axes = patches.channel, patches.batch + patches.pooled
        group, counts = patches.windows[channel], patches.counts(axes)
        most_tile, most_result = _MOST_TILE_BYTES // itemsize, _MOST_RESULT_BYTES // itemsize
        taps = _box(patches.kernels(patches.tap_axes), most_tile // 16)
        outputs = min(conv.result.shape[channel] // group.count, most_result // 16)
        length, cached = math.prod(taps), _CACHED_BYTES // itemsize

        # Groups whose channels are neighbours share cache lines, so a tile takes them together.
        together = 1 if patches.channels_first else min(group.count, max(1, 64 // group.kernel))
        together = min(together, most_tile // length, most_result // outputs)
        most = max(_ENOUGH_PATCHES, cached // (together * max(length, outputs)))
        most = min(most, most_tile // (together * length), most_result // (together * outputs))
        plane = math.prod(patches.counts(patches.pooled))
        if patches.channels_first and plane >= _LARGE_PLANE:
            most = min(most, plane)
        windows = _box(counts, most)
        room = cached // (math.prod(windows) * max(length, outputs))
        groups = min(group.count, max(together, room))

        def is_matrix(spec: TensorSpec) -> bool:
            steps = spec.element_strides
            along = _one_step(windows, [steps[axis] for axis in axes])
            return spec.dtype == conv.dtype and min(along, steps[channel]) == 1

        pointwise = all(
            (w := patches.windows[axis]).kernel == w.stride == 1 and w.count == w.size
            for axis in patches.pooled
        )
        columns = patches.channels_first or (group.count > 1 and group.kernel < 8)
        whole = length == patches.patch_length
        direct = whole and pointwise and is_matrix(conv.image), whole and is_matrix(conv.result)
        return cls(conv, groups, windows, taps, outputs, columns, *direct)

    @property
    def tile_cells(self) -> int:
        cells = self.groups * math.prod(self.taps) * math.prod(self.windows)
        return 0 if self.reads_image else cells

    @property
    def result_cells(self) -> int:
        return 0 if self.writes_result else self.groups * self.outputs * math.prod(self.windows)

    @property
    def buffers(self) -> list[tuple[DType, int]]:
        """The workspace: the tile, the same before it is widened, a result, and a partial one."""
        dtype, source = self.conv.dtype, self.conv.result.dtype
        in_parts = math.prod(self.taps) < self.conv.patches.patch_length
        return [
            (dtype, self.tile_cells),
            (source, self.tile_cells * (source != dtype)),
            (dtype, self.result_cells),
            (dtype, self.result_cells * in_parts),
        ]

    @property
    def workspace_bytes(self) -> int:
        return sum(-(-cells * dtype.itemsize // 64) * 64 for dtype, cells in self.buffers)

    def window_boxes(self) -> Iterator[dict[int, range]]:
        patches = self.conv.patches
        axes = patches.batch + patches.pooled + patches.channel
        return _boxes(axes, patches.counts(axes), (*self.windows, self.groups))

    def tap_boxes(self) -> Iterator[dict[int, range]]:
        patches = self.conv.patches
        return _boxes(patches.tap_axes, patches.kernels(patches.tap_axes), self.taps)

    def extraction(self, tile: Patches) -> ExpandProblem:
        """Writes the matrix of a tile densely, with the batch among the windows."""
        axes, image = tile.batch + tile.pooled, self.conv.image
        count, length = math.prod(tile.counts(axes)), tile.patch_length
        steps = dense_strides(tile.counts(axes), 1 if self.columns else length)
        between = dict(zip(axes + tile.channel, (*steps, count * length), strict=True))
        placed = tile.axes(image.element_strides, between, count if self.columns else 1)
        return ExpandProblem.of(placed, image.dtype)

    def program(self, target: Target) -> Program:
        """What a plan shows: the im2col kernel of the first tile."""
        from poolwright.kernels import registry

        shape = f"{math.prod(self.windows)} patches of {math.prod(self.taps)} taps"
        if self.reads_image:
            explanation = f"conv_direct: BLAS reads the image itself, {shape} at a time"
            return Program((), self.workspace_bytes, "conv_direct", explanation)
        tile, _ = self.conv.patches.cropped(next(self.window_boxes()), next(self.tap_boxes()))
        inner = registry.select(self.extraction(tile), target)
        explanation = f"conv_tiled: BLAS multiplies tiles of {shape}, from\n{inner.explanation}"
        return replace(
            inner, shared_bytes=self.workspace_bytes, name="conv_tiled", explanation=explanation
        )


def _box(extents: Sequence[int], most: int) -> tuple[int, ...]:
    """The extents of even pieces of at most `most` cells, each contiguous in row-major order."""
    box = []
    for extent in reversed(extents):
        box.append(-(-extent // -(-extent // max(1, most))))
        most = most // extent
    return tuple(box[::-1])


def _boxes(
    axes: Sequence[int], extents: Sequence[int], box: Sequence[int]
) -> Iterator[dict[int, range]]:
    if not axes:
        yield {}
        return
    for start in range(0, extents[0], box[0]):
        for inner in _boxes(axes[1:], extents[1:], box[1:]):
            yield {axes[0]: range(start, min(start + box[0], extents[0])), **inner}


def _one_step(extents: Sequence[int], steps: Sequence[int]) -> int:
    """The stride with which these axes can be walked as one, or 0 if there is none."""
    moving = [(n, step) for n, step in zip(extents, steps, strict=True) if n > 1] or [(1, 1)]
    joined = all(outer == n * step for (_, outer), (n, step) in itertools.pairwise(moving))
    return moving[-1][1] if joined else 0
