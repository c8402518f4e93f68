"""What the threads of a group do."""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import item, unravel, widened
from poolwright.codegen.values import Int, Truth, dot, minimum, negated, select
from poolwright.kernels import tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu.runs import Run, Summaries
from poolwright.kernels.reduce.gpu.separable_tiles.shape import Shape
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import Axis, nearest
from poolwright.kernels.windows.borders import blank, clamping_is_exact
from poolwright.kernels.windows.operands import FLAG, Pointers, States, inputs, opened, outputs
from poolwright.kernels.windows.places import Place, slot_of, steps


@dataclass(frozen=True)
class Layout:
    """Of a tile in local memory."""

    strides: tuple[int, ...]
    length: int


@dataclass(frozen=True)
class Tiles:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    whole_axes: tuple[Axis[Int], ...]  # see `Pass`
    shape: Shape
    totals: Summaries | None  # of whole columns, if they are wanted too
    states: Layout | None = None
    results: Layout | None = None
    weave: tuple[Int, Int] | None = None  # see `_woven`


def emit_runs(k: GpuKernel, d: Tiles) -> None:
    work, down = _Work(k, d), d.shape.down
    assert down is not None
    with item(k, d.shape.counts(cast(Any, d.axes))) as cells:
        cells[-1] *= d.shape.lanes
        first = down.first(cells[down.number])
        each = [_with(cells, down, first + i * down.phases) for i in range(down.windows)]
        for inside in work.inside_or_not({down.number: (first, each[-1][down.number])}):
            work.finish(work.arrays, each, work.column(cells, inside), down, inside)


def emit(k: GpuKernel, d: Tiles) -> None:
    work, shape, down, row = _Work(k, d), d.shape, d.shape.down, d.shape.row
    assert row is not None
    assert d.states is not None
    reducer, axis, lanes, strides = work.reducer, d.axes[row.number], shape.lanes, d.states.strides
    groups = unravel(k.group, shape.counts(cast(Any, d.axes)))
    corner = [group * side for group, side in zip(groups, shape.tile, strict=True)]
    band = corner[down.number] if down else 0
    if down and d.weave:
        band = corner[down.number] = _woven(band, 1 + down.middle // down.head, *d.weave)
    top, left = down.first(band) if down else 0, corner[row.number] * row.windows
    parts = (k.local(type, d.states.length) for type, _ in reducer.identity)
    states = States(tuple(k.wide(part, lanes) for part in parts))

    def placed(inside: Sequence[Int]) -> list[Int]:
        """The windows at these coordinates of the tile."""
        windows = _with([*map(operator.add, corner, inside)], row, left + inside[row.number])
        return _with(windows, down, top + inside[down.number] * down.phases) if down else windows

    def cells_of(own: Sequence[Int]) -> tuple[list[Int], Int]:
        """Of a column, and a number that is negative if it is padding."""
        cell, outside = own[row.number], cast(Int, 0)
        if shape.hole:
            cell = select(cell < shape.across * row.head, cell, cell + shape.hole)
        if not row.whole:
            cell, outside = work.nearest(axis, axis.start(left) + cell)
        cells = _with(work.clamped(placed(own)), row, cell)
        return _with(cells, down, band) if down else cells, outside

    def keep(own: Sequence[Int], column: Sequence[State]) -> None:
        for i, state in enumerate(column):
            states.store(dot(own, strides) + i * strides[(down or row).number], state)

    ends = {down.number: (top, top + (down.windows - 1) * down.phases)} if down else {}
    at_once = 1 if d.totals else max(1, tuning.LOADS_AT_ONCE // (down.loads if down else 1))
    for some in _turns(k, shape.sides(1, shape.columns), lanes, at_once):
        found = list(map(cells_of, some))
        if at_once > 1:  # nothing branches between the loads
            columns = [[blank(reducer, o, s) for s in work.column(c, False)] for c, o in found]
            for own, column in zip(some, columns, strict=True):
                keep(own, column)
            continue
        ((cells, outside),) = found
        with k.when(outside >= 0):
            for inside in work.inside_or_not(ends):
                keep(some[0], column := work.column(cells, inside))
                if d.totals:
                    work.summaries(d.totals, cells).store(
                        0, reducer.hand_over(reducer.reduce(column))
                    )
        with k.when(outside < 0):
            keep(some[0], [reducer.unit(k, lanes)] * shape.rows)
    k.barrier()

    ends[row.number] = left, left + (shape.width - 1)
    arrays = {name: array for name, array in work.arrays.items() if d.results and name != FLAG}
    copies = {name: k.local(a.type, cast(Layout, d.results).length) for name, a in arrays.items()}
    for (own,) in _turns(k, shape.sides(shape.rows, shape.across), lanes):
        first = row.first(own[row.number])
        line = states + dot(_with(own, row, first * axis.stride), strides)

        def tap(i: Int, line: States = line) -> State:
            cell = i if row.whole else i * axis.dilation
            cell -= shape.hole if shape.hole and int(i) >= row.head else 0
            return line.read(cell * strides[row.number], lanes)

        run = _with(work.clamped(placed(own)), row, corner[row.number] + own[row.number])
        along = row.states(k, reducer, lanes, tap, functools.partial(work.summary, row, run))
        each = [_with(own, row, first + i * row.phases) for i in range(row.windows)]
        offsets = [dot(at, d.results.strides) for at in each] if d.results else None
        for inside in work.inside_or_not(ends if reducer.counts_cells else {}):
            work.finish(work.arrays | copies, [*map(placed, each)], along, row, inside, offsets)
    if d.results is None:
        return
    k.barrier()

    # A thread copies a column, unless rows are so short that a warp would write parts of several.
    is_wide = math.prod(shape.sides(1, shape.width)[row.number :]) >= tuning.WARP
    rows, steps_out = shape.rows if is_wide else 1, [each.result for each in d.axes]
    for (own,) in _turns(k, shape.sides(shape.rows // rows, shape.width), 1):
        spots = [_with(own, down, i) for i in range(rows)] if down and is_wide else [own]
        others = [i for i in work.every if rows == 1 or i != cast(Run, down).number]
        with k.when(work.exists(placed(own), *others)):
            for name, copy in copies.items():
                values = [(copy + dot(at, d.results.strides)).load() for at in spots]
                for at, value in zip(map(placed, spots), values, strict=True):
                    target = arrays[name] + dot(at, steps_out)
                    with k.when(work.exists(at, *(set(work.every) - set(others)))):
                        target.store(value)


def _woven(number: Int, apart: int, turns: Int, longer: Int) -> Int:
    """One band's tail is the head of the band that is `apart` from it. So that those rows are still
    cached, bands go in chains of such, `turns` long; the first few chains are one `longer`."""
    is_early = number < longer * (turns + 1)
    number, length = select(is_early, number, number - longer), select(is_early, turns + 1, turns)
    return number // length + number % length * apart


def _with(coordinates: Sequence[Int], run: Run, own: Int) -> list[Int]:
    return [own if i == run.number else other for i, other in enumerate(coordinates)]


def _turns(
    k: GpuKernel, sides: Sequence[int], lanes: int, at_once: int = 1
) -> Iterator[list[list[Int]]]:
    """Loops over this thread's vectors of a box, some at once. Any past the end repeat the last."""
    counts = [*sides[:-1], sides[-1] // lanes]
    total = math.prod(counts)
    turns = -(-total // k.threads)
    at_once = -(-turns // -(-turns // at_once))
    with k.loop(k.thread, total, k.threads * at_once) as first:
        numbers = [first, *(minimum(first + i * k.threads, total - 1) for i in range(1, at_once))]
        found = (unravel(number, [1, *counts])[1:] for number in numbers)
        yield [[*outer, inner * lanes] for *outer, inner in found]


class _Work:
    def __init__(self, k: GpuKernel, d: Tiles) -> None:
        self.k, self.d, self.lanes, self.every = k, d, d.shape.lanes, range(len(d.axes))
        self.reducer = d.pooling.reducer(k.target)
        reads = widened(k, opened(k, inputs(d.pooling.operands)), self.lanes, ["areas"])
        self.source = d.pooling.source(self.reducer, reads)
        self.arrays = opened(k, outputs(d.pooling.operands))
        self.periods = list(d.shape.tile or [1] * len(d.axes))
        for run in filter(None, (d.shape.down, d.shape.row)):
            self.periods[run.number] = run.windows * max(run.phases, self.periods[run.number])

    def is_ragged(self, number: int) -> bool:
        """Whether some tile may reach past the last window."""
        count, period = self.d.axes[number].count, self.periods[number]
        return period > 1 and not (isinstance(count, int) and count % period == 0)

    def exists(self, windows: Sequence[Int], *numbers: int) -> Truth:
        tests = (windows[i] < self.d.axes[i].count for i in numbers if self.is_ragged(i))
        return functools.reduce(operator.and_, tests, True)

    def clamped(self, windows: Sequence[Int]) -> list[Int]:
        widths = [*[1] * (len(windows) - 1), self.lanes]
        each = enumerate(zip(windows, self.d.axes, widths, strict=True))
        return [minimum(w, a.count - n) if self.is_ragged(i) else w for i, (w, a, n) in each]

    def nearest(self, axis: Axis[Int], cell: Int) -> tuple[Int, Int]:
        real, outside = nearest(cell, axis.size - 1, axis.before > 0, True)
        return real, outside if axis.clipped and not clamping_is_exact(self.reducer, axis) else 0

    def inside_or_not(self, ends: Mapping[int, tuple[Int, Int]]) -> Iterator[bool]:
        """Branches on whether a range of windows of some axes keeps clear of their ends."""
        tests, share = [], 1.0
        for number, (first, last) in ends.items():
            for axis in (self.d.axes[number], self.d.whole_axes[number]):
                tests += [first >= axis.leading, last < axis.count - axis.trailing]
            if isinstance(axis.count, int):
                lost = axis.leading + axis.trailing + 1.5 * self.periods[number]
                share *= max(0, 1 - lost / axis.count)
        if not ends or share < tuning.ENOUGH_INSIDE:
            yield False
            return
        inside = functools.reduce(operator.and_, tests)
        with self.k.when(inside):
            yield True
        with self.k.when(negated(inside)):
            yield False

    def column(self, cells: Sequence[Int], inside: bool) -> list[State]:
        """The run down these cells of the other axes. Its own coordinate is the run's number."""
        down, at, lanes = self.d.shape.down, Place(), steps(self.d.axes[-1], self.lanes)[0]
        for number, (other, cell) in enumerate(zip(self.d.axes, cells, strict=True)):
            at = at if down and number == down.number else at.along(other, cell)
        if down is None:
            return [self.source.load(at, lanes)]
        axis = replace(self.d.axes[down.number], inside=inside)
        start = axis.start(down.first(cells[down.number])) if not down.whole else 0
        origin = at.along(axis, start) if axis.inside else at

        def tap(i: Int) -> State:
            if axis.inside:
                return self.source.load(origin.step(axis, i * axis.dilation), lanes)
            real, outside = (i, 0) if down.whole else self.nearest(axis, start + i * axis.dilation)
            return blank(self.reducer, outside, self.source.load(at.along(axis, real), lanes))

        return down.states(self.k, self.reducer, self.lanes, tap, lambda: self.summary(down, cells))

    def summary(self, run: Run, cells: Sequence[Int]) -> State:
        own = minimum(cells[run.number] + 1, run.count(self.d.axes[run.number]))
        assert run.summaries is not None
        return self.summaries(run.summaries, _with(cells, run, own)).read(0, self.lanes)

    def summaries(self, each: Summaries, cells: Sequence[Int]) -> States:
        arrays = widened(self.k, opened(self.k, each.operands), self.lanes)
        return States(tuple(arrays.values())) + dot(cells, each.strides)

    def finish(
        self,
        arrays: Pointers,
        windows: Sequence[Sequence[Int]],
        states: Sequence[State],
        run: Run,
        inside: bool,
        offsets: Sequence[Int] | None = None,
    ) -> None:
        """Stores a run's results; at these `offsets`, if they are to wait in local memory."""
        pooled = [each.number for each in (self.d.shape.down, self.d.shape.row) if each]
        axes = [replace(a, inside=inside and i in pooled) for i, a in enumerate(self.d.whole_axes)]
        sink = self.d.pooling.sink(self.reducer, widened(self.k, arrays, self.lanes))
        slots = [slot_of(axes, each) for each in windows]
        others = (i for i in self.every if i != run.number and not axes[i].inside)
        with self.k.when(self.exists(windows[0], *others)):
            for i, (slot, state) in enumerate(zip(slots, states, strict=True)):
                with self.k.when(inside or self.exists(windows[i], run.number)):
                    at = replace(slot, offset=offsets[i]) if offsets else slot
                    sink.store(at, steps(axes[-1], self.lanes)[1], state)
