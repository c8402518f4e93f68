"""Boxes of windows whose cells are staged in scratch: channels last, padded and converted.

A kernel that works from a staged box knows no layout, type or border. Results that cannot be
stored as vectors of channels go back through scratch too.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.copies import NEAR, Convert, Extent, copy, fill
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.program import Stage
from poolwright.codegen.values import (
    Int,
    Pointer,
    Value,
    ceil_div,
    dot,
    is_number,
    maximum,
    minimum,
    select,
)
from poolwright.kernels import tuning
from poolwright.kernels.windows.axis import Axis, nearest
from poolwright.kernels.windows.borders import Span, margins, within


@dataclass(frozen=True)
class Side:
    """One axis of a box. The last three are steps between staged cells."""

    axis: Axis[Int]
    parts: Int  # boxes along the axis, whose lengths differ by one at most
    usual: int  # about how many windows each has
    by_tap: bool  # each tap's cells are staged apart, since the windows leave gaps
    cell: Int
    window: Int
    tap: Int

    def windows(self, part: Int) -> Span:
        if is_number(self.parts, 1):
            return Span(0, self.axis.count)
        return Span(*(i * self.axis.count // self.parts for i in (part, part + 1)))


def bounded(stage: Stage) -> Stage:
    """On no more threads than keep the workspace under its limit."""
    return replace(stage, most_threads=tuning.LAYER_WORKSPACE // (stage.scratch_bytes + 1024))


def loose(number: int) -> int:
    """Numbers that follow from an image's size wait until run time, unless they are small."""
    return Dynamic(number) if abs(number) > tuning.BAKED_ROW else number


def staged_cells(axis: Axis[int], windows: int, taps: int) -> int:
    return min(windows * taps, (windows - 1) * axis.stride + (taps - 1) * axis.dilation + 1)


def sides(
    axes: Sequence[Axis[int]], parts: Sequence[int], taps: Sequence[int], pixel: int
) -> tuple[tuple[Side, ...], int]:
    """For staging so many `taps` of each axis at once, with `pixel` cells of channels for each
    place; and the size of a staged box."""
    found: list[Side] = []
    pitch = pixel
    for axis, part, some in reversed(list(zip(axes, parts, taps, strict=True))):
        windows = -(-axis.count // part)
        cells = staged_cells(axis, windows, some)
        by_tap = cells <= (windows - 1) * axis.stride + (some - 1) * axis.dilation
        steps = (1, windows) if by_tap else (axis.stride, axis.dilation)
        bake = loose if found else int
        side = _side(axis, part, by_tap, *(bake(pitch * step) for step in (1, *steps)))
        found.insert(0, side)
        pitch *= cells
    return tuple(found), pitch


def in_place(axes: Sequence[Axis[int]], parts: Sequence[int]) -> tuple[Side, ...]:
    """For a box that is read where it lies."""
    return tuple(
        _side(
            axis,
            part,
            False,
            *(
                (int if axis is axes[-1] else loose)(axis.source * step)
                for step in (1, axis.stride, axis.dilation)
            ),
        )
        for axis, part in zip(axes, parts, strict=True)
    )


def loosened(axis: Axis[int]) -> Axis[Int]:
    names = "size", "count", "source", "result"
    numbers: dict[str, Any] = {name: loose(getattr(axis, name)) for name in names}
    if axis.carried and not axis.index and axis.size > 1:  # a batch
        numbers |= {"size": Dynamic(axis.size), "count": Dynamic(axis.count)}
    return replace(axis, **numbers)


def _side(axis: Axis[int], parts: int, by_tap: bool, *steps: int) -> Side:
    usual = 1 << min(axis.count // parts, 64).bit_length() - 1
    return Side(loosened(axis), parts if parts == 1 else Dynamic(parts), usual, by_tap, *steps)


class Padding(NamedTuple):
    """What is staged where an axis has no cell, and where its border is a constant."""

    absent: Value
    constant: Value


class Staging(NamedTuple):
    """Stages `channels` of the cells that the given windows and taps of each side read."""

    sides: Sequence[Side]
    windows: Sequence[Span]
    taps: Sequence[tuple[Int, int]]  # the first, and how many
    channels: Extent
    convert: Convert
    padding: Padding

    def run(
        self, source: Pointer, box: Pointer, level: int = 0, outside: tuple[Int, Int] = (0, 0)
    ) -> None:
        k, side = source.k, self.sides[level]
        for first, step, cells, start in self._lines(level, box):
            if level + 1 == len(self.sides):
                self._row(source, start, first, step, cells, outside)
                continue
            with k.loop(0, cells) as i:
                cell, beyond = _found(side.axis, first + i * step, outside)
                self.run(source + cell * side.axis.source, start + i * side.cell, level + 1, beyond)

    @property
    def _has_borders(self) -> bool:
        return any(side.axis.border for side in self.sides)

    def _lines(self, level: int, box: Pointer) -> Iterator[tuple[Int, int, Int, Pointer]]:
        """Loops over evenly spaced cells: the first, the step, their number and their place."""
        side, windows, (tap, taps) = self.sides[level], self.windows[level], self.taps[level]
        axis = side.axis
        if not side.by_tap:
            cells = (windows.length - 1) * axis.stride + ((taps - 1) * axis.dilation + 1)
            yield axis.start(windows.start, tap), 1, cells, box
            return
        with box.k.loop(0, taps) as i:
            first = axis.start(windows.start, tap + i)
            yield first, axis.stride, windows.length, box + i * side.tap

    def _row(
        self,
        source: Pointer,
        box: Pointer,
        first: Int,
        step: int,
        cells: Int,
        outside: tuple[Int, Int],
    ) -> None:
        k, side, channels = source.k, self.sides[-1], self.channels
        axis, whole = side.axis, Span(0, cells)
        before, after = (axis.border.before, axis.border.after) if axis.border else (0, 0)
        real = whole
        if axis.clipped or axis.border:
            edges = (before, axis.size - after)
            real = within(whole, *(ceil_div(maximum(edge - first, 0), step) for edge in edges))
        taps = int(self.taps[-1][1])
        beyond: Int = outside[0] | outside[1]
        usual = max(side.usual, min(taps, NEAR))

        def copy_real() -> None:
            start = source + (first + real.start * step - before) * axis.source
            pixels = Extent(real.length, step * axis.source, side.cell, usual)
            copy(start, box + real.start * side.cell, pixels, channels, self.convert)

        left, right = -(-axis.before // step), -(-axis.overhang // step)
        if max(left, right) <= (1 if side.by_tap else taps) and not self._has_borders:
            # Each end is filled as far as padding can reach, and real cells go over that.
            pitch, padding = int(side.cell), self.padding.absent
            with k.when(beyond < 0):
                fill(box, cells * pitch, padding, usual * pitch)
            with k.when(beyond >= 0):
                if left:
                    with k.when(real.start > 0):
                        fill(box, left * pitch, padding)
                if right:
                    with k.when(real.stop < cells):
                        fill(box + (cells - right) * pitch, right * pitch, padding)
                copy_real()
            return
        if isinstance(beyond, Value) or beyond < 0:
            real = real.only_if(k.value(beyond, k.index) >= 0)
        copy_real()
        if real is whole:
            return
        for margin in margins(k, whole, real):
            with k.loop(*margin) as i:
                cell, (absent, constant) = _found(axis, first + i * step, outside)
                place = box + i * side.cell
                if axis.border and axis.border.mode != "constant":
                    with k.when((absent | constant) >= 0):
                        pixel = source + cell * axis.source
                        copy(pixel, place, Extent(1, 0, 0), channels, self.convert)
                with k.when(k.value(absent | constant, k.index) < 0):
                    fill(place, channels.length, select(absent < 0, *self.padding))


def _found(axis: Axis[Int], cell: Int, outside: tuple[Int, Int]) -> tuple[Int, tuple[Int, Int]]:
    """A cell in memory, and numbers that are negative if each kind of `Padding` takes its place."""
    absent, constant = outside
    if axis.border:
        real, beyond = axis.find(cell)
        return real, (absent, constant | beyond)
    real, beyond = nearest(cell, axis.size - 1, axis.before > 0, axis.overhang > 0)
    return real, (absent | beyond, constant)


def blocks(k: Builder, count: Int, size: int) -> Iterator[Int]:
    """As `overlapping`, for counts that are too small to gain by a plain counter."""
    with k.loop(0, count, size) as start:
        yield (
            start if isinstance(count, int) and count % size == 0 else minimum(start, count - size)
        )


def corner(box: Sequence[Side], windows: Sequence[Span]) -> Int:
    """The offset of a box's first result."""
    return dot([span.start for span in windows], [side.axis.result for side in box])


def flat_sides(axes: Sequence[Axis[int]], parts: Sequence[int]) -> int:
    """How many of a box's last axes have their results in one evenly spaced run."""
    flat = 1
    while flat < len(axes) and parts[-flat] == 1:
        if axes[-flat - 1].result != axes[-flat].result * axes[-flat].count:
            break
        flat += 1
    return flat


def unstage(
    staged: Pointer,
    results: Pointer,
    box: Sequence[Side],
    windows: Sequence[Span],
    flat: int,
    channels: Extent,
) -> None:
    """Writes out results that lie without gaps, with the channels last."""
    run = math.prod(span.length for span in windows[-flat:])
    if len(box) == flat:
        usual = math.prod(side.usual for side in box)
        copy(staged, results, Extent(run, channels.cells, box[-1].axis.result, usual), channels)
        return
    each = math.prod(span.length for span in windows[1:]) * channels.cells
    with staged.k.loop(0, windows[0].length) as i:
        inner = staged + i * each, results + i * box[0].axis.result
        unstage(*inner, box[1:], windows[1:], flat, channels)
