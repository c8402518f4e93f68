"""A function on overlapping tiles, whose results are blended without seams."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolwright.arrays import Adapter, adapter_for, is_instance
from poolwright.core.arguments import flag, integer, refusal
from poolwright.core.dtypes import as_dtype
from poolwright.core.errors import ValidationError
from poolwright.interop.tiles import kinds
from poolwright.interop.tiles.blending import Mapper
from poolwright.interop.tiles.slabs import map_slabs
from poolwright.interop.tiles.tiling import Tiling
from poolwright.ops import binding


def map_tiles(
    function: Callable[[Any], Any],
    x: Any,
    tile: int | Sequence[int],
    *,
    overlap: float | Sequence[float] = 0.25,
    weights: Any = "gaussian",
    batch: int = 1,
    layout: str | None = None,
    out: Any = None,
    progress: bool = False,
) -> Any:
    """Hands `function` batches of overlapping tiles, and blends the tiles that it returns.

    >>> map_tiles(lambda tiles: tiles - tiles[:, :1], np.arange(7.0), 4, weights=None)
    array([0. , 1. , 2. , 1.5, 1. , 2. , 3. ])

    Up to `batch` tiles are stacked on a new first axis; their number of channels may change. The
    last tile on each axis moves inward, so none holds padding. `weights` is "gaussian", None or an
    array of the tile's shape. `x` and `out` may be Zarr, HDF5 or memory-mapped arrays, which are
    read and written a slab of tiles at a time. A Dask array gives a lazy result.
    """
    if not callable(function):
        raise refusal("function", function, "it must be callable, and comes before x")
    batch, progress = integer("batch", batch, 1, 2**31 - 1), flag("progress", progress)
    if is_instance(x, "dask.array", "Array"):
        from poolwright.interop.dask.graph import known_shape
        from poolwright.interop.tiles.lazy import map_lazily

        if out is not None:
            raise refusal("out", type(out), "a Dask result is lazy; use dask.array.store")
        if progress:
            raise refusal("progress", True, "a Dask result is lazy; compute it in a ProgressBar")
        tiling = Tiling.of(known_shape(x), tile, overlap, weights, layout)
        return map_lazily(Mapper(function, tiling, batch), x)

    cells = None if _is_store(x) else adapter_for(x).view(x, "x")
    if is_instance(x, "pyopencl.array", "Array"):
        raise refusal("x", type(x), "tiles cannot be cut from it; pass x.get()")
    if cells is not None and kinds.home_of(x) is kinds.HOST and not is_instance(x, "jax", "Array"):
        x = x if isinstance(x, np.memmap) else cells
    if out is not None:
        _check_out(x, cells, out)
    tiling = Tiling.of(tuple(x.shape), tile, overlap, weights, layout)
    return map_slabs(Mapper(function, tiling, batch), x, out, progress)


def _is_store(array: Any) -> bool:
    """Whether it has cells somewhere else, to be fetched by slices."""
    is_plain = type(adapter_for(array)) is Adapter and not isinstance(
        array, np.ndarray | np.generic
    )
    is_shaped = isinstance(getattr(array, "dtype", None), np.dtype) and hasattr(array, "shape")
    return is_plain and is_shaped and not is_instance(array, "pandas", "Series")


def _check_out(x: Any, cells: Any, out: Any) -> None:
    if not _is_store(out):
        view = binding.out_view(out)
        if cells is not None and cells.device == view.device:
            binding.require_apart([cells], [view])
    if as_dtype(out.dtype, "out.dtype").kind == "b":
        raise refusal("out.dtype", "bool", "a blend lies between its tiles; use a number type")
    if getattr(x, "_mmap", 0) is getattr(out, "_mmap", 1):  # parts of one map, which are apart
        return
    if out is x or ((place := _place(x)) is not None and place == _place(out)):
        raise ValidationError("out is stored where x is; pass a separate array")


def _place(array: Any) -> Any:
    """What two handles of one stored array have in common."""
    if isinstance(array, np.memmap):
        return array.filename and (array.filename, array.offset)
    if is_instance(array, "h5py", "Dataset"):
        return array.file.filename, array.name
    return str(array.store_path) if is_instance(array, "zarr", "Array") else None
