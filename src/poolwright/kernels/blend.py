"""Takes one more weighted tile into running means, in place.

The buffers are the tile's values and weights, then the means and the totals of their weights. All
channels share a weight. A mean whose total is 0 may hold anything, so it needs no clearing.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from poolwright.codegen import groups, units
from poolwright.codegen.builder import Builder
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.values import Int, Pointer, Value, ceil_div, dot, minimum, select
from poolwright.kernels.tuning import CACHE_LINE

_BAND_CELLS = 4096  # whose shares wait in the first cache while the channels go by
_ROWS_AHEAD = 4
_FIRST = 2  # in place of the share of a cell's first value


@dataclass(frozen=True)
class Blending:
    """`counts` are the channels, any planes, the rows and their adjacent cells."""

    type: Type
    counts: tuple[Int, ...]
    steps: tuple[tuple[Int, ...], ...]  # for each buffer, along all those axes but the last

    def open(self, k: CpuKernel | GpuKernel, corner: list[Int]) -> list[Pointer]:
        """The buffers at these coordinates, in the first channel."""
        buffers = [(k.source if i < 2 else k.buffer)(i, self.type) for i in range(4)]
        return [at + dot(corner, steps[1:]) for at, steps in zip(buffers, self.steps, strict=True)]


def plan(d: Blending, target: Target) -> Program:
    channels, *planes, rows, cells = counts = [int(count) for count in d.counts]
    if target.is_gpu:
        extent = max(dot(counts[:-1], steps) for steps in d.steps) + cells
        flat = groups.flat_stage(_emit_cell, d, target, math.prod(counts[1:]), int(extent))
        return Program((flat,), name="blend")
    band = max(1, _BAND_CELLS // cells)
    work = math.prod(planes) * -(-rows // band)
    moved = 3 * (channels + 1) * math.prod(counts[1:]) * d.type.size
    stage = units.stage(_emit_band, d, target, work, moved, band * cells * d.type.size)
    return Program((stage,), name="blend")


def _share(weights: Pointer, totals: Pointer, lanes: int) -> Value:
    weight, before = weights.load(lanes), totals.load(lanes)
    totals.store(total := before + weight)
    return select(before.equals(0), _FIRST, weight / total)


def _mix(values: Pointer, means: Pointer, share: Value) -> None:
    """A step toward the value, so that equal values stay as they are."""
    value, mean = values.load(share.lanes), means.load(share.lanes)
    moved = mean + share * (value - mean)
    moved = select(moved.is_nan(), mean + value, moved)  # there is no step from an infinity
    means.store(select(share.equals(_FIRST), value, moved))


def _emit_cell(k: GpuKernel, d: Blending) -> None:
    with groups.item(k, d.counts[1:]) as (*corner, cell):
        values, weights, means, totals = (at + cell for at in d.open(k, corner))
        share = _share(weights, totals, 1)
        with k.loop(0, d.counts[0]) as channel:
            _mix(values + channel * d.steps[0][0], means + channel * d.steps[2][0], share)


def _emit_band(k: CpuKernel, d: Blending) -> None:
    channels, *planes, rows, cells = d.counts
    band, shares = select(cells > _BAND_CELLS, 1, _BAND_CELLS // cells), k.scratch.cast(d.type)
    down = [steps[-1] for steps in d.steps]
    for *plane, part in units.units(k, [*planes, ceil_div(rows, band)]):
        values, weights, means, totals = d.open(k, [*plane, part * band])
        height = minimum(rows - part * band, band)
        for row, cell, lanes in _cells(k, height, cells, d.type):
            total = totals + (row * down[3] + cell)
            k.prefetch(total + _ROWS_AHEAD * down[3])
            share = _share(weights + (row * down[1] + cell), total, lanes)
            (shares + (row * cells + cell)).store(share)
        with k.loop(0, channels) as channel:
            for row, cell, lanes in _cells(k, height, cells, d.type):
                value = values + (channel * d.steps[0][0] + row * down[0] + cell)
                mean = means + (channel * d.steps[2][0] + row * down[2] + cell)
                k.prefetch(mean + _ROWS_AHEAD * down[2])
                _mix(value, mean, (shares + (row * cells + cell)).load(lanes))


def _cells(k: Builder, rows: Int, cells: Int, type: Type) -> Iterator[tuple[Int, Int, int]]:
    """Loops over rows, a cache line at a time and then cell by cell."""
    lanes = CACHE_LINE // type.size
    whole = cells - cells % lanes
    with k.loop(0, rows) as row:
        with k.loop(0, whole, lanes) as cell:
            yield row, cell, lanes
        with k.loop(whole, cells) as cell:
            yield row, cell, 1
