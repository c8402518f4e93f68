"""The cells under a tile of windows, which these kernels copy to the workspace line by line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.units import overlapping
from poolwright.codegen.values import Int, is_number
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.borders import Span, blank, margins, within
from poolwright.kernels.windows.folds import Level, each
from poolwright.kernels.windows.places import Place, steps
from poolwright.kernels.windows.taps import Source, Tap, tap_at


@dataclass(frozen=True)
class Patch:
    """A line is a stretch of the `row`, with the channels of each cell side by side."""

    outer: tuple[Axis[Int], ...]
    lines: tuple[Int, ...]  # along each outer axis
    apart: tuple[int, ...]  # cells from one of those to the next
    row: Axis[Int]
    pitch: Int
    lanes: int
    channel: Axis[Int] = UNIT

    @property
    def along(self) -> Axis[Int]:
        """The axis whose steps are those from lane to lane."""
        return self.row if is_number(self.channel.size, 1) else self.channel

    def states(
        self,
        k: CpuKernel,
        reducer: Reducer,
        source: Source,
        starts: Sequence[Int],
        cells: Span,
        blanks: bool = True,
    ) -> Iterator[tuple[Int, State]]:
        """Loops over these `cells` of each line, giving an offset and a vector or single state.

        The first line lies at `starts`, and offsets count from its cell 0. Unless `blanks`, what
        lies in padding is of no account.
        """

        def level(axis: Axis[Int], start: Int, lines: Int, apart: int) -> Level[tuple[Tap, Int]]:
            def moved(at: tuple[Tap, Int], i: Int) -> tuple[Tap, Int]:
                return to(at[0], axis, start + i * apart), at[1] * lines + i

            return Level(lines, 0, moved)

        def to(tap: Tap, axis: Axis[Int], cell: Int) -> Tap:
            moved = tap_at(reducer, tap, axis, cell, axis.before > 0, axis.overhang > 0)
            return moved if blanks else Tap(moved.place)

        row, channels, border = self.row, self.channel.size, self.row.border
        real = within(
            cells, *((border.before, row.size - border.after) if border else (0, row.size))
        )
        real = real.only_if(real.length * channels >= self.lanes)
        levels = list(map(level, self.outer, starts, self.lines, self.apart))
        corner: tuple[Tap, Int] = Tap(Place()), 0
        for tap, line in each(k, levels, corner):
            first = tap.place.along(replace(row, inside=True), real.start)
            with k.when(real.length > 0):
                for i in overlapping(k, 0, real.length * channels, self.lanes):
                    state = source.load(first.step(self.along, i), steps(self.along, self.lanes)[0])
                    offset = line * self.pitch + real.start * channels + i
                    yield offset, blank(reducer, tap.outside, state)
            for side in margins(k, cells, real):
                with k.loop(*side) as cell, k.loop(0, channels) as i:
                    step = Place().step(self.channel, i)
                    state = to(tap, row, cell).load(reducer, source, [Place()], step)
                    yield line * self.pitch + cell * channels + i, state
