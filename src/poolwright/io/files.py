"""Reading and writing a file in any of the formats."""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from poolwright.io import values
from poolwright.io.blocks import Cells, Engine, Region, loaded
from poolwright.io.errors import FileError, MetadataWarning, reading
from poolwright.io.formats import CONTAINERS, PICTURES, RASTERS, READERS, WRITERS, module_for
from poolwright.io.image import SPATIAL, Axis, Image
from poolwright.io.output import replacing
from poolwright.io.paths import as_path, files_in, is_zarr, local, sidecars, suffix_of
from poolwright.io.units import unit_named

_ANY_FILE_BYTES, _MOST_EXPANSION, _MOST_BYTES = 2**32, 10**6, 2**46


def read(
    path: Any,
    *,
    layout: str | None = None,
    series: int | None = None,
    nodata: float | None = None,
    pixel_size: float | Sequence[float] | None = None,
    unit: str = "micrometer",
    ignore_alpha: bool = False,
) -> Image:
    """Opens a file, a URL or a folder of slices. Only PNG and JPEG are decoded at once."""
    image = opened(as_path(path), series).with_layout(layout)
    if nodata is not None:
        image = image.noting({"_given nodata": True}, nodata=nodata)
    if ignore_alpha and image.alpha_kind != "mask":
        image = replace(image, alpha=None, alpha_kind="straight")
    for letter, size in by_axis("--pixel-size", pixel_size, image).items():
        axis = Axis(letter, float(size), unit=unit_named(unit), name=image.axis(letter).name)
        image = image.with_axis(letter, **vars(axis))
    return image


def by_axis(option: str, value: Any, image: Image) -> dict[str, Any]:
    if value is None:
        return {}
    space = [letter for letter in image.layout if letter in SPATIAL]
    entries = np.ravel(value).tolist() * (len(space) if np.size(value) == 1 else 1)
    if len(entries) != len(space) or not all(0 < entry < math.inf for entry in entries):
        raise FileError(f"{option} needs one number above 0, or one for each of {', '.join(space)}")
    return dict(zip(space, entries, strict=True))


def container_of(path: Any) -> Any:
    """The file, for a path that goes on inside one."""
    return next((p for p in path.parents if suffix_of(p) in CONTAINERS and p.is_file()), path)


def opened(path: Any, series: int | None = None) -> Image:
    """What a file says of itself, even if that does not name its axes."""
    with reading(path):
        file = container_of(path)
        suffix = ".zarr" if suffix_of(file) not in RASTERS and is_zarr(file) else suffix_of(file)
        if suffix != ".zarr" and file.is_dir():
            return _stacked(file, series)
        if suffix != ".zarr" or isinstance(file, Path):  # a URL's folders need not exist
            file.stat()
        part = "/".join(path.parts[len(file.parts) :]) or None if suffix in CONTAINERS else series
        image: Image = module_for(file, suffix, READERS).read(file, part)
        image = image.noting({"_part": [part]}, sources=(file, *image.sources))
        if not image.axes or image.data.dtype.kind not in "biuf":
            held = f"{image.data.dtype} of shape {image.data.shape}"
            raise FileError(f"{path} holds {held}: pooling needs an array of real numbers")
        if image.nbytes > _MOST_BYTES or not _can_hold(file, image.nbytes):
            raise FileError(f"{path} declares {image.nbytes:,} bytes, far more than it can hold")
        if "_gdal" in image.metadata or (suffix in RASTERS and sidecars(file)):
            from poolwright.io.formats import gdal

            image = gdal.read(image, local(file) if sidecars(file) else file.absolute())
        # Like GDAL, take a map's transform to describe the rows as they are stored.
        return image if image.georeference else _upright(image)


def _can_hold(path: Any, nbytes: int) -> bool:
    if nbytes <= _ANY_FILE_BYTES or not isinstance(path, Path):
        return True
    sizes = (each.stat().st_size for each in itertools.chain([path], path.rglob("*")))
    return any(total * _MOST_EXPANSION >= nbytes for total in itertools.accumulate(sizes))


def _upright(image: Image) -> Image:
    """Applies an EXIF or TIFF orientation, from 1 (as stored) to 8."""
    if (orientation := image.metadata.get("_orientation", 1)) not in range(2, 9):
        return image
    y, x = image.layout.index("Y"), image.layout.index("X")
    data, axes = np.asarray(image.data), list(image.axes)
    if orientation > 4:
        data = data.swapaxes(y, x)
        axes[y], axes[x] = replace(axes[x], letter="Y"), replace(axes[y], letter="X")
    flipped = [(), (x,), (y, x), (y,)][(orientation - 1) % 4]
    return replace(image, data=np.flip(data, flipped), axes=tuple(axes))


def _stacked(folder: Any, series: int | None) -> Image:
    if not (files := files_in(folder, (*RASTERS, ".npy"))):
        raise FileError(f"{folder} holds no slices: no TIFF, PNG, JPEG or npy file")
    first = opened(files[0], series).with_layout()
    if "Z" in first.layout or len(set(map(suffix_of, files))) > 1:
        raise FileError(f"{folder} is no stack of slices: it must hold planes, in one format")

    def form(image: Image) -> str:
        palette = image.palette.tolist() if image.indexed else None
        meaning = image.colour, image.nodata, image.packing, image.georeference, palette
        return repr((image.data.shape, image.data.dtype.name, meaning))

    expected, shape, dtype = form(first), first.data.shape, first.data.dtype

    def read_region(region: Region) -> Any:
        planes = np.empty([part.stop - part.start for part in region], dtype)
        for at, file in enumerate(files[region[0]]):
            if form(image := opened(file, series)) != expected:
                raise FileError(f"{file} differs from {files[0]} in shape, type, colours or place")
            planes[at] = image.data[region[1:]]
        return planes

    chunks = (1, *getattr(first.data, "chunks", shape))
    data = Cells(folder, (len(files), *shape), dtype, chunks, read_region)
    return replace(first, data=data, axes=(Axis("Z"), *first.axes), sources=tuple(files))


def write(
    image: Image,
    path: Any,
    *,
    force: bool = False,
    drop_metadata: bool = False,
    keep_gps: bool = False,
    threads: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Writes the format that the name ends in. The file appears whole, or not at all."""
    path, engine = as_path(path), Engine(threads, scheduler)
    writer = module_for(path, suffix_of(path), WRITERS)
    image = replace(image, data=loaded(image.data, engine.streams(image.data)))
    if keep_gps and "_EXIF with GPS" in image.metadata:
        image = image.noting({"EXIF": image.metadata["_EXIF with GPS"]})
    image, lost = fitted(image, writer.holds(image, path), path, drop_metadata)
    with replacing(path, image.sources, force) as draft:
        writer.write(image, draft, engine)
    name_losses(path, lost)


def fitted(image: Image, held: set[str], path: Any, drop_metadata: bool) -> tuple[Image, list[str]]:
    """The image for a format that has a place for `held`, and what it is to lose unasked."""
    is_raw = suffix_of(path) in PICTURES or (drop_metadata and suffix_of(path) == ".npy")
    image = image if "packing" in held or is_raw else values.unpacked(image)
    if drop_metadata:
        return image, []
    located = [axis for axis in image.axes if axis.attributes is not None]
    marked = image.nodata is not None and not math.isnan(image.nodata)
    vital = {
        "georeference": image.georeference,
        "no-data value": marked and "_given nodata" not in image.metadata,
        "packing": image.packing,
    }
    for name in (name for name, value in vital.items() if value and name not in held):
        way_out = "write .tif or .zarr, or give --drop-metadata"
        raise FileError(f"{path} cannot hold the {name} of {image.name}: {way_out}")
    measured = {axis.unit for axis in image.axes if axis not in located}
    spare = image.sizes.get("S", 0) - 3 - (image.alpha is not None)
    facts = image.metadata | {
        "pixel size": measured - {None, "inch", "centimeter"},  # which are a print's size
        "X and Y coordinates": any(a.letter in "XY" and not a.values for a in located),
        "other coordinates": any(a.letter not in "XY" or a.values for a in located),
        "channel names": any(channel.get("label") for channel in image.channels or ()),
        "palette": image.indexed,
        "extra samples": suffix_of(path) in PICTURES and image.colour == "rgb" and spare > 0,
        "labels": image.labels,
    }
    return image, [name for name in facts if facts[name] and name not in held and name[0] != "_"]


def name_losses(path: Any, lost: list[str]) -> None:
    if lost:
        warnings.warn(f"{path} was written without the {'; '.join(lost)}", MetadataWarning, 3)
