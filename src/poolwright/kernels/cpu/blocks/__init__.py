"""Small windows over few or no channels: blocks of a row, or of small planes, done in registers.

A block spans several windows of the axis `along`, and the whole of the axes inside it. Taps on
the axes outside are combined first, on whole vectors; `lattice` does the rest.
"""

import math

from poolwright.codegen.target import Target
from poolwright.kernels.axes import Arranged
from poolwright.kernels.cpu import stage
from poolwright.kernels.cpu.blocks.rows import Blocks, emit
from poolwright.kernels.cpu.blocks.shape import Shape, planes_shape, row_shape
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.program import Program

_MOST_OUTER_TAPS = 16
_MOST_WORK = 400  # loads and shuffles of one block, roughly
_WORK_PER_TURN = 32
_SEGMENT_BYTES = 16384
_BAND_BYTES = 1 << 16


def _misfit(shape: Shape) -> str | None:
    if any(axis.window.adaptive for axis in shape.outer) or shape.outer_taps > _MOST_OUTER_TAPS:
        return "the window has too many rows, or a varying number, to unroll"
    along, spanned = shape.along.axis(), [shape.along, *shape.inner]
    windows = shape.along.window.count
    if not along.adaptive:
        windows = min(windows, along.leading + along.trailing + shape.fewest)
    if shape.work(windows) > _MOST_WORK or max(axis.taps for axis in spanned) > 32:
        return "a block would be too much code"
    return None


def rows_misfit(problem: Arranged, target: Target) -> str | None:
    shape = row_shape(problem, target)
    if shape.has_channels:
        return "there are channels inside the rows"
    return _misfit(shape)


def pixels_misfit(problem: Arranged, target: Target) -> str | None:
    shape = row_shape(problem, target)
    return _misfit(shape) if shape.has_channels else "there are no channels inside the rows"


def planes_misfit(problem: Arranged, target: Target) -> str | None:
    shape = planes_shape(problem, target)
    if len(shape.inner) == len(row_shape(problem, target).inner):
        return "a row of results fills enough of a vector"
    return _misfit(shape)


def drawback(problem: Arranged, target: Target) -> str | None:
    """Why tiles would do better."""
    shape = row_shape(problem, target)
    along, outer = shape.along, math.prod(axis.overlap for axis in shape.outer)
    if shape.outputs >= 3 * shape.lanes or shape.outputs % shape.lanes == 0:
        return "the channels fill whole vectors"
    most = 16 if shape.outer_taps == 1 else 7
    if along.overlap > (most * 3 // 4 if shape.inner else most) or outer > 9:
        return "the windows overlap too much"
    # Each tap of a vector of results is then gathered from that many vectors.
    apart = min(along.window.size // along.window.count, along.window.size / shape.lanes)
    # Tiles gain little where no rows are combined, and pick out dilated taps no quicker.
    most = 48 if along.window.count < shape.lanes else 160 if shape.outer_taps == 1 else 96
    if along.taps * apart > most and along.window.dilation == 1 and not shape.inner:
        return "the taps would take too many shuffles"
    return None


def planes_drawback(problem: Arranged, target: Target) -> str | None:
    return "the windows overlap too much" if problem.overlap > 64 else None


def plan_rows(problem: Arranged, target: Target) -> Program:
    return _plan(problem, target, row_shape(problem, target))


def plan_planes(problem: Arranged, target: Target) -> Program:
    return _plan(problem, target, planes_shape(problem, target))


def _parts(problem: Arranged, shape: Shape) -> tuple[bool, int, int, int]:
    """Whether a row's length is baked in, and its windows ahead of, in a turn of, and after the
    loop. A short row has no loop."""
    window, fewest, edges = shape.along.window, shape.fewest, shape.along.axis()
    # Neighbouring turns load the same cells where they meet, so much overlap wants long turns.
    step, most_work = fewest, _WORK_PER_TURN * max(1, shape.along.overlap - 2)
    while step < 4 * fewest and shape.work(2 * step) <= most_work:
        step *= 2
    head, tail = (math.ceil(count / fewest) * fewest for count in (edges.leading, edges.trailing))
    baked = stage.bakes_rows(problem, shape.along) and not shape.along.carried
    while not baked and step > fewest and window.count < head + tail + step:
        step //= 2
    whole = window.adaptive or window.count < head + tail + step * (1 + baked)
    if whole or (baked and shape.work(window.count) <= _MOST_WORK / 2):
        return True, window.count, 0, 0
    if baked:
        tail = edges.trailing + (window.count - head - edges.trailing) % step
        if tail and window.count - head - fewest >= step:
            tail = max(tail, fewest)
    return baked, head, step, tail


def _plan(problem: Arranged, target: Target, shape: Shape) -> Program:
    window, (baked, head, step, tail) = shape.along.window, _parts(problem, shape)
    cells = math.prod(axis.window.size for axis in [*shape.inner, shape.planar]) * shape.group
    step_bytes = step * window.stride * cells * problem.reduction.source.itemsize
    segment_length = step * max(1, _SEGMENT_BYTES // max(1, step_bytes))
    segments = 1 if baked else Dynamic(max(1, (window.count - head - tail) // segment_length))
    near = abs(shape.along.source) <= 4 * cells
    rows = _rows_together(shape, step or head)
    row_bytes = window.size * cells * problem.reduction.source.itemsize
    row_bytes *= math.prod(axis.window.size // axis.window.count or 1 for axis in shape.outer)
    effort = max(1, problem.overlap / 3)
    band = rows * max(1, int(_BAND_BYTES / (rows * row_bytes * effort)))
    bands = max(1, shape.down.window.count // band)
    dense = baked and shape.down.source == window.size * cells
    ahead = _ahead(problem, shape, rows, cells)
    description = Blocks(
        stage.pooling_of(problem, problem.bounds(()), streams=shape.along.source == cells),
        tuple(axis.axis() for axis in shape.outer[:-1]),
        shape.down.axis(strides=dense),
        Dynamic(bands),
        Dynamic(band),
        rows,
        shape.along.axis(size=baked, strides=near),
        tuple(axis.axis(size=True, strides=True) for axis in shape.inner),
        shape.planar.axis(size=True, strides=True),
        shape.group,
        shape.lanes,
        shape.blocks(0, head),
        step,
        shape.blocks(-tail, 0),
        segments,
        segment_length,
        ahead if dense or not shape.outer else Dynamic(ahead),
    )
    count = segments * bands * math.prod(axis.window.count for axis in shape.outer[:-1])
    results = (step or head) * shape.outputs
    text = f"vectors of {shape.lanes} lanes; blocks of {rows} x {results} results"
    return stage.program(emit, description, problem, target, count, text, effort=effort)


def _ahead(problem: Arranged, shape: Shape, rows: int, pixel: int) -> int:
    """How far to prefetch: along long rows, or past the short ones that are being read."""
    new_rows = rows * math.prod(min(axis.taps, axis.window.stride) for axis in shape.outer)
    along = stage.lead(problem, new_rows)
    length = shape.along.window.size * pixel
    if not shape.outer or length > 2 * along:
        return along
    down, turns = shape.down, stage.lead(problem, new_rows * length)
    return turns * rows * min(down.window.stride, down.window.size) * down.source


def _rows_together(shape: Shape, windows: int) -> int:
    down, edges = shape.down.window, shape.down.axis()
    if shape.layers > 1 or down.dilation > 1 or down.kernel < 2 * down.stride:
        return 1
    is_short = windows == shape.along.window.count and windows * shape.outputs <= 4 * shape.lanes
    rows = 4 if is_short and shape.work(windows) <= 64 else 2
    return max(1, min(rows, down.count - edges.leading - edges.trailing))
