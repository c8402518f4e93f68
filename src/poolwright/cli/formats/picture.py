"""PNG and JPEG. Pillow handles their metadata, but imagecodecs is faster and keeps 16 bits."""

import io
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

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
_SIGNATURES = (b"\x89PNG", b"\xff\xd8")
_EXIF_SIZE = (ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight)
_JPEG_END = b"\xff\xd9"
_JPEG_LARGEST_SIDE = 65500


def read(path: Path, series: int | None) -> Image:
    encoded = path.read_bytes()
    if not encoded.startswith(_SIGNATURES):
        raise ValueError("it is neither PNG nor JPEG")
    with io.BytesIO(encoded) as file, PIL.Image.open(file, formats=["PNG", "JPEG"]) as picture:
        palette, icc_profile = None, picture.info.get("icc_profile")
        if picture.mode == "CMYK":
            data, icc_profile = np.asarray(picture.convert("RGB")), None
        elif picture.format != "PNG":
            # libjpeg would fill what is missing with grey. Pillow has read up to the pixels.
            if encoded.rfind(_JPEG_END, file.tell()) < 0:
                raise ValueError("it ends before its pixels do")
            data = imagecodecs.jpeg8_decode(encoded)
        elif getattr(picture, "is_animated", False):
            raise CommandError(f"{path} is animated: save its frames as separate files")
        elif picture.mode == "P":
            data, palette = np.asarray(picture), _palette(picture)
        else:
            data = imagecodecs.png_decode(encoded)
        # A PNG's own getexif would decode the pixels again, looking for EXIF behind them.
        exif = PIL.Image.Image.getexif(picture)
        orientation = exif.pop(ExifTags.Base.Orientation, 1)
        for stale in _EXIF_SIZE if ExifTags.IFD.Exif in exif else ():
            exif.get_ifd(ExifTags.IFD.Exif).pop(stale, None)
        samples = data.shape[2] if data.ndim == 3 else 1
        image = Image(
            path,
            data,
            axes_of("YXS"[: data.ndim]),
            colour="rgb" if samples >= 3 else "minisblack",
            alpha=samples in (2, 4),
            palette=palette,
            icc_profile=icc_profile,
            gamma=picture.info.get("gamma"),
            exif=exif.tobytes() if exif else None,
        )
    return image.upright(orientation)


def _palette(picture: PIL.Image.Image) -> np.ndarray[Any, Any]:
    picture.apply_transparency()
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return np.array(picture.getpalette(mode), np.uint8).reshape(-1, len(mode))


def write(image: Image, path: Path, engine: Engine) -> None:
    kind = "PNG" if path.suffix.lower() == ".png" else "JPEG"
    if kind == "JPEG" or (image.palette is not None and image.palette.dtype != np.uint8):
        image = image.in_colour()
    if kind == "JPEG" and image.colour == "rgb" and image.data.dtype.name == "uint16":
        image = replace(image, data=(image.data >> 8).astype(np.uint8))
    image = _as_picture(image, kind)
    data = np.ascontiguousarray(computed(image.data, path, engine))
    if image.colour == "miniswhite":
        data = ~data
    if data.dtype == bool:
        data = data * np.uint8(255)
    # Given a file, Pillow would take a write that a full disk cut short for whole.
    encoded = io.BytesIO()
    (_encode_png if kind == "PNG" else _encode_jpeg)(image, data, encoded)
    path.write_bytes(encoded.getbuffer())


def _as_picture(image: Image, kind: str) -> Image:
    """The image with its samples last, if the format can hold it."""
    shape, dtype = dict(zip(image.layout, image.data.shape, strict=True)), image.data.dtype
    others = "".join(letter for letter in shape if letter not in "YX")
    samples = [shape[letter] for letter in others if shape[letter] > 1]
    holds = {"PNG": ("bool", "uint8", "uint16"), "JPEG": ("bool", "uint8")}[kind]
    problem = None
    if dtype.name not in holds:
        problem = f"{dtype} (give --dtype {holds[-1]} if its values fit that)"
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


def _encode_jpeg(image: Image, data: np.ndarray[Any, Any], file: BinaryIO) -> None:
    carried = {"icc_profile": image.icc_profile, "exif": image.exif or b""}
    PIL.Image.fromarray(data).save(file, "JPEG", quality=95, subsampling=0, **carried)


def _encode_png(image: Image, data: np.ndarray[Any, Any], file: BinaryIO) -> None:
    if image.palette is None:
        # As small as zlib's default on photographs, in a seventh of the time.
        paeth = imagecodecs.PNG.FILTER.PAETH
        encoded = imagecodecs.png_encode(data, 1, strategy=zlib.Z_RLE, filter=paeth)
    else:
        picture, indexed = PIL.Image.fromarray(data), io.BytesIO()
        picture.putpalette(image.palette.tobytes(), "RGBA"[: image.palette.shape[1]])
        picture.save(indexed, "PNG")
        encoded = indexed.getvalue()
    file.write(encoded[:_PNG_HEADER_BYTES])
    if image.icc_profile:
        PngImagePlugin.putchunk(file, b"iCCP", b"ICC\0\0" + zlib.compress(image.icc_profile))
    if image.gamma:
        PngImagePlugin.putchunk(file, b"gAMA", round(image.gamma * 100_000).to_bytes(4))
    if image.exif:
        PngImagePlugin.putchunk(file, b"eXIf", image.exif.removeprefix(b"Exif\0\0"))
    file.write(encoded[_PNG_HEADER_BYTES:])
