"""File formats. Each module has `read` and `write`, and imports its library when first used."""

import importlib
import logging
from pathlib import Path
from typing import Protocol, cast

from poolwright.cli.errors import CommandError, reading
from poolwright.cli.image import Image
from poolwright.cli.streaming import Engine

MODULES = {
    ".npy": "npy",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".zarr": "zarr",
}

# Decoders log every harmless quirk of a file, which Python would print.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Format(Protocol):
    def read(self, path: Path, series: int | None) -> Image: ...

    def write(self, image: Image, path: Path, engine: Engine) -> None: ...


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def suffix_of(path: Path) -> str:
    return ".zarr" if is_zarr(path) else path.suffix.lower()


def format_of(path: Path) -> Format:
    if suffix_of(path) not in MODULES:
        raise CommandError(f"{path} has no known extension: use one of {', '.join(MODULES)}")
    return cast(Format, importlib.import_module(f"{__name__}.{MODULES[suffix_of(path)]}"))


def read(path: Path, series: int | None = None) -> Image:
    """Reads what the file says of itself. Only PNG and JPEG are decoded at once."""
    with reading(path):
        path.stat()
        image = format_of(path).read(path, series)
    if not image.axes or image.data.dtype.kind not in "biuf":
        raise CommandError(
            f"{path} holds {image.data.dtype} of shape {image.data.shape}:"
            " pooling needs an array of real numbers"
        )
    return image


def is_picture(path: Path) -> bool:
    return MODULES.get(suffix_of(path)) == "picture"


def holds_geography(path: Path) -> bool:
    """Whether the format has a place for a georeference and a no-data value."""
    return MODULES[suffix_of(path)] in ("tiff", "zarr")
