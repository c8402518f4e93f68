"""The mode of windows too large to sort in registers: a team counts each in a hash table.

A slot holds the number of the first cell that claimed it, and its votes. Both have 32 bits, since
not every device has wider atomics. If windows are too few to fill a GPU, several groups count in
each table, between a stage that clears it and one that joins their tallies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import THREADS, flat_stage, item, stage, unravel
from poolwright.codegen.lanes import ceil_power, floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, U32, U64, storage
from poolwright.codegen.values import (
    Int,
    Pointer,
    Value,
    ceil_div,
    is_number,
    maximum,
    minimum,
    select,
)
from poolwright.core.errors import DeviceError
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu import shared
from poolwright.kernels.reduce.gpu.team import Team
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.mode import GOLDEN_RATIO, Votes
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.folds import Accumulator
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.operands import States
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
    parts: Int = 1  # groups that share one of those


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return None if problem.reduction.statistic.votes else "it is only for the mode"


def cost(problem: ReduceProblem, target: Target) -> float:
    team = min(max(1, problem.taps // 4), tuning.LARGEST_GROUP)
    team *= shared.parts(problem, team)
    return costs.launch(problem.outputs * team, 60 + 650 * problem.taps / team)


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
        room = max(tuning.MOST_WORKSPACE, problem.source_bytes)
        tables = Dynamic(min(results, max(1, room // (slots * _SLOT_BYTES))))
    d = Counting(problem.pooling(problem.bounds(axes)), axes, team, slots, tables)
    parts = shared.parts(problem, team.size)
    if parts > 1 and (results - 1) * slots * _SLOT_BYTES <= tuning.MOST_TABLE_BYTES:
        return _in_parts(problem, target, replace(d, tables=Dynamic(results), parts=Dynamic(parts)))
    farthest = max(extent(problem), 2 * slots * tables, results * team.size)
    only = stage(
        emit, d, target, lambda n: tables or team.groups(results, n), farthest, THREADS, choices
    )
    text = f"{team.size} threads to a window; a table of {slots} slots"
    return Program((only,), shared_bytes=tables * slots * _SLOT_BYTES, explanation=text)


def _in_parts(problem: ReduceProblem, target: Target, d: Counting) -> Program:
    tables, threads = int(d.tables), d.team.size
    groups = tables * int(d.parts)
    room = tables * d.slots * _SLOT_BYTES + groups * 4 * 8
    farthest = max(extent(problem), room)
    stages = (
        flat_stage(emit_clear, d, target, tables * d.slots, farthest),
        stage(emit, d, target, lambda _: groups, farthest, threads, [threads]),
        stage(emit_join, d, target, lambda _: tables, farthest, threads, [threads]),
    )
    text = f"{int(d.parts)} x {threads} threads to a window; a table of {d.slots} slots"
    return Program(stages, room, explanation=text)


def emit(k: GpuKernel, d: Counting) -> None:
    reducer, source, _ = d.pooling.open(k, fast=False)
    team, counts = d.team, [axis.count for axis in d.axes]
    member, in_workspace = team.member(k), isinstance(d.tables, Value)
    table, part = unravel(k.group, [d.tables, d.parts])
    if in_workspace:
        owners = _table(k, d, table)
    else:
        owners = k.local(I32, k.threads // team.size * 2 * d.slots) + team.seat(k) * (2 * d.slots)

    def count(group: Int) -> None:
        windows, spare = team.result(k, counts, group)
        levels = real_cells(d.axes, windows)
        lengths = [level.turns for level in levels]

        def cell(number: Int) -> State:
            at = Place()
            for level, turn in zip(levels, unravel(number, lengths), strict=True):
                at = level.moved(at, turn)
            return source.load(at, [Place()])

        def cast(key: Value, number: Value, votes: Value) -> None:
            shift = 65 - d.slots.bit_length()
            probe = k.variable((key.to(U64) * GOLDEN_RATIO >> shift).to(U32).to(k.index))
            with k.forever():
                owner = k.atomic("cmpxchg", owners + probe.get(), _FREE, number)
                k.leave_unless(owner.differs(_FREE))
                k.leave_unless(cell(owner.to(k.index))[0].differs(key))
                probe.set(probe.get() + 1 & d.slots - 1)
            # Whoever casts a value's last votes sees its full count.
            full = k.atomic("add", owners + d.slots + probe.get(), votes) + votes
            tally.set(_merged([tally.get(), (full, key, key, votes)]))

        if is_number(d.parts, 1):
            with k.loop(member, d.slots, team.size) as slot:
                _clear(d, owners + slot)
            k.barrier(in_workspace)
        tally, share = Accumulator(reducer, _no_votes(k, d)), ceil_div(math.prod(lengths), d.parts)
        stop = k.value(minimum((part + 1) * share, math.prod(lengths)), k.index)
        # A thread saves up its votes for as long as its cells are alike.
        held, first, votes = k.variable(tally.get()[1]), k.variable(0), k.variable(tally.get()[0])
        with k.when(part * share + member < stop):
            with k.loop(part * share + member, stop + team.size, team.size) as number:
                key, weight, *_ = cell(minimum(number, stop - 1))
                counts_now = weight.differs(0) & (number < stop)
                ends = (number >= stop) | counts_now & key.differs(held.get())
                with k.when(ends & (votes.get() > 0)):
                    cast(held.get(), first.get(), votes.get())
                    votes.set(0)
                with k.when(counts_now):
                    held.set(key)
                    first.set(number)
                    votes.set(votes.get() + 1)
        with team.joined(k, tally.get(), _merged, spare) as whole:
            if is_number(d.parts, 1):
                _store(k, d, windows, whole)
            else:
                _tally(k, d, k.group).store(0, whole)

    if not in_workspace or not is_number(d.parts, 1):
        count(table)
        return
    with k.loop(k.group, math.prod(counts), d.tables) as group:
        count(group)
        k.barrier(global_too=True)


def emit_clear(k: GpuKernel, d: Counting) -> None:
    with item(k, [d.tables, d.slots]) as (table, slot):
        _clear(d, _table(k, d, table) + slot)


def emit_join(k: GpuKernel, d: Counting) -> None:
    windows, spare = d.team.result(k, [axis.count for axis in d.axes], k.group)
    tally = Accumulator(d.pooling.reducer(k.target), _no_votes(k, d))
    with k.loop(k.thread, d.parts, k.threads) as part:
        tally.set(_merged([tally.get(), _tally(k, d, k.group * d.parts + part).read(0, 1)]))
    with d.team.joined(k, tally.get(), _merged, spare) as whole:
        _store(k, d, windows, whole)


def _table(k: GpuKernel, d: Counting, number: Int) -> Pointer:
    return k.buffer(len(d.pooling.operands), I32) + number * (2 * d.slots)


def _clear(d: Counting, slot: Pointer) -> None:
    slot.store(slot.k.constant(_FREE, I32))
    (slot + d.slots).store(slot.k.constant(0, I32))


def _tally(k: GpuKernel, d: Counting, group: Int) -> States:
    """Where a group leaves its own, after the tables."""
    first = _table(k, d, d.tables).cast(U64) + group * 4
    return States(tuple((first + i).cast(part.type) for i, part in enumerate(_no_votes(k, d))))


def _no_votes(k: GpuKernel, d: Counting) -> State:
    """The best key is then the highest, which for floats is NaN."""
    type, zero = d.pooling.reducer(k.target).identity[0][0], k.constant(0, I32)
    return zero, k.constant(type.highest, type), k.constant(type.lowest, type), zero


def _store(k: GpuKernel, d: Counting, windows: Sequence[Int], tally: State) -> None:
    (reducer, _, output), (_, best, largest, total) = d.pooling.open(k, fast=False), tally
    assert isinstance(reducer.core, Votes)
    totals = [total.to(part) for part, _ in reducer.identity[1:]]
    output.store(
        slot_of(d.axes, windows), [Slot()], (reducer.core.unless_nan(best, largest), *totals)
    )


def _merged(tallies: Sequence[State]) -> State:
    """A tally is the most votes, the key that has them, the largest key, and all the votes."""
    most, best, largest, total = tallies[0]
    for votes, key, large, cast in tallies[1:]:
        best = select((votes > most) | votes.equals(most) & (key < best), key, best)
        most, largest, total = maximum(most, votes), maximum(largest, large), total + cast
    return most, best, largest, total
