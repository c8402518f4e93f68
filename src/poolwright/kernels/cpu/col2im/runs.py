"""col2im along runs of cells that lie in the same windows: channels, or the taps of one stride."""

from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.lanes import ceil_power, cover, floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, Pointer, ceil_div, minimum, select
from poolwright.kernels.cpu.col2im import rows as shared
from poolwright.kernels.cpu.col2im.rows import Rows
from poolwright.kernels.cpu.frame import overlapping
from poolwright.kernels.cpu.spans import Span, margins, within
from poolwright.kernels.patches.arrange import is_carried
from poolwright.kernels.patches.axis import Windows
from poolwright.kernels.patches.overlap import Covered, Entry, Gatherer
from poolwright.kernels.patches.problem import Col2ImProblem, PatchAxis
from poolwright.kernels.program import Program
from poolwright.kernels.statistics.reducer import State

_MOST_LOADS = 64
_SCATTERED_LANES = 8
_SCATTERED_VECTORS = 4
_LONG = 16  # cells of a run
# So many windows make better vectors than a run whose entries are scattered.
_RIVAL_WINDOWS, _RIVAL_WINDOWS_OF_LONG = 8, 32
_NEAR = 64  # a step up to this is baked in


@dataclass(frozen=True)
class Strides:
    """Far from the ends of the row, the cells of `group` whole strides are gathered at once."""

    kernel: int
    stride: int
    lanes: int
    group: int

    @property
    def pieces(self) -> list[range]:
        """The vectors of one stride. One that is shorter than `lanes` has idle ones."""
        last = max(0, self.stride - self.lanes)
        firsts = [min(first, last) for first in range(0, self.stride, self.lanes)]
        return [range(first, min(first + self.lanes, self.stride)) for first in firsts]


@dataclass(frozen=True)
class Runs:
    rows: Rows
    blocks: tuple[int, ...]  # in cells, falling to 1; a run takes the first that it has room for
    lanes: int
    strides: Strides | None


def _lengths(axis: PatchAxis) -> list[int]:
    """Of the runs that are not cut by the ends of the row."""
    w = axis.window
    if is_carried(axis) or w.count == 1:
        return [w.size if is_carried(axis) else min(w.size, w.kernel)]
    return [length for length in (w.kernel % w.stride, w.stride - w.kernel % w.stride) if length]


def _step(axis: PatchAxis) -> int:
    """Between the entries of neighbouring cells."""
    return axis.patch if is_carried(axis) else axis.tap


def misfit(problem: Col2ImProblem, target: Target) -> str | None:
    row = problem.axes[-1]
    longest, step = max(_lengths(row)), _step(row)
    if row.image != 1 or row.window.dilation > 1 or longest == row.window.stride == 1:
        return "neighbouring cells lie in different windows"
    many = _RIVAL_WINDOWS if longest < _LONG else _RIVAL_WINDOWS_OF_LONG
    rivals = [axis for axis in problem.axes if axis.window.count >= many]
    if step not in (0, 1) and (longest < 4 or any(abs(a.patch) < abs(step) for a in rivals)):
        return "windows are nearer to each other in the matrix than neighbouring cells are"
    return None


def program(problem: Col2ImProblem, target: Target) -> Program:
    row, lanes = problem.axes[-1], shared.sum_lanes(problem, target)
    vectors, dense = shared.most_vectors(problem, target), _step(row) in (0, 1)
    if not dense:
        lanes, vectors = min(lanes, _SCATTERED_LANES), min(vectors, _SCATTERED_VECTORS)
    strides = _strides(row, lanes, vectors) if dense else None
    most, blocks = lanes * vectors, {1}
    for length in _lengths(row):
        even = -(-length // -(-length // most))
        blocks.add(most if length > 4 * most else min(length, even + -even % lanes))
    baked = ["image", "weight"] + ["patch" if is_carried(row) else "tap"] * (
        abs(_step(row)) <= _NEAR
    )
    runs = Runs(Rows.of(problem, baked), tuple(sorted(blocks, reverse=True)), lanes, strides)
    return shared.program(emit, runs, problem, target)


def _strides(row: PatchAxis, lanes: int, vectors: int) -> Strides | None:
    w = row.window
    lanes = min(lanes, ceil_power(w.stride), floor_power(w.kernel))
    pieces, terms = -(-w.stride // lanes), -(-w.kernel // w.stride)
    group = min(vectors // pieces, _MOST_LOADS // (pieces * terms), max(1, w.count // 4))
    if is_carried(row) or w.count <= terms or group < 1 or lanes < 2:
        return None
    return Strides(w.kernel, w.stride, lanes, floor_power(group))


def emit(k: CpuKernel, runs: Runs, fast: bool) -> None:
    rows, g = runs.rows, Gatherer(k, runs.rows.overlap, k.buffer, fast)
    axis, s = rows.axes[-1], runs.strides
    for covered, row, first, last in rows.each(k, g):
        if s is None:
            _write_runs(k, g, runs, covered, row, Span(first, last))
            continue
        # Stride j starts where window j does.
        steps = Span(ceil_div(first + axis.before, s.stride), (last + axis.before) // s.stride)
        steps = within(steps, (s.kernel - 1) // s.stride, axis.count)
        steps = steps.only_if(steps.length >= s.group)
        with k.when(steps.length > 0):
            for step in overlapping(k, *steps, s.group):
                _write_strides(g, s, axis, covered, row, step)
        done = within(Span(first, last), *(axis.cell(step, 0) for step in steps))
        for side in margins(k, Span(first, last), done):
            _write_runs(k, g, runs, covered, row, side)


def _write_runs(
    k: CpuKernel, g: Gatherer, runs: Runs, covered: Sequence[Covered], row: Pointer, cells: Span
) -> None:
    position = k.variable(cells.start)
    with k.forever():
        start = position.get()
        k.leave_unless(start < cells.stop)
        stop = _run_end(runs.rows.axes[-1], start, cells.stop)
        for longer, block in zip((None, *runs.blocks), runs.blocks, strict=False):
            fits = stop - start >= block
            with k.when(fits if longer is None else (stop - start < longer) & fits):
                for cell in overlapping(k, start, stop, block):
                    runs.rows.write(g, covered, row, cell, cover(block, runs.lanes))
        position.set(stop)


def _run_end(axis: Windows, cell: Int, last: Int) -> Int:
    """The next cell at which a window starts or ends, or `last`."""
    if axis.is_carried:
        return last
    position = cell + axis.before
    if isinstance(axis.count, int) and axis.count == 1:
        return select(position < axis.kernel, minimum(axis.kernel - axis.before, last), last)
    phase, end = position % axis.stride, axis.kernel % axis.stride
    return minimum(cell - phase + select(phase < end, end, axis.stride), last)


def _write_strides(
    g: Gatherer, s: Strides, axis: Windows, covered: Sequence[Covered], row: Pointer, step: Int
) -> None:
    each = [(step + i, piece) for i in range(s.group) for piece in s.pieces]

    def term(at: Entry) -> list[State]:
        return [_piece_sum(g, s, axis, at, window, piece) for window, piece in each]

    for total, (window, piece) in zip(
        g.total(covered, [s.lanes] * len(each), term), each, strict=True
    ):
        taps = range(piece.start, piece.start + s.lanes)
        counts = tuple([max(1, len(range(tap, s.kernel, s.stride))) for tap in taps])
        cells = g.finish(total, covered, counts).spread(s.lanes)
        # What the idle lanes store, the next stride overwrites.
        whole = window is not each[-1][0]
        for part in [range(s.lanes)] if whole else cover(len(piece), s.lanes):
            place = row + axis.cell(window, piece.start + part.start)
            place.store(cells.part(part.start, len(part)))


def _piece_sum(
    g: Gatherer, s: Strides, axis: Windows, at: Entry, window: Int, piece: range
) -> State:
    terms, lanes = [], [Entry().along(axis, 0, lane) for lane in range(s.lanes)]
    for back, tap in enumerate(range(piece.start, s.kernel, s.stride)):
        # A load that would pass the last tap moves back, and its lanes are moved forward.
        shift = max(0, tap + s.lanes - s.kernel)
        state = g.load(at.along(axis, window - back, tap - shift), lanes)
        terms.append(g.moved(state, shift, [lane + shift < s.lanes for lane in range(s.lanes)]))
    return g.reducer.reduce(terms) if terms else g.reducer.unit(g.k, s.lanes)
