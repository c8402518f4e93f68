"""Chooses how many windows a thread takes along each axis."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.groups import THREADS
from poolwright.codegen.target import Target
from poolwright.kernels import tuning
from poolwright.kernels.reduce.gpu import shared
from poolwright.kernels.reduce.gpu.tile import Tiling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import Reducer
from poolwright.kernels.windows.gpu import described
from poolwright.kernels.windows.reach import Reach, pieces

# The instructions, loads and stores of a tile. Those of local memory count by the turns they take.
Work = tuple[float, float, float]


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if any(axis.adaptive for axis in problem.axes):
        return "adaptive windows differ in length"
    if any(axis.border and axis.overhang for axis in problem.axes):
        return "some windows reach past a border"
    if not problem.reduction.statistic.separable:
        return None
    work = problem.taps * effort(shared.sketch(problem, target))
    return None if work <= tuning.MOST_WORK else "the window is too large to unroll"


def tiling(problem: ReduceProblem, windows: Sequence[int]) -> Tiling:
    """With this many `windows` of each axis to a thread."""
    axes = described(problem.axes)
    reaches = tuple(
        Reach.of(known.in_memory, number, baked=not isinstance(axis.count, Dynamic))
        for known, axis, number in zip(problem.axes, axes, windows, strict=True)
    )
    bounds, runs = shared.tile_bounds(problem), _runs(problem, reaches[-1])
    return Tiling(problem.pooling(bounds), axes, reaches, *runs, shared.whole_axes(problem))


def best(problem: ReduceProblem, target: Target, staged: bool) -> tuple[Tiling, Work]:
    """For a thread that reads global memory, or local memory if `staged`."""
    _, windows, work = min(_costs(problem, shared.sketch(problem, target), staged))
    return tiling(problem, windows), work


def threads_for(tiles: int) -> int:
    """Whole warps, which take a group's tiles in few turns."""
    turns = -(-tiles // (2 * THREADS))
    return max(2, -(-tiles // (turns * tuning.WARP))) * tuning.WARP


def _runs(problem: ReduceProblem, inner: Reach) -> tuple[int, int]:
    limits = inner.run_limits(problem.axes[-1].in_memory.size)
    return shared.source_run(problem, *limits), shared.result_run(problem, inner.windows)


def effort(reducer: Reducer) -> float:
    """About how many instructions and registers a cell costs."""
    if reducer.heavy:
        return 50
    words = sum(max(1, type.size / 4) for type, _ in reducer.identity)
    words -= reducer.paired / 2
    return words * (1 if reducer.separable else 6)


def _costs(
    problem: ReduceProblem, reducer: Reducer, staged: bool
) -> Iterator[tuple[float, tuple[int, ...], Work]]:
    """Tiles over the innermost three axes, each with an estimate of its time for one result.

    The weights were fitted to times on an H100.
    """
    each, size = effort(reducer), problem.reduction.source.itemsize
    widest = max(t.itemsize for t in (problem.reduction.result, problem.reduction.index) if t)
    options = []
    for depth, axis in enumerate(reversed(problem.axes)):
        w = axis.in_memory
        tiled = depth == 0 or (depth < 3 and not axis.carried)
        sizes = [n for n in tuning.TILE_SIDES if n <= w.count] if tiled else [1]
        if depth:  # only the innermost axis may gain by a tile that is longer than it need be
            sizes = sorted({-(-w.count // -(-w.count // n)) for n in sizes})
        reaches = [Reach.of(w, n, baked=True) for n in sizes]
        options.append([(f, len(f.cells), int(f.tiles) * f.windows / w.count) for f in reaches])
    # Once memory is the limit, a larger tile only costs registers.
    floor = tuning.BYTE_TIME * (size * math.prod(axis.stride for axis in problem.axes) + widest)
    for inner, length, inner_waste in options[0]:
        source_run, result_run = _runs(problem, inner)
        row_loads = len(pieces(inner.cells, source_run))
        row_stores = inner.windows / result_run * math.ceil(result_run * widest / 16)
        for outer in itertools.product(*reversed(options[1:])):
            windows = (*(f.windows for f, _, _ in outer), inner.windows)
            rows, results = math.prod(cells for _, cells, _ in outer), math.prod(windows)
            cells = rows * length if reducer.separable else results * problem.taps
            work = (cells + results) * each + rows * row_loads / 2
            if work > tuning.MOST_WORK and results > 1:
                continue
            loads, stores = rows * row_loads, results / inner.windows * row_stores
            if staged:
                pairs = list(zip(problem.axes, [*(f for f, _, _ in outer), inner], strict=True))
                reading = [(int(f.tiles), f.step * axis.source * size) for axis, f in pairs]
                writing = [(int(f.tiles), f.windows * axis.result * widest) for axis, f in pairs]
                load = 2 + bank_turns(reading, source_run * size)
                store = 2 + bank_turns(writing, result_run * widest)
            else:  # a warp pays for each line that it touches
                load = 4 + min(inner.step * size, 128) // 2
                store = 4 + min(inner.windows * widest, 128)
            instructions = 60 + 2 * cells * each
            waste = inner_waste * math.prod(waste for _, _, waste in outer)
            waste *= 1.25 if inner.real < inner.windows else 1
            time = (instructions + loads * load + stores * store) * waste / results
            crowding = 1 + work / (2 * tuning.MOST_WORK)  # registers leave room for fewer threads
            instructions *= 1 if reducer.heavy else crowding
            counts = (
                instructions,
                loads * (load if staged else 1),
                stores * (store if staged else 1),
            )
            yield max(time, floor) * crowding, windows, counts


def bank_turns(axes: Sequence[tuple[int, int]], width: int) -> int:
    """How many turns a warp takes at local memory, whose 32 banks each give one word in a turn.

    Along each axis there are so many threads, so many bytes apart.
    """
    starts = [0]
    for threads, apart in reversed(axes):
        needed = min(threads, -(-32 // len(starts)))
        starts = [start + i * apart for i in range(needed) for start in starts][:32]
    words = {(start + byte) // 4 for start in starts for byte in range(0, width, 4)}
    return max(width // 4, *Counter(word % 32 for word in words).values())
