"""An array from a file, with what the file says about it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from poolwright.cli.errors import CommandError
from poolwright.cli.georeference import SENSOR_MODEL, Georeference
from poolwright.core.window import AxisWindow

SPATIAL = "ZYX"
UNKNOWN = "?"
_SPATIAL_SYNONYMS = str.maketrans("DHW", SPATIAL)

Region = tuple[slice, ...]


@dataclass(frozen=True)
class Axis:
    """Cell i has its centre at `offset + i * scale`, in `unit` (as OME-Zarr spells it)."""

    letter: str
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    name: str | None = None

    def pooled(self, window: AxisWindow) -> Self:
        offset = self.offset + window.first_centre * self.scale
        return replace(self, scale=self.scale * window.step, offset=offset)


@dataclass(frozen=True)
class Image:
    """`data` is a NumPy array, a Dask array, or a reader with `chunks` that is sliced on demand.

    The samples of a pixel lie along axis S. `alpha` says that the last of them is an opacity
    by which the others are not yet multiplied.
    """

    path: Path
    data: Any
    axes: tuple[Axis, ...]
    nodata: int | float | None = None
    colour: Literal["minisblack", "miniswhite", "rgb", "separated"] = "minisblack"
    alpha: bool = False
    premultiplied: bool = False
    palette: np.ndarray[Any, Any] | None = None  # a row of RGB or RGBA for each index
    icc_profile: bytes | None = None
    gamma: float | None = None
    exif: bytes | None = None
    georeference: Georeference | None = None
    imagej: bool = False
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def layout(self) -> str:
        return "".join(axis.letter for axis in self.axes)

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.data.shape) * self.data.dtype.itemsize)

    def axis(self, letter: str) -> Axis:
        return self.axes[self.layout.index(letter)]

    def with_layout(self, layout: str | None) -> Self:
        """Names the axes after `layout`, or else insists that the file has named them."""
        rank = len(self.axes)
        if layout is None:
            if UNKNOWN not in self.layout:
                return self
            if rank <= 2:
                return self.with_layout(SPATIAL[-rank:])
            examples = {
                3: "ZYX for a volume, NYX for separate planes, or YXC for channels",
                4: "CZYX, TZYX or NYXC",
            }
            if self.layout.count(UNKNOWN) == 1 and {"Y", "X"} <= set(self.layout):
                fits = [self.layout.replace(UNKNOWN, a) for a in "ZTNC" if a not in self.layout]
                examples[rank] = " or ".join(fits) + " (only Z, Y and X are pooled)"
            raise CommandError(
                f"{self.path} has shape {self.data.shape} and does not say which axes are space:"
                f" give --layout, such as {examples.get(rank, 'TCZYX')}"
            )
        letters = layout.upper().translate(_SPATIAL_SYNONYMS)
        if len(set(letters) & set(SPATIAL + "NCTS")) != rank or len(letters) != rank:
            raise CommandError(
                f"--layout {layout} does not fit {self.path}, of shape {self.data.shape}: give"
                f" {rank} different letters from ZYX or DHW (pooled) and NCTS (carried)"
            )
        if "S" in self.layout:
            letters = self._keep_samples(letters)
        axes = zip(self.axes, letters, strict=True)
        return replace(self, axes=tuple(replace(axis, letter=letter) for axis, letter in axes))

    def _keep_samples(self, letters: str) -> str:
        given = letters[self.layout.index("S")]
        if given in SPATIAL:
            raise CommandError(
                f"--layout {letters} would pool the colour samples of {self.path}, whose axes"
                f" are {self.layout}: leave --layout out, or keep S in its place"
            )
        return letters.translate(str.maketrans(given + "S", "S" + given))

    def pooled(self, data: Any, windows: Sequence[AxisWindow]) -> Self:
        """The image that holds `data`, each cell of which lies at the centre of its window."""
        axes = tuple(axis.pooled(window) for axis, window in zip(self.axes, windows, strict=True))
        georeference = self.georeference
        if georeference:
            along = dict(zip(self.layout, windows, strict=True))
            if not {"X", "Y"} <= along.keys():
                raise CommandError(f"{self.path} is a map: --layout must name its Y and X axes")
            if SENSOR_MODEL in georeference.tags:
                raise CommandError(
                    f"{self.path} is located by a sensor model (RPC), which pooling would make"
                    " wrong: orthorectify it first, or give --drop-metadata"
                )
            georeference = georeference.pooled(along["X"], along["Y"])
        return replace(self, data=data, axes=axes, georeference=georeference)

    def transposed(self, layout: str) -> Self:
        order = [self.layout.index(letter) for letter in layout]
        axes = tuple(self.axes[index] for index in order)
        return replace(self, data=self.data.transpose(order), axes=axes)

    def upright(self, orientation: int) -> Self:
        """Applies an EXIF or TIFF orientation, from 1 (as stored) to 8."""
        if orientation not in range(2, 9):
            return self
        y, x = self.layout.index("Y"), self.layout.index("X")
        data, axes = np.asarray(self.data[(slice(None),) * len(self.axes)]), list(self.axes)
        if orientation > 4:
            data = data.swapaxes(y, x)
            axes[y], axes[x] = replace(axes[x], letter="Y"), replace(axes[y], letter="X")
        flipped = [(), (x,), (y, x), (y,)][(orientation - 1) % 4]
        return replace(self, data=np.flip(data, flipped), axes=tuple(axes))

    def in_grey(self) -> Self:
        """Makes bool cells 0 and 255, so that their mean has their type."""
        if self.data.dtype != bool:
            return self
        return replace(self, data=self.data * np.uint8(255))

    def in_colour(self) -> Self:
        """Replaces palette indices by their colours. The no-data index becomes transparent."""
        if self.palette is None:
            return self
        table = self.palette
        if self.nodata is not None and self.nodata in range(len(table)):
            opaque = np.full((len(table), 1), np.iinfo(table.dtype).max, table.dtype)
            table = np.hstack([table, opaque])[:, :4]
            table[int(self.nodata), 3] = 0
        if isinstance(self.data, np.ndarray):
            data = _look_up(self.data, table)
        else:
            chunks = (*self.data.chunks, table.shape[1])
            data = self.data.map_blocks(
                _look_up, table, new_axis=self.data.ndim, chunks=chunks, dtype=table.dtype
            )
        return replace(
            self,
            data=data,
            axes=(*self.axes, Axis("S")),
            colour="rgb",
            alpha=table.shape[1] == 4,
            palette=None,
            nodata=None,
        )


def _look_up(indices: Any, table: Any) -> Any:
    return table.take(indices, axis=0, mode="clip")


def axes_of(letters: str) -> tuple[Axis, ...]:
    return tuple(Axis(letter) for letter in letters)


def number(text: str) -> int | float:
    """A whole number stays an int, since a float cannot hold every 64-bit one."""
    try:
        return int(text)
    except ValueError:
        return float(text)
