"""Wide windows on one or two axes: runs down the columns, then through local memory along the rows.

The windows of a run share the cells that they have in common. If those are many, earlier passes
summarise them, from blocks as long as a run: so no size of window costs more than about 100 does.
"""

import math
from dataclasses import replace
from functools import partial

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.groups import flat_stage, stage
from poolwright.codegen.program import Program, Stage
from poolwright.codegen.target import Target
from poolwright.core.window import AxisWindow
from poolwright.kernels.reduce.gpu import passes, shared, tilings
from poolwright.kernels.reduce.gpu.runs import Run, Summaries
from poolwright.kernels.reduce.gpu.separable_tiles.shape import (
    Shape,
    best,
    cycles,
    pooled,
    tiles_of,
)
from poolwright.kernels.reduce.gpu.separable_tiles.tiles import Layout, Tiles, emit, emit_runs
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import Bounds
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.operands import outputs, read_back

HANDLES = {"borders", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if reason := problem.inseparable:
        return reason
    if len(pooled(problem)) not in (1, 2):
        return "it is for one or two pooled axes"
    return None if best(problem, target) else "no tile fits local memory"


def cost(problem: ReduceProblem, target: Target) -> float:
    found = best(problem, target)
    assert found is not None
    return found[0]


def plan(problem: ReduceProblem, target: Target) -> Program:
    found = best(problem, target)
    assert found is not None
    bounds, earlier = passes.whole_bounds(problem), passes.Passes(problem, target)
    # A middle may lie wholly in the padding, where no real cell can stand in for it.
    shape = _summarised(earlier, replace(bounds, has_empty=True), found[1])
    if not earlier.stages:
        bounds = replace(bounds, short_positions=shared.tile_bounds(problem).short_positions)
    text = (
        " x ".join(str(run.windows) for run in (shape.down, shape.row) if run) + " windows to a run"
    )
    text += f"; summaries by {', '.join(earlier.names)}" * bool(earlier.names)
    text += f"; tiles of {shape.sides(shape.rows, shape.width)}" if shape.row else ""
    return earlier.program(text, _stage(problem, earlier, bounds, shape))


def _stage(
    problem: ReduceProblem,
    earlier: passes.Passes,
    bounds: Bounds,
    shape: Shape,
    totals: Summaries | None = None,
) -> Stage:
    axes, pooling, target = described(problem.axes), problem.pooling(bounds), earlier.target
    d = Tiles(pooling, axes, shared.whole_axes(problem) or axes, shape, totals)
    count, down, row = math.prod(shape.counts(problem.axes)), shape.down, shape.row
    farthest = max(extent(problem), earlier.place.taken, count)
    if row is None:
        return flat_stage(emit_runs, d, target, count, farthest)
    step = row.windows * problem.axes[row.number].stride
    sizes = pooling.reducer(target).identity[0][0].size, outputs(problem.operands)[0].type.size
    results = _layout(shape, shape.width, row.windows, sizes[1]) if shape.copies else None
    d = replace(d, states=_layout(shape, shape.columns, step, sizes[0]), results=results)
    if down and down.summarised:
        apart = 1 + down.middle // down.head
        turns, longer = divmod(int(down.count(problem.axes[down.number])), apart)
        d = replace(d, weave=(Dynamic(turns), Dynamic(longer)))
    choices = range(32, 1025, 32) if target.group_threads >= 32 else range(1, 2)
    return stage(emit, d, target, lambda _: count, farthest, shape.threads, choices)


def _summarised(earlier: passes.Passes, bounds: Bounds, shape: Shape) -> Shape:
    """Adds the passes that the runs need. Those of the row also take whole windows down."""
    axes, down, row = earlier.problem.axes, shape.down, shape.row
    others = {down.number: axes[down.number].window} if down else {}
    across = None
    if down and down.summarised:
        heads, middles = down.blocks(axes[down.number])
        blocks = earlier.after(bounds, {down.number: heads})
        if row and row.summarised:
            across = _both_blocks(earlier, bounds, shape, _summaries(blocks))
            w, rows = others[down.number], across.axes[down.number]
            others[down.number] = replace(w, size=rows.count, before=w.before - rows.before)
        else:
            earlier.run(blocks)
        last = earlier.run(earlier.after(blocks, {down.number: middles}))
        down = replace(down, summaries=_summaries(last, read=True))
    if row and row.summarised:
        heads, middles = row.blocks(axes[row.number])
        across = across or earlier.run(earlier.after(bounds, {row.number: heads}))
        last = earlier.run(earlier.after(across, {**others, row.number: middles}))
        row = replace(row, summaries=_summaries(last, read=True))
    return replace(shape, down=down, row=row)


def _both_blocks(
    earlier: passes.Passes, bounds: Bounds, shape: Shape, totals: Summaries
) -> ReduceProblem:
    """The pass that takes the row's blocks. It leaves those down as `totals` on the way, so its
    rows are all of theirs, padding included."""
    axes, down, row, target = earlier.problem.axes, shape.down, shape.row, earlier.target
    assert down is not None
    assert row is not None
    bands, heads = (run.blocks(axes[run.number])[0] for run in (down, row))
    rows = AxisWindow(bands.size, bands.count * down.head, before=bands.before)
    each = earlier.after(bounds, {down.number: rows, row.number: heads})
    runs = Run(down.number, down.head, 1), Run(row.number, 1, row.head, row.head)
    reducer = shared.sketch(each, target)
    channels = shape.tile[-1] if row.number < len(axes) - 1 else 1
    empty = Shape(*runs, shape.lanes, (*[1] * (len(axes) - 1), channels))
    tile = min(tiles_of(each, target, reducer, empty), key=partial(cycles, each, target, reducer))
    earlier.stages.append(_stage(each, earlier, bounds, tile, totals))
    earlier.names.append("itself")
    return each


def _summaries(each: ReduceProblem, read: bool = False) -> Summaries:
    states, strides = outputs(each.operands), (Dynamic(axis.result) for axis in each.axes[:-1])
    return Summaries(read_back(states) if read else states, (*strides, 1))


def _layout(shape: Shape, length: int, step: int, size: int) -> Layout:
    """Rows are padded so that the threads of a warp, whose runs are `step` apart, share no bank."""
    assert shape.row is not None
    sides, threads = shape.sides(shape.rows, length), shape.sides(shape.rows, shape.across)
    threads[-1] //= shape.lanes
    steps = [1] * len(sides)
    steps[-1], steps[shape.row.number] = shape.lanes, step

    def padded(padding: int) -> Layout:
        strides, total = [0] * len(sides), 1
        for i in reversed(range(len(sides))):
            strides[i] = total
            total = total * sides[i] + padding * (i == shape.row.number)  # type: ignore[union-attr]
        return Layout(tuple(strides), total)

    def turns(layout: Layout) -> int:
        apart = (n * stride * size for n, stride in zip(steps, layout.strides, strict=True))
        return tilings.bank_turns(list(zip(threads, apart, strict=True)), shape.lanes * size)

    return min(map(padded, range(0, shape.most_padding + 1, shape.lanes)), key=turns)
