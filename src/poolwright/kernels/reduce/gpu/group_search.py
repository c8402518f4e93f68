"""Quantiles of large windows: a group of threads counts each one's cells below some cuts.

If windows are too few to fill a GPU, several groups take parts of each. They can wait for one
another only between launches, so each launch makes one sweep, and recalls the earlier ones.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import stage, unravel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import U64
from poolwright.codegen.values import Int, is_number
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu import shared
from poolwright.kernels.reduce.gpu.team import Team
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.quantile import Total, ranks_of, swept, wrapped
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.folds import Accumulator
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.operands import States
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.taps import real_cells

HANDLES = {"borders", "footprint", "scans"}
_THREAD_BYTES = 128  # of local memory, for the totals of all the passes
_TOTALS = 4  # of one sweep, at most


@dataclass(frozen=True)
class GroupSearch:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    parts: Int = 1
    launch: Int = 0


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return None if problem.reduction.statistic.ranks else "it is only for quantiles"


def _threads(problem: ReduceProblem, target: Target) -> int:
    wanted = max(tuning.WARP, problem.taps // tuning.LEAST_TURNS)
    return floor_power(min(wanted, target.group_threads, target.local_bytes // _THREAD_BYTES))


def _sweeps(itemsize: int) -> int:
    """At most: one for the range, one for each two bits of it, and one for the keys."""
    return 2 + 4 * itemsize


def cost(problem: ReduceProblem, target: Target) -> float:
    threads = _threads(problem, target)
    parts = shared.parts(problem, threads)
    each = 18 * (150 + 30 * problem.taps / threads / parts)
    return costs.launch(problem.outputs * parts * threads, each) + 30 * PRICES.launch * (parts > 1)


def plan(problem: ReduceProblem, target: Target) -> Program:
    axes, threads = described(problem.axes), _threads(problem, target)
    d = GroupSearch(problem.pooling(problem.bounds(axes), sorts=False), axes)
    parts, launches, room = shared.parts(problem, threads), [d], 0
    groups = problem.outputs * parts
    if parts > 1:
        sweeps = _sweeps(problem.reduction.source.itemsize)
        launches = [replace(d, parts=Dynamic(parts), launch=Dynamic(n)) for n in range(sweeps + 1)]
        room = groups * sweeps * _TOTALS * 8
    farthest = max(extent(problem), groups, room)
    stages = [
        stage(emit, d, target, lambda _: groups, farthest, threads, [threads]) for d in launches
    ]
    return Program(tuple(stages), room, explanation=f"{parts} x {threads} threads to a window")


def emit(k: GpuKernel, d: GroupSearch) -> None:
    reducer, source, output = d.pooling.open(k, fast=False)
    *windows, part = unravel(k.group, [*(axis.count for axis in d.axes), d.parts])
    sweeps, done = _sweeps(reducer.source.size), k.variable(0)
    levels = real_cells(d.axes, windows)
    lengths = [level.turns for level in levels]

    def states() -> Iterator[State]:
        with k.loop(part * k.threads + k.thread, math.prod(lengths), d.parts * k.threads) as number:
            at = Place()
            for level, turn in zip(levels, unravel(number, lengths), strict=True):
                at = level.moved(at, turn)
            yield source.load(at, [Place()])[: len(reducer.core.identity)]

    def sweep(totals: Sequence[Total], terms: Callable[[State], State]) -> State:
        def joined(members: Sequence[State]) -> State:
            parts = zip(totals, zip(*members, strict=True), strict=True)
            return tuple(functools.reduce(total.join, values) for total, values in parts)

        def kept(group: Int) -> States:
            first = k.buffer(len(d.pooling.operands), U64) + (group * sweeps + number) * _TOTALS
            return States(tuple((first + i).cast(total.type) for i, total in enumerate(totals)))

        results, number = [k.local(total.type, 1) for total in totals], done.get()
        mine = Accumulator(reducer, tuple(k.constant(total.first, total.type) for total in totals))
        with k.when(is_number(d.parts, 1) or number.equals(d.launch)):
            mine.set(swept(k, 1, states, totals, terms))
        if not is_number(d.parts, 1):
            with k.when(number < d.launch), k.loop(k.thread, d.parts, k.threads) as other:
                mine.set(joined([mine.get(), kept(k.group - part + other).read(0, 1)]))
        with Team(k.threads).joined(k, mine.get(), joined, 0) as whole:
            States(tuple(results)).store(0, whole)
            if not is_number(d.parts, 1):
                with k.when(number.equals(d.launch)):
                    kept(k.group).store(0, whole)
        done.set(number + 1)
        k.barrier()
        return tuple(result.load() for result in results)

    state = ranks_of(reducer).search(k, sweep, ways=4)
    is_last = is_number(d.parts, 1) or k.value(d.launch - part, k.index).equals(sweeps)
    with k.when(k.thread.equals(0) & is_last):
        output.store(slot_of(d.axes, windows), [Slot()], wrapped(reducer, state))
