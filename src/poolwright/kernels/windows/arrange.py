"""Axes in memory order, merged where they can be.

Layout is only a matter of strides, so NCHW, NHWC, Fortran order and crops all end up here.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from poolwright.core.window import AxisWindow
from poolwright.kernels.windows.axis import UNIT, Axis

Joins = Callable[[Axis[int]], bool]


def arrange(
    axes: Iterable[Axis[int]], joins: Joins = lambda inner: True, unit: int = 0
) -> tuple[Axis[int], ...]:
    """At least one axis, outermost in the image first.

    `joins` says whether an inner axis should become part of the windows of the next, if it can.
    One with a border takes in at most `unit` cells.
    """
    kept = [axis for axis in axes if not (axis.whole and axis.size == 1)]
    # The stride of an axis that has one cell, or repeats one, says nothing about nearness.
    kept.sort(key=lambda axis: -(abs(axis.source) * (axis.size > 1) or math.inf))
    merged = [kept.pop() if kept else UNIT]
    for outer in reversed(kept):
        is_apart = outer.border and merged[0].size > unit
        both = None if is_apart else _merge(outer, merged[0], joins)
        merged[:1] = [outer, merged[0]] if both is None else [both]
    return tuple(merged)


def plain(axis: Axis[int]) -> Axis[int]:
    """Without the steps that a single window, or a single tap, never takes."""
    if axis.count == 1 and not axis.adaptive:
        axis = replace(axis, stride=1, result=0)
    return replace(axis, dilation=1, tap=0, weight=0) if axis.kernel == 1 else axis


def _merge(outer: Axis[int], inner: Axis[int], joins: Joins) -> Axis[int] | None:
    """One axis for two that follow each other in memory, if their windows allow it."""

    def adjacent(*strides: str) -> bool:
        return all(getattr(outer, name) == getattr(inner, name) * inner.size for name in strides)

    if not adjacent("source", "index", "area"):
        return None
    if outer.carried:
        size = outer.size * inner.size
        both = inner.carried and adjacent("result", "saved")
        return inner.but(AxisWindow(size, size)) if both else None
    if inner.carried:  # in a patch matrix, channels are as good as taps
        inner = replace(inner, tap=inner.result)
    elif not inner.whole:
        return None
    if outer.dilation > 1 or outer.adaptive or not adjacent("tap", "weight") or not joins(inner):
        return None
    names = ("size", "kernel", "stride", "before", "after")
    lengths: dict[str, Any] = {name: getattr(outer, name) * inner.size for name in names}
    both_axes = inner.but(replace(outer.window, **lengths), result=outer.result)
    return both_axes.within(outer.border and outer.border.scaled(outer.border.unit * inner.size))
