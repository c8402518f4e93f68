"""The CPU kernels for the gradient of pooling."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import cover
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.kernels.axes import Arranged, arrange
from poolwright.kernels.cpu import gradient_rows, indexed
from poolwright.kernels.cpu.frame import code, overlapping, units
from poolwright.kernels.dynamic import parameters
from poolwright.kernels.gradients import runs, separated
from poolwright.kernels.gradients.cover import Reach
from poolwright.kernels.gradients.shares import Shares, position_type, sum_type
from poolwright.kernels.indexed.problem import IndexedAxis, IndexedProblem
from poolwright.kernels.program import Program, Stage
from poolwright.kernels.registry import Kernel, Table
from poolwright.kernels.statistics.statistic import Reduction

_VECTORS = 8  # sums that are kept in registers at once
_LONGEST_BAKED = 4096
# A window that has more taps than this for each lane is less work to visit once.
_MOST_TAPS_PER_LANE = 1.5
# Beyond this a plane is too much work for one thread.
_LARGEST_PLANE = 1 << 20


@dataclass(frozen=True)
class Lines:
    """A unit of work is one line of cells along the `inner` axis."""

    outer: tuple[Reach, ...]
    inner: Reach | gradient_rows.Row
    reduction: Reduction
    position: Type
    buffers: tuple[int, ...]  # the numbers of those that `Shares` asks for


def _lanes(reduction: Reduction, target: Target) -> int:
    return target.vector_bytes // sum_type(reduction).size


def _emit(k: CpuKernel, lines: Lines, run: str) -> None:
    shares = Shares(
        k, lines.reduction, lines.position, lambda n, type: k.buffer(lines.buffers[n], type)
    )
    lanes, inner = _lanes(lines.reduction, k.target), lines.inner
    for cells in units(k, [reach.axis.size for reach in lines.outer]):
        line = runs.Line(shares, lines.outer, cells)
        if isinstance(inner, gradient_rows.Row):
            gradient_rows.emit(line, inner, lanes)
            continue
        emit, size = getattr(runs, run), inner.axis.size
        # Lp's shares take many registers, and a sweep wastes work on a long run.
        few = lines.reduction.statistic.name == "lp" or (run == "swept" and not inner.single)
        block = lanes * (2 if few else _VECTORS)
        if not isinstance(size, int):
            for start in overlapping(k, 0, size, block):
                emit(line, inner, start, cover(block, lanes))
            continue
        if whole := size - size % block:
            with k.loop(0, whole, block) as start:
                emit(line, inner, start, cover(block, lanes))
        if whole < size:
            emit(line, inner, whole, cover(size - whole, lanes))


def _stage(problem: Arranged, target: Target, run: str, buffers: tuple[int, ...]) -> Stage:
    *outer, last = problem.axes
    inner: Reach | gradient_rows.Row
    channels = 1
    if run == "narrow_rows":
        channels, last = last.window.size, outer.pop()
    if run.endswith("rows"):
        inner = gradient_rows.Row.of(last, _lanes(problem.reduction, target), channels)
    else:
        inner = Reach.of(last, size=last.window.size <= _LONGEST_BAKED, strides=True)
    lines = Lines(
        tuple(map(Reach.of, outer)), inner, problem.reduction, position_type(problem), buffers
    )
    count = math.prod(axis.window.size for axis in outer)
    cell_bytes = problem.reduction.source.itemsize * (1 + max(1, problem.overlap))
    cost = int(count * last.window.size * channels * cell_bytes)
    return Stage(code(_emit, lines, target, run), parameters(lines), count, cost)


def _in_two_passes(problem: Arranged, target: Target) -> Program:
    first, second = separated.passes(problem)
    stages = []
    for part, buffers in ((first, (0, 2)), (second, (2, 1))):
        run = next(run for run, misfit in _MISFITS.items() if not misfit(part, target))
        stages.append(_stage(part, target, run, buffers))
    return Program(tuple(stages), first.cells * first.reduction.source.itemsize)


def _is_carried(problem: Arranged) -> bool:
    return problem.axes[-1].carried and problem.axes[-1].result == 1


def _not_narrow(problem: Arranged, target: Target) -> str | None:
    lanes, channels = _lanes(problem.reduction, target), problem.axes[-1].window.size
    if not _is_carried(problem) or len(problem.axes) < 2 or channels >= 2 * lanes:
        return "no few channels lie innermost"
    if problem.axes[-1].weight:
        return "indices count the innermost axis"
    if channels % lanes == 0:
        return "the channels fill a vector"
    return gradient_rows.misfit(problem.axes[-2], lanes, channels)


def _not_scatter(problem: Arranged, target: Target) -> str | None:
    if problem.reduction.index is None:
        return "there are no indices"
    if not indexed.adds_exactly(_as_indexed(problem)):
        return "16-bit sums would be rounded at every step"
    last, lanes, overlap = problem.axes[-1], _lanes(problem.reduction, target), problem.overlap
    if overlap > _MOST_TAPS_PER_LANE * lanes:
        return None
    if math.prod(axis.window.size for axis in problem.axes if axis.weight) > _LARGEST_PLANE:
        return "a plane is too large for one thread"
    taps = problem.taps
    if _is_carried(problem) and last.window.size >= lanes:
        is_quicker = taps <= _MOST_TAPS_PER_LANE * lanes
    elif _is_carried(problem):
        is_quicker = overlap <= 1 and taps <= lanes and not _not_narrow(problem, target)
    else:
        is_long = last.window.size >= 4 * lanes and not gradient_rows.misfit(last, lanes)
        is_quicker = overlap <= 1 and taps <= lanes and is_long
    return "windows are so small that whole vectors are quicker" if is_quicker else None


def _as_indexed(problem: Arranged) -> IndexedProblem:
    reduction = problem.reduction
    assert reduction.index is not None
    axes = [
        IndexedAxis(w.size, w.count, source, result, result, weight, pooled=weight > 0)
        for w, source, result, weight in sorted(
            problem.axes, key=lambda a: (-a.weight, -a.window.size)
        )
    ]
    return IndexedProblem("add", tuple(axes), reduction.source, reduction.index)


_MISFITS: dict[str, Callable[[Arranged, Target], str | None]] = {
    "narrow_rows": _not_narrow,
    "carried": lambda problem, _: None if _is_carried(problem) else "the innermost axis is pooled",
    "rows": lambda problem, target: gradient_rows.misfit(
        problem.axes[-1], _lanes(problem.reduction, target)
    ),
    "swept": lambda *_: None,
}


def _gathering(name: str, summary: str, run: str) -> Kernel:
    def program(problem: Arranged, target: Target) -> Program:
        return Program((_stage(problem, target, run, (0, 1, 2, 3)),))

    return Kernel(name, summary, _MISFITS[run], program)


TABLE = Table(
    (
        Kernel(
            "scatter",
            "adds each window's gradient at its index",
            _not_scatter,
            lambda problem, target: indexed.program(_as_indexed(problem), target),
        ),
        Kernel(
            "gather_twice",
            "shares out along the rows, and then whole rows along the other axes",
            lambda problem, target: separated.misfit(problem, _lanes(problem.reduction, target)),
            _in_two_passes,
        ),
        _gathering(
            "gather_narrow",
            "vectors along a row of few channels take their shares by constant shuffles",
            "narrow_rows",
        ),
        _gathering(
            "gather_channels",
            "vectors of channels sum their shares from the windows that hold them",
            "carried",
        ),
        _gathering(
            "gather_rows", "vectors along a row take their shares by constant shuffles", "rows"
        ),
        _gathering(
            "gather_sweep",
            "each window that meets a vector gives to the lanes that it holds",
            "swept",
        ),
    ),
    lambda problem: arrange(problem.forward),
)
