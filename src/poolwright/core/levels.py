"""From a pyramid's `factor` and `levels` to the blocks of each level."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from poolwright.core.arguments import as_sequence, integer, refusal
from poolwright.core.errors import ValidationError
from poolwright.core.geometry import resolve_windows
from poolwright.core.layout import pooled_axes
from poolwright.core.window import AxisWindow

# Blocks side by side along each axis of the input itself. The last may be partial.
Level: TypeAlias = tuple[AxisWindow, ...]


def is_per_level(factor: Any) -> bool:
    """Whether `factor` has an entry for each level, and not for each axis."""
    entries = as_sequence(factor) or ()
    return any(isinstance(entry, Mapping) or as_sequence(entry) is not None for entry in entries)


def resolve_levels(
    shape: Sequence[int],
    layout: str | None,
    factor: Any,
    levels: int | None,
    *,
    exactly: bool = False,
) -> list[Level]:
    """One `factor` repeats until nothing shrinks, or `exactly` so often. A list has all its levels.

    >>> [[w.kernel for w in level] for level in resolve_levels((2, 7), None, 2, None)]
    [[2, 2], [4, 4], [8, 8]]
    >>> [[w.count for w in level] for level in resolve_levels((2, 7), None, [(1, 2), (2, 2)], 2)]
    [[2, 4], [1, 2]]
    """
    if levels is not None:
        levels = integer("levels", levels, 0, 2**31 - 1)
    listed = is_per_level(factor)
    steps = [_step(shape, layout, entry) for entry in (factor if listed else [factor])]
    if listed and levels is not None and levels > len(steps):
        raise refusal("levels", levels, f"factor lists only {len(steps)} levels; list more")
    result: list[Level] = []
    last = tuple(AxisWindow(size, size) for size in shape)
    while len(result) != levels and not (listed and len(result) == len(steps)):
        step = steps[len(result) if listed else 0]
        if not (listed or exactly) and all(
            min(w.count, f) <= 1 for w, f in zip(last, step, strict=True)
        ):
            break
        last = tuple(blocks(w.size, w.kernel * f) for w, f in zip(last, step, strict=True))
        result.append(last)
    return result


def blocks(size: int, length: int) -> AxisWindow:
    return AxisWindow(size, -(-size // length), length, length)


def factors_of(levels: Sequence[Level], layout: str | None) -> list[tuple[int, ...]]:
    """The list for `factor` that gives these levels."""
    if not levels:
        return []
    axes = pooled_axes(layout, len(levels[0]))
    lengths = [[1] * len(axes), *([level[axis].kernel for axis in axes] for level in levels)]
    return [tuple(map(int.__floordiv__, b, a)) for a, b in itertools.pairwise(lengths)]


@contextlib.contextmanager
def refusing_factor(factor: Any) -> Iterator[None]:
    """Gives the refusals of a kernel the name that it has in a pyramid."""
    if isinstance(factor, str):
        raise refusal("factor", factor, "it must be an integer, or one for each pooled axis")
    try:
        yield
    except ValidationError as error:
        raise ValidationError(re.sub("^kernel=", "factor=", str(error))) from None


def _step(shape: Sequence[int], layout: str | None, factor: Any) -> list[int]:
    with refusing_factor(factor):
        return [w.kernel for w in resolve_windows(shape, layout, factor, ceil_mode=True)]
