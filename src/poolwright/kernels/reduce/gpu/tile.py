"""One thread's tile of windows, unrolled: outer axes are reduced first, on whole vectors."""

import functools
import itertools
import operator
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import widened
from poolwright.codegen.lanes import vector_of
from poolwright.codegen.values import Int, assemble, concatenate
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.statistics.reducer import Factor, State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import blank, clamping_is_exact
from poolwright.kernels.windows.folds import sliding
from poolwright.kernels.windows.operands import Pointers
from poolwright.kernels.windows.places import Place, Slot, step_across, steps
from poolwright.kernels.windows.reach import Reach, pieces


@dataclass(frozen=True)
class Tiling:
    """The runs are the longest aligned loads and stores along the innermost axis."""

    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    reaches: tuple[Reach, ...]
    source_run: int
    result_run: int
    whole_axes: tuple[Axis[Int], ...]  # see `Pass`


class Tile:
    """The tile with the given coordinates. The arrays begin at the offsets `starts`."""

    def __init__(
        self,
        k: GpuKernel,
        tiling: Tiling,
        coordinates: Sequence[Int],
        reads: Pointers,
        writes: Pointers,
        starts: tuple[Int, Int] = (0, 0),
    ) -> None:
        self.k, self.tiling, self.coordinates = k, tiling, coordinates
        reducer = self.reducer = tiling.pooling.reducer(k.target)
        self.source = tiling.pooling.source(
            reducer, widened(k, reads, tiling.source_run, ["areas"])
        )
        self.output = tiling.pooling.sink(reducer, widened(k, writes, tiling.result_run))
        self.whole_axes = tiling.whole_axes or tiling.axes
        self.origin, self.slot = Place(0 - starts[0]), Slot(0 - starts[1])
        for number, (reach, tile) in enumerate(zip(tiling.reaches, coordinates, strict=True)):
            self.origin = self.origin.step(tiling.axes[number], tile * reach.step)
            self.slot = self.slot.shifted(self.whole_axes[number], tile * reach.windows)
        self.pieces = pieces(tiling.reaches[-1].cells, tiling.source_run)

    def pool(self) -> None:
        *outer, inner = self.tiling.reaches
        columns = [self._columns(piece) for piece in self.pieces]
        lanes = self.tiling.result_run
        for windows in itertools.product(*(range(reach.windows) for reach in outer)):
            row = self._along_row([column[windows] for column in columns])
            for first in range(0, inner.windows, lanes):
                self._store((*windows, first), row[first // lanes])

    def _columns(self, piece: range) -> dict[tuple[int, ...], list[State]]:
        """For each window of the outer axes, the states that remain of this piece of its rows."""
        reducer, outer = self.reducer, self.tiling.reaches[:-1]
        last, outside = self._reach(len(outer), piece)
        along = steps(self.tiling.axes[-1], len(piece))[0]
        if self.tiling.axes[-1].border and not self.tiling.reaches[-1].is_safe(piece):
            last, along = (
                Place(),
                [self._reach(len(outer), range(cell, cell + 1))[0] for cell in piece],
            )

        @functools.cache
        def load(*cells: int) -> State:
            moves = [self._reach(i, range(cell, cell + 1)) for i, cell in enumerate(cells)]
            at, known = self.origin, Place()
            beyond = functools.reduce(operator.or_, (sign for _, sign in moves), 0)
            # Steps that are numbers come last, where they cost no instruction.
            for step in [*(step for step, _ in moves), last]:
                if isinstance(step.offset, int):
                    known = known.plus(step)
                else:
                    at = at.plus(step)
            lanes = [known.plus(lane) for lane in along]
            return blank(reducer, beyond, self.source.load(at, lanes))

        def reduced(cells: tuple[int, ...]) -> dict[tuple[int, ...], list[State]]:
            if len(cells) == len(outer):
                return {(): [load(*cells)]}
            reach = outer[len(cells)]
            parts = {cell: reduced((*cells, cell)) for cell in reach.cells}
            return {
                (window, *rest): states
                for rest in parts[reach.cells[0]]
                for window, states in enumerate(
                    self._slide(reach, {cell: part[rest] for cell, part in parts.items()})
                )
            }

        found = reduced(()).items()
        return {key: [blank(reducer, outside, state) for state in states] for key, states in found}

    def _reach(self, number: int, cells: range) -> tuple[Place, Int]:
        """The step to these cells of an axis, or to real ones in their stead: then a negative."""
        axis, reach = self.tiling.axes[number], self.tiling.reaches[number]
        start = self.coordinates[number] * reach.step
        if axis.border and not reach.is_safe(cells):
            corner = start + axis.border.before
            return step_across(axis, corner, cells.start, clamped=True), 0
        moved, outside = reach.clamped(start, cells, axis.size)
        exact = len(cells) == 1 and clamping_is_exact(self.reducer, axis)
        return Place().step(axis, moved), 0 if exact else outside

    def _slide(self, reach: Reach, cells: dict[int, list[State]]) -> list[list[State]]:
        """Each window's state; for the mode, which is not separable, all those of its taps."""
        f = reach
        if not self.reducer.separable:
            return [[s for cell in f.taps(i) for s in cells[cell]] for i in range(f.windows)]
        shape = f.windows, f.kernel, f.stride, f.dilation
        return [[s] for s in sliding(self.reducer, lambda i: cells[i - f.before][0], *shape)]

    def _along_row(self, columns: Sequence[list[State]]) -> list[State]:
        """The windows of the innermost axis, in vectors as long as a store."""
        reducer, reach, lanes = self.reducer, self.tiling.reaches[-1], self.tiling.result_run
        places = {
            cell: (states, lane)
            for piece, states in zip(self.pieces, columns, strict=True)
            for lane, cell in enumerate(piece)
        }

        def picked(cells: Sequence[int]) -> list[State]:
            picks = [places[cell] for cell in cells]
            return [
                tuple(assemble([(states[i][p], lane) for states, lane in picks]) for p in parts)
                for i in range(len(columns[0]))
            ]

        parts = range(len(reducer.identity))
        vectors = [range(first, first + lanes) for first in range(0, reach.windows, lanes)]
        # Pairs of halves share an instruction, which gains more than sharing cells does.
        if reach.kernel <= reach.stride or (reducer.paired and lanes > 1):
            taps = (zip(*map(reach.taps, windows), strict=True) for windows in vectors)
            return [reducer.reduce([s for cells in tap for s in picked(cells)]) for tap in taps]
        slid = self._slide(reach, {cell: picked([cell]) for cell in reach.cells})
        states = list(map(reducer.reduce, slid))
        return [tuple(concatenate([states[i][p] for i in v]) for p in parts) for v in vectors]

    def _store(self, windows: Sequence[int], state: State) -> None:
        k, tiling, at, known = self.k, self.tiling, self.slot, Slot()
        with ExitStack() as conditions:
            for number, window in enumerate(windows):
                axis, reach = self.whole_axes[number], tiling.reaches[number]
                first = self.coordinates[number] * reach.windows
                if window >= reach.real:
                    conditions.enter_context(k.when(first + window < axis.count))
                step = Slot(window * axis.result, window * axis.stride * axis.index)
                if isinstance(step.offset, int):
                    known = _plus(known, step)
                else:
                    at = _plus(at, step)
                lanes = tiling.result_run if number == len(windows) - 1 else 1
                at = at.counting(*self._counts(number, first, range(window, window + lanes)))
            stride = axis.stride * axis.index
            slots = [_plus(known, Slot(i * axis.result, i * stride)) for i in range(lanes)]
            self.output.store(at, slots, state)

    def _counts(self, number: int, first: Int, windows: range) -> tuple[Factor, Factor]:
        """The real and the declared taps of these windows, as numbers wherever they are known."""
        axis, reach = self.whole_axes[number], self.tiling.reaches[number]
        pooled_here = self.tiling.axes[number].clipped and reach.kernel == axis.most
        counts = [
            (axis.cells(first + i)[1], axis.declared(first + i))
            if axis.clipped and not (pooled_here and reach.is_safe(reach.taps(i)))
            else (axis.kernel, axis.kernel)
            for i in windows
        ]
        real, declared = (
            tuple(lanes)
            if all(isinstance(count, int) for count in lanes)
            else vector_of(self.k, lanes, self.k.index)
            for lanes in zip(*counts, strict=True)
        )
        return real, declared


def _plus(slot: Slot, step: Slot) -> Slot:
    return Slot(slot.offset + step.offset, slot.origin + step.origin, slot.real, slot.declared)
