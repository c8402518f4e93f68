"""The general im2col: boxes of the innermost loops, a line at a time."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import stage
from poolwright.kernels.expand.cpu import streaming
from poolwright.kernels.expand.cpu.nest import UNIT_BYTES, Loop, Nest, Tiled, pieces, starts
from poolwright.kernels.expand.cpu.writer import Boxes, Writer
from poolwright.kernels.expand.problem import ExpandProblem


@dataclass(frozen=True)
class Lines:
    boxes: Boxes
    tiles: tuple[Tiled, ...]
    streamed: bool


def plan(problem: ExpandProblem, target: Target) -> Program:
    nest = Nest(problem)
    (*outer, line), itemsize = nest.loops, problem.itemsize
    rows = outer[-1] if outer and outer[-1].axis != line.axis else None
    line_bytes = min(nest.bytes([line]), UNIT_BYTES)
    plane_bytes = line_bytes * (1 if rows is None else nest.turns(rows))
    # A strided line reads more than it writes, and both should stay in the cache.
    room = UNIT_BYTES if nest.image_step(line) == 1 else UNIT_BYTES // 2
    most = {line: UNIT_BYTES // itemsize, rows: room // line_bytes}
    own = [line] if rows is None else [rows, line]
    piece_bytes = itemsize * math.prod(int(nest.tiled(loop, most[loop]).length) for loop in own)
    streamed = nest.dense_loops[-len(own) :] == own and streaming.pays(nest, target, piece_bytes)
    layers = _layers(nest, own) if plane_bytes < UNIT_BYTES // 4 and not streamed else None
    if layers is not None:
        most[layers] = max(4, 2 * UNIT_BYTES // (abs(nest.matrix_step(layers)) * itemsize))
    tiles = [nest.tiled(loop, most.get(loop, 1)) for loop in nest.loops]
    boxes = Boxes.of(nest, target, {}, rows, layers, whole_lines=tiles[-1].pieces == 1)
    lines = Lines(boxes, nest.in_cache_order(tiles, plane_bytes), streamed)
    units = math.prod(int(tile.pieces) for tile in lines.tiles)
    return Program((stage(emit, lines, target, units, nest.cost, piece_bytes * streamed),))


def _layers(nest: Nest, taken: list[Loop]) -> Loop | None:
    """A loop whose turns can share the work of finding the borders."""
    axes = [loop.axis for loop in taken]
    for loop in reversed(nest.loops):
        if loop.axis not in axes and not nest.axes[loop.axis].clipped:
            return loop
    return None


def emit(k: CpuKernel, lines: Lines) -> None:
    writer = Writer(k, lines.boxes)
    for spans in pieces(k, writer.axes, lines.tiles):
        point, box = starts(spans), writer.box(spans)
        with streaming.piece(writer, lines.streamed, point, box.rows.length * box.line.length):
            writer.write(point, box)
    if lines.streamed:
        k.drain()
