"""Pooling the cells of one block, on a worker."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.array.core import concatenate3

from poolwright.core.layout import pooled_axes
from poolwright.functional.dispatch import function_of
from poolwright.interop.dask.cuts import Cut
from poolwright.ops.indices import index_weights, indexed_axes
from poolwright.ops.placing import spelt_out
from poolwright.ops.pool import Resolved
from poolwright.ops.tally import groups_by_length
from poolwright.runtime.threads import thread_limit


@dataclass(frozen=True)
class Call:
    """A call by its description. Each worker compiles the kernels that its own blocks need."""

    function: Callable[..., Any]
    options: dict[str, Any]
    resolved: Resolved
    layout: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(window.size for window in self.resolved.windows)


def joined(pieces: Any) -> Any:
    only = pieces
    while isinstance(only, list) and len(only) == 1:
        only = only[0]
    return concatenate3(pieces) if isinstance(only, list) else only


def pool_block(call: Call, block: Sequence[Cut], *pieces: Any) -> Any:
    """`pieces` are those of the cells, and of any cell weights."""
    with thread_limit(1):  # Dask has a thread on every core already
        return _pool_cells(call, block, *map(joined, pieces))


def _pool_cells(call: Call, block: Sequence[Cut], cells: Any, areas: Any = None) -> Any:
    """The windows of `block`, with indices into all of x."""
    pooled = pooled_axes(call.layout, len(block))
    function, options = function_of(call.resolved.reduction.statistic.name), dict(call.options)
    if areas is not None:
        options["cell_weights"] = areas
    adaptive = [cut for cut in block if cut.axis.adaptive]
    if call.function.__name__.startswith("area_"):
        size = [cut.resampled if cut.axis.shares else cut.count for cut in block]
        return call.function(cells, [size[axis] for axis in pooled], **options)
    if not adaptive:
        options |= spelt_out([cut.alone for cut in block], call.resolved.weights, pooled)
        options |= {"ceil_mode": "keep", "pad_value": call.resolved.reduction.pad_value}
        result = function(cells, **options)
        wanted = tuple(slice(cut.count) for cut in block)
        result = tuple(r[wanted] for r in result) if isinstance(result, tuple) else result[wanted]
    elif all(cut.count == cut.axis.count for cut in adaptive):
        result = call.function(cells, [block[axis].count for axis in pooled], **options)
    else:
        return _pool_irregular(call, block, cells, function, options)
    origins = [cut.cells for cut in block]
    return _with_global_indices(call, result, origins)


def _pool_irregular(
    call: Call,
    block: Sequence[Cut],
    cells: Any,
    function: Callable[..., Any],
    options: dict[str, Any],
) -> Any:
    """Adaptive windows have a few lengths. Those of each are laid side by side, and so slide."""
    pooled = pooled_axes(call.layout, len(block))
    outputs: list[Any] = []
    for groups in itertools.product(*[groups_by_length(cut.bounds) for cut in block]):
        lengths, places, taps = zip(*groups, strict=True)
        gathered, own = cells, dict(options)
        for axis in pooled:
            gathered = gathered.take(taps[axis], axis)
            if (areas := own.get("cell_weights")) is not None and areas.shape[axis] > 1:
                own["cell_weights"] = areas.take(taps[axis], axis)
        result = function(gathered, [lengths[axis] for axis in pooled], **own)
        origins = [along + cut.start for along, cut in zip(taps, block, strict=True)]
        result = _with_global_indices(call, result, origins)
        parts = result if isinstance(result, tuple) else (result,)
        outputs = outputs or [_empty_like(part, [cut.count for cut in block]) for part in parts]
        for output, part in zip(outputs, parts, strict=True):
            output[np.ix_(*places)] = part
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _empty_like(array: Any, shape: list[int]) -> Any:
    if np.ma.isMaskedArray(array):
        return np.ma.MaskedArray(np.empty(shape, array.dtype), True)
    return np.empty_like(array, shape=shape)


def _with_global_indices(call: Call, result: Any, origins: Sequence[Any]) -> Any:
    """`origins` has, for each axis, where in x each of the pooled cells came from."""
    kind = call.resolved.index_kind
    if not kind or kind == "window" or not result[1].size:
        return result
    values, local = result
    absent = local == np.array(-1).astype(local.dtype)
    weights = index_weights(kind, call.shape, call.layout)
    rest, indices = np.where(absent, 0, local), np.zeros_like(local)
    for axis in reversed(indexed_axes(kind, call.layout, len(origins))):
        rest, place = np.divmod(rest, len(origins[axis]))
        indices += np.asarray(origins[axis] * weights[axis], local.dtype, like=local)[place]
    return values, np.where(absent, local, indices)
