"""Pools a small block of cells whose every index is known, with constant shuffles for the taps.

The block lies flat across a few vectors. Its axes are reduced one after another, each from the
vectors that the one before made. Vectors are made when first needed, which keeps few alive.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from poolwright.codegen.builder import Builder
from poolwright.codegen.lanes import cover
from poolwright.codegen.values import assemble
from poolwright.kernels.reducers.base import Reducer, State

# The states of one set of lanes: a single one, or one per tap while a reducer is not separable.
Layers = list[State]


class Lattice(ABC):
    """States for a block of `shape`, numbered in row-major order."""

    def __init__(self, k: Builder, reducer: Reducer, lanes: int, shape: Sequence[int]) -> None:
        self.k, self.reducer, self.lanes, self.shape = k, reducer, lanes, tuple(shape)
        self.pieces = cover(math.prod(shape), lanes)
        self.vector = functools.cache(self._vector)

    @abstractmethod
    def layers(self, cells: Sequence[int]) -> Layers: ...

    def pick(self, cells: Sequence[int | None]) -> Layers:
        """These cells in these lanes, and the identity for None."""
        homes = self._homes(cells)
        unit = self.reducer.unit(self.k, len(cells))
        depth = len(self.vector(next(home for home in homes if home is not None)[0]))
        return [
            tuple(
                assemble(
                    [
                        (filler, lane)
                        if home is None
                        else (self.vector(home[0])[layer][part], home[1])
                        for lane, home in enumerate(homes)
                    ]
                )
                for part, filler in enumerate(unit)
            )
            for layer in range(depth)
        ]

    def _homes(self, cells: Sequence[int | None]) -> list[tuple[range, int] | None]:
        """The vector and lane of each cell. The last vector overlaps, so it may have them all."""
        last, width = self.pieces[-1], len(self.pieces[0])
        all_in_last = all(cell is None or cell in last for cell in cells)
        pieces = [
            None if cell is None else last if all_in_last else self.pieces[cell // width]
            for cell in cells
        ]
        return [
            None if piece is None or cell is None else (piece, cell - piece.start)
            for piece, cell in zip(pieces, cells, strict=True)
        ]

    def _vector(self, cells: range) -> Layers:
        layers = self.layers(cells)
        return [self.reducer.reduce(layers)] if self.reducer.separable else layers


class Loaded(Lattice):
    """The block as it is read."""

    def __init__(
        self,
        k: Builder,
        reducer: Reducer,
        lanes: int,
        shape: Sequence[int],
        load: Callable[[Sequence[int]], Layers],
        cheap: bool,
    ) -> None:
        super().__init__(k, reducer, lanes, shape)
        self._load, self._cheap = load, cheap

    def layers(self, cells: Sequence[int]) -> Layers:
        return self._load(cells)

    def pick(self, cells: Sequence[int | None]) -> Layers:
        # Where loading is cheap, a shifted load beats a shuffle.
        shifts = {cell - lane for lane, cell in enumerate(cells) if cell is not None}
        start = shifts.pop()
        if shifts or not self._cheap or not 0 <= start <= math.prod(self.shape) - len(cells):
            return super().pick(cells)
        unit = self.reducer.unit(self.k, len(cells))
        return [
            tuple(
                assemble(
                    [(filler if cell is None else part, lane) for lane, cell in enumerate(cells)]
                )
                for part, filler in zip(layer, unit, strict=True)
            )
            for layer in self.vector(range(start, start + len(cells)))
        ]


class Reduced(Lattice):
    """`source` with one axis reduced. `windows` lists each window's cells, None for padding."""

    def __init__(self, source: Lattice, axis: int, windows: Sequence[Sequence[int | None]]) -> None:
        shape = [*source.shape[:axis], len(windows), *source.shape[axis + 1 :]]
        super().__init__(source.k, source.reducer, source.lanes, shape)
        self._source, self._axis, self._windows = source, axis, windows

    def layers(self, cells: Sequence[int]) -> Layers:
        inner, length = math.prod(self.shape[self._axis + 1 :]), self._source.shape[self._axis]
        taps: list[list[int | None]] = [[] for _ in self._windows[0]]
        for cell in cells:
            rest, within = divmod(cell, inner)
            outer, window = divmod(rest, len(self._windows))
            for tap, at in zip(taps, self._windows[window], strict=True):
                tap.append(None if at is None else (outer * length + at) * inner + within)
        real = [tap for tap in taps if any(cell is not None for cell in tap)]
        layers = [layer for tap in real for layer in self._source.pick(tap)]
        if self.reducer.separable:
            return layers or [self.reducer.unit(self.k, len(cells))]
        depth = len(taps) * len(self._source.vector(self._source.pieces[0]))
        return layers + [self.reducer.unit(self.k, len(cells))] * (depth - len(layers))
