"""im2col for unpadded tiles whose rows of windows are too short to transpose one at a time.

The innermost loops become one line, and scratch lists where in the image each of its turns reads.
"""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64
from poolwright.codegen.values import Int, minimum
from poolwright.kernels.cpu.frame import code, overlapping
from poolwright.kernels.cpu.im2col.blocks import Blocks, Writer
from poolwright.kernels.cpu.im2col.nest import (
    UNIT_BYTES,
    Loop,
    Nest,
    Tiled,
    nested,
    pieces,
    starts,
)
from poolwright.kernels.cpu.transposition import LEAST_SIDE, SHUFFLE_BYTES, transpose
from poolwright.kernels.dynamic import Dynamic, parameters
from poolwright.kernels.program import Stage

_MOST_COLUMNS = 2048
_SHORT_VECTORS = 4


@dataclass(frozen=True)
class Listed:
    blocks: Blocks
    tiles: tuple[Tiled, ...]
    across: Loop
    inner: tuple[Loop, ...]  # they count through `columns` neighbours in the matrix
    columns: Int
    height: int
    width: int


def _inner(nest: Nest) -> list[Loop]:
    loops = nest.dense_loops
    while nest.across in loops or math.prod(map(nest.turns, loops)) > _MOST_COLUMNS:
        del loops[0]
    return loops


def misfit(nest: Nest, target: Target) -> str | None:
    line, inner = nest.loops[-1], _inner(nest)
    if nest.across is None or nest.image_step(line) < LEAST_SIDE:
        return "the matrix is not a transposition of the image"
    if any(map(nest.is_clipped, range(len(nest.axes)))):
        return "some windows reach past the image"
    if len(inner) < 2 or nest.bytes([line]) > _SHORT_VECTORS * target.vector_bytes:
        return "there are no short lines to join"
    if nest.turns(nest.across) < LEAST_SIDE:
        return f"a tile would have a side under {LEAST_SIDE}"
    return None


def stage(nest: Nest, target: Target) -> Stage:
    across, inner, itemsize = nest.across, _inner(nest), nest.problem.itemsize
    assert across is not None
    columns = math.prod(map(nest.turns, inner))
    height = min(SHUFFLE_BYTES // itemsize, floor_power(nest.turns(across)))
    width = min(target.vector_bytes // itemsize, floor_power(columns))
    most = {across: max(4 * height, UNIT_BYTES // nest.bytes(inner))}
    tiles = tuple([nest.tiled(loop, most.get(loop, 1)) for loop in nest.loops[: -len(inner)]])
    blocks = Blocks.of(nest, target, {}, None)
    d = Listed(blocks, tiles, across, tuple(inner), Dynamic(columns), height, width)
    units = math.prod(int(tile.pieces) for tile in tiles)
    return Stage(code(emit, d, target), parameters(d), units, 2 * nest.cost, I64.size * columns)


def emit(k: CpuKernel, d: Listed) -> None:
    writer, offsets = Writer(k, d.blocks), k.scratch.cast(I64)
    for turn in nested(k, writer.axes, d.inner):
        (offsets + writer.target(turn)).store(k.value(writer.source(turn), I64))
    for spans in pieces(k, writer.axes, d.tiles):
        with k.loop(*spans[d.across], d.height) as top:
            point = starts(spans) | {d.across: minimum(top, spans[d.across].stop - d.height)}
            source, target = writer.source(point), writer.target(point)
            for left in overlapping(k, 0, d.columns, d.width):
                sources = [source + (offsets + left + i).load() for i in range(d.width)]
                columns = [writer.load(first, range(d.height)) for first in sources]
                for i, row in enumerate(transpose(columns)):
                    (writer.matrix + (target + left + i * writer.matrix_step(d.across))).store(row)
