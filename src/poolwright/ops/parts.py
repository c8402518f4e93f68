"""Pooling windows a part at a time, for callers that never hold all their cells at once."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poolwright.codegen.target import Target
from poolwright.codegen.types import I64
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.window import AxisWindow
from poolwright.kernels.reduce.problem import ReduceProblem, pooling_operands
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Bounds
from poolwright.kernels.windows.axis import axes_of, tap_class
from poolwright.ops.operator import Job, Operator, Specs
from poolwright.ops.pool import Resolved
from poolwright.ops.reduction import refusals
from poolwright.ops.weights import area_strides


@dataclass
class PoolPart(Operator):
    """Reduces cells (and their mask and weights) or states, into states or results, on the CPU.

    `whole` is the call that this is a part of, whose statistic must be separable. `windows` has
    one for each axis of the input, and no declared padding. States are a few arrays of one shape
    that count their cells and suit any CPU, so they may be stacked, sent elsewhere, and merged by
    windows along the stack. Indices are those of `whole`, but not tap numbers; `origin` is that of
    the part's first cell.
    """

    whole: Resolved
    windows: tuple[AxisWindow, ...]
    reads_states: bool
    finishes: bool
    origin: int = 0

    input_names = tuple(f"part{number}" for number in range(9))

    @property
    def identity(self) -> tuple[Any, ...]:
        return PoolPart, repr(self)

    @property
    def empty_state(self) -> list[Any]:
        """That of a window without cells, as NumPy scalars."""
        reduction = replace(self.whole.reduction, parted=True)
        identity = make_reducer(reduction, self._bounds, Target("sse2")).identity
        return [np.dtype(f"{type.kind}{type.size}").type(number) for type, number in identity]

    @property
    def _bounds(self) -> Bounds:
        taps = math.prod(window.most_counted for window in self.whole.windows)
        return Bounds(tap_class(taps), position=I64, long_chains=True)

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        reduction, bounds = replace(self.whole.reduction, parted=True), self._bounds
        states = [number.dtype for number in self.empty_state]
        results = [reduction.result, reduction.index, np.dtype(bool) if reduction.masked else None]
        dtypes = [dtype for dtype in results if dtype is not None] if self.finishes else states
        areas = more[-1:] if reduction.cell_weights is not None and not self.reads_states else ()
        shape = tuple(window.count for window in self.windows)
        outputs = tuple(dense_spec(shape, dtype, order=spec.order) for dtype in dtypes)

        def problem(reads: Specs, writes: Specs) -> ReduceProblem:
            seen = reduction if self.reads_states else replace(reduction, source=reads[0].dtype)
            seen = replace(seen, cell_weights=reads[-1].dtype) if areas else seen
            index = (
                [0] * len(shape)
                if self.reads_states or reduction.index is None
                else self.whole.index_weights
            )
            axes = axes_of(
                self.windows,
                source=reads[0].element_strides,
                result=writes[0].element_strides,
                index=index,
                area=area_strides(reads[-1] if areas else None, shape),
            )
            arrays = pooling_operands(
                seen, states * self.reads_states, states * (not self.finishes)
            )
            return ReduceProblem(axes, arrays, seen, origin=self.origin, whole=bounds)

        errors = refusals(reduction) if self.finishes else ()
        return Job((spec, *more[: len(more) - len(areas)]), outputs, problem, True, errors, areas)
