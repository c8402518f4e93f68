"""Sums of states that lie in workspace, listed in tables so that one kernel serves them all.

Loads bound such a loop. So terms that lie one `step` apart go in runs, and of several sums that
lie as far apart, each takes all but one of a run's states from its neighbour's registers.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Table
from poolwright.codegen.values import Int, minimum
from poolwright.core.dtypes import DType
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.folds import Accumulator

CHAIN = 48  # an inexact sum starts afresh after so many terms
Weights: TypeAlias = dict[int, float]  # of the terms of one sum, by their offsets


@dataclass(frozen=True)
class Runs:
    """Of several sums, one after the other."""

    length: int
    is_long: bool  # whether some sum has more than CHAIN terms in them
    ends: Any  # 0, then the end of each sum's runs
    offsets: Any  # of the first term of each run
    weights: Any


class Spot(NamedTuple):
    """Where one of the sums that are made together lies: some steps on, then some elements."""

    steps: int
    lanes: range


def split(weights: Weights, step: int, length: int) -> tuple[list[int], list[int]]:
    """The offsets that start a run, and those that are left over."""
    left, starts = set(weights), []
    for start in sorted(weights) if length > 1 else ():
        if left.issuperset(run := range(start, start + length * step, step)):
            left.difference_update(run)
            starts.append(start)
    return starts, sorted(left)


def loads(sums: Sequence[Weights], step: int, length: int, together: int) -> float:
    """For one of each of the `sums`, if so many are made `together`."""
    parts = [split(weights, step, length) for weights in sums]
    return sum(len(runs) * (1 + (length - 1) / together) + len(rest) for runs, rest in parts)


def tabled(sums: Sequence[Weights], step: int, length: int, kind: DType) -> tuple[Runs, ...]:
    def runs(starts: Sequence[list[int]], length: int) -> Runs:
        counts = [len(each) for each in starts]
        weights = [
            own[start + i * step]
            for own, each in zip(sums, starts, strict=True)
            for start in each
            for i in range(length)
        ]
        return Runs(
            length,
            max(counts) * length > CHAIN,
            Table(np.cumsum([0, *counts], dtype=np.int64)),
            Table(np.array([start for each in starts for start in each], np.int64)),
            Table(np.array(weights, kind)),
        )

    grouped, single = zip(*(split(weights, step, length) for weights in sums), strict=True)
    return (runs(grouped, length), runs(single, 1)) if length > 1 else (runs(single, 1),)


def add(
    k: CpuKernel,
    reducer: Reducer,
    totals: dict[Spot, Accumulator],
    tables: Sequence[Runs],
    number: Int,
    load: Callable[[Int, Spot], State],
) -> None:
    """Adds the terms of the sum with that `number` to each total."""

    def add_runs(totals: dict[Spot, Accumulator], runs: Runs, some: Span) -> None:
        with k.loop(*some) as run:
            loaded = functools.cache(functools.partial(load, (runs.offsets + run).load()))
            for i in range(runs.length):
                address = runs.weights + (run * runs.length + i)
                weight = address.load() if reducer.reduction.weighted else None
                for spot, total in totals.items():
                    total.add(loaded(Spot(spot.steps + i, spot.lanes)), weight)

    for runs in tables:
        own = Span(*((runs.ends + (number + i)).load() for i in (0, 1)))
        if not (reducer.inexact and runs.is_long):
            add_runs(totals, runs, own)
            continue
        with k.loop(*own, CHAIN // runs.length) as start:
            parts = empty(k, reducer, list(totals))
            add_runs(parts, runs, Span(start, minimum(start + CHAIN // runs.length, own.stop)))
            for spot, part in parts.items():
                totals[spot].add(part.get())


def empty(k: CpuKernel, reducer: Reducer, spots: Sequence[Spot]) -> dict[Spot, Accumulator]:
    return {spot: Accumulator(reducer, reducer.unit(k, len(spot.lanes))) for spot in spots}
