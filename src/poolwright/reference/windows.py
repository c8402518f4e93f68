"""Which cells each window holds."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.reference.numbers import Array


def letters(layout: str | None, rank: int) -> str:
    """One capital per axis. Without a layout every axis is pooled."""
    return "X" * rank if layout is None else layout.upper()


def pooled_axes(layout: str | None, rank: int) -> list[int]:
    return [axis for axis, letter in enumerate(letters(layout, rank)) if letter in "DHWZYX"]


def per_axis(argument: Any, axes: int) -> list[Any]:
    return list(argument) if isinstance(argument, list | tuple | np.ndarray) else [argument] * axes


@dataclass(frozen=True)
class Windows:
    """Tables shaped (*result, taps), with the taps of a window in row-major order."""

    position: Array  # flat position of the tap in the input; meaningless unless it is real
    real: Array  # the tap is a cell of the input
    padding: Array  # the tap is in declared padding, and not past it
    constant: Any = False  # the tap holds `pad_value`, and its position is the nearest cell's
    weights: Any = None  # of the taps
    whole: bool = False  # those were given as integers
    unit: int | None = None  # if those are overlaps, which are integers, that of a whole cell

    def gather(self, x: Array) -> Array:
        return x.reshape(-1)[self.position]


def sliding_windows(
    shape: tuple[int, ...],
    kernel: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool | str = False,
    layout: str | None = None,
    axes: Any = None,
    pad_mode: Any = None,
    footprint: Any = None,
    weights: Any = None,
) -> Windows:
    axes = listed_axes(axes, layout, len(shape))
    if isinstance(weights, tuple) and len(weights) == len(axes) and np.ndim(weights[0]) == 1:
        weights = functools.reduce(np.multiply.outer, map(np.asarray, weights))
    stencil = footprint if weights is None else weights
    kernel = kernel if stencil is None else np.shape(stencil)
    if isinstance(kernel, str):  # "global"
        kernel = [shape[axis] for axis in axes]
    arguments = kernel, kernel if stride is None else stride, dilation, padding, pad_mode
    tables = {
        axis: _slide(shape[axis], int(k), int(s), int(d), pads, mode, ceil_mode)
        for axis, k, s, d, pads, mode in zip(
            axes, *(per_axis(argument, len(axes)) for argument in arguments), strict=True
        )
    }
    windows = _combine(shape, tables)
    if stencil is None:
        return windows
    taps = np.asarray(stencil, float).transpose(np.argsort(axes)).ravel()
    real, padded = windows.real & (taps != 0), windows.padding & (taps != 0)
    return replace(
        windows,
        real=real,
        padding=padded,
        weights=None if weights is None else taps,
        whole=np.asarray(stencil).dtype.kind in "biu",
    )


def listed_axes(axes: Any, layout: str | None, rank: int) -> list[int]:
    return (
        pooled_axes(layout, rank) if axes is None else [int(axis) % rank for axis in np.ravel(axes)]
    )


def adaptive_windows(
    shape: tuple[int, ...], size: Any, layout: str | None, axes: Any = None, by_area: bool = False
) -> Windows:
    axes = listed_axes(axes, layout, len(shape))
    tables, overlaps, unit = {}, np.array(1), 1
    for axis, count in zip(axes, per_axis(size, len(axes)), strict=True):
        length = shape[axis]
        count = length if count is None else count
        i = np.arange(count)[:, None]
        start, stop = i * length // count, -(-(i + 1) * length // count)
        cell = start + np.arange((stop - start).max())
        tables[axis] = cell, cell < stop, cell < 0
        ends = np.minimum((cell + 1) * count, (i + 1) * length)
        overlap = (ends - np.maximum(cell * count, i * length)).clip(0)
        others = [a for a in range(2 * len(shape)) if a % len(shape) != axis]
        overlaps, unit = overlaps * np.expand_dims(overlap, others), unit * count
    windows = _combine(shape, tables)
    if not by_area:
        return windows
    weights = overlaps.reshape(*overlaps.shape[: len(shape)], -1) if tables else overlaps
    return replace(windows, weights=weights, unit=unit)


def _slide(
    length: int,
    kernel: int,
    stride: int,
    dilation: int,
    padding: Any,
    mode: str | None,
    ceil_mode: bool | str,
) -> tuple[Array, Array, Array]:
    """The cell under each (window, tap) of one axis, whether the padded axis reaches it, and
    whether it is a constant."""
    span = dilation * (kernel - 1) + 1
    if not isinstance(padding, str):
        before, after = (int(pad) for pad in per_axis(padding, 2))
    elif padding.lower() == "valid":
        before = after = 0
    else:
        total = max(0, (-(-length // stride) - 1) * stride + span - length)
        before = total // 2 if padding.lower() == "same" else total - total // 2
        after, ceil_mode = total - before, False

    room = length + before + after - span
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    if (
        ceil_mode
        and ceil_mode != "keep"
        and (count - 1) * stride >= length + before + (after if mode else 0)
    ):
        count -= 1
    if count < 1 or length < 1:
        raise ValidationError(f"no window of span {span} fits an axis of {length} cells")
    cell = np.arange(count)[:, None] * stride - before + np.arange(kernel) * dilation
    within = cell < length + after
    if mode is None:
        return cell, within, np.zeros_like(within)
    padded = np.pad(np.arange(length), (before, after), "edge" if mode == "constant" else mode)  # type: ignore[call-overload]
    constant = ((cell < 0) | (cell >= length)) & (mode == "constant")
    return np.where(within, padded.take(cell + before, mode="clip"), length), within, constant


def _combine(shape: tuple[int, ...], tables: dict[int, tuple[Array, Array, Array]]) -> Windows:
    """The outer product of the axes' tables. A carried axis has one tap per window."""
    rank = len(shape)
    position, real, reached, constant = np.array(0), np.array(True), np.array(True), np.array(False)
    for axis, length in enumerate(shape):
        own = np.arange(length)[:, None]
        cell, within, is_constant = tables.get(axis, (own, own >= 0, own < 0))
        spread = [1] * (2 * rank)
        spread[axis], spread[rank + axis] = cell.shape
        cell = cell.reshape(spread)
        position = position * length + cell.clip(0, length - 1)
        real = real & (cell >= 0) & (cell < length)
        reached = reached & within.reshape(spread)
        constant = constant | is_constant.reshape(spread)
    flat = (*position.shape[:rank], math.prod(position.shape[rank:]))
    real, reached = real.reshape(flat), reached.reshape(flat)
    return Windows(position.reshape(flat), real & reached, ~real & reached, constant.reshape(flat))
