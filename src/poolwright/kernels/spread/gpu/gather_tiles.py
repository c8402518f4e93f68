"""Each thread loads the windows of a tile of cells once.

Tiles are whole strides long, so all have one pattern.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, item
from poolwright.codegen.idioms import divided
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL
from poolwright.codegen.values import (
    Int,
    Pointer,
    Value,
    assemble,
    concatenate,
    maximum,
    select,
)
from poolwright.core.window import AxisWindow
from poolwright.kernels import costs, tuning
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.spread.shares import Line, Receivers, Shares, Spreading
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described, extent, result_run, source_run
from poolwright.kernels.windows.places import Place, steps
from poolwright.kernels.windows.reach import Reach, pieces


@dataclass(frozen=True)
class Stretch:
    """A tile's `cells` along one axis. The windows that hold them are the taps of `holders`."""

    cells: int
    real: int  # every tile has this many cells at least
    holders: Reach

    @classmethod
    def of(cls, w: AxisWindow, strides: int, baked: bool = True) -> "Stretch":
        cells = strides * w.stride
        tiles = -(-w.size // cells)
        behind, ahead = (w.span - 1 - w.before) // w.stride, (cells - 1 + w.before) // w.stride
        windows = AxisWindow(w.count, tiles, max(1, behind + ahead + 1), strides, before=behind)
        return cls(cells, w.size - (tiles - 1) * cells, Reach.of(windows, 1, baked))

    def holding(self, axis: Axis[Int], cell: int) -> list[int]:
        taps = range(0, axis.most * axis.dilation, axis.dilation)
        return [window for window in self.holders.cells if cell - axis.start(window) in taps]


@dataclass(frozen=True)
class Tiles:
    spreading: Spreading
    stretches: tuple[Stretch, ...]
    cell_run: int
    window_run: int


def misfit(problem: SpreadProblem, target: Target) -> str | None:
    if problem.forward is None:
        return "it is only for gradients"
    if any(axis.adaptive or axis.whole for axis in problem.axes):
        return "an axis has adaptive windows, or only one"
    fits = _fits(problem, [1] * len(problem.axes))
    return None if fits else "the windows are too large to unroll"


def cost(problem: SpreadProblem, target: Target) -> float:
    pairs = list(zip(problem.axes, _best(problem), strict=True))
    windows = math.prod(n + (axis.spanned(1) - 1) // axis.stride for axis, n in pairs)
    shares = math.prod(n * axis.kernel for axis, n in pairs)
    effort = tuning.SLOPE_EFFORT if problem.reads("cells") else 1 + problem.reads("indices")
    (inner, number), size = pairs[-1], problem.reduction.result.itemsize
    stores = math.prod(n * axis.stride for axis, n in pairs) / source_run(
        problem.axes, size, inner.size, number * inner.stride
    )
    instructions = 60 + 6 * (windows + stores) + 2 * shares * effort
    counts = [math.ceil(axis.size / (n * axis.stride)) for axis, n in pairs]
    reading = costs.spread(zip(counts, (n * a.result * size for a, n in pairs), strict=True))
    writing = costs.spread(
        zip(counts, (n * a.stride * a.source * size for a, n in pairs), strict=True),
        tuning.CACHE_LINE,
    )
    return costs.launch(
        math.prod(counts), instructions, windows / number * reading, stores * writing
    )


def plan(problem: SpreadProblem, target: Target) -> Program:
    axes = described(problem.axes)
    stretches = tuple(
        Stretch.of(known.window, number, baked=not isinstance(axis.size, Dynamic))
        for known, axis, number in zip(problem.axes, axes, _best(problem), strict=True)
    )
    inner, w = stretches[-1], problem.axes[-1].window
    cell_run = source_run(problem.axes, problem.reduction.result.itemsize, w.size, inner.cells)
    window_run = result_run(
        problem.axes, problem.reduction.source.itemsize, *inner.holders.run_limits(w.count)
    )
    d = Tiles(Spreading.of(problem, axes), stretches, cell_run, window_run)
    tiles = math.prod(int(stretch.holders.tiles) for stretch in stretches)
    only = flat_stage(emit, d, target, tiles, extent(problem))
    shape = " x ".join(str(stretch.cells) for stretch in stretches)
    text = f"{shape} cells to a thread; loads of {window_run}, stores of {cell_run}"
    return Program((only,), explanation=text)


def _fits(problem: SpreadProblem, strides: Sequence[int]) -> bool:
    pairs = list(zip((axis.window for axis in problem.axes), strides, strict=True))
    shares = math.prod(n * w.kernel for w, n in pairs)
    effort = tuning.SLOPE_EFFORT if problem.reads("cells") else 1
    spanned = math.prod(n + w.span // w.stride for w, n in pairs)
    cells = math.prod(n * w.stride for w, n in pairs)
    return cells <= tuning.THREAD_CELLS and max(shares * effort, spanned) <= tuning.THREAD_SHARES


def _best(problem: SpreadProblem) -> list[int]:
    """One store along the innermost axis, and more rows where it is narrow or they overlap."""
    w, strides = problem.axes[-1].window, [1] * len(problem.axes)
    run = source_run(problem.axes, problem.reduction.result.itemsize, w.size)
    while run > 1 and not _fits(problem, [*strides[:-1], run // math.gcd(run, w.stride)]):
        run //= 2
    strides[-1] = run // math.gcd(run, w.stride)
    pooled = [i for i, axis in enumerate(problem.axes[:-1]) if not axis.carried]
    for i in pooled[-2:][:1]:
        cells = math.prod(n * a.stride for n, a in zip(strides, problem.axes, strict=True))
        w, enough = problem.axes[i].window, 16 // (cells * problem.reduction.result.itemsize)
        # Indices double the registers that a window takes.
        shared = (w.kernel - 1) // w.stride * (1 if problem.reads("indices") else 2)
        for number in range(2, min(max(enough, shared), w.count) + 1):
            if _fits(problem, [*strides[:i], number, *strides[i + 1 :]]):
                strides[i] = number
    return strides


def emit(k: GpuKernel, d: Tiles) -> None:
    with item(k, [stretch.holders.tiles for stretch in d.stretches]) as coordinates:
        _Gatherer(k, d, coordinates).gather()


class _Gatherer:
    def __init__(self, k: GpuKernel, d: Tiles, coordinates: Sequence[Int]) -> None:
        self.k, self.d, self.axes = k, d, d.spreading.axes
        self.shares = Shares(k, d.spreading, runs=(d.cell_run, d.window_run))
        pairs = list(zip(coordinates, d.stretches, strict=True))
        self.first_cells = [tile * stretch.cells for tile, stretch in pairs]
        self.first_windows = [tile * stretch.holders.step for tile, stretch in pairs]
        self.pieces = pieces(d.stretches[-1].holders.cells, d.window_run)
        self.load, self.scale = functools.cache(self._load), functools.cache(self._scale)

    def gather(self) -> None:
        *outer, inner = self.d.stretches
        runs = range(0, inner.cells, self.d.cell_run)
        corners = list(itertools.product(*(range(stretch.cells) for stretch in outer), runs))
        # No branch lies between the loads, so that they are all under way at once.
        sums = [self._sum(corner) for corner in corners]
        for corner, total in zip(corners, sums, strict=True):
            with ExitStack() as conditions:
                for number, cell in enumerate(corner):
                    if cell >= self.d.stretches[number].real:
                        is_real = self.first_cells[number] + cell < self.axes[number].size
                        conditions.enter_context(self.k.when(is_real))
                self.shares.store(*total)

    def _sum(self, corner: Sequence[int]) -> tuple[Receivers, Value]:
        d, at, known = self.d, Place(), Place()
        for axis, stretch, first, cell in zip(
            self.axes, d.stretches, self.first_cells, corner, strict=True
        ):
            # A slope reads its cells, so the first of the tile stands in for one past the end.
            if cell >= stretch.real and "cells" in self.shares.arrays:
                first, cell = select(first + cell < axis.size, first + cell, first), 0
            at, known = at.along(axis, first), known.along(axis, cell)
        shares, terms = self.shares, []
        to = shares.receivers(at.plus(known), steps(self.axes[-1], d.cell_run)[0])
        rows = map(Stretch.holding, d.stretches[:-1], self.axes, corner)
        for row, layer in itertools.product(itertools.product(*rows), self._layers(corner[-1])):
            held = [window is not None for window in layer]
            some = next(window for window in layer if window is not None)
            windows = [some if window is None else window for window in layer]
            state = shares.share(to, partial(self._read, row, windows), self._scales(row, windows))
            terms.append(
                state if all(held) else shares.reducer.only(self.k.constant(held, BOOL), state)
            )
        total = functools.reduce(
            shares.reducer.combine, terms or [shares.reducer.unit(self.k, d.cell_run)]
        )
        return to, shares.finish(total, Line())

    def _layers(self, first: int) -> Iterator[tuple[int | None, ...]]:
        """The windows that hold a run of cells, as vectors that have one or none in each lane."""
        axis, stretch = self.axes[-1], self.d.stretches[-1]
        cells = range(first, first + self.d.cell_run)
        return itertools.zip_longest(*(stretch.holding(axis, cell) for cell in cells))

    def _read(self, row: tuple[int, ...], windows: Sequence[int], array: Pointer) -> Value:
        found = [next(piece for piece in self.pieces if window in piece) for window in windows]
        pairs = zip(found, windows, strict=True)
        return assemble([(self.load(array, row, piece), w - piece.start) for piece, w in pairs])

    def _load(self, array: Pointer, row: tuple[int, ...], piece: range) -> Value:
        """Zeros stand in for windows that do not exist, and give no share."""
        spans = [*(range(window, window + 1) for window in row), piece]
        outside: Int = 0
        known = 0
        for axis, stretch, first, span in zip(
            self.axes, self.d.stretches, self.first_windows, spans, strict=True
        ):
            moved, beyond = stretch.holders.clamped(first, span, axis.count)
            outside |= beyond
            array += first * axis.result
            if isinstance(step := moved * axis.result, int):
                known += step
            else:
                array += step
        loaded = (array + known).load(len(piece))
        return select(outside < 0, self.k.constant(0, loaded.type, loaded.lanes), loaded)

    def _scales(self, row: Sequence[int], windows: Sequence[int]) -> Value | float:
        outer = math.prod(itertools.starmap(self.scale, enumerate(row))) * self.shares.scale(1)
        inner = [self.scale(len(row), window) for window in windows]
        if not any(isinstance(scale, Value) for scale in inner) and len(set(inner)) == 1:
            return outer * inner[0]
        return concatenate([self.k.value(outer * scale, self.shares.type) for scale in inner])

    def _scale(self, number: int, window: int) -> Value | float:
        """One axis's factor of what a window's gradient is multiplied by."""
        count = self.shares.divisor(self.axes[number], self.first_windows[number] + window)
        if isinstance(count, int):
            return 1 / max(count, 1)
        one = self.k.constant(1, self.shares.type)
        return divided(one, maximum(count, 1).to(one.type))
