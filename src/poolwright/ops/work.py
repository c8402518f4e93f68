"""Ranges of a plan's work, for callers with a scheduler of their own."""

from dataclasses import dataclass

from poolwright.core.arguments import integer

MOST_PARTS = 2**20


@dataclass(frozen=True)
class Window:
    """Units `start` to `stop` - 1 of a plan's work. Disjoint windows write disjoint cells.

    >>> Window(0, 10).split(3)
    [Window(start=0, stop=3), Window(start=3, stop=6), Window(start=6, stop=10)]
    """

    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def split(self, parts: int) -> list["Window"]:
        """`parts` nearly equal windows that cover this one; fewer, if it has fewer units."""
        parts = min(integer("parts", parts, 1, MOST_PARTS), max(1, len(self)))
        edges = [self.start + len(self) * part // parts for part in range(parts + 1)]
        return list(map(Window, edges, edges[1:]))
