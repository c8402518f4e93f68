"""Lazy pooling of Dask arrays, with the in-memory result for any chunks."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
from dask.base import tokenize

from poolwright.core.arguments import refusal
from poolwright.core.levels import resolve_levels
from poolwright.core.spec import TensorSpec
from poolwright.functional.levels import Pyramid
from poolwright.interop.dask import tree
from poolwright.interop.dask.block import Call, pool_block
from poolwright.interop.dask.cuts import Cut, cut_axis, split_at_chunks
from poolwright.interop.dask.graph import (
    Graph,
    chunk_bytes,
    described,
    each_place,
    known_shape,
    lazy_areas,
)
from poolwright.interop.dask.levels import lazy_levels
from poolwright.ops.placing import host_array

_FAN_IN = 8


def pool(function: Callable[..., Any], x: Any, kernel: Any, options: dict[str, Any]) -> Any:
    """`function(x, kernel, **options)` as a Dask array, or a pair of them with indices."""
    if options["out"] is not None:
        raise refusal("out", type(options["out"]), "a Dask result is lazy; use dask.array.store")
    if (areas := options.get("cell_weights")) is not None:
        areas = areas if isinstance(areas, da.Array) else host_array("cell_weights", areas)
        options = options | {"cell_weights": TensorSpec(known_shape(areas), areas.dtype)}
    call, name = described(function, x, kernel, options), function.__name__
    areas = None if areas is None else lazy_areas(areas, x)
    long_axes = _long_axes(call, x)
    cuts = [
        cut_axis(window, chunks, each_window=axis in long_axes)
        for axis, (window, chunks) in enumerate(zip(call.resolved.windows, x.chunks, strict=True))
    ]
    given = [part for item in options.items() if item[1] is not None for part in item]
    graph = Graph(x, tokenize(x, name, kernel, *given, areas, long_axes), areas)
    for place, block in each_place(cuts):
        if long_axes:
            graph.add(name, place, tree.finish, call, block, _tree(graph, call, block, long_axes))
        else:
            graph.add(name, place, pool_block, call, block, *graph.inputs(block))

    (result,) = graph.arrays(call, [(name, [[cut.count for cut in along] for along in cuts])])
    if (index := call.resolved.reduction.index) is None:
        return _chunked_as(x, result)
    return tuple(
        _chunked_as(x, result.map_blocks(operator.getitem, place, meta=meta))
        for place, meta in enumerate([result._meta, graph.meta(index)])
    )


def _chunked_as(x: Any, result: Any) -> Any:
    """Along the axes that keep their length, though small chunks were joined for a long window."""
    kept = [axis for axis, size in enumerate(x.shape) if size and size == result.shape[axis]]
    wanted = {axis: tuple(filter(None, x.chunks[axis])) for axis in kept}
    is_so = all(result.chunks[axis] == chunks for axis, chunks in wanted.items())
    return result if is_so else result.rechunk(wanted)


def pyramid(pooling: Pyramid, x: Any, factor: Any, levels: int | None) -> list[Any]:
    wanted = resolve_levels(known_shape(x), pooling.layout(x.ndim), factor, levels)
    pooling = pooling.marking(x._meta, wanted)
    if pooling.is_weighted:
        return [pooling.function(x, pooling.kernel(level), **pooling.options) for level in wanted]
    return lazy_levels(pooling, x, wanted) if wanted else []


def _long_axes(call: Call, x: Any) -> list[int]:
    """The axes along which windows are reduced chunk by chunk, in place of being gathered."""
    windows, reduction = call.resolved.windows, call.resolved.reduction
    if not x.size or not tree.has_parts(reduction.statistic) or reduction.statistic.ranks:
        return []
    if call.resolved.weights or (reduction.weighs and reduction.statistic.votes):
        return []
    if any(w.before or w.after or w.dilation > 1 for w in windows):
        return []
    if any(w.has_empty_windows for w in windows):
        return []
    axes = [
        axis
        for axis, w in enumerate(windows)
        if w.most_cells > max(x.chunks[axis]) and (w.count == 1 or w.adaptive or w.stride >= w.span)
    ]
    is_global = all(w.count == 1 or (w.count == w.size and w.most_cells == 1) for w in windows)
    gathered = [max(w.most_cells, *chunks) for w, chunks in zip(windows, x.chunks, strict=True)]
    is_huge = math.prod(gathered) * x.itemsize > chunk_bytes()
    return axes if is_global or is_huge else []


def _tree(graph: Graph, call: Call, block: Sequence[Cut], long_axes: list[int]) -> Any:
    """The task that gives the part of all the block's cells."""
    along = [
        split_at_chunks(cut, graph.edges[axis]) if axis in long_axes else [cut]
        for axis, cut in enumerate(block)
    ]
    level = [
        graph.add("pool_part", None, tree.reduce_part, call, part, *graph.inputs(part))
        for part in itertools.product(*along)
    ]
    while len(level) > 1:
        level = [
            graph.add("pool_merge", None, tree.merge, call, *level[at : at + _FAN_IN])
            for at in range(0, len(level), _FAN_IN)
        ]
    return level[0]
