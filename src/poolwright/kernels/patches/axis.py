"""The index arithmetic of patches: which cell an entry holds, and which entries hold a cell."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from poolwright.codegen.values import Int, ceil_div, maximum, minimum, select
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.patches.problem import PatchAxis


class Cover(NamedTuple):
    """The entries that hold a cell along one axis: the first, and how many there are."""

    window: Int
    tap: Int
    count: Int  # type: ignore[assignment]  # it hides the tuple's method


@dataclass(frozen=True)
class Windows:
    """A `PatchAxis` inside a kernel. Arguments may be numbers, scalars or vectors."""

    size: Int
    count: Int
    kernel: Int
    stride: Int
    dilation: int
    before: Int
    clipped: bool  # whether some tap lies outside the image
    image: Int
    patch: Int
    tap: Int
    weight: Int
    tiled: bool  # whether each cell is in exactly one window

    @classmethod
    def of(cls, axis: PatchAxis, *baked: str) -> "Windows":
        """For a kernel's description. Of the numbers that are not named, only few are baked in."""
        w = axis.window
        clipped = w.before > 0 or w.overhang > 0
        numbers = {
            "size": w.size,
            "count": w.count,
            "kernel": w.kernel,
            "stride": w.stride,
            "before": w.before,
            "image": axis.image,
            "patch": axis.patch if w.count > 1 else 0,
            "tap": axis.tap if w.kernel > 1 else 0,
            "weight": axis.weight if w.kernel > 1 else 0,
        }
        # A loop of one turn, and a term that is zero, vanish from the code.
        trivial = {"count": 1, "kernel": 1, "stride": 1, "patch": 0, "tap": 0, "weight": 0}
        trivial |= {} if clipped else {"before": 0}
        marked = {
            name: number if name in baked or trivial.get(name) == number else Dynamic(number)
            for name, number in numbers.items()
        }
        abutting = w.dilation == 1 and (w.kernel == w.stride or w.count == 1)
        tiled = abutting and w.overhang >= 0
        return cls(dilation=w.dilation, clipped=clipped, tiled=tiled, **marked)

    @property
    def is_carried(self) -> bool:
        """Whether each cell is a window of its own."""
        return self.tiled and isinstance(self.kernel, int) and self.kernel == 1

    def cell(self, window: Int, tap: Int) -> Int:
        """The cell that an entry holds. Only on a `clipped` axis can it be outside the image."""
        return window * self.stride + tap * self.dilation - self.before

    def entry(self, window: Int, tap: Int) -> Int:
        """This axis's share of an entry's offset in the matrix."""
        return times(window, self.patch) + times(tap, self.tap)

    def real_taps(self, window: Int) -> tuple[Int, Int]:
        """The range of a window's taps that lie inside the image."""
        return self._inside(self.cell(window, 0), self.dilation, self.kernel)

    def real_windows(self, tap: Int) -> tuple[Int, Int]:
        """The range of the windows in which this tap lies inside the image."""
        return self._inside(self.cell(0, tap), self.stride, self.count)

    def inner_windows(self) -> tuple[Int, Int]:
        """The range of the windows wholly inside the image; it may end before it starts."""
        return self.real_windows(0)[0], self.real_windows(self.kernel - 1)[1]

    def _inside(self, start: Int, step: Int, steps: Int) -> tuple[Int, Int]:
        if not self.clipped:
            return 0, steps
        low, high = (ceil_div(maximum(edge - start, 0), step) for edge in (0, self.size))
        return minimum(low, steps), minimum(high, steps)

    @property
    def cover_steps(self) -> tuple[int, int]:
        """From one entry of a cell to the next: how many windows back, and how many taps on.

        This, `phase` and `covering` need the stride baked in.
        """
        assert isinstance(self.stride, int)
        common = math.gcd(self.stride, self.dilation)
        return self.dilation // common, self.stride // common

    def phase(self, cell: Int) -> Cover:
        """The entries that would hold a cell if windows went on without end in both directions."""
        back, on = self.cover_steps
        common = self.dilation // back
        position = cell + self.before
        # The smallest tap for which `position - tap * dilation` is a multiple of the stride.
        tap = position // common % on if on > 1 else 0
        if (inverse := pow(back, -1, on)) > 1:
            tap = tap * inverse % on
        count = ceil_div(self.kernel - tap, on)
        if common > 1:
            count = select(position % common > 0, 0, count)
        return Cover((position // common + (on - tap) * back) // on - back, tap, count)

    def covering(self, cell: Int) -> Cover:
        """The entries that hold a cell of the image. If there are none, the first is no entry."""
        if self.tiled:
            position = cell + self.before
            if self.is_carried:
                return Cover(position, 0, 1)
            if isinstance(self.count, int) and self.count == 1:
                return Cover(0, position, 1)
            return Cover(position // self.stride, position % self.stride, 1)
        back, on = self.cover_steps
        window, tap, count = self.phase(cell)
        skipped = ceil_div(maximum(window - (self.count - 1), 0), back)
        count = maximum(minimum(count, (window + back) // back) - skipped, 0)
        return Cover(window - skipped * back, tap + skipped * on, count)

    def nth(self, cover: Cover, number: Int) -> tuple[Int, Int]:
        """The window and tap of one of a cell's entries."""
        back, on = self.cover_steps
        return cover.window - number * back, cover.tap + number * on


def times(steps: Int, stride: Int) -> Int:
    """The product, which is a plain 0 if either is: offsets that are known make whole vectors."""
    return 0 if any(isinstance(n, int) and n == 0 for n in (steps, stride)) else steps * stride


def most_covering(axis: PatchAxis) -> int:
    """No cell is in more windows than this."""
    w = axis.window
    common = math.gcd(w.stride, w.dilation)
    return min(-(-w.kernel * common // w.stride), -(-w.count * common // w.dilation))
