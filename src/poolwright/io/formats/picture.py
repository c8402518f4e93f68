"""PNG and JPEG. Pillow handles their metadata, but imagecodecs is faster and keeps 16 bits."""

import io
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ExifTags, PngImagePlugin

from poolwright.io import values
from poolwright.io.blocks import Engine
from poolwright.io.errors import FileError
from poolwright.io.formats.npy import computed
from poolwright.io.image import Image
from poolwright.io.units import converted

PIL.Image.MAX_IMAGE_PIXELS = None  # huge pictures are what people come here to shrink
_MOST_PIXELS_A_BYTE = 10_000  # more than Deflate makes of one bit a pixel
_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_PNG_HEADER_BYTES, _JPEG_LARGEST_SIDE = 33, 65500


def read(path: Any, part: Any = None) -> Image:
    encoded = path.read_bytes()
    if not encoded.startswith((b"\x89PNG", b"\xff\xd8")):
        raise ValueError("it is neither PNG nor JPEG")
    with io.BytesIO(encoded) as file, PIL.Image.open(file, formats=["PNG", "JPEG"]) as picture:
        is_png, palette, profile = picture.format == "PNG", None, picture.info.get("icc_profile")
        # libjpeg would fill what is missing with grey. Pillow has read up to the pixels.
        ends = is_png or encoded.rfind(b"\xff\xd9", file.tell()) >= 0
        if not ends or picture.width * picture.height > _MOST_PIXELS_A_BYTE * len(encoded):
            raise ValueError("it ends before its pixels do")
        if is_png and getattr(picture, "is_animated", False):
            raise FileError(f"{path} is animated: save its frames as separate files")
        if picture.mode == "CMYK":
            data, profile = np.asarray(picture.convert("RGB")), None
        elif picture.mode == "P":
            data = np.asarray(picture)
            picture.apply_transparency()
            mode = "RGBA" if picture.has_transparency_data else "RGB"
            palette = np.array(picture.getpalette(mode), np.uint8).reshape(-1, len(mode))
        else:
            data = (imagecodecs.png_decode if is_png else imagecodecs.jpeg8_decode)(encoded)
        # A PNG's own getexif would decode the pixels again, looking for EXIF behind them.
        chunks = _chunks(encoded) if is_png else {}
        picture.info.update({"exif": chunks[b"eXIf"]} if b"eXIf" in chunks else {})
        exif = PIL.Image.Image.getexif(picture)
        found = {"colour profile": profile, "_orientation": exif.pop(ExifTags.Base.Orientation, 1)}
        for stale in ("Width", "Height") if ExifTags.IFD.Exif in exif else ():
            exif.get_ifd(ExifTags.IFD.Exif).pop(ExifTags.Base[f"ExifImage{stale}"], None)
        found["_EXIF with GPS"] = ExifTags.IFD.GPSInfo in exif and exif.tobytes()
        if located := found["_EXIF with GPS"]:
            # Some Pillows write a directory that they have once read, even after its tag has gone.
            (exif := PIL.Image.Exif()).load(located)
            del exif[ExifTags.IFD.GPSInfo]
        found["EXIF"] = exif and exif.tobytes()
        found["colour chunks"] = {name: chunks[name] for name in _COLOUR_CHUNKS if name in chunks}
    samples = data.shape[2] if data.ndim == 3 else 1
    image = Image.of(data, "YXS"[: data.ndim], palette=palette, indexed=palette is not None)
    colour, alpha = "rgb" if samples > 2 else "minisblack", {2: 1, 4: 3}.get(samples)
    for letter, dots in zip("XY", picture.info.get("dpi", ()), strict=False):
        if dots > 1 and round(dots) not in (72, 96):  # which programs write when they know none
            image = image.with_axis(letter, scale=1 / float(dots), unit="inch")
    return image.noting(found, colour=colour, alpha=alpha)


def _chunks(png: bytes) -> dict[bytes, bytes]:
    chunks, at = dict[bytes, bytes](), _PNG_HEADER_BYTES
    while at + 8 <= len(png) and b"IEND" not in chunks:
        length, name = struct.unpack_from(">I4s", png, at)
        chunks[name], at = png[at + 8 : at + 8 + length * (name != b"IDAT")], at + length + 12
    return chunks


def holds(image: Image, path: Any) -> set[str]:
    held = {"colour profile", "EXIF", "palette"}
    return held | {"colour chunks"} if path.suffix.lower() == ".png" else held


def write(image: Image, path: Path, engine: Engine) -> None:
    kind = "PNG" if path.suffix == ".png" else "JPEG"
    image = values.in_grey(values.as_positive(values.at_full_depth(image)))
    if image.palette is not None and image.data.dtype.kind == "u":
        is_kept = image.palette.dtype == image.data.dtype == "u1" and "S" not in image.layout
        if kind == "JPEG" or not is_kept:
            image = values.in_colour(replace(image, indexed=True))
    if image.colour == "rgb" and "S" in image.layout:
        shown = [0, 1, 2] + ([] if image.alpha is None else [image.alpha])
        if shown != list(range(image.sizes["S"])):
            image = replace(image, data=image.joined([image.samples()[at] for at in shown]))
    if kind == "JPEG" and image.data.dtype.name == "uint16":
        image = replace(image, data=(image.data >> 8).astype(np.uint8))
    data = np.ascontiguousarray(computed(_as_picture(image, kind), path, engine))
    profile, exif = image.metadata.get("colour profile"), image.metadata.get("EXIF", b"")
    inches = [converted(image.axis(a).scale, image.axis(a).unit, "inch") or 0 for a in "XY"]
    dpi = [1 / inch for inch in inches] if min(inches) > 2**-16 else []
    # Given a file, Pillow would take a write that a full disk cut short for whole.
    file = io.BytesIO()
    if kind == "JPEG":
        options = {"icc_profile": profile, "exif": exif, "dpi": dpi or (0, 0)}
        PIL.Image.fromarray(data).save(file, kind, quality=95, subsampling=0, **options)
    else:
        encoded = _encode_png(data, image.palette)
        chunks = {b"iCCP": profile and b"ICC\0\0" + zlib.compress(profile), b"eXIf": exif[6:]}
        chunks[b"pHYs"] = dpi and struct.pack(">IIB", *(round(n / 0.0254) for n in dpi), 1)
        file.write(encoded[:_PNG_HEADER_BYTES])
        for name, body in (image.metadata.get("colour chunks", {}) | chunks).items():
            if body:
                PngImagePlugin.putchunk(file, name, body)
        file.write(encoded[_PNG_HEADER_BYTES:])
    path.write_bytes(file.getbuffer())


def _as_picture(image: Image, kind: str) -> Any:
    """The cells with their samples last, if the format can hold them."""
    sizes, dtype, problem = image.sizes, image.data.dtype, None
    others = "".join(letter for letter in sizes if letter not in "YX" and sizes[letter] > 1)
    samples = [sizes[letter] for letter in others]
    # A second or fourth channel reads as alpha, which a band of a raster must not become.
    takes_alpha = kind == "PNG" and (image.alpha is not None or others == "C")
    if dtype.name not in ("uint8", "uint16"):
        problem = f"{dtype} (give --dtype uint{16 if kind == 'PNG' else 8} if its values fit that)"
    elif not {"Y", "X"} <= sizes.keys() or others not in ("", "C", "S"):
        problem = f"axes {image.layout} of shape {image.data.shape}"
    elif samples not in ([[], [2], [3], [4]] if takes_alpha else [[], [3]]):
        problem = f"{samples[0]} channels" if image.alpha is None else "transparency"
    elif image.alpha is not None and image.colour != "rgb" and samples not in ([2], [4]):
        problem = "transparency"
    elif image.colour == "separated" or image.alpha_kind == "premultiplied":
        problem = "CMYK or premultiplied colour"
    elif kind == "JPEG" and max(sizes.values()) > _JPEG_LARGEST_SIDE:
        problem = f"more than {_JPEG_LARGEST_SIDE} pixels a side"
    if problem:
        raise FileError(f"{kind} cannot hold {problem}, from {image.name}: write .tif instead")
    return image.transposed("YX" + others).data.astype(dtype.name, copy=False)


def _encode_png(data: Any, palette: Any) -> Any:
    if palette is None:  # as small as zlib's default on photographs, in a seventh of the time
        paeth = imagecodecs.PNG.FILTER.PAETH
        return imagecodecs.png_encode(data, 1, strategy=zlib.Z_RLE, filter=paeth)
    picture, file = PIL.Image.fromarray(data), io.BytesIO()
    picture.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
    picture.save(file, "PNG")
    return file.getvalue()
