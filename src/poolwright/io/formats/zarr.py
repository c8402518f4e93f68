"""Reading Zarr arrays, and the levels and labels of an OME-Zarr image."""

import base64
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from poolwright.io.blocks import Cells
from poolwright.io.errors import FileError
from poolwright.io.formats import cf, chosen
from poolwright.io.formats.zarr_writer import OWN, OWN_FIELDS
from poolwright.io.georeference import Georeference
from poolwright.io.image import Axis, Image
from poolwright.io.paths import is_zarr

_LETTERS_BY_TYPE = {"time": "T", "channel": "C"}


def _opened(path: Any) -> Any:
    node: Any = zarr.open(path.resolve() if isinstance(path, Path) else str(path), mode="r")
    codecs = [*node.filters, *node.compressors, node.serializer] if hasattr(node, "shape") else []
    if any("pickle" in type(codec).__name__.lower() for codec in codecs):
        raise FileError(f"{path} is stored as a pickle, which can run any code: it is not read")
    return node


def _ome(path: Any) -> Any:
    attributes = _opened(path).attrs.asdict() if is_zarr(path) else {}
    return attributes.get("ome", attributes)


def _names(array: Any) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def read(path: Any, part: Any = None) -> Image:
    if isinstance(node := _opened(path), zarr.Array):
        for multiscale in _ome(path.parent).get("multiscales", ()):
            for level in multiscale["datasets"]:
                if level["path"] == path.name:
                    return _read_level(path.parent, multiscale, level)
        return _read_array(path, is_variable=bool(_names(node)) and is_zarr(path.parent))
    if not (multiscales := _ome(path).get("multiscales")):
        chosen(path, list(node.keys()), "")
    image = _read_level(path, multiscales[0], multiscales[0]["datasets"][0])
    names = _ome(path / "labels").get("labels", ())
    return replace(image, labels={name: read(path / "labels" / name) for name in names})


def _read_level(path: Any, multiscale: Any, level: Any) -> Image:
    image, ome, axes = _read_array(path / level["path"]), _ome(path), []
    steps = level.get("coordinateTransformations", [])
    if "coordinateSystems" in multiscale:  # from version 0.6
        systems = {system["name"]: system for system in multiscale["coordinateSystems"]}
        described = systems[steps[0]["output"]["name"]]["axes"]
        steps = steps[0].get("transformations", steps)
    else:
        described = multiscale.get("axes", "tczyx")
        steps = steps + (multiscale.get("coordinateTransformations") or [])
    for at, (about, own) in enumerate(zip(described, image.axes, strict=True)):
        about, scale, offset = {"name": about} if isinstance(about, str) else about, 1.0, 0.0
        for step in steps:
            gain = step["scale"][at] if "scale" in step else 1
            shift = step["translation"][at] if "translation" in step else 0
            scale, offset = scale * (gain or 1), offset * gain + shift
        letter = _LETTERS_BY_TYPE.get(about.get("type", ""), cf.axis_named(about["name"]).letter)
        axis = Axis(letter, scale, offset, about.get("unit"), about["name"])
        axes.append(own if own.letter in "SN" or own.attributes is not None else axis)
    omero, label = ome.get("omero", {}), ome.get("image-label")
    image = replace(image, axes=tuple(axes), channels=omero.get("channels", image.channels))
    noted = {"_omero": omero, "_image-label": label, "_name": multiscale.get("name")}
    return image.noting(noted, is_labels=image.is_labels or label is not None)


def _read_array(path: Any, is_variable: bool = False) -> Image:
    """A fill value marks absent cells only in a variable of a Zarr 2 group, as xarray has it."""
    array = _opened(path)
    about, names = array.attrs.asdict(), _names(array) or [None] * array.ndim
    if isinstance(about.get("_FillValue"), str):  # xarray's form of a float in Zarr 3
        about["_FillValue"] = struct.unpack("<d", base64.b64decode(about["_FillValue"]))[0]
    if about.pop("_ARRAY_DIMENSIONS", None) and is_variable and array.fill_value is not None:
        about.setdefault("_FillValue", array.fill_value)
    data = Cells(path, array.shape, array.dtype, array.chunks, array.__getitem__)
    image = Image(data, tuple(map(cf.axis_named, names)), sources=(path,))
    placing = [name for name in about if name.startswith(("proj:", "spatial:", "zarr_conventions"))]
    place = {name: about.pop(name) for name in placing}
    if own := about.pop(OWN, None):
        return _with_own(cf.described(image, about), own)
    if "spatial:transform" in place:
        import pyproj

        crs = place.get("proj:wkt2") or place.get("proj:code") or place.get("proj:projjson")
        crs = crs and pyproj.CRS(crs).to_wkt()
        image = replace(image, georeference=Georeference(crs, place["spatial:transform"][:6]))
    image = cf.described(image, about, [np.nan] * is_variable)
    others = [*names, about.get("grid_mapping")]
    if is_variable and any(is_zarr(path.parent / str(name)) for name in others):
        import xarray as xr

        group = _opened(path.parent)
        arrays = {name: _opened(path.parent / name) for name in group.array_keys()}
        unnamed = [name for name, each in arrays.items() if each.ndim and not _names(each)]
        options: Any = {"decode_cf": False, "consolidated": False, "drop_variables": unnamed}
        return cf.located(image, xr.open_zarr(group.store, chunks=None, **options), path.name)
    return image


def _with_own(image: Image, own: dict[str, Any]) -> Image:
    named = zip(own["axes"], image.axes, strict=True)
    fields = {name: own[name] for name in OWN_FIELDS if name in own}
    fields["axes"] = tuple(Axis(**{"name": axis.name} | about) for about, axis in named)
    fields["georeference"] = own.get("georeference") and Georeference(**own["georeference"])
    if "palette" in own:
        fields = {
            "palette": np.array(own["palette"], own["palette_type"]),
            "indexed": True,
        } | fields
    image = replace(image, alpha=own.get("alpha_at"), **fields)
    # The first form of the attribute had alpha last, and GeoTIFF's tags.
    if own.get("alpha") or own.get("premultiplied"):
        kind = "straight" if own["alpha"] else "premultiplied"
        image = replace(image, alpha=image.sizes["S"] - 1, alpha_kind=kind)
    bands = image.metadata.get("attributes", {}).pop("GDAL_METADATA", None)
    if tags := own.get("geotiff", {}) | ({"42112": bands} if bands else {}):
        from poolwright.io.formats import gdal

        return gdal.of_tags(image, tags)
    return image
