"""The CPU device: programs compiled for this machine, and the fast ways to call them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.codegen.target import Target
from poolwright.core.quant import Quant
from poolwright.kernels.program import Program
from poolwright.runtime import bridge, llvm
from poolwright.runtime.launch import Launch
from poolwright.runtime.lock import LOCK
from poolwright.runtime.memory import Operand
from poolwright.runtime.records import STATE

__all__ = ["CallCache", "Executable", "Operand", "assembly"]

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
        self._launch = Launch(program, inputs, outputs)
        self.workspace_bytes = self._launch.workspace_bytes
        self._native = bridge.builtin("launch", self._holder())
        self.launch_raw = functools.partial(self._native, *_ALL_UNITS)

    def allocate(self) -> list[NDArray[Any]]:
        """Fresh outputs."""
        first = len(self.inputs)
        return [self._launch.operands.allocate(first + i) for i in range(len(self.outputs))]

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
        """A native `run(x, out=None)` for one input. Anything unusual goes to `fallback`."""
        return bridge.builtin("run", self._holder(fallback)) if len(self.inputs) == 1 else fallback

    def _holder(self, extra: object = None) -> tuple[int, object, Launch]:
        return self._launch.address, extra, self._launch


class CallCache:
    """Remembers which executable serves a call, by its array's geometry and its options.

    `call(x, out, *options)` returns the result, or None if Python must look at the call.
    """

    def __init__(self, limit: int = 1024) -> None:
        self.call: Callable[..., Any] = lambda *_: None
        self._limit = limit
        self._table: dict[bytes, object] = {}
        self._key_of: Callable[..., bytes | None] | None = None

    def __len__(self) -> int:
        return len(self._table)

    def remember(self, executable: Executable, options: Sequence[object]) -> None:
        if self._key_of is None:
            self.call = bridge.builtin("call", self._table)
            self._key_of = bridge.builtin("key_of")
        # A key spells a class by its address, so the options are kept alive with it.
        holder = executable._holder(options)
        key = self._key_of(holder[0], *options) if len(executable.inputs) == 1 else None
        if key is not None:
            self._table[key] = holder
        if len(self._table) > self._limit:
            for oldest in list(self._table)[: self._limit // 8 + 1]:
                self._table.pop(oldest, None)

    def clear(self) -> None:
        self._table.clear()


def _flatteners() -> dict[type, Callable[[Any], object]]:
    """Built-in functions that turn other kinds of option into numbers, strings and tuples."""
    flatteners: dict[type, Callable[[Any], object]] = {
        Quant: operator.attrgetter("scale", "zero_point")
    }
    for dtype in map(np.dtype, "?bBhHiIlLqQefd"):
        flatteners[type(dtype)] = operator.attrgetter("byteorder")
        flatteners[dtype.type] = np.generic.item
    return flatteners


STATE.flatteners = id(bridge.immortal(_flatteners()))
