"""Vectors along runs of cells that lie in the same windows: channels, or the taps of one stride."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import Int, is_number, minimum, select
from poolwright.kernels import costs, tuning
from poolwright.kernels.spread.cpu.shared import Rows, capacity, gathering, program, share
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.spread.shares import Shares
from poolwright.kernels.spread.vectors import alike, in_step
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis


@dataclass(frozen=True)
class Runs:
    rows: Rows
    blocks: tuple[int, ...]  # in cells, falling to 1; a run takes the first that it has room for
    lanes: int
    single: bool  # the row is one run


def _lengths(row: Axis[int]) -> list[int]:
    """Of the runs that are not cut by the ends of the row."""
    if row.carried or row.count == 1:
        return [row.size if row.carried else min(row.size, row.kernel)]
    return [n for n in (row.kernel % row.stride, row.stride - row.kernel % row.stride) if n]


def _step(row: Axis[int]) -> int:
    """Between the entries of neighbouring cells."""
    return row.result if row.carried else row.tap


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    row = problem.axes[-1]
    if row.source != 1 or row.dilation > 1 or row.adaptive or max(_lengths(row)) == row.stride == 1:
        return "neighbouring cells lie in different windows"
    return None


def _blocks(problem: SpreadProblem, target: Target) -> tuple[int, list[int]]:
    """The lanes of a vector, and the block for each of the `_lengths`."""
    row, (lanes, vectors) = problem.axes[-1], capacity(problem, target)
    if _step(row) not in (0, 1):
        lanes, vectors = min(lanes, 2 * tuning.SCATTERED_LANES), min(vectors, tuning.TURN_VECTORS)
    most, blocks = lanes * vectors, []
    for length in _lengths(row):
        even = -(-length // -(-length // most))
        block = most if length > 4 * most else even + -even % lanes
        blocks.append(problem.block_of(length, block, lanes) if row.carried else min(length, block))
    return lanes, blocks


def cost(problem: SpreadProblem, target: Target) -> float:
    row, (lanes, blocks), total = problem.axes[-1], _blocks(problem, target), 0.0
    step, size = _step(row), problem.reduction.source.itemsize
    for length, block in zip(_lengths(row), blocks, strict=True):
        vectors, used = len(cover(block, lanes)), min(block, lanes)
        load = costs.gather(target, used, step, size, abs(step) <= tuning.NEAR_ENTRIES)
        each = gathering(problem, problem.axes, vectors * (share(problem) + load))
        total += math.ceil(length / block) * (each + vectors * PRICES.store)
    if row.carried or row.whole:
        return problem.cells / row.size * (total + PRICES.loop)
    # The ends of a row cut runs short, and then their cells are taken singly.
    first = min(row.size, row.kernel - row.before) if row.count == 1 else -row.before % row.stride
    last = row.size - first if row.count == 1 else (row.size - first) % row.stride
    singles = sum(length for length in (first, last) if length < min(blocks))
    single = gathering(problem, problem.axes, share(problem)) + PRICES.loop
    whole = (row.size - singles) / sum(_lengths(row)) * (total + len(blocks) * PRICES.window)
    return problem.cells / row.size * (whole + singles * single + PRICES.window)


def plan(problem: SpreadProblem, target: Target) -> Program:
    row, (lanes, blocks) = problem.axes[-1], _blocks(problem, target)
    single = row.carried or row.whole
    near = ["result" if row.carried else "tap"] * (abs(_step(row)) <= tuning.NEAR_ENTRIES)
    is_known = problem.bakes_channels(row.size) if row.carried else row.whole and problem.recurs
    baked = row.baked("source", "weight", "index", *near, size=is_known)
    rows = Rows.of(problem, baked, cast(int, baked.size))
    return program(
        emit, Runs(rows, tuple(sorted({1, *blocks}, reverse=True)), lanes, single), problem, target
    )


def emit(k: CpuKernel, d: Runs, fast: bool) -> None:
    shares, row = Shares(k, d.rows.spreading, fast), d.rows.spreading.axes[-1]
    windows = int(is_number(row.kernel, 1) and row.stride == 1)
    for line, first, last in d.rows.each(k, shares):
        for start, stop in [(first, last)] if d.single else _runs(k, row, first, last):
            for longer, block in zip((None, *d.blocks), d.blocks, strict=False):
                fits = (stop - start >= block) & (longer is None or stop - start < longer)
                if fits is False:
                    continue
                vectors = [in_step(row, piece, 1, windows) for piece in cover(block, d.lanes)]
                with k.when(fits):
                    for cell in overlapping(k, start, stop, block):
                        alike(shares, line.along(row, cell), vectors)


def _runs(k: CpuKernel, row: Axis[Int], first: Int, last: Int) -> Iterator[tuple[Int, Int]]:
    """Loops over the runs of a range of cells. Each ends where a window starts or ends."""
    cursor = k.variable(first)
    with k.forever():
        start = cursor.get()
        k.leave_unless(start < last)
        if is_number(row.count, 1):
            stop = select(start < row.end(0), row.end(0), last)
        else:
            passed, end = (start + row.before) % row.stride, row.kernel % row.stride
            stop = start - passed + select(passed < end, end, row.stride)
        cursor.set(minimum(stop, last))
        yield start, cursor.get()
