"""im2col for patches that are made of short runs: the moves of one patch are unrolled."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import ceil_power, cover
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import pieces as in_turns
from poolwright.codegen.units import stage
from poolwright.codegen.values import Int, Pointer, Value, select
from poolwright.kernels import costs, tuning
from poolwright.kernels.expand.cpu import streaming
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
from poolwright.kernels.windows.borders import Span, margins, unclipped, within


@dataclass(frozen=True)
class Unrolled:
    boxes: Boxes
    tiles: tuple[Tiled, ...]  # the last is over the windows of one row
    looped: tuple[Loop, ...]  # taps
    unrolled: tuple[Loop, ...]  # taps, outside the run
    real: range  # the taps of the run that hold cells, in a window that is not at a border
    spill: int  # how many more cells a move may take, to be one of a size that the machine has
    streamed: bool


def misfit(problem: ExpandProblem, target: Target) -> str | None:
    nest = nest_of(problem, target)
    run, taps = nest.loops[-1], _taps(nest)
    if not taps or len(taps) == len(nest.loops) or nest.matrix_step(run) != 1:
        return "patches are not rows of the matrix"
    vectors = nest.bytes([run]) / target.vector_bytes
    moves = vectors if nest.image_step(run) == 1 else 2 * nest.turns(run)
    # A loop takes a long run, but not on x86, which gains more by lines that align their stores.
    loops = nest.image_step(run) == 1 and not target.is_x86
    loops = loops and not (nest.axes[run.axis].count == 1 and nest.axes[run.axis].clipped)
    if (moves > tuning.LONGEST_RUN and not loops) or nest.bytes(taps) > 16 * nest.unit_bytes:
        return "a run would be too much code, or a patch too much for one unit of work"
    return None


def cost(problem: ExpandProblem, target: Target) -> float:
    nest = nest_of(problem, target)
    *looped, run = taps = _taps(nest)
    row, length, step = nest.loops[-len(taps) - 1], nest.turns(run), nest.image_step(run)
    lanes = target.vector_bytes // problem.itemsize
    spills = step == 1 and run == row.partner and length < lanes
    each = (1 if spills else len(cover(length, lanes))) * PRICES.move * 0.8
    each += (step != 1) * length * PRICES.load
    axes = (nest.axes[loop.axis] for loop in taps)
    share = costs.interior(*(axis for axis in axes if axis.count > 1)) * (
        1 - spills / nest.turns(row)
    )
    each += (1 - share) * (PRICES.store + PRICES.window / max(map(nest.turns, looped), default=1))
    return nest.matrix_bytes / problem.itemsize / length * each


def _taps(nest: Nest) -> list[Loop]:
    """The loops inside the innermost one over windows."""
    return list(itertools.takewhile(lambda loop: loop.taps, reversed(nest.loops)))[::-1]


def plan(problem: ExpandProblem, target: Target) -> Program:
    nest = nest_of(problem, target)
    *looped, run = taps = _taps(nest)
    *outer, row = nest.loops[: -len(taps)]
    lanes, length = target.vector_bytes // problem.itemsize, nest.turns(run)
    window, neighbours = nest.axes[run.axis].window, nest.image_step(run) == 1
    real = range(length)
    if window.count == window.dilation == 1 and not problem.outside.border(run.axis):
        real = range(min(window.before, length), min(window.before + window.size, length))

    unrolled: list[Loop] = []
    moves = len(cover(length, lanes)) if neighbours else length
    while looped and moves * nest.turns(looped[-1]) <= tuning.MOST_MOVES:
        unrolled.insert(0, looped.pop())
        moves *= nest.turns(unrolled[0])
    dense = nest.dense_loops[-len(taps) - 1 :] == [row, *taps]
    spills = dense and neighbours and run == row.partner and length < lanes
    spill = ceil_power(length) - length if spills else 0

    baked = {loop.axis: ["kernel", "tap"] for loop in (*unrolled, run)}
    boxes = Boxes.of(nest, target, baked, max(taps[:-1], key=nest.turns, default=None))
    # Pieces are short, so that filling one overlaps with writing the last out.
    short = nest.tiled(row, max(2, tuning.near_bytes(target, 1 / 4) // nest.bytes(taps)))
    piece_bytes = int(short.length) * nest.bytes(taps)
    streamed = dense and streaming.pays(nest, target, piece_bytes)
    windows = (
        short if streamed else nest.tiled(row, max(16, 4 * nest.unit_bytes // nest.bytes(taps)))
    )
    tiles = (*map(nest.tiled, outer), windows)
    description = Unrolled(boxes, tiles, tuple(looped), tuple(unrolled), real, spill, streamed)
    units = math.prod(int(tile.pieces) for tile in tiles)
    return Program(
        (stage(emit, description, target, units, nest.matrix_bytes, piece_bytes * streamed),)
    )


def emit(k: CpuKernel, d: Unrolled) -> None:
    writer, row = Writer(k, d.boxes), d.tiles[-1].loop
    for spans in pieces(k, writer.axes, d.tiles):
        point, windows = starts(spans), spans[row]
        with streaming.piece(writer, d.streamed, point, windows.length * writer.matrix_step(row)):
            _write(writer, d, point, windows)
    if d.streamed:
        k.drain()


def _write(writer: Writer, d: Unrolled, point: Point, whole: Span) -> None:
    k, boxes, row = writer.k, d.boxes, d.tiles[-1].loop
    axes, taps = boxes.axes, (*d.looped, *d.unrolled, boxes.line)
    inner = _inner_windows(writer, d, point, whole)
    with k.loop(*inner) as window:
        for turn in nested(k, axes, d.looped):
            _move(writer, d, {**point, row: window, **turn})
    if d.spill or any(axis.clipped for axis in axes):
        box = writer.box({loop: Span(0, turns(axes, loop)) for loop in taps})
        for side in margins(k, whole, inner):
            with k.loop(*side) as window:
                for turn in nested(k, axes, [t for t in taps[:-1] if t != boxes.rows]):
                    writer.write({**point, row: window, **turn}, box)


def _inner_windows(writer: Writer, d: Unrolled, point: Point, whole: Span) -> Span:
    """The windows of a row whose moves read nothing outside the image."""
    row, run = d.tiles[-1].loop, d.boxes.line
    axis, inner = writer.axes[row.axis], whole
    if row.partner in (*d.looped, *d.unrolled, run):
        inner = within(whole, *unclipped(axis, *whole))
    else:
        inner = writer.real(row, point, inner)
    if d.spill:
        # Nor may they write past the unit, so its last window is left out.
        inner = within(inner, 0, whole.stop - 1)
        reach = axis.size + axis.before - axis.kernel - d.spill
        inner = within(inner, 0, select(reach < 0, 0, reach // axis.stride + 1))
    first: dict[Loop, Int] = {run: d.real.start}
    last = {loop: turns(writer.axes, loop) - 1 for loop in (*d.looped, *d.unrolled)}
    for corner in (first, last | {run: d.real.stop - 1}):
        inner = inner.only_if(writer.inside({**point, **corner}, [row]))
    return inner


def _move(writer: Writer, d: Unrolled, point: Point) -> None:
    lanes = writer.k.target.vector_bytes // writer.image.type.size
    if len(d.real) > tuning.LONGEST_RUN * lanes:
        source, target = writer.source(point), writer.matrix + writer.target(point)
        for first, some in in_turns(writer.k, len(d.real), tuning.LONGEST_RUN // 2 * lanes):
            for piece in cover(some, tuning.TURN_VECTORS * lanes):
                (target + first + piece.start).store(writer.load(source + first, piece))
        return
    writer.store_in_order(_moves(writer, d, point))


def _moves(writer: Writer, d: Unrolled, point: Point) -> Iterator[tuple[Pointer, Value]]:
    """Loads each vector as it is asked for. They must be stored in this order."""
    run, step = d.boxes.line, writer.image_step(d.boxes.line)
    lanes = writer.k.target.vector_bytes // writer.image.type.size
    sizes = [turns(writer.axes, loop) for loop in (*d.unrolled, run)]
    *counts, length = (size for size in sizes if isinstance(size, int))
    source, target = writer.source(point), writer.matrix + writer.target(point)
    for taps in itertools.product(*map(range, counts)):
        turn = dict(zip(d.unrolled, taps, strict=True))
        start = source + sum(tap * writer.image_step(loop) for loop, tap in turn.items())
        at = target + writer.target(turn)
        if len(d.real) < length:
            for piece in cover(length, lanes):
                yield at + piece.start, writer.filler(len(piece))
        # What spills over is overwritten by the next run.
        cells = range(length + d.spill) if d.spill else d.real
        for piece in cover(len(cells), lanes) if cells else ():
            offsets = [cells[lane] * step for lane in piece]
            yield at + cells[piece.start], writer.load(start, offsets)
