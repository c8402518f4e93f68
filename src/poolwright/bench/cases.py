"""A pooling or im2col job to be timed, and its seeded input."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from poolwright.core.dtypes import as_dtype
from poolwright.core.window import AxisWindow

Array = NDArray[Any]
View = Literal["", "fortran", "crop", "flip", "step"]

CACHE_LINE = 64
# Inputs repeat after this prime number of cells: quick to make, too long for a branch predictor.
_PERIOD = 1_000_003


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return np.ndarray(shape, dtype, block, start)


@dataclass(frozen=True)
class Case:
    """One call. `layout` is N and C, either optional, around the last letters of "DHW".

    `op` is max, min, avg, sum, l2, mode, max_indices, nanmean, im2col, adaptive_avg or
    adaptive_max; the last two take `kernel` as their output size. A Fortran `view` is for
    layouts without N and C and windows that are the same on every axis.
    """

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    kernel: int | tuple[int, ...]
    stride: int | None = None
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False
    count_include_pad: bool = False
    view: View = ""
    group: str = ""
    seed: int = 0

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.name, self.op, self.dtype, self.layout, self.view)))

    @property
    def groups(self) -> tuple[str, ...]:
        """The geometric means that this case counts in."""
        family = "im2col" if self.op == "im2col" else "pooling"
        floats = f"float32 {family}" if self.dtype == "float32" else ""
        return tuple(filter(None, (family, floats, self.group)))

    @property
    def is_integer(self) -> bool:
        return as_dtype(self.dtype).kind in "iub"

    @property
    def tolerance(self) -> tuple[float, float]:
        """The relative and absolute difference allowed between two libraries' results."""
        if self.op not in ("avg", "sum", "l2", "nanmean", "adaptive_avg"):
            return 0, 0
        if self.is_integer:
            return 0, int(self.op != "sum")  # each library rounds a mean in its own way
        error = {"float16": 4e-3, "bfloat16": 2e-2}.get(self.dtype, 1e-4)
        return error, error * (math.sqrt(self.taps) if self.op == "sum" else 1)

    @property
    def channels_last(self) -> bool:
        return self.layout.endswith("C")

    @property
    def pooled_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, letter in enumerate(self.layout) if letter not in "NC")

    @property
    def windows(self) -> tuple[AxisWindow, ...]:
        """One for each pooled axis."""
        sizes = [self.shape[axis] for axis in self.pooled_axes]
        kernels = self.kernel if isinstance(self.kernel, tuple) else (self.kernel,) * len(sizes)
        return tuple(map(self._window, sizes, kernels))

    def _window(self, size: int, kernel: int) -> AxisWindow:
        if self.op.startswith("adaptive"):
            return AxisWindow(size, kernel, adaptive=True)
        stride, pad = self.stride or kernel, self.padding
        room = size + 2 * pad - self.dilation * (kernel - 1) - 1
        count = room // stride + 1
        if self.ceil_mode and room % stride and count * stride < size + pad:
            count += 1
        return AxisWindow(size, count, kernel, stride, self.dilation, pad, pad)

    @property
    def taps(self) -> int:
        return math.prod(window.kernel for window in self.windows)

    @property
    def is_global(self) -> bool:
        return all(w.kernel == w.size for w in self.windows) and not self.padding

    @property
    def is_blocks(self) -> bool:
        """Whether the windows are whole blocks that lie side by side."""
        return all(
            w.stride == w.kernel == w.span and not w.before and w.overhang <= 0 and not w.adaptive
            for w in self.windows
        )

    @property
    def pooled_shape(self) -> tuple[int, ...]:
        counts = {axis: w.count for axis, w in zip(self.pooled_axes, self.windows, strict=True)}
        return tuple(counts.get(axis, size) for axis, size in enumerate(self.shape))

    def batched(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """An input or result shape with the N and C axes that the layout lacks."""
        shape = shape if "N" in self.layout else (1, *shape)
        return shape if "C" in self.layout else (shape[0], 1, *shape[1:])

    def traffic(self) -> tuple[int, int]:
        """The bytes that any implementation must read, and must write."""
        itemsize = as_dtype(self.dtype).itemsize
        read = math.prod(self.shape) * itemsize
        for axis, w in zip(self.pooled_axes, self.windows, strict=True):
            inner = self.shape[:axis] if self.view == "fortran" else self.shape[axis + 1 :]
            if not w.adaptive and math.prod(inner) * itemsize >= CACHE_LINE:
                starts = np.arange(w.count) * w.stride - w.before
                cells = np.unique(np.add.outer(starts, np.arange(w.kernel) * w.dilation))
                read = read // w.size * int(np.count_nonzero((cells >= 0) & (cells < w.size)))
        cell = {
            "im2col": itemsize * self.taps,
            "max_indices": itemsize + 8,
            "sum": 8 if self.is_integer else max(itemsize, 4),
        }.get(self.op, itemsize)
        return read, math.prod(self.pooled_shape) * cell

    def input(self) -> Array:
        """The same 64-byte-aligned random array in every process."""
        rng = np.random.default_rng(self.seed)
        outer, index = self._storage()
        block = aligned_empty(outer, as_dtype(self.dtype))
        cells = block.reshape(-1)
        pattern = self._values(rng, min(cells.size, _PERIOD))
        for start in range(0, cells.size, _PERIOD):
            cells[start : start + _PERIOD] = pattern[: cells.size - start]
        if self.op == "mode":
            self._draw_labels(rng, block[index])
        return block.T if self.view == "fortran" else block[index]

    def _storage(self) -> tuple[tuple[int, ...], tuple[slice, ...]]:
        """The shape of the dense array that the input is a view of, and the view."""
        outer, index = list(self.shape), [slice(None)] * len(self.shape)
        first, last = self.pooled_axes[0], self.pooled_axes[-1]
        if self.view == "fortran":
            outer.reverse()
        elif self.view == "crop":
            outer[last] += 7
            index[last] = slice(3, -4)
        elif self.view == "flip":
            index[first] = slice(None, None, -1)
        elif self.view == "step":
            outer[first] *= 2
            index[first] = slice(None, None, 2)
        return tuple(outer), tuple(index)

    def _values(self, rng: np.random.Generator, count: int) -> Array:
        if self.dtype == "bool":
            return rng.random(count) < 0.5 / self.taps
        if self.is_integer:
            limits = np.iinfo(self.dtype)
            low, high = max(limits.min, -(2**20)), min(limits.max, 2**20)
            return rng.integers(low, high, count, as_dtype(self.dtype), endpoint=True)
        values = rng.random(count, np.float32) * 4 - 2
        if self.op == "nanmean":
            values[rng.random(count, np.float32) < 0.1] = np.nan
        return values.astype(as_dtype(self.dtype))

    def _draw_labels(self, rng: np.random.Generator, noise: Array) -> None:
        """Turn noise into regions with a few stray cells, as in a segmentation.

        One label holds most of every block, since libraries break ties differently.
        """
        kernels = [window.kernel for window in self.windows]
        regions = noise[tuple(slice(None, None, 4 * k) for k in kernels)]
        for axis, kernel in reversed(list(enumerate(kernels))):
            regions = regions.repeat(4 * kernel, axis)
        corners = noise[tuple(slice(None, None, k) for k in kernels)]
        strays = rng.random(corners.shape, np.float32) < 0.1
        kept = corners[strays]
        noise[...] = regions[tuple(map(slice, noise.shape))]
        corners[strays] = kept


def layer(
    name: str, op: str, shape: tuple[int, ...], dtypes: str, *window: Any, **options: Any
) -> list[Case]:
    """A layer of channels-first `shape` in each of `dtypes`, channels first and last."""
    batch, channels, *sizes = shape
    letters = "DHW"[-len(sizes) :]
    layouts = {f"NC{letters}": shape, f"N{letters}C": (batch, *sizes, channels)}
    return [
        Case(name, op, arranged, dtype, layout, *window, **options)
        for dtype in dtypes.split()
        for layout, arranged in layouts.items()
    ]
