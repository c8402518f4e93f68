"""Write an image and ever smaller copies, as OME-Zarr, OME-TIFF or cloud-optimised GeoTIFF."""

import argparse
from typing import Any

from poolwright import io
from poolwright.cli import arguments
from poolwright.io.paths import as_path
from poolwright.io.pyramid import level_statistics


def factors(text: str) -> Any:
    """A list has a tuple for each level, in which one number serves every axis."""
    steps = [tuple(map(int, step.split(","))) for step in text.split("/")]
    return steps if len(steps) > 1 else arguments.integers(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, integers = parser.add_argument, arguments.integers
    add("input", metavar="IN", help="a file, a folder of slices or a URL")
    add("output", metavar="OUT", help="ends in .zarr, .ome.tif or .tif")
    add(
        "--factor",
        type=factors,
        help="2; 1,2,2 by axis; 1,2,2/2 by level (default: to round cells)",
    )
    add("--levels", type=arguments.positive_integer, help="how many smaller copies")
    add("--op", choices=level_statistics(), help="default: avg; of labels, mode")
    add("--labels", type=as_path, metavar="FILE", action="append", default=[], help="of the image")
    add("--nodata", type=arguments.number, help="the value of absent cells (default: the file's)")
    add("--chunks", type=integers, help="by axis (default: 128, 1024 in a plane, 512 in a TIFF)")
    add("--shards", type=integers, help="by axis: the cells whose chunks share a file")
    add("--codec", help="blosc, blosc-lz4, zstd, gzip; in a TIFF deflate, zstd, lzw; none; zstd:9")
    add("--ome-version", choices=["0.4", "0.5"], help="of OME-Zarr (default: 0.5)")
    add("--resume", action="store_true", help="keep what an interrupted run has written")
    arguments.add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    labels = {path.name.split(".")[0]: path for path in args.labels}
    if len(labels) < len(args.labels) or "" in labels:
        raise io.FileError("label files need names that differ before the first dot: rename one")
    reading, writing = arguments.file_keywords(args)
    for name in ("factor", "levels", "op", "chunks", "shards", "codec", "ome_version", "resume"):
        writing[name] = getattr(args, name)
    io.write_pyramid(io.read(args.input, **reading), args.output, labels=labels, **writing)
    return 0
