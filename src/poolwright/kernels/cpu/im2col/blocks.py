"""Writing a rectangle of the patch matrix, whatever its strides and wherever the borders fall."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power, gather, scatter
from poolwright.codegen.target import Target
from poolwright.codegen.types import U64, Type
from poolwright.codegen.values import Int, Truth, Value, maximum, minimum, select
from poolwright.kernels.cpu.im2col.nest import Loop, Nest, Point, Span
from poolwright.kernels.patches.axis import Windows

_WIDEST_SHUFFLED_STEP = 4
_SCATTERED_LANES = 4
_MOST_UNROLLED = 4  # vectors in a line


@dataclass(frozen=True)
class Blocks:
    """Describes rectangles of `rows` by `line`, which are loops of different axes."""

    axes: tuple[Windows, ...]
    rows: Loop | None
    line: Loop
    lanes: int
    vectors: int  # that cover any line, or 0 for a loop
    flat: bool  # rows follow each other in both the image and the matrix
    type: Type
    fill: int
    byte_swapped: bool

    @classmethod
    def of(
        cls, nest: Nest, rows: Loop | None, target: Target, baked: dict[int, list[str]]
    ) -> "Blocks":
        """Lines run along the innermost loop. `baked` names more numbers to bake in, by axis."""
        problem, line = nest.problem, nest.loops[-1]
        length, axis = nest.turns(line), nest.axes[line.axis]
        shuffled = abs(nest.image_step(line)) <= _WIDEST_SHUFFLED_STEP
        dense = nest.matrix_step(line) == 1
        names = ["image"] * shuffled + ["tap" if line.taps else "patch"] * dense
        axes = nest.windows(baked | {line.axis: names + baked.get(line.axis, [])})
        flat = (
            rows is not None
            and dense
            and nest.image_step(line) == 1
            and nest.image_step(rows) == nest.matrix_step(rows) == length
        )
        plain = Windows.of(axis, "size", "count", "kernel", "stride", "before")
        real = plain.real_taps if line.taps else plain.real_windows
        ends = [real(turn) for turn in (0, nest.turns(line.partner) - 1)]
        shortest = max(min(int(high - low) for low, high in ends), length // 4, 1)  # type: ignore[arg-type]
        if flat and rows is not None:
            shortest *= max(1, nest.turns(rows) // 2)
        widest = target.vector_bytes // problem.itemsize if shuffled and dense else _SCATTERED_LANES
        lanes = min(widest, floor_power(shortest))
        vectors = -(-length // lanes)
        vectors = vectors if vectors <= _MOST_UNROLLED and not flat else 0
        type = Type("u", 8 * problem.itemsize)
        return cls(axes, rows, line, lanes, vectors, flat, type, problem.fill, problem.byte_swapped)


class Writer:
    """The buffers of an im2col kernel, and the offsets of a point in them."""

    def __init__(self, k: CpuKernel, blocks: Blocks) -> None:
        self.k, self.blocks, self.axes = k, blocks, blocks.axes
        self.image, self.matrix = k.buffer(0, blocks.type), k.buffer(1, blocks.type)

    def source(self, point: Point) -> Int:
        return sum(self._cell(i, point) * axis.image for i, axis in enumerate(self.axes))

    def target(self, point: Point) -> Int:
        return sum(turn * self.matrix_step(loop) for loop, turn in point.items())

    def image_step(self, loop: Loop) -> Int:
        axis = self.axes[loop.axis]
        return axis.image * (axis.dilation if loop.taps else axis.stride)

    def matrix_step(self, loop: Loop) -> Int:
        return self.axes[loop.axis].tap if loop.taps else self.axes[loop.axis].patch

    def load(self, source: Int, offsets: Sequence[Int]) -> Value:
        cells = gather(self.image + source, offsets)
        return cells.byte_swapped() if self.blocks.byte_swapped else cells

    def filler(self, lanes: int) -> Value:
        return self.k.constant(self.blocks.fill, self.blocks.type, lanes)

    def inside(self, point: Point, apart_from: Sequence[int]) -> Truth:
        """Whether the point lies in the image along all other axes."""
        result: Truth = True
        for i, axis in enumerate(self.axes):
            if axis.clipped and i not in apart_from:
                holds = self.k.value(self._cell(i, point), U64) < self.k.value(axis.size, U64)
                result = holds if result is True else holds & result
        return result

    def real(self, loop: Loop, point: Point, span: Span) -> Span:
        """The turns of `span` that lie in the image along the loop's own axis."""
        axis = self.axes[loop.axis]
        if not axis.clipped:
            return span
        real = axis.real_taps if loop.taps else axis.real_windows
        return within(span, *real(point.get(loop.partner, 0)))

    def write(self, point: Point, rows: Span, line: Span) -> None:
        """Writes the rectangle; `point` gives the turns of the other loops."""
        b = self.blocks
        own = [b.line] if b.rows is None else [b.rows, b.line]
        point = {loop: turn for loop, turn in point.items() if loop not in own}
        real_rows = rows if b.rows is None else self.real(b.rows, point, rows)
        inside = self.inside(point, [loop.axis for loop in own])
        real_rows = Span(real_rows.start, select(inside, real_rows.stop, real_rows.start))
        real_line = self.real(b.line, point, line)
        self._copy(point, real_rows, real_line)
        if self.axes[b.line.axis].clipped:
            for side in margins(self.k, line, real_line):
                self.fill(point, real_rows, side)
        if any(axis.clipped for i, axis in enumerate(self.axes) if i != b.line.axis):
            for side in margins(self.k, rows, real_rows):
                self.fill(point, side, line)

    def _cell(self, axis: int, point: Point) -> Int:
        return self.axes[axis].cell(point.get(Loop(axis, False), 0), point.get(Loop(axis, True), 0))

    def _copy(self, point: Point, rows: Span, line: Span) -> None:
        b, step = self.blocks, self.image_step(self.blocks.line)
        corner = self._corner(point, rows, line)
        source, row_step = self.source(corner), 0 if b.rows is None else self.image_step(b.rows)
        height, width = rows.stop - rows.start, line.stop - line.start
        if b.flat:
            # One long line. What it brings into the borders is overwritten by their fill.
            width = select(minimum(height, width) > 0, (height - 1) * row_step + width, 0)
            height = 1

        def cells(row: Int, column: Int, lanes: int) -> Value:
            start = source + row * row_step + column * step
            return self.load(start, [lane * step for lane in range(lanes)])

        self._sweep(self.target(corner), height, width, b.lanes, b.vectors, cells)

    def fill(self, point: Point, rows: Span, line: Span) -> None:
        target = self.target(self._corner(point, rows, line))
        height, width = rows.stop - rows.start, line.stop - line.start
        self._sweep(target, height, width, self.blocks.lanes, 0, lambda _, __, n: self.filler(n))

    def _corner(self, point: Point, rows: Span, line: Span) -> Point:
        b = self.blocks
        return {**point, b.line: line.start} | ({} if b.rows is None else {b.rows: rows.start})

    def _sweep(
        self,
        target: Int,
        height: Int,
        width: Int,
        lanes: int,
        vectors: int,
        cells: Callable[[Int, Int, int], Value],
    ) -> None:
        """Stores `cells(row, column, lanes)` over a rectangle. A narrow one goes by columns."""
        k, b = self.k, self.blocks
        step, row_step = self.matrix_step(b.line), 0 if b.rows is None else self.matrix_step(b.rows)

        def store(row: Int, column: Int, lanes: int) -> None:
            start = self.matrix + (target + row * row_step + column * step)
            scatter(start, [lane * step for lane in range(lanes)], cells(row, column, lanes))

        with k.when(width >= lanes), k.loop(0, height) as row:
            last = width - lanes
            store(row, 0, lanes)
            for vector in range(1, vectors):
                store(row, minimum(vector * lanes, last), lanes)
            if not vectors:
                # If the matrix is aligned, so are the stores in this loop.
                with k.loop(lanes - (target + row * row_step & lanes - 1), last, lanes) as column:
                    store(row, column, lanes)
                store(row, last, lanes)
        if lanes > 1:
            with k.when(width < lanes), k.loop(0, width) as column, k.loop(0, height) as row:
                store(row, column, 1)


def within(span: Span, low: Int, high: Int) -> Span:
    """The part of `span` from `low` up to `high`."""
    start = minimum(maximum(low, span.start), span.stop)
    return Span(start, minimum(maximum(high, start), span.stop))


def margins(k: CpuKernel, whole: Span, middle: Span) -> Iterator[Span]:
    """Loops over what is left of `whole` on either side of `middle`, if anything is."""
    first = k.value(middle.start, k.index).equals(whole.start).to(k.index)
    stop = 2 - k.value(middle.stop, k.index).equals(whole.stop).to(k.index)
    with k.loop(first, stop) as side:
        yield Span(
            select(side < 1, whole.start, middle.stop), select(side < 1, middle.start, whole.stop)
        )
