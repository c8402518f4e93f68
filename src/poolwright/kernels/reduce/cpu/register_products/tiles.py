"""The loops of the product: slices, panels, tiles, and the steps within a tile."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from poolwright.codegen.builder import Variable
from poolwright.codegen.copies import Extent
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Givens
from poolwright.codegen.products import Product, accumulated
from poolwright.codegen.types import I32, Type, storage
from poolwright.codegen.units import offsets, pieces, units
from poolwright.codegen.values import Int, Pointer, Value, concatenate, dot, minimum, select
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import boxes
from poolwright.kernels.reduce.cpu.register_products.panels import Packer, widen
from poolwright.kernels.reduce.cpu.register_products.shape import Tiling, weight_centre
from poolwright.kernels.statistics.epilogue import Numbers, PerChannel
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.operands import Operand, Workspace, opened

Slice = Sequence[tuple[Int, int]]  # for each axis and the channels: the first tap, and how many


@dataclass(frozen=True)
class Offsets:
    """From a box's first window to the others: evenly spaced, or listed."""

    step: int
    table: Any = None

    def of(self, window: Int) -> Int:
        if self.table is None:
            return window * self.step
        table: Pointer = self.table
        return (table + window).load().to(table.k.index)


@dataclass(frozen=True)
class Products:
    tiling: Tiling
    numbers: Numbers
    givens: Givens
    zero: int  # see `zero_cell`
    operands: tuple[Operand, ...]
    constants: tuple[tuple[str, Any], ...]
    sides: tuple[boxes.Side, ...]
    stages: bool
    channels: int  # of a group
    channel_stride: Int
    groups: int
    groups_together: int
    filters: int  # of a group
    filter_stride: Int
    block: int  # filters in a unit of work
    heights: tuple[tuple[int, int], ...]  # of a tile, for each width of a panel
    cells: Offsets
    results: Offsets | None  # None if they go through scratch
    flat: int
    prefetches: bool
    packer: Packer | None
    widens: bool  # constant bytes, into scratch and not at each load
    scratch: tuple[tuple[Type, Int], ...]


def zero_cell(numbers: Numbers, product: Product) -> int:
    """What stands for zero among the cells that are multiplied. Bytes cannot be centred."""
    shift = _shift(numbers, product)
    return 0 if shift is None else (numbers.zero_point or 0) + shift


def _shift(numbers: Numbers, product: Product) -> int | None:
    """From codes to the bytes that are multiplied, if those are bytes."""
    if numbers.zero_point is None or product.cells.bits > 8:
        return None
    return int(product.cells.lowest - storage(numbers.source).lowest)


def _folded(sums: Value, fold: int) -> Value:
    """Adds up each so many neighbouring lanes."""
    for _ in range(fold.bit_length() - 1):
        sums = sums.shuffle(range(0, sums.lanes, 2)) + sums.shuffle(range(1, sums.lanes, 2))
    return sums


def emit(k: CpuKernel, d: Products) -> None:
    blocks, together = -(-d.filters // d.block), d.groups_together
    counts = [*(side.parts for side in d.sides), d.groups // together, blocks]
    for *parts, groups, block in units(k, counts):
        windows = [side.windows(part) for side, part in zip(d.sides, parts, strict=True)]
        with k.loop(0, together) as group:
            _Unit(k, d, windows, groups * together + group).run(block * d.block)


class _Panel(NamedTuple):
    first: Int  # filter of the group
    filters: int
    weights: Pointer
    strides: tuple[int, ...]  # of a filter's taps
    starts: list[Value]
    partial: Pointer  # the sums of earlier slices
    stored: Pointer | None = None  # the weights among the constants
    pitch: int = 0  # from a filter to the next, if they are not packed


class _Unit:
    """A box of windows, in one group."""

    def __init__(self, k: CpuKernel, d: Products, windows: Sequence[Span], group: Int) -> None:
        self.k, self.d, self.t, self.windows, self.group = k, d, d.tiling, windows, group
        self.arrays = opened(k, d.operands) | dict(d.constants)
        room = Workspace(k.scratch)
        self.box, self.panel, self.rows, self.sums, self.staged, self.masses = (
            room.array(*array) for array in d.scratch
        )
        self.count = math.prod(span.length for span in windows)
        self.sizes = self.t.sizes
        self.centre = weight_centre(d.numbers, self.t.product)
        self.is_centred = self.centre == d.numbers.weight_zero_point
        self.is_sliced = self.t.slice != self.sizes
        self.results = self.arrays["results"] + boxes.corner(d.sides, windows)

    def run(self, start: Int) -> None:
        k, d, t = self.k, self.d, self.t
        whole, stop = d.filters - d.filters % t.width, start + d.block
        for taps in self._slices():
            cells = self._cells(taps)
            if not self.is_centred:
                self._weigh(cells, taps)
            with k.loop(start, minimum(stop, whole), t.width) as first:
                self._tiles(cells, taps, self._panel(first, t.width, taps, first - start))
            if whole < d.filters:
                with k.when(stop > whole):
                    panel = self._panel(whole, d.filters - whole, taps, whole - start)
                    self._tiles(cells, taps, panel)

    def _slices(self, *outer: tuple[Int, int]) -> Iterator[Slice]:
        if (level := len(outer)) == len(self.sizes):
            yield outer
            return
        for taps in pieces(self.k, self.sizes[level], self.t.slice[level]):
            yield from self._slices(*outer, taps)

    def _cells(self, taps: Slice) -> Pointer:
        """Where the box's first window has the first cell of a slice."""
        k, d, (channel, channels) = self.k, self.d, taps[-1]
        source = self.arrays["cells"] + (self.group * d.channels + channel) * d.channel_stride
        if not d.stages:
            each = zip(d.sides, self.windows, taps, strict=False)
            return source + sum(s.axis.start(w.start, t) * s.cell for s, w, (t, _) in each)
        zero, type = d.zero, self.box.type
        shift = _shift(d.numbers, self.t.product)
        offset = -k.scalar(d.numbers.zero_point or 0, type) if shift is None else shift

        def convert(cells: Value) -> Value:
            return d.numbers.number(cells, type) + offset

        boxes.Staging(
            d.sides,
            self.windows,
            taps[:-1],
            Extent(channels, d.channel_stride, 1),
            convert,
            boxes.Padding(k.value(zero, type), convert(d.numbers.padding(k))),
        ).run(source, self.box)
        return self.box

    def _weigh(self, cells: Pointer, taps: Slice) -> None:
        """Sums each window's cells, less their zero point, for all the panels to use."""
        k, d, t, sizes = self.k, self.d, self.t, tuple(size for _, size in taps)
        product, run = t.product, math.prod(sizes[-1 - t.joined :])
        lanes, zero = t.lanes * product.pack, k.scalar(d.zero, I32)
        ones = k.constant(1, product.weights, lanes)
        with k.loop(0, self.count) as window:
            start, total = cells + d.cells.of(window), k.variable(k.constant(0, I32, t.lanes))
            for (offset,) in offsets(k, t.runs(sizes), [side.tap for side in d.sides]):
                for first, some in pieces(k, run, tuning.TURN_VECTORS * lanes):
                    for i in range(0, some, lanes):
                        loaded = (start + (offset + first) + i).load(min(lanes, some - i))
                        if loaded.lanes < lanes:
                            picks = [min(lane, loaded.lanes) for lane in range(lanes)]
                            loaded = loaded.shuffle(picks, k.constant(0, cells.type, loaded.lanes))
                        total.set(accumulated(total.get(), loaded, ones))
            (self.masses + window).store(_folded(total.get(), t.lanes) - zero * math.prod(sizes))

    def _panel(self, first: Int, filters: int, taps: Slice, in_block: Int) -> _Panel:
        k, d, t = self.k, self.d, self.t
        channel, width = self.group * d.filters + first, t.padded(filters)
        firsts, sizes = zip(*taps, strict=True)
        begins = dot(firsts, t.strides(t.sizes))
        starts = self._channels(first, filters).bias(t.product.sums)
        if self.is_sliced:
            starts = select(k.value(begins, k.index) > 0, 0, starts)
        lanes = [i // t.fold if i % t.fold == 0 else filters for i in range(width * t.fold)]
        starts = starts.shuffle(
            [min(lane, filters) for lane in lanes], k.constant(0, starts.type, filters)
        )
        vectors = [starts.part(i, t.lanes) for i in range(0, width * t.fold, t.lanes)]
        partial = self.sums + in_block
        if d.packer is None:
            before = (self.group * t.padded(d.filters) + first) * t.depth + begins * width
            stored = self.arrays["weights"] + before
            if not d.widens:
                return _Panel(first, filters, stored, t.strides(t.sizes), vectors, partial, stored)
            widen(t, sizes, filters, stored, self.panel)
            return _Panel(first, filters, self.panel, t.strides(sizes), vectors, partial, stored)
        pitch = d.packer.filter_stride
        weights = self.arrays["weights"] + (channel * pitch + dot(firsts, d.packer.strides))

        def centred(own: Int, loaded: Value) -> Value:
            numbers = replace(d.numbers, weight_zero_point=self.centre)
            return replace(self._channels(first + own, 1), numbers=numbers).weights(
                loaded, self.panel.type
            )

        if t.fold == t.lanes and pitch and not d.packer.needs_rows(sizes):
            panel = _Panel(first, filters, weights, d.packer.strides, vectors, partial, None, pitch)
        else:
            if d.prefetches:
                d.packer.fetch(k, weights, filters, sizes)
            d.packer.pack(weights, centred, filters, sizes, self.rows, self.panel)
            panel = _Panel(first, filters, self.panel, t.strides(sizes), vectors, partial)
        if d.zero:
            zeros = k.value(d.zero, t.product.cells, t.lanes * t.product.pack)
            sums = [k.variable(k.constant(0, v.type, t.lanes)) for v in vectors]
            for (start,) in offsets(k, t.runs(sizes), panel.strides):
                with k.loop(0, t.run(sizes)) as step:
                    self._step([sums], [zeros], panel, start + step * t.step)
            vectors = [vector - added.get() for vector, added in zip(vectors, sums, strict=True)]
        return panel._replace(starts=vectors)

    def _channels(self, first: Int, count: int) -> PerChannel:
        channel = self.group * self.d.filters + first
        return PerChannel(self.d.numbers, self.arrays, channel, range(count))

    def _tiles(self, cells: Pointer, taps: Slice, panel: _Panel) -> None:
        k, d, t = self.k, self.d, self.t
        height, channel = dict(d.heights)[panel.filters], self.group * d.filters + panel.first
        each = list(zip(taps, self.sizes, strict=True))
        ends = math.prod(
            [
                k.value(tap + some, k.index).equals(size).to(k.index)
                for (tap, some), size in each
                if some < size
            ]
        )
        is_last = not self.is_sliced or ends > 0
        own = self._channels(panel.first, panel.filters)
        results = self.results + channel * d.filter_stride
        with k.loop(0, self.count, height) as place:
            window = minimum(place, self.count - height)
            if d.results is not None:
                for i in range(height):
                    k.prefetch(results + d.results.of(window + i))
            starts = [cells + d.cells.of(window + i) for i in range(height)]
            sums = self._tile(starts, taps, panel, place // height)
            if not self.is_centred:
                rest = own.zero_points() - (self.centre or 0)
                sums = [s - rest * (self.masses + window + i).load() for i, s in enumerate(sums)]
            if self.is_sliced:
                sums = self._with_earlier(sums, taps, panel.partial + place * t.padded(d.block))
            with k.when(is_last):
                for i, finished in enumerate(self._finished(sums, own)):
                    if d.results is None:
                        end = self.staged + (window + i) * panel.filters
                    else:
                        end = results + d.results.of(window + i)
                    end.cast(finished.type).store(finished)
        if d.results is None:
            with k.when(is_last):
                channels = Extent(panel.filters, 1, d.filter_stride)
                boxes.unstage(self.staged, results, d.sides, self.windows, d.flat, channels)

    def _finished(self, sums: list[Value], own: PerChannel) -> Iterator[Value]:
        """Codes of few filters pack best several windows at a time."""
        epilogue, width = self.d.numbers.epilogue, sums[0].lanes
        together = self.t.fold if epilogue.rows and self.t.product.mixes else 1
        for first in range(0, len(sums), together):
            some = sums[first : first + together]
            lanes = replace(own, lanes=[*own.lanes] * len(some))
            cells = epilogue.cells(concatenate(some), lanes.factor)
            if together > 1 and width == 4:  # NEON has no vector of four bytes
                cells = cells.bitcast(I32)
            each = cells.lanes // len(some)
            yield from (cells.part(i * each, each) for i in range(len(some)))

    def _with_earlier(self, sums: list[Value], taps: Slice, partial: Pointer) -> list[Value]:
        k, t = self.k, self.t
        is_first = k.value(sum(tap for tap, _ in taps), k.index).equals(0)
        totals = []
        for i, own in enumerate(sums):
            place = partial + i * t.padded(self.d.block)
            totals.append(own + select(is_first, 0, place.load(own.lanes)))
            place.store(totals[-1])
        return totals

    def _tile(
        self, windows: Sequence[Pointer], taps: Slice, panel: _Panel, number: Int
    ) -> list[Value]:
        """The sums of each window, in a lane for each filter."""
        k, t, sizes = self.k, self.t, tuple(size for _, size in taps)
        sums = [[k.variable(start) for start in panel.starts] for _ in windows]
        run, width = t.run(sizes), t.padded(panel.filters)
        turns = [n for n in tuning.PRODUCT_TURNS if run % n == 0] or tuning.PRODUCT_TURNS
        # Out of a whole sum that is unrolled, LLVM would hoist the weights, and then spill them.
        most = tuning.FEW_TAPS if k.target.is_x86 else tuning.FEW_TAPS - 2
        turn = 2 if t.product.pack == 2 else turns[0] if run > most else run
        turn = 1 if t.product.mixes else turn  # whose products need the spare registers
        in_box = [side.tap for side in self.d.sides]
        strides = in_box, panel.strides, t.strides(t.sizes)
        for offset, packed, stored in offsets(k, t.runs(sizes), *strides):
            for first, steps in pieces(k, run, turn):
                tap = packed + first * t.step
                if self.d.prefetches and panel.stored:  # tiles share out the next panel
                    here = panel.stored + (stored + first * t.step) * width
                    k.prefetch(here + (t.depth + number % turn * t.step) * width)
                starts = [window + (offset + first * t.step) for window in windows]
                for step, cells in enumerate(self._spread(starts, steps)):
                    self._step(sums, cells, panel, tap, step)
        totals = (concatenate([variable.get() for variable in row]) for row in sums)
        return [_folded(total, t.fold).part(0, panel.filters) for total in totals]

    def _spread(self, starts: Sequence[Pointer], steps: int) -> Iterator[Iterator[Value]]:
        """For each step, the cells of each window in every lane. NEON multiplies by any lane of a
        register, so it loads several steps at once."""
        t, type = self.t, self.t.product.cells
        bits = min(t.step * type.bits, 64)
        item = type if t.step == 1 else Type("i", bits)
        items, lanes = t.step * type.bits // bits, t.lanes * t.product.pack * type.bits // bits
        at_once = 1 if self.k.target.is_x86 else lanes // items
        for first in range(0, steps, at_once):
            count = min(at_once, steps - first)
            loads = ((start.cast(item) + first * items).load(count * items) for start in starts)
            loaded = loads if count == 1 else list(loads)
            for step in range(count):
                picks = [step * items + lane % items for lane in range(lanes)]
                yield (cells.shuffle(picks).bitcast(type) for cells in loaded)

    def _step(
        self,
        sums: Sequence[Sequence[Variable]],
        cells: Any,
        panel: _Panel,
        tap: Int,
        later: int = 0,
    ) -> None:
        """That which is so many steps `later` than the one at this tap of each filter."""
        t, count = self.t, len(sums[0])
        lanes, width = t.lanes * t.product.pack, 1 if panel.pitch else t.padded(panel.filters)
        weights = panel.weights + tap * width + later * t.step * width
        if panel.pitch:
            vectors = [(weights + i * panel.pitch).load(lanes) for i in range(count)]
        else:
            loaded = weights.load(lanes * count).to(t.product.weights)
            vectors = [loaded.part(i * lanes, lanes) for i in range(count)]
        for row, spread in zip(sums, cells, strict=True):
            for total, vector in zip(row, vectors, strict=True):
                total.set(accumulated(total.get(), spread, vector))
