"""Ways to combine many states: loops that keep rounding small, and windows that share work."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from poolwright.codegen.builder import Builder, Variable
from poolwright.codegen.values import Int, Value, is_number, minimum
from poolwright.kernels.statistics.reducer import LONGEST_CHAIN, Reducer, State

# An inexact sum starts afresh after this many terms, and the subtotals are summed in turn.
_RADIX = 32
# Nested loops over no more terms than this may share one sum.
ONE_CHAIN = 64


At = TypeVar("At")


class Level(NamedTuple, Generic[At]):
    """One of several nested loops. `moved(at, i)` is where its turn i leads from `at`."""

    turns: Int
    most: int
    moved: Callable[[At, Int], At]


def chain(most: int) -> int:
    """How many additions a term passes through in `fold`."""
    return most if most <= _RADIX else _RADIX + chain(math.ceil(most / _RADIX))


def chains_are_long(folds: Iterable[int], more: int = 0) -> bool:
    """Whether nested folds of these many terms, and `more` additions, are too many for float32."""
    sizes = list(folds)
    return sum(map(chain, sizes)) + more + ONE_CHAIN * (len(sizes) > 2) > LONGEST_CHAIN


class Accumulator:
    """A state that grows across the iterations of a loop."""

    def __init__(self, reducer: Reducer, first: State) -> None:
        self._reducer = reducer
        self._parts = [Variable(part) for part in first]

    def get(self) -> State:
        return tuple(part.get() for part in self._parts)

    def set(self, state: State) -> None:
        for part, value in zip(self._parts, state, strict=True):
            part.set(value)

    def add(self, state: State, weight: Value | None = None) -> None:
        reducer, total = self._reducer, self.get()
        self.set(
            reducer.combine(total, state)
            if weight is None
            else reducer.add_weighted(total, state, weight)
        )


def fold(
    k: Builder,
    reducer: Reducer,
    lanes: Sequence[int],
    count: Int,
    most: int,
    term: Callable[[Int], Sequence[State]],
) -> list[State]:
    """Combines `term(i)` for each i below `count`, which is at most `most`.

    A term is several independent states, with the given numbers of lanes.
    """
    if is_number(count, 1):
        return list(term(0))
    totals = [Accumulator(reducer, reducer.unit(k, width)) for width in lanes]
    step = 1
    while reducer.inexact and step * _RADIX < most:
        step *= _RADIX
    with k.loop(0, count, step) as i:
        rest = 1 if step == 1 else minimum(count - i, step)
        states = fold(k, reducer, lanes, rest, step, lambda j: term(i + j))
        for total, state in zip(totals, states, strict=True):
            total.add(state)
    return [total.get() for total in totals]


def each(k: Builder, levels: Sequence[Level[At]], at: At) -> Iterator[At]:
    """Nested loops from `at` on."""
    if not levels:
        yield at
        return
    with k.loop(0, levels[0].turns) as i:
        yield from each(k, levels[1:], levels[0].moved(at, i))


def folded(
    k: Builder,
    reducer: Reducer,
    lanes: Sequence[int],
    levels: Sequence[Level[At]],
    at: At,
    term: Callable[[At], Sequence[State]],
) -> list[State]:
    """As `fold`, over nested loops."""
    if not levels:
        return list(term(at))
    if len(levels) > 1 and (not reducer.inexact or math.prod(v.most for v in levels) <= ONE_CHAIN):
        totals = [Accumulator(reducer, reducer.unit(k, width)) for width in lanes]
        for here in each(k, levels, at):
            for total, state in zip(totals, term(here), strict=True):
                total.add(state)
        return [total.get() for total in totals]

    def inner(i: Int) -> list[State]:
        return folded(k, reducer, lanes, levels[1:], levels[0].moved(at, i), term)

    return fold(k, reducer, lanes, levels[0].turns, levels[0].most, inner)


def sliding(
    reducer: Reducer,
    cell: Callable[[int], State | None],
    windows: int,
    kernel: int,
    stride: int,
    dilation: int,
) -> list[State]:
    """The states of consecutive windows, unrolled. Cells that they share are combined once.

    `cell` gives None for padding; no window may be all padding.
    """
    cell = functools.cache(cell)

    def spans(first: int, count: int, start: int, stop: int, shared: list[State]) -> list[State]:
        """`shared` holds cells start to stop, which all of these windows have."""
        low, high = (first + count - 1) * stride, first * stride + kernel
        if low < high:
            fresh = [i for i in range(low, high) if not start <= i < stop]
            states = [*shared, *filter(None, map(cell, fresh))]
            start, stop, shared = low, high, [reducer.reduce(states)] if states else []
        if count == 1:
            return shared
        half = count // 2
        earlier = spans(first, half, start, stop, shared)
        return earlier + spans(first + half, count - half, start, stop, shared)

    if dilation == 1:
        return spans(0, windows, 0, 0, [])
    taps = (range(i * stride, i * stride + kernel * dilation, dilation) for i in range(windows))
    return [reducer.reduce([*filter(None, map(cell, cells))]) for cells in taps]


def across_lanes(reducer: Reducer, states: Sequence[State]) -> State:
    """Lane i of the result combines all the lanes of `states[i]`."""
    lanes, unit = states[0][0].lanes, 1
    while len(states) > 1:
        # Interleaving within 128 bits is one instruction on every target.
        section = max(2 * unit, min(lanes, 16 // states[0][0].type.size))
        halves = [
            [
                start + half + offset + side + lane
                for start in range(0, lanes, section)
                for offset in range(0, section // 2, unit)
                for side in (0, lanes)
                for lane in range(unit)
            ]
            for half in (0, section // 2)
        ]
        states = [
            reducer.reduce(
                [tuple(x.shuffle(picks, y) for x, y in zip(a, b, strict=True)) for picks in halves]
            )
            for a, b in zip(states[::2], states[1::2], strict=True)
        ]
        unit *= 2
    (state,) = states
    while lanes > unit:
        lanes //= 2
        state = reducer.reduce(
            [tuple(part.part(start, lanes) for part in state) for start in (0, lanes)]
        )
    return state
