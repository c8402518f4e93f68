"""The share of a window's gradient that each of its cells gets. It knows no loop and no device."""

from collections.abc import Callable
from typing import NamedTuple

from poolwright.codegen.builder import Builder, Variable
from poolwright.codegen.halves import from_float, to_float
from poolwright.codegen.lanes import vector_of
from poolwright.codegen.types import F32, F64, I32, I64, Type, storage
from poolwright.codegen.values import Int, Operand, Pointer, Value, select
from poolwright.kernels.access import Place
from poolwright.kernels.axes import Arranged, Axis
from poolwright.kernels.statistics.statistic import Reduction, Sloped

# Reads what belongs to a vector of windows from any array that is shaped as the result.
Reader = Callable[[Pointer], Value]


class Sum(NamedTuple):
    """The gradient of neighbouring cells so far, with what their shares depend on."""

    offset: Int
    total: Variable
    position: Value | None
    cells: Value | None


def sum_type(reduction: Reduction) -> Type:
    return F64 if F64 in (storage(reduction.source), storage(reduction.result)) else F32


def position_type(problem: Arranged) -> Type:
    reach = sum(axis.window.size * axis.weight for axis in problem.axes)
    return I32 if reach < I32.highest else I64


class Shares:
    """If `aligned`, every vector in memory starts at a multiple of its size."""

    def __init__(
        self,
        k: Builder,
        reduction: Reduction,
        position: Type,
        buffer: Callable[[int, Type], Pointer],
        aligned: bool = False,
    ) -> None:
        self.k, self.reduction, self.position, self.aligned = k, reduction, position, aligned
        self.type = sum_type(reduction)
        dtypes = [reduction.result]
        if reduction.index is not None:
            dtypes.append(reduction.index)
        elif reduction.statistic.name == "lp":
            dtypes += [reduction.source, reduction.result]
        self._incoming, *self._saved, self._outgoing = (
            buffer(number, storage(dtype))
            for number, dtype in enumerate([*dtypes, reduction.source])
        )

    def load(self, pointer: Pointer, lanes: int) -> Value:
        return pointer.load(lanes, self._alignment(pointer, lanes))

    def divisor(self, axis: Axis, window: Int) -> Int:
        """One axis's factor of what a mean divides by."""
        reduction = self.reduction
        if reduction.divisor is not None or not reduction.divides:
            return 1
        return axis.declared(window) if reduction.count_include_pad else axis.cells(window)[1]

    def scale(self, divisor: Int) -> Operand:
        if isinstance(divisor, Value):
            return 1 / divisor.to(self.type)
        # A window that holds no cell has no share to scale.
        return 1 / (max(divisor, 1) * (self.reduction.divisor or 1))

    def start(self, at: Place, lanes: int, weight: Int, channels: int = 1, skip: int = 0) -> Sum:
        """For the cells from `skip` after `at` on. Each run of `channels` has one position, and
        those of two runs are `weight` apart."""
        k, position, cells = self.k, None, None
        at = at.plus(Place(skip)) if skip else at
        if self.reduction.index is not None:
            runs = [(skip + lane) // channels for lane in range(lanes)]
            steps = vector_of(k, [run * weight for run in runs], self.position)
            position = steps + k.value(at.position, self.position)
        elif self.reduction.statistic.name == "lp":
            loaded = self.load(self._saved[0] + at.offset, lanes)
            cells = to_float(loaded, self.reduction.source, self.type)
        return Sum(at.offset, Variable(k.constant(0, self.type, lanes)), position, cells)

    def add(self, to: Sum, read: Reader, scale: Operand, held: Value | None = None) -> None:
        """Adds the shares from one window for each lane, in the lanes that it has `held`."""
        share = to_float(read(self._incoming), self.reduction.result, self.type) * scale
        if to.position is not None:
            share = select(read(self._saved[0]).to(self.position).equals(to.position), share, 0)
        elif to.cells is not None:
            norm = to_float(read(self._saved[1]), self.reduction.result, self.type)
            rule = self.reduction.statistic.derivative(self.reduction.own)
            assert isinstance(rule, Sloped)
            share = share * rule.slope(to.cells, norm, self.reduction)
        to.total.set(to.total.get() + (share if held is None else select(held, share, 0)))

    def finish(self, done: Sum) -> None:
        cells = from_float(done.total.get(), self.reduction.source)
        (self._outgoing + done.offset).store(cells, self._alignment(self._outgoing, cells.lanes))

    def _alignment(self, pointer: Pointer, lanes: int) -> int:
        return pointer.type.size * lanes if self.aligned else 1
