"""Fewer and longer axes for the same patches."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from poolwright.core.window import AxisWindow
from poolwright.kernels.patches.problem import PatchAxis

_POINT = PatchAxis(AxisWindow(1, 1), 1, 1, 1)


def is_carried(axis: PatchAxis) -> bool:
    w = axis.window
    return w.kernel == w.stride == 1 and w.count == w.size and not w.before


def is_whole(axis: PatchAxis) -> bool:
    """Whether its one window is exactly the axis."""
    w = axis.window
    return w.count == w.dilation == 1 and w.kernel == w.size and not w.before


def merged(
    axes: Iterable[PatchAxis], joins: Callable[[PatchAxis], bool] = lambda inner: True
) -> tuple[PatchAxis, ...]:
    """At least one axis, outermost in the image first. Width and channels, say, become one.

    `joins` says whether an inner axis should become part of the windows of the next.
    """
    kept = [_plain(axis) for axis in axes if not (is_whole(axis) and axis.window.size == 1)]
    # The stride of an axis that has one cell, or repeats one, says nothing about nearness.
    kept.sort(key=lambda a: -(abs(a.image) * (a.window.size > 1) or float("inf")))
    result = [kept.pop() if kept else _POINT]
    for outer in reversed(kept):
        both = _merge(outer, result[0], joins)
        result[:1] = [outer, result[0]] if both is None else [both]
    return tuple(result)


def _plain(axis: PatchAxis) -> PatchAxis:
    """Without the numbers that make no difference."""
    w = axis.window
    stride, dilation = w.stride if w.count > 1 else 1, w.dilation if w.kernel > 1 else 1
    return axis._replace(window=AxisWindow(w.size, w.count, w.kernel, stride, dilation, w.before))


def _merge(
    outer: PatchAxis, inner: PatchAxis, joins: Callable[[PatchAxis], bool]
) -> PatchAxis | None:
    o, n = outer.window, inner.window.size
    if outer.image != inner.image * n:
        return None
    if is_carried(inner):
        if is_carried(outer) and outer.patch == inner.patch * n:
            return inner._replace(window=AxisWindow(o.size * n, o.size * n))
        inner = inner._replace(tap=inner.patch, weight=0)
    elif not is_whole(inner):
        return None
    adjacent = (outer.tap, outer.weight) == (inner.tap * n, inner.weight * n)
    if o.kernel == 1 or o.dilation > 1 or not adjacent or not joins(inner):
        return None
    lengths = {name: getattr(o, name) * n for name in ("size", "kernel", "stride", "before")}
    return _plain(inner._replace(window=replace(o, **lengths), patch=outer.patch))
