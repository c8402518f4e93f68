"""Large windows that overlap, in passes: an axis or two at a time, or first their common blocks."""

import math
from collections.abc import Iterator
from dataclasses import replace

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.core.window import AxisWindow
from poolwright.kernels import selector, tuning
from poolwright.kernels.reduce.gpu import passes, shared
from poolwright.kernels.reduce.gpu.passes import Passes, Step
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import Bounds
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if problem.taps <= tuning.SHARED_TAPS or problem.overlap <= 1:
        return "the windows are small, or do not overlap"
    if any(axis.adaptive for axis in problem.axes) or not any(_ways(problem)):
        return "the windows do not fall into regular axes or blocks"
    return problem.inseparable


def cost(problem: ReduceProblem, target: Target) -> float:
    return _best(problem, target)[0]


def plan(problem: ReduceProblem, target: Target) -> Program:
    each, (*steps, last) = Passes(problem, target), _best(problem, target)[1]
    earlier: ReduceProblem | Bounds = passes.whole_bounds(problem)
    for step in steps:
        earlier = each.run(each.after(earlier, step))
    each.run(each.after(earlier, last, ends=True))
    return each.program(", then ".join(each.names))


def _ways(problem: ReduceProblem) -> Iterator[list[Step]]:
    pooled = {i: axis.window for i, axis in enumerate(problem.axes) if not axis.carried}
    singly: list[Step] = [{i: w} for i, w in pooled.items()]
    if len(pooled) > 1:
        yield singly[::-1]
    if len(pooled) > 2:
        yield [*singly[:-2], {**singly[-2], **singly[-1]}]
    blocks, rest = {}, dict(pooled)
    for i, w in pooled.items():
        if (n := math.gcd(w.kernel, w.stride, w.before)) > 1 == w.dilation:
            count = -(-min(w.size, w.size + w.overhang) // n)
            blocks[i] = AxisWindow(w.size, count, n, n)
            rest[i] = AxisWindow(count, w.count, w.kernel // n, w.stride // n, 1, w.before // n)
    if blocks:
        yield [blocks, rest]


@once
def _best(problem: ReduceProblem, target: Target) -> tuple[float, list[Step]]:
    state_bytes = shared.sketch(problem, target).state_bytes
    whole = replace(problem, whole=problem.bounds())

    def cycles(steps: list[Step]) -> float:
        total, read, each = 0.0, problem.source_bytes, whole
        for step in steps:
            each = passes.pass_over(each if each is whole else passes.left_by(each), step)
            moving = (read + each.outputs * state_bytes) / tuning.bytes_per_cycle(target)
            least = min(selector.costs(each, passes.kernels(), target).values())
            total, read = total + math.hypot(least, moving), each.outputs * state_bytes
        # The estimates are for reading cells, which long states take more than.
        return total * 0.95 * math.pow(max(1, state_bytes / 4), 0.3)

    return min(((cycles(steps), steps) for steps in _ways(problem)), key=lambda pair: pair[0])
