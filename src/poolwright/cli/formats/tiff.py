"""TIFF, with the conventions of OME, ImageJ and GeoTIFF."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolwright.cli.errors import CommandError, reading
from poolwright.cli.formats import tiff_axes
from poolwright.cli.formats.flat import FlatFile
from poolwright.cli.formats.npy import computed
from poolwright.cli.georeference import SENSOR_MODEL, TAG_TYPES, Georeference
from poolwright.cli.image import Axis, Image, Region, number
from poolwright.cli.streaming import Engine
from poolwright.core.dtypes import cast_scalar

_ORIENTATION, _GDAL_METADATA, _GDAL_NODATA = 274, 42112, 42113
_GDAL_STATISTICS = re.compile(r'<Item name="STATISTICS_.*?</Item>')
_CLASSIC_TIFF_BYTES = 2**32 - 2**28
_JPEG_COMPRESSIONS = (6, 7)


@dataclass(frozen=True)
class TiffSeries:
    """Decodes only the strips or tiles that a region touches."""

    path: Path
    index: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]

    def __getitem__(self, region: Region) -> Any:
        with reading(self.path), _opened(self.path) as tiff:
            series = tiff.series[self.index]
            # What tiles that were never written hold. tifffile misreads the usual float value.
            series.keyframe.nodata = _nodata(series.keyframe.tags, self.dtype) or 0
            if all(part == slice(None) for part in region):
                return series.asarray()
            import zarr

            with series.aszarr(level=0) as store:
                return zarr.open_array(store, mode="r")[region]


@dataclass(frozen=True)
class WithMask:
    """An image with its mask, which GDAL stores as a page of its own, as a last sample: alpha."""

    colours: Any
    mask: Any
    axis: int  # of the samples, which a grey image gains

    @property
    def dtype(self) -> Any:
        return self.colours.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        samples = self.colours.shape[self.axis] if len(self.colours.shape) == 3 else 1
        return self._with_samples(self.mask.shape, samples + 1)

    @property
    def chunks(self) -> tuple[int, ...]:
        return self._with_samples(self.mask.chunks, self.shape[self.axis])

    def _with_samples(self, plane: tuple[Any, ...], samples: Any) -> tuple[Any, ...]:
        return (*plane[: self.axis], samples, *plane[self.axis :])

    def __getitem__(self, region: Region) -> Any:
        plane, whole = region[: self.axis] + region[self.axis + 1 :], slice(None)
        colours = self.colours[self._with_samples(plane, whole)[: len(self.colours.shape)]]
        alpha = (self.mask[plane] != 0) * self.dtype.type(np.iinfo(self.dtype).max)
        samples = [np.atleast_3d(colours), np.expand_dims(alpha, self.axis)]
        wanted = self._with_samples((whole, whole), region[self.axis])
        return np.concatenate(samples, self.axis)[wanted]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with tifffile.TiffFile(path) as tiff:
        # A stack that was saved page by page is, to tifffile, a series for each page.
        if len(tiff.series) == 1 or not tiff.is_shaped:
            yield tiff
            return
    with tifffile.TiffFile(path, is_shaped=False) as tiff:
        yield tiff


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile only logs a broken chain of pages, and goes on with those that it has."""
    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR or "missing" in record.getMessage().lower():
            complaints.append(record.getMessage())
        return False

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if complaints:
        raise ValueError(complaints[0])


def read(path: Path, series: int | None) -> Image:
    with _refusing_damage(), _opened(path) as tiff:
        masked = len(tiff.series) > 1 and tiff.series[1].keyframe.is_mask
        count = 1 if masked else len(tiff.series)
        if not count:
            raise ValueError("no image")
        if (series or 0) not in range(count) or (series is None and count > 1):
            shapes = ", ".join(str(each.shape) for each in tiff.series[:4])
            raise CommandError(
                f"{path} holds {count} separate images ({shapes}):"
                f" choose one with --series, from 0 to {count - 1}"
            )
        chosen = tiff.series[series or 0]
        page = chosen.keyframe
        data = _reader(path.resolve(), tiff, series or 0)
        image = Image(path, data, tiff_axes.read(tiff, series or 0), imagej=tiff.is_imagej)
        image = _with_geography(_with_colour(image, page), page.tags)
        if page.compression == tifffile.COMPRESSION.LERC and (
            image.alpha or data.dtype.kind == "f"
        ):
            raise CommandError(
                f"{path} is compressed with LERC, whose absent cells would be read as 0:"
                " convert it with gdal_translate -co COMPRESS=ZSTD"
            )
        if masked:
            image = _with_mask(image, _reader(path.resolve(), tiff, 1))
        # Like GDAL, take a map's transform to describe the rows as they are stored.
        return image if image.georeference else image.upright(page.tags.valueof(_ORIENTATION, 1))


def _reader(path: Path, tiff: Any, index: int) -> Any:
    series = tiff.series[index]
    if series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        flat = FlatFile(path, series.dataoffset, series.shape, dtype)
        flat.mapped()  # fails if the file is too short
        return flat
    for page in filter(None, series.pages):
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise ValueError("it ends before its pixels do")
    page = series.keyframe
    chunk = dict.fromkeys(series.axes, 1)
    chunk["Y"] = page.tilelength or page.rowsperstrip
    chunk["X"] = page.tilewidth or page.imagewidth
    chunks = tuple(chunk[letter] for letter in series.axes)
    return TiffSeries(path, index, series.shape, series.dtype, chunks)


def _with_colour(image: Image, page: Any) -> Image:
    colour: Any = tifffile.PHOTOMETRIC(page.photometric).name.lower()
    if colour == "ycbcr" and page.compression in _JPEG_COMPRESSIONS:
        colour = "rgb"  # as the decoder delivers it
    if colour == "palette":
        palette = page.colormap.T
        if not (palette % 257).any() or not (palette % 256).any():  # 8 bits, widened for TIFF
            palette = (palette >> 8).astype(np.uint8)
        return replace(image, palette=palette, icc_profile=page.iccprofile)
    if colour not in ("minisblack", "miniswhite", "rgb", "separated"):
        raise CommandError(f"{image.path} is in {colour} colour: convert it to RGB or grey first")
    last = page.extrasamples[-1] if page.extrasamples else None
    return replace(
        image,
        colour=colour,
        alpha=last == tifffile.EXTRASAMPLE.UNASSALPHA,
        premultiplied=last == tifffile.EXTRASAMPLE.ASSOCALPHA,
        icc_profile=page.iccprofile,
    )


def _with_mask(image: Image, mask: Any) -> Image:
    plain = image.palette is None and not (image.alpha or image.premultiplied)
    if not plain or image.data.dtype.name not in ("uint8", "uint16") or len(mask.shape) != 2:
        raise CommandError(
            f"{image.path} has a mask, which only plain 8- and 16-bit images can keep:"
            " turn it into a no-data value with gdalwarp -dstnodata"
        )
    axes = image.axes if "S" in image.layout else (*image.axes, Axis("S"))
    data = WithMask(image.data, mask, 0 if image.layout == "SYX" else 2)
    return replace(image, data=data, axes=axes, alpha=True)


def _with_geography(image: Image, tags: Any) -> Image:
    found = {code: tags[code].value for code in (*TAG_TYPES, SENSOR_MODEL) if code in tags}
    found = {code: v if isinstance(v, str) else np.ravel(v).tolist() for code, v in found.items()}
    bands = tags.valueof(_GDAL_METADATA)
    return replace(
        image,
        georeference=Georeference(found) if found else None,
        nodata=_nodata(tags, image.data.dtype),
        # Each band's scale, offset and unit stay true; its statistics do not.
        attributes={"GDAL_METADATA": _GDAL_STATISTICS.sub("", bands)} if bands else {},
    )


def _nodata(tags: Any, dtype: np.dtype[Any]) -> int | float | None:
    """None if there is none, or no cell can have the value."""
    if (text := tags.valueof(_GDAL_NODATA)) is None:
        return None
    value, limit = number(text.replace(",", ".")), float(np.finfo(np.float32).max)
    if dtype.name == "float32" and math.isclose(abs(value), limit, rel_tol=1e-5):
        return math.copysign(limit, value)  # the usual choice, often printed with too few digits
    return None if cast_scalar(value, dtype) is None else value


def write(image: Image, path: Path, engine: Engine) -> None:
    if image.palette is not None and (image.palette.shape[1] == 4 or image.data.dtype.kind != "u"):
        image = image.in_colour()
    image = tiff_axes.in_page_order(image)
    if not image.nbytes:
        raise CommandError(f"TIFF cannot hold the empty array of {image.path}: write .npy instead")
    options = tiff_axes.write_options(image, ome=".ome." in path.name.lower()) | _colour_options(
        image
    )
    tifffile.imwrite(
        path,
        computed(image.data, path, engine),
        bigtiff=image.nbytes > _CLASSIC_TIFF_BYTES,
        compression="zlib",
        compressionargs={"level": 1},
        extratags=_geography_tags(image),
        **options,
    )


def _colour_options(image: Image) -> dict[str, Any]:
    options: dict[str, Any] = {"photometric": image.colour, "iccprofile": image.icc_profile}
    if image.palette is not None:
        colormap = np.zeros((3, 256**image.data.dtype.itemsize), np.uint16)
        colormap[:, : len(image.palette)] = image.palette.T
        colormap *= 257 if image.palette.dtype == np.uint8 else 1
        options |= {"photometric": "palette", "colormap": colormap}
    if "S" in image.layout:
        options["planarconfig"] = "contig" if image.layout.endswith("S") else "separate"
        colours = {"rgb": 3, "separated": 4}.get(image.colour, 1)
        extra = ["unspecified"] * (image.data.shape[image.layout.index("S")] - colours)
        if image.alpha or image.premultiplied:
            extra[-1] = "unassalpha" if image.alpha else "assocalpha"
        options["extrasamples"] = extra
    return options


def _geography_tags(image: Image) -> list[Any]:
    values = dict(image.georeference.tags) if image.georeference else {}
    if image.nodata is not None:
        values[_GDAL_NODATA] = repr(image.nodata)
    if "GDAL_METADATA" in image.attributes:
        values[_GDAL_METADATA] = image.attributes["GDAL_METADATA"]
    return [
        (code, "s", 0, value.encode(), True)
        if isinstance(value, str)
        else (code, TAG_TYPES[code], len(value), value, True)
        for code, value in values.items()
    ]
