"""Writing a block of the patch matrix, whatever its strides and wherever the borders fall."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power, gather, scatter
from poolwright.codegen.target import Target
from poolwright.codegen.types import U64, Type
from poolwright.codegen.values import Int, Truth, Value, minimum, select
from poolwright.kernels.cpu.im2col.nest import Loop, Nest, Point
from poolwright.kernels.cpu.spans import Span, margins, within
from poolwright.kernels.patches.axis import Windows

_WIDEST_SHUFFLED_STEP = 4
_SCATTERED_LANES = 4
_MOST_UNROLLED = 8  # vectors in a line
_TALL = 16
_GROUP = 4  # vectors in a turn of the loop over a long line


@dataclass(frozen=True)
class Sweep:
    """How a line is covered: by so many `vectors`, or if that is 0 by a loop over `group`s."""

    lanes: int
    vectors: int = 0
    group: int = 1

    @classmethod
    def of(cls, shortest: int, longest: int, widest: int) -> "Sweep":
        lanes = min(widest, floor_power(shortest))
        if (vectors := -(-longest // lanes)) <= _MOST_UNROLLED:
            return cls(lanes, vectors)
        return cls(lanes, 0, _GROUP if shortest >= 4 * _GROUP * lanes else 1)


@dataclass(frozen=True)
class Blocks:
    """Describes blocks of `layers` by `rows` by `line`, which are loops of different axes.

    No layer lies outside the image, so all have their borders in the same places.
    """

    axes: tuple[Windows, ...]
    layers: Loop | None
    rows: Loop | None
    line: Loop
    copy: Sweep
    fill_lanes: int  # for whole lines
    side_lanes: int  # for their ends
    tall: bool  # there are enough rows for the innermost loop
    flat: bool  # rows follow each other in both the image and the matrix
    type: Type
    fill: int
    byte_swapped: bool

    @classmethod
    def of(
        cls,
        nest: Nest,
        target: Target,
        baked: Mapping[int, list[str]],
        rows: Loop | None,
        layers: Loop | None = None,
        whole_lines: bool = False,
    ) -> "Blocks":
        """Lines run along the innermost loop. `baked` names more numbers to bake in, by axis."""
        problem, line = nest.problem, nest.loops[-1]
        length, step = nest.turns(line), nest.image_step(line)
        shuffled, dense = abs(step) <= _WIDEST_SHUFFLED_STEP, nest.matrix_step(line) == 1
        names = ["image"] * shuffled + ["tap" if line.taps else "patch"] * dense
        axes = nest.windows({**baked, line.axis: names + baked.get(line.axis, [])})
        shortest, longest, flat = max(nest.fewest_real(line), length // 4, 1), length, False
        if whole_lines and rows is not None and dense and step == 1:
            flat = nest.image_step(rows) == nest.matrix_step(rows) == length
            if flat:
                shortest += length * max(0, nest.fewest_real(rows) - 1)
                longest *= nest.turns(rows)
        widest = target.vector_bytes // problem.itemsize if dense else _SCATTERED_LANES
        copy = Sweep.of(shortest, longest, widest if shuffled else _SCATTERED_LANES)
        type, fill, swapped = Type("u", 8 * problem.itemsize), problem.fill, problem.byte_swapped
        border = max(1, length - nest.fewest_real(line))
        fills = min(widest, floor_power(length)), min(widest, floor_power(border))
        tall = layers is None or (rows is not None and nest.turns(rows) >= _TALL)
        return cls(axes, layers, rows, line, copy, *fills, tall, flat, type, fill, swapped)


class Block(NamedTuple):
    layers: Span
    rows: Span
    line: Span


class Writer:
    """The buffers of an im2col kernel, and the offsets of a point in them."""

    def __init__(self, k: CpuKernel, blocks: Blocks) -> None:
        self.k, self.blocks, self.axes = k, blocks, blocks.axes
        self.image, self.matrix = k.buffer(0, blocks.type), k.buffer(1, blocks.type)
        self._loops = blocks.layers, blocks.rows, blocks.line

    def source(self, point: Point) -> Int:
        return sum(self._cell(i, point) * axis.image for i, axis in enumerate(self.axes))

    def target(self, point: Point) -> Int:
        return sum(turn * self.matrix_step(loop) for loop, turn in point.items())

    def image_step(self, loop: Loop | None) -> Int:
        if loop is None:
            return 0
        axis = self.axes[loop.axis]
        return axis.image * (axis.dilation if loop.taps else axis.stride)

    def matrix_step(self, loop: Loop | None) -> Int:
        if loop is None:
            return 0
        return self.axes[loop.axis].tap if loop.taps else self.axes[loop.axis].patch

    def load(self, source: Int, offsets: Sequence[Int]) -> Value:
        cells = gather(self.image + source, offsets)
        return cells.byte_swapped() if self.blocks.byte_swapped else cells

    def filler(self, lanes: int) -> Value:
        return self.k.constant(self.blocks.fill, self.blocks.type, lanes)

    def inside(self, point: Point, apart_from: Sequence[Loop | None]) -> Truth:
        """Whether the point lies in the image along all axes but those of these loops."""
        result: Truth = True
        for i, axis in enumerate(self.axes):
            if axis.clipped and not any(loop and loop.axis == i for loop in apart_from):
                holds = self.k.value(self._cell(i, point), U64) < self.k.value(axis.size, U64)
                result = holds if result is True else holds & result
        return result

    def real(self, loop: Loop | None, point: Point, span: Span) -> Span:
        """The turns of `span` that lie in the image along the loop's own axis."""
        if loop is None or not (axis := self.axes[loop.axis]).clipped:
            return span
        real = axis.real_taps if loop.taps else axis.real_windows
        return within(span, *real(point.get(loop.partner, 0)))

    def block(self, spans: Mapping[Loop, Span]) -> Block:
        return Block(*(Span(0, 1) if loop is None else spans[loop] for loop in self._loops))

    def write(self, point: Point, block: Block) -> None:
        """`point` gives the turns of the other loops."""
        b = self.blocks
        rows = self.real(b.rows, point, block.rows).only_if(self.inside(point, self._loops))
        line = self.real(b.line, point, block.line)
        self._copy(point, Block(block.layers, rows, line))
        if self.axes[b.line.axis].clipped:
            for side in margins(self.k, block.line, line):
                self.fill(point, Block(block.layers, rows, side), b.side_lanes)
        if any(axis.clipped for i, axis in enumerate(self.axes) if i != b.line.axis):
            for side in margins(self.k, block.rows, rows):
                self.fill(point, block._replace(rows=side), b.fill_lanes)

    def fill(self, point: Point, block: Block, lanes: int) -> None:
        target, extents = self.target(self._corner(point, block)), [s.length for s in block]
        self._sweep(target, extents, Sweep(lanes), lambda _, n: self.filler(n))

    def _cell(self, axis: int, point: Point) -> Int:
        return self.axes[axis].cell(point.get(Loop(axis, False), 0), point.get(Loop(axis, True), 0))

    def _corner(self, point: Point, block: Block) -> Point:
        each = zip(self._loops, block, strict=True)
        return {**point, **{loop: span.start for loop, span in each if loop is not None}}

    def _copy(self, point: Point, block: Block) -> None:
        corner, steps = self._corner(point, block), [self.image_step(x) for x in self._loops]
        source, (depth, height, width) = self.source(corner), (span.length for span in block)
        if self.blocks.flat:
            # One long line. What it brings into the borders is overwritten by their fill.
            width = select(minimum(height, width) > 0, (height - 1) * steps[1] + width, 0)
            height = 1

        def cells(at: Sequence[Int], lanes: int) -> Value:
            return self.load(source + _dot(at, steps), [lane * steps[2] for lane in range(lanes)])

        self._sweep(self.target(corner), (depth, height, width), self.blocks.copy, cells)

    def _sweep(
        self,
        target: Int,
        extents: Sequence[Int],
        sweep: Sweep,
        cells: Callable[[Sequence[Int], int], Value],
    ) -> None:
        """Stores `cells((layer, row, column), lanes)` over a block; a narrow one by columns."""
        k, lanes, (depth, height, width) = self.k, sweep.lanes, extents
        steps = [self.matrix_step(loop) for loop in self._loops]

        def store(points: Sequence[Sequence[Int]], lanes: int = lanes) -> None:
            # All loads come first, since an in-order core would wait for each at its store.
            for at, vector in [(at, cells(at, lanes)) for at in points]:
                offsets = [lane * steps[2] for lane in range(lanes)]
                scatter(self.matrix + (target + _dot(at, steps)), offsets, vector)

        def by_columns(group: int) -> None:
            tall = self.blocks.tall
            with k.loop(0, width) as column, k.loop(0, depth if tall else height) as outer:
                for inner in _grouped(k, 0, height if tall else depth, 1, group):
                    store([(outer, i, column) if tall else (i, outer, column) for i in inner], 1)

        if lanes == 1:
            by_columns(_GROUP)
            return
        with k.when(width >= lanes), k.loop(0, depth) as layer, k.loop(0, height) as row:
            later = [minimum(i * lanes, width - lanes) for i in range(1, sweep.vectors)]
            store([(layer, row, column) for column in (0, *later)])
            if not sweep.vectors:
                # If the matrix is aligned, so are the stores in these loops.
                first = lanes - (target + _dot((layer, row, 0), steps) & lanes - 1)
                for columns in _grouped(k, first, width - lanes, lanes, sweep.group):
                    store([(layer, row, column) for column in columns])
                store([(layer, row, width - lanes)])
        with k.when(width < lanes):
            by_columns(1)


def _grouped(k: CpuKernel, start: Int, stop: Int, step: int, group: int) -> Iterator[list[Int]]:
    """Loops over a range, `group` steps at a time while that many are left."""
    if group > 1:
        middle = start + (select(stop > start, stop - start, 0) & -step * group)
        with k.loop(start, middle, step * group) as first:
            yield [first + i * step for i in range(group)]
        start = middle
    with k.loop(start, stop, step) as position:
        yield [position]


def _dot(turns: Sequence[Int], steps: Sequence[Int]) -> Int:
    return sum(turn * step for turn, step in zip(turns, steps, strict=True))
