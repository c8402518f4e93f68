"""Large or much overlapping windows: one axis at a time, through tiles in workspace.

`columns` reduces each outer pooled axis in turn, on whole rows. `rows` then reduces along the
rows. Neither subtracts floats, so a NaN or a huge value touches only its own windows.
"""

import math
from collections.abc import Sequence

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import overlapping, segment, units
from poolwright.codegen.values import minimum
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.separable_tiles.columns import Columns, Range, Reading
from poolwright.kernels.reduce.cpu.separable_tiles.estimate import cost as cost
from poolwright.kernels.reduce.cpu.separable_tiles.rows import Rows, Strip
from poolwright.kernels.reduce.cpu.separable_tiles.sizing import Tiles, size_tiles
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.windows.operands import Workspace
from poolwright.kernels.windows.places import Place, Slot, slot_of

HANDLES = {"borders", "cell_weights", "shares"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if any(axis.window.has_empty_windows for axis in problem.axes):
        return "some windows hold no cell"
    row, reducer = problem.with_channels[-2], shared.sketch(problem, target)
    if row.whole and not problem.recurs and (problem.is_fleeting or row.size > tuning.BAKED_RUN):
        return "the window is a whole long row"
    if row.whole and problem.is_line and problem.with_channels[-1].size > tuning.LONG_RUN:
        return "the window is a whole row of wide pixels"
    # A tile can shrink to one window, of a few vectors of channels. Sizing it takes long.
    is_large = math.prod(axis.spanned(2) for axis in problem.axes) > tuning.BAKED_RUN
    if is_large and size_tiles(problem, target).scratch_bytes(reducer) > tuning.MOST_WORKSPACE:
        return "a tile would be too large"
    return problem.inseparable


def plan(problem: ReduceProblem, target: Target) -> Program:
    d = size_tiles(problem, target)
    count = math.prod(map(int, d.counts))
    bands = " x ".join(f"{int(level.band)} ({level.method})" for level in d.levels)
    text = f"tiles of {bands} x {int(d.width)} windows x {d.chunk} channels"
    return shared.program(emit, d, problem, target, count, text, d.scratch_bytes, effort=3)


def emit(k: CpuKernel, d: Tiles, fast: bool) -> None:
    reducer, source, output = d.pooling.open(k, fast)
    workspace = Workspace(k.scratch)
    passes = [Columns(k, d, i, reducer, workspace) for i in range(len(d.levels))]
    rows = Rows(k, d, reducer, workspace, passes[-1].results, output)

    def descend(reading: Reading, slot: Slot, windows: Sequence[Range], strip: Strip) -> None:
        """Reduces the levels that `windows` has a band for, and then the rows."""
        columns = passes[-len(windows)]
        for first, count in columns.groups(reading, windows, strip):
            if len(windows) == 1:
                rows.finish(strip, slot, first, count)
                continue
            with k.loop(0, count) as i:
                inner = slot.along(columns.level.axis, first + i)
                descend(columns.reading(i, windows[1:], strip), inner, windows[1:], strip)

    for unit in units(k, d.counts):
        carried, (chunk, column, *bands) = unit[: len(d.carried)], unit[len(d.carried) :]
        windows = [
            (band * level.band, minimum((band + 1) * level.band, level.axis.count))
            for level, band in zip(d.levels, bands, strict=True)
        ]
        strip, at = rows.enter(column), Place()
        for axis, cell in zip(d.carried, carried, strict=True):
            at = at.along(axis, cell)
        axes = (*(level.axis for level in d.levels), d.row, d.channel)
        for channel in overlapping(k, *segment(chunk, d.chunks, d.chunk, d.channel.size), d.chunk):
            slot = slot_of(d.carried, carried).shifted(d.channel, channel)
            descend(Reading(source, at.along(d.channel, channel), axes), slot, windows, strip)
