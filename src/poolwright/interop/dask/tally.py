"""How often each value occurs in each window, for a mode over many chunks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poolwright.core.dtypes import is_float, native
from poolwright.interop.dask.block import groups_by_length
from poolwright.interop.dask.cuts import Cut


@dataclass(frozen=True)
class Tally:
    """A row for each window and value, sorted by both. Windows are numbered within `shape`."""

    shape: tuple[int, ...]
    windows: Any
    values: Any
    counts: Any

    @classmethod
    def of(cls, cells: Any, block: Sequence[Cut]) -> Self:
        shape = tuple(cut.count for cut in block)
        dtype = np.float32 if is_float(cells.dtype) and cells.itemsize == 2 else native(cells.dtype)
        data, mask = np.ma.filled(cells, 0).astype(dtype, copy=False), np.ma.getmask(cells)
        rows = []
        for groups in itertools.product(*map(groups_by_length, block)):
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
                rows.append((windows, np.zeros(len(windows), dtype), -absent))
        return cls._from_rows(shape, rows)

    @classmethod
    def joined(cls, shape: tuple[int, ...], tallies: Sequence[tuple[Self, Sequence[Any]]]) -> Self:
        """Each tally comes with where its windows go along each axis, which may be outside."""
        rows = []
        for tally, targets in tallies:
            places = np.ix_(*targets)
            table: Any = np.ravel_multi_index(places, shape, mode="clip")
            for place, size in zip(places, shape, strict=True):
                table = np.where((place >= 0) & (place < size), table, -1)
            windows = table.ravel()[tally.windows]
            kept = windows >= 0
            rows.append((windows[kept], tally.values[kept], tally.counts[kept]))
        return cls._from_rows(shape, rows)

    def __add__(self, other: Self) -> Self:
        return self._from_rows(self.shape, [(t.windows, t.values, t.counts) for t in (self, other)])

    @classmethod
    def _from_rows(cls, shape: tuple[int, ...], rows: Sequence[tuple[Any, Any, Any]]) -> Self:
        windows, values, counts = map(np.concatenate, zip(*rows, strict=True))
        order = np.lexsort((values, windows))
        windows, values = windows[order], values[order]
        repeats = np.zeros(len(order), bool)
        repeats[1:] = (windows[1:] == windows[:-1]) & (
            (values[1:] == values[:-1]) | (values[:-1] != values[:-1])
        )
        firsts = np.flatnonzero(~repeats)
        counts = np.add.reduceat(counts[order], firsts, dtype=np.int64)
        firsts, counts = firsts[counts > 0], counts[counts > 0]
        return cls(shape, _narrowed(windows[firsts]), values[firsts], _narrowed(counts))

    def most_frequent(self) -> Any:
        """A NaN wins its window. The sort is stable, so the smallest wins a tie."""
        order = np.lexsort((-self.counts, self.values == self.values, self.windows))
        windows, winners = np.unique(self.windows[order], return_index=True)
        result = np.zeros(self.shape, self.values.dtype)
        result.flat[windows] = self.values[order[winners]]
        return result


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
