"""Weighted sums and means."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.core.arguments import integer, refusal
from poolwright.core.dtypes import DType, cast_scalar, integer_range, is_float
from poolwright.core.limits import MAX_STENCIL_TAPS
from poolwright.functional.pooling import avg_pool, sum_pool
from poolwright.ndimage import filters
from poolwright.ndimage.calls import body, drop_in
from poolwright.ndimage.filters import Filter
from poolwright.ndimage.windows import (
    Form,
    Side,
    Window,
    at_least_one,
    box,
    checked_axes,
    per_axis,
    shaped,
)

_DOUBLE = np.dtype("float64")
_WIDER: list[DType] = [np.dtype(name) for name in ("int16", "int32", "int64")]


@drop_in
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The sum of each window's cells times `weights`, which are conjugated if complex."""
    window = shaped(input, axes, "weights", weights, mode, cval, origin)
    return _correlation(input, window, weights.conj(), output)


@drop_in
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """As `correlate`, with the window and its `weights` reversed along every axis."""
    window = shaped(input, axes, "weights", weights, mode, cval, origin)
    return _correlation(input, window.mirrored(), np.flip(weights), output)


@drop_in
def correlate1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """`correlate` along one axis."""
    return body(correlate)(input, weights, output, mode, cval, origin, axes=axis)


@drop_in
def convolve1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """`convolve` along one axis."""
    return body(convolve)(input, weights, output, mode, cval, origin, axes=axis)


@drop_in
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The mean of each window.

    >>> uniform_filter([0.0, 3.0, 0.0, 6.0], 3)
    array([1., 1., 3., 4.])
    """
    window = box(input, checked_axes(axes, input.ndim), size, mode, cval, origin)
    return _by_parts(input, window, output, functools.partial(_linear, avg_pool, (1, 0)))


@drop_in
def uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """`uniform_filter` along one axis."""
    return body(uniform_filter)(input, at_least_one(size), output, mode, cval, origin, axes=axis)


@drop_in
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    """A Gaussian blur, or its derivative of some `order`.

    It reaches `radius` cells each way, or else `truncate` times `sigma`.
    """
    listed = checked_axes(axes, input.ndim)
    named = {"sigma": sigma, "order": order, "radius": radius}
    each = zip(*(per_axis(name, value, len(listed)) for name, value in named.items()), strict=True)
    taps = [_gaussian(truncate, *arguments) for arguments in each]
    window = box(input, listed, [len(own) for own in taps], mode, cval, 0)
    factors = dict(zip(listed, taps, strict=True))
    return _by_parts(input, window, output, functools.partial(_separable, factors))


@drop_in
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
) -> Any:
    """`gaussian_filter` along one axis."""
    return body(gaussian_filter)(
        input, sigma, order, output, mode, cval, truncate, radius=radius, axes=axis
    )


def _gaussian(truncate: float, sigma: Any, order: Any, radius: Any) -> NDArray[Any]:
    if not math.isfinite(sigma := float(sigma)):
        raise refusal("sigma", sigma, "it must be finite")
    if sigma <= 1e-15:
        return np.ones(1)
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    radius, order = (
        integer("radius", radius, 0, MAX_STENCIL_TAPS // 2),
        integer("order", order, 0, 100),
    )
    distances = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * distances**2)
    # Each derivative of the bell is the bell times a Hermite polynomial.
    hermite = np.polynomial.hermite_e.hermeval(distances, [0] * order + [sigma**-order])
    return np.asarray(bell / bell.sum() * hermite)


Real = Callable[[Form, Window, DType], Filter]  # makes a filter with results of that type


def _by_parts(form: Form, window: Window, output: DType | None, make: Real) -> Filter:
    """Of the real and imaginary parts, if there are such."""
    cval = complex(window.cval)
    if form.dtype.kind != "c":
        if cval.imag:
            raise refusal("cval", window.cval, "it may be complex only if the input is")
        window = replace(window, cval=np.real(window.cval))
        if output is not None and output.kind == "c":
            return make(form, window, np.finfo(output).dtype).giving(output)
        return make(form, window, output or form.dtype)
    result = np.promote_types(output or form.dtype, "complex64")
    part = Form(form.ndim, np.finfo(form.dtype).dtype)
    halves = [
        filters.cellwise(take, part.dtype, form.ndim).then(
            make(part, replace(window, cval=take(cval)), np.finfo(result).dtype)
        )
        for take in map(operator.attrgetter, ("real", "imag"))
    ]
    return filters.joined(halves, _complex, result)


def _complex(real: Any, imaginary: Any) -> Any:
    return real + 1j * imaginary


def _correlation(form: Form, window: Window, weights: NDArray[Any], output: DType | None) -> Filter:
    def of(part: NDArray[Any], output: DType | None) -> Filter:
        taps = window.pooled(part.astype(_DOUBLE))
        return _by_parts(form, window, output, functools.partial(_weighted, [taps]))

    if weights.dtype.kind != "c":
        return of(weights, output)
    result = np.promote_types(output or form.dtype, "complex64")
    half = result if form.dtype.kind == "c" else np.finfo(result).dtype
    return filters.joined([of(weights.real, half), of(weights.imag, half)], _complex, result)


def _separable(
    factors: dict[int, NDArray[Any]], form: Form, window: Window, result: DType
) -> Filter:
    along = [factors.get(axis, np.ones(1)) for axis in window.axes]
    if not all(own.any() for own in factors.values()):
        return filters.filled(False, result, form.ndim)
    is_blur = all(math.isclose(own.sum(), 1) for own in along)
    if is_blur or len(along) < 2 or not (window.reads_cval and window.cval):
        scale = math.prod(own[0] for axis, own in factors.items() if axis not in window.axes)
        return _weighted([own * scale for own in along[:1]] + along[1:], form, window, result)
    # SciPy pads what each axis leaves with `cval`, and a derivative would turn that into 0.
    steps = []
    for number, (axis, own) in enumerate(factors.items(), 1):
        sides = tuple(side if i == axis else Side() for i, side in enumerate(window.sides))
        kept = result if number == len(factors) else _DOUBLE
        steps.append(_weighted([own], form, replace(window, sides=sides), kept))
        form = form._replace(dtype=kept)
    return functools.reduce(Filter.then, steps)


def _weighted(arrays: Sequence[NDArray[Any]], form: Form, window: Window, result: DType) -> Filter:
    """By one array of weights, or one for each pooled axis."""
    if not all(array.any() for array in arrays):
        return filters.filled(False, result, form.ndim)
    if not form.ndim:
        scale = math.prod(array.item() for array in arrays)
        return filters.cellwise(lambda x: filters.cast(x * scale, result), result, 0)
    total, size = (math.prod(float(f(a).sum()) for a in arrays) for f in (np.positive, np.abs))
    gains = (size + total) / 2, (size - total) / 2
    return _linear(
        sum_pool, gains, form, window, result, weights=tuple(arrays) if arrays[1:] else arrays[0]
    )


def _linear(
    function: Any,
    gains: tuple[float, float],
    form: Form,
    window: Window,
    result: DType,
    **keywords: Any,
) -> Filter:
    """`gains` are the sums of the positive weights, and of the sizes of the negative ones."""
    if window.reads_cval and cast_scalar(window.cval, form.dtype) is None and form.dtype != _DOUBLE:
        widened = _linear(function, gains, Form(form.ndim, _DOUBLE), window, result, **keywords)
        return filters.converted(_DOUBLE, form.ndim).then(widened)
    work = result
    if not is_float(result):
        # The kernels saturate and SciPy wraps round, so a result that may not fit is made wider.
        low, high = (-(2**63), 2**63) if is_float(form.dtype) else integer_range(form.dtype)
        least, most = low * gains[0] - high * gains[1], high * gains[0] - low * gains[1]
        for work in [result] * (result.kind != "b") + _WIDER:
            first, last = integer_range(work)
            if first - 0.5 < least and (most < last + 0.5 or work.itemsize == 8):
                break
    return filters.pooled(function, window, work, dtype=work, **keywords).giving(result)
