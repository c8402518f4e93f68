"""What GDAL knows of a raster, from its tags and sidecars; and the tags that tell GDAL the same."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.rpc import RPC
from rasterio.session import DummySession
from rasterio.windows import Window

from poolwright.core.dtypes import cast_scalar
from poolwright.io.blocks import Cells, Region
from poolwright.io.formats import cf
from poolwright.io.georeference import Georeference
from poolwright.io.image import Axis, Image
from poolwright.io.values import opaque

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")
_STALE = ("TIFFTAG_X", "TIFFTAG_Y", "TIFFTAG_RES", "TIFFTAG_SOFT", "NODATA_VALUES", "EXIF_", "OVR_")
_TEXT_TAGS, _FIRST_GDAL_TAG = (269, 270, 306, 315, 316), 33432


@contextmanager
def _opened(path: Any, image: Image) -> Iterator[Any]:
    options: Any = {"driver": "GTiff" if path.suffix.lower().startswith(".tif") else None}
    if not isinstance(path, Path):
        path, options["opener"] = path.path, path.fs
    page = image.metadata.get("_gdal", {}).get("page")
    prefix = f"GTIFF_DIR:{page + 1}:" if page else ""
    prefix = "GTIFF_RAW:" * (image.colour == "separated") + prefix  # else CMYK comes as RGB
    with rasterio.Env(DummySession()):  # fsspec has the credentials
        with rasterio.open(prefix + str(path), **options) as raster:
            yield raster


def read(image: Image, path: Any) -> Image:
    """`image`, which the format's own reader gave, as GDAL sees it."""
    page = image.metadata.get("_gdal", {}).get("page", 0)
    with _opened(path, image) as raster:
        image = described(image, raster).noting({"_gdal": {"page": page}})
        is_plane = set(image.layout) <= set("SYX") and image.sizes.get("S", 1) == raster.count
        if not is_plane:  # GDAL would give one page
            return image
        if ColorInterp.alpha in raster.colorinterp and "S" in image.layout:
            image = replace(image, alpha=raster.colorinterp.index(ColorInterp.alpha))
        if raster.colorinterp[0] == ColorInterp.palette and image.colour != "miniswhite":
            table = np.array(list(raster.colormap(1).values()), np.uint8)
            if image.data.dtype != bool and not image.indexed:
                image = replace(image, palette=table[:, :3], indexed=True)
        flags = {flag for band in raster.mask_flag_enums for flag in band}
        masked = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        masked |= len(set(map(repr, raster.nodatavals))) > 1
        if masked or raster.driver == "GTiff":
            image = _with_cells(image, raster, path, page, masked)
    return image


def described(image: Image, raster: Any) -> Image:
    points, crs = raster.gcps[0], raster.crs or raster.gcps[1]
    place = Georeference(
        crs.to_wkt(version="WKT2_2019") if crs else None,
        None if raster.transform.is_identity else raster.transform[:6],
        [(point.row, point.col, point.x, point.y, point.z) for point in points],
        raster.rpcs and raster.rpcs.to_dict(),
    )
    nodata = cast_scalar(raster.nodata, image.data.dtype)
    if image.nodata is not None and float(image.nodata) == raster.nodata:
        nodata = image.nodata  # rasterio rounds 64-bit integers
    channels = []
    for band, label, unit in zip(raster.indexes, raster.descriptions, raster.units, strict=True):
        tags = {k: v for k, v in raster.tags(band).items() if not k.startswith("STATISTICS_")}
        about = {"label": label, "unit": unit, "tags": tags}
        channels.append({key: value for key, value in about.items() if value})
    packing = list(zip(raster.scales, raster.offsets, strict=True))
    tags = {name: text for name, text in raster.tags().items() if not name.startswith(_STALE)}
    if tags.get("TIFFTAG_IMAGEDESCRIPTION", "").startswith(("{", "<?xml", "ImageJ=")):
        del tags["TIFFTAG_IMAGEDESCRIPTION"]  # it has the old shape
    return image.noting(
        {"attributes": image.metadata.get("attributes", {}) | tags},
        georeference=place if any(vars(place).values()) else None,
        nodata=nodata,
        packing=packing if set(packing) != {(1, 0)} else image.packing,
        channels=channels if any(channels) else image.channels,
        is_labels=raster.tags(1).get("LAYER_TYPE") == "thematic",
    )


def _with_cells(image: Image, raster: Any, path: Any, page: int, masked: bool) -> Image:
    """A mask becomes the no-data value, or where integers have none, one more sample."""
    dtype, bands, nodata = image.data.dtype.newbyteorder("="), raster.count, image.nodata
    if masked and nodata is None and dtype.kind == "f":
        nodata = np.nan
    adds_alpha = masked and nodata is None and image.alpha is None
    # GDAL takes floats within rounding of the no-data value for it, and NaN is its own.
    fills = masked or (dtype.kind == "f" and nodata is not None and abs(nodata) > 1e6)
    layout = image.layout + "S" * (adds_alpha and bands == 1)
    sizes = image.sizes | {"S": bands + adds_alpha}
    chunk = dict(zip("SYX", (sizes["S"], *raster.block_shapes[0]), strict=True))

    def read_region(region: Region) -> Any:
        at = dict(zip(layout, region, strict=True))
        window = Window.from_slices(at["Y"], at["X"])
        with _opened(path, image) as file:  # for each region, as one cannot serve two threads
            cells = file.read(window=window)
            seen: Any = fills and file.read_masks(window=window) != 0
        if adds_alpha:
            cells = np.concatenate([cells, np.all(seen, 0)[None] * opaque(dtype)])
        elif fills and nodata is None:
            cells[image.alpha] *= np.all(seen, 0)
        elif fills:
            cells = np.where(seen, cells, dtype.type(nodata))
        return np.moveaxis(cells[at["S"]], 0, layout.index("S")) if "S" in at else cells[0]

    shape, chunks = (tuple(by[letter] for letter in layout) for by in (sizes, chunk))
    as_stored = page if not masked and raster.driver == "GTiff" else None
    data = Cells(path, shape, dtype, chunks, read_region, as_stored)
    if adds_alpha:
        axes = image.axes + (Axis("S"),) * (bands == 1)
        packing = image.packing and [*image.packing, (1, 0)]
        image = replace(image, axes=axes, alpha=bands, alpha_kind="mask", packing=packing)
    return replace(image, data=data, nodata=nodata)


def tags(image: Image, draft: Path) -> list[Any]:
    """GDAL describes the image in a file of one cell, whose tags are then the image's."""
    place = image.georeference or Georeference(transform=cf.transform_of(image))
    bands = image.sizes.get("S", 1)
    located = {
        "crs": place.crs,
        "transform": place.transform and rasterio.Affine(*place.transform),
        "gcps": [GroundControlPoint(*point) for point in place.gcps],
        "rpcs": place.rpcs and RPC(**place.rpcs),
    }
    if place.gcps and not place.crs:
        located["crs"] = rasterio.CRS()
    attributes = image.metadata.get("attributes", {})
    form = {"photometric": "RGB" if image.colour == "rgb" else "MINISBLACK", "dtype": "uint8"}
    with rasterio.open(draft, "w", "GTiff", 1, 1, bands, **form, **located) as raster:
        raster.update_tags(**{k: v for k, v in attributes.items() if k not in ("bidx", "ns")})
        if image.packing:
            raster.scales, raster.offsets = np.resize(image.packing, (bands, 2)).T.tolist()
        for band, about in zip(raster.indexes, image.channels or [{}] * bands, strict=False):
            raster.set_band_description(band, about.get("label", ""))
            raster.set_band_unit(band, about.get("unit") or str(attributes.get("units", "")))
            raster.update_tags(band, **about.get("tags", {}))
    with tifffile.TiffFile(draft) as tiff:
        found = tiff.pages.first.tags
        return [t.astuple() for t in found if t.code >= _FIRST_GDAL_TAG or t.code in _TEXT_TAGS]


def of_tags(image: Image, found: dict[str, Any]) -> Image:
    """The image that GeoTIFF's tags describe, by their numbers."""
    kinds = {code: "s" if isinstance(found[code], str) else "d" for code in found} | {"34735": "H"}
    values = {code: v.encode() if isinstance(v, str) else v for code, v in found.items()}
    extra = [(int(code), kinds[code], len(v), v, True) for code, v in values.items()]
    with rasterio.MemoryFile() as file:
        cell = np.zeros((1, 1, image.sizes.get("S", 1)), np.uint8)
        planar = "contig" if cell.size > 1 else None
        options: Any = {"photometric": "minisblack", "planarconfig": planar, "metadata": None}
        tifffile.imwrite(buffer := io.BytesIO(), cell, extratags=extra, **options)
        file.write(buffer.getvalue())
        with file.open() as raster:
            return replace(described(image, raster), nodata=image.nodata)
