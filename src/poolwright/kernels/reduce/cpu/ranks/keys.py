"""Keys in the workspace, with what is amiss with their cells."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from poolwright.codegen.builder import Builder
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import any_lane
from poolwright.codegen.program import Hazard, Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.units import stage
from poolwright.codegen.values import Int, Truth, Value
from poolwright.kernels import tuning
from poolwright.kernels.reduce.ends import Sink
from poolwright.kernels.statistics.quantile import ranks_of, wrapped
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.operands import States, Workspace, array_bytes
from poolwright.kernels.windows.places import Slot


def may_lack(reducer: Reducer) -> bool:
    """Whether a tap may be absent, or in padding."""
    return reducer.reduction.skips or reducer.bounds.has_padding


class Keys:
    """Flaws are counters, unless they are given a `type`."""

    def __init__(
        self, workspace: Workspace, reducer: Reducer, length: Int, type: Type | None = None
    ) -> None:
        self._reducer, ranks = reducer, ranks_of(reducer)
        self.keys = workspace.array(ranks.key, length)
        self.flaws = States(
            tuple(workspace.array(type or t, length) for t, _ in ranks.identity[2:])
        )

    @staticmethod
    def bytes(reducer: Reducer, length: int, type: Type | None = None) -> int:
        ranks = ranks_of(reducer)
        types = [ranks.key, *(type or t for t, _ in ranks.identity[2:])]
        return sum(int(array_bytes(each, length)) for each in types)

    def fill(
        self, k: Builder, states: Iterable[tuple[Int, State]], lanes: int, with_flaws: bool = True
    ) -> Truth:
        """Stores states of so many lanes, or of one; gives whether any has a flaw."""
        ranks = ranks_of(self._reducer)
        seen = {n: k.variable(k.constant(0, ranks.counter, n)) for n in {1, lanes}}
        for offset, state in states:
            found, so_far = ranks.flaws(state), seen[state[0].lanes]
            (self.keys + offset).store(state[0])
            if with_flaws:
                self.flaws.store(offset, tuple(flaw.to(self.flaws.parts[0].type) for flaw in found))
            so_far.set(functools.reduce(operator.or_, found, so_far.get()))
        if not (may_lack(self._reducer) or ranks.counts_nan):
            return False
        return functools.reduce(operator.or_, (any_lane(s.get().differs(0)) for s in seen.values()))


def finish(
    reducer: Reducer,
    output: Sink,
    offset: Int,
    lanes: Sequence[Slot],
    keys: Sequence[Value],
    taps: Int,
    lost: State = (),
) -> None:
    """Stores the windows that have these one or two keys at their quantile, and these flaws."""
    ranks, k = ranks_of(reducer), keys[0].k
    absent, *nans = lost or [k.constant(0, t, len(lanes)) for t, _ in ranks.identity[2:]]
    count = k.value(taps, ranks.counter, len(lanes))
    count = count - absent if may_lack(reducer) else count
    state = wrapped(reducer, (keys[0], keys[-1], count, *nans))
    output.store(Slot(offset, 0, (count,)), lanes, state)


def program(
    emit: Callable[[CpuKernel, Any, bool], None],
    description: Any,
    target: Target,
    units: int,
    explanation: str,
    scratch: int,
    cycles: float,
) -> Program:
    work = cycles * tuning.bytes_per_cycle(target)
    only = stage(emit, description, target, units, work, scratch, Hazard.NONE)
    return Program((only,), explanation=explanation)
