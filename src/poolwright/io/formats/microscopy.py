"""The calibration and the channels of a TIFF, which OME and ImageJ each spell their own way."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from poolwright.io.image import Image
from poolwright.io.units import SYMBOLS, converted, unit_named

RESOLUTION_UNITS = {2: "inch", 3: "centimeter"}
_OME_SIZES = {"T": "TimeIncrement"} | {letter: f"PhysicalSize{letter}" for letter in "ZYX"}
_IMAGEJ_SIZES = {"Z": ("spacing", "zunit"), "T": ("finterval", "tunit")}
_IMAGEJ_KEPT = ("mode", "vunit", "Info", "Labels", "LUTs", "Properties")


def calibrated(image: Image, tiff: Any, index: int, page: Any) -> Image:
    imagej = tiff.imagej_metadata or {}
    unit = imagej.get("unit", RESOLUTION_UNITS.get(page.resolutionunit))
    for letter in "XY":
        pixels, length = page.tags.valueof(f"{letter}Resolution", (0, 0))
        if pixels and length:
            own = imagej.get(f"{letter.lower()}unit", unit)
            image = image.with_axis(letter, scale=length / pixels, unit=unit_named(own))
    if tiff.is_ome:
        return _from_ome(image, ElementTree.fromstring(tiff.ome_metadata), index)
    return _from_imagej(image, imagej) if imagej else image


def _from_ome(image: Image, ome: Any, index: int) -> Image:
    """Read leniently: files that break the schema are common, and their cells are sound."""
    if not (images := ome.findall("{*}Image")[index:]):  # they are in a companion file
        return image.noting({"companion file's metadata": True})
    pixels = images[0].find("{*}Pixels")
    plane: Any = next((each.attrib for each in pixels.findall("{*}Plane")), {})
    for letter, key in _OME_SIZES.items():
        if size := abs(float(pixels.get(key) or 0)):
            unit = unit_named(pixels.get(f"{key}Unit", "s" if letter == "T" else "µm"))
            given = unit_named(plane.get(f"Position{letter}Unit", "µm"))
            offset = converted(float(plane.get(f"Position{letter}") or 0), given, unit)
            image = image.with_axis(letter, scale=size, unit=unit, offset=offset or 0.0)
    channels = []
    for channel in (dict(each.attrib) for each in pixels.findall("{*}Channel")):
        rgba = channel.get("Color") and f"{int(channel['Color']) % 2**32:08X}"[:6]
        found = {"label": channel.get("Name"), "color": rgba, "ome": channel}
        channels.append({key: value for key, value in found.items() if value})
    texts = {name: images[0].findtext("{*}" + name) for name in ("AcquisitionDate", "Description")}
    about = {k: v for k, v in (texts | {"Name": images[0].get("Name")}).items() if v}
    others = ("Instrument", "StructuredAnnotations/*", "ROI", "Image/{*}Pixels/{*}Plane[@DeltaT]")
    more = any(ome.find("{*}" + name) is not None for name in others)
    image = image.noting({"OME instruments, plane times and annotations": more})
    return image.noting({"_ome": {"Name": "Image0"} | about}, channels=channels, indexed=False)


def _from_imagej(image: Image, imagej: dict[str, Any]) -> Image:
    for letter, (size, unit) in _IMAGEJ_SIZES.items():
        usual = imagej.get("unit") if letter == "Z" else "s" if imagej.get(size) else None
        scale = abs(float(imagej.get(size) or 1))
        image = image.with_axis(letter, scale=scale, unit=unit_named(imagej.get(unit, usual)))
    for axis in image.axes:
        origin = imagej.get(f"{axis.letter.lower()}origin", 0)
        image = image.with_axis(axis.letter, offset=0.0 - origin * axis.scale)
    count = image.sizes.get("C", 1)
    ranges = imagej.get("Ranges") or [imagej.get("min"), imagej.get("max")] * count
    tables = np.reshape(imagej.get("LUTs", np.empty(0, "u1")), (-1, 3, 256))
    channels: list[dict[str, Any]] = [{} for _ in range(count)]
    for at, channel in enumerate(channels):
        if len(ranges) >= 2 * count and None not in ranges:
            channel["window"] = {"start": ranges[2 * at], "end": ranges[2 * at + 1]}
        if len(tables) == count:
            channel["color"] = bytes(tables[at, :, -1]).hex().upper()
        if count > 1 and len(imagej.get("Labels", ())) == count:
            channel["label"] = imagej["Labels"][at]
    curve = {key: imagej[key] for key in imagej if key == "cf" or key[1:].isdigit()}
    packing = [(curve.get("c1", 1), curve.get("c0", 0))] if curve.get("cf") == 0 else None
    noted = {
        "_imagej": {"ImageJ": "1.11a"} | {k: imagej[k] for k in _IMAGEJ_KEPT if k in imagej},
        "calibration curve": not packing and curve,
        "ImageJ selections": "ROI" in imagej or "Overlays" in imagej,
    }
    return image.noting(noted, channels=channels, packing=packing, indexed=False)


def for_imagej(image: Image) -> dict[str, Any]:
    about = image.metadata["_imagej"] | image.metadata.get("calibration curve", {})
    if len(about.get("Labels", ())) != np.prod([image.sizes.get(letter, 1) for letter in "TZC"]):
        about.pop("Labels", None)  # the slices that they named are pooled
    for axis in image.axes:
        size, unit = _IMAGEJ_SIZES.get(axis.letter, (None, f"{axis.letter.lower()}unit"))
        if size and (axis.unit or axis.scale != 1):
            about[size] = axis.scale
        if axis.unit:
            symbol = SYMBOLS.get(axis.unit, axis.unit).replace("µ", "u").replace("Å", "angstrom")
            about["unit" if axis.letter == "X" else unit] = symbol
        if axis.unit and axis.offset and axis.letter in "ZYX":
            about[f"{axis.letter.lower()}origin"] = -axis.offset / axis.scale
    windows = [channel["window"] for channel in image.channels or () if "window" in channel]
    if ranges := [window[end] for window in windows for end in ("start", "end")]:
        about |= {"min": ranges[0], "max": ranges[1], "Ranges": ranges}
    for scale, offset in image.packing or ():
        about |= {"cf": 0, "c0": offset, "c1": scale}
    for key in about.keys() - _IMAGEJ_KEPT[2:]:  # a description is ASCII
        if isinstance(about[key], str) and not about[key].isascii():
            about[key] = about[key].encode("ascii", "namereplace").decode()
    return dict(about)


def for_ome(image: Image) -> dict[str, Any]:
    about, places = dict(image.metadata.get("_ome", {})), {}
    for axis in image.axes:
        if axis.unit in SYMBOLS and axis.letter in _OME_SIZES:
            key, symbol = _OME_SIZES[axis.letter], SYMBOLS[axis.unit]
            about |= {key: abs(axis.scale), f"{key}Unit": symbol}
            if axis.letter != "T" and axis.offset:
                places[axis.letter] = axis
    about |= {"SignificantBits": image.bits} if image.bits else {}
    planes = image.layout.split("Y")[0].removesuffix("S")
    about["Plane"] = []
    for index in np.ndindex(*image.data.shape[: len(planes)]):
        at, plane = dict(zip(planes, index, strict=True)), {}
        for letter, axis in places.items():
            plane[f"Position{letter}"] = axis.offset + axis.scale * at.get(letter, 0)
            plane[f"Position{letter}Unit"] = SYMBOLS[axis.unit or ""]
        about["Plane"] += [plane] * bool(plane)
    if len(image.channels or ()) == image.sizes.get("C", 1):
        about["Channel"] = list(map(_ome_channel, image.channels))
    return about


def _ome_channel(channel: dict[str, Any]) -> dict[str, Any]:
    found = {"Name": channel["label"]} if channel.get("label") else {}
    if "color" in channel:
        found["Color"] = int.from_bytes(bytes.fromhex(channel["color"][-6:] + "FF"), signed=True)
    return dict(channel.get("ome", {}), **found)
