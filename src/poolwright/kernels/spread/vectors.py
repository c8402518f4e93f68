"""Two ways to gather vectors of cells that start at a cell known only at run time."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from poolwright.codegen.builder import Builder
from poolwright.codegen.types import U32, U64
from poolwright.codegen.values import Int, Value, is_number, select
from poolwright.kernels.spread.cover import touching
from poolwright.kernels.spread.shares import Entry, Line, Shares
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import blank
from poolwright.kernels.windows.folds import Level, fold
from poolwright.kernels.windows.places import Place

# The steps from a vector's first cell to each, and from the entries that it takes to theirs.
Vector = tuple[list[Place], list[Entry]]


def in_step(axis: Axis[Int], lanes: range, cells: int = 1, windows: int = 0) -> Vector:
    """Lanes so many `cells` apart, which lie so many `windows` on, or else in the same windows."""
    places = [Place().along(axis, lane * cells) for lane in lanes]
    return places, [Entry().along(axis, lane * windows, 0 if windows else lane) for lane in lanes]


def alike(shares: Shares, line: Line, vectors: Sequence[Vector], unrolled: bool = False) -> None:
    """Writes cells whose windows are all found as those of the cell that `line` ends at."""
    receivers = [shares.receivers(line.at, places) for places, _ in vectors]

    def term(at: Entry) -> list[State]:
        return [shares.load(to, at, v[1]) for to, v in zip(receivers, vectors, strict=True)]

    if unrolled:
        terms = [
            [blank(shares.reducer, outside, state) for state in term(entry)]
            for entry, outside in _entries(shares.levels(line))
        ]
        totals = list(map(shares.reducer.reduce, zip(*terms, strict=True)))
    else:
        totals = shares.total(line, [len(to.lanes) for to in receivers], term)
    for to, total in zip(receivers, totals, strict=True):
        shares.store(to, shares.finish(total, line))


def _entries(levels: Sequence[Level[Entry]]) -> Iterator[tuple[Entry, Int]]:
    """As many as any cell has. Where this cell lacks one, the first of all, and a negative."""
    for numbers in itertools.product(*(range(level.most) for level in levels)):
        entry = Entry()
        outside: Int = 0
        for level, number in zip(levels, numbers, strict=True):
            entry, outside = level.moved(entry, number), outside | level.turns - (number + 1)
        offset, weight = (select(outside < 0, 0, part) for part in entry[:2])
        yield Entry(offset, weight, entry.divisor), outside


def swept(shares: Shares, line: Line, start: Int, pieces: Sequence[range]) -> None:
    """For a gradient: each window that meets a run of cells gives to the lanes that it holds."""
    k, axis = shares.k, shares.d.axes[-1]
    cover, at = touching(axis, start, pieces[-1].stop), line.at.along(axis, start)
    receivers = [shares.receivers(at, in_step(axis, piece)[0]) for piece in pieces]

    def of_window(row: Entry, n: Int) -> list[State]:
        window = cover.window + n
        entry = row.along(axis, window, 0, shares.divisor(axis, window))
        states = [shares.load(to, entry, [Entry()]) for to in receivers]
        if "indices" in shares.arrays and not is_number(axis.index, 0):  # it names one cell
            return states
        held = (_held(k, axis, window, start, piece) for piece in pieces)
        return list(map(shares.reducer.only, held, states))

    def term(row: Entry) -> list[State]:
        return fold(
            k, shares.reducer, lanes, cover.number, shares.d.most[-1], partial(of_window, row)
        )

    lanes = list(map(len, pieces))
    for to, total in zip(receivers, shares.total(line, lanes, term), strict=True):
        shares.store(to, shares.finish(total, line))


def _held(k: Builder, axis: Axis[Int], window: Int, start: Int, piece: range) -> Value:
    """Which cells of a piece are taps of the window."""
    type = U32 if axis.most * axis.dilation < 2**31 else U64
    span = axis.cells(window)[1] if axis.adaptive else axis.end(0) - axis.start(0)
    # A cell before the window wraps round to a large distance.
    distance = k.constant(piece, type) + k.value(start - axis.start(window), type)
    inside = distance < k.value(span, type)
    return inside & (distance % axis.dilation).equals(0) if axis.dilation > 1 else inside
