"""The cells that one thread's block of windows touches along an axis, and how it loads them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.values import Int, is_number
from poolwright.core.window import AxisWindow
from poolwright.kernels.windows.axis import nearest


@dataclass(frozen=True)
class Reach:
    """`tiles` blocks of `windows` windows each. A block's cells count from `tile * step`."""

    windows: int
    tiles: Int
    kernel: int
    stride: int
    dilation: int
    before: int
    inside: int  # in every block, the cells below this lie before the end of the axis
    real: int  # every block has this many windows at least

    @classmethod
    def of(cls, w: AxisWindow, windows: int, baked: bool) -> "Reach":
        tiles = -(-w.count // windows)
        last = (tiles - 1) * windows
        stride = w.stride if w.count > 1 else 1
        inside = min(w.size - last * stride, (windows - 1) * stride + w.span - w.before + 16)
        number = tiles if baked or tiles == 1 else Dynamic(tiles)
        return cls(windows, number, w.kernel, stride, w.dilation, w.before, inside, w.count - last)

    @property
    def step(self) -> int:
        return self.windows * self.stride

    def taps(self, window: int) -> range:
        first = window * self.stride - self.before
        return range(first, first + self.kernel * self.dilation, self.dilation)

    @property
    def cells(self) -> list[int]:
        return sorted({cell for window in range(self.windows) for cell in self.taps(window)})

    def is_safe(self, cells: Sequence[int]) -> bool:
        """Whether these cells, in rising order, are real in every block."""
        return cells[0] >= 0 and cells[-1] < self.inside

    def clamped(self, start: Int, cells: range, size: Int) -> tuple[Int, Int]:
        """Where to load these cells of the block at `start`, and a number that may be negative.

        If it is, they are not real, and the nearest real cells stand in for them.
        """
        if self.is_safe(cells):
            return cells.start, 0
        early, late = cells.start < 0, cells.stop > self.inside
        moved, outside = nearest(start + cells.start, size - len(cells), early, late)
        return moved - start, outside

    def run_limits(self, size: int) -> list[int]:
        """What the length of an aligned load must divide, to lie wholly inside or outside."""
        single = is_number(self.tiles, 1)
        # A load may be up to 15 cells longer than the taps need.
        return [self.step] * (not single) + [size] * (self.cells[-1] + 16 > self.inside)


def pieces(cells: Iterable[int], run: int) -> list[range]:
    """The shortest aligned loads that hold `cells`, one from each `run` that has any."""
    runs: dict[int, list[int]] = {}
    for cell in cells:
        runs.setdefault(cell // run, []).append(cell)
    found = []
    for first, *rest in runs.values():
        length = 1 << (first ^ max(rest, default=first)).bit_length()
        found.append(range(first - first % length, first - first % length + length))
    return found
