"""col2im along runs of cells that lie in the same windows: channels, or the taps of one stride."""

from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, minimum, select
from poolwright.kernels.cpu.col2im import rows as shared
from poolwright.kernels.cpu.col2im.rows import Rows
from poolwright.kernels.cpu.frame import overlapping
from poolwright.kernels.patches.arrange import is_carried
from poolwright.kernels.patches.axis import Windows
from poolwright.kernels.patches.overlap import Gatherer
from poolwright.kernels.patches.problem import Col2ImProblem, PatchAxis
from poolwright.kernels.program import Program

_SHORTEST = 3


@dataclass(frozen=True)
class Runs:
    rows: Rows
    blocks: tuple[int, ...]  # in cells, falling to 1; a run takes the first that it has room for
    lanes: int


def _lengths(axis: PatchAxis) -> list[int]:
    """Of the runs that are not cut by the ends of the row."""
    w = axis.window
    if is_carried(axis) or w.count == 1:
        return [w.size if is_carried(axis) else min(w.size, w.kernel)]
    return [length for length in (w.kernel % w.stride, w.stride - w.kernel % w.stride) if length]


def misfit(problem: Col2ImProblem, target: Target) -> str | None:
    row = problem.axes[-1]
    step = row.patch if is_carried(row) else row.tap
    if row.image != 1 or step not in (0, 1) or row.window.dilation > 1:
        return "neighbouring cells are not neighbours in a patch"
    if max(_lengths(row)) < _SHORTEST:
        return f"fewer than {_SHORTEST} cells in a row lie in the same windows"
    return None


def program(problem: Col2ImProblem, target: Target) -> Program:
    row, lanes = problem.axes[-1], shared.sum_lanes(problem, target)
    most = lanes * shared.most_vectors(problem, target)
    blocks = {1}
    for length in _lengths(row):
        even = -(-length // -(-length // most))
        blocks.add(most if length > 4 * most else min(length, even + -even % lanes))
    baked = ["image", "patch"] if is_carried(row) else ["image", "tap", "weight"]
    runs = Runs(Rows.of(problem, baked), tuple(sorted(blocks, reverse=True)), lanes)
    return shared.program(emit, runs, problem, target)


def emit(k: CpuKernel, runs: Runs, hasty: bool) -> None:
    rows, g = runs.rows, Gatherer(k, runs.rows.overlap, k.buffer, hasty)
    for covered, row, first, last in rows.each(k, g):
        position = k.variable(first)
        with k.forever():
            start = position.get()
            k.leave_unless(start < last)
            stop = _run_end(rows.axes[-1], start, last)
            for longer, block in zip((None, *runs.blocks), runs.blocks, strict=False):
                fits = stop - start >= block
                with k.when(fits if longer is None else (stop - start < longer) & fits):
                    for cell in overlapping(k, start, stop, block):
                        rows.write(g, covered, row, cell, cover(block, runs.lanes))
            position.set(stop)


def _run_end(axis: Windows, cell: Int, last: Int) -> Int:
    """The next cell at which a window starts or ends, or `last`."""
    if axis.is_carried:
        return last
    position = cell + axis.before
    if isinstance(axis.count, int) and axis.count == 1:
        return select(position < axis.kernel, minimum(axis.kernel - axis.before, last), last)
    phase, end = position % axis.stride, axis.kernel % axis.stride
    return minimum(cell - phase + select(phase < end, end, axis.stride), last)
