"""Each level combines the unfinished states of the one before, in a tile that stays in cache.

So a mean is rounded once, from an exact sum. Levels whose blocks outgrow a tile follow in stages
of their own; they have little left to read.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import ceil_power, floor_power
from poolwright.codegen.program import Hazard, Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import U8, storage
from poolwright.codegen.units import overlapping, stage
from poolwright.codegen.values import Int, Truth, Value, is_number, minimum, negated, select
from poolwright.kernels import tuning
from poolwright.kernels.reduce.pyramid import walk
from poolwright.kernels.reduce.pyramid.problem import PyramidProblem, Step
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.givens import deferred
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally, decoded
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.operands import States, Workspace, array_bytes


@dataclass(frozen=True)
class Stored:
    """States in the workspace that the stages share."""

    buffer: Int
    start: Int
    length: Int

    def open(self, k: CpuKernel, reducer: Reducer) -> States:
        return Workspace(k.buffer(self.buffer, U8) + self.start).states(reducer, self.length)


@dataclass(frozen=True)
class Carried:
    reduction: Reduction
    pixel: int
    levels: tuple[tuple[Step, ...], ...]
    bounds: tuple[Bounds, ...]
    lanes: tuple[int, ...]  # pixels of each level's results in a vector
    first_result: Int  # its buffer
    reads: Stored | None  # or else the input's cells
    writes: Stored | None
    later: Bounds  # of the stored states
    lead: Int  # how many cells ahead to prefetch


def depth(problem: PyramidProblem, target: Target) -> int:
    """How many of the levels it can make."""
    if not problem.reduction.statistic.separable:
        return 0
    first = make_reducer(problem.reduction, _bounds(problem, 0), target)
    for number in range(len(problem.levels)):
        reducer = make_reducer(problem.reduction, _bounds(problem, number), target)
        if math.prod(problem.factors(number)) > tuning.LEVEL_TAPS or _form(reducer) != _form(first):
            return number
    return len(problem.levels)


def _form(reducer: Reducer) -> object:
    """Of two reducers with one form, the states of one need only be widened for the other."""
    return type(reducer.core), [type.kind for type, _ in reducer.identity]


def _bounds(problem: PyramidProblem, number: int) -> Bounds:
    taps = math.prod(problem.block(number))
    return Bounds(taps if taps <= tuning.TILE_BLOCK else ceil_power(taps), has_padding=True)


def plan(problem: PyramidProblem, target: Target) -> Program:
    reduction, count = problem.reduction, len(problem.levels)
    bounds = [_bounds(problem, number) for number in range(count)]
    fused = sum(each.taps <= tuning.TILE_BLOCK for each in bounds[: tuning.TILE_LEVELS])
    levels = problem.tiled(fused, tuning.level_tile_bytes(target) // reduction.source.itemsize)
    exact = [make_reducer(reduction, each, target) for each in bounds]
    fast = make_reducer(reduction, bounds[0], target, True)
    stored: list[Stored | None] = []
    shared = 0
    for level in problem.levels[fused - 1 : -1]:
        length = math.prod(window.count for window in level) * problem.pixel
        stored.append(Stored(Dynamic(1 + count), Dynamic(shared), Dynamic(length)))
        shared += _bytes(exact[-1], length)
    stored.append(None)

    lanes = tuple(
        _lanes(r, level[-1], problem.pixel) for r, level in zip(exact, levels, strict=False)
    )
    later = bounds[-1] if stored[0] else bounds[0]
    lead = walk.lead(levels[0], levels[0], reduction.source.itemsize, target)
    d = Carried(
        deferred(reduction),
        problem.pixel,
        tuple(levels),
        tuple(bounds[:fused]),
        lanes,
        1,
        None,
        stored[0],
        later,
        lead,
    )
    scratch = sum(
        _bytes(r, walk.tile_windows(level) * d.pixel)
        for r, level in zip(exact, levels[:-1], strict=False)
    )
    hazards = fast.hazards if fast.hands_over else Hazard.NONE
    cost = problem.cells * problem.pixel * reduction.source.itemsize * 1.5
    stages = [stage(emit, d, target, walk.tile_count(levels[-1]), cost, scratch, hazards)]
    for number, reads, writes in zip(range(fused, count), stored, stored[1:], strict=False):
        whole = [window.count for window in problem.levels[number]]
        steps = problem.steps(number, whole, [step.kept for step in d.levels[-1]], local=False)
        steps = tuple(replace(step, block=Dynamic(step.block)) for step in steps)
        d = replace(
            d,
            levels=(steps,),
            bounds=(later,),
            lanes=(0,),
            first_result=Dynamic(1 + number),
            reads=reads,
            writes=writes,
        )
        stages.append(stage(emit, d, target, 1, 0, hazards=Hazard.NONE))
    return Program(tuple(stages), shared, explanation=f"{fused} levels in each tile")


def _bytes(reducer: Reducer, length: int) -> int:
    return sum(int(array_bytes(type, length)) for type, _ in reducer.identity)


def _lanes(reducer: Reducer, row: Step, pixel: int) -> int:
    """Enough to fill a register with results, if a tile's row has as many; else 0."""
    narrowest = min(reducer.reduction.result.itemsize, reducer.identity[0][0].size)
    lanes = reducer.target.vector_bytes // max(narrowest, reducer.identity[0][0].size // 2)
    lanes = min(
        lanes // floor_power(pixel), floor_power(max(1, min(int(row.tile), int(row.count) - 1)))
    )
    return lanes if lanes >= 4 else 0


def emit(k: CpuKernel, d: Carried, fast: bool) -> None:
    reducers = [make_reducer(d.reduction, bounds, k.target, fast) for bounds in d.bounds]
    later, scratch = make_reducer(d.reduction, d.later, k.target), Workspace(k.scratch)
    arrays = [
        scratch.states(reducer, math.prod([step.tile for step in level], start=d.pixel))
        for reducer, level in zip(reducers, d.levels[:-1], strict=False)
    ]
    for tile in walk.tiles(k, d.levels[-1]):
        kept: States | None
        source = d.reads.open(k, later) if d.reads else None
        for number, (level, reducer) in enumerate(zip(d.levels, reducers, strict=True)):
            if number < len(arrays):
                kept = arrays[number] + -walk.tile_start(level, tile)
            else:
                kept = d.writes.open(k, later) if d.writes else None
            _Level(k, d, number, reducer, source, kept).make(tile)
            source = kept


@dataclass(frozen=True)
class _Level:
    k: CpuKernel
    d: Carried
    number: int
    reducer: Reducer
    source: States | None  # or else the input's cells
    kept: States | None

    def make(self, tile: Sequence[Int]) -> None:
        """Rows of whole blocks have a loop of their own, since a short one feels each step."""
        k, level = self.k, self.d.levels[self.number]
        ranges = [step.windows(at) for step, at in zip(level[:-1], tile, strict=False)]
        inner = [(a, minimum(b, step.whole)) for (a, b), step in zip(ranges, level, strict=False)]
        for outer in walk.nested(k, inner):
            self._row(outer, tile[-1], clipped=False)
        if any(not is_number(step.block, 1) for step in level[:-1]):
            for outer in walk.nested(k, ranges):
                with k.when(negated(walk.are_whole(level, outer))):
                    self._row(outer, tile[-1], clipped=True)

    def _row(self, outer: Sequence[Int], tile: Int, clipped: bool) -> None:
        k, lanes = self.k, self.d.lanes[self.number]
        *level, row = self.d.levels[self.number]
        rows = list(walk.taps(level, outer, clipped))
        cells = [s.cells(w) if clipped else s.block for s, w in zip(level, outer, strict=True)]
        start, stop = row.windows(tile)
        end = start
        if lanes:
            end = select(minimum(stop, row.whole) - start >= lanes, minimum(stop, row.whole), start)
            with k.when(end > start):
                for window in overlapping(k, start, end, lanes):
                    state = self._vector(rows, window * row.factor * row.source, lanes)
                    self._store([*outer, window], state, [*cells, row.block])
        with k.loop(end, stop) as window:
            columns = []
            for at, is_real in walk.taps([row], [window], clipped=True):
                column = self.reducer.reduce([self._read(to + at, real, 1, 1) for to, real in rows])
                columns.append(self._only(is_real, column))
            self._store([*outer, window], self.reducer.reduce(columns), [*cells, row.cells(window)])

    def _vector(self, rows: Sequence[tuple[Int, Truth]], at: Int, lanes: int) -> State:
        """Combines down the rows first, so that one row is left to shuffle."""
        pixel, factor = self.d.pixel, self.d.levels[self.number][-1].factor
        group = math.gcd(factor, self.reducer.group) if self.source is None and pixel == 1 else 1
        if self.source is None:
            cells = self.k.buffer(0, self.reducer.source) + (at + self.d.lead)
            for row, _ in rows:
                for line in range(0, lanes * factor * pixel, tuning.CACHE_LINE // cells.type.size):
                    self.k.prefetch(cells + row + line)
        states = [self._read(row + at, real, lanes * factor, group) for row, real in rows]
        column, taps = self.reducer.reduce(states), factor // group
        picks = [
            [
                (lane * taps + tap) * pixel + channel
                for lane in range(lanes)
                for channel in range(pixel)
            ]
            for tap in range(taps)
        ]
        return self.reducer.reduce([tuple(part.shuffle(each) for part in column) for each in picks])

    def _read(self, at: Int, real: Truth, pixels: int, group: int) -> State:
        reducer, lanes = self.reducer, pixels * self.d.pixel
        if self.source is None:
            loaded = (self.k.buffer(0, reducer.source) + at).load(lanes)
            cells = Cells(decoded(loaded, self.d.reduction.source))
            state = reducer.widen_groups(cells, group) if group > 1 else reducer.widen(cells)
        else:
            parts = zip(self.source.read(at, lanes), reducer.identity, strict=True)
            state = tuple(part.to(type) for part, (type, _) in parts)
        return self._only(real, state)

    def _only(self, real: Truth, state: State) -> State:
        return self.reducer.only(real, state) if isinstance(real, Value) else state

    def _store(self, windows: Sequence[Int], state: State, cells: Sequence[Int]) -> None:
        d, level = self.d, self.d.levels[self.number]
        results = self.k.buffer(d.first_result + self.number, storage(d.reduction.result))
        (values,) = self.reducer.finish(state, Tally(cells, cells))
        (results + walk.offset(windows, level, "result")).store(values)
        if self.kept is not None:
            state = self.reducer.hand_over(state) if self.number == len(d.levels) - 1 else state
            parts = zip(state, self.kept.parts, strict=True)
            widened = tuple(part.to(array.type) for part, array in parts)
            self.kept.store(walk.offset(windows, level, "kept"), widened)
