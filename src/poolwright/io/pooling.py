"""Pooling an image, so that its palette, transparency, packing and place keep their meaning."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import poolwright as pw
from poolwright.core.arguments import choice, refusal
from poolwright.core.dtypes import integer_range
from poolwright.core.geometry import resolve_adaptive
from poolwright.core.keywords import Weighted, Window
from poolwright.core.signatures import declared
from poolwright.core.window import AxisWindow
from poolwright.functional.dispatch import function_of
from poolwright.io import blocks, values
from poolwright.io.errors import FileError
from poolwright.io.image import Image
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.statistic import Statistic
from poolwright.ops.placing import placed
from poolwright.ops.pool import to_size
from poolwright.ops.reduction import unreached_marker

_GEOMETRY = declared(Window, Weighted)
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "half_away": lambda value: np.trunc(value + np.copysign(0.5, value)),
    "half_even": np.rint,
    "trunc": np.trunc,
    "floor": np.floor,
}


def pool(
    image: Image,
    kernel: Any = None,
    *,
    op: str | None = None,
    size: Any = None,
    lazy: bool = False,
    bare: bool = False,
    **options: Any,
) -> Any:
    """The image pooled by `kernel` or to `size`, with the keywords of the function for `op`.

    With `return_indices`, a pair of images. A large image is pooled only when it is written.
    """
    statistic = statistic_for(image, op)
    function = function_of(statistic.name if size is None else to_size(statistic.name))
    options = {"ceil_mode": True} | options if size is None else options
    geometry = {name: value for name, value in options.items() if name in _GEOMETRY}
    extent = kernel if size is None else size
    if options.get("axes") is not None:
        raise refusal("axes", options["axes"], "an image's layout names the pooled axes")

    def windows(image: Image) -> Any:
        if size is not None:
            return resolve_adaptive(image.data.shape, image.layout, size)
        return placed(pw.Pool(statistic.name, kernel, **geometry), image.data.shape, image.layout)[
            0
        ]

    unit = [-(-window.span // window.stride) * window.stride for window in windows(image)]
    if math.prod(unit) * image.data.dtype.itemsize > blocks.BLOCK_BYTES:
        unit = [1] * len(unit)
    unit = [image.sizes[a] if a == "S" else n for a, n in zip(image.layout, unit, strict=True)]
    data = blocks.loaded(image.data, lazy or blocks.Engine().streams(image.data), unit)
    image = prepared(replace(image, data=data), statistic, options)
    if statistic.additive and image.nodata is not None and not bare:
        marked = options | {"nodata": image.nodata}
        operator = pw.Pool.for_function(function.__name__, extent, marked)
        spec = pw.TensorSpec(image.data.shape, image.data.dtype, image.layout, options.get("quant"))
        taps = math.prod(window.most_cells for window in windows(image))
        options["empty"] = unreached_marker(operator.resolve(spec).reduction, taps)
    options["layout"] = layout = image.layout
    if options.get("return_indices"):  # an index is of one cell, so alpha is like any channel
        data, indices = function(image.data, extent, nodata=image.nodata, **options)
        result = image.pooled(data, windows(image))
        return result, Image(indices, result.axes, sources=image.sources)
    pooling = Pooling(
        statistic,
        lambda x, **changes: [function(x, extent, **options | changes)],
        lambda x: [function(x, extent, layout=layout, dtype="float64", **geometry)],
        options.get("rounding", "half_away"),
        any(window.mode == "constant" for window in windows(image)),
    )
    if options.get("pad_value") and pooling.joins_samples(image):
        raise FileError(f"the samples of {image.name} are pooled together: leave out --pad-value")
    (result,) = pooling(image, [windows(image)])
    if image.nodata is not None and options.get("empty") is not None and not statistic.picks:
        result = replace(result, nodata=options["empty"])
    is_share = image.data.dtype == bool and statistic.keeps_range and result.data.dtype.kind == "f"
    return result.noting(
        {"labels of the input": image.labels}, labels={}, bits=1 if is_share else result.bits
    )


def statistic_for(image: Image, op: str | None) -> Statistic:
    return STATISTICS[choice("op", op or ("mode" if image.is_labels else "avg"), STATISTICS)]


def prepared(image: Image, statistic: Statistic, options: dict[str, Any]) -> Image:
    """The image in numbers of which the statistic means what it does of their meanings."""
    if not statistic.votes:
        image = values.in_colour(replace(image, is_labels=image.is_labels and statistic.picks))
    if "constant" in np.ravel(np.array(options.get("pad_mode"), object)):
        image = values.unpacked(image)  # `pad_value` is a value, not a packed number
    changing = {"divisor", "count_include_pad", "out_quant", "activation"}
    if statistic.keeps_range and not options.keys() & changing:
        is_rising = all(scale > 0 for scale, _ in image.packing or ())
        return image if is_rising else values.unpacked(image)
    is_proportional = statistic.additive and not any(offset for _, offset in image.packing or ())
    is_proportional &= "activation" not in options
    return values.off_scale(image if is_proportional else values.unpacked(image, "float64"))


@dataclass(frozen=True)
class Pooling:
    """`reduce(cells, **keywords)` lists results, and `add(cells)` their exact sums or means."""

    statistic: Statistic
    reduce: Callable[..., list[Any]]
    add: Callable[[Any], list[Any]]
    rounding: str
    adds_clear: bool = False  # pixels, as constant padding does

    def joins_samples(self, image: Image) -> bool:
        return _has_alpha(image) or (self.statistic.votes and image.colour == "rgb")

    def __call__(self, image: Image, windows: Sequence[Sequence[AxisWindow]]) -> list[Image]:
        has_alpha = _has_alpha(image)
        is_coloured = image.colour == "rgb" or (has_alpha and image.alpha_kind != "mask")
        if self.statistic.votes and is_coloured:
            results = self._of_whole_pixels(image)
        elif has_alpha and (self.adds_clear or not _is_opaque(image)):
            results = self._of_visible_pixels(image)
        else:
            results = self.reduce(image.data, nodata=image.nodata)
        return list(map(image.pooled, results, windows))

    def _of_whole_pixels(self, image: Image) -> list[Any]:
        """The mode of each channel alone would make colours that the image does not have."""
        channels, dtype = image.samples(), image.data.dtype.newbyteorder("=")
        bits = 8 * dtype.itemsize
        if dtype.kind != "u" or bits * len(channels) > 64:
            rule = "unsigned pixels of at most 64 bits: use another --op"
            raise FileError(f"to count the colours of {image.name} takes {rule}")
        word = np.uint32 if bits * len(channels) <= 32 else np.uint64
        shifts = [bits * place for place in reversed(range(len(channels)))]
        packed = sum(c.astype(word) << shift for c, shift in zip(channels, shifts, strict=True))
        nodata = None if image.nodata is None else sum(int(image.nodata) << s for s in shifts)
        if image.alpha_kind == "mask":
            packed, nodata = packed * (channels[-1] != 0), 0
        modes = self.reduce(packed, nodata=nodata)
        return [image.joined([(mode >> s).astype(dtype) for s in shifts]) for mode in modes]

    def _of_visible_pixels(self, image: Image) -> list[Any]:
        colours, nodata, at = image.samples(), image.nodata, image.alpha or 0
        weights = alpha = colours.pop(at)
        colour = image.joined(colours)
        if nodata is not None:
            weights = alpha * ((colour != nodata) & (colour == colour))
        is_mask, results = image.alpha_kind == "mask", []
        plains = self.reduce(colour, nodata=nodata, **{"min_count": 1} if is_mask else {})
        is_mean = self.statistic.keeps_range and "divisor" in self.statistic.keywords
        if is_mean and not is_mask:
            seen = self._weighted_means(colour, weights, plains[0].dtype)
        else:
            masks = _masks(colour)
            hidden = masks.masked_array(colour, np.broadcast_to(weights == 0, colour.shape))
            pooled = self.reduce(hidden, nodata=nodata)
            seen = [(masks.getdata(each), ~masks.getmaskarray(each)) for each in pooled]
        opacities = self.reduce(alpha, nodata=None, min_count=1)
        for plain, (visible, is_seen), opacity in zip(plains, seen, opacities, strict=True):
            if is_mask:
                is_valid = is_seen.any(image.layout.index("S"), keepdims=True)
                opacity = is_valid * values.opaque(plain.dtype)
            is_seen = is_seen if nodata is None else is_seen & (plain != nodata)
            samples = replace(image, data=np.where(is_seen, visible, plain)).samples()
            results.append(image.joined([*samples[:at], opacity, *samples[at:]]))
        return results

    def _weighted_means(self, colour: Any, weights: Any, dtype: Any) -> list[Any]:
        """Each mean, and where there was any weight."""
        is_exact = colour.dtype.kind == "u" and colour.dtype.itemsize <= 2
        wide = colour.astype(f"u{2 * colour.dtype.itemsize}" if is_exact else "float64")
        products, means = (wide if is_exact else np.where(weights, wide, 0)) * weights, []
        for total, weight in zip(self.add(products), self.add(weights), strict=True):
            mean = total / np.where(weight > 0, weight, 1)
            if dtype.kind != "f":  # both may have been rounded, which must not decide a tie
                mean = _ROUNDINGS[self.rounding](mean.round(9)).clip(*integer_range(dtype))
            means.append((mean.astype(dtype), weight > 0))
        return means


def _has_alpha(image: Image) -> bool:
    return image.alpha is not None and image.alpha_kind != "premultiplied"


def _is_opaque(image: Image) -> bool:
    alpha = image.samples()[image.alpha or 0]
    return isinstance(alpha, np.ndarray) and bool(alpha.min() == alpha.max() != 0)


def _masks(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np.ma
    import dask.array

    return dask.array.ma
