"""Where the windows lie along one axis."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Shares:
    """Windows that cut through cells. A cell and a window are so many equal parts long, and the
    first window starts `phase` parts along the axis. A cell counts once for each part it shares."""

    cell: Any
    window: Any
    phase: Any = 0

    def edge(self, index: Any) -> Any:
        """Where a window starts, in parts."""
        return index * self.window + self.phase

    def bounds(self, index: Any) -> tuple[Any, Any]:
        return self.edge(index) // self.cell, (self.edge(index + 1) + self.cell - 1) // self.cell


@dataclass(frozen=True)
class AxisWindow:
    """`count` windows over `size` cells. A carried axis has the defaults and `count == size`.

    Tap t of window o is cell `o * stride - before + t * dilation`. `after` is the declared
    padding; windows may overhang it. An `adaptive` axis ignores all of that: its window o
    covers floor(o * size / count) up to ceil((o + 1) * size / count), or what its `shares` say.
    """

    size: int
    count: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    adaptive: bool = False
    mode: str | None = None  # of `numpy.pad`; if set, the declared padding holds cells
    shares: Shares | None = None

    @property
    def padded(self) -> "AxisWindow":
        """The same windows over the axis that `numpy.pad` would make."""
        if self.mode is None:
            return self
        size = self.before + self.size + self.after
        return AxisWindow(size, self.count, self.kernel, self.stride, self.dilation)

    def source(self, cells: Any) -> Any:
        """The real cell that each in this array repeats, or for a constant the nearest."""
        size = self.size
        if self.mode == "wrap":
            return cells % size
        if self.mode == "symmetric":
            return size - 1 - abs(2 * (cells % (2 * size)) - (2 * size - 1)) // 2
        if self.mode == "reflect" and size > 1:
            return size - 1 - abs(cells % (2 * size - 2) - (size - 1))
        return cells.clip(0, size - 1)

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def step(self) -> float:
        """The distance between the centres of neighbouring windows, on average if adaptive."""
        return self.size / self.count if self.adaptive else self.stride

    @property
    def parts(self) -> Shares:
        """Where adaptive windows lie, whether or not cells count by their shares."""
        return self.shares or Shares(self.count, self.size)

    @property
    def first_centre(self) -> float:
        """Where the first window's centre lies, if cell i has its centre at i."""
        return ((self.step if self.adaptive else self.span) - 1) / 2 - self.before

    def bounds(self, index: int) -> tuple[int, int]:
        """The first cell of a window and the one past its last. Either may lie outside the axis."""
        if self.adaptive:
            return self.parts.bounds(index)
        start = index * self.stride - self.before
        return start, start + self.span

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the last cell; negative if it stops short."""
        return (self.count - 1) * self.stride - self.before + self.span - self.size

    @property
    def most_cells(self) -> int:
        """An upper bound on the real cells of one window."""
        if self.mode is not None:
            return self.padded.most_cells
        if self.adaptive:
            return min(self.size, int(-(-self.parts.window // self.parts.cell)) + 1)
        return min(self.kernel, -(-self.size // self.dilation))

    @property
    def most_counted(self) -> int:
        """The same, if a cell counts once for each share."""
        return int(self.shares.window) if self.shares else self.most_cells

    @property
    def has_empty_windows(self) -> bool:
        """Whether some window holds no real cell."""
        if self.mode is not None:
            return self.padded.has_empty_windows
        if self.adaptive or not self.count:
            return False
        if (self.count - 1) * self.stride - self.before >= self.size:
            return True
        if not self.before:
            return False
        if self.span <= self.before:
            return True
        if self.dilation <= self.size:
            return False
        # A window that starts in the padding steps over the whole axis if its start, modulo the
        # dilation, is `size` or more: then adding `dilation - size` raises the quotient by one.
        early = min(self.count, -(-self.before // self.stride))
        start = -self.before % self.dilation
        raised = _floor_sum(early, self.stride, start + self.dilation - self.size, self.dilation)
        return raised > _floor_sum(early, self.stride, start, self.dilation)

    @property
    def has_windows_past_padding(self) -> bool:
        """Whether the last window holds neither a real cell nor declared padding."""
        return not self.adaptive and self.overhang >= self.span + self.after


def _floor_sum(terms: int, step: int, start: int, divisor: int) -> int:
    """The sum of (start + i * step) // divisor for i below `terms`, in Euclid's number of steps."""
    total = 0
    while terms:
        total += step // divisor * (terms * (terms - 1) // 2) + start // divisor * terms
        step, start = step % divisor, start % divisor
        terms, start = divmod(start + terms * step, divisor)
        step, divisor = divisor, step
    return total
