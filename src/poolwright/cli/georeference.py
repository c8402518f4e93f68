"""Where a raster lies on the Earth, in the tags of GeoTIFF."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from poolwright.core.window import AxisWindow

PIXEL_SCALE, TIE_POINTS, TRANSFORMATION = 33550, 33922, 34264
KEYS, KEY_NUMBERS, KEY_TEXT = 34735, 34736, 34737
SENSOR_MODEL = 50844  # rational polynomials, which are read only to be refused
TAG_TYPES = {
    PIXEL_SCALE: "d",
    TIE_POINTS: "d",
    TRANSFORMATION: "d",
    KEYS: "H",
    KEY_NUMBERS: "d",
    KEY_TEXT: "s",
}
_RASTER_TYPE_KEY, _PIXEL_IS_POINT = 1025, 2


@dataclass(frozen=True)
class Georeference:
    """The values of the tags in `TAG_TYPES`. The keys hold the CRS, and are carried unread."""

    tags: dict[int, Any]

    def pooled(self, x: AxisWindow, y: AxisWindow) -> Self:
        step = np.array([x.step, y.step])
        # Where the new raster's origin lies in the old raster.
        origin = np.array([x.first_centre, y.first_centre]) + self._first_centre * (1 - step)
        tags = dict(self.tags)
        if TRANSFORMATION in tags:
            old_from_new = np.diag([*step, 1.0, 1.0])
            old_from_new[:2, 3] = origin
            matrix = np.reshape(tags[TRANSFORMATION], (4, 4)) @ old_from_new
            tags[TRANSFORMATION] = matrix.ravel().tolist()
        if TIE_POINTS in tags:
            points = np.array(tags[TIE_POINTS], float).reshape(-1, 6)
            if PIXEL_SCALE in tags and len(points) == 1:
                # Many readers expect the one point at the origin. Northings fall as rows rise.
                points[:, 3:5] += (origin - points[:, :2]) * tags[PIXEL_SCALE][:2] * [1, -1]
                points[:, :2] = 0
            else:
                points[:, :2] = (points[:, :2] - origin) / step
            tags[TIE_POINTS] = points.ravel().tolist()
        if PIXEL_SCALE in tags:
            scale = tags[PIXEL_SCALE]
            tags[PIXEL_SCALE] = [scale[0] * x.step, scale[1] * y.step, *scale[2:]]
        return replace(self, tags=tags)

    @property
    def _first_centre(self) -> float:
        """The raster coordinate of the first cell's centre."""
        keys = {key[0]: key[3] for key in np.reshape(self.tags.get(KEYS, ()), (-1, 4))[1:]}
        return 0.0 if keys.get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT else 0.5
