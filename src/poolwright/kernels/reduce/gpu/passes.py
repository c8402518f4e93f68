"""A problem in several passes, which leave unfinished states in the workspace."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from poolwright.codegen.program import Program, Stage
from poolwright.codegen.target import Target
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels import selector
from poolwright.kernels.reduce.gpu import shared, staged_tiles, team_loops, thread_tiles
from poolwright.kernels.reduce.problem import Pass, ReduceProblem
from poolwright.kernels.statistics.reducer import Bounds
from poolwright.kernels.windows.folds import chains_are_long
from poolwright.kernels.windows.gpu import described
from poolwright.kernels.windows.operands import inputs, outputs, read_back

# The windows of one pass, by the number of their axis. It keeps the other axes as they are.
Step: TypeAlias = Mapping[int, AxisWindow]


def whole_bounds(problem: ReduceProblem) -> Bounds:
    long_chains = chains_are_long((a.most for a in problem.axes if not a.carried), more=40)
    return problem.bounds(described(problem.axes), long_chains)


def kernels() -> Sequence[selector.Kernel]:
    """Those that can do a pass. The last may have passes of its own."""
    from poolwright.kernels.reduce.gpu import separable_tiles

    return thread_tiles, staged_tiles, team_loops, separable_tiles


def problems(problem: ReduceProblem, steps: Sequence[Step], ends: bool) -> Iterator[ReduceProblem]:
    """One for each step, without its operands. If it `ends`, the last gives `problem`'s outputs."""
    axes = problem.axes
    for step in steps:
        windows = [step.get(i, AxisWindow(axis.size, axis.size)) for i, axis in enumerate(axes)]
        results: Sequence[int] = dense_strides([w.count for w in windows])
        if ends and step is steps[-1]:
            results = [axis.result for axis in problem.axes]
        axes = tuple(a.but(w, result=r) for a, w, r in zip(axes, windows, results, strict=True))
        yield replace(problem, axes=axes)
        axes = tuple(
            replace(a, border=None).but(AxisWindow(a.count, a.count), source=a.result) for a in axes
        )


class Passes:
    """Gathers their stages, and deals out the workspace."""

    def __init__(self, problem: ReduceProblem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.place = problem.place or Pass(problem.axes, len(problem.operands), 0)
        self.stages: list[Stage] = []
        self.names: list[str] = []

    def add(self, steps: Sequence[Step], bounds: Bounds, ends: bool) -> ReduceProblem:
        """Gives the last pass."""
        whole = replace(self.problem, whole=bounds)
        reducer, reads = shared.sketch(whole, self.target), inputs(whole.operands)
        for number, each in enumerate(problems(whole, steps, ends), 1):
            writes, place = outputs(whole.operands), self.place
            if number < len(steps) or not ends:
                length = math.prod(axis.count for axis in each.axes)
                writes, taken = replace(each, place=place).states(reducer, length, place.taken)
                place = place._replace(whole_axes=(), taken=taken)
            each = replace(each, operands=reads + writes, place=place)
            program = selector.choose(each, kernels(), self.target)
            self.stages += program.stages
            self.names.append(program.name)
            self.place = self.place._replace(taken=max(place.taken, program.shared_bytes))
            reads = read_back(writes)
        return each

    def program(self, explanation: str, *last: Stage) -> Program:
        return Program((*self.stages, *last), self.place.taken, explanation=explanation)
