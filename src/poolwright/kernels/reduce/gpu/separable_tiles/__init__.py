"""Wide windows on one or two axes: runs down the columns, then through local memory along the rows.

The windows of a run share the cells that they have in common. If those are many, earlier passes
summarise them, from blocks as long as a run: so no size of window costs more than about 100 does.
"""

import math
from dataclasses import replace

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.groups import flat_stage, stage
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels.reduce.gpu import passes, shared, tilings
from poolwright.kernels.reduce.gpu.runs import Run
from poolwright.kernels.reduce.gpu.separable_tiles.shape import Shape, best, pooled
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
    shape, bounds, earlier = found[1], passes.whole_bounds(problem), passes.Passes(problem, target)
    down, row = (
        run and _summarised(earlier, bounds, run, shape) for run in (shape.down, shape.row)
    )
    if not earlier.stages:
        bounds = replace(bounds, short_positions=shared.tile_bounds(problem).short_positions)
    axes, pooling = described(problem.axes), problem.pooling(bounds)
    d = Tiles(pooling, axes, shared.whole_axes(problem) or axes, replace(shape, down=down, row=row))
    count = math.prod(shape.counts(problem.axes))
    farthest = max(extent(problem), earlier.place.taken, count)
    text = " x ".join(str(run.windows) for run in (down, row) if run) + " windows to a run"
    text += f"; summaries by {', '.join(earlier.names)}" * bool(earlier.names)
    if row is None:
        return earlier.program(text, flat_stage(emit_runs, d, target, count, farthest))
    step = row.windows * problem.axes[row.number].stride
    sizes = pooling.reducer(target).identity[0][0].size, outputs(problem.operands)[0].type.size
    states = _layout(shape, shape.columns, step, sizes[0])
    results = _layout(shape, shape.width, row.windows, sizes[1]) if shape.copies else None
    d, choices = replace(d, states=states, results=results), range(32, 1025, 32)
    choices = choices if target.group_threads >= 32 else range(1, 2)
    if down and down.summarised:
        apart = 1 + down.middle // down.head
        turns, longer = divmod(int(down.count(problem.axes[down.number])), apart)
        d = replace(d, weave=(Dynamic(turns), Dynamic(longer)))
    only = stage(emit, d, target, lambda _: count, farthest, shape.threads, choices)
    return earlier.program(f"{text}; tiles of {shape.sides(shape.rows, shape.width)}", only)


def _summarised(earlier: passes.Passes, bounds: Bounds, run: Run, shape: Shape) -> Run:
    """Adds the passes that a run needs. Those of the row also take whole windows down."""
    if not run.summarised:
        return run
    axes = earlier.problem.axes
    heads, middles = run.blocks(axes[run.number])
    others = {d.number: axes[d.number].window for d in [shape.down] if d and d is not run}
    steps = [{run.number: heads}, {**others, run.number: middles}]
    # A middle may lie wholly in the padding, where no real cell can stand in for it.
    last = earlier.add(steps, replace(bounds, has_empty=True), ends=False)
    strides = (*(Dynamic(axis.result) for axis in last.axes[:-1]), 1)
    return replace(run, summaries=read_back(outputs(last.operands)), strides=strides)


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
