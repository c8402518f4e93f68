"""The statistics, one file each, and the reducer for a call of one."""

import functools
from dataclasses import replace

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.target import Target
from poolwright.kernels.statistics import extremes, mode, norm, quantile, sums, variance
from poolwright.kernels.statistics.absent import FillEmpty, SkipAbsent
from poolwright.kernels.statistics.givens import deferred
from poolwright.kernels.statistics.reducer import Bounds, Reducer
from poolwright.kernels.statistics.results import limited
from poolwright.kernels.statistics.statistic import STATISTICS, Reduction

__all__ = ["STATISTICS", "extremes", "make_reducer", "mode", "norm", "quantile", "sums", "variance"]


def make_reducer(
    reduction: Reduction, bounds: Bounds, target: Target, fast: bool = False
) -> Reducer:
    """A `fast` reducer is right only while its `hazards` stay unraised. It knows no `Given`'s
    number, so calls that differ only in those share it."""
    signs = repr((reduction.nodata, reduction.empty, reduction.pad_value, reduction.limits))
    return _reducer(_symbolic(reduction, signs), bounds, target, fast)


@functools.lru_cache(maxsize=64)
def _symbolic(reduction: Reduction, signs: str) -> Reduction:
    """`signs` tells -0.0 from 0.0."""
    return replace(deferred(reduction), givens=Givens())


@functools.lru_cache(maxsize=64)
def _reducer(reduction: Reduction, bounds: Bounds, target: Target, fast: bool) -> Reducer:
    statistic, counts = reduction.statistic, reduction.counts and not bounds.complete
    bounds = replace(bounds, has_empty=True) if counts else bounds
    kind = statistic.reducer(reduction, bounds, target)
    reducer = (limited(kind) if reduction.limits else kind)(reduction, bounds, target, fast)
    if counts:
        return SkipAbsent(reducer)
    empty = reduction.when_empty if reduction.empty is None else reduction.empty
    return FillEmpty(reducer, empty) if bounds.has_empty and empty is not None else reducer
