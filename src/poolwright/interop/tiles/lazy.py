"""A Dask graph in which each tile is mapped once.

A task blends the tiles that start in one chunk. A chunk of the result blends those tasks' means.
"""

import bisect
import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from poolwright.core.dtypes import as_dtype, native
from poolwright.core.window import AxisWindow
from poolwright.interop.dask.block import joined
from poolwright.interop.dask.cuts import Cut
from poolwright.interop.dask.graph import Graph, each_place
from poolwright.interop.tiles import kinds
from poolwright.interop.tiles.blending import Canvas, Mapper, rounded_for, spread_weights
from poolwright.interop.tiles.tiling import Block, Returned, Run
from poolwright.runtime.threads import thread_limit


def map_lazily(mapper: Mapper, x: Any) -> Any:
    tiling, lead = mapper.tiling, len(mapper.tiling.images)
    with np.errstate(all="ignore"):  # the result's shape and type must be known now
        mapper.call(np.zeros((1, *tiling.frame.shape), native(as_dtype(x.dtype, "x.dtype"))))
    returned = mapper.returned
    assert returned is not None
    graph = Graph(x, uuid.uuid4().hex)
    edges = [sorted(set(graph.edges[lead + axis])) for axis in tiling.frame.tiled]
    groups = list(map(_by_chunk, tiling.whole, edges))
    spans = [list(itertools.starmap(slice, itertools.pairwise(along))) for along in edges]
    # For each chunk along each axis, the groups that reach into it.
    reaching = [
        [[n for n, run in enumerate(runs) if _shared(run.extent, span)] for span in along]
        for runs, along in zip(groups, spans, strict=True)
    ]
    first_chunk = returned.frame._replace(shape=(0,) * len(returned.frame.shape))
    for image in np.ndindex(tiling.images):
        parts = {}
        for place, block in each_place(groups):
            index = [
                *(slice(n, n + 1) for n in image),
                *tiling.frame.cut([r.extent for r in block]),
            ]
            pieces = graph.pieces(list(map(_cut, index, x.shape)))
            parts[place] = graph.add("tiles_blend", None, _blend_block, mapper, block, pieces)
        for place, cells in each_place(spans):
            near = itertools.product(*[along[n] for along, n in zip(reaching, place, strict=True)])
            key, given = (*image, *first_chunk.sized(place)), [parts[each] for each in near]
            graph.add("map_tiles", key, _blend_chunk, returned, lead, cells, *given)

    name, shape = f"map_tiles-{graph.token}", tiling.shape(returned.frame)
    tasks = {key: task for step in graph.steps.values() for key, task in step.items()}
    chunks = [(1,) * n for n in tiling.images] + [(n,) for n in shape[lead:]]
    for axis, along in zip(returned.frame.tiled, edges, strict=True):
        chunks[lead + axis] = tuple(np.diff(along).tolist())
    layers = HighLevelGraph.from_collections(name, tasks, [x])
    return da.Array(layers, name, tuple(chunks), meta=np.empty((0,) * len(shape), returned.dtype))


def _by_chunk(run: Run, edges: list[int]) -> list[Run]:
    groups = itertools.groupby(run.starts, lambda start: bisect.bisect(edges, start))
    return [run._replace(starts=list(starts)) for _, starts in groups]


def _shared(a: slice, b: slice) -> slice | None:
    start, stop = max(a.start, b.start), min(a.stop, b.stop)
    return slice(start, stop) if start < stop else None


def _cut(cells: slice, size: int) -> Cut:
    start, stop, _ = cells.indices(size)
    return Cut(AxisWindow(size, size), start, stop - start, start, stop)


def _blend_block(mapper: Mapper, block: Block, pieces: Any) -> tuple[list[slice], Canvas]:
    returned = mapper.returned
    assert returned is not None
    extents = [run.extent for run in block]
    own = tuple(run._replace(starts=[s - run.starts[0] for s in run.starts]) for run in block)
    results = mapper.results(joined(pieces), [((0,) * len(mapper.tiling.images), own)])
    canvas = Canvas.over(extents, returned)
    with thread_limit(1):  # Dask has a thread on every core already
        canvas.add_tiles(block, results, spread_weights(mapper.tiling, returned, kinds.HOST))
    return extents, canvas


def _blend_chunk(returned: Returned, lead: int, cells: Sequence[slice], *parts: Any) -> Any:
    canvas = Canvas.over(cells, returned)
    with thread_limit(1):
        for extents, part in parts:
            shared: Any = list(map(_shared, extents, cells))
            canvas.add(shared, part.means[shared], part.totals[shared])
        shape = (1,) * lead + returned.frame.sized([c.stop - c.start for c in cells])
        means = canvas.means.array.reshape(shape)
        return rounded_for(returned.dtype, means).astype(returned.dtype, copy=False)
