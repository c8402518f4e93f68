"""One axis of a problem: where its windows lie, and how far each operand steps along it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.values import Int, ceil_div, maximum, minimum, select, times
from poolwright.core.window import AxisWindow, Shares
from poolwright.kernels import tuning

# Run-time window sizes round up to one of these, at which integer sums need a wider type.
_TAP_CLASSES = (2**7 - 1, 2**14 - 1, 2**23 - 1, 2**24 - 1, 2**31 - 1, 2**40 - 1)
STRIDES = ("source", "result", "tap", "weight", "index", "saved", "area")

Number = TypeVar("Number", bound=Int, covariant=True)


@dataclass(frozen=True)
class Border:
    """The first and last few cells of an axis are not in memory: a `pad_mode` finds them."""

    mode: str
    before: int
    after: int
    long: bool  # a pad may repeat the real cells more than once
    overhang: int = 0  # of the last window, past the last real cell
    unit: int = 1  # so many cells move as one, as a pixel's channels do

    def scaled(self, unit: int) -> "Border":
        """Counting in cells of which each `unit` stay together."""
        numbers = self.before, self.after, self.overhang
        before, after, overhang = (number // self.unit * unit for number in numbers)
        return Border(self.mode, before, after, self.long, overhang, unit)


@dataclass(frozen=True)
class Axis(Generic[Number]):
    """See `AxisWindow`. An `Axis[int]` is for planning; `baked` gives one for a kernel.

    Strides count elements, and may be negative or zero. Windows and taps may be numbers, scalars
    or vectors.
    """

    size: Number
    count: Number
    kernel: Number
    source: Number  # from a cell to the next, in operands shaped as the image
    result: Number  # from a window to the next, in those with a value for each window or tap
    tap: Number  # from a tap to the next, in a patch matrix
    weight: Number  # and in the weights
    index: Number  # what a step from cell to cell adds to an index
    saved: Number  # from a window to the next, in indices that are read
    area: Number  # from a cell to the next, in the weights of cells
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0  # of the last window, past the last cell
    adaptive: bool = False
    most: int = 1  # no window has more taps
    inside: bool = False  # only windows that touch no padding will be asked about
    tiled: bool = False  # if set, each cell is in exactly one window
    border: Border | None = None  # all the numbers above count its cells too
    shares: Shares | None = None

    @staticmethod
    def of(w: AxisWindow, **strides: int) -> "Axis[int]":
        if w.mode is not None:
            border = Border(w.mode, w.before, w.after, max(w.before, w.after) >= w.size)
            return Axis.of(w.padded, **strides).within(border)
        taps, overhang = (w.most_cells, 0) if w.adaptive else (w.kernel, max(0, w.overhang))
        steps = [strides.get(name, 0) for name in STRIDES]
        placing = w.stride, w.dilation, w.before, w.after, overhang, w.adaptive
        return Axis(w.size, w.count, taps, *steps, *placing, taps, shares=w.shares)  # type: ignore[arg-type, call-arg, misc]

    def but(self: "Axis[int]", window: AxisWindow, **strides: int) -> "Axis[int]":
        """With other windows, and any other strides."""
        return Axis.of(window, **{name: getattr(self, name) for name in STRIDES} | strides).within(
            self.border
        )

    def within(self: "Axis[int]", border: Border | None) -> "Axis[int]":
        if border is None:
            return self
        overhang = max(0, self.window.overhang + border.after)
        if not (border.before or overhang):
            return replace(self, size=self.size - border.after)
        return replace(self, border=replace(border, overhang=overhang))

    def baked(
        self: "Axis[int]", *names: str, size: bool = False, strides: bool = False, taps: bool = True
    ) -> "Axis[Int]":
        """For a kernel's description. The numbers that are not asked for wait until run time,
        but for those that make a loop or a term vanish."""
        varies = not size and (self.adaptive or (self.whole and self.size > tuning.BAKED_RUN))
        fixed = {"size": size, "count": size or self.count == 1}
        fixed["kernel"] = not varies and (taps or self.kernel == 1)
        fixed |= {name: strides or not getattr(self, name) for name in STRIDES}
        free: dict[str, Any] = {
            name: Dynamic(getattr(self, name))
            for name in fixed
            if not (fixed[name] or name in names)
        }
        if self.shares and not size:
            free["shares"] = Shares(*map(Dynamic, vars(self.shares).values()))
        most = tap_class(self.most) if "kernel" in free else self.most
        stride, after = 1 if self.whole else self.stride, min(self.after, self.overhang)
        baked: Axis[Int] = object.__new__(Axis)  # each new shape would wait for `replace`
        vars(baked).update(vars(self), stride=stride, after=after, most=most, **free)
        return baked

    @property
    def window(self: "Axis[int]") -> AxisWindow:
        placing = self.stride, self.dilation, self.before, self.after, self.adaptive
        kernel = 1 if self.adaptive else self.kernel
        return AxisWindow(self.size, self.count, kernel, *placing, shares=self.shares)

    @property
    def in_memory(self: "Axis[int]") -> AxisWindow:
        """The windows over the real cells, with any border as padding."""
        if (b := self.border) is None:
            return self.window
        return replace(
            self.window, size=self.size - b.before - b.after, before=b.before, after=b.after
        )

    @property
    def carried(self: "Axis[int]") -> bool:
        """Whether each cell is a window of its own."""
        plain = not (self.adaptive or self.before or self.border)
        return plain and self.kernel == self.stride == 1 and self.count == self.size

    @property
    def whole(self: "Axis[int]") -> bool:
        """Whether its one window is exactly the axis."""
        plain = not (self.adaptive or self.before or self.border)
        return plain and self.count == self.dilation == 1 and self.kernel == self.size

    @property
    def most_cells(self: "Axis[int]") -> int:
        """No window has more real cells."""
        return self.kernel if self.adaptive else min(self.kernel, -(-self.size // self.dilation))

    @property
    def overlap(self: "Axis[int]") -> float:
        """How many windows a cell lies in, on average."""
        return self.most_cells * self.count / self.size

    @property
    def parts(self) -> Shares:
        return self.shares or Shares(self.count, self.size)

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
        return -(-(self.border or self).before // self.stride)

    @property
    def trailing(self) -> int:
        """How many windows end past the last cell."""
        return -(-(self.border or self).overhang // self.stride)

    def spanned(self: "Axis[int]", windows: int) -> int:
        """The most cells, padding included, that so many consecutive windows cover."""
        if self.adaptive:
            return min(self.size, int(-(-windows * self.parts.window // self.parts.cell)) + 1)
        return (windows - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def start(self, window: Int, tap: Int = 0) -> Int:
        """The cell under the window's first tap, or another, real or not."""
        if self.adaptive:
            return cast(Int, self.parts.edge(window) // self.parts.cell) + tap
        return window * self.stride - self.before + tap * self.dilation

    def end(self, window: Int) -> Int:
        """The cell after the window's last tap."""
        if self.adaptive:
            return ceil_div(self.parts.edge(window + 1), self.parts.cell)
        return self.start(window, self.kernel - 1) + 1

    def entry(self, window: Int, tap: Int) -> Int:
        """This axis's share of the offset of a tap in a patch matrix."""
        return times(window, self.result) + times(tap, self.tap)

    def real_taps(self, window: Int) -> tuple[Int, Int]:
        """The range of a regular window's taps that lie on cells."""
        return self._real(self.start(window), self.dilation, self.kernel)

    def real_windows(self, tap: Int) -> tuple[Int, Int]:
        """The range of the windows in which this tap lies on a cell."""
        return self._real(self.start(0, tap), self.stride, self.count)

    def cells(self, window: Int) -> tuple[Int, Int]:
        """The window's first real cell, and how many it has."""
        if self.adaptive:
            return self.start(window), self.end(window) - self.start(window)
        first, stop = self.real_taps(window)
        return self.start(window, first), stop - first

    def share(self, window: Int, cell: Int) -> Int:
        """How many times a cell counts in a window. Past the window's end that is 0."""
        if (s := self.shares) is None:
            return 1
        start: Int = cell * s.cell - s.edge(window)
        stop: Int = minimum(start + s.cell, s.window)
        return maximum(stop - maximum(start, 0), 0)

    def declared(self, window: Int) -> Int:
        """How many of the window's taps are real or in declared padding."""
        if self.adaptive:
            return self.cells(window)[1]
        if self.inside or self.overhang <= self.after:
            return self.kernel
        return _steps_below(self.size + self.after, self.start(window), self.dilation, self.kernel)

    def find(self, cell: Int) -> tuple[Int, Int]:
        """Where in memory a cell is, and a number that is negative if it is `pad_value`."""
        if (b := self.border) is None or self.inside:
            return cell - b.before if b else cell, 0
        if b.unit > 1:
            pixels = replace(cast("Axis[Int]", self), size=self.size // b.unit, border=b.scaled(1))
            real, outside = pixels.find(cell // b.unit)
            return real * b.unit + cell % b.unit, outside
        size, cell = self.size - (b.before + b.after), cell - b.before
        if b.mode in ("edge", "constant"):
            real, outside = nearest(cell, size - 1, b.before > 0, b.after > 0)
            return real, outside if b.mode == "constant" else 0
        if b.mode == "wrap" and b.long:
            return (cell + (b.before + size - b.before % size)) % size, 0
        if b.mode == "wrap":
            return select(cell < 0, cell + size, select(cell < size, cell, cell - size)), 0
        twice = int(b.mode == "symmetric")  # whether the end cells are mirrored too
        cell, period = maximum(cell, 0 - twice - cell), 2 * (size + (twice - 1))
        cell = cell % maximum(period, 1) if b.long else cell
        return minimum(cell, period - twice - cell), 0

    def may_precede(self, tap: int) -> bool:
        """Whether this tap of some window lies before the first cell."""
        return not self.inside and tap * self.dilation < self.before

    def may_follow(self, tap: int) -> bool:
        return not self.inside and (self.most - 1 - tap) * self.dilation < self.overhang

    def _real(self, start: Int, step: int, steps: Int) -> tuple[Int, Int]:
        early, late = (edge and not self.inside for edge in (self.before, self.overhang))
        first = _steps_below(0, start, step, steps) if early else 0
        return first, _steps_below(self.size, start, step, steps) if late else steps


# Stands in where a schedule wants an axis that the problem lacks.
UNIT = Axis.of(AxisWindow(1, 1), source=1, result=1)


def tap_class(taps: int) -> int:
    return next(limit for limit in _TAP_CLASSES if taps <= limit)


def _steps_below(cell: Int, start: Int, step: int, steps: Int) -> Int:
    return minimum(ceil_div(maximum(cell - start, 0), step), steps)


def axes_of(windows: Sequence[AxisWindow], **strides: Sequence[int]) -> tuple[Axis[int], ...]:
    each = enumerate(windows)
    return tuple(
        [Axis.of(w, **{name: steps[i] for name, steps in strides.items()}) for i, w in each]
    )


def nearest(cell: Int, last: Int, early: bool, late: bool) -> tuple[Int, Int]:
    """A safe stand-in for a cell that may lie before 0 (`early`) or after `last` (`late`), and a
    number that is negative if it does."""
    real = maximum(cell, 0) if early else cell
    real = minimum(real, last) if late else real
    return real, (cell if early else 0) | (last - cell if late else 0)
