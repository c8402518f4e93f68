"""Zarr arrays, and the full-size level of an OME-Zarr image."""

import base64
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec

from poolwright.cli.errors import CommandError, reading
from poolwright.cli.georeference import Georeference
from poolwright.cli.image import UNKNOWN, Axis, Image, Region
from poolwright.cli.streaming import Engine

CODEC = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
_BLOSC = numcodecs.Blosc("zstd", CODEC.clevel, numcodecs.Blosc.SHUFFLE)
_NAMES = {
    "N": ["n"],
    "T": ["t", "time"],
    "C": ["c", "channel", "band"],
    "S": ["s"],
    "Z": ["z"],
    "Y": ["y", "lat", "latitude"],
    "X": ["x", "lon", "longitude"],
}
_LETTERS = {name: letter for letter, names in _NAMES.items() for name in names}
_OWN = "poolwright"  # the attribute for what Zarr has no convention for


@dataclass(frozen=True)
class ZarrFile:
    path: Path
    array: Any

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "dtype", "chunks"):
            raise AttributeError(name)
        return getattr(self.array, name)

    def __getitem__(self, region: Region) -> Any:
        with reading(self.path):
            return self.array[region]


class OwnZarrFile(ZarrFile):
    """An array from `create`, read and written in whole chunks on the caller's thread.

    Zarr would copy every chunk twice on one shared thread, keep buffers on several more, and go
    on writing after a failure.
    """

    def __getitem__(self, region: Region) -> Any:
        block = np.empty(np.broadcast_to(0, self.shape)[region].shape, self.dtype)
        chunk = np.empty(self.chunks, self.dtype.newbyteorder("<"))
        for file, cells in self._files(region, block):
            _BLOSC.decode(file.read_bytes(), chunk)
            cells[...] = chunk[tuple(map(slice, cells.shape))]
        return block

    def __setitem__(self, region: Region, block: Any) -> None:
        chunk = np.empty(self.chunks, self.dtype.newbyteorder("<"))
        for file, cells in self._files(region, block):
            if cells.shape != chunk.shape:
                chunk.fill(0)
            chunk[tuple(map(slice, cells.shape))] = cells
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_BLOSC.encode(chunk))

    def _files(self, region: Region, block: Any) -> Iterator[tuple[Path, Any]]:
        """Each chunk's file, and its part of the block."""
        spans = [range(size)[part] for part, size in zip(region, self.shape, strict=True)]
        pieces = [
            [(at // n, slice(at - span.start, at - span.start + n)) for at in span[::n]]
            for span, n in zip(spans, self.chunks, strict=True)
        ]
        for piece in itertools.product(*pieces):
            place, in_block = zip(*piece, strict=True)
            yield self.path / self.array.metadata.encode_chunk_key(place), block[in_block]


def read(path: Path, series: int | None) -> Image:
    node: Any = zarr.open(path.resolve(), mode="r")
    if isinstance(node, zarr.Array):
        return _read_array(path, node)
    ome = node.attrs.get("ome", node.attrs)
    if "multiscales" not in ome:
        inside = ", ".join(str(path / name) for name in sorted(node.keys())[:4])
        raise CommandError(f"{path} is a group: name an array or image in it, such as {inside}")
    multiscale = ome["multiscales"][0]
    level = multiscale["datasets"][0]
    image = _read_array(path, node[level["path"]])
    steps = level["coordinateTransformations"]
    if "coordinateSystems" in multiscale:  # from version 0.6
        systems = {system["name"]: system for system in multiscale["coordinateSystems"]}
        described = systems[steps[0]["output"]["name"]]["axes"]
        steps = steps[0].get("transformations", steps)
    else:
        described = multiscale["axes"]
        steps = steps + (multiscale.get("coordinateTransformations") or [])
    axes = [
        Axis(_LETTERS.get(axis["name"].lower(), UNKNOWN), unit=axis.get("unit"), name=axis["name"])
        for axis in described
    ]
    for step in steps:
        scales = step.get("scale", [1] * len(axes))
        shifts = step.get("translation", [0] * len(axes))
        axes = [
            replace(axis, scale=axis.scale * scale, offset=axis.offset * scale + shift)
            for axis, scale, shift in zip(axes, scales, shifts, strict=True)
        ]
    if "S" in image.layout:
        axes[image.layout.index("S")] = Axis("S")
    display = {"omero": ome["omero"]} if "omero" in ome else {}
    return replace(image, axes=tuple(axes), attributes=image.attributes | display)


def _read_array(path: Path, array: Any) -> Image:
    codecs = [*array.filters, *array.compressors, array.serializer]
    if any("pickle" in type(codec).__name__.lower() for codec in codecs):
        raise CommandError(f"{path} is stored as a pickle, which can run any code: it is not read")
    attributes = dict(array.attrs)
    nodata = attributes.pop("_FillValue", None)
    names = getattr(array.metadata, "dimension_names", None) or [None] * array.ndim
    if "_ARRAY_DIMENSIONS" in attributes:  # xarray's form of Zarr 2
        names = attributes.pop("_ARRAY_DIMENSIONS")
        nodata = None if array.fill_value is None else array.fill_value.item()
    if isinstance(nodata, str):  # xarray's form of a float in Zarr 3
        (nodata,) = struct.unpack("<d", base64.b64decode(nodata))
    own = attributes.pop(_OWN, {})
    axes = [Axis(_LETTERS.get(str(name).lower(), UNKNOWN), name=name) for name in names]
    if "axes" in own:
        axes = [Axis(name=name, **axis) for name, axis in zip(names, own["axes"], strict=True)]
    tags = {int(code): value for code, value in own.get("geotiff", {}).items()}
    return Image(
        path,
        ZarrFile(path, array),
        tuple(axes),
        nodata=nodata,
        colour=own.get("colour", "minisblack"),
        alpha=own.get("alpha", False),
        premultiplied=own.get("premultiplied", False),
        palette=np.array(own["palette"], own["palette_type"]) if "palette" in own else None,
        georeference=Georeference(tags) if tags else None,
        attributes=attributes,
    )


def write(image: Image, path: Path, engine: Engine) -> None:
    data = image.data
    if isinstance(data, np.ndarray):
        target = create(image, path, "auto")
    else:
        target = create(image, path, data.chunksize)
        data = data.rechunk(data.chunksize)
    engine.store([data], [target])


def create(image: Image, path: Path, chunks: Sequence[int] | str) -> OwnZarrFile:
    """An array for the image's cells."""
    own: dict[str, Any] = {
        "axes": [
            {"letter": axis.letter, "scale": axis.scale, "offset": axis.offset, "unit": axis.unit}
            for axis in image.axes
        ],
        "colour": image.colour,
        "alpha": image.alpha,
        "premultiplied": image.premultiplied,
    }
    if image.palette is not None:
        own |= {"palette": image.palette.tolist(), "palette_type": image.palette.dtype.name}
    if image.georeference:
        own["geotiff"] = {str(code): value for code, value in image.georeference.tags.items()}
    attributes = image.attributes | {_OWN: own}
    if image.nodata is not None and image.data.dtype.kind == "f":
        attributes["_FillValue"] = base64.b64encode(struct.pack("<d", image.nodata)).decode()
    elif image.nodata is not None:
        attributes["_FillValue"] = int(image.nodata)
    chunk_shape: Any = chunks
    array = zarr.create_array(
        path,
        shape=image.data.shape,
        dtype=image.data.dtype.newbyteorder("="),
        chunks=chunk_shape,
        compressors=CODEC,
        attributes=attributes,
        dimension_names=[axis.name or axis.letter.lower() for axis in image.axes],
    )
    return OwnZarrFile(path, array)
