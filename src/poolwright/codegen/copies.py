"""Copying a rectangle of cells between any two layouts, converting them on the way."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.lanes import ceil_power, cover, floor_power, gather
from poolwright.codegen.transposition import SHUFFLE_BYTES, transpose
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import Int, Pointer, Value, is_number

Convert = Callable[[Value], Value]
NEAR = 4  # cells that lie at most this far apart are loaded as a vector
_VECTORS_PER_TURN = 4


class Extent(NamedTuple):
    """So many cells, and the steps between them. `usual` stands in for a run-time `count`."""

    cells: Int
    source: Int
    target: Int
    usual: int = 0

    @property
    def length(self) -> int:
        return self.cells if isinstance(self.cells, int) else self.usual

    @property
    def is_run(self) -> bool:
        return is_number(self.source, 1) and is_number(self.target, 1)

    def continues(self, inner: "Extent") -> bool:
        """Whether its steps are those that follow on from the last cell of `inner`."""
        steps = (self.source, inner.source), (self.target, inner.target)
        return all(
            isinstance(whole := step * inner.cells, int) and is_number(own, whole)
            for own, step in steps
        )

    def joined(self, inner: "Extent") -> "Extent":
        return inner._replace(cells=self.cells * inner.cells, usual=self.length * inner.length)


def copy(
    source: Pointer, target: Pointer, rows: Extent, columns: Extent, convert: Convert = lambda x: x
) -> None:
    """Touches no other cell of either side."""
    k = source.k
    if is_number(columns.cells, 1):
        rows, columns = columns, rows
    elif rows.continues(columns):
        rows, columns = Extent(1, 0, 0), rows.joined(columns)
    if is_number(rows.target, 1) and not is_number(columns.target, 1):
        rows, columns = columns, rows
    lanes = k.target.vector_bytes // target.type.size
    is_near = isinstance(rows.source, int) and 0 < rows.source <= NEAR
    crosses = is_near and is_number(columns.target, 1) and min(rows.length, columns.length) > 1
    if crosses and not columns.is_run:
        _transposed(source, target, rows, columns, convert, min(lanes, SHUFFLE_BYTES))
        return
    is_short = isinstance(columns.cells, int) and 0 < columns.cells <= _VECTORS_PER_TURN * lanes
    if is_short and columns.is_run and not k.target.is_x86:
        # An Arm core may run in order, so a turn takes several rows, and loads come first.
        pieces = cover(columns.length, _VECTORS_PER_TURN * lanes)
        each = _VECTORS_PER_TURN // len(pieces) if rows.length >= 4 * _VECTORS_PER_TURN else 1
        for row, some in _blocks(k, rows.cells, each):
            start, end = source + row * rows.source, target + row * rows.target
            moves = [
                (end + i * rows.target + p.start, (start + i * rows.source + p.start).load(len(p)))
                for i in range(some)
                for p in pieces
            ]
            for place, cells in moves:
                place.store(convert(cells))
        return
    with k.loop(0, rows.cells) as row:
        start, end = source + row * rows.source, target + row * rows.target
        for column, width in spans(k, columns.cells, columns.length, lanes * columns.is_run or 1):
            cells = (start + column * columns.source).load(width)
            (end + column * columns.target).store(convert(cells))


def fill(target: Pointer, cells: Int, value: Value, usual: int = 0) -> None:
    k, usual = target.k, cells if isinstance(cells, int) else usual
    for start, width in spans(k, cells, usual, k.target.vector_bytes // target.type.size):
        (target + start).store(value.spread(width))


def spans(k: Builder, cells: Int, usual: int, lanes: int) -> Iterator[tuple[Int, int]]:
    """Loops over vectors that cover a run, and may overlap: the start and width of each."""
    width = min(lanes, floor_power(max(usual, 1)))
    if isinstance(cells, int) and cells <= 2 * _VECTORS_PER_TURN * width:
        yield from ((min(start, cells - width), width) for start in range(0, cells, width))
        return
    each = _VECTORS_PER_TURN if width > 1 and usual >= 2 * _VECTORS_PER_TURN * width else 1
    for start, block in _blocks(k, cells, each * width):
        if k.target.is_x86:
            yield from ((start + i, min(width, block)) for i in range(0, block, width))
        else:  # only as one wide vector does LLVM move them in pairs, from one address
            yield start, block


def _blocks(k: Builder, cells: Int, block: int) -> Iterator[tuple[Int, int]]:
    """Overlapping blocks, or single cells if there turn out to be too few."""
    if block > 1 and not isinstance(cells, int):
        with k.when(cells < block), k.loop(0, cells) as cell:
            yield cell, 1
    with k.when(block == 1 or cells >= block):
        for start in overlapping(k, 0, cells, block):
            yield start, block


def _transposed(
    source: Pointer, target: Pointer, rows: Extent, columns: Extent, convert: Convert, lanes: int
) -> None:
    k = source.k
    height = min(SHUFFLE_BYTES // source.type.size, floor_power(rows.length))
    width = 3 if is_number(columns.cells, 3) else min(lanes, floor_power(columns.length))
    for column, wide in _blocks(k, columns.cells, width):
        for row, high in _blocks(k, rows.cells, height):
            start = source + (row * rows.source + column * columns.source)
            end = target + (row * rows.target + column)
            if wide == 1 or high == 1:
                with k.loop(0, high) as i, k.loop(0, wide) as j:
                    cell = (start + (i * rows.source + j * columns.source)).load()
                    (end + (i * rows.target + j)).store(convert(cell))
                continue
            offsets = [i * rows.source for i in range(high)]
            vectors = [gather(start + j * columns.source, offsets) for j in range(wide)]
            vectors += vectors[: ceil_power(wide) - wide]
            for i, vector in enumerate(transpose(vectors)):
                (end + i * rows.target).store(convert(vector).part(0, wide))
