"""An indexed problem as its schedules see it, and the way from an index to its cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.types import U32, U64
from poolwright.codegen.values import Int, Pointer, Value
from poolwright.core.dtypes import DType
from poolwright.kernels.spread.problem import IndexedProblem
from poolwright.kernels.statistics.reducer import decoded
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import Operand


class Spot(NamedTuple):
    """Offsets in the three arrays, and the part of an index that the carried axes make."""

    full: Int = 0
    values: Int = 0
    indices: Int = 0
    base: Int = 0

    def along(self, axis: Axis[Int], steps: Int) -> "Spot":
        """The spot some values further on. Its cell in the full array moves only if carried."""
        values, indices = self.values + steps * axis.result, self.indices + steps * axis.saved
        if axis.adaptive:
            return Spot(self.full, values, indices, self.base)
        return Spot(
            self.full + steps * axis.source, values, indices, self.base + steps * axis.index
        )


def parted(problem: IndexedProblem) -> tuple[list[Axis[int]], list[Axis[int]]]:
    """The carried axes and the pooled ones."""
    return [a for a in problem.axes if not a.adaptive], [a for a in problem.axes if a.adaptive]


def flattened(axes: Sequence[Axis[int]]) -> list[Axis[int]]:
    """Pooled axes, as one wherever a flat index is also a flat offset."""
    result = list(axes[:1])
    for inner in axes[1:]:
        outer = result[-1]
        cells = (outer.source, outer.index) == (inner.source * inner.size, inner.index * inner.size)
        listed = (outer.result, outer.saved) == (
            inner.result * inner.count,
            inner.saved * inner.count,
        )
        if (cells or outer.size == 1) and (listed or outer.count == 1):
            size, count = outer.size * inner.size, outer.count * inner.count
            result[-1] = replace(inner, size=size, count=count)
        else:
            result.append(inner)
    return result


class Found(NamedTuple):
    """Where an index leads. It names a cell if `exact`, and `leading` is within the first axis."""

    leading: Value
    offset: Value
    exact: Value | bool


@dataclass(frozen=True)
class Plane:
    """The pooled axes, the operands, and the types of the cells and indices."""

    axes: tuple[Axis[Int], ...]
    operands: tuple[Operand, ...]
    dtype: DType
    index: DType

    def cell(self, pointer: Pointer) -> Value:
        cell = pointer.load(1, pointer.type.size)
        return cell if self.dtype.isnative else cell.byte_swapped()

    def read_index(self, pointer: Pointer) -> Value:
        return decoded(pointer.load(1, pointer.type.size), self.index)

    def find(self, k: Builder, index: Value, at: Spot) -> Found:
        """The cell in the plane of `at`. A negative distance wraps round to a large one."""
        type = U64 if 64 in (k.index.bits, index.type.bits) else U32
        rest = index.to(type.signed).to(type) - k.value(at.base, type)
        exact: Value | bool = True
        if not index.type.is_signed:
            exact = index.differs(-1)
        offset, coordinates = k.value(at.full, k.index), list[Value]()
        for axis in self.axes:
            coordinate = rest // axis.index
            rest = rest % axis.index
            if coordinates:
                exact = (coordinate < k.value(axis.size, type)) & exact
            coordinates.append(coordinate)
            offset += coordinate.to(k.index) * axis.source
        if self.axes[-1].index != 1:
            exact = rest.equals(0) & exact
        return Found(coordinates[0], offset, exact)

    def holds(self, found: Found) -> Value:
        leading = found.leading
        return (leading < leading.k.value(self.axes[0].size, leading.type)) & found.exact
