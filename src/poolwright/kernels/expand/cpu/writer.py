"""Writing a box of the patch matrix, whatever its strides and wherever the borders fall."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power, gather, scatter
from poolwright.codegen.target import Target
from poolwright.codegen.types import U64
from poolwright.codegen.values import Int, Pointer, Truth, Value, dot, minimum, select
from poolwright.kernels import tuning
from poolwright.kernels.expand.borders import Found, Outside
from poolwright.kernels.expand.cpu.nest import Loop, Nest, Point, image_step, matrix_step
from poolwright.kernels.expand.problem import Listed
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span, margins, within
from poolwright.kernels.windows.operands import Operand, opened


@dataclass(frozen=True)
class Sweep:
    """How a line is covered: by so many `vectors`, or if that is 0 by a loop over `group`s."""

    lanes: int
    vectors: int = 0
    group: int = 1

    @classmethod
    def of(cls, shortest: int, longest: int, widest: int, unrolls: bool) -> "Sweep":
        lanes = min(widest, floor_power(shortest))
        if (vectors := -(-longest // lanes)) <= tuning.LIVE_VECTORS and unrolls:
            return cls(lanes, vectors)
        return cls(
            lanes, 0, tuning.TURN_VECTORS if shortest >= 4 * tuning.TURN_VECTORS * lanes else 1
        )


@dataclass(frozen=True)
class Boxes:
    """Describes boxes of `layers` by `rows` by `line`, which are loops of different axes.

    No layer lies outside the image, so all have their borders in the same places.
    """

    axes: tuple[Axis[Int], ...]
    layers: Loop | None
    rows: Loop | None
    line: Loop
    copy: Sweep
    fill_lanes: int  # for whole lines
    border_lanes: int  # for the real cells of a line that a border repeats
    side_lanes: int  # for their ends
    tall: bool  # there are enough rows for the innermost loop
    flat: bool  # rows follow each other in both the image and the matrix
    operands: tuple[Operand, ...]
    outside: Outside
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
    ) -> "Boxes":
        """Lines run along the innermost loop. `baked` names more numbers to bake in, by axis."""
        problem, line = nest.problem, nest.loops[-1]
        length, step = nest.turns(line), nest.image_step(line)
        shuffled, dense = abs(step) <= tuning.NEAR, nest.matrix_step(line) == 1
        names = ["source"] * shuffled + ["tap" if line.taps else "result"] * dense
        axes = nest.windows({**baked, line.axis: names + baked.get(line.axis, [])})
        shortest, longest, flat = max(nest.fewest_real(line), length // 4, 1), length, False
        if whole_lines and rows is not None and dense and step == 1:
            flat = nest.image_step(rows) == nest.matrix_step(rows) == length
            if flat:
                shortest += length * max(0, nest.fewest_real(rows) - 1)
                longest *= nest.turns(rows)
        widest = target.vector_bytes // problem.itemsize if dense else tuning.SCATTERED_LANES
        lanes = widest if shuffled else tuning.SCATTERED_LANES
        copy = Sweep.of(shortest, longest, lanes, unrolls=line.taps or not problem.is_fleeting)
        border = max(1, length - nest.fewest_real(line))
        return cls(
            axes=axes,
            layers=layers,
            rows=rows,
            line=line,
            copy=copy,
            fill_lanes=min(widest, floor_power(length)),
            border_lanes=min(copy.lanes, floor_power(max(nest.fewest_real(line), 1))),
            side_lanes=min(widest, floor_power(border)),
            tall=layers is None or (rows is not None and nest.turns(rows) >= tuning.TALL),
            flat=flat,
            operands=problem.operands,
            outside=problem.outside,
            byte_swapped=problem.byte_swapped,
        )


class Box(NamedTuple):
    layers: Span
    rows: Span
    line: Span


class Writer:
    """The buffers of an im2col kernel, and the offsets of a point in them."""

    def __init__(self, k: CpuKernel, boxes: Boxes) -> None:
        self.k, self.boxes, self.axes = k, boxes, boxes.axes
        self.image, self.matrix = opened(k, boxes.operands).values()
        self._loops = boxes.layers, boxes.rows, boxes.line

    def source(self, point: Point) -> Int:
        return sum(self._cell(i, point) * axis.source for i, axis in enumerate(self.axes))

    def target(self, point: Point) -> Int:
        return sum(turn * self.matrix_step(loop) for loop, turn in point.items())

    def image_step(self, loop: Loop | None) -> Int:
        return 0 if loop is None else image_step(self.axes, loop)

    def matrix_step(self, loop: Loop | None) -> Int:
        return 0 if loop is None else matrix_step(self.axes, loop)

    def load(self, source: Int, offsets: Sequence[Int]) -> Value:
        cells = gather(self.image + source, offsets)
        return cells.byte_swapped() if self.boxes.byte_swapped else cells

    def filler(self, lanes: int) -> Value:
        return self.k.value(self.boxes.outside.fill, self.image.type, lanes)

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

    def box(self, spans: Mapping[Loop, Span]) -> Box:
        return Box(*(Span(0, 1) if loop is None else spans[loop] for loop in self._loops))

    def write(self, point: Point, box: Box) -> None:
        """`point` gives the turns of the other loops."""
        b = self.boxes
        rows = self.real(b.rows, point, box.rows).only_if(self.inside(point, self._loops))
        line = self.real(b.line, point, box.line)
        self._copy(point, Box(box.layers, rows, line))
        is_bordered = bool(b.outside.borders)
        has_outer_rows = any(axis.clipped for i, axis in enumerate(self.axes) if i != b.line.axis)
        if self.axes[b.line.axis].clipped:
            for side in margins(self.k, box.line, line):
                ends = Box(box.layers, box.rows if is_bordered else rows, side)
                if not b.outside.border(b.line.axis):
                    self._fill(point, ends, b.side_lanes)
                elif has_outer_rows and b.rows and not b.rows.taps:  # most of which are real
                    self._repeat(point, ends._replace(rows=rows), 1, real_rows=True)
                    for outer in margins(self.k, box.rows, rows):
                        self._repeat(point, ends._replace(rows=outer), 1)
                else:
                    self._repeat(point, ends, 1)
        if has_outer_rows:
            for side in margins(self.k, box.rows, rows):
                self.pad(point, Box(box.layers, side, line if is_bordered else box.line))

    def write_listed(self, listed: Listed, point: Point, box: Box) -> None:
        """The box, for each tap of a footprint."""
        matrix = self.matrix
        with self.k.loop(0, listed.count) as entry:
            taps = {Loop(axis, True): tap for axis, tap in listed.taps(self.k, entry).items()}
            self.matrix = matrix + entry * listed.step
            self.write({**point, **taps}, box)
        self.matrix = matrix

    def store_in_order(self, moves: Iterator[tuple[Pointer, Value]]) -> None:
        """A few loads come ahead of their stores, for cores that run in order."""
        while batch := list(itertools.islice(moves, tuning.TURN_VECTORS)):
            for place, vector in batch:
                place.store(vector)

    def pad(self, point: Point, box: Box) -> None:
        """For lines that lie outside the image. With borders, they reach past neither end."""
        if self.boxes.outside.borders:
            self._repeat(point, box, self.boxes.border_lanes)
        else:
            self._fill(point, box, self.boxes.fill_lanes)

    def _fill(self, point: Point, box: Box, lanes: int) -> None:
        target, extents = self.target(self._corner(point, box)), [s.length for s in box]
        self._sweep(target, extents, Sweep(lanes), lambda _, n: self.filler(n))

    def _repeat(self, point: Point, box: Box, lanes: int, real_rows: bool = False) -> None:
        corner, outside = self._corner(point, box), self.boxes.outside
        step = self.image_step(self.boxes.line)

        def cells(at: Sequence[Int], n: int) -> Value:
            turns = zip(self._loops, at, strict=True)
            here = {**corner, **{loop: corner[loop] + i for loop, i in turns if loop is not None}}
            found = [Found(self._cell(i, here)) for i in range(len(self.axes))]
            for i, (cell, *_) in enumerate(found):
                if not (n > 1 if i == self.boxes.line.axis else real_rows):  # else it is real
                    found[i] = outside.find(self.axes, i, cell)
            source = dot([each.cell for each in found], [axis.source for axis in self.axes])
            return outside.covered(self.load(source, [lane * step for lane in range(n)]), found)

        self._sweep(self.target(corner), [s.length for s in box], Sweep(lanes), cells)

    def _cell(self, axis: int, point: Point) -> Int:
        return self.axes[axis].start(
            point.get(Loop(axis, False), 0), point.get(Loop(axis, True), 0)
        )

    def _corner(self, point: Point, box: Box) -> Point:
        each = zip(self._loops, box, strict=True)
        return {**point, **{loop: span.start for loop, span in each if loop is not None}}

    def _copy(self, point: Point, box: Box) -> None:
        corner, steps = self._corner(point, box), [self.image_step(x) for x in self._loops]
        source, (depth, height, width) = self.source(corner), (span.length for span in box)
        if self.boxes.flat:
            # One long line. What it brings into the borders is overwritten by their fill.
            width = select(minimum(height, width) > 0, (height - 1) * steps[1] + width, 0)
            height = 1

        def cells(at: Sequence[Int], lanes: int) -> Value:
            return self.load(source + dot(at, steps), [lane * steps[2] for lane in range(lanes)])

        self._sweep(self.target(corner), (depth, height, width), self.boxes.copy, cells)

    def _sweep(
        self,
        target: Int,
        extents: Sequence[Int],
        sweep: Sweep,
        cells: Callable[[Sequence[Int], int], Value],
    ) -> None:
        """Stores `cells((layer, row, column), lanes)` over a box; a narrow one by columns."""
        k, lanes, (depth, height, width) = self.k, sweep.lanes, extents
        steps = [self.matrix_step(loop) for loop in self._loops]

        def store(points: Sequence[Sequence[Int]], lanes: int = lanes) -> None:
            # All loads come first, since an in-order core would wait for each at its store.
            for at, vector in [(at, cells(at, lanes)) for at in points]:
                offsets = [lane * steps[2] for lane in range(lanes)]
                scatter(self.matrix + (target + dot(at, steps)), offsets, vector)

        def by_columns(group: int) -> None:
            tall = self.boxes.tall
            with k.loop(0, width) as column, k.loop(0, depth if tall else height) as outer:
                for inner in _grouped(k, 0, height if tall else depth, 1, group):
                    store([(outer, i, column) if tall else (i, outer, column) for i in inner], 1)

        if lanes == 1:
            by_columns(tuning.TURN_VECTORS)
            return
        with k.when(width >= lanes), k.loop(0, depth) as layer, k.loop(0, height) as row:
            later = [minimum(i * lanes, width - lanes) for i in range(1, sweep.vectors)]
            store([(layer, row, column) for column in (0, *later)])
            if not sweep.vectors:
                # If the matrix is aligned, so are the stores in these loops.
                first = lanes - (target + dot((layer, row, 0), steps) & lanes - 1)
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
