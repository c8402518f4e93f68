"""im2col where neighbours in the matrix lie far apart in the image: tiles are transposed."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.values import minimum
from poolwright.kernels.cpu.frame import code, overlapping
from poolwright.kernels.cpu.im2col.blocks import Blocks, Writer
from poolwright.kernels.cpu.im2col.nest import (
    UNIT_BYTES,
    Loop,
    Nest,
    Point,
    Tiled,
    pieces,
    starts,
    turns,
)
from poolwright.kernels.cpu.spans import margins
from poolwright.kernels.cpu.transposition import LEAST_SIDE, SHUFFLE_BYTES, transpose
from poolwright.kernels.dynamic import Dynamic, parameters
from poolwright.kernels.program import Stage

_MOST_STREAMS = 16  # rows of the matrix that are written at once


@dataclass(frozen=True)
class Transposed:
    """A tile is `height` turns of `across`, which are neighbours in the image, by `width`."""

    blocks: Blocks
    tiles: tuple[Tiled, ...]
    across: Loop
    height: int
    width: int


def _inner_turns(nest: Nest) -> int:
    """Of the innermost loop, less the windows at a border."""
    line = nest.loops[-1]
    window = nest.axes[line.axis].window
    lost = -(-window.before // window.stride) + max(0, -(-window.overhang // window.stride))
    return nest.turns(line) - (0 if line.taps else lost)


def misfit(nest: Nest, target: Target) -> str | None:
    line, across = nest.loops[-1], nest.across
    if abs(nest.image_step(line)) < LEAST_SIDE:
        return "neighbours in the matrix are near each other in the image"
    if across is None or nest.matrix_step(line) != 1:
        return "the image or the matrix has no run of neighbours"
    if min(_inner_turns(nest), nest.turns(across)) < LEAST_SIDE:
        return f"a tile would have a side under {LEAST_SIDE}"
    return None


def stage(nest: Nest, target: Target) -> Stage:
    (*outer, line), across, itemsize = nest.loops, nest.across, nest.problem.itemsize
    assert across is not None
    height = min(_MOST_STREAMS, 64 // itemsize, floor_power(nest.turns(across)))
    width = min(target.vector_bytes // itemsize, floor_power(_inner_turns(nest)))
    free = outer[-1] != across and outer[-1].axis not in (line.axis, across.axis)
    blocks = Blocks.of(nest, target, {}, outer[-1] if free else None)

    line_bytes = min(nest.bytes([line]), UNIT_BYTES)
    line_tile = nest.tiled(line, UNIT_BYTES // itemsize)
    most = {blocks.rows: UNIT_BYTES // line_bytes}
    tiles = [nest.tiled(loop, most.get(loop, 1)) for loop in outer]
    tiles[outer.index(across)] = Tiled(across, Dynamic(-(-nest.turns(across) // height)), height)
    piece_bytes = line_bytes * (nest.turns(outer[-1]) if free else 1)
    ordered = nest.in_cache_order([*tiles, line_tile], piece_bytes)
    description = Transposed(blocks, ordered, across, height, width)
    units = math.prod(int(tile.pieces) for tile in ordered)
    return Stage(code(emit, description, target), parameters(description), units, 2 * nest.cost)


def emit(k: CpuKernel, d: Transposed) -> None:
    b, writer = d.blocks, Writer(k, d.blocks)
    for spans in pieces(k, b.axes, d.tiles):
        top = minimum(spans[d.across].start, turns(b.axes, d.across) - d.height)
        point, block = starts(spans) | {d.across: top}, writer.block(spans)
        rows, inner = writer.real(b.rows, point, block.rows), block.line
        for corner in (point, point | {d.across: top + (d.height - 1)}):
            inner = writer.real(b.line, corner, inner)
            inner = inner.only_if(writer.inside(corner, (b.rows, b.line)))
        inner = inner.only_if(inner.length >= d.width)
        with k.when(inner.length > 0), k.loop(*rows) as row:
            for column in overlapping(k, *inner, d.width):
                _move(writer, d, point | {b.line: column} | ({b.rows: row} if b.rows else {}))
        # Borders, and lines that are too short for a tile.
        for side in margins(k, block.line, inner):
            with k.loop(top, top + d.height) as turn:
                writer.write(point | {d.across: turn}, block._replace(line=side))
        if b.rows is not None and b.axes[b.rows.axis].clipped:
            for side in margins(k, block.rows, rows):
                with k.loop(top, top + d.height) as turn:
                    border = block._replace(rows=side, line=inner)
                    writer.fill(point | {d.across: turn}, border, b.fill_lanes)


def _move(writer: Writer, d: Transposed, point: Point) -> None:
    source, target = writer.source(point), writer.target(point)
    step, down = writer.image_step(d.blocks.line), writer.matrix_step(d.across)
    lanes = min(d.height, SHUFFLE_BYTES // d.blocks.type.size)
    with writer.k.loop(0, d.height, lanes) as top:
        columns = [writer.load(source + top + i * step, range(lanes)) for i in range(d.width)]
        for i, row in enumerate(transpose(columns)):
            (writer.matrix + (target + (top + i) * down)).store(row)
