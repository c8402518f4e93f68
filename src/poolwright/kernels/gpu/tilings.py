"""Chooses how many windows a thread takes along each axis."""

import itertools
import math
from collections.abc import Iterator, Sequence

from poolwright.codegen.target import Target
from poolwright.kernels.axes import Arranged
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.gpu import describe
from poolwright.kernels.gpu.footprint import Footprint, pieces
from poolwright.kernels.gpu.reducers import works_on_pairs
from poolwright.kernels.gpu.tile import Tiling
from poolwright.kernels.reducers.base import Reducer
from poolwright.kernels.reducers.floats import PowerSum
from poolwright.kernels.reducers.mode import Mode

# Bounds the registers of a thread, and the time to compile its code.
_MOST_WORK = 400
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20)


def misfit(problem: Arranged, target: Target) -> str | None:
    if any(axis.window.adaptive for axis in problem.axes):
        return "adaptive windows differ in length"
    if problem.reduction.op == "mode":
        return None if problem.taps <= Mode.MOST_SORTED else "the window is too large to sort"
    work = problem.taps * _effort(describe.sketch(problem, target))
    return None if work <= _MOST_WORK else "the window is too large to unroll"


def tiling(problem: Arranged, windows: Sequence[int]) -> Tiling:
    """With this many `windows` of each axis to a thread."""
    axes = describe.described(problem.axes)
    footprints = tuple(
        Footprint.of(strided.window, number, baked=not isinstance(axis.count, Dynamic))
        for strided, axis, number in zip(problem.axes, axes, windows, strict=True)
    )
    # The taps are unrolled, so these are the bounds of a window whose size is baked in.
    bounds = problem.bounds(())
    return Tiling(problem.reduction, bounds, axes, footprints, *_runs(problem, footprints[-1]))


def best(problem: Arranged, target: Target, staged: bool) -> Tiling:
    """For a thread that reads global memory, or local memory if `staged`."""
    costs = _costs(problem, describe.sketch(problem, target), staged)
    return tiling(problem, min(costs)[1])


def _runs(problem: Arranged, inner: Footprint) -> tuple[int, int]:
    limits = inner.run_limits(problem.axes[-1].window.size)
    return describe.source_run(problem, *limits), describe.result_run(problem, inner.windows)


def _effort(reducer: Reducer) -> float:
    """About how many instructions and registers a cell costs."""
    if isinstance(reducer.core, PowerSum):
        return 50
    words = sum(max(1, type.size / 4) for type, _ in reducer.identity)
    words -= works_on_pairs(reducer) / 2
    return words * (1 if reducer.separable else 6)


def _costs(
    problem: Arranged, reducer: Reducer, staged: bool
) -> Iterator[tuple[float, tuple[int, ...]]]:
    """Tiles over the innermost three axes, each with an estimate of its time for one result."""
    effort, size = _effort(reducer), problem.reduction.source.itemsize
    widest = max(t.itemsize for t in (problem.reduction.result, problem.reduction.index) if t)
    options = []
    for depth, axis in enumerate(reversed(problem.axes)):
        w = axis.window
        tiled = depth == 0 or (depth < 3 and not axis.carried)
        sizes = [n for n in _SIZES if n <= w.count] if tiled else [1]
        footprints = [Footprint.of(w, n, baked=True) for n in sizes]
        options.append([(f, len(f.cells), int(f.tiles) * f.windows / w.count) for f in footprints])
    for inner, length, inner_waste in options[0]:
        source_run, result_run = _runs(problem, inner)
        row_loads = len(pieces(inner.cells, source_run))
        # Neighbouring threads lie this many bytes apart, and a warp pays for each line it touches.
        load_cost = 2 if staged else 2 + min(inner.step * size, 128) / 2
        store_cost = 2 if staged else 2 + min(inner.windows * widest, 128)
        row_stores = inner.windows / result_run * math.ceil(result_run * widest / 16)
        for outer in itertools.product(*reversed(options[1:])):
            windows = (*(f.windows for f, _, _ in outer), inner.windows)
            rows, results = math.prod(cells for _, cells, _ in outer), math.prod(windows)
            cells = rows * length if reducer.separable else results * problem.taps
            work = (cells + results) * effort + rows * row_loads / 2
            if work > _MOST_WORK and results > 1:
                continue
            memory = (
                rows * row_loads * load_cost + results / inner.windows * row_stores * store_cost
            )
            waste = inner_waste * math.prod(waste for _, _, waste in outer)
            time = (60 + 2 * cells * effort + memory) * waste / results
            # Once memory is the limit, a larger tile only costs registers.
            floor = 3 * (size * math.prod(axis.window.stride for axis in problem.axes) + widest)
            yield max(time, floor) * (1 + work / _MOST_WORK / 8), windows
