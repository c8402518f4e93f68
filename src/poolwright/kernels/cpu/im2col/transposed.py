"""im2col where neighbours in the matrix lie far apart in the image: tiles are transposed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, Value, concatenate, minimum, select
from poolwright.kernels.cpu.frame import code, overlapping
from poolwright.kernels.cpu.im2col.blocks import Blocks, Writer, margins
from poolwright.kernels.cpu.im2col.nest import (
    UNIT_BYTES,
    Loop,
    Nest,
    Point,
    Span,
    Tiled,
    pieces,
    starts,
    turns,
)
from poolwright.kernels.dynamic import Dynamic, parameters
from poolwright.kernels.program import Stage

_SHUFFLE_BYTES = 16  # wider vectors are shuffled fastest within parts of this size
_LEAST_SIDE = 4


@dataclass(frozen=True)
class Transposed:
    """A tile is `height` turns of `across`, which are neighbours in the image, by `width` of the line."""

    blocks: Blocks
    tiles: tuple[Tiled, ...]
    across: Loop
    height: int
    width: int


def _across(nest: Nest) -> Loop | None:
    neighbours = [loop for loop in nest.loops[:-1] if nest.image_step(loop) == 1]
    return max(neighbours, key=nest.turns, default=None)


def misfit(nest: Nest, target: Target) -> str | None:
    line, across = nest.loops[-1], _across(nest)
    if abs(nest.image_step(line)) < _LEAST_SIDE:
        return "neighbours in the matrix are near each other in the image"
    if across is None or nest.matrix_step(line) != 1:
        return "the image or the matrix has no run of neighbours"
    if min(nest.turns(line), nest.turns(across)) < _LEAST_SIDE:
        return f"a tile would have a side under {_LEAST_SIDE}"
    return None


def stage(nest: Nest, target: Target) -> Stage:
    (*outer, line), across, itemsize = nest.loops, _across(nest), nest.problem.itemsize
    assert across is not None
    height = min(_SHUFFLE_BYTES // itemsize, floor_power(nest.turns(across)))
    window = nest.axes[line.axis].window
    lost = -(-window.before // window.stride) + max(0, -(-window.overhang // window.stride))
    inner = max(_LEAST_SIDE, nest.turns(line) - (0 if line.taps else lost))
    width = min(target.vector_bytes // itemsize, floor_power(inner))
    free = outer[-1] != across and outer[-1].axis not in (line.axis, across.axis)
    blocks = Blocks.of(nest, outer[-1] if free else None, target, {line.axis: ["image"]})

    line_bytes = min(nest.bytes([line]), UNIT_BYTES // 4)
    line_tile = nest.tiled(line, UNIT_BYTES // 4 // itemsize)
    most = {blocks.rows: UNIT_BYTES // 4 // line_bytes}
    tiles = [nest.tiled(loop, most.get(loop, 1)) for loop in outer]
    tiles[outer.index(across)] = Tiled(across, Dynamic(-(-nest.turns(across) // height)), height)
    piece_bytes = line_bytes * (nest.turns(outer[-1]) if free else 1)
    ordered = nest.in_cache_order([*tiles, line_tile], piece_bytes)
    description = Transposed(blocks, ordered, across, height, width)
    units = math.prod(tile.pieces for tile in ordered)
    return Stage(code(emit, description, target), parameters(description), units, 2 * nest.cost)


def emit(k: CpuKernel, d: Transposed) -> None:
    b, writer = d.blocks, Writer(k, d.blocks)
    for spans in pieces(k, b.axes, d.tiles):
        top = minimum(spans[d.across].start, turns(b.axes, d.across) - d.height)
        point, line = starts(spans) | {d.across: top}, spans[b.line]
        rows = Span(0, 1) if b.rows is None else spans[b.rows]
        real_rows = rows if b.rows is None else writer.real(b.rows, point, rows)
        inner, own = line, [loop.axis for loop in (b.rows, b.line) if loop is not None]
        for corner in (point, point | {d.across: top + (d.height - 1)}):
            inner = writer.real(b.line, corner, inner)
            inner = Span(inner.start, select(writer.inside(corner, own), inner.stop, inner.start))
        inner = Span(
            inner.start, select(inner.stop - inner.start < d.width, inner.start, inner.stop)
        )
        with k.loop(*real_rows) as row:
            for column in overlapping(k, *inner, d.width):
                _move(writer, d, point | {b.line: column} | ({b.rows: row} if b.rows else {}))
        # Borders, and lines that are too short for a tile.
        with k.loop(top, top + d.height) as turn:
            for side in margins(k, line, inner):
                writer.write(point | {d.across: turn}, rows, side)
            if b.rows is not None and b.axes[b.rows.axis].clipped:
                for side in margins(k, rows, real_rows):
                    writer.fill(point | {d.across: turn}, side, inner)


def _move(writer: Writer, d: Transposed, point: Point) -> None:
    source, step = writer.source(point), writer.image_step(d.blocks.line)
    columns = [writer.load(source + i * step, range(d.height)) for i in range(d.width)]
    target: Int = writer.target(point)
    for i, row in enumerate(transpose(columns)):
        (writer.matrix + (target + i * writer.matrix_step(d.across))).store(row)


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """Vector i of the result holds lane i of each. Both sides are powers of two above one."""
    height = vectors[0].lanes
    side = min(len(vectors), _SHUFFLE_BYTES // vectors[0].type.size)
    squares = len(vectors) // side
    # Each square is dealt over registers, and has a part of `lanes` in each of them.
    lanes = min(_SHUFFLE_BYTES // vectors[0].type.size, side * height // 2)
    each = lanes // height
    registers = [
        concatenate([vectors[s * side + first + i] for s in range(squares) for i in range(each)])
        for first in range(0, side, each)
    ]
    wide = squares * lanes
    low = [s * lanes + i // 2 + i % 2 * wide for s in range(squares) for i in range(lanes)]
    high = [lane + lanes // 2 for lane in low]
    for _ in range(side.bit_length() - 1):  # a perfect shuffle moves one bit of the position
        half = len(registers) // 2
        pairs = zip(registers[:half], registers[half:], strict=True)
        registers = [a.shuffle(picks, b) for a, b in pairs for picks in (low, high)]
    return [
        register.shuffle([s * lanes + start + i for s in range(squares) for i in range(side)])
        for register in registers
        for start in range(0, lanes, side)
    ]
