"""Windows that span many chunks: each chunk is reduced alone, and the parts are merged.

A part is the states of the statistic's reducer, as a tuple of arrays with an entry for each
window, or for a statistic that votes a `Tally`.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poolwright.codegen.lanes import ceil_power
from poolwright.core.levels import blocks
from poolwright.core.window import AxisWindow
from poolwright.functional.apply import apply
from poolwright.functional.dispatch import function_of
from poolwright.functional.tallies import elected
from poolwright.interop.dask.block import Call, joined
from poolwright.interop.dask.cuts import Cut
from poolwright.kernels.statistics.statistic import Statistic
from poolwright.ops.indices import index_weights
from poolwright.ops.parts import PoolPart
from poolwright.ops.pool import Resolved
from poolwright.ops.tally import Tally, flat_windows
from poolwright.runtime.threads import thread_limit

States = tuple[Any, ...]
Part = States | Tally


def has_parts(statistic: Statistic) -> bool:
    return statistic.separable or statistic.votes


def reduce_part(call: Call, block: Sequence[Cut], pieces: Any, *areas: Any) -> Part:
    reduction, cells = call.resolved.reduction, joined(pieces)
    if reduction.statistic.votes:
        return Tally.of(cells, [cut.bounds for cut in block], reduction.nodata)
    return _states(call, block, cells, *[np.broadcast_to(joined(a), cells.shape) for a in areas])


def _states(call: Call, block: Sequence[Cut], cells: Any, *areas: Any) -> States:
    for axis, cut in enumerate(block):
        # No kernel takes just some adaptive windows.
        if cut.axis.adaptive and not cut.axis.shares and 1 < cut.count < cut.axis.count:
            parts = []
            for start, stop in cut.bounds:
                one = replace(cut, count=1, start=cut.start + start, stop=cut.start + stop)
                within = [a[*[slice(None)] * axis, start:stop] for a in (cells, *areas)]
                parts.append(_states(call, [*block[:axis], one, *block[axis + 1 :]], *within))
            return tuple(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True))
    whole = _whole(call)
    origin = sum(map(operator.mul, whole.index_weights, (cut.start for cut in block)))
    arrays = (
        (np.ma.getdata(cells), np.ma.getmaskarray(cells)) if whole.reduction.masked else [cells]
    )
    return _run(
        PoolPart(whole, tuple(map(_windows, block)), False, False, origin), [*arrays, *areas]
    )


def _windows(cut: Cut) -> AxisWindow:
    """Those of the cut, over its own cells."""
    size = cut.stop - cut.start
    if cut.axis.shares:
        return cut.resampled
    if cut.count == 1:
        return blocks(size, size)
    return replace(cut.axis, size=size) if cut.axis.adaptive else cut.alone


def merge(call: Call, *parts: Any) -> Part:
    """Of parts of the same windows."""
    if isinstance(parts[0], Tally):
        return sum(parts[1:], parts[0])
    return _pooled(call, [np.stack(arrays) for arrays in zip(*parts, strict=True)], finishes=False)


def regroup(
    call: Call, block: Sequence[Cut], origins: Sequence[Sequence[Cut]], *parts: Any
) -> Part:
    """The part of `block`, from `parts` whose windows each lie within one of its own, or none."""
    shape = tuple(cut.count for cut in block)
    targets = [
        [
            (np.arange(old.count) + old.first) // (new.axis.kernel // old.axis.kernel) - new.first
            for old, new in zip(origin, block, strict=True)
        ]
        for origin in origins
    ]
    if isinstance(parts[0], Tally):
        return Tally.joined(shape, list(zip(parts, targets, strict=True)))
    # Each state gets a place in a stack over its window. The rest of the stack stays empty.
    windows = np.concatenate([flat_windows(shape, along).ravel() for along in targets])
    order = np.argsort(windows, kind="stable")[np.count_nonzero(windows < 0) :]
    windows = windows[order]
    layers = np.arange(len(order)) - np.searchsorted(windows, windows)
    stacks, empty = [], PoolPart(_whole(call), (), True, False).empty_state
    for arrays, nothing in zip(zip(*parts, strict=True), empty, strict=True):
        stack = np.full((ceil_power(int(layers.max()) + 1), *shape), nothing)
        stack.reshape(len(stack), -1)[layers, windows] = np.concatenate(arrays, None)[order]
        stacks.append(stack)
    return _pooled(call, stacks, finishes=False)


def finish(call: Call, block: Sequence[Cut], part: Part) -> Any:
    reduction = call.resolved.reduction
    if isinstance(part, Tally):
        like = np.empty(0, reduction.source)
        with thread_limit(1):
            like = np.ma.MaskedArray(like) if reduction.masked else like
            return elected(part, function_of(reduction.statistic.name), call.options, like)
    values, *others = _pooled(call, [array[None] for array in part], finishes=True)
    if reduction.masked:
        values = np.ma.MaskedArray(values, others.pop())
    if call.resolved.index_kind == "window":
        others = [_tap_numbers(call, block, others[0])]
    return (values, *others) if others else values


def _pooled(call: Call, stacks: Sequence[Any], finishes: bool) -> States:
    """Down the first axis. With the others as one row, a few kernels serve every shape."""
    rows = [stack.reshape(len(stack), -1) for stack in stacks]
    (height, width), shape = rows[0].shape, stacks[0].shape[1:]
    part = PoolPart(_whole(call), (blocks(height, height), blocks(width, 1)), True, finishes)
    return tuple(array.reshape(shape) for array in _run(part, rows))


def _run(part: PoolPart, arrays: Sequence[Any]) -> States:
    with thread_limit(1):
        results = apply(part, *arrays)
    return results if isinstance(results, tuple) else (results,)


def _whole(call: Call) -> Resolved:
    """Tap numbers are found at the end, from positions in x."""
    whole = call.resolved
    if whole.index_kind != "window":
        return whole
    reduction = replace(whole.reduction, index=np.dtype(np.int64))
    weights = index_weights("tensor", call.shape, None)
    return whole._replace(reduction=reduction, index_kind="tensor", index_weights=weights)


def _tap_numbers(call: Call, block: Sequence[Cut], positions: Any) -> Any:
    # NumPy 2.4 unravels a large array wrongly if its last axis has length 1.
    places = np.unravel_index(np.maximum(positions, 0).ravel(), call.shape)
    starts = np.ix_(*[[cut.start + start for start, _ in cut.bounds] for cut in block])
    taps = [at.reshape(positions.shape) - start for at, start in zip(places, starts, strict=True)]
    numbers = np.ravel_multi_index(taps, [cut.axis.kernel for cut in block], mode="clip")
    return np.where(positions < 0, -1, numbers).astype(call.resolved.reduction.index)
