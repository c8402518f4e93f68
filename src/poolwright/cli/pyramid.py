"""Write an image and ever smaller copies of it as OME-Zarr 0.5."""

import argparse
from pathlib import Path
from typing import Any

from poolwright.cli import arguments, formats
from poolwright.cli.errors import CommandError
from poolwright.cli.image import SPATIAL, UNKNOWN, Image, number
from poolwright.cli.output import check_outputs, replacing

_CHUNK_SIDES = {2: 1024, 3: 128}  # by the number of axes of space


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN")
    add("output", type=Path, metavar="OUT.zarr")
    add("--factor", type=arguments.integers, default=2, help="2 (default), or 1,2,2 by axis")
    add("--levels", type=arguments.positive_integer, help="smaller copies (default: down to 1)")
    add("--op", choices=["avg", "max", "min", "mode"], default="avg")
    add("--labels", type=Path, metavar="FILE", action="append", default=[], help="pooled by mode")
    add("--nodata", type=number, help="the value of absent cells, or nan (default: the file's)")
    add("--chunks", type=arguments.integers, help="by axis (default: 128, or 1024 in a plane)")
    arguments.add_reading_options(parser)
    arguments.add_writing_options(parser)


def run(args: argparse.Namespace) -> int:
    from poolwright.cli import ome_zarr

    if args.output.suffix.lower() != ".zarr":
        raise CommandError(f"a pyramid is written as OME-Zarr: end {args.output} with .zarr")
    check_outputs([args.output], [args.input, *args.labels], force=args.force)
    image = arguments.read_input(args.input, args)
    labels = {path.name.split(".")[0]: _read_labels(path, image) for path in args.labels}
    if len(labels) < len(args.labels) or "" in labels:
        raise CommandError("label files need names that differ before the first dot: rename one")
    factors, engine = _factors(image, args), arguments.engine_from(args)
    space = [letter for letter in image.layout if letter in SPATIAL]
    chunk = _by_axis("--chunks", args.chunks or _CHUNK_SIDES[len(space)], space)
    display = {key: value for key, value in image.attributes.items() if key == "omero"}
    with replacing(args.output) as draft:
        writer = ome_zarr.LevelWriter(factors, chunk, engine, scratch=draft.parent)
        levels = writer.write(image, draft, args.op)
        ome_zarr.describe(
            draft, multiscales=ome_zarr.multiscales(levels, args.input.stem, args.op), **display
        )
        if labels:
            ome_zarr.describe(draft / "labels", labels=list(labels))
        for name, label in labels.items():
            path = draft / "labels" / name
            multiscales = ome_zarr.multiscales(
                writer.write(label, path, "mode", levels[0].axes), name, "mode"
            )
            ome_zarr.describe(
                path, multiscales=multiscales, **{"image-label": {"source": {"image": "../../"}}}
            )
    return 0


def _by_axis(option: str, value: Any, space: list[str]) -> dict[str, int]:
    entries = value if isinstance(value, tuple) else (value,) * len(space)
    if len(entries) != len(space) or min(entries) < 1:
        raise CommandError(
            f"{option} needs one number of 1 or more, or one for each of {', '.join(space)}"
        )
    return dict(zip(space, entries, strict=True))


def _factors(image: Image, args: argparse.Namespace) -> list[dict[str, int]]:
    """The factors from each level to the next. An axis that is down to one cell is left alone."""
    sizes = {a: n for a, n in zip(image.layout, image.data.shape, strict=True) if a in SPATIAL}
    channels = [letter for letter in image.layout if letter in "NCS"]
    expanded = image.palette is not None and args.op != "mode"
    if len(sizes) < 2 or len(channels) + expanded > 1 or not image.nbytes:
        raise CommandError(
            f"{image.path} has axes {image.layout} of shape {image.data.shape}, but OME-Zarr takes"
            " 2 or 3 of space, time, and one more, and none empty: name them with --layout"
        )
    factor, steps = _by_axis("--factor", args.factor, list(sizes)), list[dict[str, int]]()
    if max(factor.values()) == 1:
        raise CommandError("--factor 1 makes nothing smaller: give 2 or more for some axis")
    while len(steps) != args.levels and any(min(sizes[a], factor[a]) > 1 for a in sizes):
        steps.append({a: factor[a] if sizes[a] > 1 else 1 for a in sizes})
        sizes = {a: -(-sizes[a] // factor[a]) for a in sizes}
    return steps


def _read_labels(path: Path, image: Image) -> Image:
    """The labels, on the image's own axes. Those that they lack have length 1."""
    labels = formats.read(path)
    space = "".join(letter for letter in image.layout if letter in SPATIAL)
    if UNKNOWN in labels.layout:
        fits = [layout for layout in (image.layout, space) if len(layout) == len(labels.axes)]
        labels = labels.with_layout(fits[0]) if fits else labels
    sizes = dict(zip(image.layout, image.data.shape, strict=True))
    own = dict(zip(labels.layout, labels.data.shape, strict=True))
    if labels.data.dtype.kind == "f" or "S" in own:
        raise CommandError(
            f"{path} must hold one whole number for each cell, not floats or colours"
        )
    if any(own.get(a) != sizes[a] for a in space) or any(
        a not in sizes or own[a] not in (1, sizes[a]) for a in own
    ):
        raise CommandError(
            f"{path} has shape {labels.data.shape}, which does not fit {image.path}:"
            f" axes {image.layout} of shape {image.data.shape}"
        )
    axes = tuple(image.axis(letter) for letter in labels.layout)
    return Image(path, labels.data, axes, nodata=labels.nodata)
