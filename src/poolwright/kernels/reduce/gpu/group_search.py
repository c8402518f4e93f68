"""Quantiles of large windows: a group of threads counts each one's cells below some cuts."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import stage, unravel
from poolwright.codegen.lanes import floor_power
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu.team import Team
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.quantile import Total, ranks_of, swept, wrapped
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.places import Place, Slot, slot_of
from poolwright.kernels.windows.taps import real_cells

HANDLES = {"borders", "footprint", "scans"}
_THREAD_BYTES = 128  # of local memory, for the totals of all the passes


@dataclass(frozen=True)
class GroupSearch:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return None if problem.reduction.statistic.ranks else "it is only for quantiles"


def _threads(problem: ReduceProblem, target: Target) -> int:
    wanted = max(tuning.WARP, problem.taps // tuning.LEAST_TURNS)
    return floor_power(min(wanted, target.group_threads, target.local_bytes // _THREAD_BYTES))


def cost(problem: ReduceProblem, target: Target) -> float:
    threads = _threads(problem, target)
    return costs.launch(problem.outputs * threads, 12 * (150 + 30 * problem.taps / threads))


def plan(problem: ReduceProblem, target: Target) -> Program:
    axes, threads = described(problem.axes), _threads(problem, target)
    d = GroupSearch(problem.pooling(problem.bounds(axes), sorts=False), axes)
    farthest = max(extent(problem), problem.outputs)
    only = stage(emit, d, target, lambda _: problem.outputs, farthest, threads, [threads])
    return Program((only,), explanation=f"{threads} threads to a window")


def emit(k: GpuKernel, d: GroupSearch) -> None:
    reducer, source, output = d.pooling.open(k, fast=False)
    windows = unravel(k.group, [axis.count for axis in d.axes])
    levels = real_cells(d.axes, windows)
    lengths = [level.turns for level in levels]

    def states() -> Iterator[State]:
        with k.loop(k.thread, math.prod(lengths), k.threads) as number:
            at = Place()
            for level, turn in zip(levels, unravel(number, lengths), strict=True):
                at = level.moved(at, turn)
            yield source.load(at, [Place()])[: len(reducer.core.identity)]

    def sweep(totals: Sequence[Total], terms: Callable[[State], State]) -> State:
        def joined(members: Sequence[State]) -> State:
            parts = zip(totals, zip(*members, strict=True), strict=True)
            return tuple(functools.reduce(total.join, values) for total, values in parts)

        results = [k.local(total.type, 1) for total in totals]
        with Team(k.threads).joined(k, swept(k, 1, states, totals, terms), joined, 0) as whole:
            for result, value in zip(results, whole, strict=True):
                result.store(value)
        k.barrier()
        return tuple(result.load() for result in results)

    state = ranks_of(reducer).search(k, sweep, ways=4)
    with k.when(k.thread.equals(0)):
        output.store(slot_of(d.axes, windows), [Slot()], wrapped(reducer, state))
