"""Which windows of an axis make up each chunk of the result, and which cells they need."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.core.window import AxisWindow


@dataclass(frozen=True)
class Cut:
    """Windows `first` up to `first + count` of `axis`, which read cells `start` up to `stop`."""

    axis: AxisWindow
    first: int
    count: int
    start: int
    stop: int

    @property
    def bounds(self) -> list[tuple[int, int]]:
        """The cells of each window, counted from `start`, without what lies outside the cut."""
        each = map(self.axis.bounds, range(self.first, self.first + self.count))
        return [(max(a, self.start) - self.start, min(b, self.stop) - self.start) for a, b in each]

    @property
    def padding(self) -> tuple[int, int]:
        """With this and `ceil_mode="keep"`, the cut's cells have the same windows on their own."""
        begin, end = (
            self.axis.bounds(self.first)[0],
            self.axis.bounds(self.first + self.count - 1)[1],
        )
        if end <= 0:  # No window gets to the one cell that we read, so one more window must.
            return -begin, end + self.axis.stride - self.stop
        return self.start - begin, min(end - self.stop, self.axis.after)

    @property
    def resampled(self) -> AxisWindow:
        """The same windows over just the cut's cells, if they cut through cells."""
        shares = self.axis.shares
        assert shares is not None
        moved = replace(shares, phase=shares.edge(self.first) - self.start * shares.cell)
        return replace(self.axis, size=self.stop - self.start, count=self.count, shares=moved)

    def in_chunks(self, edges: Sequence[int]) -> list[tuple[int, slice]]:
        """The number of each chunk that holds some of the cells, and its slice that does."""
        parts = []
        for index in range(
            bisect.bisect(edges, self.start) - 1, bisect.bisect_left(edges, self.stop)
        ):
            low, high = edges[index : index + 2]
            start, stop = max(low, self.start) - low, min(high, self.stop) - low
            if start < stop:
                parts.append(
                    (index, slice(start, stop) if stop - start < high - low else slice(None))
                )
        return parts or [(0, slice(None))]  # an empty carried axis


def cut_axis(axis: AxisWindow, chunks: Sequence[int], *, each_window: bool) -> list[Cut]:
    """A window goes with the chunk that it starts in, so aligned chunks map one to one."""
    if not axis.size:
        return [Cut(axis, 0, 0, 0, 0)]
    firsts = list(range(axis.count)) if each_window else _first_windows(axis, chunks)
    cuts = []
    for first, end in itertools.pairwise([*firsts, axis.count]):
        start, stop = max(0, axis.bounds(first)[0]), min(axis.size, axis.bounds(end - 1)[1])
        cuts.append(Cut(axis, first, end - first, start, max(1, stop)))
    return cuts


def _first_windows(axis: AxisWindow, chunks: Sequence[int]) -> list[int]:
    # Small chunks are joined until the halo is no larger than the rest.
    fewest = -(-axis.span // axis.stride)
    firsts = [0]
    for edge in itertools.accumulate(chunks[:-1]):
        if axis.adaptive:
            first = -(-edge * axis.count // axis.size)
        else:
            first = -(-(edge + axis.before) // axis.stride)
        # Windows that lie wholly in the padding stay with a neighbour that has cells.
        both_have_cells = axis.bounds(first - 1)[1] > 0 and axis.bounds(first)[0] < axis.size
        if firsts[-1] + fewest <= first < axis.count and both_have_cells:
            firsts.append(first)
    return firsts


def split_at_chunks(cut: Cut, edges: Sequence[int]) -> list[Cut]:
    """The one window of `cut`, as a smaller window in each chunk."""
    inner = edges[bisect.bisect(edges, cut.start) : bisect.bisect_left(edges, cut.stop)]

    def between(a: int, b: int) -> AxisWindow:
        if (shares := cut.axis.shares) is None:
            return replace(cut.axis, kernel=b - a, stride=b - a, before=-a, adaptive=False)
        start = max(a * shares.cell, shares.edge(cut.first))
        stop = min(b * shares.cell, shares.edge(cut.first + 1))
        return replace(cut.axis, shares=replace(shares, window=stop - start, phase=start))

    return [
        Cut(between(a, b), 0, 1, a, b)
        for a, b in itertools.pairwise(sorted({cut.start, *inner, cut.stop}))
    ]
