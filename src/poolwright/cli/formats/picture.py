"""PNG and JPEG. Pillow handles their metadata, but only imagecodecs keeps 16-bit colour."""

import io
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ExifTags, PngImagePlugin

from poolwright.cli.errors import CommandError
from poolwright.cli.formats.npy import computed
from poolwright.cli.image import Image, axes_of
from poolwright.cli.streaming import Engine

PIL.Image.MAX_IMAGE_PIXELS = None  # huge pictures are what people come here to shrink
_PNG_HEADER_BYTES = 33
_JPEG_LARGEST_SIDE = 65500


def read(path: Path, series: int | None) -> Image:
    with PIL.Image.open(path, formats=["PNG", "JPEG"]) as picture:
        palette, icc_profile = None, picture.info.get("icc_profile")
        if picture.format != "PNG":
            if picture.mode == "CMYK":
                data, icc_profile = np.asarray(picture.convert("RGB")), None
            else:
                data = np.asarray(picture)
        elif getattr(picture, "is_animated", False):
            raise CommandError(f"{path} is animated: save its frames as separate files")
        elif picture.mode == "P":
            data, palette = np.asarray(picture), _palette(picture)
        else:
            data = imagecodecs.png_decode(path.read_bytes())
        # A PNG's own getexif would decode the pixels again, looking for EXIF behind them.
        exif = PIL.Image.Image.getexif(picture)
        orientation = exif.pop(ExifTags.Base.Orientation, 1)
        samples = data.shape[2] if data.ndim == 3 else 1
        image = Image(
            path,
            data,
            axes_of("YXS"[: data.ndim]),
            colour="rgb" if samples >= 3 else "minisblack",
            alpha=samples in (2, 4),
            palette=palette,
            icc_profile=icc_profile,
            exif=exif.tobytes() if exif else None,
        )
    return image.upright(orientation)


def _palette(picture: PIL.Image.Image) -> np.ndarray[Any, Any]:
    picture.apply_transparency()
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return np.array(picture.getpalette(mode), np.uint8).reshape(-1, len(mode))


def write(image: Image, path: Path, engine: Engine) -> None:
    is_png = path.suffix.lower() == ".png"
    if not is_png or (image.palette is not None and image.palette.dtype != np.uint8):
        image = image.in_colour()
    kind = "PNG" if is_png else "JPEG"
    image = _as_picture(image, kind)
    data = np.ascontiguousarray(computed(image.data, path, engine))
    if image.colour == "miniswhite":
        data = ~data
    if data.dtype == bool:
        data = data * np.uint8(255)
    if data.ndim == 3 and data.dtype == np.uint16:
        _write_deep_png(image, data, path)
        return
    picture = PIL.Image.fromarray(data)
    if image.palette is not None:
        picture.putpalette(image.palette.tobytes(), "RGBA"[: image.palette.shape[1]])
    quality = {} if is_png else {"quality": 95, "subsampling": 0}
    encoded = (
        io.BytesIO()
    )  # given a file, Pillow takes a write that a full disk cut short for whole
    picture.save(encoded, kind, icc_profile=image.icc_profile, exif=image.exif or b"", **quality)
    path.write_bytes(encoded.getbuffer())


def _as_picture(image: Image, kind: str) -> Image:
    """The image with its samples last, if the format can hold it."""
    shape, dtype = dict(zip(image.layout, image.data.shape, strict=True)), image.data.dtype
    others = "".join(letter for letter in shape if letter not in "YX")
    samples = [shape[letter] for letter in others if shape[letter] > 1]
    holds = {"PNG": ("bool", "uint8", "uint16"), "JPEG": ("bool", "uint8")}[kind]
    problem = None
    if dtype.name not in holds:
        problem = f"{dtype} (give --dtype {holds[-1]} to round and saturate)"
    elif not {"Y", "X"} <= shape.keys() or any(shape[a] > 1 for a in others if a not in "CS"):
        problem = f"axes {image.layout} of shape {image.data.shape}"
    elif samples not in ([[], [2], [3], [4]] if kind == "PNG" else [[], [3]]):
        problem = "transparency" if image.alpha else f"{' by '.join(map(str, samples))} channels"
    elif image.colour == "separated" or image.premultiplied:
        problem = "CMYK or premultiplied colour"
    elif kind == "JPEG" and max(shape.values()) > _JPEG_LARGEST_SIDE:
        problem = f"more than {_JPEG_LARGEST_SIDE} pixels a side"
    if problem:
        raise CommandError(f"{kind} cannot hold {problem}, from {image.path}: write .tif instead")
    data = image.transposed("YX" + others).data.reshape(shape["Y"], shape["X"], *samples)
    return replace(image, data=data.astype(dtype.name, copy=False))


def _write_deep_png(image: Image, data: np.ndarray[Any, Any], path: Path) -> None:
    encoded = imagecodecs.png_encode(data)
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER_BYTES])
        if image.icc_profile:
            PngImagePlugin.putchunk(file, b"iCCP", b"ICC\0\0" + zlib.compress(image.icc_profile))
        if image.exif:
            PngImagePlugin.putchunk(file, b"eXIf", image.exif.removeprefix(b"Exif\0\0"))
        file.write(encoded[_PNG_HEADER_BYTES:])
