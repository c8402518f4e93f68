"""Which windows of an axis make up each chunk of the result, and which cells they need."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poolwright.core.window import AxisWindow


@dataclass(frozen=True)
class Cut:
    """Windows `first` up to `first + count` of `axis`, which read cells `start` up to `stop`.

    If the cut is `unrolled`, those include the padding, which is fetched like any other cell.
    """

    axis: AxisWindow
    first: int
    count: int
    start: int
    stop: int
    unrolled: bool = False

    @property
    def cells(self) -> Any:
        """Where in the axis each of them lies."""
        return self.axis.source(np.arange(self.start, self.stop))

    @property
    def bounds(self) -> list[tuple[int, int]]:
        """The cells of each window, counted from `start`, without what lies outside the cut."""
        each = map(self.axis.bounds, range(self.first, self.first + self.count))
        return [(max(a, self.start) - self.start, min(b, self.stop) - self.start) for a, b in each]

    @property
    def alone(self) -> AxisWindow:
        """With `ceil_mode="keep"`, the same windows over just the cut's cells."""
        axis = self.axis
        begin, end = axis.bounds(self.first)[0], axis.bounds(self.first + self.count - 1)[1]
        before, after = self.start - begin, min(end - self.stop, axis.after)
        if self.unrolled:
            after = 0
        elif end <= 0:  # No window gets to the one cell that we read, so one more window must.
            after = end + axis.stride - self.stop
        mode = axis.mode if before or after else None
        size = self.stop - self.start
        return replace(axis, size=size, count=self.count, before=before, after=after, mode=mode)

    @property
    def resampled(self) -> AxisWindow:
        """The same windows over just the cut's cells, if they cut through cells."""
        shares = self.axis.shares
        assert shares is not None
        moved = replace(shares, phase=shares.edge(self.first) - self.start * shares.cell)
        return replace(self.axis, size=self.stop - self.start, count=self.count, shares=moved)

    def in_chunks(self, edges: Sequence[int]) -> list[tuple[int, Any]]:
        """The number of each chunk that holds some cells in a row, and their slice or places."""
        size = self.axis.size
        if self.start < 0 or self.stop > size:
            real = replace(self, start=max(0, self.start), stop=min(size, self.stop))
            return [
                *self._repeated(self.start, min(0, self.stop), edges),
                *(real.in_chunks(edges) if real.stop > 0 else ()),
                *self._repeated(size, self.stop, edges),
            ]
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

    def _repeated(self, start: int, stop: int, edges: Sequence[int]) -> list[tuple[int, Any]]:
        cells = self.axis.source(np.arange(start, stop)).tolist()
        runs = itertools.groupby(cells, lambda cell: bisect.bisect(edges, cell) - 1)
        return [(index, np.array(list(run)) - edges[index]) for index, run in runs]


def cut_axis(axis: AxisWindow, chunks: Sequence[int], *, each_window: bool) -> list[Cut]:
    """Each chunk has as many windows as strides start in it, so even chunks stay even."""
    if not axis.size:
        return [Cut(axis, 0, 0, 0, 0)]
    firsts = list(range(axis.count)) if each_window else _first_windows(axis, chunks)
    unrolled = axis.mode not in (None, "constant") and (len(firsts) > 1 or axis.overhang < 0)
    low, high = (-axis.before, axis.size + axis.after) if unrolled else (0, axis.size)
    cuts = []
    for first, end in itertools.pairwise([*firsts, axis.count]):
        start, stop = max(low, axis.bounds(first)[0]), min(high, axis.bounds(end - 1)[1])
        cuts.append(Cut(axis, first, end - first, start, max(low + 1, stop), unrolled))
    return cuts


def _first_windows(axis: AxisWindow, chunks: Sequence[int]) -> list[int]:
    # Small chunks are joined until the halo is no larger than the rest.
    fewest = -(-axis.span // axis.stride)
    firsts = [0]
    for edge in itertools.accumulate(chunks[:-1]):
        first = -(-edge * axis.count // axis.size) if axis.adaptive else -(-edge // axis.stride)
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
