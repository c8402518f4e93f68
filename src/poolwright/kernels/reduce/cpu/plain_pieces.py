"""Dilated windows, and those wholly in the padding: a few plainer problems, one after the other.

Windows a dilation apart have their taps on the same cells. Among those cells they are not dilated,
and share work as any others do. A border mixes those cells up, so it is first written out.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32
from poolwright.core.dtypes import native
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels import selector, tuning
from poolwright.kernels.reduce import cpu
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.statistic import STATISTICS, Reduction
from poolwright.kernels.windows.arrange import arrange
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import FLAG, Operand, in_workspace, inputs
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "footprint", "weights", "cell_weights", "scans"}


class _Piece(NamedTuple):
    """The axes that stand for one, from this cell and this window of it on."""

    axes: Sequence[Axis[int]]
    cell: int
    window: int


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if problem.whole:
        return "the windows are parts already"
    if problem.reduction.index is not None and problem.position != I32:
        return "its indices are too long"
    return None if _problems(problem, target) else "no axis would be plainer in pieces"


def cost(problem: ReduceProblem, target: Target) -> float:
    if (taps := problem.outputs * problem.taps) < tuning.FEWEST_CUT_TAPS:
        return taps * tuning.PRICES.window + tuning.PIECE_CYCLES  # a closer look would not pay
    costs = (selector.costs(p, cpu.kernels_for(p), target) for p in _problems(problem, target))
    return sum(min(each.values()) + tuning.PIECE_CYCLES for each in costs)


def plan(problem: ReduceProblem, target: Target) -> Program:
    programs = [selector.choose(p, cpu.kernels_for(p), target) for p in _problems(problem, target)]
    stages = tuple(stage for program in programs for stage in program.stages)
    text = f"{len(stages)} stages; {', '.join(program.name for program in programs)}"
    room = max(program.shared_bytes for program in programs)
    if _needs_padding(problem):
        room = _padded(problem)[1]
    return Program(stages, room, explanation=text)


@once
def _problems(problem: ReduceProblem, target: Target) -> list[ReduceProblem]:
    """Only the outermost awkward axis is cut. Each piece then finds out if more cuts pay."""
    if _needs_padding(problem):
        return _padded(problem)[0]
    for i, axis in enumerate(problem.axes):
        is_wide = axis.kernel > 1 and not (axis.adaptive or axis.border)
        if pieces := is_wide and (_without_empty_windows(axis) or _phases(axis)):
            return [_problem(problem, i, piece) for piece in pieces]
    return []


def _needs_padding(problem: ReduceProblem) -> bool:
    is_alone = len(inputs(problem.operands)) == 1 and problem.reduction.index is None
    fits = is_alone and problem.reads_cells and problem.source_bytes <= tuning.MOST_WORKSPACE
    return fits and any(axis.border and _phases(axis) for axis in problem.axes)


def _padded(problem: ReduceProblem) -> tuple[list[ReduceProblem], int]:
    """A copy with its borders, and the same windows over that; and the room for it."""
    (cells, *others), reduction = problem.operands, problem.reduction
    (copy,), room = in_workspace({"results": cells.type}, problem.cells, len(problem.operands))
    copied, pooled, dtype = [], [], native(reduction.source)
    for axis, step in zip(problem.axes, dense_strides([a.size for a in problem.axes]), strict=True):
        each = AxisWindow(axis.size, axis.size)
        if b := axis.border:
            each = replace(
                each, size=axis.in_memory.size, before=b.before, after=b.after, mode=b.mode
            )
        copied.append(Axis.of(each, source=axis.source, result=step))
        pooled.append(replace(axis, source=step, border=None))
    keeping = Reduction(STATISTICS["max"], reduction.source, dtype, pad_value=reduction.pad_value)
    first = ReduceProblem(arrange(copied), (cells, copy), keeping)
    operands = replace(copy, name=cells.name, written=False), *others
    reduction = replace(reduction, source=dtype)
    return [
        first,
        replace(problem, axes=arrange(pooled), operands=operands, reduction=reduction),
    ], room


def _problem(problem: ReduceProblem, number: int, piece: _Piece) -> ReduceProblem:
    axis = problem.axes[number]

    def moved(operand: Operand) -> Operand:
        step = axis.area if operand.name == "areas" else axis.source
        offset = piece.window * axis.result if operand.written else piece.cell * step
        start = Dynamic(int(operand.start) + offset * operand.type.size)
        return operand if operand.name == FLAG else replace(operand, start=start)

    return replace(
        problem,
        axes=arrange([*problem.axes[:number], *piece.axes, *problem.axes[number + 1 :]]),
        operands=tuple(map(moved, problem.operands)),
        origin=problem.origin + piece.cell * axis.index * (not problem.position_unit),
    )


def _from(w: AxisWindow, first: int, count: int, apart: int = 1) -> tuple[AxisWindow, int]:
    """Some windows from the `first` on, over cells so far `apart`; and the first of those."""
    start = w.bounds(first)[0]
    cell = start if start >= 0 else start % apart
    size, padded = (-((cell - end) // apart) for end in (w.size, w.size + w.after))
    placing = w.stride // math.gcd(w.stride, apart), w.dilation // apart, (cell - start) // apart
    return AxisWindow(size, count, w.kernel, *placing, padded - size), cell


def _without_empty_windows(axis: Axis[int]) -> list[_Piece]:
    """The last piece starts with a window that has cells, since a piece must start on one."""
    w = axis.window
    first = max(0, (w.before - w.span) // w.stride + 1)
    stop = min(w.count, -(-(w.size + w.before) // w.stride))
    if stop - first < 2 or stop - first == w.count:
        return []
    ends = [(0, first)] * (first > 0) + [(stop - 1, w.count)] * (stop < w.count)
    parts = ((a, *_from(w, a, b - a)) for a, b in (*ends, (first, stop)))
    return [_Piece([axis.but(own)], cell, window) for window, own, cell in parts]


def _phases(axis: Axis[int]) -> list[_Piece]:
    """Neighbouring phases that are alike lie along a carried axis."""
    w, pieces = axis.window, []
    period = w.dilation // math.gcd(w.stride, w.dilation)
    if (
        w.dilation == 1
        or w.kernel < tuning.FEW_TAPS
        or period > min(tuning.MOST_PHASES, w.count / 4)
    ):
        return []
    phases = [_from(w, i, -((i - w.count) // period), w.dilation) for i in range(period)]
    alike = itertools.groupby(range(period), lambda i: (phases[i][0], phases[i][1] - i * w.stride))
    for (own, _), group in alike:
        numbers = list(group)
        carried = axis.but(
            AxisWindow(len(numbers), len(numbers)), weight=0, **_steps(axis, w.stride)
        )
        along = axis.but(own, result=axis.result * period, **_steps(axis, w.dilation))
        pieces.append(_Piece([along, carried], phases[numbers[0]][1], numbers[0]))
    is_sound = all(own.size > 0 for own, _ in phases)
    return pieces if is_sound and len(pieces) <= tuning.MOST_PIECES else []


def _steps(axis: Axis[int], cells: int) -> dict[str, int]:
    return {name: getattr(axis, name) * cells for name in ("source", "index", "area")}
