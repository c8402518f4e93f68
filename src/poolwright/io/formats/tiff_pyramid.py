"""Pyramids in TIFF: OME's, with the levels below each plane, or cloud-optimised GeoTIFF."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolwright.io.blocks import ChunkFiles, Engine
from poolwright.io.errors import FileError
from poolwright.io.formats import tiff_writer
from poolwright.io.image import Image

CODECS = {"deflate": 8, "zstd": 50000, "lzw": 5, "none": 1}
_NAMES = {code: name for name, code in CODECS.items() if name != "none"}


def _reader_for(image: Image, path: Any) -> str:
    return tiff_writer.reader_for(image, path) if ".ome." in path.name.lower() else "gdal"


def holds(image: Image, path: Any) -> set[str]:
    return tiff_writer.holds(image, path, _reader_for(image, path))


def settled(plan: Any, image: Image) -> Any:
    """A tiled TIFF lends its tiles and codec, and then need not be compressed again."""
    if plan.shards or plan.version or any(plan.chunks.get(letter, 0) % 16 for letter in "YX"):
        raise FileError("TIFF takes --chunks in multiples of 16, and no --shards or --ome-version")
    tile, codec = {"Y": 512, "X": 512}, "deflate"
    if page := _copyable_page(image):
        tile, codec = {"Y": page.tilelength, "X": page.tilewidth}, _NAMES[page.compression]
    wanted = {a: plan.chunks.get(a, tile[a]) for a in "YX"}, plan.codec or codec
    page = (image.data.path, page) if page and wanted == (tile, codec) else None
    return replace(plan, chunks=wanted[0], codec=wanted[1], planar=True, stored_page=page)


def _copyable_page(image: Image) -> Any:
    if getattr(image.data, "page", None) is None:
        return None
    with image.data.path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        page = tiff.pages[image.data.page].aspage()
    is_whole = page.is_tiled and all(page.databytecounts) and page.axes == image.layout
    form = tiff.byteorder, page.fillorder, page.bitspersample / image.data.dtype.itemsize
    return page if is_whole and form == ("<", 1, 8) and page.compression in _NAMES else None


def write(levels: list[Image], labels: Any, path: Path, engine: Engine, plan: Any) -> None:
    reader, copies = _reader_for(levels[0], path), bool(plan.stored_page)
    pages, staged = tiff_writer.pages_of(levels, reader, path), []
    if reader == "gdal" and len(pages[0][0].layout.replace("S", "")) > 2:
        raise FileError(f"GeoTIFF cannot hold axes {levels[0].layout}: write .ome.tif or .zarr")
    predictor, codec = plan.stored_page[1].predictor if copies else 1, CODECS[plan.codec]
    for number, (page, options) in enumerate(pages):
        options |= {"compression": codec, "predictor": predictor, "tile": (*plan.chunks.values(),)}
        options |= {"shape": page.data.shape, "dtype": page.data.dtype.newbyteorder("<")}
        options.pop("bitspersample", None)
        sides = plan.chunks | ({"S": page.sizes["S"]} if page.layout.endswith("S") else {})
        chunks = tuple(sides.get(letter, 1) for letter in page.layout)
        encode = partial(_encode, page.layout.index("X"), predictor, codec, plan.level)
        staged.append(ChunkFiles(path.with_name(str(number)), page.data.shape, chunks, encode))
    engine.store([page.data for page, _ in pages[copies:]], staged[copies:])
    tiles = [map(Path.read_bytes, map(each.file, np.ndindex(*each.grid))) for each in staged]
    encoded = [_stored_tiles(*plan.stored_page) if copies else tiles[0], *tiles[1:]]
    big = sum(page.nbytes for page, _ in pages) > tiff_writer.CLASSIC_TIFF_BYTES
    with tifffile.TiffWriter(path, bigtiff=big, ome=reader == "ome", byteorder="<") as tiff:
        pages[0][1]["subifds"] = len(pages) - 1 if reader == "ome" else None
        for (_, options), files, each in zip(pages, staged, encoded, strict=True):
            absent = (b"" for _ in np.ndindex(*files.grid))
            tiff.write(each if reader == "ome" else absent, **options)
    if reader == "gdal":  # its tiles follow all the directories, from the smallest level up
        with tifffile.TiffFile(path, mode="r+") as tiff, path.open("ab") as file:
            for directory, each in reversed(list(zip(list(tiff.pages), encoded, strict=True))):
                places = np.transpose([(file.tell(), file.write(tile)) for tile in each]).tolist()
                file.flush()
                for name, column in zip(("TileOffsets", "TileByteCounts"), places, strict=True):
                    directory.aspage().tags[name].overwrite(column)


def _encode(x: int, predictor: int, codec: int, level: int | None, tile: Any) -> Any:
    tile = np.packbits(tile, x) if tile.dtype == bool else tile
    tile = tifffile.TIFF.PREDICTORS[predictor](tile, axis=x)
    has_level = codec in (CODECS["deflate"], CODECS["zstd"])
    return tifffile.TIFF.COMPRESSORS[codec](tile, **{"level": level or 1} if has_level else {})


def _stored_tiles(path: Any, page: Any) -> Iterator[bytes]:
    with path.open("rb") as file:
        for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
            file.seek(offset)
            yield file.read(count)
