"""The gradient of small windows. Tiles of cells are whole strides long, so all have one pattern."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.idioms import divided
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, Type
from poolwright.codegen.values import (
    Int,
    Operand,
    Pointer,
    Value,
    assemble,
    concatenate,
    maximum,
    select,
)
from poolwright.core.window import AxisWindow
from poolwright.kernels.access import Place
from poolwright.kernels.axes import Arranged, Axis
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.gpu import describe
from poolwright.kernels.gpu.footprint import Footprint, pieces
from poolwright.kernels.gpu.frame import flat_stage, item
from poolwright.kernels.gradients.shares import Shares, Sum, position_type
from poolwright.kernels.program import Program
from poolwright.kernels.statistics.statistic import Reduction

_MOST_SHARES = 600  # of one thread; bounds the time to compile its code
_MOST_CELLS = 64
_LP_EFFORT = 12


@dataclass(frozen=True)
class Stretch:
    """A tile's `cells` along one axis. The windows that hold them are the taps of `holders`."""

    cells: int
    real: int  # every tile has this many cells at least
    holders: Footprint

    @classmethod
    def of(cls, w: AxisWindow, strides: int, baked: bool = True) -> "Stretch":
        cells = strides * w.stride
        tiles = -(-w.size // cells)
        behind, ahead = (w.span - 1 - w.before) // w.stride, (cells - 1 + w.before) // w.stride
        windows = AxisWindow(w.count, tiles, max(1, behind + ahead + 1), strides, before=behind)
        return cls(cells, w.size - (tiles - 1) * cells, Footprint.of(windows, 1, baked))

    def holding(self, axis: Axis, cell: int) -> list[int]:
        taps = range(0, axis.most * axis.dilation, axis.dilation)
        return [window for window in self.holders.cells if cell - axis.start(window) in taps]


@dataclass(frozen=True)
class Tiles:
    reduction: Reduction
    position: Type
    axes: tuple[Axis, ...]
    stretches: tuple[Stretch, ...]
    cell_run: int
    window_run: int


def misfit(problem: Arranged, target: Target) -> str | None:
    if any(axis.window.adaptive or axis.whole for axis in problem.axes):
        return "an axis has adaptive windows, or only one"
    fits = _fits(problem, [1] * len(problem.axes))
    return None if fits else "the windows are too large to unroll"


def plan(problem: Arranged, target: Target) -> Program:
    axes = describe.described(problem.axes)
    stretches = tuple(
        Stretch.of(strided.window, number, baked=not isinstance(axis.size, Dynamic))
        for strided, axis, number in zip(problem.axes, axes, _best(problem), strict=True)
    )
    inner, w = stretches[-1], problem.axes[-1].window
    cell_run = describe.source_run(problem, w.size, inner.cells)
    window_run = describe.result_run(problem, *inner.holders.run_limits(w.count))
    d = Tiles(problem.reduction, position_type(problem), axes, stretches, cell_run, window_run)
    tiles = math.prod(int(stretch.holders.tiles) for stretch in stretches)
    only = flat_stage(emit, d, target, tiles, describe.reach(problem))
    shape = " x ".join(str(stretch.cells) for stretch in stretches)
    text = f"{shape} cells to a thread; loads of {window_run}, stores of {cell_run}"
    return Program((only,), explanation=text)


def _fits(problem: Arranged, strides: Sequence[int]) -> bool:
    pairs = list(zip((axis.window for axis in problem.axes), strides, strict=True))
    shares = math.prod(n * w.kernel for w, n in pairs)
    effort = _LP_EFFORT if problem.reduction.statistic.name == "lp" else 1
    spanned = math.prod(n + w.span // w.stride for w, n in pairs)
    cells = math.prod(n * w.stride for w, n in pairs)
    return cells <= _MOST_CELLS and max(shares * effort, spanned) <= _MOST_SHARES


def _best(problem: Arranged) -> list[int]:
    """One store along the innermost axis, and more rows where it is narrow or they overlap."""
    w, strides = problem.axes[-1].window, [1] * len(problem.axes)
    run = describe.source_run(problem, w.size)
    while run > 1 and not _fits(problem, [*strides[:-1], run // math.gcd(run, w.stride)]):
        run //= 2
    strides[-1] = run // math.gcd(run, w.stride)
    pooled = [i for i, axis in enumerate(problem.axes[:-1]) if not axis.carried]
    for i in pooled[-2:][:1]:
        cells = math.prod(n * a.window.stride for n, a in zip(strides, problem.axes, strict=True))
        w, enough = problem.axes[i].window, 16 // (cells * problem.reduction.source.itemsize)
        # Indices double the registers that a window takes.
        shared = (w.kernel - 1) // w.stride * (2 if problem.reduction.index is None else 1)
        for number in range(2, min(max(enough, shared), w.count) + 1):
            if _fits(problem, [*strides[:i], number, *strides[i + 1 :]]):
                strides[i] = number
    return strides


def buffers(
    k: GpuKernel, reduction: Reduction, cell_run: int, window_run: int
) -> Callable[[int, Type], Pointer]:
    """For `Shares`. The runs are those of arrays shaped as the input, and as the result."""
    last = 3 if reduction.statistic.name == "lp" else 1 + (reduction.index is not None)

    def buffer(number: int, type: Type) -> Pointer:
        has_cells = number == last or (number == 1 and reduction.statistic.name == "lp")
        pointer = (k.buffer if number == last else k.source)(number, type)
        return k.wide(pointer, cell_run if has_cells else window_run)

    return buffer


def emit(k: GpuKernel, d: Tiles) -> None:
    with item(k, [stretch.holders.tiles for stretch in d.stretches]) as coordinates:
        _Tile(k, d, coordinates).gather()


class _Tile:
    def __init__(self, k: GpuKernel, d: Tiles, coordinates: Sequence[Int]) -> None:
        self.k, self.d = k, d
        arrays = buffers(k, d.reduction, d.cell_run, d.window_run)
        self.shares = Shares(k, d.reduction, d.position, arrays)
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
                        is_real = self.first_cells[number] + cell < self.d.axes[number].size
                        conditions.enter_context(self.k.when(is_real))
                self.shares.finish(total)

    def _sum(self, corner: Sequence[int]) -> Sum:
        d, at, known = self.d, Place(), Place()
        for axis, stretch, first, cell in zip(
            d.axes, d.stretches, self.first_cells, corner, strict=True
        ):
            # Lp reads its cells, so the first of the tile stands in for one past the end.
            if cell >= stretch.real and d.reduction.statistic.name == "lp":
                first, cell = select(first + cell < axis.size, first + cell, first), 0
            at, known = at.along(axis, first), known.along(axis, cell)
        total = self.shares.start(at.plus(known), d.cell_run, d.axes[-1].weight)
        rows = map(Stretch.holding, d.stretches[:-1], d.axes, corner)
        for row, layer in itertools.product(itertools.product(*rows), self._layers(corner[-1])):
            held = [window is not None for window in layer]
            some = next(window for window in layer if window is not None)
            windows = [some if window is None else window for window in layer]
            self.shares.add(
                total,
                functools.partial(self._read, row, windows),
                self._scales(row, windows),
                None if all(held) else self.k.constant(held, BOOL),
            )
        return total

    def _layers(self, first: int) -> Iterator[tuple[int | None, ...]]:
        """The windows that hold a run of cells, as vectors that have one or none in each lane."""
        axis, stretch = self.d.axes[-1], self.d.stretches[-1]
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
            self.d.axes, self.d.stretches, self.first_windows, spans, strict=True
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

    def _scales(self, row: Sequence[int], windows: Sequence[int]) -> Operand:
        outer = math.prod(itertools.starmap(self.scale, enumerate(row))) * self.shares.scale(1)
        inner = [self.scale(len(row), window) for window in windows]
        if not any(isinstance(scale, Value) for scale in inner) and len(set(inner)) == 1:
            return outer * inner[0]
        return concatenate([self.k.value(outer * scale, self.shares.type) for scale in inner])

    def _scale(self, number: int, window: int) -> Operand:
        """One axis's factor of what a window's gradient is multiplied by."""
        count = self.shares.divisor(self.d.axes[number], self.first_windows[number] + window)
        if isinstance(count, int):
            return 1 / max(count, 1)
        one = self.k.constant(1, self.shares.type)
        return divided(one, maximum(count, 1).to(one.type))
