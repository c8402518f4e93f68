"""How often each value occurs in each window, for a mode over many chunks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poolwright.core.dtypes import is_float, native
from poolwright.core.levels import Level


@dataclass(frozen=True)
class Tally:
    """A row for each window and value, sorted by both. Windows are numbered within `shape`."""

    shape: tuple[int, ...]
    windows: Any
    values: Any
    counts: Any

    @classmethod
    def of(cls, cells: Any, bounds: Sequence[Any], nodata: float | None) -> Self:
        """`bounds` has, for each axis, the first cell of each window and the one past its last."""
        shape = tuple(map(len, bounds))
        data, mask = _sortable(np.ma.filled(cells, 0)), np.ma.getmask(cells)
        rows = []
        for groups in itertools.product(*map(groups_by_length, bounds)):
            places = np.ix_(*[group[1] for group in groups])
            windows = np.ravel_multi_index(places, shape).ravel()
            taps = _row_for_each_window(data, groups)
            taps.sort(kind="stable" if taps.itemsize == 1 else None)
            starts_run = np.ones(taps.shape, bool)
            np.not_equal(taps[:, 1:], taps[:, :-1], out=starts_run[:, 1:])
            firsts = np.flatnonzero(starts_run)
            counts = np.diff(firsts, append=taps.size)
            rows.append((windows[firsts // taps.shape[1]], taps.ravel()[firsts], counts))
            if mask is not np.ma.nomask:  # those cells were counted as zeros
                absent = np.count_nonzero(_row_for_each_window(mask, groups), axis=1)
                rows.append((windows, np.zeros(len(windows), data.dtype), -absent))
        if nodata is not None:
            rows = [
                (w, v, np.where(v != v if nodata != nodata else v == nodata, 0, n))
                for w, v, n in rows
            ]
        return cls.from_rows(shape, rows)

    @classmethod
    def of_blocks(cls, cells: Any, level: Level, nodata: float | None) -> Self:
        edges = [np.minimum(np.arange(w.count + 1) * w.most_cells, w.size) for w in level]
        return cls.of(cells, [np.c_[along[:-1], along[1:]] for along in edges], nodata)

    def coarsened(self, finer: Level, level: Level) -> Self:
        pairs = zip(finer, level, strict=True)
        targets = [np.arange(f.count) // min(w.kernel // f.kernel, f.count) for f, w in pairs]
        return self.joined(tuple(w.count for w in level), [(self, targets)])

    @classmethod
    def joined(cls, shape: tuple[int, ...], tallies: Sequence[tuple[Self, Sequence[Any]]]) -> Self:
        """Each tally comes with where its windows go along each axis, which may be outside."""
        rows = []
        for tally, targets in tallies:
            windows = flat_windows(shape, targets).ravel()[tally.windows]
            kept = windows >= 0
            rows.append((windows[kept], tally.values[kept], tally.counts[kept]))
        return cls.from_rows(shape, rows)

    def __add__(self, other: Self) -> Self:
        return self.from_rows(self.shape, [(t.windows, t.values, t.counts) for t in (self, other)])

    @classmethod
    def from_rows(cls, shape: tuple[int, ...], rows: Sequence[tuple[Any, Any, Any]]) -> Self:
        windows, values, counts = map(np.concatenate, zip(*rows, strict=True))
        values = _sortable(values)
        order = _order(windows, values)
        windows, values = windows[order], values[order]
        repeats = np.zeros(len(order), bool)
        repeats[1:] = (windows[1:] == windows[:-1]) & (
            (values[1:] == values[:-1]) | (values[:-1] != values[:-1])
        )
        firsts = np.flatnonzero(~repeats)
        counts = np.add.reduceat(counts[order], firsts, dtype=np.int64)
        firsts, counts = firsts[counts > 0], counts[counts > 0]
        return cls(shape, _narrowed(windows[firsts]), values[firsts], _narrowed(counts))

    def winners(self) -> tuple[Any, Any]:
        """The most frequent value of each window, and how many cells the window has.

        A NaN wins its window. The sort is stable, so the smallest wins a tie.
        """
        order = np.lexsort((-self.counts, self.values == self.values, self.windows))
        firsts = np.flatnonzero(np.diff(self.windows, prepend=-1))
        best, cells = np.zeros(self.shape, self.values.dtype), np.zeros(self.shape, np.int64)
        best.flat[self.windows[firsts]] = self.values[order[firsts]]
        cells.flat[self.windows[firsts]] = np.add.reduceat(self.counts, firsts, dtype=np.int64)
        return best, cells


def flat_windows(shape: tuple[int, ...], places: Sequence[Any]) -> Any:
    """The number of the window at each combination of `places`, or -1 outside `shape`."""
    grid = np.ix_(*places)
    numbers: Any = np.ravel_multi_index(grid, shape, mode="clip")
    for along, size in zip(grid, shape, strict=True):
        numbers = np.where((along >= 0) & (along < size), numbers, -1)
    return numbers


def groups_by_length(bounds: Any) -> list[tuple[int, Any, Any]]:
    """For each length of window: it, the windows that have it, and their cells in a row."""
    starts, stops = np.array(bounds, np.int64).reshape(-1, 2).T
    groups = []
    for length in np.unique(stops - starts).tolist() or [1]:
        places = np.flatnonzero(stops - starts == length)
        groups.append((length, places, (starts[places, None] + np.arange(length)).ravel()))
    return groups


def _order(windows: Any, values: Any) -> Any:
    """By window and then by value. One key sorts several times as fast as two."""
    if values.dtype.kind == "f" or values.itemsize > 4 or windows.max(initial=0) >= 1 << 30:
        return np.lexsort((values, windows))
    return np.argsort((windows.astype(np.int64) << 33) + values)


def _sortable(values: Any) -> Any:
    if values.dtype.kind == "b":
        return values.view(np.uint8) != 0  # Pillow's true is 255
    is_half = is_float(values.dtype) and values.itemsize == 2
    return values.astype(np.float32 if is_half else native(values.dtype), copy=False)


def _narrowed(numbers: Any) -> Any:
    """Tallies wait in memory for their neighbours."""
    return numbers.astype(np.min_scalar_type(-1 - int(numbers.max(initial=0))))


def _row_for_each_window(cells: Any, groups: Sequence[tuple[int, Any, Any]]) -> Any:
    """A copy of the cells of the windows in `groups`, which has one group for each axis."""
    for axis, (_, _, taps) in enumerate(groups):
        is_run = np.array_equal(taps, np.arange(taps[0], taps[0] + len(taps)))
        cells = cells[*[slice(None)] * axis, slice(taps[0], taps[-1] + 1) if is_run else taps]
    split = cells.reshape([n for length, places, _ in groups for n in (len(places), length)])
    rows = split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2)).copy()
    return rows.reshape(-1, np.prod(rows.shape[len(groups) :]))
