"""A problem in several passes, which leave unfinished states in the workspace."""

from collections.abc import Mapping, Sequence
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


def pass_over(problem: ReduceProblem, step: Step) -> ReduceProblem:
    """It leaves dense outputs, but has no operands of its own yet."""
    windows = [step.get(i, AxisWindow(axis.size, axis.size)) for i, axis in enumerate(problem.axes)]
    each = zip(problem.axes, windows, dense_strides([w.count for w in windows]), strict=True)
    return replace(problem, axes=tuple(axis.but(w, result=stride) for axis, w, stride in each))


def left_by(earlier: ReduceProblem) -> ReduceProblem:
    """What the next pass is over."""
    axes = (
        replace(a, border=None).but(AxisWindow(a.count, a.count), source=a.result)
        for a in earlier.axes
    )
    return replace(earlier, axes=tuple(axes))


class Passes:
    """Gathers their stages, and deals out the workspace."""

    def __init__(self, problem: ReduceProblem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.place = problem.place or Pass(problem.axes, len(problem.operands), 0)
        self.stages: list[Stage] = []
        self.names: list[str] = []

    def after(
        self, earlier: ReduceProblem | Bounds, step: Step, ends: bool = False
    ) -> ReduceProblem:
        """A pass, with room for its states unless it `ends` the problem. The first has bounds."""
        if isinstance(earlier, Bounds):
            each, reads = replace(self.problem, whole=earlier), inputs(self.problem.operands)
        else:
            each, reads = left_by(earlier), read_back(outputs(earlier.operands))
        each = replace(pass_over(each, step), place=self.place)
        if ends:
            pairs = zip(each.axes, self.problem.axes, strict=True)
            axes = tuple(replace(axis, result=whole.result) for axis, whole in pairs)
            return replace(each, axes=axes, operands=reads + outputs(self.problem.operands))
        writes, taken = each.states(
            shared.sketch(each, self.target), each.outputs, self.place.taken
        )
        self.place = self.place._replace(taken=taken)
        return replace(each, operands=reads + writes, place=self.place._replace(whole_axes=()))

    def run(self, each: ReduceProblem) -> ReduceProblem:
        """With its cheapest kernel. It must be the last that was given room."""
        program = selector.choose(each, kernels(), self.target)
        self.stages += program.stages
        self.names.append(program.name)
        self.place = self.place._replace(taken=max(self.place.taken, program.shared_bytes))
        return each

    def program(self, explanation: str, *last: Stage) -> Program:
        return Program((*self.stages, *last), self.place.taken, explanation=explanation)
