"""Where the windows lie along one axis."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AxisWindow:
    """`count` windows over `size` cells. A carried axis has the defaults and `count == size`.

    Tap t of window o is cell `o * stride - before + t * dilation`. `after` is the declared
    padding; windows may overhang it. An `adaptive` axis ignores all of that: its window o
    covers floor(o * size / count) up to ceil((o + 1) * size / count).
    """

    size: int
    count: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    adaptive: bool = False

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the last cell; negative if it stops short."""
        return (self.count - 1) * self.stride - self.before + self.span - self.size

    @property
    def most_cells(self) -> int:
        """An upper bound on the real cells of one window."""
        if self.adaptive:
            return min(self.size, -(-self.size // self.count) + 1)
        return min(self.kernel, -(-self.size // self.dilation))
