"""The mode of windows too large to sort in registers: a team counts each in a hash table.

A slot holds the number of the first cell that claimed it, and its votes. Both have 32 bits, since
not every device has wider atomics.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import THREADS, stage, unravel
from poolwright.codegen.lanes import ceil_power, floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, U32, U64, storage
from poolwright.codegen.values import Int, Value, maximum, select
from poolwright.core.errors import DeviceError
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu.team import Team
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.mode import GOLDEN_RATIO, Votes
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.taps import real_cells

HANDLES = {"borders", "footprint", "scans"}

_SLOT_BYTES = 8
_RESULT_BYTES = 24  # what a thread shares with its team at the end
_MOST_CELLS = 2**31 - 1
_FREE = -1


@dataclass(frozen=True)
class Counting:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    team: Team
    slots: int  # a power of two
    tables: Int  # in the workspace, one for each group; if 0, they are in local memory


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return None if problem.reduction.statistic.votes else "it is only for the mode"


def cost(problem: ReduceProblem, target: Target) -> float:
    team = min(max(1, problem.taps // 4), tuning.LARGEST_GROUP)
    return costs.launch(problem.outputs * team, 60 + 450 * problem.taps / team)


def plan(problem: ReduceProblem, target: Target) -> Program:
    cells = math.prod(axis.most_cells for axis in problem.axes)
    if cells > _MOST_CELLS:
        raise DeviceError(
            f"on a GPU the mode takes windows of up to {_MOST_CELLS} cells, and these have "
            f"{cells}; use device='cpu'"
        )
    slots = 2 * ceil_power(min(cells, 1 << storage(problem.reduction.source).bits))
    team = Team(floor_power(min(max(1, cells // 4), tuning.LARGEST_GROUP, target.group_threads)))
    axes, results, tables = described(problem.axes), problem.outputs, 0
    choices = team.choices(target, _RESULT_BYTES - -slots * _SLOT_BYTES // team.size)
    if slots > tuning.MOST_LOCAL_SLOTS or not choices:
        choices = [team.size]
        tables = Dynamic(min(results, max(1, tuning.MOST_WORKSPACE // (slots * _SLOT_BYTES))))
    d = Counting(problem.pooling(problem.bounds(axes)), axes, team, slots, tables)
    farthest = max(extent(problem), 2 * slots * tables, results * team.size)
    only = stage(
        emit, d, target, lambda n: tables or team.groups(results, n), farthest, THREADS, choices
    )
    text = f"{team.size} threads to a window; a table of {slots} slots"
    return Program((only,), shared_bytes=tables * slots * _SLOT_BYTES, explanation=text)


def emit(k: GpuKernel, d: Counting) -> None:
    reducer, source, output = d.pooling.open(k, fast=False)
    mode = reducer.core
    assert isinstance(mode, Votes)
    type, team, counts = mode.order.type, d.team, [axis.count for axis in d.axes]
    member, in_workspace = team.member(k), isinstance(d.tables, Value)
    if in_workspace:
        owners = k.buffer(len(d.pooling.operands), I32) + k.group * (2 * d.slots)
    else:
        owners = k.local(I32, k.threads // team.size * 2 * d.slots) + team.seat(k) * (2 * d.slots)
    votes = owners + d.slots

    def count(group: Int) -> None:
        windows, spare = team.result(k, counts, group)
        levels = real_cells(d.axes, windows)
        lengths = [level.turns for level in levels]

        def cell(number: Int) -> State:
            at = Place()
            for level, turn in zip(levels, unravel(number, lengths), strict=True):
                at = level.moved(at, turn)
            return source.load(at, [Place()])

        with k.loop(member, d.slots, team.size) as slot:
            (owners + slot).store(k.constant(_FREE, I32))
            (votes + slot).store(k.constant(0, I32))
        k.barrier(in_workspace)
        lowest, zero = k.constant(type.lowest, type), k.constant(0, I32)
        nobody = k.constant(type.highest, type)  # NaN, for floats
        tally = [k.variable(part) for part in (zero, nobody, lowest, zero)]
        with k.loop(member, math.prod(lengths), team.size) as number:
            key, weight, *_ = cell(number)
            with k.when(weight.differs(0)):
                shift = 65 - d.slots.bit_length()
                probe = k.variable((key.to(U64) * GOLDEN_RATIO >> shift).to(U32).to(k.index))
                with k.forever():
                    owner = k.atomic("cmpxchg", owners + probe.get(), _FREE, number)
                    k.leave_unless(owner.differs(_FREE))
                    k.leave_unless(cell(owner.to(k.index))[0].differs(key))
                    probe.set(probe.get() + 1 & d.slots - 1)
                # Whoever casts a value's last vote sees its full count.
                vote = (k.atomic("add", votes + probe.get(), 1) + 1, key, key, k.constant(1, I32))
                merged = _merged([tuple(part.get() for part in tally), vote])
                for part, value in zip(tally, merged, strict=True):
                    part.set(value)
        with team.joined(k, tuple(part.get() for part in tally), _merged, spare) as whole:
            _, best, largest, total = whole
            totals = [total.to(part) for part, _ in reducer.identity[1:]]
            state = (mode.unless_nan(best, largest), *totals)
            output.store(slot_of(d.axes, windows), [Slot()], state)

    if not in_workspace:
        count(k.group)
        return
    with k.loop(k.group, math.prod(counts), d.tables) as group:
        count(group)
        k.barrier(global_too=True)


def _merged(tallies: Sequence[State]) -> State:
    """A tally is the most votes, the key that has them, the largest key, and all the votes."""
    most, best, largest, total = tallies[0]
    for votes, key, large, cast in tallies[1:]:
        best = select((votes > most) | votes.equals(most) & (key < best), key, best)
        most, largest, total = maximum(most, votes), maximum(largest, large), total + cast
    return most, best, largest, total
