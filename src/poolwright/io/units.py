"""Units of length and time, by the names that OME-Zarr gives them."""

_METERS = {"angstrom": 1e-10, "nanometer": 1e-9, "micrometer": 1e-6, "millimeter": 1e-3}
_METERS |= {"centimeter": 0.01, "inch": 0.0254, "meter": 1.0, "kilometer": 1e3}
SYMBOLS = dict(zip(_METERS, ["Å", "nm", "µm", "mm", "cm", "in", "m", "km"], strict=True))
SYMBOLS |= {"microsecond": "µs", "millisecond": "ms", "second": "s", "minute": "min", "hour": "h"}
_NAMES = {symbol: unit for unit, symbol in SYMBOLS.items()} | {f"{u}s": u for u in SYMBOLS}
_NAMES |= dict.fromkeys(["um", "μm", "micron", "microns", "\\u00B5m"], "micrometer")
_NAMES |= {"metre": "meter", "sec": "second", "msec": "millisecond", "usec": "microsecond"}


def unit_named(text: object) -> str | None:
    """One that is not known keeps its spelling."""
    return None if text in (None, "", "pixel", "unknown") else _NAMES.get(str(text), str(text))


def converted(length: float, unit: str | None, to: str | None) -> float | None:
    """None if the two units cannot be compared."""
    if unit in _METERS and to in _METERS:
        return length * (_METERS[unit] / _METERS[to])
    return length if unit == to else None
