"""A pooling problem as its schedules see it: axes in memory order, merged where they can be.

Layout is only a matter of strides, so NCHW, NHWC, Fortran order and crops all end up here.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, I64
from poolwright.codegen.values import Int, ceil_div, maximum, minimum
from poolwright.core.window import AxisWindow
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.problem import PoolProblem
from poolwright.kernels.statistics.reducer import Bounds
from poolwright.kernels.statistics.statistic import Reduction

# Global windows longer than this get their length at run time.
_LONGEST_BAKED = 4096
# Run-time window sizes round up to one of these, at which integer sums need a wider type.
_TAP_CLASSES = (2**7 - 1, 2**14 - 1, 2**23 - 1, 2**31 - 1, 2**40 - 1)


class Strided(NamedTuple):
    """An axis in plain numbers, for choosing a schedule. `weight` is its stride in indices."""

    window: AxisWindow
    source: int
    result: int
    weight: int

    @property
    def carried(self) -> bool:
        w = self.window
        return not w.adaptive and w.kernel == w.stride == 1 and w.count == w.size and not w.before

    @property
    def whole(self) -> bool:
        """Whether its one window is exactly the axis."""
        w = self.window
        return w.count == w.dilation == 1 and w.kernel == w.size and not w.before and not w.adaptive

    @property
    def clipped(self) -> bool:
        w = self.window
        return not w.adaptive and (w.before > 0 or w.overhang > 0)

    @property
    def taps(self) -> int:
        """The most that one window has, padding included."""
        return self.window.most_cells if self.window.adaptive else self.window.kernel

    @property
    def overlap(self) -> float:
        """How many windows a cell lies in, on average."""
        return self.window.most_cells * self.window.count / self.window.size

    def axis(self, size: bool = False, strides: bool = False) -> "Axis":
        """For a kernel's description, baking in the size or the strides if asked to."""
        w = self.window
        varies = not size and (w.adaptive or (self.whole and w.size > _LONGEST_BAKED))
        length, stride = (int if baked else Dynamic for baked in (size, strides))
        overhang = 0 if w.adaptive else max(0, w.overhang)
        return Axis(
            size=length(w.size),
            count=1 if self.whole else length(w.count),
            kernel=(Dynamic if varies else int)(self.taps),
            stride=1 if self.whole else w.stride,
            dilation=w.dilation,
            before=w.before,
            after=min(w.after, overhang),
            overhang=overhang,
            adaptive=w.adaptive,
            most=_tap_class(w.most_cells) if varies else self.taps,
            source=stride(self.source),
            result=stride(self.result),
            weight=stride(self.weight) if self.weight else 0,
        )


# Stands in where a schedule wants an axis that the problem lacks.
UNIT = Strided(AxisWindow(1, 1), 1, 1, 0)


@dataclass(frozen=True)
class Axis:
    """An axis inside a kernel; see `AxisWindow`. Windows may be numbers, scalars or vectors."""

    size: Int
    count: Int
    kernel: Int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int  # of the last window, past the last cell
    adaptive: bool
    most: int  # no window has more taps
    source: Int
    result: Int
    weight: Int
    inside: bool = False  # only windows that touch no padding will be asked about

    @property
    def clipped(self) -> bool:
        return bool(self.before or self.overhang)

    @property
    def regular(self) -> bool:
        """Whether every window has `most` taps, so that they can be unrolled."""
        return type(self.kernel) is int and not self.adaptive  # a `Dynamic` is an int too

    @property
    def leading(self) -> int:
        """How many windows start in the padding."""
        return -(-self.before // self.stride)

    @property
    def trailing(self) -> int:
        """How many windows end past the last cell."""
        return -(-self.overhang // self.stride)

    def start(self, window: Int) -> Int:
        """The cell of the window's first tap, real or not."""
        if self.adaptive:
            return window * self.size // self.count
        return window * self.stride - self.before

    def end(self, window: Int) -> Int:
        """The cell after the window's last tap."""
        if self.adaptive:
            return ceil_div((window + 1) * self.size, self.count)
        return self.start(window) + (self.kernel - 1) * self.dilation + 1

    def cells(self, window: Int) -> tuple[Int, Int]:
        """The window's first real cell, and how many it has."""
        start = self.start(window)
        if self.adaptive:
            return start, self.end(window) - start
        if self.inside:
            return start, self.kernel
        skipped = self._taps_below(start, 0) if self.before else 0
        stop = self._taps_below(start, self.size) if self.overhang else self.kernel
        return start + skipped * self.dilation, stop - skipped

    def declared(self, window: Int) -> Int:
        """How many of the window's taps are real or in declared padding."""
        if self.adaptive:
            return self.cells(window)[1]
        if self.inside or self.overhang == self.after:
            return self.kernel
        return self._taps_below(self.start(window), self.size + self.after)

    def may_precede(self, tap: int) -> bool:
        """Whether this tap of some window lies before the first cell."""
        return not self.inside and tap * self.dilation < self.before

    def may_follow(self, tap: int) -> bool:
        return not self.inside and (self.most - 1 - tap) * self.dilation < self.overhang

    def _taps_below(self, start: Int, cell: Int) -> Int:
        return minimum(ceil_div(maximum(cell - start, 0), self.dilation), self.kernel)


@dataclass(frozen=True)
class Arranged:
    """`axes` run from the outermost in the input's memory to the innermost; never none."""

    axes: tuple[Strided, ...]
    reduction: Reduction
    position_unit: int
    # For the first stage of two: how many states it leaves unfinished, and the bounds of the whole.
    partials: int = 0
    fixed_bounds: Bounds | None = None
    known: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def with_channels(self) -> tuple[Strided, ...]:
        """The axes, ending in a row and then a carried axis."""
        return self.axes if self.axes[-1].carried and self.axes[:-1] else (*self.axes, UNIT)

    @property
    def is_line(self) -> bool:
        """Whether nothing outside the row is pooled."""
        return all(axis.carried for axis in self.with_channels[:-2])

    @property
    def rows_last(self) -> tuple[Strided, ...]:
        """The axes, with the innermost pooled one moved to the end."""
        last = max((i for i, axis in enumerate(self.axes) if not axis.carried), default=0)
        return (*self.axes[:last], *self.axes[last + 1 :], self.axes[last])

    @property
    def overlap(self) -> float:
        return math.prod(axis.overlap for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def cells(self) -> int:
        return math.prod(axis.window.size for axis in self.axes)

    @property
    def source_bytes(self) -> int:
        return self.cells * self.reduction.source.itemsize

    @property
    def outputs(self) -> int:
        return math.prod(axis.window.count for axis in self.axes)

    def bounds(self, axes: Sequence[Axis], long_chains: bool = False) -> Bounds:
        """For a kernel over `axes`, which are these axes with some numbers left to run time."""
        if self.fixed_bounds is not None:
            return self.fixed_bounds
        windows = [axis.window for axis in self.axes]
        reach = sum((a.window.size + a.window.before + a.window.span) * a.weight for a in self.axes)
        varies = any(isinstance(axis.kernel, Dynamic) for axis in axes)
        return Bounds(
            taps=_tap_class(self.taps) if varies else self.taps,
            has_empty=any(window.has_empty_windows for window in windows),
            has_padding=any(axis.clipped for axis in self.axes),
            position=I32 if reach < I32.highest else I64,
            long_chains=long_chains,
            position_unit=self.position_unit,
        )


Fact = TypeVar("Fact")


def once(find: Callable[[Arranged, Target], Fact]) -> Callable[[Arranged, Target], Fact]:
    """Keeps what several kernels ask about a problem, since each new shape pays for selection."""

    @functools.wraps(find)
    def found(problem: Arranged, target: Target) -> Fact:
        known = problem.known.get(find)
        if known is None or known[0] is not target:
            known = problem.known[find] = target, find(problem, target)
        return known[1]

    return found


def arrange(problem: PoolProblem) -> Arranged:
    weights, unit = _weights(problem)
    strides = zip(problem.source_strides, problem.result_strides, weights, strict=True)
    axes = [Strided(window, *rest) for window, rest in zip(problem.windows, strides, strict=True)]
    axes = [axis for axis in axes if not (axis.carried and axis.window.size == 1)]
    # The stride of an axis that has one cell, or repeats one, says nothing about nearness.
    axes.sort(key=lambda a: -(abs(a.source) * (a.window.size > 1) or math.inf))
    merged = [axes.pop() if axes else UNIT]
    for outer in reversed(axes):
        both = _merge(outer, merged[0])
        merged[:1] = [outer, merged[0]] if both is None else [both]
    return Arranged(tuple(merged), problem.reduction, unit)


def _weights(problem: PoolProblem) -> tuple[Sequence[int], int]:
    """Weights under which positions rise along every window, and the step of a tap number."""
    if problem.reduction.index is None:
        return [0] * len(problem.windows), 0
    if not problem.window_indices:
        return problem.index_weights, 0
    unit = later = math.lcm(*(window.dilation for window in problem.windows))
    weights = []
    for window in reversed(problem.windows):
        weights.append(later // window.dilation if window.kernel > 1 else 0)
        later *= window.kernel
    return weights[::-1], unit


def _merge(outer: Strided, inner: Strided) -> Strided | None:
    """One axis for two that follow each other in memory, if their windows allow it."""
    o, i = outer.window, inner.window
    if (outer.source, outer.weight) != (inner.source * i.size, inner.weight * i.size):
        return None
    if outer.carried and inner.carried and outer.result == inner.result * i.count:
        return inner._replace(window=AxisWindow(o.size * i.size, o.count * i.count))
    if inner.whole and not outer.carried and o.dilation == 1 and not o.adaptive:
        lengths = {
            name: getattr(o, name) * i.size
            for name in ("size", "kernel", "stride", "before", "after")
        }
        return inner._replace(window=replace(o, **lengths), result=outer.result)
    return None


def _tap_class(taps: int) -> int:
    return next(limit for limit in _TAP_CLASSES if taps <= limit)
