"""Writing TIFF: plain, for ImageJ, for OME or for GDAL."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolwright.io import values
from poolwright.io.blocks import Engine
from poolwright.io.errors import FileError
from poolwright.io.formats import microscopy
from poolwright.io.formats.npy import computed
from poolwright.io.image import Image
from poolwright.io.units import SYMBOLS

CLASSIC_TIFF_BYTES = 2**32 - 2**29
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_HOLDS = {
    "plain": set(),
    "ome": {"pixel size", "channel names"},
    "imagej": {"pixel size", "channel names", "packing", "calibration curve"},
    "gdal": {"X and Y coordinates", "channel names", "packing", "attributes"},
}


def reader_for(image: Image, path: Any) -> str:
    """Whose conventions hold most of the image."""
    layout, dtype = image.layout, image.data.dtype.name
    fits_ome = dtype not in ("int64", "uint64", "float16") and "N" not in layout
    if ".ome." in path.name.lower():
        if not fits_ome:
            raise FileError(f"OME-TIFF cannot hold {dtype} with axes {layout}: write .tif instead")
        return "ome"
    fits_imagej = "".join(letter for letter in "TZCYXS" if letter in layout) == layout
    if "_imagej" in image.metadata and fits_imagej and dtype in _IMAGEJ_TYPES:
        return "imagej"
    is_map = image.georeference or any(axis.attributes is not None for axis in image.axes)
    if is_map or image.alpha_kind == "mask":
        return "gdal"
    units = {axis.unit for axis in image.axes} - set(microscopy.RESOLUTION_UNITS.values())
    is_raster = "_gdal" in image.metadata and "_ome" not in image.metadata
    if fits_ome and (units & SYMBOLS.keys() or (any(image.channels or ()) and not is_raster)):
        return "ome"
    return "gdal" if (is_raster or image.packing) and set(layout) <= set("CSYX") else "plain"


def holds(image: Image, path: Any, reader: str | None = None) -> set[str]:
    always = {"georeference", "no-data value", "colour profile", "palette"}
    reader = reader or reader_for(image, path)
    is_uncalibrated = reader == "imagej" and image.data.dtype.kind == "f"  # as ImageJ shows them
    return (always | _HOLDS[reader]) - ({"packing"} if is_uncalibrated else set())


def write(image: Image, path: Path, engine: Engine) -> None:
    reader = reader_for(image, path)
    pages = pages_of([image], reader, path)
    big, imagej = image.nbytes > CLASSIC_TIFF_BYTES, reader == "imagej"
    with tifffile.TiffWriter(path, bigtiff=big, imagej=imagej, ome=reader == "ome") as tiff:
        for page, options in pages:
            if "bitspersample" not in options:  # tifffile packs bits, or compresses
                options |= {"compression": "zlib", "compressionargs": {"level": 1}}
            tiff.write(computed(page.data, path, engine), **options)


def pages_of(levels: list[Image], reader: str, path: Path) -> list[tuple[Image, dict[str, Any]]]:
    """Each level, followed by its mask if GDAL is to get one; and tifffile's options for each."""
    if not levels[0].nbytes:
        raise FileError(f"TIFF cannot hold the empty array of {levels[0].name}: write .npy instead")
    pages: list[tuple[Image, dict[str, Any]]] = []
    for image in levels:
        mask = None
        if image.alpha_kind == "mask" and reader == "gdal":
            *bands, seen = image.samples()
            mask = replace(image, data=seen != 0).transposed("YX")
            image = replace(image, data=image.joined(bands), alpha=None)
        if image.indexed and (image.palette.shape[1] == 4 or image.data.dtype.kind != "u"):
            image = values.in_colour(image)
        image = _in_page_order(image, reader)
        marker = [] if image.nodata is None else [(42113, "s", 0, repr(image.nodata), False)]
        options = {"metadata": None, "subfiletype": int(bool(pages)), "extratags": marker}
        options |= _colour_options(image)
        options |= {} if pages else _description(image, reader, path, marker)
        pages.append((image, options))
        if mask:
            kind = tifffile.FILETYPE.MASK | (len(pages) > 1)
            pages.append((mask, {"photometric": "mask", "metadata": None, "subfiletype": kind}))
    return pages


def _in_page_order(image: Image, reader: str) -> Image:
    """Ends the axes with Y and X. Channels after them, or GDAL's bands, become samples."""
    others = [a for a in image.layout if a not in "YX" and (a != "S" or image.sizes[a] > 1)]
    if "S" not in others and (image.layout.endswith("C") or (reader == "gdal" and others)):
        letter = "C" if "C" in others else others[-1]
        image = image.with_axis(letter, letter="S")
        if image.layout.endswith("S") and image.sizes["S"] == 3 and image.data.dtype == "u1":
            image = replace(image, colour="rgb")
        return _in_page_order(image, "plain")
    page = "YX" if "S" not in others else "YXS" if image.layout.endswith("S") else "SYX"
    return image.transposed("".join(letter for letter in others if letter != "S") + page)


def _colour_options(image: Image) -> dict[str, Any]:
    options: dict[str, Any] = {"photometric": image.colour}
    if image.palette is not None and image.data.dtype.name in ("uint8", "uint16"):
        colormap = np.zeros((3, 256**image.data.dtype.itemsize), np.uint16)
        colormap[:, : len(image.palette)] = image.palette[:, :3].T
        colormap *= 257 if image.palette.dtype == np.uint8 else 1
        options |= {"photometric": "palette", "colormap": colormap}
    elif image.bits and image.data.dtype.kind == "u" and image.bits < 8 * image.data.dtype.itemsize:
        options["bitspersample"] = image.bits
    if "S" in image.layout:
        options["planarconfig"] = "contig" if image.layout.endswith("S") else "separate"
        alpha = "assocalpha" if image.alpha_kind == "premultiplied" else "unassalpha"
        extra = range({"rgb": 3, "separated": 4}.get(image.colour, 1), image.sizes["S"])
        options["extrasamples"] = [alpha if at == image.alpha else "unspecified" for at in extra]
    return options


def _description(image: Image, reader: str, path: Path, tags: list[Any]) -> dict[str, Any]:
    x, y, about = image.axis("X"), image.axis("Y"), {"axes": image.layout}
    options = {"iccprofile": image.metadata.get("colour profile"), "metadata": about}
    if reader == "gdal" or image.georeference:
        from poolwright.io.formats import gdal

        tags += [tag for tag in gdal.tags(image, path) if reader == "gdal" or tag[0] != 270]
    if reader in ("ome", "imagej"):
        about |= (microscopy.for_ome if reader == "ome" else microscopy.for_imagej)(image)
    if reader == "gdal":
        options["metadata"] = None if set(image.layout) <= set("SYX") else about
    if reader != "gdal" or x.unit in microscopy.RESOLUTION_UNITS.values():
        # Without a unit, only the shape of a pixel means anything.
        steps = np.array([x.scale, y.scale]) / (1 if x.unit or reader == "imagej" else x.scale)
        codes = {name: code for code, name in microscopy.RESOLUTION_UNITS.items()}
        options |= {"resolution": 1 / abs(steps), "resolutionunit": codes.get(x.unit or "", 1)}
    return options | {"extratags": tags}
