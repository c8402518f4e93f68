"""How often each value occurs in each window, for a mode over many chunks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poolwright.core.dtypes import is_float, native


@dataclass(frozen=True)
class Tally:
    """A row for each window and value, sorted by both. Windows are numbered within `shape`."""

    shape: tuple[int, ...]
    windows: Any
    values: Any
    counts: Any

    @classmethod
    def of(cls, cells: Any, shape: Sequence[int]) -> Self:
        """`shape` has 1 along the axes of a window, and the length of `cells` along the others."""
        present = ~np.ma.getmaskarray(cells)
        windows = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), cells.shape)[present]
        values = np.ma.getdata(cells)[present].astype(native(cells.dtype), copy=False)
        return cls(tuple(shape), windows, values, np.ones(len(values), np.int64))._merged()

    def __add__(self, other: Self) -> Self:
        columns = [(self.windows, other.windows), (self.values, other.values)]
        columns.append((self.counts, other.counts))
        return type(self)(self.shape, *map(np.concatenate, columns))._merged()

    def _merged(self) -> Self:
        keys = self.values.astype(np.float64) if is_float(self.values.dtype) else self.values
        order = np.lexsort((keys, self.windows))
        windows, keys = self.windows[order], keys[order]
        repeats = np.zeros(len(order), bool)
        repeats[1:] = (windows[1:] == windows[:-1]) & (
            (keys[1:] == keys[:-1]) | (keys[:-1] != keys[:-1])
        )
        firsts = np.flatnonzero(~repeats)
        counts = np.add.reduceat(self.counts[order], firsts)
        return type(self)(self.shape, windows[firsts], self.values[order[firsts]], counts)

    def most_frequent(self) -> Any:
        """A NaN wins its window. The sort is stable, so the smallest wins a tie."""
        order = np.lexsort((-self.counts, self.values == self.values, self.windows))
        windows, winners = np.unique(self.windows[order], return_index=True)
        result = np.zeros(self.shape, self.values.dtype)
        result.flat[windows] = self.values[order[winners]]
        return result
