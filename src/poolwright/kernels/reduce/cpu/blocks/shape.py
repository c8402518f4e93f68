"""Which axes a block spans, and how much code it takes."""

import math
from dataclasses import replace

from poolwright.codegen.lanes import cover
from poolwright.codegen.target import Target
from poolwright.core.lazy import cached_property
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.steps import Steps, steps_of
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import Reducer
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.problem import once


class Shape:
    """The axes, parted at the first of those that a block spans."""

    def __init__(self, problem: ReduceProblem, steps: Steps, spanned: int) -> None:
        reducer = steps.reducer
        axes, self.planar = list(problem.axes), UNIT
        if spanned == 2 and _parts_channels(problem, reducer):
            self.planar, spanned = axes.pop(), 1
        self.group, axes[-1] = _grouped(axes[-1], reducer, self.planar.size)
        self.outer, (self.along, *self.inner) = axes[:-spanned], axes[-spanned:]
        self.down = self.outer[-1] if self.outer else UNIT
        self.lanes = shared.register_lanes(reducer)
        self.shortest_tail = reducer.target.shortest_tail(self.lanes)
        self.parts = shared.registers_for(reducer, self.lanes)
        self.effort = max(1, (steps.load + steps.combine) / (self.parts * tuning.PLAIN_TAP))
        self.outer_taps = math.prod(axis.most for axis in self.outer)
        self.layers = 1 if reducer.separable else self.outer_taps
        self.outputs = math.prod(axis.count for axis in self.inner)

    @property
    def has_channels(self) -> bool:
        return bool(self.inner) or self.planar is not UNIT

    @property
    def is_narrow(self) -> bool:
        """Whether to fill vectors from the next axis too; a stride makes that dearer."""
        results = self.along.count * self.outputs
        slides = not self.along.carried and self.along.size < 2 * self.along.count
        return results < self.lanes if slides else 2 * results <= self.lanes

    @cached_property
    def fewest(self) -> int:
        """The fewest windows that fill their vectors well."""
        most = max(1, tuning.TURN_VECTORS * self.lanes // self.outputs)
        whole = self.lanes // math.gcd(self.lanes, self.outputs)
        best = 1 if whole <= most else max(map(self._fill, range(1, most + 1)))
        least = max(1, int(min(best, 0.97) * self.lanes / self.outputs))
        return next(n for n in range(least, most + 1) if self._fill(n) >= min(best, 0.97))

    def _fill(self, windows: int) -> float:
        return windows * self.outputs / self.lanes / math.ceil(windows * self.outputs / self.lanes)

    def blocks(self, start: int, stop: int) -> tuple[range, ...]:
        """Blocks over some windows. An overlapping last vector gets its own, since the shuffles
        for a stride are cheap only from vectors that start with the first window."""
        window, count = self.along.window, stop - start
        if count <= 1 or self.inner or window.adaptive or window.stride == 1:
            return (range(start, stop),) if count else ()
        *whole, last = cover(count, self.lanes, self.shortest_tail)
        parts = [range(whole[-1].stop), last] if whole and count % self.lanes else [range(count)]
        return tuple(range(start + part.start, start + part.stop) for part in parts)

    def code(self, windows: int) -> float:
        """`work`, in which a tap of many instructions counts for several."""
        return self.work(windows) * self.effort

    def work(self, windows: int) -> float:
        length = min(self.along.size, self.along.spanned(windows))
        cells = length * math.prod(axis.size for axis in self.inner)
        work = float(math.ceil(cells / self.lanes) * self.outer_taps)
        for axis, count in [(self.along, windows), *((a, a.count) for a in self.inner)]:
            if not axis.carried:
                before = cells
                cells = cells * count // (length if axis is self.along else axis.size)
                work += math.ceil(max(before, cells) / self.lanes) * axis.most * self.layers
        return work * self.parts * self.planar.size


def _parts_channels(problem: ReduceProblem, reducer: Reducer) -> bool:
    """Whether to use NEON's loads and stores that de-interleave two to four channels."""
    if (
        reducer.target.isa != "neon"
        or problem.reduction.masked
        or problem.needs
        or len(problem.axes) < 2
    ):
        return False
    *_, row, channel = problem.axes
    channels, lanes = channel.size, shared.register_lanes(reducer)
    dense = (channel.source, channel.result, row.source, row.result) == (1, 1, channels, channels)
    shrinks = row.stride > 1 and row.count >= lanes
    return channel.carried and dense and shrinks and channels <= min(tuning.COLOURS, lanes - 1)


def _grouped(axis: Axis[int], reducer: Reducer, pixel: int) -> tuple[int, Axis[int]]:
    """The axis in groups of the cells that every window takes together."""
    if reducer.group == 1 and axis.count > 1:
        return 1, axis
    w, group = axis.window, reducer.group
    if axis.source != pixel or w.adaptive or w.dilation > 1 or axis.border:
        return 1, axis
    stride = w.kernel if w.count == 1 else w.stride
    group = math.gcd(
        group, w.kernel, stride, w.before, *([w.size, w.after] if w.overhang > 0 else [])
    )
    lengths = {name: getattr(w, name) // group for name in ("size", "kernel", "before", "after")}
    window = replace(w, stride=stride // group, **lengths)
    return group, axis.but(window, source=group * pixel)


@once
def row_shape(problem: ReduceProblem, target: Target) -> Shape:
    """A block is a stretch of the innermost pooled axis, with any channels inside it."""
    has_channels = problem.axes[-1].carried and len(problem.axes) > 1
    return Shape(problem, steps_of(problem, target), 1 + has_channels)


@once
def planes_shape(problem: ReduceProblem, target: Target) -> Shape:
    """A block takes in further axes until it fills a vector."""
    shape, steps = row_shape(problem, target), steps_of(problem, target)
    while shape.outer and shape.is_narrow:
        shape = Shape(problem, steps, len(shape.inner) + 2)
    return shape
