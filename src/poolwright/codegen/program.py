"""What the kernels hand to a device: code to compile, and how to launch it."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poolwright.codegen.dynamic import Table
from poolwright.core.lazy import cached_property


class Hazard(enum.Flag):
    """The floating-point exception flags that show a fast kernel's result may be wrong."""

    NONE = 0
    INVALID = enum.auto()
    OVERFLOW = enum.auto()
    UNDERFLOW = enum.auto()


@dataclass(frozen=True)
class Code:
    """A kernel that is not generated yet. Equal keys give equal text; a key includes the target.

    The text is LLVM IR or OpenCL C with one function named `kernel_main`. On a CPU that is
    `void(void **buffers, int64 *parameters, char *scratch, int64 first, int64 last)`: it does
    units first to last - 1, using `scratch` (64-byte aligned, private to the calling thread).
    """

    key: str
    text: Callable[[], str] = field(compare=False)
    plain: bool = False  # it has no vector loops, and so needs few of LLVM's passes


@dataclass(frozen=True)
class Stage:
    """One kernel over `units` independent pieces of work, in any order and on any threads.

    If running `code` raises one of `hazards`, the same units are run again with `exact`,
    which gives the same bits wherever no flag was raised. It is seldom needed, so it is
    compiled on first use.
    """

    code: Code
    parameters: tuple[int, ...]
    units: int
    cost: int  # of all units, in bytes moved or their worth in arithmetic
    scratch_bytes: int = 0
    hazards: Hazard = Hazard.NONE
    exact: Code | None = None
    most_threads: int = 1 << 30  # which bounds the scratch of them all
    tables: tuple[Table, ...] = field(default=(), repr=False)  # the last parameters say where

    @cached_property
    def block(self) -> "np.ndarray[Any, Any]":
        """What a CPU's kernel is given: the parameters, and then the tables."""
        numbers = np.array(self.parameters, np.int64).view(np.uint8)
        starts = self.parameters[len(self.parameters) - len(self.tables) :]
        size = starts[-1] + len(self.tables[-1].data) if starts else len(numbers)
        room = np.zeros(size + 128, np.uint8)
        block = room[-room.ctypes.data % 64 :][: size + -size % 64]
        block[: len(numbers)] = numbers
        for start, table in zip(starts, self.tables, strict=True):
            table.move_to(block[start : start + len(table.data)])
        return block


@dataclass(frozen=True, kw_only=True)
class GpuStage(Stage):
    """A stage whose `units` are groups of `threads` threads; see `codegen.gpu`.

    `variant(threads, aligned)` gives the same bits with another of the `choices` of group size,
    or for buffers that are not aligned to 16 bytes.
    """

    threads: int
    aligned: bool
    choices: tuple[int, ...]
    parameter_bytes: int
    variant: Callable[[int, bool], "GpuStage"] = field(compare=False)


@dataclass(frozen=True)
class Program:
    """Stages that run in turn. `shared_bytes` of workspace follow the buffers as one more.

    Cut the units of each stage into `parts` equal ranges, and the ranges of one part need none of
    another's. `divided` gives the same bits in more parts, for callers with their own threads.
    """

    stages: tuple[Stage, ...]
    shared_bytes: int = 0
    name: str = ""
    explanation: str = ""
    problem: object = None  # what it solves
    checked: bool = False  # its last output is a flag, which on a CPU the caller clears
    strands: int = 1  # the parts of several stages
    divided: "Callable[[], Program] | None" = field(default=None, compare=False)

    @property
    def parts(self) -> int:
        return self.stages[0].units if len(self.stages) == 1 else self.strands
