"""The keywords that several functions share, each with its type and default.

The functions, the operators and the call cache all follow from these, so a keyword that is added
to `Placing` is one of every function that has windows. A statistic's own are in its file.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

from poolwright.core.quant import Quant
from poolwright.core.signatures import Default

# One number for all pooled axes, one for each, or for xarray one for each named dimension.
Sizes: TypeAlias = int | Sequence[int] | Mapping[Any, int]
Kernel: TypeAlias = Sizes | Literal["global"]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]] | Mapping[Any, Any]
PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"] | None
AxisList: TypeAlias = int | str | Sequence[int | str] | None  # names are for xarray
# That of an adaptive result, where None keeps an axis.
Size: TypeAlias = int | Sequence[int | None] | Mapping[Any, int | None]


class Placing(TypedDict, total=False):
    padding: Annotated[Padding, Default(0)]
    dilation: Annotated[Sizes, Default(1)]


class Overhanging(Placing, total=False):
    ceil_mode: Annotated[bool | Literal["keep"], Default(False)]


class Tiling(TypedDict, total=False):
    """Pooling's stride is the kernel unless it is given."""

    stride: Annotated[Sizes | None, Default(None)]


class Stepping(TypedDict, total=False):
    stride: Annotated[Sizes, Default(1)]


class Axes(TypedDict, total=False):
    axes: Annotated[AxisList, Default(None)]


class Bordered(TypedDict, total=False):
    pad_mode: Annotated[PadMode | Sequence[PadMode] | Mapping[Any, PadMode], Default(None)]
    pad_value: Annotated[float, Default(0)]


class Shaped(Axes, Bordered, total=False):
    footprint: Annotated[Any, Default(None)]


class Window(Tiling, Overhanging, Shaped): ...


class CellWeighted(TypedDict, total=False):
    cell_weights: Annotated[Any, Default(None)]


class Weighted(CellWeighted, total=False):
    """For a statistic that `weighs`."""

    weights: Annotated[Any, Default(None)]


class Patched(Stepping, Overhanging, total=False):
    patches: Annotated[Literal["rows", "columns"] | None, Default(None)]


class Grouped(TypedDict, total=False):
    groups: Annotated[int, Default(1)]


class Activated(TypedDict, total=False):
    """What becomes of a result before it is stored."""

    activation: Annotated[Literal["relu", "relu6"] | Sequence[float] | None, Default(None)]
    out_quant: Annotated[Quant | None, Default(None)]


class Cells(Activated, total=False):
    """Every statistic takes these."""

    nodata: Annotated[float | None, Default(None)]
    min_count: Annotated[int, Default(1)]
    empty: Annotated[float | None, Default(None)]


class Typed(TypedDict, total=False):
    dtype: Annotated[Any, Default(None)]


class Padded(TypedDict, total=False):
    count_include_pad: Annotated[bool, Default(False)]


class Divided(Padded, total=False):
    divisor: Annotated[int | None, Default(None)]


# The rest are about arrays. An operator learns these from specs, and from `configure` and `run`.


class Laid(TypedDict, total=False):
    layout: Annotated[str | None, Default(None)]


class Destination(TypedDict, total=False):
    out: Annotated[Any, Default(None)]
    device: Annotated[str | None, Default(None)]


class Quantised(TypedDict, total=False):
    quant: Annotated[Quant | None, Default(None)]


class Arrays(Laid, Destination, Quantised): ...


class PooledArrays(Arrays, total=False):
    skipna: Annotated[bool | None, Default(None)]
