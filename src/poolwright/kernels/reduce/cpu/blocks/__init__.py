"""Small windows over few or no channels: blocks of a row, or of small planes, done in registers.

A block spans several windows of the axis `along`, and the whole of the axes inside it. Taps on
the axes outside are combined first, on whole vectors; `lattice` does the rest.
"""

import math

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.blocks.rows import Blocks, emit
from poolwright.kernels.reduce.cpu.blocks.shape import Shape, row_shape
from poolwright.kernels.reduce.problem import ReduceProblem

_MOST_OUTER_TAPS = 16
_MOST_WORK = 400  # loads and shuffles of one block, roughly
_WORK_PER_TURN = 32
_SEGMENT_BYTES = 16384
_BAND_BYTES = 1 << 16


def misfit(shape: Shape) -> str | None:
    if any(axis.adaptive for axis in shape.outer) or shape.outer_taps > _MOST_OUTER_TAPS:
        return "the window has too many rows, or a varying number, to unroll"
    along, spanned = shape.along.baked(), [shape.along, *shape.inner]
    windows = shape.along.count
    if not along.adaptive:
        windows = min(windows, along.leading + along.trailing + shape.fewest)
    if shape.work(windows) > _MOST_WORK or max(axis.most for axis in spanned) > 32:
        return "a block would be too much code"
    return None


def drawback(problem: ReduceProblem, target: Target) -> str | None:
    """Why tiles would do better."""
    shape = row_shape(problem, target)
    along, outer = shape.along, math.prod(axis.overlap for axis in shape.outer)
    if shape.outputs >= 3 * shape.lanes or shape.outputs % shape.lanes == 0:
        return "the channels fill whole vectors"
    most = 16 if shape.outer_taps == 1 else 7
    if along.overlap > (most * 3 // 4 if shape.inner else most) or outer > 9:
        return "the windows overlap too much"
    # Each tap of a vector of results is then gathered from that many vectors.
    apart = min(along.size // along.count, along.size / shape.lanes)
    # Tiles gain little where no rows are combined, and pick out dilated taps no quicker.
    most = 48 if along.count < shape.lanes else 160 if shape.outer_taps == 1 else 96
    if along.most * apart > most and along.dilation == 1 and not shape.inner:
        return "the taps would take too many shuffles"
    return None


def _parts(problem: ReduceProblem, shape: Shape) -> tuple[bool, int, int, int]:
    """Whether a row's length is baked in, and its windows ahead of, in a turn of, and after the
    loop. A short row has no loop."""
    window, fewest, edges = shape.along.window, shape.fewest, shape.along.baked()
    # Neighbouring turns load the same cells where they meet, so much overlap wants long turns.
    step, most_work = fewest, _WORK_PER_TURN * max(1, shape.along.overlap - 2)
    while step < 4 * fewest and shape.work(2 * step) <= most_work:
        step *= 2
    head, tail = (math.ceil(count / fewest) * fewest for count in (edges.leading, edges.trailing))
    baked = shared.bakes_rows(problem, shape.along) and not shape.along.carried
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


def plan(problem: ReduceProblem, target: Target, shape: Shape) -> Program:
    window, (baked, head, step, tail) = shape.along.window, _parts(problem, shape)
    cells = math.prod(axis.size for axis in [*shape.inner, shape.planar]) * shape.group
    step_bytes = step * window.stride * cells * problem.reduction.source.itemsize
    segment_length = step * max(1, _SEGMENT_BYTES // max(1, step_bytes))
    segments = 1 if baked else Dynamic(max(1, (window.count - head - tail) // segment_length))
    near = abs(shape.along.source) <= 4 * cells
    rows = _rows_together(shape, step or head)
    row_bytes = window.size * cells * problem.reduction.source.itemsize
    row_bytes *= math.prod(axis.size // axis.count or 1 for axis in shape.outer)
    effort = max(1, problem.overlap / 3)
    band = rows * max(1, int(_BAND_BYTES / (rows * row_bytes * effort)))
    bands = max(1, shape.down.count // band)
    dense = baked and shape.down.source == window.size * cells
    ahead = _ahead(problem, shape, rows, cells)
    description = Blocks(
        shared.pooling_of(problem, problem.bounds(), streams=shape.along.source == cells),
        tuple(axis.baked() for axis in shape.outer[:-1]),
        shape.down.baked(strides=dense),
        Dynamic(bands),
        Dynamic(band),
        rows,
        shape.along.baked(size=baked, strides=near),
        tuple(axis.baked(size=True, strides=True) for axis in shape.inner),
        shape.planar.baked(size=True, strides=True),
        shape.group,
        shape.lanes,
        shape.blocks(0, head),
        step,
        shape.blocks(-tail, 0),
        segments,
        segment_length,
        ahead if dense or not shape.outer else Dynamic(ahead),
    )
    count = segments * bands * math.prod(axis.count for axis in shape.outer[:-1])
    results = (step or head) * shape.outputs
    text = f"vectors of {shape.lanes} lanes; blocks of {rows} x {results} results"
    return shared.program(emit, description, problem, target, count, text, effort=effort)


def _ahead(problem: ReduceProblem, shape: Shape, rows: int, pixel: int) -> int:
    """How far to prefetch: along long rows, or past the short ones that are being read."""
    new_rows = rows * math.prod(min(axis.most, axis.stride) for axis in shape.outer)
    along = shared.lead(problem, new_rows)
    length = shape.along.size * pixel
    if not shape.outer or length > 2 * along:
        return along
    down, turns = shape.down, shared.lead(problem, new_rows * length)
    return turns * rows * min(down.stride, down.size) * down.source


def _rows_together(shape: Shape, windows: int) -> int:
    down, edges = shape.down.window, shape.down.baked()
    if shape.layers > 1 or down.dilation > 1 or down.kernel < 2 * down.stride:
        return 1
    is_short = windows == shape.along.count and windows * shape.outputs <= 4 * shape.lanes
    rows = 4 if is_short and shape.work(windows) <= 64 else 2
    return max(1, min(rows, down.count - edges.leading - edges.trailing))
