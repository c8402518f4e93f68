"""Large windows that overlap, an axis at a time: a result costs the sum of their sides."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from poolwright.codegen.program import Program, Stage
from poolwright.codegen.target import Target
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels import tuning
from poolwright.kernels.reduce.gpu import shared, team_loops, thread_tiles, tilings
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.selector import Kernel
from poolwright.kernels.windows.folds import chains_are_long
from poolwright.kernels.windows.gpu import described
from poolwright.kernels.windows.operands import inputs, outputs, read_back

HANDLES = {"borders", "cell_weights"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    pooled = [axis for axis in problem.axes if not axis.carried]
    if len(pooled) < 2 or any(axis.adaptive for axis in pooled):
        return "the windows do not fall into several regular axes"
    return problem.inseparable


def cost(problem: ReduceProblem, target: Target) -> float:
    state_bytes, passes = shared.sketch(problem, target).state_bytes, list(_passes(problem))
    states = sum(each.outputs for each in passes[:-1]) * state_bytes
    cycles: float = sum(_schedule(each, target).cost(each, target) for each in passes)
    return cycles + 1.5 * states / tuning.bytes_per_cycle(target)


def _schedule(problem: ReduceProblem, target: Target) -> Kernel:
    return team_loops if tilings.misfit(problem, target) else thread_tiles


def plan(problem: ReduceProblem, target: Target) -> Program:
    axes = described(problem.axes)
    long_chains = chains_are_long((a.most for a in problem.axes if not a.carried), more=24)
    whole = replace(problem, whole=problem.bounds(axes, long_chains))
    reducer, passes = shared.sketch(whole, target), list(_passes(whole))
    stages: list[Stage] = []
    reads, room = inputs(problem.operands), 0
    for each in passes:
        writes, counted = outputs(problem.operands), axes
        if each is not passes[-1]:
            (writes, room), counted = problem.states(reducer, each.outputs, room), ()
        each, reads = replace(each, operands=reads + writes), read_back(writes)
        stages += _schedule(each, target).plan(each, target, counted).stages
    return Program(tuple(stages), shared_bytes=room, explanation=f"{len(stages)} passes")


def _passes(problem: ReduceProblem) -> Iterator[ReduceProblem]:
    """One for each pooled axis, from the innermost. States lie densely in between."""
    lengths = [axis.size for axis in problem.axes]
    axes = problem.axes
    sources: Sequence[int] = [axis.source for axis in problem.axes]
    pooled = [i for i, axis in enumerate(problem.axes) if not axis.carried]
    for number in reversed(pooled):
        windows = [AxisWindow(length, length) for length in lengths]
        windows[number] = problem.axes[number].window
        lengths[number] = windows[number].count
        results: Sequence[int] = dense_strides(lengths, 1)
        if number == pooled[0]:
            results = [axis.result for axis in problem.axes]
        each = zip(axes, windows, sources, results, strict=True)
        yield replace(problem, axes=tuple(a.but(w, source=s, result=r) for a, w, s, r in each))
        sources, axes = results, tuple(replace(axis, border=None) for axis in axes)
