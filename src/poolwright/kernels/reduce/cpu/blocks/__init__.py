"""Small windows over few or no channels: blocks of a row, or of small planes, done in registers.

A block spans several windows of the axis `along`, and the whole of the axes inside it. Taps on
the axes outside are combined first, on whole vectors; `lattice` does the rest.
"""

import math

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import rung
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.blocks.rows import Blocks, emit
from poolwright.kernels.reduce.cpu.blocks.shape import Shape
from poolwright.kernels.reduce.cpu.steps import steps_of
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import UNIT


def misfit(shape: Shape) -> str | None:
    if any(axis.adaptive for axis in shape.outer) or shape.outer_taps > tuning.MOST_ROWS:
        return "the window has too many rows, or a varying number, to unroll"
    along, spanned = shape.along, [shape.along, *shape.inner]
    windows = shape.along.count
    if not along.adaptive:
        windows = min(windows, along.leading + along.trailing + shape.fewest)
    if (
        shape.code(windows) > tuning.MOST_WORK
        or max(axis.most for axis in spanned) > tuning.MOST_TAPS
    ):
        return "a block would be too much code"
    return None


def cost(problem: ReduceProblem, target: Target, shape: Shape) -> float:
    s, (baked, head, step, tail) = steps_of(problem, target), _parts(problem, shape)
    along, down, lanes, windows = shape.along, shape.down, shape.lanes, step or head
    axes, rows = [along, *shape.inner], _rows_together(shape, windows)
    sizes = [min(along.size, along.spanned(windows)), *(axis.size for axis in shape.inner)]
    # The outer axes are reduced as the block is loaded. Rows at a border share nothing.
    cells, last, load = (
        math.prod(sizes),
        axes[-1],
        s.load + 2 * (shape.group > 1) * PRICES.operation,
    )
    if shape.group == 1 and shape.planar is UNIT:
        runs = ((axis, math.prod(sizes[i:])) for i, axis in reversed(list(enumerate(axes[:-1], 1))))
        run = next((run for axis, run in runs if axis.source != run * last.source), 0)
        load += costs.gather(target, lanes, last.source, s.itemsize) + (
            run and costs.pieced(lanes, run)
        )
    load += 2 * PRICES.near_line * costs.crowd(down.source * s.itemsize, down.spanned(rows) + rows)
    clamps = s.reducer.idempotent and all(axis.dilation == 1 for axis in shape.outer)
    share = costs.interior(down) if clamps else costs.interior(*shape.outer)
    (loads, combines), layers = costs.slid(down, rows), shape.outer_taps / down.most
    inner = loads * layers * load + (combines + loads * (layers - 1)) * s.combine
    edge = shape.outer_taps * (load + (not clamps) * s.blank + s.combine) - s.combine
    block = math.ceil(cells / lanes) * (share * inner + (1 - share) * edge)
    reloads = shape.outer_taps == 1 and [type for type, _ in s.reducer.identity] == [
        s.reducer.source
    ]
    for i, axis in enumerate(axes):
        if axis.carried:
            continue
        run, count, vectors = math.prod(sizes[i + 1 :]), axis.count if i else windows, cells / lanes
        cells = cells * count // sizes[i]
        # Each tap of a vector of results is shuffled together from some source vectors.
        apart = sizes[i] / count if axis.adaptive or (i and count * run < lanes) else axis.stride
        sources = min(math.ceil(vectors), 1 + (apart - 1) * max(0, 1 - run / lanes))
        size = s.size * (run & -run)  # of the lanes that move together
        is_regular = not i and run.bit_count() == 1 and apart in (1, 2, 4, 8, 16)
        sources -= (is_regular and size < target.shuffled_bytes) / 2
        pick = s.parts * sources * costs.shuffle(target, size) if run % lanes else 0
        pick = PRICES.load if reloads and not i and apart == 1 else pick
        taps = axis.most * shape.layers
        block += math.ceil(cells / lanes) * (taps * pick + (taps - s.reducer.separable) * s.combine)
    finish = share * s.finish + (1 - share) * s.edge
    finish += (rows > 1) * max(0, down.most - target.registers * 3 // 8) * (s.read + s.write)
    block += (
        math.ceil(cells / lanes) * finish + (last.result != shape.planar.size) * cells * PRICES.lane
    )
    block = block * shape.planar.size + (s.parts > 1) * shape.work(windows) * PRICES.spill
    middle = max(0, along.count - head - tail)
    turns = (head + tail) / step + math.ceil(middle / step) if step else 1
    lines = math.prod(axis.count for axis in shape.outer)
    jumps = shape.outputs >= tuning.LIVE_VECTORS * lanes and shared.is_remote(problem, target)
    is_own = baked or not all(a.carried and problem.bakes_channels(a.size) for a in shape.inner)
    total = lines * (turns * block + shape.outer_taps * PRICES.lane / rows)
    return total + jumps * s.far + is_own * problem.own_kernel


def _parts(problem: ReduceProblem, shape: Shape) -> tuple[bool, int, int, int]:
    """Whether a row's length is baked in, and its windows ahead of, in a turn of, and after the
    loop. A short row has no loop."""
    along, fewest = shape.along, shape.fewest
    # Neighbouring turns load the same cells where they meet, so much overlap wants long turns.
    step, most_work = fewest, tuning.TURN_WORK * max(1, along.overlap - 2)
    while step < tuning.TURN_VECTORS * fewest and shape.code(2 * step) <= most_work:
        step *= 2
    head, tail = (math.ceil(count / fewest) * fewest for count in (along.leading, along.trailing))
    baked = shared.bakes_rows(problem, along) and not along.carried
    if problem.is_fleeting and not along.adaptive and along.count < head + tail + step:
        # Blocks overlap, so that rows of many lengths share them.
        short = rung(fewest, along.count - along.leading - along.trailing)
        if short * shape.outputs >= tuning.SCATTERED_LANES and short < along.count:
            ends = (math.ceil(count / short) * short for count in (along.leading, along.trailing))
            return False, next(ends), short, next(ends)
    while not baked and step > fewest and along.count < head + tail + step:
        step //= 2
    whole = along.adaptive or along.count < head + tail + step * (1 + baked)
    if whole or (baked and shape.code(along.count) <= tuning.MOST_WORK / 2):
        return True, along.count, 0, 0
    if baked:
        tail = along.trailing + (along.count - head - along.trailing) % step
        if tail and along.count - head - fewest >= step:
            tail = max(tail, fewest)
    return baked, head, step, tail


def plan(problem: ReduceProblem, target: Target, shape: Shape) -> Program:
    window, (baked, head, step, tail) = shape.along.window, _parts(problem, shape)
    cells = math.prod(axis.size for axis in [*shape.inner, shape.planar]) * shape.group
    step_bytes = step * window.stride * cells * problem.reduction.source.itemsize
    segment_length = step * max(1, tuning.near_bytes(target, 1 / 2) // max(1, step_bytes))
    segments = 1 if baked else Dynamic(max(1, (window.count - head - tail) // segment_length))
    near = abs(shape.along.source) <= tuning.NEAR * cells
    rows = _rows_together(shape, step or head)
    row_bytes = window.size * cells * problem.reduction.source.itemsize
    row_bytes *= math.prod(axis.size // axis.count or 1 for axis in shape.outer)
    effort = max(1, problem.overlap / 3)
    band = rows * max(1, int(tuning.unit_bytes(target) / (rows * row_bytes * effort)))
    bands = max(1, shape.down.count // band)
    dense = baked and shape.down.source == window.size * cells
    ahead = _ahead(problem, shape, rows, cells)
    is_heavy = rows == 1 and (shape.effort > 2 or shape.layers > 1)
    description = Blocks(
        problem.pooling(
            problem.bounds(), shape.along.source == cells and shared.is_far(problem, target)
        ),
        tuple(axis.baked() for axis in shape.outer[:-1]),
        shape.down.baked(strides=dense),
        Dynamic(bands),
        Dynamic(band),
        rows,
        is_heavy and sum(map(shape.code, filter(None, (head, step, tail)))) > tuning.MOST_WORK / 2,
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
    down = shape.down
    if shape.layers > 1 or down.dilation > 1 or down.kernel < 2 * down.stride:
        return 1
    if shape.effort > 2:  # loads are the least of it
        return 1
    is_short = (
        windows == shape.along.count
        and windows * shape.outputs <= tuning.TURN_VECTORS * shape.lanes
    )
    rows = tuning.BAND if is_short and shape.work(windows) <= 2 * tuning.TURN_WORK else 2
    return max(1, min(rows, down.count - down.leading - down.trailing))
