"""The general im2col: rectangles of the two innermost loops, a line at a time."""

import math
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.target import Target
from poolwright.kernels.cpu.frame import code
from poolwright.kernels.cpu.im2col.blocks import Blocks, Writer
from poolwright.kernels.cpu.im2col.nest import UNIT_BYTES, Nest, Span, Tiled, pieces, starts
from poolwright.kernels.dynamic import parameters
from poolwright.kernels.program import Stage


@dataclass(frozen=True)
class Lines:
    blocks: Blocks
    tiles: tuple[Tiled, ...]


def stage(nest: Nest, target: Target) -> Stage:
    *outer, line = nest.loops
    rows = outer[-1] if outer and outer[-1].axis != line.axis else None
    line_tile = nest.tiled(line, UNIT_BYTES // nest.problem.itemsize)
    line_bytes = min(nest.bytes([line]), UNIT_BYTES)
    tiles = [nest.tiled(loop, UNIT_BYTES // line_bytes if loop == rows else 1) for loop in outer]
    blocks = Blocks.of(nest, rows, target, {})
    if line_tile.pieces != 1:
        blocks = replace(blocks, flat=False)
    piece_bytes = line_bytes * (1 if rows is None else nest.turns(rows))
    lines = Lines(blocks, nest.in_cache_order([*tiles, line_tile], piece_bytes))
    units = math.prod(tile.pieces for tile in lines.tiles)
    return Stage(code(emit, lines, target), parameters(lines), units, nest.cost)


def emit(k: CpuKernel, lines: Lines) -> None:
    blocks, writer = lines.blocks, Writer(k, lines.blocks)
    for spans in pieces(k, blocks.axes, lines.tiles):
        rows = Span(0, 1) if blocks.rows is None else spans[blocks.rows]
        writer.write(starts(spans), rows, spans[blocks.line])
