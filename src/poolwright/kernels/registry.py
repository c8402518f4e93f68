"""The table of named kernels. For a problem, the first that fits is chosen; the last fits all."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from poolwright.codegen.target import Target
from poolwright.kernels.program import Program


@dataclass(frozen=True)
class Kernel:
    """`misfit` says why this kernel does not suit a problem, or nothing if it does."""

    name: str
    summary: str
    misfit: Callable[[Any, Target], str | None]
    program: Callable[[Any, Target], Program]


@dataclass(frozen=True)
class Table:
    """The kernels for one kind of problem, which `arrange` first puts in the form they take."""

    kernels: tuple[Kernel, ...]
    arrange: Callable[[Any], Any] = lambda problem: problem


# For each kind of problem, the modules whose TABLE serves CPUs and GPUs. They load on first use.
TABLES = {
    "PoolProblem": ("cpu.pooling", "gpu.pooling"),
    "Im2ColProblem": ("cpu.im2col", "gpu.im2col"),
    "Col2ImProblem": ("cpu.col2im", "gpu.col2im"),
    "GradientProblem": ("cpu.gradient", "gpu.gradient"),
    "IndexedProblem": ("cpu.indexed", "gpu.indexed"),
}


def table(kind: str, gpu: bool) -> Table:
    found: Table = importlib.import_module(f"poolwright.kernels.{TABLES[kind][gpu]}").TABLE
    return found


def select(problem: object, target: Target) -> Program:
    candidates = table(type(problem).__name__, target.is_gpu)
    arranged = candidates.arrange(problem)
    passed_over = []
    for kernel in candidates.kernels:
        if (reason := kernel.misfit(arranged, target)) is None:
            break
        passed_over.append(f"  not {kernel.name}: {reason}")
    program = kernel.program(arranged, target)
    if target.is_gpu and type(problem).__name__ == "PoolProblem" and arranged.reduction.checked:
        from poolwright.kernels.gpu.frame import with_cleared_flag

        program = with_cleared_flag(program, 2 + 2 * arranged.reduction.masked, target)
    checked = getattr(problem, "op", "") == "put" or (
        type(problem).__name__ == "PoolProblem" and arranged.reduction.checked
    )
    lines = [f"{kernel.name}: {kernel.summary}", *filter(None, [program.explanation]), *passed_over]
    return replace(
        program, name=kernel.name, explanation="\n".join(lines), problem=problem, checked=checked
    )
