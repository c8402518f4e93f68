"""The order and the calibration of a TIFF's axes, which OME and ImageJ each spell their own way."""

from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from poolwright.cli.image import SPATIAL, UNKNOWN, Axis, Image

# OME-Zarr's name for each unit, and OME-TIFF's symbol.
_SYMBOLS = {
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "inch": "in",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
}
_UNITS = {symbol: unit for unit, symbol in _SYMBOLS.items()}
_UNITS |= dict.fromkeys(["um", "micron", "microns", "\\u00B5m"], "micrometer") | {"sec": "second"}
_RESOLUTION_UNITS = {2: "inch", 3: "centimeter"}
_OME_SIZES = {"T": "TimeIncrement"} | {letter: f"PhysicalSize{letter}" for letter in SPATIAL}

Calibration = dict[str, tuple[float, str | None]]


def read(tiff: Any, index: int) -> tuple[Axis, ...]:
    series = tiff.series[index]
    letters = [letter if letter in "NTCZYXS" else UNKNOWN for letter in series.axes]
    if series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0] and len(letters) > 2:
        # A bare array, whose last two axes tifffile had to store as the page.
        letters = letters if "S" in letters else [UNKNOWN] * len(letters)
    if tiff.is_ome:
        calibration = _ome_calibration(tiff.ome_metadata, index)
    else:
        calibration = _page_calibration(series.keyframe, tiff.imagej_metadata)
    sizes = [calibration.get(letter, (1.0, None)) for letter in series.axes]
    return tuple(
        Axis(letter, scale, unit=_UNITS.get(unit or "", unit))
        for letter, (scale, unit) in zip(letters, sizes, strict=True)
    )


def _ome_calibration(xml: str, index: int) -> Calibration:
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[index].attrib
    return {
        letter: (float(pixels[key]), pixels.get(key + "Unit", "s" if letter == "T" else "µm"))
        for letter, key in _OME_SIZES.items()
        if key in pixels
    }


def _page_calibration(page: Any, imagej: dict[str, Any] | None) -> Calibration:
    imagej = imagej or {}
    unit = imagej.get("unit", _RESOLUTION_UNITS.get(page.resolutionunit))
    unit = None if unit == "pixel" else unit
    calibration: Calibration = {}
    for letter in "XY":
        pixels, length = page.tags.valueof(f"{letter}Resolution", (0, 0))
        if pixels and length:
            calibration[letter] = (length / pixels, unit)
    if imagej:
        calibration["Z"] = (float(imagej.get("spacing", 1)), imagej.get("zunit", unit))
    if "finterval" in imagej:
        calibration["T"] = (float(imagej["finterval"]), imagej.get("tunit", "s"))
    return calibration


def in_page_order(image: Image) -> Image:
    """Ends the axes with Y and X. Channels that follow them become the samples of a pixel."""
    for letter in "YX":
        if letter not in image.layout:
            image = replace(image, data=image.data[..., None], axes=(*image.axes, Axis(letter)))
    layout = image.layout
    if "S" not in layout and "C" in layout and (layout.endswith("C") or image.georeference):
        image = replace(image, axes=tuple(_as_samples(axis) for axis in image.axes))
        if image.layout.endswith("S") and image.data.shape[-1] == 3 and image.data.dtype == "u1":
            image = replace(image, colour="rgb")
    layout = image.layout
    if "S" in layout and image.data.shape[layout.index("S")] == 1:
        axes = tuple(axis for axis in image.axes if axis.letter != "S")
        return in_page_order(replace(image, data=image.data.squeeze(layout.index("S")), axes=axes))
    page = "SYX" if layout.endswith("SYX") else "YXS" if "S" in layout else "YX"
    return image.transposed("".join(letter for letter in layout if letter not in page) + page)


def _as_samples(axis: Axis) -> Axis:
    return replace(axis, letter="S") if axis.letter == "C" else axis


def write_options(image: Image, *, ome: bool) -> dict[str, Any]:
    """ImageJ's form if the input had it, OME's if asked or if there are units, else plain TIFF."""
    x, y, dtype = image.axis("X"), image.axis("Y"), image.data.dtype
    # Without a unit only the shape of a pixel means anything.
    resolution = (1 / x.scale, 1 / y.scale) if x.unit or image.imagej else (1, x.scale / y.scale)
    unit = {name: code for code, name in _RESOLUTION_UNITS.items()}.get(x.unit or "", 1)
    metadata: dict[str, Any] = {"axes": image.layout}
    options = {"resolution": resolution, "resolutionunit": unit, "metadata": metadata}
    measured = {axis.letter: axis for axis in image.axes if axis.unit in _SYMBOLS}
    in_imagej_order = "".join(a for a in "TZCYXS" if a in image.layout) == image.layout
    has_imagej_type = dtype.name in ("uint8", "uint16", "int16", "float32")
    if image.imagej and has_imagej_type and in_imagej_order and not ome:
        for axis in image.axes:
            keys = {"X": (None, "unit"), "Z": ("spacing", "zunit"), "T": ("finterval", "tunit")}
            scale_key, unit_key = keys.get(axis.letter, (None, None))
            if scale_key and (axis.unit or axis.scale != 1):
                metadata[scale_key] = axis.scale
            if unit_key and axis.unit:
                symbol = _SYMBOLS.get(axis.unit, axis.unit)
                metadata[unit_key] = symbol.replace("µ", "u") if symbol != "Å" else axis.unit
        return options | {"imagej": True}
    has_ome_type = dtype.name not in ("int64", "uint64", "float16")
    has_more_units = measured.keys() - set("XY" if unit > 1 else "")
    if has_ome_type and "N" not in image.layout and (ome or has_more_units):
        for letter in measured.keys() & _OME_SIZES.keys():
            metadata[_OME_SIZES[letter]] = measured[letter].scale
            metadata[_OME_SIZES[letter] + "Unit"] = _SYMBOLS[measured[letter].unit or ""]
        return options | {"ome": True}
    return options | {"ome": False}
