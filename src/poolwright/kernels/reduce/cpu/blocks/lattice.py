"""Pools a small block of cells whose every index is known, with constant shuffles for the taps.

The block lies flat across a few vectors. Its axes are reduced one after another, each from the
vectors that the one before made. Vectors are made when first needed, which keeps few alive.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.lanes import cover
from poolwright.codegen.values import assemble
from poolwright.kernels.statistics.reducer import Reducer, State

# The states of one set of lanes: a single one, or one per tap while a reducer is not separable.
Layers = list[State]
Picks = Sequence[int | None]  # None is padding


class Home(NamedTuple):
    """Where a cell's states are."""

    layers: Layers
    lane: int


class Lattice(ABC):
    """States for a block of `shape`, numbered in row-major order."""

    def __init__(self, k: Builder, reducer: Reducer, lanes: int, shape: Sequence[int]) -> None:
        self.k, self.reducer, self.lanes, self.shape = k, reducer, lanes, tuple(shape)
        self.pieces = cover(math.prod(shape), lanes, k.target.shortest_tail(lanes))
        self.vector = functools.cache(self.make)

    @abstractmethod
    def make(self, cells: range, whole: bool = False) -> Layers:
        """The layers are reduced to one if they can be, or if they are the `whole` window."""

    def finished(self, cells: range) -> State:
        return self.make(cells, whole=True)[0]

    def pieces_of(self, cells: Picks) -> dict[int, range]:
        """The vector that has each cell. The last vector overlaps, so it may have them all."""
        real, last = [cell for cell in cells if cell is not None], self.pieces[-1]
        if all(cell in last for cell in real):
            return dict.fromkeys(real, last)
        return {cell: self.pieces[cell // len(self.pieces[0])] for cell in real}

    def pick(self, cells: Picks, known: dict[int, Home]) -> Layers:
        """These cells in these lanes, taken from `known` if they are there."""
        pieces = self.pieces_of(cells)
        homes = {c: known.get(c) or Home(self.vector(p), c - p.start) for c, p in pieces.items()}
        lanes = [None if cell is None else homes[cell] for cell in cells]
        unit = self.reducer.unit(self.k, len(cells))
        return [
            tuple(
                assemble(
                    [
                        (home.layers[layer][part], home.lane) if home else (filler, i)
                        for i, home in enumerate(lanes)
                    ]
                )
                for part, filler in enumerate(unit)
            )
            for layer in range(len(next(iter(homes.values())).layers))
        ]

    def reduced(self, layers: Layers, whole: bool) -> Layers:
        return [self.reducer.reduce(layers)] if whole or self.reducer.separable else layers


class Loaded(Lattice):
    """The block as it is read. If loads are `cheap`, a shifted load beats a shuffle."""

    def __init__(
        self,
        k: Builder,
        reducer: Reducer,
        lanes: int,
        shape: Sequence[int],
        load: Callable[[range], Layers],
        cheap: bool,
    ) -> None:
        super().__init__(k, reducer, lanes, shape)
        self._load, self._cheap = load, cheap

    def make(self, cells: range, whole: bool = False) -> Layers:
        return self.reduced(self._load(cells), whole)

    def pieces_of(self, cells: Picks) -> dict[int, range]:
        start, *others = {cell - lane for lane, cell in enumerate(cells) if cell is not None}
        if others or not self._cheap or not 0 <= start <= math.prod(self.shape) - len(cells):
            return super().pieces_of(cells)
        return {cell: range(start, start + len(cells)) for cell in cells if cell is not None}


class Reduced(Lattice):
    """`source` with one axis reduced. `windows` lists the cells of each window."""

    def __init__(self, source: Lattice, axis: int, windows: Sequence[Picks]) -> None:
        shape = [*source.shape[:axis], len(windows), *source.shape[axis + 1 :]]
        super().__init__(source.k, source.reducer, source.lanes, shape)
        self._source, self._axis, self._windows = source, axis, windows
        self._picked: dict[int, Home] = {}

    def make(self, cells: range, whole: bool = False) -> Layers:
        taps = self._taps(cells)
        real = [tap for tap in taps if any(cell is not None for cell in tap)]
        order = self._lane_order(real, len(cells))
        real = [[tap[lane] for lane in order] for tap in real]
        picked = {
            i: self._pick(real[i])
            for i in sorted(range(len(real)), key=lambda i: self._sources(real[i]))
        }
        layers = [layer for i in range(len(real)) for layer in picked[i]]
        wanted = (
            1
            if self.reducer.separable
            else len(taps) * len(self._source.vector(self._source.pieces[0]))
        )
        layers += [self.reducer.unit(self.k, len(cells))] * (wanted - len(layers))
        back = sorted(range(len(cells)), key=order.__getitem__)
        return [
            tuple(part.shuffle(back) for part in layer) for layer in self.reduced(layers, whole)
        ]

    def _taps(self, cells: range) -> list[list[int | None]]:
        """For each tap, the cell of the source that each of these cells takes."""
        inner, length = math.prod(self.shape[self._axis + 1 :]), self._source.shape[self._axis]
        taps: list[list[int | None]] = [[] for _ in self._windows[0]]
        for cell in cells:
            rest, within = divmod(cell, inner)
            outer, window = divmod(rest, len(self._windows))
            for tap, at in zip(taps, self._windows[window], strict=True):
                tap.append(None if at is None else (outer * length + at) * inner + within)
        return taps

    def _sources(self, tap: Picks) -> int:
        return len(set(self._source.pieces_of(tap).values())) + (None in tap)

    def _pick(self, tap: Picks) -> Layers:
        """A tap that is nearly an earlier one, shifted, comes from that one."""
        shared = Counter(id(self._picked[cell].layers) for cell in tap if cell in self._picked)
        derives = self._sources(tap) > 2 and len(shared) <= 2 and 4 * shared.total() >= 3 * len(tap)
        layers = self._source.pick(tap, self._picked if derives else {})
        if not derives:
            self._picked |= {
                cell: Home(layers, lane) for lane, cell in enumerate(tap) if cell is not None
            }
        return layers

    def _lane_order(self, taps: Sequence[Picks], count: int) -> list[int]:
        """AVX2 is slow across the halves of a register. If an order of lanes spares every tap
        that crossing, they are combined in that order, and cross once."""
        lanes = list(range(count))
        if self.k.target.isa != "avx2" or count != self.lanes:
            return lanes
        halves = {self._halves(tap) for tap in taps}
        if len(halves) != 1 or 2 * sum(half := halves.pop()) != count:
            return lanes
        return sorted(lanes, key=half.__getitem__)

    def _halves(self, tap: Picks) -> tuple[bool, ...]:
        """Whether each cell lies in the upper half of its vector."""
        pieces = self._source.pieces_of(tap)
        return tuple(c is not None and 2 * (c - pieces[c].start) >= self.lanes for c in tap)
