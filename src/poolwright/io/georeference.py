"""Where a raster lies on the Earth."""

from dataclasses import dataclass, replace
from typing import Any, Self

from poolwright.core.window import AxisWindow


@dataclass(frozen=True)
class Georeference:
    """In rasterio's terms, as plain values."""

    crs: str | None = None  # WKT
    transform: Any = None  # the six numbers of an affine map from a cell's corner
    gcps: Any = ()  # row, column, x, y and z of each control point
    rpcs: Any = None  # the fields of a sensor model

    def pooled(self, x: AxisWindow, y: AxisWindow) -> Self:
        left, top = (window.first_centre + (1 - window.step) / 2 for window in (x, y))
        transform, rpcs = self.transform, self.rpcs and dict(self.rpcs)
        if transform:
            rows = transform[:3], transform[3:]
            moved = [(a * x.step, b * y.step, a * left + b * top + c) for a, b, c in rows]
            transform = moved[0] + moved[1]
        for name, window in (("line", y), ("samp", x)) if rpcs else ():
            rpcs[f"{name}_off"] = (rpcs[f"{name}_off"] - window.first_centre) / window.step
            rpcs[f"{name}_scale"] /= window.step
        gcps = [((row - top) / y.step, (col - left) / x.step, *at) for row, col, *at in self.gcps]
        return replace(self, transform=transform, gcps=gcps, rpcs=rpcs)
