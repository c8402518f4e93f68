"""Threads follow the matrix's memory, and each copies a block of entries."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, item, widest_run
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, Pointer, Value, assemble
from poolwright.kernels import tuning
from poolwright.kernels.expand.borders import Found, Outside
from poolwright.kernels.expand.problem import ExpandProblem
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described, extent, source_run
from poolwright.kernels.windows.operands import Operand, opened
from poolwright.kernels.windows.reach import Reach, pieces

_WINDOWS, _TAPS = 0, 1
# An axis of the matrix: the number of an axis of the image, and _WINDOWS or _TAPS.
Dimension = tuple[int, int]


@dataclass(frozen=True)
class Copy:
    operands: tuple[Operand, ...]
    outside: Outside
    byte_swapped: bool
    axes: tuple[Axis[Int], ...]
    reaches: tuple[Reach, ...]  # of one thread's windows and taps
    order: tuple[Dimension, ...]  # outermost in the matrix first
    image_run: int
    matrix_run: int


def cost(problem: ExpandProblem, target: Target) -> float:
    return 0  # it has no rival


def plan(problem: ExpandProblem, target: Target) -> Program:
    axes, itemsize = problem.axes, problem.itemsize
    lengths = {(i, side): n for i, a in enumerate(axes) for side, n in enumerate(_lengths(a))}
    strides = {(i, side): n for i, a in enumerate(axes) for side, n in enumerate((a.result, a.tap))}
    order = [place for place, length in lengths.items() if length > 1] or [(0, _WINDOWS)]
    order.sort(key=lambda place: -abs(strides[place]))
    (*outer, inner), start = order, int(problem.operands[1].start) // itemsize
    lanes = widest_run(itemsize, start, lengths[inner], *(strides[place] for place in outer))
    lanes = lanes if strides[inner] == 1 else 1
    # Where the matrix is the image's transpose, a thread should use each load several times.
    is_transposed = inner[1] == _WINDOWS and abs(axes[inner[0]].source) * itemsize >= tuning.SECTOR
    enough = tuning.ENOUGH_STORES * (3 if is_transposed and problem.overlap > 2 else 1)
    block = dict.fromkeys(lengths, 1) | {inner: lanes}
    block |= _unrolled(outer, lengths, strides, itemsize, enough)

    reaches = []
    for i, axis in enumerate(axes):
        w, taps = axis.window, block[i, _TAPS]
        # Later blocks of taps reach further, as the first would on a shorter axis.
        first = replace(w, kernel=taps, size=w.size - (w.kernel - taps) * w.dilation)
        reaches.append(replace(Reach.of(first, block[i, _WINDOWS], baked=True), tiles=0))
    w, last = axes[-1].window, reaches[-1]
    limits = [w.size, last.step * (last.windows < w.count)]
    limits += [last.kernel * w.dilation * (last.kernel < w.kernel)]
    run = 1 if problem.outside.border(len(axes) - 1) else source_run(axes, itemsize, *limits)
    copy = Copy(
        operands=problem.operands,
        outside=problem.outside,
        byte_swapped=problem.byte_swapped,
        axes=described(axes),
        reaches=tuple(reaches),
        order=tuple(order),
        image_run=run,
        matrix_run=lanes,
    )
    each = math.prod(block.values())
    only = flat_stage(emit, copy, target, math.prod(lengths.values()) // each, extent(problem))
    return Program(
        (only,), explanation=f"{each} entries to a thread; loads of {run}, stores of {lanes}"
    )


def _lengths(axis: Axis[int]) -> tuple[int, int]:
    return axis.count, axis.kernel


def _unrolled(
    outer: Sequence[Dimension],
    lengths: dict[Dimension, int],
    strides: dict[Dimension, int],
    itemsize: int,
    enough: int,
) -> dict[Dimension, int]:
    """Shares out several stores to a thread, among the taps first, since those share loads."""
    # Neighbouring threads must still fill whole lines of memory.
    steps = {place: abs(strides[place]) * itemsize for place in outer}
    ragged = {place for place, n in steps.items() if place[1] == _WINDOWS and n % tuning.SECTOR}
    far = [place for place, n in steps.items() if n >= (2048 if place in ragged else 256)]
    block: dict[Dimension, int] = {}
    for place in sorted(far, key=lambda place: (place[1], place[0]), reverse=True):
        stores = math.prod(block.values())
        most = tuning.MOST_STORES * enough // tuning.ENOUGH_STORES // stores
        even = [n for n in range(1, max(1, most) + 1) if lengths[place] % n == 0]
        if stores == 1:  # loads of whole words come first
            few = (n for n in even if n <= tuning.MOST_STORES)
            block[place] = max(few, key=lambda n: (math.gcd(n, max(1, 4 // itemsize)), n))
        elif stores < enough:
            block[place] = next((n for n in even if n * stores >= enough), even[-1])
    return block


def emit(k: GpuKernel, d: Copy) -> None:
    def block(place: Dimension) -> int:
        return (d.reaches[place[0]].windows, d.reaches[place[0]].kernel)[place[1]]

    counts = [(d.axes[i].count, d.axes[i].kernel)[side] // block((i, side)) for i, side in d.order]
    with item(k, counts) as coordinates:
        firsts = {place: n * block(place) for place, n in zip(d.order, coordinates, strict=True)}
        corners = [[firsts.get((i, side), 0) for side in (0, 1)] for i in range(len(d.axes))]
        matrix = k.wide(opened(k, d.operands)["matrix"], d.matrix_run)
        matrix += sum(axis.entry(*corner) for axis, corner in zip(d.axes, corners, strict=True))
        cells = _Cells(k, d, corners)
        stores = []
        for outer in itertools.product(*(range(block(place)) for place in d.order[:-1])):
            entries = [dict(zip(d.order, (*outer, i), strict=True)) for i in range(d.matrix_run)]
            steps = [_pairs(d, entry) for entry in entries]
            offset = sum(axis.entry(*step) for axis, step in zip(d.axes, steps[0], strict=True))
            stores.append((offset, assemble(list(map(cells.at, steps)))))
        for offset, vector in stores:
            (matrix + offset).store(vector)


def _pairs(d: Copy, entry: dict[Dimension, int]) -> list[tuple[int, int]]:
    return [(entry.get((i, _WINDOWS), 0), entry.get((i, _TAPS), 0)) for i in range(len(d.axes))]


class _Cells:
    """The cells of a thread's block, whose first window and tap along each axis are `corners`."""

    def __init__(self, k: GpuKernel, d: Copy, corners: Sequence[Sequence[Int]]) -> None:
        self.d = d
        self.starts = [
            window * reach.stride + tap * reach.dilation
            for reach, (window, tap) in zip(d.reaches, corners, strict=True)
        ]
        self.image: Pointer = k.wide(opened(k, d.operands)["image"], d.image_run)
        self.image += sum(n * axis.source for n, axis in zip(self.starts, d.axes, strict=True))
        self.pieces = pieces(d.reaches[-1].cells, d.image_run)
        self.load = functools.cache(self._load)

    def at(self, steps: Sequence[tuple[int, int]]) -> tuple[Value, int]:
        """The vector that holds the cell of an entry, and its lane."""
        pairs = zip(self.d.reaches, steps, strict=True)
        *outer, last = (reach.taps(window)[tap] for reach, (window, tap) in pairs)
        piece = next(piece for piece in self.pieces if last in piece)
        return self.load(*(range(cell, cell + 1) for cell in outer), piece), last - piece.start

    def _load(self, *cells: range) -> Value:
        d, offsets, found = self.d, [], []
        for i, (axis, start, some) in enumerate(zip(d.axes, self.starts, cells, strict=True)):
            if d.outside.border(i) and not d.reaches[i].is_safe(some):
                place = d.outside.find(d.axes, i, start + some.start)
                found.append(place._replace(cell=place.cell - start))
            else:
                found.append(Found(*d.reaches[i].clamped(start, some, axis.size)))
            offsets.append(found[-1].cell * axis.source)
        known = sum(offset for offset in offsets if isinstance(offset, int))
        others = sum(offset for offset in offsets if not isinstance(offset, int))
        value = (self.image + others + known).load(len(cells[-1]))
        return d.outside.covered(value.byte_swapped() if d.byte_swapped else value, found)
