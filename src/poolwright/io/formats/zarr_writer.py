"""Writing Zarr arrays. Zarr describes them; its own writing would copy each chunk twice."""

import base64
import struct
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

from poolwright.io.blocks import ChunkFiles, Engine, block_shape
from poolwright.io.image import Image

# Each codec's name in Zarr, its settings, and the one that is its level.
CODECS: dict[str, Any] = {
    "blosc": ("blosc", {"cname": "zstd"}, "clevel"),
    "blosc-lz4": ("blosc", {"cname": "lz4"}, "clevel"),
    "zstd": ("zstd", {"checksum": False}, "level"),
    "gzip": ("gzip", {}, "level"),
    "none": ("", {}, ""),
}
OWN = "poolwright"  # the attribute for what Zarr has no convention for
OWN_FIELDS = ("colour", "alpha_kind", "bits", "indexed", "is_labels", "channels")
_CONVENTIONS = [
    {"name": "proj", "uuid": "f17cb550-5864-4468-aeb7-f3180cfb622f"},
    {"name": "spatial", "uuid": "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4"},
]


def holds(image: Image, path: Any) -> set[str]:
    held = {"pixel size", "X and Y coordinates", "other coordinates", "georeference"}
    held |= {"channel names", "palette", "no-data value", "attributes"}
    return held | {"packing"} if len(set(map(tuple, image.packing or ()))) < 2 else held


def write(image: Image, path: Path, engine: Engine) -> None:
    engine.store(
        [image.data], [create(image, path, block_shape(image.data, [1] * len(image.axes)))]
    )


def create(image: Image, path: Path, chunks: Any, plan: Any = None, shards: Any = None) -> Any:
    dtype = image.data.dtype.newbyteorder("<")
    name, settings, level = CODECS[plan.codec if plan else "blosc"]
    settings = settings | {level: plan.level if plan and plan.level is not None else 1}
    compressor = numcodecs.get_codec({"id": name} | settings) if name else None
    names = [axis.name or axis.letter.lower() for axis in image.axes]
    options: dict[str, Any] = {"shape": image.data.shape, "dtype": dtype, "chunks": chunks}
    options |= {"attributes": _attributes(image, names), "fill_value": image.nodata or 0}
    if plan and plan.version == "0.4":
        folder, keys = path, {"name": "v2", "separator": "/"}
        options |= {"zarr_format": 2, "compressors": compressor, "chunk_key_encoding": keys}
    else:
        if name == "blosc":
            settings |= {"shuffle": "shuffle", "typesize": dtype.itemsize, "blocksize": 0}
        codecs = [{"name": name, "configuration": settings}] if name else None
        options |= {"compressors": codecs, "dimension_names": names, "shards": shards}
        folder = path / ("chunks" if shards else "c")
    describe(path, zarr.create_array, **options)
    encode = compressor.encode if compressor else np.ndarray.tobytes
    return ChunkFiles(folder, image.data.shape, chunks, encode)


def _attributes(image: Image, names: list[str]) -> dict[str, Any]:
    own, place = {name: getattr(image, name) for name in OWN_FIELDS}, image.georeference
    own |= {"axes": list(map(asdict, image.axes)), "alpha_at": image.alpha}
    own |= {"georeference": place and asdict(place)}
    if image.palette is not None:
        own |= {"palette": image.palette.tolist(), "palette_type": image.palette.dtype.name}
    about = dict(image.metadata.get("attributes", {}), **{OWN: own})
    if image.packing:
        about["scale_factor"], about["add_offset"] = image.packing[0]
    if place and place.crs and place.transform:
        about |= {"zarr_conventions": _CONVENTIONS, "proj:wkt2": place.crs}
        about["spatial:transform"] = place.transform
        about["spatial:dimensions"] = [names[image.layout.index(letter)] for letter in "YX"]
    if image.nodata is not None:
        as_float = base64.b64encode(struct.pack("<d", image.nodata)).decode()
        about["_FillValue"] = as_float if image.data.dtype.kind == "f" else int(image.nodata)
    return about


def describe(path: Path, create: Any, **options: Any) -> None:
    """In memory first, as Zarr's own thread would go on writing after an interruption."""
    create(store := dict[str, Any](), **options)
    path.mkdir(parents=True, exist_ok=True)
    for name, content in store.items():
        (path / name).write_bytes(content.to_bytes())
