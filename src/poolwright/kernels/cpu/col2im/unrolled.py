"""col2im for small kernels whose windows are neighbours in the matrix.

A step is the cells of one stride. A block of steps sums each phase in a vector, with the taps
unrolled, and interleaves the phases. At the ends of the row it is known which lanes lack a window.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover, floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, Pointer, Value, assemble, select
from poolwright.kernels.cpu.col2im import rows as shared
from poolwright.kernels.cpu.col2im.rows import Rows
from poolwright.kernels.cpu.frame import overlapping
from poolwright.kernels.cpu.transposition import SHUFFLE_BYTES, transpose
from poolwright.kernels.patches.overlap import Covered, Entry, Gatherer
from poolwright.kernels.patches.problem import Col2ImProblem
from poolwright.kernels.program import Program
from poolwright.kernels.statistics.reducer import State

_MOST_TAPS = 16
_MOST_LOADS = 100

# The window and tap of each entry that holds one cell of step 0.
Phase: TypeAlias = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Unrolled:
    """The ends of the row are those of a model row of `steps` steps, `size` cells, `count` windows.

    The model is the row itself if that is short. Otherwise it has just `head` and `tail`.
    """

    rows: Rows
    phases: tuple[Phase, ...]
    lanes: int
    group: int  # blocks that are gathered at once
    steps: int
    size: int
    count: int
    head: int  # steps
    tail: int


class Block(NamedTuple):
    step: Int
    model: int | None  # the same step of the model row, or None far from both ends


def _describe(problem: Col2ImProblem, target: Target) -> Unrolled:
    w = problem.axes[-1].window
    phases = tuple(
        tuple(
            (shift // w.stride, tap)
            for tap in range(w.kernel)
            if (shift := phase + w.before - tap * w.dilation) % w.stride == 0
        )
        for phase in range(w.stride)
    )
    rows = Rows.of(problem, ["image", "patch"], w.stride)
    steps, windows = -(-w.size // w.stride), [window for phase in phases for window, _ in phase]
    lanes = min(shared.sum_lanes(problem, target), floor_power(min(steps, w.count)))
    group = max(1, min(4, shared.most_vectors(problem, target) // w.stride))
    lacking = -min(windows), max(steps + max(windows) - w.count, int(w.size % w.stride > 0))
    head, tail = (max(0, -(-number // lanes) * lanes) for number in lacking)
    if steps < head + tail + 2 * group * lanes:
        return Unrolled(rows, phases, lanes, group, steps, w.size, w.count, steps, 0)
    # One more block in the middle keeps the model's ends apart.
    cut = steps - head - tail - lanes
    model = steps - cut, w.size - cut * w.stride, w.count - cut
    return Unrolled(rows, phases, lanes, group, *model, head, tail)


def misfit(problem: Col2ImProblem, target: Target) -> str | None:
    row = problem.axes[-1]
    if row.image != 1 or row.patch != 1 or min(row.window.count, row.window.size) < 2:
        return "the windows of a row are not neighbours in the matrix"
    if max(row.window.kernel, row.window.stride) > _MOST_TAPS:
        return f"the kernel or the stride is above {_MOST_TAPS}"
    d = _describe(problem, target)
    blocks = -(-(d.head + d.tail) // d.lanes) + d.group * (d.head < d.steps)
    if blocks * max(row.window.kernel, row.window.stride) > _MOST_LOADS:
        return "too much of a row lies near its ends to unroll"
    return None


def program(problem: Col2ImProblem, target: Target) -> Program:
    return shared.program(emit, _describe(problem, target), problem, target)


def emit(k: CpuKernel, d: Unrolled, fast: bool) -> None:
    g, length = Gatherer(k, d.rows.overlap, k.buffer, fast), d.rows.length
    head = [min(step, d.head - d.lanes) for step in range(0, d.head, d.lanes)]
    tail = range(d.steps - d.tail, d.steps, d.lanes)
    for covered, row, first, last in d.rows.each(k, g):
        with k.when(first < 1):
            _write(g, d, covered, row, [Block(step, step) for step in head])
        if d.head == d.steps:
            continue
        start = select(first < 1, d.head, first)
        stop = select(last < length, last, length - d.tail)
        for step in overlapping(k, start, stop, d.group * d.lanes):
            _write(g, d, covered, row, [Block(step + i * d.lanes, None) for i in range(d.group)])
        with k.when(last >= length):
            _write(g, d, covered, row, [Block(length - (d.steps - step), step) for step in tail])


def _write(
    g: Gatherer, d: Unrolled, covered: Sequence[Covered], row: Pointer, blocks: Sequence[Block]
) -> None:
    stride = len(d.phases)
    for first in range(0, len(blocks), d.group):
        group = blocks[first : first + d.group]
        each = [(block, phase) for block in group for phase in d.phases]

        def term(at: Entry, each: Sequence[tuple[Block, Phase]] = each) -> list[State]:
            return [_phase_sum(g, d, at, block, phase) for block, phase in each]

        totals = g.total(covered, [d.lanes] * len(each), term)
        results = [
            g.finish(total, covered, _counts(d, block, phase)).spread(d.lanes)
            for total, (block, phase) in zip(totals, each, strict=True)
        ]
        for number, block in enumerate(group):
            cells = d.lanes * stride
            if block.model is not None:
                cells = min(cells, d.size - block.model * stride)
            _store(row + block.step * stride, results[number * stride :][:stride], cells)


def _store(row: Pointer, phases: Sequence[Value], cells: int) -> None:
    """Stores the first cells of the interleaved phases."""
    stride, lanes = len(phases), phases[0].lanes
    height = min(lanes, SHUFFLE_BYTES // phases[0].type.size)
    if stride % lanes or lanes < 4 or cells < lanes * stride:
        for piece in cover(cells, lanes):
            (row + piece.start).store(assemble([(phases[i % stride], i // stride) for i in piece]))
        return
    for first, top in itertools.product(range(0, stride, lanes), range(0, lanes, height)):
        square = [phase.part(top, height) for phase in phases[first : first + lanes]]
        for step, vector in enumerate(transpose(square), top):
            (row + (step * stride + first)).store(vector)


def _has_window(d: Unrolled, block: Block, window: int) -> list[bool]:
    """For each lane, whether the window that lies this far from its step exists."""
    if block.model is None:
        return [True] * d.lanes
    return [0 <= block.model + window + lane < d.count for lane in range(d.lanes)]


def _counts(d: Unrolled, block: Block, phase: Phase) -> tuple[int, ...]:
    present = [_has_window(d, block, window) for window, _ in phase]
    return tuple([max(1, sum(lanes[lane] for lanes in present)) for lane in range(d.lanes)])


def _phase_sum(g: Gatherer, d: Unrolled, at: Entry, block: Block, phase: Phase) -> State:
    axis, terms = d.rows.axes[-1], []
    for window, tap in phase:
        present = _has_window(d, block, window)
        if not any(present):
            continue
        # The load moves inward until it is whole, and its lanes are moved back.
        shift = present.index(True) if not present[0] else -present[::-1].index(True)
        first = at.along(axis, block.step + (window + shift), tap)
        state = g.load(first, [Entry(lane) for lane in range(d.lanes)])
        terms.append(g.moved(state, -shift, present))
    return g.reducer.reduce(terms) if terms else g.reducer.unit(g.k, d.lanes)
