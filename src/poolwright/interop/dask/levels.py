"""A pyramid of a Dask array, for which each chunk is read once and soon let go.

The first levels are pooled tile by tile. For the others each tile is reduced to a part, and the
parts of one level merge into those of the next.
"""

import bisect
import itertools
from collections.abc import Sequence
from functools import partial
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import List, TaskRef

from poolwright.core.levels import Level, blocks
from poolwright.functional.levels import Pyramid
from poolwright.interop.dask import tree
from poolwright.interop.dask.block import Call, joined
from poolwright.interop.dask.cuts import Cut
from poolwright.interop.dask.graph import Graph, chunk_bytes, described, each_place
from poolwright.interop.dask.tiles import AxisTiles, tiling
from poolwright.runtime.threads import thread_limit

Place = tuple[int, ...]
Lengths = tuple[tuple[int, ...], ...]  # of a block of each level, along each axis
_TILES_IN_A_CHUNK = 4  # of Dask's `array.chunk-size`: each thread holds a tile a few times over


def lazy_levels(pooling: Pyramid, x: Any, levels: Sequence[Level]) -> list[Any]:
    call = described(pooling.function, x, pooling.kernel(levels[-1]), pooling.options)
    if not x.size:
        shapes = ([window.count for window in level] for level in levels)
        return [da.zeros_like(x, call.resolved.reduction.result, shape=s) for s in shapes]
    room = chunk_bytes() // _TILES_IN_A_CHUNK // x.itemsize
    graph = Graph(x, tokenize(x, pooling.function.__name__, pooling.options, levels, room))
    depth, tiles = tiling(graph.edges, levels, room)
    graph.join_chunks([along.group_edges for along in tiles])
    cuts = _touched([along.edges for along in tiles], levels[min(depth, len(levels) - 1)])
    merges = depth < len(levels) and tree.has_parts(call.resolved.reduction.statistic)
    lengths = tuple(tuple(window.kernel for window in level) for level in levels[:depth])
    pool = partial(_pool_tile, pooling, lengths, call if merges else None)
    pooled = {
        place: graph.add("pyramid_tile", place, pool, block, graph.pieces(block))
        for place, block in each_place(cuts)
    }
    results = _within_tiles(graph, levels[:depth], tiles, pooled)
    if merges:
        parts = {
            at: graph.add("pyramid_part", at, getitem, each, -1) for at, each in pooled.items()
        }
        edges = [along.result_edges for along in tiles]
        for number, level in enumerate(levels[depth:], depth + 1):
            cuts, parts = _merged(graph, call, number, cuts, parts, _starting(edges, level))
            for place, block in each_place(cuts):
                graph.add(f"pyramid_{number}", place, tree.finish, call, block, parts[place])
            chunks = [[cut.count for cut in along] for along in cuts]
            results.append((f"pyramid_{number}", chunks))
    gathered = [
        pooling.function(x, pooling.kernel(w), **pooling.options) for w in levels[len(results) :]
    ]
    return graph.arrays(call, results) + gathered


def _within_tiles(
    graph: Graph, levels: Sequence[Level], tiles: Sequence[AxisTiles], pooled: dict[Place, TaskRef]
) -> list[tuple[str, Any]]:
    """The step that makes each of `levels`, and its chunks: one for each group of tiles."""
    groups = [
        list(itertools.starmap(range, itertools.pairwise(np.searchsorted(t.edges, t.result_edges))))
        for t in tiles
    ]

    def nested(group: Sequence[range], place: Place = ()) -> Any:
        if len(place) == len(group):
            return pooled[place]
        return List([nested(group, (*place, index)) for index in group[len(place)]])

    results = []
    for index, level in enumerate(levels):
        for place, group in each_place(groups):
            graph.add(f"pyramid_{index + 1}", place, _level_of, index, nested(group))
        cuts = _starting([along.result_edges for along in tiles], level)
        results.append((f"pyramid_{index + 1}", [[cut.count for cut in along] for along in cuts]))
    return results


def _pool_tile(
    pooling: Pyramid, lengths: Lengths, deeper: Call | None, block: Sequence[Cut], pieces: Any
) -> tuple[Any, ...]:
    """The tile's levels, and then its part of `block` if there is a call for `deeper` ones."""
    cells = joined(pieces)
    levels = [tuple(map(blocks, cells.shape, each)) for each in lengths]
    listed = deeper is not None and deeper.resolved.reduction.statistic.votes
    origin = None
    if listed and all(cut.count == 1 or cut.start % cut.axis.kernel == 0 for cut in block):
        # The tile's own blocks of the next level are its parts, and have fewer rows to sort.
        levels.append(tuple(map(blocks, cells.shape, [cut.axis.kernel for cut in block])))
        origin = block
    with thread_limit(1):
        results, tally = pooling.made(cells, levels, listed=listed)
    results = results[: len(lengths)]
    if deeper is None:
        return tuple(results)
    if tally is None:
        return *results, tree.reduce_part(deeper, block, cells)
    origin = origin or [
        Cut(w, cut.start // w.kernel, w.count, cut.start, cut.stop)
        for w, cut in zip(levels[-1], block, strict=True)
    ]
    return *results, tree.regroup(deeper, block, [origin], tally)


def _level_of(index: int, tiles: Any) -> Any:
    def chosen(tiles: Any) -> Any:
        return list(map(chosen, tiles)) if isinstance(tiles, list) else tiles[index]

    return joined(chosen(tiles))


def _merged(
    graph: Graph,
    call: Call,
    number: int,
    sources: list[list[Cut]],
    parts: dict[Place, TaskRef],
    cuts: list[list[Cut]],
) -> tuple[list[list[Cut]], dict[Place, TaskRef]]:
    """The parts of whole windows in `cuts`, from the `parts` that cover the same cells."""
    overlaps = []
    for finer, along in zip(sources, cuts, strict=True):
        starts = [cut.start for cut in finer]
        ends = [
            (bisect.bisect(starts, c.start) - 1, bisect.bisect_left(starts, c.stop)) for c in along
        ]
        overlaps.append(list(itertools.starmap(range, ends)))
    merged = {}
    for (place, block), (_, overlap) in zip(each_place(cuts), each_place(overlaps), strict=True):
        places = list(itertools.product(*overlap))
        origins = tuple(tuple(map(list.__getitem__, sources, at)) for at in places)
        arguments = call, block, origins, *[parts[at] for at in places]
        merged[place] = graph.add(f"pyramid_merge_{number}", place, tree.regroup, *arguments)
    return cuts, merged


def _touched(edges: Sequence[Sequence[int]], level: Level) -> list[list[Cut]]:
    """The cells between each two edges, with the blocks that hold any of them."""
    return [
        [
            Cut(w, a // w.kernel, -(-b // w.kernel) - a // w.kernel, a, b)
            for a, b in itertools.pairwise(along)
        ]
        for along, w in zip(edges, level, strict=True)
    ]


def _starting(edges: Sequence[Sequence[int]], level: Level) -> list[list[Cut]]:
    """The whole blocks that start between each two edges, where there are any."""
    moved = [
        sorted({min(w.size, -(-edge // w.kernel) * w.kernel) for edge in along})
        for along, w in zip(edges, level, strict=True)
    ]
    return _touched(moved, level)
