"""Wraps a reducer so that some cells, or all the cells of a window, may be missing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from poolwright.codegen.builder import Builder
from poolwright.codegen.types import BOOL, F64, I64, U8, Type
from poolwright.codegen.values import Int, Value, minimum, select
from poolwright.kernels.statistics.reducer import (
    MET_MARKER,
    WAS_EMPTY,
    Cells,
    Reducer,
    State,
    Tally,
    product,
)
from poolwright.kernels.statistics.results import cell, equals


class Wrapper(Reducer):
    """Does what `inner` does."""

    def __init__(self, inner: Reducer) -> None:
        self.inner = inner
        self.idempotent, self.paired, self.heavy = inner.idempotent, inner.paired, inner.heavy
        self.inexact, self.hazards, self.linear = inner.inexact, inner.hazards, inner.linear
        self.hands_over, self.invertible = inner.hands_over, inner.invertible
        super().__init__(inner.reduction, inner.bounds, inner.target, inner.fast)

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        return self.inner.identity

    def widen(self, cells: Cells) -> State:
        return self.inner.widen(cells)

    def combine(self, a: State, b: State) -> State:
        return self.inner.combine(a, b)

    def fault(self, state: State, result: Value) -> Value:
        return self.inner.fault(state, result)

    def repeated(self, state: State, times: Int) -> State:
        return self.inner.repeated(state, times)

    def settled(self, state: State) -> State:
        parts = len(self.inner.identity)
        return (*self.inner.settled(state[:parts]), *state[parts:])

    def hand_over(self, state: State) -> State:
        parts = len(self.inner.identity)
        return (*self.inner.hand_over(state[:parts]), *state[parts:])

    def reduce(self, states: Sequence[State]) -> State:
        return self.inner.reduce(states)

    def scan(self, k: Builder, lanes: int, states: Callable[[], Iterator[State]]) -> State:
        return self.inner.scan(k, lanes, states)

    @property
    def core(self) -> Reducer:
        return self.inner


class SkipAbsent(Wrapper):
    """Leaves out absent cells, and those of no weight. The state's last part counts the others."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.idempotent, self.own = False, slice(len(self.inner.identity))
        # As wide as the values, so that one comparison serves both.
        bits = self.inner.identity[0][0].bits
        while self.bounds.taps >= 1 << bits - 1:
            bits *= 2
        # Few vector units convert 64-bit integers to floats.
        self.counter = F64 if self.inner.identity[0][0] == F64 else Type("i", bits)
        return (*self.inner.identity, *[(self.counter, 0)] * (not self.inner.counts))

    def widen(self, cells: Cells) -> State:
        present = self._present(cells)
        count = select(present, present.k.constant(1, self.counter), 0)
        return self._with(self.inner.only(present, self.inner.widen(cells)), [count])

    def combine(self, a: State, b: State) -> State:
        return self._with(self.inner.combine(a[self.own], b[self.own]), [a[-1], b[-1]])

    def add_weighted(self, total: State, state: State, weight: Value) -> State:
        return (*self.inner.add_weighted(total[:-1], state[:-1], weight), total[-1] + state[-1])

    def reduce(self, states: Sequence[State]) -> State:
        own = self.inner.reduce([state[self.own] for state in states])
        return self._with(own, [state[-1] for state in states])

    def _with(self, own: State, counts: Sequence[Value]) -> State:
        return own if self.inner.counts else (*own, sum(counts[1:], counts[0]))

    def repeated(self, state: State, times: Int) -> State:
        if self.reduction.weighs:  # the weights are in the state, and the count is of cells
            return (*self.inner.repeated(state[:-1], times), state[-1])
        return Reducer.repeated(self, state, times)

    def scan(self, k: Builder, lanes: int, states: Callable[[], Iterator[State]]) -> State:
        count = k.variable(k.constant(0, self.counter, lanes))
        for state in states():
            count.set(count.get() + state[-1])
        return (*self.inner.scan(k, lanes, lambda: (state[:-1] for state in states())), count.get())

    def finish(self, state: State, tally: Tally) -> State:
        reduction, count = self.reduction, state[-1]
        values, *indices = self.inner.finish(state[self.own], replace(tally, present=count))
        too_few = self._too_few(count)
        if reduction.nodata is not None and reduction.marker is not None:
            values = select(too_few, cell(count.k, reduction.marker, reduction.result), values)
        indices = [select(too_few, -1, index) for index in indices]
        empty = reduction.empty
        if empty is None and not reduction.skips:
            empty = reduction.when_empty
        if empty is not None:
            values = select(count.equals(0), cell(count.k, empty, reduction.result), values)
            too_few = too_few & count.differs(0)
        return (values, *indices, *([too_few.to(U8)] if reduction.masked else []))

    def fault(self, state: State, result: Value) -> Value:
        fault, marker = self.inner.fault(state[self.own], result), self.reduction.avoided
        if self.reduction.refuses_marker and marker is not None:
            fault = select(equals(result, marker, self.reduction.result), MET_MARKER, fault)
        return select(self._too_few(state[-1]), WAS_EMPTY * self.reduction.refuses_empty, fault)

    def _too_few(self, count: Value) -> Value:
        most = minimum(count.k.scalar(self.reduction.min_count, I64) - 1, self.bounds.taps)
        return count <= count.k.value(most, count.type)

    def _present(self, cells: Cells) -> Value:
        value, source, nodata = cells.value, self.reduction.source, self.reduction.nodata
        unmasked = None if cells.mask is None else cells.mask.equals(0)
        if nodata is None:
            return value.k.constant(True, BOOL, value.lanes) if unmasked is None else unmasked
        valid = ~equals(value, nodata, source)
        return valid if unmasked is None else valid & unmasked


class FillEmpty(Wrapper):
    """Gives windows with no real cell a set value."""

    def __init__(self, inner: Reducer, value: int | float) -> None:
        super().__init__(inner)
        self.value = value

    def finish(self, state: State, tally: Tally) -> State:
        values, *others = self.inner.finish(state, tally)
        type = I64 if self.bounds.taps >= 1 << 31 else Type("i", 32)
        real = product(values.k, tally.real, type)
        real = values.k.constant(real, type) if isinstance(real, int) else real
        filled = cell(values.k, self.value, self.reduction.result)
        return (select(real.equals(0), filled, values), *others)
