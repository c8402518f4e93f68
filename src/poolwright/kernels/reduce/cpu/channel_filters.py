"""Weighted sums with a filter for each channel, in tiles whose windows share their loads.

A vector's lanes are channels. Where planes lie apart and have long rows, they are a row's windows.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from poolwright.codegen.copies import Extent, copy, spans
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic, Givens
from poolwright.codegen.lanes import floor_power, gather, scatter
from poolwright.codegen.products import accumulated
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32, I16, I32, Type, storage
from poolwright.codegen.units import offsets, pieces, stage, units
from poolwright.codegen.values import Int, Pointer, Value, concatenate, dot, times
from poolwright.core.strides import dense_strides
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import boxes
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.epilogue import Numbers, PerChannel
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.operands import Operand, Workspace, array_bytes, opened

HANDLES = {"borders", "filters"}


_EXACT_TAPS = 2**24 // 255**2  # products of codes whose sum float32 holds


@dataclass(frozen=True)
class Filters:
    numbers: Numbers
    givens: Givens
    operands: tuple[Operand, ...]
    tables: tuple[tuple[str, Any], ...]
    sides: tuple[boxes.Side, ...]
    channel: Axis[Int]
    blocks: Int
    block: int  # channels in a box; 1 if the lanes are windows
    last_block: int
    sums: Type
    lanes: int
    vectors: int  # in a tile
    height: int  # of a tile, in windows that share their loads
    shared_taps: int
    flat: int  # see `boxes.flat_sides`; 0 if results are stored from the registers
    scratch: tuple[tuple[Type, Int], ...]


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return "the windows are too large" if problem.taps > tuning.FILTER_TAPS else None


def cost(problem: ReduceProblem, target: Target) -> float:
    lanes = target.vector_bytes // 4
    return (problem.outputs * problem.taps * PRICES.operation + problem.cells * PRICES.load) / lanes


def plan(problem: ReduceProblem, target: Target) -> Program:
    numbers = problem.reduction.layer
    assert numbers is not None
    channel = next((axis for axis in problem.axes if axis.index), UNIT)
    axes = [axis for axis in problem.axes if not axis.index]
    axes = [UNIT, UNIT][len(axes) :] + axes
    cells, weights, sums = _types(numbers, problem, target)
    lanes = target.vector_bytes // weights.size
    block = _block(channel.size, axes[-1], problem.taps, lanes, cells, target)
    blocks, last_block = channel.size // block, block + channel.size % block
    rooms = tuning.near_bytes(target, 0.75), tuning.box_bytes(target)
    near, far = (_parts(axes, room // (last_block * cells.size), blocks) for room in rooms)
    parts = near if _staging(axes, near) < tuning.FAR_BOX * _staging(axes, far) else far
    sides, staged = boxes.sides(axes, parts, [axis.kernel for axis in axes], last_block)
    fewest = [axis.count // part for axis, part in zip(axes, parts, strict=True)]
    along, across = (-2, fewest[-1]) if block == 1 else (-1, block)
    lanes = min(lanes, floor_power(across))
    each = sums.size // weights.size
    height, vectors, taps = _tile(fewest[along], across // lanes, axes[along].kernel, each, target)
    windows = math.prod(-(-axis.count // part) for axis, part in zip(axes, parts, strict=True))
    unstages = block > 1 and channel.result != 1
    scratch = (
        (cells, staged),
        (weights, problem.taps * last_block),
        (sums, last_block),
        (storage(numbers.epilogue.result), windows * last_block * unstages),
    )
    givens = Givens()
    description = Filters(
        numbers=numbers.deferred(givens),
        givens=givens,
        operands=problem.operands,
        tables=problem.tables,
        sides=sides,
        channel=boxes.loosened(channel),
        blocks=Dynamic(blocks),
        block=block,
        last_block=last_block,
        sums=sums,
        lanes=lanes,
        vectors=vectors,
        height=height,
        shared_taps=taps,
        flat=boxes.flat_sides(axes, parts) * unstages,
        scratch=tuple((type, Dynamic(size)) for type, size in scratch),
    )
    work = problem.source_bytes + problem.outputs * (problem.taps + 8) * tuning.PRODUCT_BYTES / 8
    room = sum(int(array_bytes(*array)) for array in scratch)
    only = stage(emit, description, target, blocks * math.prod(parts), work, room)
    kind = "windows" if block == 1 else "channels"
    text = f"tiles of {height} windows by {vectors * lanes} {kind}; boxes of {windows} windows"
    return Program((boxes.bounded(only),), explanation=text)


def _types(numbers: Numbers, problem: ReduceProblem, target: Target) -> tuple[Type, Type, Type]:
    """Of the staged cells and weights, and of the sums. On x86, floats multiply codes fastest."""
    if numbers.zero_point is None:
        return numbers.sums, numbers.sums, numbers.sums
    if not target.is_x86 or problem.taps > _EXACT_TAPS:
        return I16, I16, I32
    return F32 if problem.overlap > tuning.FEW_TAPS else storage(numbers.source), F32, F32


def _block(
    channels: int, row: Axis[int], taps: int, lanes: int, cells: Type, target: Target
) -> int:
    """1 for planes. Else whole vectors that divide the channels, or that leave few over."""
    is_long = row.count >= tuning.FILTER_ROW * lanes and row.source == row.result == 1
    if is_long or channels < min(lanes // 2, row.count):
        return 1
    fitting = tuning.box_bytes(target) // taps
    widest = tuning.FILTER_VECTORS * target.vector_bytes if target.is_x86 else tuning.CACHE_LINE
    most = max(1, min(widest, fitting) // (lanes * cells.size))
    if channels <= most * lanes:
        return channels
    return min(range(most * lanes, most // 2 * lanes, -lanes), key=lambda size: channels % size)


def _tile(windows: int, vectors: int, kernel: int, each: int, target: Target) -> tuple[int, ...]:
    """The windows, the vectors and the taps that registers hold; a vector of sums takes `each`."""
    registers, chains = (
        target.registers + 1 - 2 * each - (target.isa == "sse2"),
        tuning.PRODUCT_CHAINS,
    )
    taps = -(-kernel // -(-kernel // (registers - chains)))
    heights = range(min(windows, (registers - taps) // each, tuning.MOST_ROWS), 0, -1)
    height = min(
        heights, key=lambda n: -(-windows // n) * (max(n * each, chains) + 2 * n + taps / 4)
    )
    vectors = min(vectors, chains // (each * height), registers // (each * height + taps))
    return height, floor_power(max(1, vectors)), taps


def _places(axes: Sequence[Axis[int]], parts: Sequence[int]) -> int:
    each = zip(axes, parts, strict=True)
    return math.prod(boxes.staged_cells(a, -(-a.count // n), a.kernel) for a, n in each)


def _staging(axes: Sequence[Axis[int]], parts: Sequence[int]) -> float:
    """The work of staging all the boxes. Starting a row is worth several places."""
    return _places(axes, parts) * math.prod(parts) * (1 + 16 * parts[-1] / axes[-1].size)


def _parts(axes: Sequence[Axis[int]], room: int, blocks: int) -> list[int]:
    """Parts the axes until a box has `room` for its places, and two threads have equal shares."""
    parts = [1] * len(axes)

    while _places(axes, parts) > (
        min(room, 256) if blocks * math.prod(parts) in (1, 3, 5) else room
    ):
        finer = [
            [*parts[:i], min(axis.count, parts[i] + 1 + parts[i] // 4), *parts[i + 1 :]]
            for i, axis in enumerate(axes)
            if parts[i] < axis.count
        ]
        if not finer:
            break
        parts = min(finer, key=partial(_staging, axes))
    return parts


def emit(k: CpuKernel, d: Filters) -> None:
    counts = [side.parts for side in d.sides]
    by_planes = d.block == 1 or d.flat
    for unit in units(k, [d.blocks, *counts] if by_planes else [*counts, d.blocks]):
        block = unit.pop(0 if by_planes else -1)
        windows = [side.windows(part) for side, part in zip(d.sides, unit, strict=True)]
        for channels in sorted({d.block, d.last_block}):
            is_last = k.value(block + 1, k.index).equals(d.blocks)
            with k.when(d.block == d.last_block or is_last ^ int(channels == d.block)):
                _Box(k, d, windows, block * d.block, channels).run()


class _Box:
    def __init__(
        self, k: CpuKernel, d: Filters, windows: Sequence[Span], first: Int, channels: int
    ) -> None:
        self.k, self.d, self.windows, self.first, self.channels = k, d, windows, first, channels
        self.arrays = opened(k, d.operands) | dict(d.tables)
        room = Workspace(k.scratch)
        self.cells, self.weights, self.starts, self.staged = (
            room.array(*array) for array in d.scratch
        )
        self.kernels = [int(side.axis.kernel) for side in d.sides]
        self.tap_steps = dense_strides(self.kernels, channels)
        self.along = len(d.sides) - 1 - (d.block == 1)  # the axis on which windows share loads
        # A float32 holds a sum of codes exactly, but not with any bias.
        self.starts_from_bias = d.sums == d.numbers.sums

    def run(self) -> None:
        k, d, numbers, type = self.k, self.d, self.d.numbers, self.cells.type
        zero, convert = numbers.zero_point or 0, partial(numbers.number, type=type)
        boxes.Staging(
            d.sides,
            self.windows,
            [(0, kernel) for kernel in self.kernels],
            Extent(self.channels, d.channel.source, 1),
            convert,
            boxes.Padding(k.value(zero, type), convert(numbers.padding(k))),
        ).run(self.arrays["cells"] + self.first * d.channel.source, self.cells)
        self._stage_weights()
        if zero:
            self._cancel(zero)

        results = self.arrays["results"] + boxes.corner(d.sides, self.windows)
        results += self.first * d.channel.result
        steps = [side.axis.result for side in d.sides]
        if d.flat:
            lengths = [span.length for span in self.windows]
            steps = [math.prod(lengths[i + 1 :]) * self.channels for i in range(len(lengths))]
        self._windows(self.cells, self.staged if d.flat else results, steps, 0)
        if d.flat:
            channels = Extent(self.channels, 1, d.channel.result)
            boxes.unstage(self.staged, results, d.sides, self.windows, d.flat, channels)

    def _stage_weights(self) -> None:
        k, d, strides = self.k, self.d, [side.axis.weight for side in self.d.sides]
        taps = Extent(self.kernels[-1], strides[-1], self.channels)
        each = 1 if d.numbers.weight_zero_point is None else self.channels
        for start, staged in offsets(k, self.kernels[:-1], strides, self.tap_steps):
            with k.loop(0, self.channels, each) as i:
                source = self.arrays["weights"] + (start + (self.first + i) * d.channel.area)
                convert = partial(
                    self._per_channel(self.first + i, [0]).weights, type=self.weights.type
                )
                copy(
                    source,
                    self.weights + (staged + i),
                    taps,
                    Extent(each, d.channel.area, 1),
                    convert,
                )

    def _cancel(self, zero_point: int) -> None:
        """Sums start from what takes the cells' zero point out of them."""
        k, type = self.k, self.d.sums
        for first, width in spans(k, self.channels, self.channels, self.d.lanes):
            total = k.variable(k.constant(0, type, width))
            with k.loop(0, math.prod(self.kernels)) as tap:
                weights = (self.weights + (tap * self.channels + first)).load(width)
                total.set(total.get() + weights.to(type))
            (self.starts + first).store(total.get() * -k.scalar(zero_point, type))

    def _per_channel(self, channel: Int, lanes: Sequence[int]) -> PerChannel:
        return PerChannel(self.d.numbers, self.arrays, channel, lanes)

    def _windows(self, cells: Pointer, results: Pointer, steps: Sequence[Int], level: int) -> None:
        k, d, side, count = self.k, self.d, self.d.sides[level], self.windows[level].length
        if level < self.along:
            with k.loop(0, count) as i:
                self._windows(cells + i * side.window, results + i * steps[level], steps, level + 1)
            return
        width, in_planes = d.lanes * d.vectors, d.block == 1
        across = self.windows[-1].length if in_planes else self.channels
        step, result_step = (d.sides[-1].window, steps[-1]) if in_planes else (1, 1)
        for window in boxes.blocks(k, count, d.height):
            for lane in boxes.blocks(k, across, width):
                own = 0 if in_planes else lane
                sums = self._tile(cells + (window * side.window + lane * step), step, own)
                start = results + (window * steps[level] + lane * result_step)
                lanes = [times(i, result_step) for i in range(width)]
                for i, finished in enumerate(self._finished(sums, self.first + own)):
                    scatter(start + i * steps[level], lanes, finished)

    def _tile(self, cells: Pointer, step: Int, channel: Int) -> list[Value]:
        """The sums of each window along the tile. `step` lies between the cells of its lanes."""
        k, d, side = self.k, self.d, self.d.sides[self.along]
        width, axis = d.lanes * d.vectors, side.axis
        lanes = 1 if d.block == 1 else width
        begin = (self.starts + channel).load(lanes) if d.numbers.zero_point else 0
        if self.starts_from_bias:
            bias = self._per_channel(self.first + channel, range(lanes)).bias(d.sums)
            begin = begin + bias if d.numbers.zero_point else bias
        sums = [k.variable(k.value(begin, d.sums, width)) for _ in range(d.height)]
        others = [1 if i == self.along else kernel for i, kernel in enumerate(self.kernels)]
        for offset, packed in self._lines(others):
            for first, taps in pieces(k, self.kernels[self.along], d.shared_taps):
                start, pitch = cells + (offset + first * side.tap), self.tap_steps[self.along]
                filters = self.weights + (channel + packed + first * pitch)
                weights = [(filters + t * pitch).load(lanes).spread(width) for t in range(taps)]
                users: dict[tuple[int, int], list[tuple[int, int]]] = {}
                for window in range(d.height):
                    for tap in range(taps):
                        cell = window * axis.stride + tap * axis.dilation
                        place = (tap, window) if side.by_tap else (0, cell)
                        users.setdefault(place, []).append((window, tap))
                for (line, cell), pairs in sorted(users.items()):
                    at = start + (times(line, side.tap) + times(cell, side.cell))
                    loaded = gather(at, [times(lane, step) for lane in range(width)]).to(
                        filters.type
                    )
                    for window, tap in pairs:
                        sums[window].set(accumulated(sums[window].get(), loaded, weights[tap]))
        return [total.get() for total in sums]

    def _lines(self, taps: Sequence[int]) -> Iterator[Sequence[Int]]:
        """Where each of these taps has its cells and weights. NEON has the registers to unroll."""
        strides = [side.tap for side in self.d.sides], self.tap_steps
        if self.k.target.is_x86 or math.prod(self.kernels) > tuning.FEW_TAPS:
            return offsets(self.k, taps, *strides)
        return (
            [dot(tap, each) for each in strides] for tap in itertools.product(*map(range, taps))
        )

    def _finished(self, sums: Sequence[Value], channel: Int) -> Iterator[Value]:
        """Narrow results pack best several vectors at a time."""
        d, width = self.d, sums[0].lanes
        together = max(1, d.sums.size // d.numbers.epilogue.result.itemsize // d.vectors)
        while sums:
            count = floor_power(min(together, len(sums)))
            lanes = [0] if d.block == 1 else [*range(width)] * count
            own, joined = self._per_channel(channel, lanes), concatenate(sums[:count])
            if self.starts_from_bias:
                cells = d.numbers.epilogue.cells(joined, own.factor)
            else:
                cells = own.finish(joined)
            yield from (cells.part(i * width, width) for i in range(count))
            sums = sums[count:]
