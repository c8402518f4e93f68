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
from poolwright.core.spec import TensorSpec
from poolwright.core.window import AxisWindow
from poolwright.interop.dask.block import Call, joined
from poolwright.interop.dask.cuts import Cut
from poolwright.ops.pool import Pool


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
    return Call(
        function, options, operator.resolve(spec, np.ma.isMaskedArray(x._meta)), spec.layout
    )


def each_place(along_axes: Sequence[Sequence[Any]]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each way to take one entry for every axis, with the entries' numbers."""
    return zip(np.ndindex(*map(len, along_axes)), product(*along_axes), strict=True)


class Graph:
    """Tasks on the chunks of `x`, by the step that they belong to."""

    def __init__(self, x: Any, token: str) -> None:
        self.x, self.token, self.source = x, token, x.name
        self.edges = [[0, *accumulate(map(int, chunks))] for chunks in x.chunks]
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

    def pieces(self, block: Sequence[Cut], chosen: tuple[tuple[int, slice], ...] = ()) -> Any:
        """The parts of input chunks that make up a block, as nested lists."""
        axis = len(chosen)
        if axis < len(block):
            parts = block[axis].in_chunks(self.edges[axis])
            return List([self.pieces(block, (*chosen, part)) for part in parts])
        place, region = zip(*chosen, strict=True)
        key: Any = (self.source, *place)
        chunk = TaskRef(key)
        if all(part == slice(None) for part in region):
            return chunk
        # A task of its own, so that only the halo is kept in memory or sent to another worker.
        return self.add("pool_halo", None, getitem, chunk, region)

    def arrays(self, call: Call, results: Sequence[tuple[str, Any]]) -> list[Any]:
        """An array for each pair of a step and its chunks. They share all the other steps."""
        finals, shared = dict(results), f"pool_steps-{self.token}"
        tasks = {k: t for s, each in self.steps.items() if s not in finals for k, t in each.items()}
        source = self.x.dask
        layers, needs = dict(source.layers), dict(source.dependencies)
        inputs = {self.x.name}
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
