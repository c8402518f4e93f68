"""Small windows along a row, where it is known which window holds which lane.

A step is the cells of one stride. A long row is a head, a period that repeats, and a tail. The
kernel is built for a model row that has the period once, so rows of many lengths share it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import ceil_power, cover, gather
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.transposition import LEAST_SIDE, SHUFFLE_BYTES, transpose
from poolwright.codegen.types import BOOL
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import Int, Pointer, Value, assemble
from poolwright.kernels import costs, tuning
from poolwright.kernels.spread.cover import covering, most_covering, phase
from poolwright.kernels.spread.cpu.shared import Rows, capacity, gathering, program, share
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.spread.shares import Entry, Line, Shares
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.places import Place
from poolwright.kernels.windows.problem import once

# Which cells share a vector, so that its entries are neighbours. Where all the taps of a window
# have one entry, neighbouring cells; where windows are neighbours in the matrix, one phase of the
# stride; where taps are, the cells of one stride.
Lanes = Literal["neighbours", "phases", "strides"]


@dataclass(frozen=True)
class Pattern:
    """`head`, `period` and `tail` count steps. A short row is its own model, and all head."""

    rows: Rows  # its steps are those between the head and the tail
    model: Axis[Int]
    channels: int  # that lie within each cell of the row
    grouping: Lanes
    lanes: int
    vectors: int  # that are gathered at once
    unit: int  # steps that fill their vectors
    head: int
    period: int
    tail: int


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    *_, row, channel = problem.with_channels
    lanes, channels = capacity(problem, target)[0], channel.size
    strides = channel.source, channel.result, channel.index, row.tap
    few = channel is UNIT or strides == (1, 1, 0, 0)
    neighbours = row.result == channels or (row.tap == row.dilation == 1)
    if not few or row.source != channels or row.count == 1 or row.carried or not neighbours:
        return "neither the windows of a row nor their taps are neighbours"
    layers, steps = most_covering(row), row.size if row.adaptive else min(row.size, row.window.span)
    if (
        steps * channels * layers <= tuning.MOST_TERMS * lanes
        and row.stride <= tuning.MOST_TERMS * lanes
    ):
        d = _describe(problem, target)
        if int(d.model.size) * channels * layers <= tuning.MOST_TERMS * _filled(d, row):
            return None
    return "too much of a row lies near its ends to unroll"


def cost(problem: SpreadProblem, target: Target) -> float:
    (*outer, row, channel), d = problem.with_channels, _describe(problem, target)
    size, layers = problem.reduction.source.itemsize, most_covering(row)
    vectors = math.ceil(row.size * channel.size / _filled(d, row))
    picks = d.grouping == "neighbours" and row.stride > 1 and channel.size % d.lanes > 0
    term = share(problem) + picks * (1 + problem.reads("indices")) * costs.shuffle(target, size)
    batches = math.ceil(vectors / d.vectors)
    each = batches * gathering(problem, outer, vectors / batches * layers * term)
    weaving = 0 if d.grouping == "neighbours" else min(row.stride, d.lanes) - 1
    each += vectors * (PRICES.store + weaving * PRICES.shuffle) + PRICES.loop
    return problem.cells / row.size / channel.size * each + (not d.period) * problem.own_kernel


def _filled(d: Pattern, row: Axis[int]) -> int:
    return min(d.lanes, row.stride) if d.grouping == "strides" else d.lanes


@once
def _describe(problem: SpreadProblem, target: Target) -> Pattern:
    *outer, row, channel = problem.with_channels
    (lanes, vectors), stride, span = capacity(problem, target), row.stride, row.window.span
    cells = stride * channel.size
    grouping: Lanes = "neighbours" if not row.tap else "phases" if row.result == 1 else "strides"
    unit = lanes if grouping == "phases" else lanes // math.gcd(lanes, cells)
    unit = 1 if grouping == "strides" and stride > lanes else unit
    period = unit * max(1, min(tuning.TURN_VECTORS, vectors) * lanes // (unit * cells))
    lead = row.before % stride if grouping == "strides" else 0
    steps = -(-(row.size + lead) // stride)
    # No window that holds a cell between the head and the tail is missing or clipped.
    ends = span - 1 + lead, span + max(0, -row.window.overhang) + stride - 2
    whole = 1 if grouping == "strides" else unit
    head, tail = (-(-end // (stride * whole)) * whole for end in ends)
    if problem.is_fleeting and steps < head + tail + period:
        period = unit
    if row.adaptive or steps < head + tail + period * (1 + problem.recurs):
        head, period, tail = steps, 0, 0
    cut = steps - head - period - tail
    model = replace(row, size=row.size - cut * stride, count=row.count - cut)
    names = "source", "index", "weight", "tap" if grouping == "strides" else "result"
    baked = model.baked(*names, size=True)
    lines = replace(problem, axes=(*outer, row))
    rows = Rows.of(lines, baked, Dynamic(steps - head - tail) if period else 0, cells)
    return Pattern(rows, baked, channel.size, grouping, lanes, vectors, unit, head, period, tail)


def plan(problem: SpreadProblem, target: Target) -> Program:
    return program(emit, _describe(problem, target), problem, target)


def emit(k: CpuKernel, d: Pattern, fast: bool) -> None:
    shares, middle = Shares(k, d.rows.spreading, fast), range(d.head, d.head + d.period)
    for line, first, last in d.rows.each(k, shares):
        with k.when(first < 1):
            _write(shares, d, line, range(d.head), 0)
        if d.period:
            for shift in overlapping(k, first, last, d.period):
                _write(shares, d, line, middle, shift)
            with k.when(last >= d.rows.length):
                tail = range(middle.stop, middle.stop + d.tail)
                _write(shares, d, line, tail, d.rows.length - d.period)


def _groups(d: Pattern, steps: range) -> Iterator[list[range]]:
    """The vectors of these steps of the model, in groups that make up runs of the row."""
    stride = d.model.stride
    lead = d.model.before % stride if d.grouping == "strides" else 0

    def run(part: range) -> range:
        cells = range(int(d.model.size))[
            max(0, part.start * stride - lead) : part.stop * stride - lead
        ]
        return range(cells.start * d.channels, cells.stop * d.channels)

    def parted(whole: range) -> list[range]:
        return (
            [whole[piece.start : piece.stop] for piece in cover(len(whole), d.lanes)]
            if whole
            else []
        )

    if d.grouping == "neighbours":
        yield from ([vector] for vector in parted(run(steps)))
    elif d.grouping == "phases":
        for cells in map(run, parted(steps)):
            yield [cells[first::stride] for first in range(min(stride, len(cells)))]
    else:
        for first in range(0, len(steps), d.unit):
            runs = (run(range(step, step + 1)) for step in steps[first : first + d.unit])
            yield [v for cells in runs for v in (parted(cells) if stride > d.lanes else [cells])]


def _write(shares: Shares, d: Pattern, line: Line, steps: range, shift: Int) -> None:
    """These steps of the model, which lie `shift` steps further on in the row."""
    axis, groups = d.model, list(_groups(d, steps))
    at = line.at.along(axis, shift * axis.stride)
    while groups:
        count = max(1, d.vectors // len(groups[0]))
        batch, groups = groups[:count], groups[count:]
        vectors = [_Vector(shares, d, at, cells) for group in batch for cells in group]

        def term(entry: Entry, vectors: list[_Vector] = vectors) -> list[State]:
            return [vector.total(entry.along(axis, shift, 0)) for vector in vectors]

        totals = shares.total(line, [len(vector.cells) for vector in vectors], term)
        finished = (shares.finish(t, line, v.counts) for t, v in zip(totals, vectors, strict=True))
        for group in batch:
            _store(shares.arrays["image"] + at.offset, d, group, [next(finished) for _ in group])


class _Vector:
    """Some `cells` of the model, counted with their channels, and the windows that hold them."""

    def __init__(self, shares: Shares, d: Pattern, at: Place, cells: range) -> None:
        self.shares, self.d, self.cells = shares, d, cells
        axis, pixels = d.model, [cell // d.channels for cell in cells]
        places = [
            Place(cell, pixel * axis.index) for cell, pixel in zip(cells, pixels, strict=True)
        ]
        self.receivers = shares.receivers(at, places)
        # Windows that do not exist keep their places, so that the others stay side by side.
        covers = [(covering if axis.adaptive else phase)(axis, pixel) for pixel in pixels]
        lanes = ([map(int, c.nth(n)) for n in range(int(c.number))] for c in covers)
        real = ([(w, t) if 0 <= w < axis.count else None for w, t in lane] for lane in lanes)
        # In a layer, each lane has the window and tap of one entry, or none.
        self.layers = [layer for layer in itertools.zip_longest(*real) if any(layer)]
        self.counts = tuple(max(1, sum(bool(v[i]) for v in self.layers)) for i in range(len(cells)))

    def total(self, at: Entry) -> State:
        reducer, terms = self.shares.reducer, [self._share(at, layer) for layer in self.layers]
        return reducer.reduce(terms) if terms else reducer.unit(self.shares.k, len(self.cells))

    def _share(self, at: Entry, layer: Sequence[tuple[int, int] | None]) -> State:
        shares, axis, channels = self.shares, self.d.model, self.d.channels
        window, tap = next(filter(None, layer))
        first = at.along(axis, window, tap)
        steps = [lane and Entry().along(axis, lane[0] - window, lane[1] - tap) for lane in layer]
        taps = range(-tap, int(axis.kernel) - tap)
        windows = range(-window * channels, (int(axis.count) - window) * channels)

        def read(array: Pointer) -> Value:
            pairs = zip(steps, self.cells, strict=True)
            offsets = [step and int(step.offset) + cell % channels for step, cell in pairs]
            return _read(
                array + first.offset, offsets, taps if self.d.grouping == "strides" else windows
            )

        def weigh(array: Pointer) -> Value:
            offsets = [step and int(step.weight) for step in steps]
            return _read(array + first.weight, offsets, taps if axis.weight == 1 else range(0))

        own = [1 / int(shares.divisor(axis, (lane or (window,))[0])) for lane in layer]
        scales = own[0] if len(set(own)) == 1 else shares.k.constant(own, shares.type)
        state = shares.share(self.receivers, read, shares.scale(at.divisor) * scales, weigh)
        held = list(map(bool, layer))
        return state if all(held) else shares.reducer.only(shares.k.constant(held, BOOL), state)


def _read(array: Pointer, offsets: Sequence[int | None], safe: range) -> Value:
    """One load and a shuffle if that stays within the `safe` offsets. None is any value."""
    low, high = (pick(offset for offset in offsets if offset is not None) for pick in (min, max))
    width = ceil_power(high - low + 1)
    if width == 1:
        return (array + low).load()
    if width > min(len(safe), 2 * len(offsets)):
        return gather(array, [low if offset is None else offset for offset in offsets])
    low = min(low, safe.stop - width)
    return (array + low).load(width).shuffle([o if o is None else o - low for o in offsets])


def _store(row: Pointer, d: Pattern, vectors: Sequence[range], values: Sequence[Value]) -> None:
    """Stores vectors that between them have every cell of a run."""
    first, lanes, count = vectors[0].start, len(vectors[0]), len(vectors)
    pairs = list(zip(vectors, values, strict=True))
    if all(cells.step == 1 and len(cells).bit_count() == 1 for cells in vectors):
        for cells, value in pairs:
            (row + cells.start).store(value)
    elif (
        d.grouping == "phases"
        and count % lanes == 0
        and len(vectors[-1]) == lanes >= LEAST_SIDE
        and lanes.bit_count() == 1
    ):
        height = min(lanes, SHUFFLE_BYTES // values[0].type.size)
        for left, top in itertools.product(range(0, count, lanes), range(0, lanes, height)):
            square = [value.part(top, height) for value in values[left : left + lanes]]
            for step, vector in enumerate(transpose(square), top):
                (row + (first + step * count + left)).store(vector)
    else:
        homes = {cell: (value, lane) for cells, value in pairs for lane, cell in enumerate(cells)}
        for piece in cover(len(homes), d.lanes):
            (row + (first + piece.start)).store(assemble([homes[first + i] for i in piece]))
