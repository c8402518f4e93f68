"""A convolution: each output channel of a group is a weighted sum of the group's windows."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from numpy.typing import NDArray

from poolwright.codegen.dynamic import Table
from poolwright.codegen.target import Target
from poolwright.core.window import AxisWindow
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.epilogue import Numbers
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.operands import Operand
from poolwright.kernels.windows.problem import Problem


@dataclass(frozen=True)
class Layer(Problem):
    """`axes` are all but the channels', with the pooled ones last, in the order of the taps.

    A window of `channels` is a group, and `filters` is the axis of one group's output channels.
    "weights" and "bias" are operands or `constants`; such weights lie with the output channels
    last. Codes also have the constant "factors"; see `PerChannel`.
    """

    channels: Axis[int]
    filters: Axis[int]
    numbers: Numbers
    constants: dict[str, NDArray[Any]] = field(repr=False, compare=False)

    def arranged(self, target: Target) -> Self:
        merged: list[Axis[int]] = []
        for axis in self.axes:
            if axis.carried and axis.size == 1:
                continue
            if merged and _continues(merged[-1], axis):
                size = merged.pop().size * axis.size
                axis = axis.but(AxisWindow(size, size))
            merged.append(axis)
        return replace(self, axes=tuple(merged) or (UNIT,))

    @property
    def depth(self) -> int:
        """How many products make one sum."""
        return math.prod(axis.kernel for axis in self.axes) * self.channels.kernel

    @property
    def is_depthwise(self) -> bool:
        return self.channels.kernel == 1

    def as_pooling(self, embedded: bool) -> ReduceProblem:
        """A depthwise layer. Its constants are `embedded`, or else follow the other inputs.

        Output channels are positions, and step through the weights as cells do through theirs.
        """
        each, step, result = self.filters.size, self.filters.weight, self.filters.result
        groups = AxisWindow(self.channels.count, self.channels.count)
        steps = {"result": each * result, "area": each * step, "index": each}
        filters = replace(self.filters, area=step, index=1, weight=0)
        axes = *self.axes, Axis.of(groups, source=self.channels.source, **steps), filters
        *reads, results = self.operands
        numbers, tables = self.numbers, tuple((n, Table(a)) for n, a in self.constants.items())
        if not embedded:
            for name, table in tables:
                reads.append(Operand(name, table.type, len(reads), written=False))
        source, result_type = numbers.source, numbers.epilogue.result
        return ReduceProblem(
            axes,
            (*reads, replace(results, buffer=len(reads))),
            Reduction(
                STATISTICS["sum"], source, result_type, pad_value=numbers.pad_value, layer=numbers
            ),
            tables=tables if embedded else (),
        )


def _continues(outer: Axis[int], inner: Axis[int]) -> bool:
    follows = outer.source == inner.source * inner.size
    return outer.carried and inner.carried and follows and outer.result == inner.result * inner.size
