"""An indexed problem as its schedules see it, and the way from an index to its cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from poolwright.codegen.builder import Builder
from poolwright.codegen.types import U32, U64, Type, storage
from poolwright.codegen.values import Int, Pointer, Value
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.indexed.problem import IndexedAxis, IndexedProblem

Axis: TypeAlias = IndexedAxis[Int]


class Spot(NamedTuple):
    """Offsets in the three arrays, and the part of an index that the carried axes make."""

    full: Int = 0
    values: Int = 0
    indices: Int = 0
    base: Int = 0

    def along(self, axis: Axis, steps: Int) -> "Spot":
        """The spot some values further on. Its cell in the full array moves only if carried."""
        values, indices = self.values + steps * axis.values, self.indices + steps * axis.indices
        if axis.pooled:
            return Spot(self.full, values, indices, self.base)
        return Spot(self.full + steps * axis.full, values, indices, self.base + steps * axis.weight)


def merged(problem: IndexedProblem) -> tuple[list[IndexedAxis[int]], list[IndexedAxis[int]]]:
    """The carried axes in memory order, and the pooled ones in logical order; one at least."""
    axes = [axis for axis in problem.axes if (axis.size, axis.count) != (1, 1)]
    carried = sorted((axis for axis in axes if not axis.pooled), key=lambda a: -abs(a.full))
    pooled = [axis for axis in axes if axis.pooled] or [IndexedAxis(1, 1, 1, 1, 1, 1, True)]
    return _merge(carried), _merge(pooled)


def _merge(axes: Sequence[IndexedAxis[int]]) -> list[IndexedAxis[int]]:
    result = list(axes[:1])
    for inner in axes[1:]:
        outer = result[-1]
        cells = (outer.full, outer.weight) == (inner.full * inner.size, inner.weight * inner.size)
        listed = (outer.values, outer.indices) == (
            inner.values * inner.count,
            inner.indices * inner.count,
        )
        if (cells or outer.size == 1) and (listed or outer.count == 1):
            size, count = outer.size * inner.size, outer.count * inner.count
            result[-1] = replace(inner, size=size, count=count)
        else:
            result.append(inner)
    return result


def dynamic(axis: IndexedAxis[int]) -> Axis:
    """For a kernel's description. Steps of 0 and 1, and weights to divide by, are baked in."""
    size, count = Dynamic(axis.size), Dynamic(axis.count)
    full, values, indices, weight = (
        step if step in (0, 1) else Dynamic(step)
        for step in (axis.full, axis.values, axis.indices, axis.weight)
    )
    weight = axis.weight if axis.pooled else weight
    return IndexedAxis(size, count, full, values, indices, weight, axis.pooled)


class Found(NamedTuple):
    """Where an index leads. It names a cell if `exact`, and `leading` is within the first axis."""

    leading: Value
    offset: Value
    exact: Value | bool


@dataclass(frozen=True)
class Plane:
    """The pooled axes, and the types of the cells and indices."""

    axes: tuple[Axis, ...]
    dtype: np.dtype[Any]
    index: np.dtype[Any]

    def buffers(self, buffer: Callable[[int, Type], Pointer]) -> tuple[Pointer, Pointer, Pointer]:
        """The array that is read, the indices, and the array that is written."""
        bits = storage(self.dtype).unsigned
        return buffer(0, bits), buffer(1, storage(self.index)), buffer(2, bits)

    def cell(self, pointer: Pointer) -> Value:
        return _native(pointer.load(1, pointer.type.size), self.dtype)

    def read_index(self, pointer: Pointer) -> Value:
        return _native(pointer.load(1, pointer.type.size), self.index)

    def find(self, k: Builder, index: Value, at: Spot) -> Found:
        """The cell in the plane of `at`. A negative distance wraps round to a large one."""
        type = U64 if 64 in (k.index.bits, index.type.bits) else U32
        rest = index.to(type.signed).to(type) - k.value(at.base, type)
        exact: Value | bool = True
        if not index.type.is_signed:
            exact = index.differs(-1)
        offset, coordinates = k.value(at.full, k.index), list[Value]()
        for axis in self.axes:
            coordinate = rest // axis.weight
            rest = rest % axis.weight
            if coordinates:
                exact = (coordinate < k.value(axis.size, type)) & exact
            coordinates.append(coordinate)
            offset += coordinate.to(k.index) * axis.full
        if self.axes[-1].weight != 1:
            exact = rest.equals(0) & exact
        return Found(coordinates[0], offset, exact)

    def holds(self, found: Found) -> Value:
        leading = found.leading
        return (leading < leading.k.value(self.axes[0].size, leading.type)) & found.exact


def _native(value: Value, dtype: np.dtype[Any]) -> Value:
    return value if dtype.isnative else value.byte_swapped()
