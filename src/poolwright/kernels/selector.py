"""Chooses a kernel for a problem: the one of a table's that is estimated to be cheapest.

A kernel is a module, which gives it its name. It has these functions of `(problem, target)`:

- `misfit`, if it cannot do every problem that its table is for: why not, or None. Too much code
  is such a reason.
- `cost`, unless it is alone in its table: about how many cycles it takes, of one core or of a
  whole GPU. It counts its steps at `tuning.PRICES`, and leaves out moving each operand once.
- `plan`, which gives the program.

Its `HANDLES` lists which of a problem's `needs` it can meet.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import TypeAlias

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import tuning
from poolwright.kernels.windows.problem import Problem, once

Kernel: TypeAlias = ModuleType


def name_of(kernel: Kernel) -> str:
    return kernel.__name__.rpartition(".")[2]


def summary_of(kernel: Kernel) -> str:
    return (kernel.__doc__ or "").partition("\n")[0]


@once
def _needs(problem: Problem, target: Target) -> set[str]:
    return problem.needs


def misfit(kernel: Kernel, problem: Problem, target: Target) -> str | None:
    if lacking := _needs(problem, target) - getattr(kernel, "HANDLES", set()):
        return f"it cannot do {', '.join(sorted(lacking))}"
    return kernel.misfit(problem, target) if hasattr(kernel, "misfit") else None


def costs(problem: Problem, kernels: Sequence[Kernel], target: Target) -> dict[Kernel, float]:
    """Of those that can do an arranged problem."""
    able = [kernel for kernel in kernels if misfit(kernel, problem, target) is None]
    return {kernel: kernel.cost(problem, target) if kernels[1:] else 0 for kernel in able}


def _estimates(problem: Problem, kernels: Sequence[Kernel], target: Target) -> dict[Kernel, float]:
    """Memory and arithmetic overlap, but not wholly."""
    moving = problem.traffic / tuning.bytes_per_cycle(target)
    return {k: math.hypot(cost, moving) for k, cost in costs(problem, kernels, target).items()}


def choose(problem: Problem, kernels: Sequence[Kernel], target: Target) -> Program:
    """For a problem that is arranged. Of kernels that are level, the table's first is taken."""
    cycles = _estimates(problem, kernels, target)
    level = (1 if target.is_gpu else tuning.LEVEL) * min(cycles.values())
    best = next(k for k in cycles if cycles[k] <= level)
    program: Program = best.plan(problem, target)
    return replace(program, name=name_of(best))


def explanation(
    program: Program, problem: Problem, kernels: Sequence[Kernel], target: Target
) -> str:
    """What the chosen kernel does, and the estimate or the misfit of each."""
    best = next(kernel for kernel in kernels if name_of(kernel) == program.name)
    lines = [f"{program.name}: {summary_of(best)}", *filter(None, [program.explanation])]
    cycles = _estimates(problem, kernels, target)
    for k in sorted(kernels, key=lambda k: cycles.get(k, math.inf)) if kernels[1:] else ():
        verdict = f"about {cycles[k]:,.0f} cycles" if k in cycles else misfit(k, problem, target)
        lines.append(f"  {'' if k in cycles else 'not '}{name_of(k)}: {verdict}")
    return "\n".join(lines)
