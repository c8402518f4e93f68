"""A thread's run of windows along one axis, and how they share their cells."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from poolwright.codegen.builder import Builder
from poolwright.codegen.values import Int, ceil_div
from poolwright.core.window import AxisWindow
from poolwright.kernels import tuning
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.folds import fold, sliding
from poolwright.kernels.windows.operands import Operand


@dataclass(frozen=True)
class Summaries:
    """States in the workspace, with one for each run along some axis."""

    operands: tuple[Operand, ...]
    strides: tuple[Int, ...]


@dataclass(frozen=True)
class Run:
    """Its `windows` lie `phases` apart, so that under dilation too they have taps in common.

    Taps count from the first window's first. After the `head` comes a `middle` that every window
    has: a loop goes over it, unless earlier passes have `summarised` it.
    """

    number: int  # of the axis
    windows: int
    kernel: int
    step: int = 1  # taps from a window to the next
    phases: int = 1
    middle: int = 0
    turn: int = 0  # taps in a turn of that loop
    summarised: bool = False
    whole: AxisWindow | None = None  # if it is the axis's only run; its taps are then the cells
    summaries: Summaries | None = None

    @classmethod
    def of(cls, number: int, axis: Axis[int], windows: int) -> "Run":
        common = math.gcd(axis.stride, axis.dilation)
        return cls(number, windows, axis.kernel, axis.stride // common, axis.dilation // common)

    @property
    def head(self) -> int:
        return self.windows * self.step

    @property
    def taps(self) -> int:
        return self.whole.size if self.whole else self.head - self.step + self.kernel

    @property
    def loads(self) -> int:
        return min(self.taps, self.windows * self.kernel) - self.middle * self.summarised

    @property
    def combines(self) -> float:
        """About how many `sliding` makes."""
        shares = min(self.windows, self.kernel / self.step)
        return self.loads - self.windows + self.windows * self.step * math.log2(max(1, shares))

    def count(self, axis: Axis[Int]) -> Int:
        """How many runs the axis has."""
        return ceil_div(axis.count, self.windows * self.phases) * self.phases

    def first(self, run: Int) -> Int:
        """A run's first window."""
        if self.phases == 1:
            return run * self.windows
        return run // self.phases * (self.windows * self.phases) + run % self.phases

    def blocks(self, axis: Axis[int]) -> tuple[AxisWindow, AxisWindow]:
        """Two passes whose window `n + 1` is the middle of run `n`. The first takes heads."""
        runs, blocks = int(self.count(axis)), self.middle // self.head
        skipped, before = divmod(axis.before, self.head)
        count = -(-(axis.size + before) // self.head)
        heads = AxisWindow(axis.size, count, self.head, self.head, before=before)
        return heads, AxisWindow(count, runs + 1, blocks, before=skipped)

    def states(
        self,
        k: Builder,
        reducer: Reducer,
        lanes: int,
        tap: Callable[[Int], State],
        summary: Callable[[], State],
    ) -> list[State]:
        if self.whole:
            return _all_windows(k, reducer, lanes, self.whole, functools.cache(tap))

        def turn(i: Int) -> list[State]:
            first = i * self.turn + self.head
            return [reducer.reduce([tap(first + j) for j in range(self.turn)])]

        def term(i: int) -> State:
            """The middle counts as one."""
            if i != self.head or not self.middle:
                return tap(i + shortened * (i > self.head))
            if self.summarised:
                return summary()
            turns = self.middle // self.turn
            return fold(k, reducer, [lanes], turns, turns, turn)[0]

        shortened = max(0, self.middle - 1)
        return sliding(reducer, term, self.windows, self.kernel - shortened, self.step, 1)


def _all_windows(
    k: Builder, reducer: Reducer, lanes: int, w: AxisWindow, cell: Callable[[int], State]
) -> list[State]:
    if w.adaptive:
        return [reducer.reduce([*map(cell, range(*w.bounds(i)))]) for i in range(w.count)]
    padding = reducer.unit(k, lanes) if w.has_empty_windows else None

    def tap(i: int) -> State | None:
        return cell(i - w.before) if 0 <= i - w.before < w.size else padding

    return sliding(reducer, tap, w.count, w.kernel, w.stride, w.dilation)


def runs_along(
    number: int, axis: Axis[int], heads: tuple[int, ...], most_taps: int, may_summarise: bool
) -> Iterator[Run]:
    """The choices, with heads of about these lengths. No more than `most_taps` are unrolled."""
    w = axis.window
    if axis.count <= 2 * max(heads) and max(w.size, axis.kernel // 2) <= 2 * most_taps:
        yield Run(number, w.count, axis.most, math.ceil(w.step), whole=w)
    if axis.adaptive or axis.whole:
        return
    one = Run.of(number, axis, 1)
    most = max(1, w.count // one.phases)
    for windows in {min(most, max(1, head // one.step) | head % 2) for head in heads}:
        run = replace(one, windows=windows)
        shared = max(0, w.kernel - run.head)
        turn = most_taps // tuning.RUN_TURNS
        looped = shared - shared % turn if run.loads > most_taps else 0
        if run.loads - looped <= most_taps:
            yield replace(run, middle=looped, turn=turn)
        if may_summarise and w.dilation == 1:
            # What whole heads leave of the middle is loaded, so try other lengths too.
            apart, spare = 1 + heads[0] % 2, windows // 4
            near = range(windows - spare // apart * apart, min(most, windows + spare) + 1, apart)
            each = (_summarised(replace(one, windows=n)) for n in near)
            run = min(each, key=lambda run: (run.loads + tuning.RUN_START) / run.windows)
            if 1 < run.head < run.middle and run.loads <= 2 * most_taps:
                yield run


def _summarised(run: Run) -> Run:
    return replace(run, middle=max(0, run.kernel // run.head - 1) * run.head, summarised=True)
