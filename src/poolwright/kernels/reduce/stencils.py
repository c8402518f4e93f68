"""A footprint or weights as a few columns, which neighbouring windows of a row share.

A column is the taps that one tap of the row has on all the other axes. Each distinct one is reduced
once for every cell of the row, and a window then takes one of those states for each of its taps.
The columns of a convex footprint nest, so its cost grows with its sides and not with its area.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.kernels import tuning
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import LONGEST_CHAIN, Bounds, Reducer
from poolwright.kernels.windows.axis import UNIT, Axis, tap_class

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Column:
    """It adds `taps`, each with a number on every outer axis and a weight, to an earlier one."""

    parent: int | None
    taps: tuple[tuple[tuple[int, ...], float], ...]


@dataclass(frozen=True)
class Stencil:
    columns: tuple[Column, ...]
    row: tuple[tuple[int, int, float], ...]  # a tap of the row, its column and its weight

    @property
    def entries(self) -> int:
        return sum(len(column.taps) for column in self.columns)

    def deferred(self, givens: Givens) -> "Stencil":
        """With its weights left to run time, unless they would be too many parameters."""
        listed = [w for column in self.columns for _, w in column.taps] + [w for *_, w in self.row]
        distinct = dict.fromkeys(weight for weight in listed if weight != 1)
        if len(distinct) * cast(Type, givens.only).size > tuning.WEIGHT_BYTES:
            return self
        named = {w: givens.add(f"weight {i}", w) for i, w in enumerate(distinct)} | {1.0: 1.0}
        columns = (Column(c.parent, tuple((t, named[w]) for t, w in c.taps)) for c in self.columns)
        return Stencil(tuple(columns), tuple((tap, n, named[w]) for tap, n, w in self.row))

    def within(self, before: int, after: int) -> "Stencil":
        """With so many more outer axes of one tap on each side."""
        (column,) = self.columns
        taps = tuple(((0,) * before + numbers + (0,) * after, w) for numbers, w in column.taps)
        return Stencil((Column(None, taps),), self.row)

    @classmethod
    def of(cls, taps: Array) -> "Stencil":
        """The last axis is the row."""
        flat = taps.reshape(-1, taps.shape[-1])
        used = np.flatnonzero(flat.any(0))
        distinct, firsts, numbers = np.unique(flat[:, used].T, True, True, axis=0)
        order = np.lexsort([firsts, np.count_nonzero(distinct, 1)])  # whatever the weights are
        distinct, numbers, columns = distinct[order], np.argsort(order)[numbers.ravel()], []
        for number, own in enumerate(distinct):
            earlier = distinct[max(0, number - tuning.LOOKED_BACK) : number]
            parts = np.flatnonzero(((earlier == own) | (earlier == 0)).all(1))
            parent = number - len(earlier) + int(parts[-1]) if len(parts) else None
            rest = own if parent is None else np.where(distinct[parent], 0, own)
            columns.append(Column(parent, _listed(rest.reshape(taps.shape[:-1]))))
        return cls(
            tuple(columns), tuple((int(t), int(n), 1.0) for t, n in zip(used, numbers, strict=True))
        )

    @classmethod
    def of_factors(cls, outer: Sequence[Array], row: Array) -> "Stencil":
        column = Column(None, _listed(functools.reduce(np.multiply.outer, outer, np.ones(()))))
        return cls((column,), tuple((tap, 0, weight) for (tap,), weight in _listed(row)))


def _listed(weights: Array) -> tuple[tuple[tuple[int, ...], float], ...]:
    return tuple((tuple(at), float(weights[tuple(at)])) for at in np.argwhere(weights).tolist())


def parted(problem: ReduceProblem) -> tuple[list[Axis[int]], Axis[int], Axis[int]]:
    """At least one outer axis, the row, and the channels inside it."""
    *outer, row, channel = problem.with_channels
    if channel.size > tuning.PIXEL_CHANNELS:
        return [*outer, row], channel, UNIT
    return outer or [UNIT], row, channel


def passes(
    problem: ReduceProblem, axes: Sequence[Axis[int]], apart: bool
) -> tuple[Stencil | None, Stencil]:
    """If `apart`, separable weights leave all but the last two axes to a pass that comes first."""
    shape, factors = [axis.most for axis in axes], problem.factors
    if factors is None:
        return None, Stencil.of(np.reshape(cast(Array, problem.stencil), shape))
    long = (factor for factor in factors if len(factor) > 1)
    *each, along = (next(long) if length > 1 else np.ones(1) for length in shape)
    along = along * math.prod(factor[0] for factor in factors if len(factor) == 1)
    if not apart or math.prod(shape[:-2]) == 1:
        return None, Stencil.of_factors(each, along)
    return Stencil.of_factors(each[:-1], np.ones(1)), Stencil.of_factors(each[-1:], along)


def totals(problem: ReduceProblem) -> tuple[int, float]:
    """How many taps take part in a window that lacks none, and their weight."""
    arrays = problem.weights
    return int(math.prod(map(np.count_nonzero, arrays))), math.prod(
        float(a.sum(dtype=float)) for a in arrays
    )


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if not problem.weights or not problem.reads_cells or not problem.finishes:
        return "there is no footprint, and there are no weights"
    reducer = make_reducer(problem.reduction, problem.bounds(), target)
    if not reducer.separable or (problem.reduction.weighted and not reducer.linear):
        return "the states of columns cannot be combined"
    return None


def bounds_of(problem: ReduceProblem, additions: int) -> tuple[Bounds, Bounds | None]:
    """For any window, and for one whose cells need no counting, if there can be such."""
    reduction, taps = problem.reduction, tap_class(totals(problem)[0])
    full = replace(problem.bounds(), taps=taps, long_chains=additions > LONGEST_CHAIN)
    if reduction.skips or reduction.cell_weights is not None:
        return full, None
    has_padding = full.has_padding and not reduction.weighted
    return full, replace(
        full,
        complete=True,
        has_empty=False,
        has_padding=has_padding,
        long_chains=full.long_chains or reduction.needs_double,
    )


def counts_at_edges(problem: ReduceProblem, light: Reducer) -> bool:
    """Whether a window that lacks some taps needs more than the identity in their place."""
    reduction = problem.reduction
    marks = reduction.empty is not None or reduction.checked or reduction.quant is not None
    may_lack = light.counts_cells or marks or reduction.index is not None
    return may_lack and any(axis.clipped for axis in problem.axes)
