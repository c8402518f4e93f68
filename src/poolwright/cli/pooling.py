"""Pooling an image, so that palettes, transparency and coordinates keep their meaning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import poolwright as pw
from poolwright.cli.errors import CommandError
from poolwright.cli.image import Image
from poolwright.core.dtypes import integer_range
from poolwright.core.geometry import resolve_adaptive, resolve_windows
from poolwright.core.window import AxisWindow

OPS = ("avg", "max", "min", "sum", "lp", "mode")
GEOMETRY = ("stride", "padding", "dilation", "ceil_mode")
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "half_away": lambda value: np.trunc(value + np.copysign(0.5, value)),
    "half_even": np.rint,
    "trunc": np.trunc,
    "floor": np.floor,
}


@dataclass(frozen=True)
class Pooling:
    """A call of a public function. `extent` is its kernel, or its size if it is `adaptive`."""

    op: str
    extent: Any
    options: dict[str, Any]
    adaptive: bool = False

    @property
    def function(self) -> Any:
        return getattr(pw, f"{'adaptive_' if self.adaptive else ''}{self.op}_pool")

    @property
    def geometry(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in GEOMETRY}

    def windows(self, image: Image) -> tuple[AxisWindow, ...]:
        if self.adaptive:
            return resolve_adaptive(image.data.shape, image.layout, self.extent)
        return resolve_windows(image.data.shape, image.layout, self.extent, **self.geometry)

    def __call__(self, image: Image) -> Image:
        if self.op != "mode":
            image = image.in_colour()
        if self.op == "mode" and (image.colour == "rgb" or image.alpha):
            data = self._of_whole_pixels(image)
        elif image.alpha and not _is_opaque(image):
            data = self._of_visible_pixels(image)
        else:
            data = self._pool(image.data, image)
        return image.pooled(data, self.windows(image))

    def with_indices(self, image: Image, kind: str, dtype: str) -> tuple[Image, Any]:
        """An index points at one cell, so here an opacity is pooled like any other channel."""
        image = image.in_colour()
        data, indices = self._pool(image.data, image, return_indices=kind, index_dtype=dtype)
        return image.pooled(data, self.windows(image)), indices

    def _pool(self, data: Any, image: Image, **changes: Any) -> Any:
        options = {"layout": image.layout, "nodata": image.nodata} | self.options | changes
        return self.function(data, self.extent, **options)

    def _of_whole_pixels(self, image: Image) -> Any:
        """The mode of each channel alone would make colours that the image does not have."""
        channels = _samples(image)
        dtype = image.data.dtype.newbyteorder("=")
        bits = 8 * dtype.itemsize
        if dtype.kind != "u" or bits * len(channels) > 64:
            raise CommandError(
                f"the mode of the colours of {image.path} needs unsigned pixels of at most"
                f" 64 bits, not {len(channels)} of {dtype}: use another --op"
            )
        word = np.uint32 if bits * len(channels) <= 32 else np.uint64
        shifts = [bits * place for place in reversed(range(len(channels)))]
        packed = sum(c.astype(word) << shift for c, shift in zip(channels, shifts, strict=True))
        nodata = None if image.nodata is None else sum(int(image.nodata) << s for s in shifts)
        mode = self._pool(packed, image, nodata=nodata)
        return np.concatenate([(mode >> s).astype(dtype) for s in shifts], image.layout.index("S"))

    def _of_visible_pixels(self, image: Image) -> Any:
        axis = image.layout.index("S")
        *colours, alpha = _samples(image)
        colour = np.concatenate(colours, axis)
        plain = self._pool(colour, image)
        weights = alpha if image.nodata is None else alpha * (colour != image.nodata)
        if self.op == "avg":
            visible, seen = self._weighted_mean(colour, weights, image, plain.dtype)
        else:
            masks = np.ma if isinstance(colour, np.ndarray) else _dask_masks()
            hidden = np.broadcast_to(weights == 0, colour.shape)
            pooled = self._pool(masks.masked_array(colour, hidden), image)
            visible, seen = masks.getdata(pooled), ~masks.getmaskarray(pooled)
        if image.nodata is not None:
            seen = seen & (plain != image.nodata)
        colour = np.where(seen, visible, plain)
        return np.concatenate([colour, self._pool(alpha, image, nodata=None, min_count=1)], axis)

    def _weighted_mean(self, colour: Any, weights: Any, image: Image, dtype: Any) -> Any:
        """The mean, and where there was any weight."""
        exact = colour.dtype.kind == "u" and colour.dtype.itemsize <= 2
        wide = f"u{2 * colour.dtype.itemsize}" if exact else "float64"
        floats = replace(self, options=self.geometry | {"dtype": "float64", "nodata": None})
        weight = floats._pool(weights, image)
        mean = floats._pool(colour.astype(wide) * weights, image) / np.where(weight > 0, weight, 1)
        if dtype.kind != "f":
            # Both means were rounded, which must not decide a tie.
            mean = _ROUNDINGS[self.options.get("rounding", "half_away")](mean.round(9))
            mean = np.nan_to_num(mean).clip(*integer_range(dtype))
        return mean.astype(dtype), weight > 0


def _samples(image: Image) -> list[Any]:
    """Each channel, with axis S kept."""
    axis = image.layout.index("S")
    before = (slice(None),) * axis
    return [image.data[*before, at : at + 1] for at in range(image.data.shape[axis])]


def _is_opaque(image: Image) -> bool:
    if not isinstance(image.data, np.ndarray):
        return False
    alpha = _samples(image)[-1]
    return bool(alpha.min() == alpha.max())


def _dask_masks() -> Any:
    import dask.array

    return dask.array.ma
