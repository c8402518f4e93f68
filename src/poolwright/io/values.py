"""The same picture or measurements in other numbers, for a statistic or format that needs them."""

from dataclasses import replace
from typing import Any

import numpy as np

from poolwright.io.image import Image


def in_grey(image: Image) -> Image:
    """Makes bool cells 0 and 255, so that their mean has their type."""
    if image.data.dtype != bool:
        return image
    return replace(image, data=image.data * np.uint8(255), bits=None)


def at_full_depth(image: Image) -> Image:
    """Makes the white of a few bits the white of their type."""
    if not image.bits or image.palette is not None or image.data.dtype == bool:
        return image
    dtype = np.min_scalar_type(2**image.bits - 1)
    gain = np.iinfo(dtype).max / (2**image.bits - 1)
    return replace(image, data=(image.data * gain).round().astype(dtype), bits=None)


def as_positive(image: Image) -> Image:
    """Makes 0 black where it was white."""
    if image.colour != "miniswhite" or image.georeference:  # to GDAL, cells are measurements
        return image
    data, kind = image.data, image.data.dtype.kind
    white = 1 if kind == "f" else 2 ** (image.bits or 8 * data.dtype.itemsize - (kind == "i")) - 1
    data = ~data if kind == "b" else white - data
    if image.alpha is not None:
        samples = replace(image, data=data).samples()
        samples[image.alpha] = image.samples()[image.alpha]
        data = image.joined(samples)
    nodata = None if image.nodata is None else white - image.nodata
    return replace(image, data=data, colour="minisblack", nodata=nodata)


def in_colour(image: Image) -> Image:
    """Replaces palette indices by their colours. The no-data index becomes transparent."""
    if not image.indexed:
        return image
    table = image.palette
    if image.nodata is not None and image.nodata in range(len(table)):
        table = np.hstack([table, np.full((len(table), 1), opaque(table.dtype))])[:, :4]
        table[int(image.nodata), 3] = 0
    image = image if "S" in image.layout else image.transposed(image.layout + "S")
    indices, *others = image.samples()
    samples = [_look_up(indices, column) for column in table.T]
    if image.alpha is not None:
        shown = samples[3] if len(samples) == 4 else opaque(table.dtype)
        share = others[image.alpha - 1] / opaque(indices.dtype)
        samples[3:] = [(share * shown).round().astype(table.dtype)]
    plain: Any = dict.fromkeys(["palette", "nodata", "bits", "channels", "packing"])
    plain |= {"colour": "rgb", "indexed": False, "alpha": 3 if len(samples) == 4 else None}
    return replace(image, data=image.joined(samples), **plain)


def _look_up(indices: Any, column: Any) -> Any:
    if isinstance(indices, np.ndarray):
        return column.take(indices, mode="clip")
    return indices.map_blocks(_look_up, column, dtype=column.dtype)


def unpacked(image: Image, least: str = "float32") -> Image:
    """The values that packed cells stand for, as floats in which NaN is absent."""
    if not image.packing:
        return image
    shape = [-1 if letter == "S" else 1 for letter in image.layout]
    scale, offset = (np.reshape(column, shape) for column in np.transpose(image.packing))
    data = (image.data * scale + offset).astype(np.result_type(image.data.dtype, least))
    if image.nodata is not None:
        data = np.where(image.data == image.nodata, np.nan, data)
    nodata = None if image.nodata is None else np.nan
    return replace(off_scale(image), data=data, nodata=nodata, packing=None)


def off_scale(image: Image) -> Image:
    """Without what describes the range of the stored numbers, for numbers that have left it."""
    channels = [{k: v for k, v in each.items() if k != "window"} for each in image.channels or ()]
    return image.noting({"calibration curve": None}, channels=channels, bits=None, palette=None)


def opaque(dtype: Any) -> Any:
    return dtype.type(np.iinfo(dtype).max if dtype.kind in "iu" else 1)
