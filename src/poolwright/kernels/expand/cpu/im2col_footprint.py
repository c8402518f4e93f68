"""im2col of a footprint into rows: neighbouring taps move as one run, and a patch is unrolled."""

import math
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import ceil_power, cover
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import stage
from poolwright.codegen.values import dot, select
from poolwright.kernels import costs, tuning
from poolwright.kernels.expand.cpu import im2col_lines
from poolwright.kernels.expand.cpu.nest import (
    Loop,
    Nest,
    Point,
    Tiled,
    nest_of,
    pieces,
    starts,
    turns,
)
from poolwright.kernels.expand.cpu.writer import Boxes, Writer
from poolwright.kernels.expand.problem import ExpandProblem, Listed
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.borders import Span, margins, unclipped, within
from poolwright.kernels.windows.problem import once

HANDLES = {"footprint"}


@dataclass(frozen=True)
class Run:
    """Cells that are neighbours in both the image and the patch."""

    taps: tuple[int, ...]  # of the first, along the footprint's axes
    start: int  # in the patch
    length: int  # that is moved, which may spill over into the next run


@dataclass(frozen=True)
class Footprint:
    boxes: Boxes
    tiles: tuple[Tiled, ...]
    row: Loop
    listed: Listed
    runs: tuple[Run, ...]
    spill: int  # how many pixels a move may read past a window


def _row(nest: Nest) -> Loop | None:
    """The innermost loop over windows, if inside it a patch is whole pixels, one after another."""
    inner = [loop for loop in nest.loops if loop.taps]
    pixel = math.prod(map(nest.turns, inner))
    for loop in inner:
        steps = nest.image_step(loop), nest.matrix_step(loop)
        if steps != (1, 1) or nest.axes[loop.axis].clipped or loop not in nest.loops[-2:]:
            return None
    rows = [loop for loop in nest.loops if not loop.taps]
    return rows[-1] if rows and nest.problem.entry_step == pixel else None


@once
def _runs(problem: ExpandProblem, target: Target) -> tuple[tuple[Run, ...], int]:
    """And the `spill`."""
    nest, pixel = nest_of(problem, target), problem.entry_step
    row, lanes = _row(nest), target.vector_bytes // problem.itemsize
    assert row is not None
    steps = [nest.image_step(Loop(axis, True)) for axis in problem.entry_taps]
    runs: list[Run] = []
    end = None
    for entry, taps in enumerate(
        zip(*(t.tolist() for t in problem.entry_taps.values()), strict=True)
    ):
        offset = sum(tap * step for tap, step in zip(taps, steps, strict=True))
        run = runs.pop() if offset == end else Run(taps, entry * pixel, 0)
        runs.append(replace(run, length=run.length + pixel))
        end = offset + pixel
    if (nest.axes[row.axis].source, nest.matrix_step(row)) != (pixel, nest.entries * pixel):
        return tuple(runs), 0
    rounded = [replace(r, length=ceil_power(r.length)) if r.length < lanes else r for r in runs]
    spill = max(a.length - b.length for a, b in zip(rounded, runs, strict=True))
    return tuple(rounded), -(-spill // pixel)


def _moves(problem: ExpandProblem, target: Target) -> int:
    lanes = target.vector_bytes // problem.itemsize
    return sum(-(-run.length // lanes) for run in _runs(problem, target)[0])


def misfit(problem: ExpandProblem, target: Target) -> str | None:
    nest = nest_of(problem, target)
    if problem.listed is None or _row(nest) is None:
        return "patches are not rows of whole pixels under a footprint"
    is_small = nest.entries <= tuning.MOST_WORK * target.vector_bytes
    if not is_small or _moves(problem, target) > tuning.MOST_WORK:
        return "a patch would be too much code"
    return None


def cost(problem: ExpandProblem, target: Target) -> float:
    nest = nest_of(problem, target)
    row, share = _row(nest), costs.interior(*problem.axes)
    assert row is not None
    patches = nest.matrix_bytes / problem.itemsize / nest.entries / problem.entry_step
    ends = 2 * nest.entries * PRICES.row / nest.turns(row)
    unrolled = patches * (_moves(problem, target) * PRICES.move * 0.8 + ends)
    return share * unrolled + (1 - share) * im2col_lines.cost(problem, target) * tuning.LEVEL**2


def plan(problem: ExpandProblem, target: Target) -> Program:
    nest = nest_of(problem, target)
    row, (*outer, line) = _row(nest), nest.loops
    assert row is not None and problem.listed is not None
    patch_bytes = nest.entries * problem.entry_step * problem.itemsize
    windows = max(64, tuning.unit_bytes(target) // patch_bytes)
    tiles = [nest.tiled(x, nest.turns(x) if x.taps else windows * (x == row)) for x in nest.loops]
    rows = outer[-1] if outer and outer[-1].axis != line.axis else None
    boxes = Boxes.of(nest, target, {}, rows)
    description = Footprint(boxes, tuple(tiles), row, problem.listed, *_runs(problem, target))
    units = math.prod(int(tile.pieces) for tile in tiles)
    return Program((stage(emit, description, target, units, nest.matrix_bytes),))


def emit(k: CpuKernel, d: Footprint) -> None:
    writer = Writer(k, d.boxes)
    for spans in pieces(k, writer.axes, d.tiles):
        point, whole = starts(spans), spans[d.row]
        inner = _inner_windows(writer, d, point, whole)
        with k.loop(*inner) as window:
            _move(writer, d, {**point, d.row: window})
        for side in margins(k, whole, inner):
            writer.write_listed(d.listed, point, writer.box({**spans, d.row: side}))


def _inner_windows(writer: Writer, d: Footprint, point: Point, whole: Span) -> Span:
    """Those whose moves read nothing outside the image, and write nothing past the unit."""
    axis = writer.axes[d.row.axis]
    inner = within(whole, *unclipped(axis, *whole))
    if d.spill:
        reach = axis.size - 1 - axis.start(0, axis.kernel - 1) - d.spill
        inner = within(inner, 0, select(reach < 0, 0, reach // axis.stride + 1))
        inner = within(inner, 0, whole.stop - 1)
    taps = [Loop(number, True) for number in d.listed.axes]
    for corner in ({}, {loop: turns(writer.axes, loop) - 1 for loop in taps}):
        inner = inner.only_if(writer.inside({**point, **corner}, [d.row]))
    return inner


def _move(writer: Writer, d: Footprint, point: Point) -> None:
    source, patch = writer.source(point), writer.matrix + writer.target(point)
    steps = [writer.image_step(Loop(number, True)) for number in d.listed.axes]
    lanes = writer.k.target.vector_bytes // writer.image.type.size
    writer.store_in_order(
        (patch + (run.start + piece.start), writer.load(source + dot(run.taps, steps), piece))
        for run in d.runs
        for piece in cover(run.length, lanes)
    )
