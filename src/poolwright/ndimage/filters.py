"""A filter is a function of arrays, made once for its arguments from calls of pooling functions."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from poolwright.arrays import is_instance
from poolwright.core.dtypes import DType
from poolwright.ndimage.windows import Window


@dataclass(frozen=True)
class Filter:
    """`run(x)` is a new array of the shape of `x`. If there is a mask, that follows `x`."""

    run: Callable[..., Any]
    dtype: DType
    reach: tuple[float, ...]  # along each axis, to the farthest cell that a result depends on
    takes_out: bool = False

    def then(self, after: "Filter") -> "Filter":
        first, second = self.run, after.run
        reach = tuple(a + b for a, b in zip(self.reach, after.reach, strict=True))
        return Filter(lambda x, *mask: second(first(x, *mask), *mask), after.dtype, reach)

    def mapped(self, function: Callable[[Any], Any], dtype: DType) -> "Filter":
        return self.then(cellwise(function, dtype, len(self.reach)))

    def giving(self, dtype: DType | None) -> "Filter":
        if dtype is None or dtype == self.dtype:
            return self
        return self.then(converted(dtype, len(self.reach)))


def cellwise(function: Callable[[Any], Any], dtype: DType, ndim: int) -> Filter:
    return Filter(lambda x, *mask: function(x), dtype, (0,) * ndim)


def converted(dtype: DType, ndim: int) -> Filter:
    return cellwise(functools.partial(cast, dtype=dtype), dtype, ndim)


def filled(truth: bool, dtype: DType, ndim: int) -> Filter:
    """All ones, or all zeros."""
    return cellwise(lambda x: cast((x != x) & False | truth, dtype), dtype, ndim)


def joined(filters: Sequence[Filter], join: Callable[[Any, Any], Any], dtype: DType) -> Filter:
    """The results of them all on one input, each joined to those before it."""
    runs = [each.run for each in filters]
    reach = tuple(map(max, zip(*(each.reach for each in filters), strict=True)))
    return Filter(lambda x: functools.reduce(join, (run(x) for run in runs)), dtype, reach)


def pooled(function: Any, window: Window, result: DType, **keywords: Any) -> Filter:
    """`keywords` may hold a footprint or weights, for the window's pooled axes."""
    if not window.sides:
        return converted(result, 0)
    sides = [window.sides[axis] for axis in window.axes]
    if keywords.get("footprint") is None and "weights" not in keywords:
        keywords["kernel"] = [side.size for side in sides]
    run = function.prepared(
        axes=window.axes,
        stride=1,
        padding=[(side.before, side.size - 1 - side.before) for side in sides],
        pad_mode=[side.mode for side in sides],
        pad_value=window.cval if window.reads_cval else 0,
        **keywords,
    )
    reach = (
        math.inf if s.mode == "wrap" and s.size > 1 else max(s.before, s.size - 1 - s.before)
        for s in window.sides
    )
    return Filter(run, result, tuple(reach), takes_out=True)


def repeated(step: Filter, times: int) -> Filter:
    """With `times` below 1, until nothing changes."""

    def run(x: Any, *mask: Any) -> Any:
        for _ in range(times):
            x = step.run(x, *mask)
        return x

    def settle(x: Any, *mask: Any) -> Any:
        while True:
            x, before = step.run(x, *mask), x
            x = x.persist() if is_instance(x, "dask.array", "Array") else x
            if not (x != before).any():
                return x

    if times == 1:
        return step
    reach = tuple(cells and cells * (times if times > 0 else math.inf) for cells in step.reach)
    return replace(step, run=run if times > 0 else settle, reach=reach, takes_out=False)


def cast(x: Any, dtype: DType) -> Any:
    """A copy, converted as C would."""
    if is_instance(x, "torch", "Tensor"):
        return x.to(getattr(sys.modules["torch"], dtype.name), copy=True)
    return x.astype(dtype)
