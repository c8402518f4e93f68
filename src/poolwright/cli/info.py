"""Describe files, or without any, this installation."""

import argparse
import importlib.metadata
from pathlib import Path

import poolwright as pw
from poolwright.cli import formats
from poolwright.cli.image import UNKNOWN, Image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--series", type=int, help="which image, of a TIFF that holds several")


def run(args: argparse.Namespace) -> int:
    for path in args.files:
        print(path)
        _show(_of_image(formats.read(path, args.series)))
    if not args.files:
        print("poolwright", importlib.metadata.version("poolwright"))
        _show(_of_installation())
    return 0


def _show(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        if value is not None:
            print(f"  {name:<13}{value}")


def _of_image(image: Image) -> dict[str, object]:
    if len(image.axes) <= 2:
        image = image.with_layout(None)
    scaled = [axis for axis in image.axes if axis.unit or axis.scale != 1]
    spacing = [f"{axis.letter} {axis.scale:g} {axis.unit or ''}".rstrip() for axis in scaled]
    colour = "palette" if image.palette is not None else image.colour.replace("minisblack", "grey")
    return {
        "shape": " x ".join(map(str, image.data.shape)),
        "type": image.data.dtype.name,
        "size": f"{image.nbytes:,} bytes",
        "axes": image.layout + " (give --layout)" * (UNKNOWN in image.layout),
        "spacing": ", ".join(spacing) or None,
        "colour": colour + " with alpha" * (image.alpha or image.premultiplied),
        "no-data": image.nodata,
        "georeference": "GeoTIFF" if image.georeference else None,
    }


def _of_installation() -> dict[str, object]:
    from poolwright.runtime.cache import cache_folder
    from poolwright.runtime.targets import host_target

    target = host_target()
    return {
        "processor": f"{target.cpu} ({target.isa})",
        "threads": pw.get_num_threads(),
        "devices": ", ".join(map(str, pw.devices())),
        "kernel cache": cache_folder(),
        **{name: importlib.metadata.version(name) for name in ("numpy", "llvmlite")},
    }
