"""An array from a file, with what the file says about it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from poolwright.core.window import AxisWindow
from poolwright.io.errors import FileError
from poolwright.io.georeference import Georeference

SPATIAL, UNKNOWN = "ZYX", "?"


@dataclass(frozen=True)
class Axis:
    """Cell i has its centre at `offset + i * scale`, in `unit` (as OME-Zarr spells it)."""

    letter: str
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    name: str | None = None
    attributes: dict[str, Any] | None = None  # of its CF coordinate, if it has one
    values: list[Any] | None = None  # the coordinates, if their steps are uneven

    def pooled(self, window: AxisWindow) -> Self:
        values, offset = self.values, self.offset + window.first_centre * self.scale
        if values and (window.step, window.first_centre, window.count) != (1, 0, window.size):
            centres = window.first_centre + window.step * np.arange(window.count)
            values = np.interp(centres, range(window.size), values).tolist()
        return replace(self, scale=self.scale * window.step, offset=offset, values=values)


@dataclass(frozen=True)
class Image:
    """`data` is a NumPy or Dask array, or cells that a file gives when sliced. See docs/io.md."""

    data: Any
    axes: tuple[Axis, ...]
    nodata: int | float | None = None
    colour: str = "minisblack"  # or "miniswhite", "rgb" or "separated", as in TIFF
    alpha: int | None = None  # which of a pixel's samples, along axis S, is its opacity
    alpha_kind: str = "straight"  # or "premultiplied", or "mask" if it is 0 or full
    bits: int | None = None  # if fewer than the type has
    palette: Any = None  # a row of RGB or RGBA for each value
    indexed: bool = False  # the palette gives the colours, and is no mere display table
    is_labels: bool = False
    packing: Any = None  # a cell means `cell * scale + offset`: one pair, or one for each sample
    channels: Any = None  # for each a dict, with any of label, color, window, unit and tags
    georeference: Georeference | None = None
    metadata: dict[str, Any] = field(default_factory=dict)  # by the name that messages use
    labels: dict[str, "Image"] = field(default_factory=dict)
    sources: tuple[Any, ...] = ()

    @classmethod
    def of(cls, data: Any, layout: str, **fields: Any) -> Self:
        return cls(data, tuple(map(Axis, layout)), **fields)

    @property
    def name(self) -> str:
        return str(self.sources[0]) if self.sources else "the image"

    @property
    def layout(self) -> str:
        return "".join(axis.letter for axis in self.axes)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.layout, self.data.shape, strict=True))

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.data.shape) * self.data.dtype.itemsize)

    def axis(self, letter: str) -> Axis:
        return self.axes[self.layout.index(letter)]

    def chunk_shape(self, sides: dict[str, int]) -> tuple[int, ...]:
        """Space is tiled. The samples of a pixel stay together, and the rest stand alone."""
        return tuple(min(n, sides.get(a, n if a == "S" else 1)) for a, n in self.sizes.items())

    def noting(self, metadata: dict[str, Any], **fields: Any) -> Self:
        """With more metadata; an empty value removes an entry."""
        merged = {name: value for name, value in (self.metadata | metadata).items() if value}
        return replace(self, metadata=merged, **fields)

    def with_axis(self, of: str, **changes: Any) -> Self:
        axes = tuple(replace(axis, **changes) if axis.letter == of else axis for axis in self.axes)
        return replace(self, axes=axes)

    def with_layout(self, layout: str | None = None) -> Self:
        """Names the axes after `layout`, or else insists that the file has named them."""
        rank, shape = len(self.axes), self.data.shape
        if layout is None and len(self.sizes.keys() - {UNKNOWN}) == rank:
            return self
        if layout is None and rank > 2:
            fits = {3: ["ZYX", "NYX", "YXC"], 4: ["CZYX", "TZYX", "NYXC"]}.get(rank, ["TCZYX"])
            if self.layout.count(UNKNOWN) == 1 and {"Y", "X"} <= set(self.layout):
                fits = [self.layout.replace(UNKNOWN, a) for a in "ZTNC" if a not in self.layout]
            raise FileError(
                f"{self.name} has shape {shape} and does not say which axes are space: give"
                f" --layout, such as {' or '.join(fits)} (only Z, Y and X are pooled)"
            )
        letters = (layout or SPATIAL[-rank:]).upper().translate(str.maketrans("DHW", SPATIAL))
        letters += "S" * (self.layout.endswith("S") and "S" not in letters and len(letters) < rank)
        samples = letters[self.layout.find("S")] if "S" in self.layout[: len(letters)] else "S"
        if not len(set(letters) & set("ZYXNCTS")) == len(letters) == rank or samples in SPATIAL:
            raise FileError(
                f"--layout {layout} does not fit {self.name}, of shape {shape}: give {rank}"
                " different letters from ZYX or DHW (pooled) and NCTS (carried, as colours must be)"
            )
        letters = letters.translate(str.maketrans(samples + "S", "S" + samples))
        named = zip(self.axes, letters, strict=True)
        return replace(self, axes=tuple(replace(axis, letter=letter) for axis, letter in named))

    def pooled(self, data: Any, windows: Sequence[AxisWindow]) -> Self:
        """The image that holds `data`, each cell of which lies at the centre of its window."""
        axes = tuple(axis.pooled(window) for axis, window in zip(self.axes, windows, strict=True))
        along, place = dict(zip(self.layout, windows, strict=True)), self.georeference
        if place and not {"X", "Y"} <= along.keys():
            raise FileError(f"{self.name} is a map: --layout must name its Y and X axes")
        place = place and place.pooled(along["X"], along["Y"])
        return replace(self, data=data, axes=axes, georeference=place)

    def transposed(self, layout: str) -> Self:
        """With the axes of `layout`: new ones have length 1, and only such can be left out."""
        axes = [*self.axes, *(Axis(letter) for letter in layout if letter not in self.layout)]
        data = self.data[..., *[None] * (len(axes) - len(self.axes))]
        data = data[tuple(slice(None) if axis.letter in layout else 0 for axis in axes)]
        kept = [axis for axis in axes if axis.letter in layout]
        order = sorted(range(len(kept)), key=lambda at: layout.index(kept[at].letter))
        return replace(self, data=data.transpose(order), axes=tuple(kept[at] for at in order))

    def samples(self) -> list[Any]:
        """Each channel along axis S, with that axis kept."""
        before = (slice(None),) * self.layout.index("S")
        return [self.data[*before, at : at + 1] for at in range(self.sizes["S"])]

    def joined(self, samples: Sequence[Any]) -> Any:
        return np.concatenate(samples, self.layout.index("S"))
