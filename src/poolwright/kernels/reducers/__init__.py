"""The reducers, and the choice of one for a reduction."""

import functools
from collections.abc import Callable
from dataclasses import replace

from poolwright.codegen.target import Target
from poolwright.kernels.problem import Reduction
from poolwright.kernels.reducers.absent import FillEmpty, SkipAbsent
from poolwright.kernels.reducers.base import Bounds, Reducer
from poolwright.kernels.reducers.extremes import Extreme, IndexedExtreme
from poolwright.kernels.reducers.floats import FloatSum, PowerSum, SquareSum
from poolwright.kernels.reducers.integers import IntegerSum, TwoWordSum, needs_two_words
from poolwright.kernels.reducers.mode import Mode
from poolwright.kernels.reducers.results import integer_range, is_float


def _extreme(reduction: Reduction, bounds: Bounds) -> type[Reducer]:
    return Extreme if reduction.index is None else IndexedExtreme


def _sum(reduction: Reduction, bounds: Bounds) -> type[Reducer]:
    if is_float(reduction.source):
        return FloatSum
    return TwoWordSum if needs_two_words(reduction, bounds) else IntegerSum


def _norm(reduction: Reduction, bounds: Bounds) -> type[Reducer]:
    return FloatSum if reduction.p == 1 else SquareSum if reduction.p == 2 else PowerSum


REDUCERS: dict[str, Callable[[Reduction, Bounds], type[Reducer]]] = {
    "max": _extreme,
    "min": _extreme,
    "avg": _sum,
    "sum": _sum,
    "lp": _norm,
    "mode": lambda reduction, bounds: Mode,
}


@functools.lru_cache(maxsize=64)
def make_reducer(
    reduction: Reduction, bounds: Bounds, target: Target, hasty: bool = False
) -> Reducer:
    """A `hasty` reducer is faster, but is right only while its `hazards` stay unraised."""
    skips = reduction.nodata is not None or reduction.masked
    bounds = replace(bounds, has_empty=True) if skips else bounds
    reducer = REDUCERS[reduction.op](reduction, bounds)(reduction, bounds, target, hasty)
    if skips:
        return SkipAbsent(reducer)
    empty = reduction.empty
    if empty is None and reduction.op in ("max", "min") and reduction.quant != reduction.out_quant:
        empty = integer_range(reduction.result)[reduction.op == "min"]
    return FillEmpty(reducer, empty) if bounds.has_empty and empty is not None else reducer
