"""Describe files, or without any, this installation."""

import argparse
import importlib.metadata

import poolwright as pw
from poolwright.cli.arguments import paths
from poolwright.io.files import opened
from poolwright.io.image import UNKNOWN, Image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=paths, metavar="FILE")
    parser.add_argument("--series", type=int, help="which image, of a TIFF that holds several")


def run(args: argparse.Namespace) -> int:
    for path in (path for matches in args.files for path in matches):
        print(path)
        _show(_of_image(opened(path, args.series)))
    if not args.files:
        print("poolwright", importlib.metadata.version("poolwright"))
        _show(_of_installation())
    return 0


def _show(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        if value is not None:
            print(f"  {name:<13}{value}")


def _of_image(image: Image) -> dict[str, object]:
    image = image.with_layout() if len(image.axes) <= 2 else image
    scaled = [axis for axis in image.axes if axis.unit or axis.scale != 1]
    spacing = [f"{axis.letter} {axis.scale:g} {axis.unit or ''}".rstrip() for axis in scaled]
    colour = "palette" if image.indexed else image.colour.replace("minisblack", "grey")
    return {
        "shape": " x ".join(map(str, image.data.shape)),
        "type": image.data.dtype.name,
        "size": f"{image.nbytes:,} bytes",
        "axes": image.layout + " (give --layout)" * (UNKNOWN in image.layout),
        "spacing": ", ".join(spacing) or None,
        "colour": colour + " with alpha" * (image.alpha is not None),
        "no-data": image.nodata,
        "georeference": image.georeference and (image.georeference.crs or '"no CRS"').split('"')[1],
        "labels": ", ".join(image.labels) or None,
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
