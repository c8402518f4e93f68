"""The levels of a pyramid, and the tiles in which the kernels take them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Self

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, is_number, minimum, select
from poolwright.core.levels import Level
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.problem import Problem


@dataclass(frozen=True)
class Step:
    """One axis of one level, whose windows take `factor` results of the level before."""

    factor: int
    size: Int  # of the level before
    count: Int
    block: Int  # cells of the input under a window
    last: Int  # and under the last, which may be partial
    tile: Int  # windows in a unit of work
    source: Int  # the strides of what it reads, of its results, and of what it keeps for the next
    result: Int
    kept: Int

    def cells(self, window: Int) -> Int:
        return (
            self.block
            if is_number(self.block, 1)
            else select(window + 1 < self.count, self.block, self.last)
        )

    def windows(self, tile: Int) -> tuple[Int, Int]:
        return tile * self.tile, minimum((tile + 1) * self.tile, self.count)

    @property
    def whole(self) -> Int:
        """How many windows are not partial."""
        return (
            self.count
            if is_number(self.block, 1)
            else select(self.last < self.block, self.count - 1, self.count)
        )


@dataclass(frozen=True)
class PyramidProblem(Problem):
    """`levels` has the blocks of each along the `axes`, which are the input's in memory order.

    The results are dense. A `pixel` of several channels is no axis, but lies in each cell.
    """

    reduction: Reduction
    levels: tuple[Level, ...]
    pixel: int

    def arranged(self, target: Target) -> Self:
        return self

    def factors(self, number: int) -> list[int]:
        """An axis that is down to fewer cells than its factor has only those."""
        finer = self.levels[number - 1] if number else [a.window for a in self.axes]
        return [
            min(w.kernel // f.kernel, f.count)
            for f, w in zip(finer, self.levels[number], strict=True)
        ]

    def block(self, number: int) -> list[int]:
        return [
            math.prod(along) for along in zip(*map(self.factors, range(number + 1)), strict=True)
        ]

    def tiled(self, depth: int, cells: int) -> list[tuple[Step, ...]]:
        """The first levels, in tiles of about so many `cells` that hold whole blocks of them all.

        What the last one keeps lies as its results do, and what the others keep within the tile.
        """
        top, tile = self.block(depth - 1), [1] * len(self.axes)
        for axis in reversed(range(len(tile))):
            count, room = (
                self.levels[depth - 1][axis].count,
                cells // math.prod([*top, *tile, self.pixel]),
            )
            tile[axis] = -(-count // -(-count // max(1, room)))
        levels: list[tuple[Step, ...]] = []
        source: Sequence[Int] = [axis.source for axis in self.axes]
        for number in range(depth):
            windows = [
                n * whole // part
                for n, whole, part in zip(tile, top, self.block(number), strict=True)
            ]
            levels.append(self.steps(number, windows, source, local=number < depth - 1))
            source = [step.kept for step in levels[-1]]
        return levels

    def steps(
        self, number: int, tile: Sequence[int], source: Sequence[Int], local: bool
    ) -> tuple[Step, ...]:
        counts = [window.count for window in self.levels[number]]
        sizes = (
            [w.count for w in self.levels[number - 1]] if number else [a.size for a in self.axes]
        )
        blocks = self.block(number)
        lasts = [
            a.size - (n - 1) * block for a, n, block in zip(self.axes, counts, blocks, strict=True)
        ]
        strides = source, self._dense(counts), self._dense(tile if local else counts)
        return tuple(
            Step(
                factor,
                Dynamic(sizes[axis]),
                Dynamic(counts[axis]),
                blocks[axis],
                Dynamic(lasts[axis]),
                Dynamic(tile[axis]),
                *((int if axis == len(counts) - 1 else Dynamic)(each[axis]) for each in strides),
            )
            for axis, factor in enumerate(self.factors(number))
        )

    def _dense(self, counts: Sequence[int]) -> list[int]:
        return [math.prod(counts[axis + 1 :]) * self.pixel for axis in range(len(counts))]


def kernel_for(reduction: Reduction) -> ModuleType:
    """A kernel's module, which also has `depth`: how many of a problem's levels it can make."""
    from poolwright.kernels.reduce.pyramid import carried_states, merged_tallies

    return merged_tallies if reduction.statistic.votes else carried_states
