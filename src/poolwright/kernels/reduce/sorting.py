"""How a column of windows shares its sorting, for a quantile.

The cells that a run of windows all have are sorted once. Those that then rank too low or too high
to be any window's result are dropped, and each half of the run goes on with the few that are left
and the cells that it alone has. A sorted list that two runs need is made once.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poolwright.codegen.networks import Network
from poolwright.codegen.values import Value
from poolwright.kernels import tuning
from poolwright.kernels.reduce.problem import ReduceProblem

Cell = tuple[int, ...]  # from the first window's first tap; the column runs along axis 0


@dataclass(frozen=True)
class Shape:
    """A network that keeps some ranks of two sorted lists. If `b` is empty, `a` is unsorted."""

    a: int
    b: int
    keep: range

    def wired(self, network: Network, a: Sequence[int], b: Sequence[int]) -> list[int]:
        return network.merge(a, b, self.keep) if self.b else network.sort(a)

    def run(self, load: Callable[[int], Value]) -> Iterator[Value]:
        network, outputs = _alone(self)
        return (value for (value,) in network.run(load, [[wire] for wire in outputs]))


@functools.lru_cache(maxsize=1024)
def instructions(shape: Shape) -> int:
    network, outputs = _alone(shape)
    return len(network.needed(outputs))


def _alone(shape: Shape) -> tuple[Network, list[int]]:
    network = Network(shape.a + shape.b)
    return network, shape.wired(network, range(shape.a), range(shape.a, shape.a + shape.b))


class Step(NamedTuple):
    """Sorts `cells`, or merges the results of the earlier steps `a` and `b`."""

    shape: Shape
    cells: tuple[Cell, ...] = ()
    a: int | None = None
    b: int | None = None
    narrows: bool = False  # `a` is what is left of some windows' cells, and `b` joins it
    window: int | None = None  # whose result this is


@dataclass(frozen=True)
class Column:
    taps: tuple[Cell, ...]
    stride: int
    windows: int
    run: int  # no more windows than this are narrowed down together
    ranks: range

    @property
    def steps(self) -> Sequence[Step]:
        return _steps(self)

    def unrolled(self, load: Callable[[Cell], Value]) -> Iterator[list[Value]]:
        """The ranks of each window in turn."""
        cells = list(dict.fromkeys(cell for step in self.steps for cell in step.cells))
        network, wire = Network(len(cells)), {cell: i for i, cell in enumerate(cells)}
        lists: dict[int | None, list[int]] = {None: []}
        for number, step in enumerate(self.steps):
            a = [wire[cell] for cell in step.cells] or lists[step.a]
            lists[number] = step.shape.wired(network, a, lists[step.b])
        ends = [lists[i] for i, step in enumerate(self.steps) if step.window is not None]
        return network.run(lambda i: load(cells[i]), ends)


def taps_of(problem: ReduceProblem, order: Sequence[int]) -> tuple[Cell, ...]:
    """Those that take part, numbered along the axes in this order. A missing axis has one."""
    shape = [axis.most for axis in problem.axes]
    stencil = np.ones(shape, bool) if problem.stencil is None else problem.stencil
    taps = np.argwhere(stencil.reshape([*shape, 1, 1]))[:, order]
    return tuple(sorted(map(tuple, taps.tolist())))


@functools.lru_cache(maxsize=64)
def _steps(column: Column) -> Sequence[Step]:
    steps: list[Step] = []
    first, ranks = column.taps[0], column.ranks
    lines = [[cell[1:] for cell in line] for _, line in itertools.groupby(column.taps, _line)]
    # Whole lines recur from run to run if they are all alike.
    by_lines = column.windows > 1 and all(line == lines[0] for line in lines)

    def parted(cells: tuple[Cell, ...]) -> list[tuple[Cell, ...]]:
        low, high = (cell[0] - first[0] + 1 for cell in (cells[0], cells[-1]))
        cut = len(cells) // 2
        if by_lines and low < high:
            shift = (low ^ high).bit_length() - 1
            cut = sum(cell[0] - first[0] + 1 < high >> shift << shift for cell in cells)
        return [cells[:cut], cells[cut:]]

    def added(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    def length(step: int | None) -> int:
        return 0 if step is None else len(steps[step].shape.keep)

    @functools.cache
    def ordered(cells: tuple[Cell, ...]) -> int:
        shares_lines = by_lines and len(lines[0]) > 1 and cells[0][0] < cells[-1][0]
        if len(cells) <= tuning.SORTED_CELLS and not shares_lines:
            return added(Step(Shape(len(cells), 0, range(len(cells))), cells))
        a, b = map(ordered, parted(cells))
        return added(Step(Shape(length(a), length(b), range(len(cells))), (), a, b))

    def narrow(
        windows: Sequence[frozenset[Cell]], start: int, seen: set[Cell], a: int | None
    ) -> None:
        common = frozenset.intersection(*windows) if len(windows) <= column.run else frozenset()
        fresh = tuple(sorted(common - seen))
        halves = a is None and len(fresh) > 2
        for cells in parted(fresh) if halves else [fresh] * bool(fresh):
            unseen, b = len(column.taps) - len(seen), ordered(cells)
            dropped = max(0, ranks.start - unseen)
            seen = seen | set(cells)
            low, high = max(0, ranks.start - unseen + len(cells)), min(len(seen), ranks.stop)
            shape = Shape(length(a), len(cells), range(low - dropped, high - dropped))
            window = start if len(seen) == len(column.taps) else None
            a = added(Step(shape, (), a, b, True, window))
        if half := 1 << (len(windows) - 1).bit_length() >> 1:
            narrow(windows[:half], start, seen, a)
            narrow(windows[half:], start + half, seen, a)

    shifts = range(0, column.windows * column.stride, column.stride)
    narrow([frozenset((y + dy, *x) for y, *x in column.taps) for dy in shifts], 0, set(), None)
    return steps


def _line(cell: Cell) -> int:
    return cell[0]
