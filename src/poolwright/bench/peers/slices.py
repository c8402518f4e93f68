"""NumPy at its best: one axis at a time, on whole strided slices."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from poolwright.bench.cases import Array, Case, aligned_empty
from poolwright.bench.measure import Run
from poolwright.bench.peers import transposing


@transposing
def runs(case: Case, threads: int) -> Iterator[Run]:
    if case.op == "im2col":
        yield _strided_copy(case)
    elif case.op in ("max", "min", "sum", "avg", "l2", "nanmean"):
        yield Run(partial(pool, case, case.input(), divisor(case)))


def divisor(case: Case) -> Array:
    """The cells that each window's mean counts, shaped to broadcast against the result."""
    counts = np.ones((1,) * len(case.shape), np.float32)
    for axis, w in zip(case.pooled_axes, case.windows, strict=True):
        cells = np.add.outer(np.arange(w.count) * w.stride, np.arange(w.kernel) * w.dilation)
        margin = w.before if case.count_include_pad else 0
        along = ((cells >= w.before - margin) & (cells < w.before + w.size + margin)).sum(1)
        along = along[:1] if along.min() == along.max() else along
        counts = counts * along.astype(np.float32).reshape(-1, *[1] * (counts.ndim - axis - 1))
    return counts


def pool(case: Case, x: Array, counts: Array) -> Array:
    if case.op in ("max", "min"):
        return _reduce(case, np.maximum if case.op == "max" else np.minimum, x, x.dtype)
    wide = np.promote_types(x.dtype, np.float32)
    if case.op == "sum":
        return _reduce(case, np.add, x, np.dtype(np.int64) if case.is_integer else wide)
    if case.op == "l2":
        result = np.sqrt(_reduce(case, np.add, np.square(x, dtype=wide), wide))
    elif case.op == "nanmean":
        present = x == x
        with np.errstate(invalid="ignore"):
            total = _reduce(case, np.add, np.where(present, x, 0), wide)
            result = total / _reduce(case, np.add, present, wide)
    else:
        result = _reduce(case, np.add, x, wide)
        result /= counts
    rounded: Array = np.rint(result, out=result) if case.is_integer else result
    return rounded.astype(x.dtype, copy=False)


def _reduce(case: Case, combine: np.ufunc, x: Array, dtype: np.dtype[np.generic]) -> Array:
    if case.is_global:
        whole: Array = combine.reduce(x, case.pooled_axes, dtype, keepdims=True)
        return whole
    for axis, w in zip(case.pooled_axes, case.windows, strict=True):
        if w.before or w.overhang > 0:
            x = _pad(x, axis, w.before, max(w.overhang, 0), _identity(combine, x))
        lead = (slice(None),) * axis
        first, *taps = (
            x[(*lead, slice(start, start + (w.count - 1) * w.stride + 1, w.stride))]
            for start in range(0, w.span, w.dilation)
        )
        x = combine(first, taps.pop(0), dtype=dtype) if taps else first.astype(dtype)
        for tap in taps:
            combine(x, tap, out=x, dtype=dtype)
    return x


def _pad(x: Array, axis: int, before: int, after: int, value: float) -> Array:
    """As `numpy.pad`, which spends longer on its arguments than a small case takes."""
    head, tail = (
        np.full((*x.shape[:axis], length, *x.shape[axis + 1 :]), value, x.dtype)
        for length in (before, after)
    )
    return np.concatenate([head, x, tail], axis)


def _identity(combine: np.ufunc, x: Array) -> float:
    if combine is np.add:
        return 0
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min if combine is np.maximum else np.iinfo(x.dtype).max
    if x.dtype.kind == "b":
        return combine is np.minimum
    return -math.inf if combine is np.maximum else math.inf


def _strided_copy(case: Case) -> Run:
    """im2col: fill a prepared padded buffer, then copy a view of its windows into another."""
    x, axes, windows = case.input(), case.pooled_axes, case.windows
    pads = [(case.padding * (axis in axes),) * 2 for axis in range(x.ndim)]
    padded = np.pad(x, pads) if case.padding else x
    interior = padded[tuple(slice(p, p + n) for (p, _), n in zip(pads, x.shape, strict=True))]
    steps = [slice(None)] * x.ndim + [slice(None, None, case.dilation)] * len(axes)
    for axis, window in zip(axes, windows, strict=True):
        steps[axis] = slice(None, None, window.stride)
    view = sliding_window_view(padded, tuple(w.span for w in windows), axes)[tuple(steps)]
    taps, count = range(x.ndim, view.ndim), math.prod(w.count for w in windows)
    if case.channels_last:
        view, shape = view.transpose(0, *axes, *taps, x.ndim - 1), (len(x), count, -1)
    else:
        view, shape = view.transpose(0, 1, *taps, *axes), (len(x), -1, count)
    out = aligned_empty(view.shape, x.dtype)

    def call() -> None:
        if case.padding:
            np.copyto(interior, x)
        np.copyto(out, view)

    return Run(call, lambda _: out.reshape(shape))
