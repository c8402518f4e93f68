"""Each window that meets a vector gives to the lanes that it holds."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import cover, rung
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping
from poolwright.kernels import tuning
from poolwright.kernels.spread.cpu.shared import Rows, capacity, gathering, program
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.spread.shares import Shares
from poolwright.kernels.spread.vectors import swept
from poolwright.kernels.tuning import PRICES


@dataclass(frozen=True)
class Sweep:
    rows: Rows
    lanes: int
    block: int


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    return "it is only for gradients" if problem.forward is None else None


def cost(problem: SpreadProblem, target: Target) -> float:
    (*outer, row), (lanes, _) = problem.axes, capacity(problem, target)
    block = _block(problem, lanes)
    vectors, windows = (
        len(cover(block, lanes)),
        min(row.count, (block + row.spanned(1) - 1) * row.count / row.size),
    )
    # A window's entry and index are loaded once for all lanes.
    is_masked, operations = (
        not problem.reads("indices"),
        3 + tuning.SLOPE_EFFORT * problem.reads("cells"),
    )
    operations += is_masked * (1 + 6 * (row.dilation > 1))
    finding = 2 * PRICES.load + (is_masked and (row.clipped or row.adaptive)) * PRICES.loop
    each = windows * (vectors * operations * PRICES.operation + finding)
    each = gathering(problem, outer, each) + PRICES.window + (row.source != 1) * block * PRICES.lane
    cycles = problem.cells / row.size * (math.ceil(row.size / block) * each + PRICES.window)
    return max(0, cycles - problem.own_kernel)  # it serves all small images


def _block(problem: SpreadProblem, lanes: int) -> int:
    wanted, room = tuning.SWEPT_VECTORS * lanes, problem.axes[-1].size
    return rung(wanted, room) if problem.is_fleeting else min(wanted, room)


def plan(problem: SpreadProblem, target: Target) -> Program:
    row, (lanes, _) = problem.axes[-1], capacity(problem, target)
    rows = Rows.of(problem, row.baked(size=row.adaptive, strides=True), Dynamic(row.size))
    return program(emit, Sweep(rows, lanes, _block(problem, lanes)), problem, target)


def emit(k: CpuKernel, d: Sweep, fast: bool) -> None:
    shares = Shares(k, d.rows.spreading, fast)
    for line, first, last in d.rows.each(k, shares):
        for start in overlapping(k, first, last, d.block):
            swept(shares, line, start, cover(d.block, d.lanes))
