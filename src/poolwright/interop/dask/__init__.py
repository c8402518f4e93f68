"""Lazy pooling of Dask arrays, with the in-memory result for any chunks."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.chunk import getitem
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.utils import parse_bytes

from poolwright.core.arguments import refusal
from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.interop.dask import tree
from poolwright.interop.dask.block import Call, pool_block
from poolwright.interop.dask.cuts import Cut, cut_axis, split_at_chunks
from poolwright.ops.pool import Pool

_FAN_IN = 8


def pool(function: Callable[..., Any], x: Any, kernel: Any, options: dict[str, Any]) -> Any:
    """`function(x, kernel, **options)` as a Dask array, or a pair of them with indices."""
    if options["out"] is not None:
        raise refusal("out", type(options["out"]), "a Dask result is lazy; use dask.array.store")
    if dask.config.get("array.query-planning", None):
        raise ValidationError("Dask's experimental array.query-planning is on; turn it off")
    if any(math.isnan(size) for size in x.shape):
        raise ValidationError("x has chunks of unknown size; call x.compute_chunk_sizes() first")
    masked = np.ma.isMaskedArray(x._meta)
    spec = TensorSpec(x.shape, x.dtype, options["layout"], options["quant"])
    resolved = Pool.for_function(function.__name__, kernel, options).resolve(spec, masked)
    call = Call(function, options, resolved, spec.layout)

    long_axes = _long_axes(call, x)
    cuts = [
        cut_axis(window, chunks, each_window=axis in long_axes)
        for axis, (window, chunks) in enumerate(zip(resolved.windows, x.chunks, strict=True))
    ]
    token = tokenize(x, function.__name__, kernel, options, long_axes)
    graph = _Graph(x, function.__name__, token)
    for place in np.ndindex(*map(len, cuts)):
        block = [along[index] for along, index in zip(cuts, place, strict=True)]
        if long_axes:
            graph.add_tree(place, call, block, long_axes)
        else:
            graph.add("", place, pool_block, call, tuple(block), graph.pieces(block))

    chunks = tuple(tuple(cut.count for cut in along) for along in cuts)
    tasks = HighLevelGraph.from_collections(graph.name, graph.tasks, dependencies=[x])
    plain = x._meta.data if masked else x._meta
    meta = plain.astype(resolved.reduction.result)
    meta = np.ma.MaskedArray(meta) if masked else meta
    result = da.Array(tasks, graph.name, chunks, meta=meta)
    if resolved.reduction.index is None:
        return result
    index_meta = plain.astype(resolved.reduction.index)
    return (
        result.map_blocks(operator.getitem, 0, meta=meta),
        result.map_blocks(operator.getitem, 1, meta=index_meta),
    )


def _long_axes(call: Call, x: Any) -> list[int]:
    """The axes along which windows are reduced chunk by chunk, in place of being gathered."""
    windows = call.resolved.windows
    if not x.size or any(w.before or w.after or w.dilation > 1 for w in windows):
        return []
    if any(window.has_empty_windows for window in windows):
        return []
    axes = [
        axis
        for axis, w in enumerate(windows)
        if w.most_cells > max(x.chunks[axis]) and (w.count == 1 or w.adaptive or w.stride >= w.span)
    ]
    is_global = all(w.count == 1 or (w.count == w.size and w.most_cells == 1) for w in windows)
    gathered = [max(w.most_cells, *chunks) for w, chunks in zip(windows, x.chunks, strict=True)]
    is_huge = math.prod(gathered) * x.itemsize > parse_bytes(dask.config.get("array.chunk-size"))
    if call.resolved.reduction.op == "mode" and not is_global:
        return []  # a tally for each of many windows would be no smaller than their cells
    return axes if is_global or is_huge else []


class _Graph:
    def __init__(self, x: Any, function_name: str, token: str) -> None:
        self.x, self.token, self.name = x, token, f"{function_name}-{token}"
        self.edges = [[0, *itertools.accumulate(chunks)] for chunks in x.chunks]
        self.tasks: dict[Any, Task] = {}

    def add(self, step: str, place: Sequence[int], function: Any, *arguments: Any) -> TaskRef:
        # Dask joins the names of tasks that it fuses, so no step's name may end in another's.
        key: Any = (f"{step}-{self.token}" if step else self.name, *place)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def pieces(self, block: Sequence[Cut], chosen: tuple[tuple[int, slice], ...] = ()) -> Any:
        """The parts of input chunks that make up a block, as nested lists."""
        axis = len(chosen)
        if axis < len(block):
            parts = block[axis].in_chunks(self.edges[axis])
            return List([self.pieces(block, (*chosen, part)) for part in parts])
        place, region = zip(*chosen, strict=True)
        key: Any = (self.x.name, *place)
        chunk = TaskRef(key)
        if all(part == slice(None) for part in region):
            return chunk
        # A task of its own, so that only the halo is kept in memory or sent to another worker.
        return self.add("pool_halo", [len(self.tasks)], getitem, chunk, region)

    def add_tree(
        self, place: Sequence[int], call: Call, block: Sequence[Cut], long_axes: list[int]
    ) -> None:
        along = [
            split_at_chunks(cut, self.edges[axis]) if axis in long_axes else [cut]
            for axis, cut in enumerate(block)
        ]
        level = [
            self.add(
                "pool_part", [len(self.tasks)], tree.reduce_part, call, part, self.pieces(part)
            )
            for part in itertools.product(*along)
        ]
        while len(level) > 1:
            level = [
                self.add(
                    "pool_merge", [len(self.tasks)], tree.merge, call, *level[at : at + _FAN_IN]
                )
                for at in range(0, len(level), _FAN_IN)
            ]
        self.add("", place, tree.finish, call, tuple(block), level[0])
