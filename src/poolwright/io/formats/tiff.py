"""Reading TIFF, through tifffile. GDAL then adds to a file that has its tags."""

import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolwright.core.dtypes import cast_scalar
from poolwright.io.blocks import Cells, Region
from poolwright.io.errors import FileError
from poolwright.io.formats import microscopy
from poolwright.io.formats.npy import flat_cells
from poolwright.io.image import UNKNOWN, Image

_GDAL_TAGS = {33550, 33922, 34264, 34735, 42112, 42113, 50674, 50844}  # with LERC's, and RPC's
_ALPHA_KINDS = {1: "premultiplied", 2: "straight"}
_JPEG, _FAX = (6, 7), (2, 3, 4)  # compressions of which libtiff decodes more kinds


@contextmanager
def _opened(path: Any) -> Iterator[Any]:
    """tifffile only logs a broken chain of pages, and goes on with those that it has."""
    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if (record.levelno >= logging.ERROR and "TiffTag" not in text) or "missing" in text.lower():
            complaints.append(text)
        return False

    tifffile.logger().addFilter(note)
    try:
        with path.open("rb") as file:
            tiff = tifffile.TiffFile(file)
            # A stack that was saved page by page is, to tifffile, a series for each page.
            if tiff.is_shaped and len(tiff.series) > 1:
                tiff = tifffile.TiffFile(file, offset=0, is_shaped=False)
            with tiff:
                yield tiff
    finally:
        tifffile.logger().removeFilter(note)
    if complaints:
        raise ValueError(complaints[0])


def read(path: Any, part: int | None = None) -> Image:
    with _opened(path) as tiff:
        if not tiff.series:
            raise ValueError("it has no image")
        copies = [each.keyframe.is_mask or each.keyframe.is_reduced for each in tiff.series]
        images = [at for at, is_copy in enumerate(copies) if not is_copy] or [0]
        index = images[0] if part is None and len(images) == 1 else part
        if index is None or index not in range(len(copies)):
            shapes = ", ".join(f"{at} {tiff.series[at].shape}" for at in images[:4])
            raise FileError(
                f"{path} holds {len(images)} images: choose with --series from {shapes}"
            )
        series = tiff.series[index]
        page, letters = series.keyframe, [a if a in "NTCZYXS" else UNKNOWN for a in series.axes]
        is_bare = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0]
        if is_bare and len(letters) > 2 and "S" not in letters:
            letters = [UNKNOWN] * len(letters)  # tifffile had to store its last two axes as a page
        image = Image.of(_cells(path.absolute(), tiff, index), "".join(letters))
        image = microscopy.calibrated(_in_colour(image, path, page), tiff, index, page)
        if image.indexed and len(series) > 1:
            image = _by_each_palette(image, [each.aspage() for each in series])
        has_mask = any(each.keyframe.is_mask for each in tiff.series)
        is_gdals = has_mask or any(code in page.tags for code in _GDAL_TAGS)
        is_gdals |= page.compression in _JPEG + _FAX and len(series) == 1 and not tiff.is_ome
        noted = {"_orientation": page.tags.valueof(274), "_gdal": is_gdals and {"page": page.index}}
        return image.noting(noted | {"colour profile": page.iccprofile}, nodata=_nodata(page))


def _by_each_palette(image: Image, pages: list[Any]) -> Image:
    if all(np.array_equal(page.colormap, pages[0].colormap) for page in pages):
        return image
    colours = [_palette(page.colormap.T).take(page.asarray(), 0, mode="clip") for page in pages]
    return Image.of(np.reshape(colours, (*image.data.shape, 3)), image.layout + "S", colour="rgb")


def _nodata(page: Any) -> int | float | None:
    text = page.tags.valueof(42113, "").strip()
    return cast_scalar(int(text), page.dtype) if text.lstrip("-").isdigit() else None


def _cells(path: Any, tiff: Any, index: int) -> Cells:
    series, key = tiff.series[index], tiff.series[index].keyframe
    if series.dataoffset is not None and isinstance(path, Path) and not series.is_multifile:
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        return flat_cells(path, np.memmap(path, dtype, "r", series.dataoffset, series.shape))
    for page in filter(None, series):
        ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
        if max(ends) > page.parent.filehandle.size or len(ends) < math.prod(key.chunked):
            raise ValueError("it ends before its pixels do")
    chunk = {"Y": key.tilelength or key.rowsperstrip, "X": key.tilewidth or key.imagewidth}
    chunks = tuple(chunk.get(letter, 1) for letter in series.axes)
    chunks = chunks if _is_paged(series) else series.shape
    as_stored = key.index if len(series) == 1 and isinstance(key.index, int) else None
    return Cells(path, series.shape, series.dtype, chunks, partial(_read, path, index), as_stored)


def _is_paged(series: Any) -> bool:
    """Whether its last axes are those of a flat page, and the others count the pages."""
    key = series.keyframe
    is_flat = series.shape[-key.ndim :] == key.shape and key.imagedepth == 1
    return bool(is_flat and len(series) * key.size == series.size)


def _read(path: Any, index: int, region: Region) -> Any:
    with _opened(path) as tiff:
        series, key = tiff.series[index], tiff.series[index].keyframe
        wanted = tuple(part.stop - part.start for part in region)
        if wanted == series.shape or not _is_paged(series):
            return series.asarray()[region]
        numbers = np.arange(len(series)).reshape(series.shape[: -key.ndim])[region[: -key.ndim]]
        at = dict(zip(key.axes, region[-key.ndim :], strict=True))
        return np.reshape([_read_page(series[n], at) for n in numbers.ravel().tolist()], wanted)


def _read_page(page: Any, at: dict[str, slice]) -> Any:
    """Decodes only the strips or tiles that a region touches."""
    key, file = page.keyframe, page.parent.filehandle
    high, wide = key.tilelength or key.rowsperstrip, key.tilewidth or key.imagewidth
    planes, _, height, width, samples = key.shaped
    rows = range(at["Y"].start // high, -(-at["Y"].stop // high))
    columns = range(at["X"].start // wide, -(-at["X"].stop // wide))
    cells = np.zeros((planes, len(rows) * high, len(columns) * wide, samples), key.dtype)
    file.open()  # those of an OME-TIFF's other files are closed
    for plane, row, column in itertools.product(range(planes), rows, columns):
        number = (plane * -(-height // high) + row) * -(-width // wide) + column
        file.seek(page.dataoffsets[number])
        if stored := file.read(page.databytecounts[number]):
            tables = {"jpegtables": page.jpegtables, "jpegheader": key.jpegheader}
            (piece,) = key.decode(stored, number, **tables)[0]
            y, x = (row - rows[0]) * high, (column - columns[0]) * wide
            cells[plane, y : y + piece.shape[0], x : x + piece.shape[1]] = piece
    cells = cells[:, : at["Y"].stop - rows[0] * high, : at["X"].stop - columns[0] * wide]
    cells, chosen = cells[:, at["Y"].start % high :, at["X"].start % wide :], at.get("S", ...)
    return cells[chosen] if planes > 1 else cells[:, :, :, chosen]


def _in_colour(image: Image, path: Any, page: Any) -> Image:
    colour = tifffile.PHOTOMETRIC(page.photometric).name.lower()
    if colour == "ycbcr" and page.compression in _JPEG:
        colour = "rgb"  # as the JPEG decoder delivers it
    if colour == "miniswhite" and "PhotometricInterpretation" not in page.tags:
        colour = "minisblack"
    if colour == "palette":
        image = replace(image, palette=_palette(page.colormap.T), indexed=True)
    elif colour in ("minisblack", "miniswhite", "rgb", "separated"):
        image = replace(image, colour=colour)
    else:
        raise FileError(f"{path} is in {colour} colour: convert it to RGB or grey first")
    for at, kind in enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples)):
        if kind in _ALPHA_KINDS and image.alpha is None and "S" in image.layout:
            image = replace(image, alpha=at, alpha_kind=_ALPHA_KINDS[kind])
    has_few_bits = page.bitspersample in range(2, 8 * page.dtype.itemsize)
    has_few_bits &= page.dtype.kind == "u"
    return replace(image, bits=page.bitspersample if has_few_bits else None)


def _palette(colours: Any) -> Any:
    """In 8 bits, if TIFF's 16 hold no more."""
    if colours.max() < 256:
        return colours.astype(np.uint8)
    is_widened = not (colours % 257).any() or not (colours % 256).any()
    return (colours >> 8).astype(np.uint8) if is_widened else colours
