"""Borders: which windows touch none, and what stands in for a cell that lies beyond one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.values import Int, Truth, Value, maximum, minimum, select
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.axis import Axis


class Span(NamedTuple):
    start: Int
    stop: Int

    @property
    def length(self) -> Int:
        return self.stop - self.start

    def only_if(self, condition: Truth) -> "Span":
        return Span(self.start, select(condition, self.stop, self.start))


def within(span: Span, low: Int, high: Int) -> Span:
    """The part of `span` from `low` up to `high`."""
    start = minimum(maximum(low, span.start), span.stop)
    return Span(start, minimum(maximum(high, start), span.stop))


def margins(k: Builder, whole: Span, middle: Span) -> Iterator[Span]:
    """Loops over what is left of `whole` on either side of `middle`, if anything is."""
    first = k.value(middle.start, k.index).equals(whole.start).to(k.index)
    stop = 2 - k.value(middle.stop, k.index).equals(whole.stop).to(k.index)
    with k.loop(first, stop) as side:
        yield Span(
            select(side < 1, whole.start, middle.stop), select(side < 1, middle.start, whole.stop)
        )


def unclipped(axis: Axis[Int], start: Int, stop: Int) -> tuple[Int, Int]:
    """Those of a range of windows that touch no padding."""
    return maximum(start, axis.leading), minimum(stop, axis.count - axis.trailing)


def interior_and_edges(
    k: Builder, axis: Axis[Int], start: Int, stop: Int, step: int, allowed: Truth
) -> Iterator[tuple[Int, bool]]:
    """Loops over a range of windows: `step` at a time, with True, where they touch no padding and
    that is `allowed`, and else singly. The body is built once for each of the two."""
    first, last = unclipped(axis, start, stop)
    cursor = k.variable(start)
    with k.forever():
        with k.when(cursor.get().equals(first) & allowed):
            with k.forever():
                k.leave_unless(cursor.get() <= last - step)
                yield cursor.get(), True
                cursor.set(cursor.get() + step)
        k.leave_unless(cursor.get() < stop)
        yield cursor.get(), False
        cursor.set(cursor.get() + 1)


def is_inside(reducer: Reducer, axes: Sequence[Axis[Int]], windows: Sequence[Int]) -> Truth:
    """Whether the given window of each axis is one of those that `inside_of` describes."""
    inside: Truth = True
    for axis, window in zip(axes, windows, strict=True):
        if not clamping_is_exact(reducer, axis):
            inside &= window >= axis.leading if axis.leading else True
            inside &= window < axis.count - axis.trailing if axis.trailing else True
    return inside


def inside_of(reducer: Reducer, axes: Sequence[Axis[Int]]) -> list[Axis[Int]]:
    """The axes, for those windows that need no masking."""
    return [
        axis if clamping_is_exact(reducer, axis) else replace(axis, inside=True) for axis in axes
    ]


def blank(reducer: Reducer, outside: Int, state: State) -> State:
    """The identity if `outside` is negative. A select on a scalar would become a branch."""
    if not isinstance(outside, Value):
        return reducer.unit(state[0].k, state[0].lanes) if outside < 0 else state
    sign, parts = outside >> outside.type.bits - 1, []
    for part, unit in zip(state, reducer.unit(outside.k, state[0].lanes), strict=True):
        bits = part.type.signed
        mask = sign.to(bits).spread(part.lanes)
        parts.append((part.bitcast(bits) & ~mask | unit.bitcast(bits) & mask).bitcast(part.type))
    return tuple(parts)


def clamping_is_exact(reducer: Reducer, axis: Axis[Int]) -> bool:
    """Whether the nearest real cell may stand in for padding, since the window has it anyway."""
    plain = axis.dilation == 1 and axis.border is None
    return reducer.idempotent and plain and not reducer.bounds.has_empty
