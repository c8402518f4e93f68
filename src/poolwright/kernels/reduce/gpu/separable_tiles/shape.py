"""Chooses the runs, and the tile of windows that a group takes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.gpu import shared, tilings
from poolwright.kernels.reduce.gpu.runs import Run, runs_along
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import Reducer
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import outputs
from poolwright.kernels.windows.problem import once


@dataclass(frozen=True)
class Shape:
    """Without a `row` there is no tile: each thread stores its own run `down`."""

    down: Run | None
    row: Run | None
    lanes: int  # of the innermost axis, if it is kept
    tile: tuple[int, ...] = ()  # along each axis, so many runs, or cells if it is kept
    columns: int = 0  # states along the row
    hole: int = 0  # cells between the heads and the tails that only summaries stand for
    copies: bool = False  # results go through local memory too, so that stores are whole lines

    def sides(self, down: int, row: int, lanes: int = 1) -> list[int]:
        """The tile, with these lengths for the pooled axes, in vectors of `lanes`."""
        sides = [*self.tile[:-1], self.tile[-1] // lanes]
        for run, length in ((self.down, down), (self.row, row)):
            if run is not None:
                sides[run.number] = length
        return sides

    @property
    def rows(self) -> int:
        return self.down.windows if self.down else 1

    @property
    def across(self) -> int:
        return self.tile[self.row.number] if self.row else 1

    @property
    def width(self) -> int:
        return self.across * self.row.windows if self.row else 1

    @property
    def lines(self) -> int:
        """How many rows a tile has, in all its planes."""
        return math.prod(self.sides(self.rows, 1)[: self.row.number]) if self.row else 1

    @property
    def most_padding(self) -> int:
        return max(self.lanes, min(tuning.WARP, tuning.TILE_PADDING // self.lines))

    @property
    def items(self) -> tuple[int, int]:
        """The runs of a tile: down, and along."""
        down, along = (1, self.columns), (self.rows, self.across)
        return math.prod(self.sides(*down, self.lanes)), math.prod(self.sides(*along, self.lanes))

    @property
    def threads(self) -> int:
        """Enough for the runs down in one turn: a loop would keep every tap's offset alive."""
        if self.down is None:
            return tilings.threads_for(self.items[1])
        items = self.items[0] if self.row and self.row.windows == 1 else max(self.items)
        return min(2 * tuning.LARGEST_GROUP, -(-items // tuning.WARP) * tuning.WARP)

    def counts(self, axes: Sequence[Axis[int]]) -> list[int]:
        """Of the groups along each axis, or without a tile of the threads."""
        runs = {run.number: run for run in (self.down, self.row) if run}
        tile = self.tile or (*[1] * (len(axes) - 1), self.lanes)
        counts = [runs[i].count(a) if i in runs else a.count for i, a in enumerate(axes)]
        return [(count + (side - 1)) // side for count, side in zip(counts, tile, strict=True)]  # type: ignore[misc]


def pooled(problem: ReduceProblem) -> list[int]:
    """The other axes are kept, with any border."""
    return [
        number
        for number, a in enumerate(problem.axes)
        if a.adaptive or a.before or (a.kernel, a.stride, a.count) != (1, 1, a.size)
    ]


@once
def best(problem: ReduceProblem, target: Target) -> tuple[float, Shape] | None:
    reducer = shared.sketch(problem, target)
    priced = ((cycles(problem, target, reducer, s), s) for s in shapes(problem, target, reducer))
    return min(priced, key=lambda pair: pair[0], default=None)


def shapes(problem: ReduceProblem, target: Target, reducer: Reducer) -> Iterator[Shape]:
    axes, numbers, effort = problem.axes, pooled(problem), tilings.effort(reducer)
    inside = math.prod(axis.size for axis in axes[numbers[-1] + 1 :])
    is_flat = len(numbers) == 1 and inside >= tuning.WARP // 2

    def runs(number: int, lanes: int, heads: Sequence[int]) -> list[Run]:
        most = tuning.RUN_STATE_BYTES // (lanes * reducer.state_bytes)
        most = most if lanes * reducer.state_bytes <= 4 else min(most, tuning.MOST_ROWS)
        fitting = tuple(head for head in heads if head <= most)[-3:] or (heads[0],)
        taps = min(tuning.RUN_TAPS, max(tuning.MOST_ROWS, int(tuning.RUN_WORK / effort / lanes)))
        is_large = axes[number].kernel > (taps if problem.reads_cells else 4 * taps)
        return list(runs_along(number, axes[number], fitting, taps, is_large))

    for lanes in _lanes(problem, reducer):
        if is_flat:
            yield from (
                Shape(run, None, lanes) for run in runs(numbers[0], lanes, tuning.RUNS_TALL)
            )
            continue
        downs = runs(numbers[0], lanes, tuning.RUNS_TALL) if numbers[1:] else [None]
        for down, row in itertools.product(downs, runs(numbers[-1], lanes, tuning.RUNS_WIDE)):
            for channels in _channels(problem, row, lanes):
                empty = Shape(down, row, lanes, (*[1] * (len(axes) - 1), channels))
                yield from itertools.islice(tiles_of(problem, target, reducer, empty), 3)


def _lanes(problem: ReduceProblem, reducer: Reducer) -> set[int]:
    """The lanes of a thread must have the same number of taps."""
    inner, whole = problem.axes[-1], (problem.whole_axes or problem.axes)[-1]
    if not (inner.carried and whole.carried):
        return {1}
    most = math.gcd(shared.source_run(problem), shared.result_run(problem))
    most = min(most, floor_power(max(1, 16 // reducer.state_bytes)))
    return {most, max(1, most // 2)}


def _channels(problem: ReduceProblem, row: Run, lanes: int) -> set[int]:
    """Cells of the innermost axis in a tile, if that lies inside the row."""
    if row.number == len(problem.axes) - 1:
        return {1}
    size, line = (
        problem.axes[-1].size,
        max(lanes, tuning.CACHE_LINE // problem.operands[0].type.size),
    )
    return {size if size < 2 * wide else wide for wide in (line, 2 * line)}


def tiles_of(
    problem: ReduceProblem, target: Target, reducer: Reducer, shape: Shape
) -> Iterator[Shape]:
    """Those that fit, from the largest down."""
    axes, down, row, tile = problem.axes, shape.down, shape.row, list(shape.tile)
    assert row is not None
    axis, channels, first, seen = axes[row.number], tile[-1], (down or row).number, None
    copies = row.windows > 1 and channels * outputs(problem.operands)[0].type.size < tuning.SECTOR
    runs, each = int(row.count(axis)), row.windows * axis.stride
    takes_planes = first > 0 and (row.number == len(axes) - 1 or channels == axes[-1].size)
    for items in (1 << bits for bits in range(9 if down else 13, 4, -1)):
        most, across, columns, hole = items * shape.lanes // channels, 1, axis.size, 0
        if not row.whole:
            tail = axis.window.span - axis.stride
            across = (most - tail) // each
            if row.summarised:  # heads and tails may lie apart
                across = max(across, (most - tail + row.head + row.middle) // (2 * each))
            if (across := min(runs, across - across % row.phases)) < 1:
                return
            if axis.size <= tuning.GPU_BAKED and row.phases == 1:
                across = -(-runs // -(-runs // across))
            hole = max(0, row.head + row.middle - across * each) * row.summarised
            columns = across * each + tail - hole
        tile[row.number] = across
        if takes_planes:
            tile[first - 1] = max(1, min(axes[first - 1].size, most // columns * (across == runs)))
        found = Shape(down, row, shape.lanes, tuple(tile), columns, hole, copies)
        if found != seen and _local_bytes(problem, reducer, found) <= target.local_bytes:
            yield (seen := found)


def _local_bytes(problem: ReduceProblem, reducer: Reducer, shape: Shape) -> int:
    """With the most that its rows may be padded by."""
    results = shape.copies * sum(operand.type.size for operand in outputs(problem.operands))
    cells = math.prod(shape.sides(shape.rows, 1))
    size = cells * (shape.columns * reducer.state_bytes + shape.width * results)
    return size + shape.lines * shape.most_padding * (reducer.state_bytes + results) + 256


def cycles(problem: ReduceProblem, target: Target, reducer: Reducer, shape: Shape) -> float:
    """The weights were fitted to times on an H200."""
    down, row, parts = shape.down, shape.row, len(reducer.identity)
    effort, size = tilings.effort(reducer) * shape.lanes, problem.operands[0].type.size
    loads, count = down.loads if down else 1, math.prod(shape.counts(problem.axes))
    first = 16 + loads * (6.5 + 3 * effort) + 1.1 * effort * (down.combines if down else 0)
    finish = 5 + 2.2 * effort
    if row is None:
        total = costs.launch(count, first + shape.rows * finish)
    else:
        first += 3 * parts * shape.rows
        second = 16 + 3 * parts * row.loads + 1.1 * effort * row.combines
        second += 0 if row.summarised else row.middle * 0.2 * reducer.state_bytes**1.5
        second += row.windows * (finish + 17 * shape.copies)
        threads, (columns, runs) = shape.threads, shape.items
        work = sum(-(-n // tuning.WARP) * each for n, each in ((columns, first), (runs, second)))
        # While a group waits at a barrier or for memory, only the others of its processor work.
        turns = -(-columns // threads)
        waits = 660 * -(-turns // max(1, tuning.LOADS_AT_ONCE // loads))
        life = waits + 3.1 * (turns * first + -(-runs // threads) * second)
        words = max(1, reducer.state_bytes * shape.lanes / 4) * max(shape.rows, row.windows)
        registers = threads * min(255, max(32, 20 + 1.2 * words))
        held = tuning.PROCESSOR_BYTES / (_local_bytes(problem, reducer, shape) + 1024)
        held = min(32, held, tuning.PROCESSOR_REGISTERS / registers) * tuning.PROCESSORS
        issuing = count * work * tuning.WARP * PRICES.issue
        total = PRICES.launch + math.hypot(issuing, life * max(1, count / held))
        total *= 1.3 if threads > tuning.LARGEST_GROUP else 1
        is_narrow = shape.tile[-1] < problem.axes[-1].size and shape.tile[-1] * size < 128
        total *= 1.1 if is_narrow and row.number < len(shape.tile) - 1 else 1
    speed = tuning.bytes_per_cycle(target)
    moving, is_regular = problem.traffic / speed, not any(a.adaptive for a in problem.axes)
    is_small = is_regular and problem.taps <= tuning.SHARED_TAPS
    total *= {1: 1.05, 2: 0.95}.get(size, 0.8) * (1.8 if is_small else 1)
    # Barriers keep it from the full speed of memory.
    total = math.hypot(total, moving * (0 if row is None else 0.7 if is_small else 0.4))
    earlier = [run for run in (down, row) if run and run.summarised]
    if earlier:  # they cannot overlap with it, and the selector adds the moving only once
        summaries = (1.1 * size + sum(6 * reducer.state_bytes / r.head for r in earlier)) / speed
        summaries += 25 * PRICES.issue * (earlier == [row])
        total = (
            math.hypot(total, moving) + problem.cells * summaries + 3 * PRICES.launch * len(earlier)
        )
        total = math.sqrt(total**2 - moving**2)
    return total
