"""The code for the blocks of a band of rows."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.units import overlapping, segment, units
from poolwright.codegen.values import Int, concatenate, maximum, minimum
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.blocks.lattice import Lattice, Layers, Loaded, Picks, Reduced
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.statistics.reducer import Factor, State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import (
    clamping_is_exact,
    inside_of,
    interior_and_edges,
    is_inside,
)
from poolwright.kernels.windows.folds import sliding
from poolwright.kernels.windows.places import Place, slot_of, step_across
from poolwright.kernels.windows.taps import unrolled_rows

_UNBOUNDED = 1 << 62


@dataclass(frozen=True)
class Blocks:
    pooling: Pooling
    outer: tuple[Axis[Int], ...]
    down: Axis[Int]  # the last of the outer axes; a unit of work has a band of its rows
    bands: Int
    band: Int
    rows: int  # that are done together, sharing their loads
    is_long: bool  # too much code to have once more for the rows that need no masking
    along: Axis[Int]
    inner: tuple[Axis[Int], ...]
    planar: Axis[Int]  # channels that the loads part from each other, and the stores join again
    group: int  # the innermost axis counts in groups of this many cells
    lanes: int
    # Blocks ahead of the loop, the windows of each of its turns, and blocks after it.
    head: tuple[range, ...]
    step: int
    tail: tuple[range, ...]  # counted from the end, so below 0
    segments: Int
    segment_length: int
    ahead: Int  # from the cells that are read to those that are prefetched


def emit(k: CpuKernel, d: Blocks, fast: bool) -> None:
    reducer = d.pooling.reducer(k.target, fast)
    is_long = d.is_long or (reducer.heavy and d.rows == 1)  # as an exact kernel may be
    for *outer, band, part in units(k, [*(axis.count for axis in d.outer), d.bands, d.segments]):
        start, stop = segment(band, d.bands, d.band, d.down.count)
        inside = is_inside(reducer, d.outer, outer)
        if is_long or (
            d.rows == 1
            and inside is True
            and (not d.down.clipped or clamping_is_exact(reducer, d.down))
        ):
            with k.loop(start, stop) as row:
                _Rows(k, d, fast, outer, row).segment(part)
            continue
        for row, whole in interior_and_edges(k, d.down, start, stop, d.rows, inside):
            _Rows(k, d, fast, outer, row, d.rows if whole else 0).segment(part)


class _Rows:
    """The blocks of one row, or of some rows `together` in which no tap needs masking."""

    def __init__(
        self,
        k: CpuKernel,
        d: Blocks,
        fast: bool,
        outer: Sequence[Int],
        row: Int,
        together: int = 0,
    ) -> None:
        self.k, self.d, self.count = k, d, max(1, together)
        self.reducer, self.input, self.output = d.pooling.open(k, fast, d.group, int(d.planar.size))
        axes, down = d.outer, d.down
        if together:
            axes, down = tuple(inside_of(self.reducer, axes)), replace(down, inside=True)
        slot = slot_of(axes, outer).counting(d.group, d.group)
        self.slots = [slot.along(down, row + i) for i in range(self.count)]
        self.taps = unrolled_rows(self.reducer, [*axes, down], [*outer, row], self.count)
        taps = list(itertools.chain(*self.taps))
        unmasked = all(isinstance(tap.outside, int) and tap.outside >= 0 for tap in taps)
        self.is_column = self.reducer.separable and unmasked and len(taps) == len(self.taps)

    def segment(self, part: Int) -> None:
        k, d, along = self.k, self.d, self.d.along
        with k.when(part < 1):
            for windows in d.head:
                local = along if along.adaptive else _from_window(along, windows.start)
                skipped = (
                    along.border.before - int(along.start(windows.start)) if along.border else 0
                )
                self.block(local, windows.start, len(windows), range(skipped, _UNBOUNDED))
        if not d.step:
            return
        head, tail = (d.head[-1].stop if d.head else 0), (-d.tail[0].start if d.tail else 0)
        start, stop = segment(part, d.segments, d.segment_length, along.count - head - tail)
        # In a short row, the middle overlaps the ends.
        last = maximum(stop + head, along.leading + d.step)
        with k.when(start < stop):
            for window in overlapping(k, minimum(start + head, last - d.step), last, d.step):
                local = replace(along, size=_UNBOUNDED, before=0, overhang=0)
                self.block(local, window, d.step, range(_UNBOUNDED))
        with k.when(part + 1 >= d.segments):
            for windows in d.tail:
                reach = (-windows.start - 1) * along.stride + (along.most - 1) * along.dilation + 1
                local = replace(along, size=reach - along.overhang, before=0)
                self.block(
                    local,
                    along.count + windows.start,
                    len(windows),
                    range(reach - (along.border or along).overhang),
                )

    def block(self, local: Axis[Int], first: Int, count: int, inner: range) -> None:
        """Does `count` windows from `first` on, which are the first ones of `local`.

        Of its cells, those that are not `inner` lie in a border, if there is one.
        """
        d, channels = self.d, range(int(self.d.planar.size))
        axes = [replace(local, count=count), *d.inner]
        windows = [[_cells(axis, window) for window in range(int(axis.count))] for axis in axes]
        slots = [slot_of(axes, at) for at in itertools.product(*(range(len(w)) for w in windows))]
        start = d.along.start(first) - local.start(0)
        origin = Place().along(replace(d.along, inside=True), start)

        def step(cell: int) -> Place:
            is_known = isinstance(start, int) and isinstance(d.along.size, int)
            if d.along.border is None or (cell in inner and not is_known):
                return Place().step(d.along, cell)
            moved = step_across(d.along, start, cell)
            is_constant = d.along.border.mode == "constant" and not is_known
            return moved._replace(outside=-1) if is_constant else moved

        self._prefetch(origin, count)
        corners = [slot.shifted(d.along, first) for slot in self.slots]
        corners = [replace(c, origin=c.origin - local.start(0) * d.along.index) for c in corners]

        def results(lattice: Lattice) -> Iterator[tuple[range, State]]:
            for i, cells in enumerate(windows):
                if cells != [[cell] for cell in range(lattice.shape[i])]:
                    lattice = Reduced(lattice, i, cells)
            return shared.packed(self.reducer, lattice.pieces, lattice.finished)

        # The rows and channels advance in step, so that what they share is soon done with.
        loaded = zip(*(self._loaded(step, windows[0], origin, c) for c in channels), strict=True)
        rows = [zip(*map(results, row), strict=True) for row in loaded]
        for vectors in zip(*rows, strict=True):
            for corner, planes in zip(corners, vectors, strict=True):
                (piece, *_), states = zip(*planes, strict=True)
                lanes = [slots[i].shifted(d.planar, c) for c in channels for i in piece]
                real = tuple(_known(lane.real) for lane in lanes)
                declared = tuple(_known(lane.declared) for lane in lanes)
                state = tuple(map(concatenate, zip(*states, strict=True)))
                self.output.store(corner.counting(real, declared), lanes, state)

    def _prefetch(self, origin: Place, windows: int) -> None:
        d = self.d
        cells = minimum(
            windows * d.along.stride, d.along.size if isinstance(d.along.size, int) else _UNBOUNDED
        )
        new_rows = self.taps if d.down.dilation > 1 else self.taps[-self.count * d.down.stride :]
        for tap in itertools.chain(*new_rows) if d.pooling.prefetches else ():
            d.pooling.prefetch(
                self.k, tap.place.plus(origin), int(cells) * int(d.along.source), d.ahead
            )

    def _loaded(
        self, step: Callable[[int], Place], windows: Sequence[Picks], origin: Place, channel: int
    ) -> list[Lattice]:
        """Each row's block, with the outer axes reduced."""
        d, reducer = self.d, self.reducer
        used = max((cell for cells in windows for cell in cells if cell is not None), default=-1)
        shape = [max(1, used + 1), *(int(axis.size) for axis in d.inner)]
        places = [step(cell).along(d.planar, channel) for cell in range(shape[0])]
        for axis, size in zip(d.inner, shape[1:], strict=True):
            places = [place.along(axis, cell) for place in places for cell in range(size)]

        @functools.cache
        def load(cells: range) -> list[Layers]:
            def layers(row: int) -> Layers:
                if used < 0:
                    return [reducer.unit(self.k, len(cells))] * len(self.taps[row])
                lanes = places[cells.start : cells.stop]
                return [tap.load(reducer, self.input, lanes, origin) for tap in self.taps[row]]

            def state(row: int) -> State:
                return reducer.reduce(layers(row))

            if self.count == 1:
                every = [layer for row in range(len(self.taps)) for layer in layers(row)]
                return [[reducer.reduce_column(every)] if self.is_column and used >= 0 else every]
            return [[s] for s in sliding(reducer, state, self.count, d.down.most, d.down.stride, 1)]

        def of_row(row: int, cells: range) -> Layers:
            return load(cells)[row]

        single = len(self.taps) == len(self.taps[0]) == int(d.planar.size) == 1
        cheap = single and [type for type, _ in reducer.identity] == [reducer.source]
        return [
            Loaded(self.k, reducer, d.lanes, shape, functools.partial(of_row, row), cheap)
            for row in range(self.count)
        ]


def _from_window(axis: Axis[Int], first: int) -> Axis[Int]:
    """The axis without the windows before `first`, nor their cells."""
    start = int(axis.start(first))
    size = axis.size - max(0, start) if isinstance(axis.size, int) else _UNBOUNDED
    return replace(axis, size=size, before=max(0, -start))


def _known(factors: Sequence[Factor]) -> int:
    return math.prod(cast(Sequence[int], factors))


def _cells(axis: Axis[Int], window: int) -> Picks:
    """The cell of each tap of a window of an axis whose numbers are all known."""
    first, count = map(int, axis.cells(window))
    real = range(first, first + count * axis.dilation, axis.dilation)
    taps = (int(axis.start(window)) + tap * axis.dilation for tap in range(axis.most))
    return [cell if cell in real else None for cell in taps]
