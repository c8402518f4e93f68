"""The tasks of a lazy call."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.chunk import getitem
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.utils import parse_bytes

from poolwright.core.errors import ValidationError
from poolwright.core.layout import pooled_axes
from poolwright.core.spec import TensorSpec
from poolwright.core.window import AxisWindow
from poolwright.interop.dask.block import Call, joined
from poolwright.interop.dask.cuts import Cut
from poolwright.ops.pool import Pool

_WHOLE = Cut(AxisWindow(1, 1), 0, 1, 0, 1)


def chunk_bytes() -> int:
    return parse_bytes(dask.config.get("array.chunk-size"))


def known_shape(x: Any) -> tuple[int, ...]:
    if dask.config.get("array.query-planning", None):
        raise ValidationError("Dask's experimental array.query-planning is on; turn it off")
    if any(math.isnan(size) for size in x.shape):
        raise ValidationError("x has chunks of unknown size; call x.compute_chunk_sizes() first")
    return tuple(x.shape)


def described(function: Callable[..., Any], x: Any, kernel: Any, options: dict[str, Any]) -> Call:
    spec = TensorSpec(known_shape(x), x.dtype, options["layout"], options["quant"])
    operator = Pool.for_function(function.__name__, kernel, options)
    resolved = operator.resolve(spec, np.ma.isMaskedArray(x._meta))
    if options["axes"] is not None:  # blocks list their windows in the order of the axes
        options = options | {"axes": pooled_axes(resolved.layout, x.ndim)}
    return Call(function, options, resolved, resolved.layout)


def lazy_areas(areas: Any, x: Any) -> Any:
    """Cell weights that broadcast to x, as a Dask array with as many axes."""
    areas = areas[(None,) * (x.ndim - areas.ndim)]
    if isinstance(areas, da.Array):
        return areas
    return da.from_array(
        areas, [-1 if n == 1 else c for n, c in zip(areas.shape, x.chunks, strict=True)]
    )


def each_place(along_axes: Sequence[Sequence[Any]]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each way to take one entry for every axis, with the entries' numbers."""
    return zip(np.ndindex(*map(len, along_axes)), product(*along_axes), strict=True)


def _edges(array: Any) -> list[list[int]]:
    return [[0, *accumulate(map(int, chunks))] for chunks in array.chunks]


def _halo(chunk: Any, region: Sequence[Any]) -> Any:
    """Each axis has a slice, or the places to take."""
    for axis, part in enumerate(region):
        chunk = chunk if isinstance(part, slice) else chunk[*[slice(None)] * axis, part]
    return getitem(chunk, tuple(p if isinstance(p, slice) else slice(None) for p in region))


class Graph:
    """Tasks on the chunks of `x`, and of any `areas`, by the step that they belong to."""

    def __init__(self, x: Any, token: str, areas: Any = None) -> None:
        self.x, self.token, self.source, self.areas = x, token, x.name, areas
        self.edges = _edges(x)
        self.steps: dict[str, dict[Any, Task]] = defaultdict(dict)

    def add(
        self, step: str, place: Sequence[int] | None, function: Any, *arguments: Any
    ) -> TaskRef:
        """Tasks without a `place` are numbered."""
        # Dask joins the names of tasks that it fuses, so no step's name may end in another's.
        tasks = self.steps[step]
        key: Any = (f"{step}-{self.token}", *([len(tasks)] if place is None else place))
        tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def join_chunks(self, edges: list[list[int]]) -> None:
        """From now on, `pieces` come from larger chunks, between these of the `edges`."""
        if edges != self.edges:
            cuts = [
                [Cut(AxisWindow(along[-1], along[-1]), a, b - a, a, b) for a, b in pairwise(along)]
                for along in edges
            ]
            for place, block in each_place(cuts):
                self.add("pool_join", place, joined, self.pieces(block))
            self.source, self.edges = f"pool_join-{self.token}", edges

    def pieces(self, block: Sequence[Cut]) -> Any:
        """The parts of input chunks that make up a block, as nested lists."""
        return self._nested(self.source, list(map(Cut.in_chunks, block, self.edges)))

    def inputs(self, block: Sequence[Cut]) -> list[Any]:
        """Its `pieces`, and those of its cells' weights if it has any."""
        if self.areas is None:
            return [self.pieces(block)]
        parts = [
            _WHOLE.in_chunks(edges) if edges[-1] == 1 else cut.in_chunks(edges)
            for cut, edges in zip(block, _edges(self.areas), strict=True)
        ]
        return [self.pieces(block), self._nested(self.areas.name, parts)]

    def _nested(self, source: str, parts: list[Any], chosen: tuple[Any, ...] = ()) -> Any:
        if len(chosen) < len(parts):
            return List([self._nested(source, parts, (*chosen, p)) for p in parts[len(chosen)]])
        place, region = zip(*chosen, strict=True)
        key: Any = (source, *place)
        if all(isinstance(part, slice) and part == slice(None) for part in region):
            return TaskRef(key)
        # A task of its own, so that only the halo is kept in memory or sent to another worker.
        return self.add("pool_halo", None, _halo, TaskRef(key), region)

    def arrays(self, call: Call, results: Sequence[tuple[str, Any]]) -> list[Any]:
        """An array for each pair of a step and its chunks. They share all the other steps."""
        finals, shared = dict(results), f"pool_steps-{self.token}"
        tasks = {k: t for s, each in self.steps.items() if s not in finals for k, t in each.items()}
        given = [array for array in (self.x, self.areas) if array is not None]
        source = HighLevelGraph.merge(*[array.dask for array in given])
        layers: dict[str, Any] = dict(source.layers)
        needs = dict(source.dependencies)
        inputs = {array.name for array in given}
        if tasks:
            layers[shared], needs[shared], inputs = tasks, inputs, {shared, *inputs}
        meta = self.meta(call.resolved.reduction.result)
        meta = np.ma.MaskedArray(meta) if call.resolved.reduction.masked else meta
        arrays = []
        for step, chunks in results:
            name = f"{step}-{self.token}"
            graph = HighLevelGraph(layers | {name: self.steps[step]}, needs | {name: inputs})
            arrays.append(da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta))
        return arrays

    def meta(self, dtype: Any) -> Any:
        meta = self.x._meta
        return (meta.data if np.ma.isMaskedArray(meta) else meta).astype(dtype)
