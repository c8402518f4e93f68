"""im2col where neighbours in the matrix lie far apart in the image: tiles are transposed.

Where nothing is padded, rows of windows that are too short for a tile are joined into one line,
and scratch lists where in the image each of its turns reads.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.transposition import SHUFFLE_BYTES, transpose
from poolwright.codegen.types import I64
from poolwright.codegen.units import overlapping, stage
from poolwright.codegen.values import Int, minimum
from poolwright.kernels import costs, tuning
from poolwright.kernels.expand.cpu.nest import (
    Loop,
    Nest,
    Point,
    Tiled,
    nest_of,
    nested,
    pieces,
    starts,
    turns,
)
from poolwright.kernels.expand.cpu.writer import Boxes, Writer
from poolwright.kernels.expand.problem import ExpandProblem
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.borders import margins


@dataclass(frozen=True)
class Transposed:
    """A tile is `height` turns of `across`, which are neighbours in the image, by `width`."""

    boxes: Boxes
    tiles: tuple[Tiled, ...]
    across: Loop
    height: int
    width: int
    joined: tuple[Loop, ...] = ()  # if any, they count through neighbours in the matrix


def _inner_turns(nest: Nest) -> int:
    """Of the innermost loop, less the windows at a border."""
    line = nest.loops[-1]
    axis = nest.axes[line.axis]
    return nest.turns(line) - (0 if line.taps else axis.leading + axis.trailing)


def _joined(nest: Nest, target: Target) -> list[Loop]:
    loops, is_short = (
        nest.dense_loops,
        nest.bytes(nest.loops[-1:]) <= tuning.TURN_VECTORS * target.vector_bytes,
    )
    while nest.across in loops or math.prod(map(nest.turns, loops)) > tuning.MOST_JOINED:
        del loops[0]
    return loops if is_short and loops[1:] and not any(a.clipped for a in nest.axes) else []


def misfit(problem: ExpandProblem, target: Target) -> str | None:
    nest = nest_of(problem, target)
    line, across = nest.loops[-1], nest.across
    if across is None or nest.matrix_step(line) != 1:
        return "the image or the matrix has no run of neighbours"
    return "a tile would be one cell wide" if min(_tile(nest, target)) < 2 else None


def _tile(nest: Nest, target: Target) -> tuple[int, int, int]:
    """Its height and width, and the columns that tiles cover."""
    assert nest.across is not None
    size, joined = nest.problem.itemsize, _joined(nest, target)
    columns = math.prod(map(nest.turns, joined)) if joined else max(1, _inner_turns(nest))
    most = SHUFFLE_BYTES // size if joined else min(tuning.MOST_STREAMS, tuning.CACHE_LINE // size)
    height = min(most, floor_power(nest.turns(nest.across)))
    return height, min(target.vector_bytes // size, floor_power(columns)), columns


def cost(problem: ExpandProblem, target: Target) -> float:
    nest, size = nest_of(problem, target), problem.itemsize
    (*outer, line), across, (height, width, columns) = nest.loops, nest.across, _tile(nest, target)
    assert across is not None
    lanes, length = min(height, SHUFFLE_BYTES // size), max(columns, nest.turns(line))
    shuffles = max(1, lanes * width * size / target.vector_bytes) * math.log2(
        min(width, SHUFFLE_BYTES // size)
    )
    tile = width * PRICES.load + lanes * 2 * PRICES.store + shuffles * PRICES.shuffle
    each = math.ceil(columns / width) * tile / lanes  # for a line of the matrix
    if _joined(nest, target):
        each += (columns * PRICES.lane + PRICES.loop) / height + PRICES.row / nest.turns(across)
    else:
        free = outer[-1] != across and outer[-1].axis not in (line.axis, across.axis)
        boxes = PRICES.window * (1 / height + 1.5 * nest.axes[line.axis].clipped)
        each += boxes / (nest.turns(outer[-1]) if free else 1) + 2 * PRICES.loop / height
        each += (length - columns) * PRICES.move + (
            1 - costs.interior(*nest.axes)
        ) * length * PRICES.lane
    each *= math.ceil(nest.turns(across) / height) * height / nest.turns(across)
    return nest.matrix_bytes / size / length * each


def plan(problem: ExpandProblem, target: Target) -> Program:
    nest = nest_of(problem, target)
    (*outer, line), across, itemsize = nest.loops, nest.across, problem.itemsize
    assert across is not None
    if joined := _joined(nest, target):
        return _plan_joined(nest, target, across, joined)
    height, width, _ = _tile(nest, target)
    free = outer[-1] != across and outer[-1].axis not in (line.axis, across.axis)
    boxes = Boxes.of(nest, target, {}, outer[-1] if free else None)

    line_bytes = min(nest.bytes([line]), nest.unit_bytes)
    line_tile = nest.tiled(line, nest.unit_bytes // itemsize)
    most = {boxes.rows: nest.unit_bytes // line_bytes}
    tiles = [nest.tiled(loop, most.get(loop, 1)) for loop in outer]
    tiles[outer.index(across)] = Tiled(across, Dynamic(-(-nest.turns(across) // height)), height)
    piece_bytes = line_bytes * (nest.turns(outer[-1]) if free else 1)
    ordered = nest.in_cache_order([*tiles, line_tile], piece_bytes)
    description = Transposed(boxes, ordered, across, height, width)
    units = math.prod(int(tile.pieces) for tile in ordered)
    return Program((stage(emit, description, target, units, 2 * nest.matrix_bytes),))


def _plan_joined(nest: Nest, target: Target, across: Loop, joined: list[Loop]) -> Program:
    height, width, columns = _tile(nest, target)
    most = {across: max(4 * height, nest.unit_bytes // nest.bytes(joined))}
    tiles = tuple([nest.tiled(loop, most.get(loop, 1)) for loop in nest.loops[: -len(joined)]])
    d = Transposed(Boxes.of(nest, target, {}, None), tiles, across, height, width, tuple(joined))
    count = math.prod(int(tile.pieces) for tile in tiles)
    return Program(
        (stage(emit_joined, d, target, count, 2 * nest.matrix_bytes, I64.size * columns),)
    )


def emit_joined(k: CpuKernel, d: Transposed) -> None:
    writer, offsets = Writer(k, d.boxes), k.scratch.cast(I64)
    for turn in nested(k, writer.axes, d.joined):
        (offsets + writer.target(turn)).store(k.value(writer.source(turn), I64))
    columns = math.prod(turns(writer.axes, loop) for loop in d.joined)
    for spans in pieces(k, writer.axes, d.tiles):
        with k.loop(*spans[d.across], d.height) as top:
            point = starts(spans) | {d.across: minimum(top, spans[d.across].stop - d.height)}
            source, target = writer.source(point), writer.target(point)
            for left in overlapping(k, 0, columns, d.width):
                sources = [source + (offsets + left + i).load() for i in range(d.width)]
                _transpose(writer, d, sources, d.height, target + left)


def emit(k: CpuKernel, d: Transposed) -> None:
    b, writer = d.boxes, Writer(k, d.boxes)
    for spans in pieces(k, b.axes, d.tiles):
        top = minimum(spans[d.across].start, turns(b.axes, d.across) - d.height)
        point, box = starts(spans) | {d.across: top}, writer.box(spans)
        rows, inner = writer.real(b.rows, point, box.rows), box.line
        for corner in (point, point | {d.across: top + (d.height - 1)}):
            inner = writer.real(b.line, corner, inner)
            inner = inner.only_if(writer.inside(corner, (b.rows, b.line)))
        inner = inner.only_if(inner.length >= d.width)
        with k.when(inner.length > 0), k.loop(*rows) as row:
            for column in overlapping(k, *inner, d.width):
                _move(writer, d, point | {b.line: column} | ({b.rows: row} if b.rows else {}))
        # Borders, and lines that are too short for a tile.
        for side in margins(k, box.line, inner):
            with k.loop(top, top + d.height) as turn:
                writer.write(point | {d.across: turn}, box._replace(line=side))
        if b.rows is not None and b.axes[b.rows.axis].clipped:
            for side in margins(k, box.rows, rows):
                with k.loop(top, top + d.height) as turn:
                    border = box._replace(rows=side, line=inner)
                    writer.pad(point | {d.across: turn}, border)


def _move(writer: Writer, d: Transposed, point: Point) -> None:
    source, target = writer.source(point), writer.target(point)
    step, down = writer.image_step(d.boxes.line), writer.matrix_step(d.across)
    lanes = min(d.height, SHUFFLE_BYTES // writer.image.type.size)
    with writer.k.loop(0, d.height, lanes) as top:
        sources = [source + top + i * step for i in range(d.width)]
        _transpose(writer, d, sources, lanes, target + top * down)


def _transpose(writer: Writer, d: Transposed, sources: Sequence[Int], lanes: int, at: Int) -> None:
    for i, row in enumerate(transpose([writer.load(first, range(lanes)) for first in sources])):
        (writer.matrix + (at + i * writer.matrix_step(d.across))).store(row)
