"""The cycles of each step of a reducer, found by building it and counting."""

import functools
from dataclasses import replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, U8
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Cells, Reducer, Tally
from poolwright.kernels.statistics.statistic import MOST_AT_ONCE
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import tap_class
from poolwright.kernels.windows.problem import once


class Steps:
    """For a vector of `lanes`, whose state takes `parts` registers."""

    def __init__(self, problem: ReduceProblem, target: Target) -> None:
        reducer, reduction = shared.sketch(problem, target), problem.reduction
        self.reducer, self.lanes = reducer, shared.register_lanes(reducer)
        self.size, self.itemsize = reducer.identity[0][0].size, reduction.source.itemsize
        self.parts = shared.registers_for(reducer, self.lanes)
        self.parts -= not (reducer.separable or reducer.bounds.has_empty)  # votes are constants
        if problem.taps > tuning.MOST_TAPS:  # so that windows of many sizes are counted once
            bounds = replace(reducer.bounds, taps=tap_class(problem.taps))
            reducer = make_reducer(reduction, bounds, target, reducer.fast)
        widen, self.operations, finish, edge = _operations(reducer)
        index = reduction.index.itemsize if reduction.index else 0
        loads = (
            1 + reduction.masked + reduction.weighs + bool(index) * 2 * max(1, I32.size / self.size)
        )
        store = PRICES.store * max(1, (reduction.result.itemsize + index) / self.size)
        self.load = loads * PRICES.load + widen * PRICES.operation
        self.combine = self.operations * PRICES.operation
        self.finish = finish * PRICES.operation + store
        self.edge = edge * PRICES.operation + store  # finishing, if the counts of cells vary
        self.read, self.write = self.parts * PRICES.load, self.parts * PRICES.store
        self.blank = 4 * self.parts * PRICES.operation
        lines = problem.source_bytes / tuning.CACHE_LINE
        self.far = shared.is_far(problem, target) * lines * PRICES.far_line  # the whole input

    def wait(self, chains: int) -> float:
        """What a turn of a loop loses if it combines only so many vectors, each into its own."""
        return max(0, tuning.CHAINS - chains) * min(self.operations, 4) * PRICES.operation


steps_of = once(Steps)


@functools.lru_cache(maxsize=64)
def _operations(reducer: Reducer) -> tuple[float, float, float, float]:
    """To widen, to take in one more tap, and to finish with a known count and with any."""
    k, lanes, taps = CpuKernel(reducer.target), shared.register_lanes(reducer), reducer.bounds.taps
    value, mask, number = (k.buffer(0, type).load(lanes) for type in (reducer.source, U8, I32))
    start, count = k.operations(), 2 if reducer.separable else max(2, min(taps, MOST_AT_ONCE))
    weight = number.to(reducer.float_type(precise=True)) if reducer.reduction.weighs else None
    state = reducer.widen(Cells(value, mask if reducer.reduction.masked else None, number, weight))
    widened = k.operations()
    state = (
        state
        if reducer.reduction.weighs and not reducer.separable
        else reducer.reduce([state] * count)
    )
    combined = k.operations()
    reducer.finish(state, Tally([taps], [taps], number))
    finished = k.operations()
    reducer.finish(state, Tally([number], [number], number))
    # Half of what a sort prints is never used.
    each = (combined - widened) / (count - 1) * (1 if reducer.separable else 0.5)
    return widened - start, each, finished - combined, k.operations() - finished
