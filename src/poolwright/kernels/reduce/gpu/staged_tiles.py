"""Rows that are short or misaligned go through local memory, so that global accesses stay wide.

A group takes a slab: some tiles along one axis, the cut, with the whole of every axis inside it.
A slab is one stretch of the input, and one of the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import THREADS, stage, unravel
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.values import Int, Pointer, ceil_div, maximum, minimum, select
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.gpu import thread_tiles, tilings
from poolwright.kernels.reduce.gpu.tile import Tile, Tiling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.windows.gpu import extent
from poolwright.kernels.windows.operands import FLAG, Operand, inputs, opened, outputs
from poolwright.kernels.windows.problem import once

_CHUNK = 16


@dataclass(frozen=True)
class Slabs:
    tiling: Tiling
    cut: int
    tiles: int  # of the cut axis, in one slab
    slabs: Int  # along the cut axis
    inner_cells: Int  # that the axes inside the cut span in the input
    most_cells: int  # of one slab
    most_results: int
    extent: Int  # of the whole input
    ragged: bool  # whether the input may end in the middle of a chunk


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if any(axis.source <= 0 for axis in problem.axes) or _span(problem, 0) < 64 * _CHUNK:
        return "the input is tiny, or does not run forwards"
    reason = tilings.misfit(problem, target)
    return reason or (None if _slabs(problem, target) else "no dense slab fits local memory")


@once
def _best(problem: ReduceProblem, target: Target) -> tuple[Tiling, tilings.Work]:
    return tilings.best(problem, target, staged=True)


def cost(problem: ReduceProblem, target: Target) -> float:
    d, (tiling, (instructions, loads, stores)) = _slabs(problem, target), _best(problem, target)
    assert d is not None
    groups = int(d.slabs) * math.prod(axis.size for axis in problem.axes[: d.cut])
    tiles = math.ceil(math.prod(int(reach.tiles) for reach in tiling.reaches) / groups)
    threads = tilings.threads_for(tiles)
    each = math.ceil(tiles / threads) * instructions + 2.2 * (loads + stores) * tiles / threads
    stored = (
        d.most_results * sum(operand.type.size for operand in outputs(problem.operands)) / threads
    )
    return costs.launch(groups * threads, each, stores=stored / 2)  # they are whole chunks


def plan(problem: ReduceProblem, target: Target) -> Program:
    slabs = _slabs(problem, target)
    assert slabs is not None
    groups = int(slabs.slabs) * math.prod(axis.size for axis in problem.axes[: slabs.cut])
    farthest = max(extent(problem), groups) + slabs.most_cells
    choices = range(32, 1025, 32) if target.group_threads >= 32 else [target.group_threads]
    tiles = slabs.tiles * math.prod(int(f.tiles) for f in slabs.tiling.reaches[slabs.cut + 1 :])
    only = stage(
        emit, slabs, target, lambda threads: groups, farthest, tilings.threads_for(tiles), choices
    )
    text = f"slabs of up to {slabs.most_cells} cells; {thread_tiles.explanation(slabs.tiling)}"
    return Program((only,), explanation=text)


def _span(problem: ReduceProblem, first: int) -> int:
    return 1 + sum((axis.size - 1) * axis.source for axis in problem.axes[first:])


def _staged(operands: Sequence[Operand]) -> tuple[Sequence[Operand], Sequence[Operand]]:
    return inputs(operands), [operand for operand in outputs(operands) if operand.name != FLAG]


@once
def _slabs(problem: ReduceProblem, target: Target) -> Slabs | None:
    """Those with the outermost cut that fits."""
    tiling, _ = _best(problem, target)
    cell_bytes, result_bytes = (
        sum(o.type.size for o in side) for side in _staged(problem.operands)
    )
    limit = min(tuning.MOST_SLAB_BYTES, target.local_bytes - 16 * _CHUNK)
    for cut, (axis, reach) in enumerate(zip(problem.axes, tiling.reaches, strict=True)):
        inner, results = problem.axes[cut + 1 :], 1
        dense = True
        for later in reversed(problem.axes[cut:]):
            dense &= later.result == results or later.count == 1
            results *= later.count
        results = results // axis.count * reach.windows
        inner_cells = _span(problem, cut + 1)
        gappy = axis.source > 1.5 * math.prod(later.size for later in inner)
        skips = axis.count > 1 and axis.stride > 1.5 * axis.window.span
        first = (reach.cells[-1] - reach.cells[0]) * axis.source + inner_cells
        step = reach.step * axis.source
        least = first * cell_bytes + results * result_bytes
        if dense and not gappy and not skips and least <= limit:
            spare = max(0, min(tuning.SLAB_BYTES, limit) - least)
            most = 1 + spare // (step * cell_bytes + results * result_bytes)
            each = math.prod(int(f.tiles) for f in tiling.reaches[cut + 1 :])
            tiles = _evenest(most, each, int(reach.tiles), axis.carried)
            slabs, extent = -(-int(reach.tiles) // tiles), _span(problem, 0)
            return Slabs(
                tiling=tiling,
                cut=cut,
                tiles=tiles,
                slabs=Dynamic(slabs),
                inner_cells=inner_cells,
                most_cells=first + (tiles - 1) * step,
                most_results=tiles * results,
                extent=Dynamic(extent),
                ragged=extent % _CHUNK > 0,
            )
        if not axis.carried:
            break
    return None


def _evenest(most: int, each: int, total: int, carried: bool) -> int:
    """A number of tiles along the cut that leaves few threads idle, and no slab nearly empty."""
    if not carried:
        return -(-total // -(-total // most))
    # A small batch is still shared out among many groups.
    most = min(most, max(1, THREADS // each, 1 << (total // 512).bit_length()))
    numbers = range(most, most // 2, -1)
    return max(
        numbers, key=lambda tiles: round(16 * tiles * each / tilings.threads_for(tiles * each))
    )


def emit(k: GpuKernel, d: Slabs) -> None:
    axes, reaches = d.tiling.axes, d.tiling.reaches
    axis, reach = axes[d.cut], reaches[d.cut]
    *outer, slab = unravel(k.group, [*(f.tiles for f in reaches[: d.cut]), d.slabs])
    source_base = sum(i * a.source for i, a in zip(outer, axes, strict=False))
    result_base = sum(i * a.result for i, a in zip(outer, axes, strict=False))
    first = slab * d.tiles
    tiles = minimum(reach.tiles - first, d.tiles)
    ends = (
        first * reach.step + reach.cells[0],
        ((first + tiles - 1) * reach.step + reach.cells[-1]),
    )
    low, high = (minimum(maximum(cell, 0), axis.size - 1) * axis.source for cell in ends)
    start, stop = source_base + low, source_base + high + d.inner_cells
    windows = minimum(axis.count - first * reach.windows, tiles * reach.windows)
    each = d.most_results // (d.tiles * reach.windows)
    result_start = result_base + first * reach.windows * each

    operands = d.tiling.pooling.operands
    sources, results = _staged(operands)
    reads = {name: _fetch(k, d, at, start, stop) for name, at in opened(k, sources).items()}
    writes = {
        o.name: _room(k, o.type, d.most_results) + result_start % _lanes(o.type) for o in results
    }
    arrays = opened(k, outputs(operands))
    k.barrier()
    counts = [d.tiles, *(f.tiles for f in reaches[d.cut + 1 :])]
    with k.loop(k.thread, tiles * math.prod(counts[1:]), k.threads) as number:
        tile, *inner = unravel(number, counts)
        coordinates = [*outer, first + tile, *inner]
        Tile(k, d.tiling, coordinates, reads, arrays | writes, (start, result_start)).pool()
    k.barrier()
    for name, copy in writes.items():
        _flush(k, copy, arrays[name] + result_start, result_start, windows * each)


def _lanes(type: Type) -> int:
    return _CHUNK // type.size


def _room(k: GpuKernel, type: Type, cells: int) -> Pointer:
    """With space for a stretch to start and end anywhere in a chunk."""
    return k.local(type, cells + 2 * _lanes(type))


def _fetch(k: GpuKernel, d: Slabs, source: Pointer, start: Int, stop: Int) -> Pointer:
    """Copies the chunks that hold a stretch of the input, and gives the copy of its first cell."""
    lanes, copy = _lanes(source.type), _room(k, source.type, d.most_cells)
    first, whole = start // lanes, d.extent // lanes
    last = minimum(ceil_div(stop, lanes), whole) - 1
    chunks = (d.most_cells + 2 * lanes - 2) // lanes
    # Nothing branches between the loads, so that they are all under way at once.
    turns = range(0, chunks, k.threads)
    places = (minimum(first + k.thread + turn, last) * lanes for turn in turns)
    loaded = [(k.wide(source, lanes) + place).load(lanes) for place in places]
    for turn, chunk in zip(turns, loaded, strict=True):
        with k.when(turn + k.threads <= chunks or k.thread < chunks - turn):
            (k.wide(copy, lanes) + k.thread * lanes + turn * lanes).store(chunk)
    if d.ragged:
        k.barrier()
        with k.loop(whole * lanes + k.thread, stop, k.threads) as cell:
            (copy + (cell - first * lanes)).store((source + cell).load())
    return copy + start % lanes


def _flush(k: GpuKernel, copy: Pointer, result: Pointer, start: Int, length: Int) -> None:
    """Writes whole chunks, and single cells at both ends, where other groups write too."""
    lanes = _lanes(result.type)
    head = minimum((lanes - start % lanes) % lanes, length)
    tail = length - (length - head) % lanes
    with k.loop(head + k.thread * lanes, tail, k.threads * lanes) as cell:
        (k.wide(result, lanes) + cell).store((k.wide(copy, lanes) + cell).load(lanes))
    with k.loop(k.thread, head + length - tail, k.threads) as i:
        cell = select(i < head, i, i - head + tail)
        (result + cell).store((copy + cell).load())
