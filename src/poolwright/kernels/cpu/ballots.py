"""The mode of windows too large to sort in registers: a hash table counts each window's values."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import ceil_power
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64, U64, storage
from poolwright.codegen.values import Int, Value, maximum, select
from poolwright.kernels.access import Place, Slot, Workspace, array_bytes
from poolwright.kernels.axes import Arranged, Axis
from poolwright.kernels.cpu import stage
from poolwright.kernels.cpu.frame import units
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.program import Program
from poolwright.kernels.reducers.mode import GOLDEN_RATIO, Mode
from poolwright.kernels.taps import each_cell, slot_of


@dataclass(frozen=True)
class Ballots:
    pooling: stage.Pooling
    axes: tuple[Axis, ...]
    slots: Int  # a power of two
    shift: Int  # takes a hash down to a slot


def misfit(problem: Arranged, target: Target) -> str | None:
    if problem.reduction.op != "mode":
        return "it is only for the mode"
    return None if problem.taps > Mode.MOST_SORTED else "the window can be sorted in registers"


def plan(problem: Arranged, target: Target) -> Program:
    axes = tuple(axis.axis() for axis in problem.axes)
    cells = math.prod(axis.window.most_cells for axis in problem.axes)
    slots = 2 * ceil_power(min(cells, 1 << storage(problem.reduction.source).bits))
    pooling = stage.pooling_of(problem, problem.bounds(axes))
    description = Ballots(pooling, axes, Dynamic(slots), Dynamic(65 - slots.bit_length()))
    scratch = 3 * int(array_bytes(I64, slots))
    text = f"a table of {slots} slots"
    effort = 30 * max(1, problem.overlap)
    return stage.program(
        emit, description, problem, target, problem.outputs, text, lambda _: scratch, effort
    )


def emit(k: CpuKernel, d: Ballots, hasty: bool) -> None:
    reducer, source, output = d.pooling.open(k, hasty)
    mode = reducer.core
    assert isinstance(mode, Mode)
    type, workspace = mode.order.type, Workspace(k.scratch)
    keys, votes, taken = (workspace.array(t, d.slots) for t in (type, I64, I64))
    with k.loop(0, d.slots) as slot:
        (votes + slot).store(k.constant(0, I64))

    for windows in units(k, [axis.count for axis in d.axes]):
        candidates = k.variable(0)
        # Labels come in runs, and counting a run needs no table.
        current, streak = k.variable(k.constant(0, type)), k.variable(0)

        def record() -> None:
            key = current.get()
            probe = k.variable((key.to(U64) * GOLDEN_RATIO >> k.value(d.shift, U64)).to(I64))
            with k.forever():
                slot = probe.get()
                k.leave_unless(((votes + slot).load() > 0) & (keys + slot).load().differs(key))
                probe.set(slot + 1 & d.slots - 1)
            slot = probe.get()
            before = (votes + slot).load()
            (keys + slot).store(key)
            (votes + slot).store(before + streak.get())
            (taken + candidates.get()).store(slot)
            candidates.set(candidates.get() + (before.equals(0) & (streak.get() > 0)).to(I64))

        for at in each_cell(k, d.axes, windows, Place()):
            key, weight, *_ = source.load(at, [Place()])
            with k.when(key.differs(current.get())):
                record()
                current.set(key)
                streak.set(0)
            streak.set(streak.get() + weight.to(I64))

        record()

        best, largest = (k.variable(k.constant(type.lowest, type)) for _ in range(2))
        most, total = k.variable(0), k.variable(0)
        with k.loop(0, candidates.get()) as i:
            slot = (taken + i).load()
            key, count = (keys + slot).load(), (votes + slot).load()
            (votes + slot).store(k.constant(0, I64))
            wins = (count > most.get()) | count.equals(most.get()) & (key < best.get())
            best.set(select(wins, key, best.get()))
            most.set(maximum(most.get(), count))
            largest.set(maximum(largest.get(), key))
            total.set(total.get() + count)
        counts: list[Value] = [total.get().to(part) for part, _ in reducer.identity[1:]]
        state = (mode.unless_nan(best.get(), largest.get()), *counts)
        output.store(slot_of(d.axes, windows), [Slot()], state)
