"""Ranges whose ends may be known only at run time."""

from collections.abc import Iterator
from typing import NamedTuple

from poolwright.codegen.builder import Builder
from poolwright.codegen.values import Int, Truth, maximum, minimum, select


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
