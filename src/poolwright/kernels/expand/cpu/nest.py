"""im2col as a loop nest: each axis gives a loop over windows and a loop over taps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeAlias

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.target import Target
from poolwright.codegen.units import units
from poolwright.codegen.values import Int, is_number, minimum
from poolwright.core.lazy import cached_property
from poolwright.kernels import tuning
from poolwright.kernels.expand.problem import ExpandProblem
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.problem import once


@dataclass(frozen=True)
class Loop:
    """The taps or the windows of one axis."""

    axis: int
    taps: bool

    @property
    def partner(self) -> "Loop":
        return Loop(self.axis, not self.taps)


# A turn of each loop; one that is left out is at 0.
Point: TypeAlias = Mapping[Loop, Int]


@dataclass(frozen=True)
class Tiled:
    """A loop that is cut into `pieces` of `length` turns. The last may be shorter."""

    loop: Loop
    pieces: Int
    length: Int


class Nest:
    """An arranged problem as loops, for planning."""

    def __init__(self, problem: ExpandProblem, target: Target) -> None:
        self.problem, self.axes = problem, problem.axes
        self.entries = int(problem.listed.count) if problem.listed else 1  # for each turn
        # Of the matrix. Borders are filled in while the unit is in the nearest cache.
        self.unit_bytes = tuning.near_bytes(target, 1 / 2)
        if problem.listed and any(
            self.matrix_step(x) > problem.entry_step for x in self.loops[-2:]
        ):
            self.unit_bytes = max(self.unit_bytes // self.entries, 4 * tuning.CACHE_LINE)

    @cached_property
    def loops(self) -> list[Loop]:
        """At least one, outermost in the matrix first. A footprint's taps are not among them."""
        every = [Loop(axis, taps) for axis in range(len(self.axes)) for taps in (False, True)]
        every = [loop for loop in every if not (loop.taps and self.axes[loop.axis].weight)]
        turning = [loop for loop in every if self.turns(loop) > 1] or every[:1]
        loops = sorted(turning, key=lambda loop: -abs(self.matrix_step(loop)))
        if self.problem.listed and self.turns(loops[-1]) <= tuning.NEAR:  # too short for a line
            loops[-2:] = sorted(loops[-2:], key=self.turns)
        return loops

    @property
    def dense_loops(self) -> list[Loop]:
        """The innermost loops, as far as they count through neighbours in the matrix."""
        loops, size = self.loops, 1
        for number in reversed(range(len(loops))):
            if self.matrix_step(loops[number]) != size:
                return loops[number + 1 :]
            size *= self.turns(loops[number])
        return loops[:]

    @cached_property
    def across(self) -> Loop | None:
        """The longest loop over neighbours in the image, apart from the innermost."""
        neighbours = [loop for loop in self.loops[:-1] if self.image_step(loop) == 1]
        return max(neighbours, key=self.turns, default=None)

    @cached_property
    def matrix_bytes(self) -> int:
        return self.bytes(self.loops) * self.entries

    def turns(self, loop: Loop) -> int:
        return int(turns(self.axes, loop))

    def bytes(self, loops: Sequence[Loop]) -> int:
        return math.prod(map(self.turns, loops)) * self.problem.itemsize

    def matrix_step(self, loop: Loop) -> int:
        return int(matrix_step(self.axes, loop))

    def image_step(self, loop: Loop) -> int:
        return int(image_step(self.axes, loop))

    def fewest_real(self, loop: Loop) -> int:
        """How many of its turns lie in the image, in the worse of its partner's end turns."""
        axis = self.axes[loop.axis]
        real = axis.real_taps if loop.taps else axis.real_windows
        ends = [real(turn) for turn in (0, self.turns(loop.partner) - 1)]
        return min(int(high - low) for low, high in ends)

    def tiled(self, loop: Loop, most: int = 1) -> Tiled:
        """The loop in even pieces of at most `most` turns."""
        turns = self.turns(loop)
        if most <= 1:
            return Tiled(loop, Dynamic(turns), 1)
        length = -(-turns // -(-turns // most))
        return Tiled(loop, 1 if length == turns else Dynamic(-(-turns // length)), Dynamic(length))

    def in_cache_order(self, tiles: Sequence[Tiled], piece_bytes: int) -> tuple[Tiled, ...]:
        """With taps innermost if the pieces are long, so that the image is read only once."""

        def rereads(tile: Tiled) -> bool:
            return tile.loop.taps and self.turns(tile.loop.partner) > 1

        return tuple(sorted(tiles, key=rereads) if piece_bytes >= tuning.PAGE_BYTES else tiles)

    def windows(self, baked: Mapping[int, Sequence[str]]) -> tuple[Axis[Int], ...]:
        """The axes for a description, with the numbers that are named baked in."""
        return tuple([a.baked(*baked.get(i, ()), taps=False) for i, a in enumerate(self.axes)])


nest_of = once(Nest)


def turns(axes: Sequence[Axis[Int]], loop: Loop) -> Int:
    return axes[loop.axis].kernel if loop.taps else axes[loop.axis].count


def image_step(axes: Sequence[Axis[Int]], loop: Loop) -> Int:
    axis = axes[loop.axis]
    return axis.source * (axis.dilation if loop.taps else axis.stride)


def matrix_step(axes: Sequence[Axis[Int]], loop: Loop) -> Int:
    return axes[loop.axis].tap if loop.taps else axes[loop.axis].result


def pieces(
    k: CpuKernel, axes: Sequence[Axis[Int]], tiles: Sequence[Tiled]
) -> Iterator[dict[Loop, Span]]:
    """Loops over this call's units, giving the turns of each loop that belong to the unit."""
    for numbers in units(k, [tile.pieces for tile in tiles]):
        spans = {}
        for tile, number in zip(tiles, numbers, strict=True):
            start, whole = number * tile.length, turns(axes, tile.loop)
            uncut = is_number(tile.pieces, 1)
            stop = whole if uncut else minimum(start + tile.length, whole)
            spans[tile.loop] = Span(start, stop)
        yield spans


def nested(k: CpuKernel, axes: Sequence[Axis[Int]], loops: Sequence[Loop]) -> Iterator[Point]:
    """Loops over all turns of these loops."""
    with ExitStack() as stack:
        yield {loop: stack.enter_context(k.loop(0, turns(axes, loop))) for loop in loops}


def starts(spans: Mapping[Loop, Span]) -> dict[Loop, Int]:
    return {loop: span.start for loop, span in spans.items()}
