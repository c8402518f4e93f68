"""Morphology of masks."""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from poolwright.core.dtypes import BOOL
from poolwright.functional.pooling import max_pool, min_pool
from poolwright.ndimage import filters
from poolwright.ndimage.calls import drop_in
from poolwright.ndimage.filters import Filter
from poolwright.ndimage.ranks import picked
from poolwright.ndimage.windows import Form, checked_axes, shaped


@drop_in
def binary_erosion(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """True where all the cells under `structure` are. That is a cross unless it is given.

    >>> binary_erosion([0, 1, 1, 1, 0, 1])
    array([False, False,  True, False, False, False])

    With `iterations` below 1 it repeats until nothing changes. Only cells where `mask` is true may
    change. `brute_force` makes no difference to the result, and is ignored.
    """
    return _morphology([min_pool], input, structure, iterations, mask, border_value, origin, axes)


@drop_in
def binary_dilation(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """True where any cell under the reversed `structure` is. See `binary_erosion`."""
    return _morphology([max_pool], input, structure, iterations, mask, border_value, origin, axes)


@drop_in
def binary_opening(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """So many erosions and then as many dilations, which removes specks."""
    return _morphology(
        [min_pool, max_pool], input, structure, iterations, mask, border_value, origin, axes
    )


@drop_in
def binary_closing(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """So many dilations and then as many erosions, which fills small holes."""
    return _morphology(
        [max_pool, min_pool], input, structure, iterations, mask, border_value, origin, axes
    )


def _morphology(
    functions: list[Any],
    form: Form,
    structure: Any,
    iterations: int,
    masked: bool | None,
    border_value: Any,
    origin: Any,
    axes: Any,
) -> Filter:
    iterations = operator.index(iterations)
    if form.dtype.kind == "c":
        raise TypeError(f"the input is {form.dtype}; pass input != 0")
    if structure is None:
        steps = np.indices([3] * len(checked_axes(axes, form.ndim))) - 1
        structure = np.asarray(abs(steps).sum(0) <= 1)
    window = shaped(form, axes, "structure", structure, "constant", bool(border_value), origin)
    found = [] if form.dtype == BOOL else [filters.cellwise(lambda x: x != 0, BOOL, form.ndim)]
    for function in functions:
        own, taps = (
            (window.mirrored(), np.flip(structure)) if function is max_pool else (window, structure)
        )
        if taps.any():
            step = picked(function, Form(form.ndim, BOOL), own, taps != 0)
        else:
            step = filters.filled(function is min_pool, BOOL, form.ndim)
        step = _within_mask(step) if masked else step
        whole = filters.repeated(step, iterations)
        # From a cell to those whose windows have it.
        steps = [side.before for side in own.sides] - np.argwhere(np.reshape(taps, own.shape))
        if iterations < 1 and form.ndim and not steps.any(1).all():
            whole = _flooding(whole, step, steps, function is max_pool)
        found.append(whole)
    return functools.reduce(Filter.then, found)


def _flooding(whole: Filter, step: Filter, steps: Any, spreading: bool) -> Filter:
    """A window that has its own cell changes that only once, so one flood does all later steps."""

    def run(x: Any, *mask: Any) -> Any:
        if not all(type(array) is np.ndarray for array in (x, *mask)):
            return whole.run(x, *mask)
        from poolwright.ops.flood import flooded

        first = step.run(x, *mask)
        free = functools.reduce(np.logical_and, mask, first != spreading)
        first ^= flooded(np.logical_xor(first, x), free, steps)
        return first

    return replace(whole, run=run)


def _within_mask(step: Filter) -> Filter:
    def run(x: Any, mask: Any) -> Any:
        changes = step.run(x)
        changes ^= x
        changes &= mask
        changes ^= x
        return changes

    return Filter(run, BOOL, step.reach)
