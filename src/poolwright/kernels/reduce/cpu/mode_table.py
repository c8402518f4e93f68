"""The mode of windows too large to sort in registers: a hash table counts each window's values."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import ceil_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64, U64, Type, storage
from poolwright.codegen.units import units
from poolwright.codegen.values import Int, Pointer, Value, maximum, select
from poolwright.kernels import costs
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.mode import GOLDEN_RATIO, Votes
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.folds import each
from poolwright.kernels.windows.operands import Workspace, array_bytes
from poolwright.kernels.windows.places import Place, Slot, slot_of, steps
from poolwright.kernels.windows.taps import real_cells

HANDLES = {"borders", "footprint", "weights", "cell_weights", "shares", "scans"}


@dataclass(frozen=True)
class HashTable:
    slots: Int  # a power of two
    shift: Int  # takes a hash down to a slot

    @staticmethod
    def of(problem: ReduceProblem, cells: int) -> "HashTable":
        slots = 2 * ceil_power(min(cells, 1 << storage(problem.reduction.source).bits))
        return HashTable(Dynamic(slots), Dynamic(65 - slots.bit_length()))

    def find(self, key: Value, keys: Pointer, marks: Pointer) -> Value:
        """The slot that has this key, or else a free one, whose mark is 0."""
        k = key.k
        probe = k.variable((key.to(U64) * GOLDEN_RATIO >> k.value(self.shift, U64)).to(I64))
        with k.forever():
            slot = probe.get()
            k.leave_unless((marks + slot).load().differs(0) & (keys + slot).load().differs(key))
            probe.set(slot + 1 & self.slots - 1)
        return probe.get()


@dataclass(frozen=True)
class Counting:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    table: HashTable
    stretch: int  # cells of a window's row that one comparison can add to a run


def cost(problem: ReduceProblem, target: Target) -> float:
    cells = math.prod(map(costs.mean_cells, problem.axes))
    rows = cells / costs.mean_cells(problem.rows_last[-1])
    return problem.outputs * (cells * PRICES.vote + (1 + rows) * PRICES.loop)


def plan(problem: ReduceProblem, target: Target) -> Program:
    *others, row = problem.rows_last
    is_even = not (row.border or row.weight or row.shares or problem.reduction.weighs)
    is_dense = abs(row.source) == row.dilation == 1 and is_even
    axes = (*(axis.baked() for axis in others), row.baked(strides=is_dense))
    stretch = min(row.most_cells, 16) if is_dense else 1
    table = HashTable.of(problem, math.prod(axis.most_cells for axis in problem.axes))
    description = Counting(problem.pooling(problem.bounds(axes)), axes, table, stretch)
    scratch = 3 * int(array_bytes(I64, table.slots))
    text = f"a table of {int(table.slots)} slots"
    effort = 30 * max(1, problem.overlap)
    return shared.program(
        emit, description, problem, target, problem.outputs, text, lambda _: scratch, effort
    )


def emit(k: CpuKernel, d: Counting, fast: bool) -> None:
    reducer, source, output = d.pooling.open(k, fast)
    mode = reducer.core
    assert isinstance(mode, Votes)
    count = _Count(k, d, mode)
    for windows in units(k, [axis.count for axis in d.axes]):
        *levels, (cells, _, moved) = real_cells(d.axes, windows)
        for at in each(k, levels, Place()):
            done = k.variable(0)
            if d.stretch > 1:
                lanes = steps(d.axes[-1], d.stretch)[0]
                with k.forever():
                    k.leave_unless(done.get() <= cells - d.stretch)
                    k.leave_unless(count.continues(source.load(moved(at, done.get()), lanes)))
                    count.lengthen(d.stretch)
                    done.set(done.get() + d.stretch)
            with k.loop(done.get(), cells) as i:
                count.add(source.load(moved(at, i), [Place()]))
        winner, votes = count.close()
        state = (winner, *(votes.to(type) for type, _ in reducer.identity[1:]))
        output.store(slot_of(d.axes, windows), [Slot()], state)


class _Count:
    """The votes of one window. Labels come in runs, and those of the one in hand are in `streak`.

    Weights add up tap by tap, so that labels with equal ones tie.
    """

    def __init__(self, k: CpuKernel, d: Counting, mode: Votes) -> None:
        self.k, self.d, self.mode, workspace = k, d, mode, Workspace(k.scratch)
        self.keys = workspace.array(mode.order.type, d.table.slots)
        self.type = mode.votes if mode.votes.is_float else I64
        self.votes, self.taken = (workspace.array(t, d.table.slots) for t in (self.type, I64))
        self.current = k.variable(k.constant(0, mode.order.type))
        self.streak = k.variable(k.constant(0, self.type))
        self.slot, self.candidates, self.cells = (k.variable(0) for _ in range(3))
        with k.loop(0, d.table.slots) as slot:
            (self.votes + slot).store(k.constant(0, self.type))

    def continues(self, cells: State) -> Value:
        """Whether every lane is a vote for the run in hand."""
        key, weight, *_ = cells
        same = key.equals(self.current.get()) & weight.equals(1)
        return (~same).bitcast(Type("u", key.lanes)).equals(0)

    def lengthen(self, votes: Int) -> None:
        self.streak.set(self.streak.get() + votes)

    def add(self, cell: State) -> None:
        key, weight, *_ = cell
        with self.k.when(key.differs(self.current.get())):
            self._record()
            self.current.set(key)
            self.slot.set(self.d.table.find(key, self.keys, self.votes))
            self.streak.set((self.votes + self.slot.get()).load())
        # Nobody has checked the weights of cells, and votes that fell to 0 would free a slot.
        self.lengthen(maximum(weight, 0) if self.type.is_float else weight.to(I64))
        self.cells.set(self.cells.get() + cell[-1].to(I64))

    def close(self) -> tuple[Value, Value]:
        """The winning key and the number of cells that voted. The table is left empty."""
        k, type = self.k, self.mode.order.type
        self._record()
        # With no vote the highest key stands, which for floats is NaN.
        best, largest = (k.variable(k.constant(end, type)) for end in (type.highest, type.lowest))
        most, total = (k.variable(k.constant(0, self.type)) for _ in range(2))
        with k.loop(0, self.candidates.get()) as i:
            slot = (self.taken + i).load()
            key, count = (self.keys + slot).load(), (self.votes + slot).load()
            (self.votes + slot).store(k.constant(0, self.type))
            wins = (count > most.get()) | count.equals(most.get()) & (key < best.get())
            best.set(select(wins, key, best.get()))
            most.set(maximum(most.get(), count))
            largest.set(maximum(largest.get(), key))
            total.set(total.get() + count)
        cells = self.cells.get() if self.type.is_float else total.get().to(I64)
        for variable in (self.current, self.streak, self.slot, self.candidates, self.cells):
            variable.set(0)  # key 0 belongs in slot 0
        return self.mode.unless_nan(best.get(), largest.get()), cells

    def _record(self) -> None:
        slot, streak = self.slot.get(), self.streak.get()
        is_new = (self.votes + slot).load().equals(0) & (streak > 0)
        (self.keys + slot).store(self.current.get())
        (self.votes + slot).store(streak)
        (self.taken + self.candidates.get()).store(slot)
        self.candidates.set(self.candidates.get() + is_new.to(I64))
