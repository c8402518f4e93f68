"""Small windows over few or no channels: blocks of a row, or of small planes, done in registers.

A block spans several windows of the axis `along`, and the whole of the axes inside it. Taps on
the axes outside are combined first, on whole vectors; `lattice` does the rest.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.kernels.access import Place
from poolwright.kernels.axes import UNIT, Arranged, Axis, Strided
from poolwright.kernels.cpu import stage
from poolwright.kernels.cpu.frame import interior_and_edges, overlapping, segment, units
from poolwright.kernels.cpu.lattice import Cells, Lattice, Layers, Loaded, Reduced
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.folds import sliding
from poolwright.kernels.program import Program
from poolwright.kernels.reducers.base import Factor, Reducer
from poolwright.kernels.taps import clamping_is_exact, inside_of, is_inside, slot_of, unrolled

_MOST_OUTER_TAPS = 16
_MOST_WORK = 400  # loads and shuffles of one block, roughly
_WORK_PER_TURN = 32
_SEGMENT_BYTES = 16384
_BAND_BYTES = 1 << 16
_UNBOUNDED = 1 << 62


@dataclass(frozen=True)
class Blocks:
    pooling: stage.Pooling
    outer: tuple[Axis, ...]
    down: Axis  # the last of the outer axes; a unit of work has a band of its rows
    bands: Int
    band: Int
    rows: int  # that are done together, sharing their loads
    along: Axis
    inner: tuple[Axis, ...]
    group: int  # the innermost axis counts in groups of this many cells
    lanes: int
    # Blocks ahead of the loop, the windows of each of its turns, and blocks after it.
    head: tuple[range, ...]
    step: int
    tail: tuple[range, ...]  # counted from the end, so below 0
    segments: Int
    segment_length: int


class _Shape:
    """The axes, parted at the first of those that a block spans."""

    def __init__(self, problem: Arranged, reducer: Reducer, spanned: int) -> None:
        self.group, last = _grouped(problem.axes[-1], reducer)
        axes = [*problem.axes[:-1], last]
        self.outer, (self.along, *self.inner) = axes[:-spanned], axes[-spanned:]
        self.down = self.outer[-1] if self.outer else UNIT
        self.lanes = stage.register_lanes(reducer)
        self.parts = stage.registers_for(reducer, self.lanes)
        self.outer_taps = math.prod(axis.taps for axis in self.outer)
        self.layers = 1 if reducer.separable else self.outer_taps
        self.outputs = math.prod(axis.window.count for axis in self.inner)

    @property
    def fewest(self) -> int:
        """The fewest windows that fill their vectors well."""
        fills = range(1, max(2, 4 * self.lanes // self.outputs + 1))
        best = max(self._fill(windows) for windows in fills)
        return next(windows for windows in fills if self._fill(windows) >= min(best, 0.97))

    def _fill(self, windows: int) -> float:
        return windows * self.outputs / self.lanes / math.ceil(windows * self.outputs / self.lanes)

    def blocks(self, start: int, stop: int) -> tuple[range, ...]:
        """Blocks over some windows. An overlapping last vector gets its own, since the shuffles
        for a stride are cheap only from vectors that start with the first window."""
        window, count = self.along.window, stop - start
        if count <= 1 or self.inner or window.adaptive or window.stride == 1:
            return (range(start, stop),) if count else ()
        *whole, last = cover(count, self.lanes)
        parts = [range(whole[-1].stop), last] if whole and count % self.lanes else [range(count)]
        return tuple(range(start + part.start, start + part.stop) for part in parts)

    def work(self, windows: int) -> float:
        w = self.along.window
        length = w.size if w.adaptive else min(w.size, (windows - 1) * w.stride + w.span)
        cells = length * math.prod(axis.window.size for axis in self.inner)
        work = float(math.ceil(cells / self.lanes) * self.outer_taps)
        for axis, count in [(self.along, windows), *((a, a.window.count) for a in self.inner)]:
            if not axis.carried:
                before = cells
                cells = cells * count // (length if axis is self.along else axis.window.size)
                work += math.ceil(max(before, cells) / self.lanes) * axis.taps * self.layers
        return work * self.parts


def _grouped(axis: Strided, reducer: Reducer) -> tuple[int, Strided]:
    """The axis in groups of the cells that every window takes together."""
    w, group = axis.window, reducer.group
    if axis.source != 1 or w.adaptive or w.dilation > 1:
        return 1, axis
    stride = w.kernel if w.count == 1 else w.stride
    group = math.gcd(
        group, w.kernel, stride, w.before, *([w.size, w.after] if w.overhang > 0 else [])
    )
    lengths = {name: getattr(w, name) // group for name in ("size", "kernel", "before", "after")}
    return group, axis._replace(window=replace(w, stride=stride // group, **lengths), source=group)


def _row(problem: Arranged, target: Target) -> _Shape:
    """A block is a stretch of the innermost pooled axis, with any channels inside it."""
    has_channels = problem.axes[-1].carried and len(problem.axes) > 1
    return _Shape(problem, stage.sketch(problem, target), 1 + has_channels)


def _planes(problem: Arranged, target: Target) -> _Shape:
    """A block takes in further axes until it fills a vector."""
    shape, reducer = _row(problem, target), stage.sketch(problem, target)
    while shape.outer and 2 * shape.along.window.count * shape.outputs <= shape.lanes:
        shape = _Shape(problem, reducer, len(shape.inner) + 2)
    return shape


def _misfit(shape: _Shape) -> str | None:
    if any(axis.window.adaptive for axis in shape.outer) or shape.outer_taps > _MOST_OUTER_TAPS:
        return "the window has too many rows, or a varying number, to unroll"
    along, spanned = shape.along.axis(), [shape.along, *shape.inner]
    windows = shape.along.window.count
    if not along.adaptive:
        windows = min(windows, along.leading + along.trailing + shape.fewest)
    if shape.work(windows) > _MOST_WORK or max(axis.taps for axis in spanned) > 32:
        return "a block would be too much code"
    return None


def rows_misfit(problem: Arranged, target: Target) -> str | None:
    shape = _row(problem, target)
    if shape.inner:
        return "there are channels inside the rows"
    return _misfit(shape)


def pixels_misfit(problem: Arranged, target: Target) -> str | None:
    shape = _row(problem, target)
    return _misfit(shape) if shape.inner else "there are no channels inside the rows"


def planes_misfit(problem: Arranged, target: Target) -> str | None:
    shape = _planes(problem, target)
    if len(shape.inner) == len(_row(problem, target).inner):
        return "a row of results fills more than half a vector"
    return _misfit(shape)


def drawback(problem: Arranged, target: Target) -> str | None:
    """Why tiles would do better."""
    shape = _row(problem, target)
    along, outer = shape.along, math.prod(axis.overlap for axis in shape.outer)
    most = 16 if shape.outer_taps == 1 else 7
    if along.overlap > (most * 3 // 4 if shape.inner else most) or outer > 9:
        return "the windows overlap too much"
    # Each tap of a vector of results is then gathered from that many vectors.
    apart = min(along.window.size // along.window.count, along.window.size / shape.lanes)
    if along.taps * apart > (48 if shape.lanes > 8 else 96) and not shape.inner:
        return "the taps would take too many shuffles"
    return None


def plan_rows(problem: Arranged, target: Target) -> Program:
    return _plan(problem, target, _row(problem, target))


def plan_planes(problem: Arranged, target: Target) -> Program:
    return _plan(problem, target, _planes(problem, target))


def _plan(problem: Arranged, target: Target, shape: _Shape) -> Program:
    window, fewest, edges = shape.along.window, shape.fewest, shape.along.axis()
    step = fewest
    while step < 4 * fewest and shape.work(2 * step) <= _WORK_PER_TURN * max(
        1, shape.along.overlap - 2
    ):
        step *= 2
    head, tail = (math.ceil(count / fewest) * fewest for count in (edges.leading, edges.trailing))
    whole = window.adaptive or window.count < head + tail + 2 * step
    baked = whole or (window.size <= stage.LONGEST_BAKED and not shape.along.carried)
    if whole or (baked and shape.work(window.count) <= _MOST_WORK / 2):
        head, step, tail = window.count, 0, 0
    elif baked:
        tail = edges.trailing + (window.count - head - edges.trailing) % step
        tail = tail and max(tail, fewest) if window.count - head - fewest >= step else tail
    cells = math.prod(axis.window.size for axis in shape.inner) * shape.group
    step_bytes = step * window.stride * cells * problem.reduction.source.itemsize
    segment_length = step * max(1, _SEGMENT_BYTES // max(1, step_bytes))
    segments = 1 if baked else Dynamic(max(1, (window.count - head - tail) // segment_length))
    near = abs(shape.along.source) <= 4 * cells
    rows = _rows_together(shape, step or head)
    row_bytes = window.size * cells * shape.outer_taps * problem.reduction.source.itemsize
    band = rows * max(1, _BAND_BYTES // (rows * row_bytes))
    bands = max(1, shape.down.window.count // band)
    description = Blocks(
        stage.pooling_of(problem, problem.bounds(()), streams=shape.along.source == cells),
        tuple(axis.axis() for axis in shape.outer[:-1]),
        shape.down.axis(strides=baked and shape.down.source == window.size * cells),
        Dynamic(bands),
        Dynamic(band),
        rows,
        shape.along.axis(size=baked, strides=near),
        tuple(axis.axis(size=True, strides=True) for axis in shape.inner),
        shape.group,
        shape.lanes,
        shape.blocks(0, head),
        step,
        shape.blocks(-tail, 0),
        segments,
        segment_length,
    )
    count = segments * bands * math.prod(axis.window.count for axis in shape.outer[:-1])
    results = (step or head) * shape.outputs
    text = f"vectors of {shape.lanes} lanes; blocks of {rows} x {results} results"
    effort = max(1, problem.overlap / 3)
    return stage.program(emit, description, problem, target, count, text, effort=effort)


def _rows_together(shape: _Shape, windows: int) -> int:
    down, edges = shape.down.window, shape.down.axis()
    if shape.layers > 1 or down.dilation > 1 or down.kernel < 2 * down.stride:
        return 1
    rows = 4 if windows == shape.along.window.count and shape.work(windows) <= 64 else 2
    return max(1, min(rows, down.count - edges.leading - edges.trailing))


def emit(k: CpuKernel, d: Blocks, hasty: bool) -> None:
    reducer = d.pooling.reducer(k.target, hasty)
    for *outer, band, part in units(k, [*(axis.count for axis in d.outer), d.bands, d.segments]):
        start, stop = segment(band, d.bands, d.band, d.down.count)
        inside = is_inside(reducer, d.outer, outer)
        if (
            d.rows == 1
            and inside is True
            and (not d.down.clipped or clamping_is_exact(reducer, d.down))
        ):
            with k.loop(start, stop) as row:
                _Rows(k, d, hasty, outer, row).segment(part)
            continue
        for row, whole in interior_and_edges(k, d.down, start, stop, d.rows, inside):
            _Rows(k, d, hasty, outer, row, d.rows if whole else 0).segment(part)


class _Rows:
    """The blocks of one row, or of some rows `together` in which no tap needs masking."""

    def __init__(
        self,
        k: CpuKernel,
        d: Blocks,
        hasty: bool,
        outer: Sequence[Int],
        row: Int,
        together: int = 0,
    ) -> None:
        self.k, self.d, self.count = k, d, max(1, together)
        self.reducer, self.input, self.output = d.pooling.open(k, hasty, d.group)
        axes, down = d.outer, d.down
        if together:
            axes, down = tuple(inside_of(self.reducer, axes)), replace(down, inside=True)
        slot = slot_of(axes, outer).counting(d.group, d.group)
        self.slots = [slot.along(down, row + i) for i in range(self.count)]
        # The taps of one window that covers all the rows, by their cell on that axis.
        tall = replace(down, most=down.most + (self.count - 1) * down.stride)
        taps = unrolled(self.reducer, [*axes, tall], [*outer, row], Place())
        self.taps = [taps[i :: tall.most] for i in range(tall.most)]

    def segment(self, part: Int) -> None:
        k, d, along = self.k, self.d, self.d.along
        with k.when(part < 1):
            for windows in d.head:
                local = along if along.adaptive else _from_window(along, windows.start)
                self.block(local, windows.start, len(windows))
        if not d.step:
            return
        head, tail = (d.head[-1].stop if d.head else 0), (-d.tail[0].start if d.tail else 0)
        start, stop = segment(part, d.segments, d.segment_length, along.count - head - tail)
        for window in overlapping(k, start + head, stop + head, d.step):
            self.block(replace(along, size=_UNBOUNDED, before=0, overhang=0), window, d.step)
        with k.when(part + 1 >= d.segments):
            for windows in d.tail:
                reach = (-windows.start - 1) * along.stride + (along.most - 1) * along.dilation + 1
                local = replace(along, size=reach - along.overhang, before=0)
                self.block(local, along.count + windows.start, len(windows))

    def block(self, local: Axis, first: Int, count: int) -> None:
        """Does `count` windows from `first` on, which are the first ones of `local`."""
        d, reducer = self.d, self.reducer
        axes = [replace(local, count=count), *d.inner]
        windows = [[_cells(axis, window) for window in range(int(axis.count))] for axis in axes]
        slots = [slot_of(axes, at) for at in itertools.product(*(range(len(w)) for w in windows))]
        rows = []
        for lattice in self._loaded(axes, windows[0], d.along.start(first) - local.start(0)):
            for i, cells in enumerate(windows):
                if cells != [[cell] for cell in range(lattice.shape[i])]:
                    lattice = Reduced(lattice, i, cells)
            rows.append(stage.packed(reducer, lattice.pieces, lattice.finished))

        for vectors in zip(*rows, strict=True):
            for slot, (piece, state) in zip(self.slots, vectors, strict=True):
                corner = slot.shifted(d.along, first)
                corner = replace(corner, origin=corner.origin - local.start(0) * d.along.weight)
                lanes = slots[piece.start : piece.stop]
                real = tuple(_known(lane.real) for lane in lanes)
                declared = tuple(_known(lane.declared) for lane in lanes)
                self.output.store(corner.counting(real, declared), lanes, state)

    def _loaded(
        self, axes: Sequence[Axis], windows: Sequence[Cells], first_cell: Int
    ) -> list[Lattice]:
        """Each row's block, with the outer axes reduced."""
        d, reducer = self.d, self.reducer
        used = max((cell for cells in windows for cell in cells if cell is not None), default=-1)
        shape = [max(1, used + 1), *(int(axis.size) for axis in d.inner)]
        origin, places = Place().along(d.along, first_cell), [Place()]
        for axis, size in zip(axes, shape, strict=True):
            places = [place.along(axis, cell) for place in places for cell in range(size)]
        new_cells = min(shape[0], len(windows) * d.along.stride) * len(places) // shape[0]
        new_rows = self.taps if d.down.dilation > 1 else self.taps[-self.count * d.down.stride :]
        for tap in itertools.chain(*new_rows):
            d.pooling.prefetch(self.k, tap.place.plus(origin), new_cells * d.group)

        @functools.cache
        def load(cells: range) -> list[Layers]:
            def layers(row: int) -> Layers:
                if used < 0:
                    return [reducer.unit(self.k, len(cells))] * len(self.taps[row])
                lanes = places[cells.start : cells.stop]
                return [tap.load(reducer, self.input, lanes, origin) for tap in self.taps[row]]

            if self.count == 1:
                return [[layer for row in range(len(self.taps)) for layer in layers(row)]]
            states = sliding(
                reducer,
                lambda row: reducer.reduce(layers(row)),
                self.count,
                d.down.most,
                d.down.stride,
                1,
            )
            return [[state] for state in states]

        def of_row(row: int, cells: range) -> Layers:
            return load(cells)[row]

        single = len(self.taps) == len(self.taps[0]) == 1
        cheap = single and [type for type, _ in reducer.identity] == [reducer.source]
        return [
            Loaded(self.k, reducer, d.lanes, shape, functools.partial(of_row, row), cheap)
            for row in range(self.count)
        ]


def _from_window(axis: Axis, first: int) -> Axis:
    """The axis without the windows before `first`, nor their cells."""
    start = int(axis.start(first))
    size = axis.size - max(0, start) if isinstance(axis.size, int) else _UNBOUNDED
    return replace(axis, size=size, before=max(0, -start))


def _known(factors: Sequence[Factor]) -> int:
    return math.prod(cast(Sequence[int], factors))


def _cells(axis: Axis, window: int) -> Cells:
    """The cell of each tap of a window of an axis whose numbers are all known."""
    first, count = map(int, axis.cells(window))
    real = range(first, first + count * axis.dilation, axis.dilation)
    taps = (int(axis.start(window)) + tap * axis.dilation for tap in range(axis.most))
    return [cell if cell in real else None for cell in taps]
