"""The CPU device: programs compiled for this machine, and the fast ways to call them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.core.lazy import cached_property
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
        self.described = Launch(program, inputs, outputs)
        self.workspace_bytes = self.described.workspace_bytes
        self._native = self.described.starter()
        self.launch_raw = functools.partial(self._native, *_ALL_UNITS)

    @cached_property
    def _in_parts(self) -> Program:
        program = self.program
        divided = program.divided() if program.divided else program
        return divided if divided.parts > program.parts else program

    @cached_property
    def _for_parts(self) -> Launch:
        is_same = self._in_parts is self.program
        return self.described if is_same else Launch(self._in_parts, self.inputs, self.outputs)

    @cached_property
    def _start_part(self) -> Callable[..., None]:
        return self._for_parts.starter()

    @property
    def units(self) -> int:
        return self._in_parts.parts

    def launch(
        self,
        *buffers: int | NDArray[Any],
        part: tuple[int, int] | None = None,
        threads: int = 0,
        workspace: NDArray[Any] | None = None,
    ) -> None:
        """Runs on addresses or arrays, one for each operand, which the caller has checked.

        `part` is a range of `units` to do on this thread. `threads`, if not 0, caps this call's.
        """
        if part is not None and not 0 <= part[0] <= part[1] <= self.units:
            raise ValueError(f"part={part} lies outside the program's {self.units} units")
        if part is None or part == (0, self.units):
            launch, start = self.described, self._native
            work = *_ALL_UNITS, threads if part is None else 1
        elif part[0] < part[1]:
            launch, start, work = self._for_parts, self._start_part, (*part, 1)
        else:
            return
        if workspace is None:
            start(*work, *buffers)
        else:
            launch.start_within(workspace, *work, *buffers)

    run = launch

    def entry(self, fallback: Callable[..., Any]) -> Callable[..., Any]:
        return self.described.entry(fallback)
