"""The general im2col: boxes of the innermost loops, a line at a time."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import stage
from poolwright.kernels import costs, tuning
from poolwright.kernels.expand.cpu import streaming
from poolwright.kernels.expand.cpu.nest import Loop, Nest, Tiled, nest_of, pieces, starts
from poolwright.kernels.expand.cpu.writer import Boxes, Writer
from poolwright.kernels.expand.problem import ExpandProblem, Listed
from poolwright.kernels.tuning import PRICES

HANDLES = {"footprint"}


@dataclass(frozen=True)
class Lines:
    boxes: Boxes
    tiles: tuple[Tiled, ...]
    streamed: bool
    listed: Listed | None


def cost(problem: ExpandProblem, target: Target) -> float:
    nest = nest_of(problem, target)
    (*outer, line), size = nest.loops, problem.itemsize
    length, step, widest = nest.turns(line), nest.image_step(line), target.vector_bytes // size
    rows = nest.turns(outer[-1]) if outer and outer[-1].axis != line.axis else 1
    most = (
        widest
        if abs(step) <= tuning.NEAR and nest.matrix_step(line) == 1
        else tuning.SCATTERED_LANES
    )
    lanes = min(most, floor_power(max(nest.fewest_real(line), length // 4, 1)))
    vectors: float = math.ceil(length / lanes)
    if (
        rows > 1
        and step == 1
        and nest.image_step(outer[-1]) == nest.matrix_step(outer[-1]) == length
    ):
        vectors = length / min(widest, floor_power(length * rows))
    each = vectors * (PRICES.move + costs.gather(target, lanes, step, size))
    each += (nest.matrix_step(line) != 1) * length * PRICES.move / 2  # stored cell by cell
    each += nest.axes[line.axis].clipped * PRICES.loop + PRICES.window / 2 / rows
    if abs(step) * size >= tuning.CACHE_LINE:  # each cell has a line of memory to itself
        each += (
            length
            * (1 + 2 * (length * tuning.CACHE_LINE > tuning.near_bytes(target)))
            * PRICES.near_line
        )
    return nest.matrix_bytes / size / length * each


def plan(problem: ExpandProblem, target: Target) -> Program:
    nest = nest_of(problem, target)
    (*outer, line), itemsize = nest.loops, problem.itemsize
    rows = outer[-1] if outer and outer[-1].axis != line.axis else None
    line_bytes = min(nest.bytes([line]), nest.unit_bytes)
    plane_bytes = line_bytes * (1 if rows is None else nest.turns(rows))
    # A strided line reads more than it writes, and both should stay in the cache.
    room = nest.unit_bytes if nest.image_step(line) == 1 else nest.unit_bytes // 2
    most = {line: nest.unit_bytes // itemsize, rows: room // line_bytes}
    own = [line] if rows is None else [rows, line]
    piece_bytes = itemsize * math.prod(int(nest.tiled(loop, most[loop]).length) for loop in own)
    streamed = nest.dense_loops[-len(own) :] == own and streaming.pays(nest, target, piece_bytes)
    streamed = streamed and not problem.listed
    layers = _layers(nest, own) if plane_bytes < nest.unit_bytes // 4 and not streamed else None
    if layers is not None:
        most[layers] = max(4, 2 * nest.unit_bytes // (abs(nest.matrix_step(layers)) * itemsize))
    tiles = [nest.tiled(loop, most.get(loop, 1)) for loop in nest.loops]
    boxes = Boxes.of(nest, target, {}, rows, layers, whole_lines=tiles[-1].pieces == 1)
    lines = Lines(boxes, nest.in_cache_order(tiles, plane_bytes), streamed, problem.listed)
    units = math.prod(int(tile.pieces) for tile in lines.tiles)
    return Program((stage(emit, lines, target, units, nest.matrix_bytes, piece_bytes * streamed),))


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
        if lines.listed is not None:
            writer.write_listed(lines.listed, point, box)
            continue
        with streaming.piece(writer, lines.streamed, point, box.rows.length * box.line.length):
            writer.write(point, box)
    if lines.streamed:
        k.drain()
