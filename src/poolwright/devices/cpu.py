"""The CPU device: programs compiled for this machine, and the fast ways to call them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.runtime import llvm
from poolwright.runtime.launch import Launch
from poolwright.runtime.lock import LOCK
from poolwright.runtime.memory import Operand

__all__ = ["Executable", "Operand", "assembly"]

_ALL_UNITS = (0, -1)


def assembly(program: Program, target: Target) -> str:
    """The machine code of every stage, for any target."""
    with LOCK:
        return "\n".join(llvm.assembly(stage.code.text(), target) for stage in program.stages)


class Executable:
    """A program whose buffers are `inputs`, `outputs` and its shared workspace.

    Any number of threads may run it at once. `launch_raw(threads, *addresses)` is `launch` without
    the keywords, and without any Python.
    """

    def __init__(
        self, program: Program, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> None:
        self.program = program
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        # Later stages need all of the earlier ones, so only a lone stage can be run in parts.
        self.units = program.stages[0].units if len(program.stages) == 1 else 1
        self.described = Launch(program, inputs, outputs)
        self.workspace_bytes = self.described.workspace_bytes
        self._native = self.described.starter()
        self.launch_raw = functools.partial(self._native, *_ALL_UNITS)

    def launch(
        self, *buffers: int | NDArray[Any], part: tuple[int, int] | None = None, threads: int = 0
    ) -> None:
        """Runs on addresses or arrays, one for each operand, which the caller has checked.

        `part` is a range of `units` to do on this thread. `threads`, if not 0, caps this call's.
        """
        if part is not None and not 0 <= part[0] <= part[1] <= self.units:
            raise ValueError(f"part={part} lies outside the program's {self.units} units")
        if part is None or part == (0, self.units):
            self._native(*_ALL_UNITS, threads if part is None else 1, *buffers)
        elif part[0] < part[1]:
            self._native(*part, 1, *buffers)

    run = launch

    def entry(self, fallback: Callable[..., Any]) -> Callable[..., Any]:
        return self.described.entry(fallback)
