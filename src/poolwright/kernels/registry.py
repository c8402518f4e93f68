"""Chooses a kernel for a problem: the first of its family's that fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels.windows.operands import FLAG
from poolwright.kernels.windows.problem import Problem


@dataclass(frozen=True)
class Kernel:
    """A module with `plan(problem, target)`, which gives a program. Its name is the kernel's.

    `misfit` says why the kernel does not suit a problem, or nothing if it does.
    """

    module: ModuleType
    misfit: Callable[[Any, Target], str | None] = lambda problem, target: None

    @property
    def name(self) -> str:
        return self.module.__name__.rpartition(".")[2]

    @property
    def summary(self) -> str:
        return (self.module.__doc__ or "").partition("\n")[0]


def select(problem: Problem, target: Target) -> Program:
    program = choose(problem.arranged(target), problem.kernels(target), target)
    if (sequel := problem.sequel) is not None:
        program = replace(program, stages=program.stages + select(sequel, target).stages)
    checked = problem.operands[-1].name == FLAG
    if checked and target.is_gpu and not program.checked:
        from poolwright.codegen.groups import with_cleared_flag

        program = with_cleared_flag(program, problem.operands[-1].buffer, target)
    return replace(program, problem=problem, checked=checked)


def choose(problem: Problem, kernels: Sequence[Kernel], target: Target) -> Program:
    """For a problem that is arranged."""
    passed_over = []
    for kernel in kernels:
        lacking = ", ".join(sorted(problem.needs - getattr(kernel.module, "HANDLES", set())))
        if (
            reason := f"it cannot do {lacking}" if lacking else kernel.misfit(problem, target)
        ) is None:
            break
        passed_over.append(f"  not {kernel.name}: {reason}")
    program: Program = kernel.module.plan(problem, target)
    lines = [f"{kernel.name}: {kernel.summary}", *filter(None, [program.explanation]), *passed_over]
    return replace(program, name=kernel.name, explanation="\n".join(lines))
