"""From window arguments to one `AxisWindow` per axis of the input."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from poolwright.core.arguments import (
    as_integer,
    as_sequence,
    choice,
    flag,
    is_default,
    refusal,
)
from poolwright.core.errors import ValidationError
from poolwright.core.layout import POOLED, mend, pooled_axes
from poolwright.core.limits import MAX_ADAPTIVE_PRODUCT, MAX_EXTENT, MAX_TAPS
from poolwright.core.window import AxisWindow, Shares

_PADDING_NAMES = ("valid", "same", "same_lower")
PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def resolve_windows(
    shape: Sequence[int],
    layout: str | None,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    pad_mode: Any = None,
    *,
    default_stride: int | None = None,
    order: Sequence[int] | None = None,
) -> tuple[AxisWindow, ...]:
    """The windows along every axis of `shape`, whose `layout` is checked already.

    >>> [w.count for w in resolve_windows((8, 5, 5), "CHW", 2, padding=1, ceil_mode=True)]
    [8, 3, 3]

    `stride=None` means the kernel's size. An operator whose stride is 1 unless given passes
    `default_stride=1`, so that this value needs no layout. `order` lists the pooled axes as the
    arguments do.
    """
    axes = _PooledAxes(shape, layout, order, as_sequence(kernel) is not None)
    ceil_mode = _checked_ceil_mode(ceil_mode)
    if isinstance(padding, str):
        named = padding.lower()
        padding = choice("padding", named if named in _PADDING_NAMES else padding, _PADDING_NAMES)
        padding = 0 if padding == "valid" else padding
    modes = [None] * len(axes.sizes) if pad_mode is None else axes.entries("pad_mode", pad_mode)
    modes = [mode if mode is None else choice("pad_mode", mode, PAD_MODES) for mode in modes]
    if isinstance(kernel, str) and kernel == "global":
        _refuse_if_global("stride", stride, default_stride)
        _refuse_if_global("padding", padding, 0)
        _refuse_if_global("dilation", dilation, 1)
        axes.require_layout("kernel", kernel)
        return axes.among_carried([AxisWindow(size, 1, size, size) for size in axes.sizes])

    kernels = axes.integers("kernel", kernel)
    if math.prod(kernels) > MAX_TAPS:
        raise refusal("kernel", kernel, f"a window has at most {MAX_TAPS} taps; use a smaller one")
    strides = kernels if stride is None else axes.integers("stride", stride, default_stride)
    dilations = axes.integers("dilation", dilation, 1)
    pads: Sequence[str | tuple[int, int]] = (
        [padding] * len(kernels) if isinstance(padding, str) else axes.pads(padding)
    )
    place = functools.partial(_place, ceil_mode=ceil_mode)
    pooled = map(place, axes.positions, axes.sizes, kernels, strides, dilations, pads, modes)
    return axes.among_carried(list(pooled))


def resolve_adaptive(
    shape: Sequence[int],
    layout: str | None,
    size: Any,
    order: Sequence[int] | None = None,
    by_area: bool = False,
) -> tuple[AxisWindow, ...]:
    """The windows that bring the pooled axes of `shape` to `size`; None keeps an axis."""
    axes = _PooledAxes(shape, layout, order)
    windows = []
    for length, entry in zip(axes.sizes, axes.entries("size", size), strict=True):
        if isinstance(entry, AxisWindow):  # some of a longer axis's, as a chunk has
            windows.append(entry)
            continue
        count = length if entry is None else _extent("size", size, entry, 1, length)
        if length % count == 0:
            windows.append(AxisWindow(length, count, length // count, length // count))
        elif length * count <= MAX_ADAPTIVE_PRODUCT:
            common = math.gcd(length, count) if by_area else 0
            shares = Shares(count // common, length // common) if by_area else None
            windows.append(AxisWindow(length, count, adaptive=True, shares=shares))
        else:
            rule = f"times the axis's length it must stay under {MAX_ADAPTIVE_PRODUCT}"
            raise refusal("size", size, f"{rule}; use a size that divides {length}")
    return axes.among_carried(windows)


class _PooledAxes:
    """Spreads arguments over the pooled axes of one input."""

    def __init__(
        self,
        shape: Sequence[int],
        layout: str | None,
        order: Sequence[int] | None,
        spelt_out: bool = False,
    ) -> None:
        self.shape, self.layout, self.spelt_out = shape, layout, spelt_out
        self.positions = order or pooled_axes(layout, len(shape))
        self.sizes = [shape[axis] for axis in self.positions]
        if not shape:
            raise refusal("x.shape", shape, "a scalar has no axis to pool; pass an array")
        if not self.positions:
            rule = f"some axis must be pooled, with a letter from {POOLED}"
            raise refusal("layout", layout, f"{rule}; {mend(len(shape))}")
        if 0 in self.sizes:
            axis = self.positions[self.sizes.index(0)]
            rule = f"pooled axis {axis} is empty; only an axis that the layout carries may be"
            raise refusal("x.shape", shape, rule)

    def require_layout(self, name: str, value: object) -> None:
        rank = len(self.shape)
        if self.layout is None and rank >= 3 and not self.spelt_out:
            rule = f"without a layout it is unclear which of the {rank} axes to pool"
            raise refusal(name, value, f"{rule}; {mend(rank)}, axes=, or one entry for each axis")

    def entries(self, name: str, value: object, default: int | None = None) -> Sequence[Any]:
        entries = None if type(value) is int else as_sequence(value)
        if entries is None:
            if self.layout is None and not is_default(value, default):
                self.require_layout(name, value)
            return [value] * len(self.sizes)
        if len(entries) != len(self.sizes):
            rule = f"it needs one entry for each of the {len(self.sizes)} pooled axes"
            advice = f"; or {mend(len(self.shape))}" if self.layout is None else ""
            raise refusal(name, value, f"{rule}, not {len(entries)}{advice}")
        return entries

    def integers(self, name: str, value: object, default: int | None = None) -> list[int]:
        each = zip(self.entries(name, value, default), self.sizes, strict=True)
        return [_extent(name, value, entry, 1, size) for entry, size in each]

    def pads(self, padding: object) -> list[tuple[int, int]]:
        pads = []
        for entry, size in zip(self.entries("padding", padding, 0), self.sizes, strict=True):
            pair = (entry, entry) if type(entry) is int else as_sequence(entry) or (entry, entry)
            if len(pair) != 2:
                rule = "each entry must be an integer or a (before, after) pair"
                raise refusal("padding", padding, rule)
            before = _extent("padding", padding, pair[0], 0, size)
            pads.append((before, _extent("padding", padding, pair[1], 0, size)))
        return pads

    def among_carried(self, pooled: list[AxisWindow]) -> tuple[AxisWindow, ...]:
        found = dict(zip(self.positions, pooled, strict=True))
        return tuple([found.get(axis) or AxisWindow(n, n) for axis, n in enumerate(self.shape)])


def _extent(name: str, argument: object, entry: object, least: int, size: int) -> int:
    number = as_integer(entry)
    if number is None or number < least or (number > MAX_EXTENT and number > size):
        rule = (
            f"it must be an integer from {least} to {max(size, MAX_EXTENT)}, or one for each axis"
        )
        raise refusal(name, argument, rule)
    return number


def _refuse_if_global(name: str, value: object, default: int | None) -> None:
    if not is_default(value, default):
        raise refusal(name, value, f"kernel='global' is one window over all cells; drop {name}")


def _checked_ceil_mode(value: object) -> bool | str:
    if isinstance(value, str) and value == "keep":
        return value
    try:
        return flag("ceil_mode", value)
    except ValidationError:
        raise refusal("ceil_mode", value, "it must be False, True or 'keep'") from None


def _place(
    axis: int,
    size: int,
    kernel: int,
    stride: int,
    dilation: int,
    padding: str | tuple[int, int],
    mode: str | None,
    ceil_mode: bool | str,
) -> AxisWindow:
    span = dilation * (kernel - 1) + 1
    if span > MAX_EXTENT and span > size:
        rule = f"kernel {kernel} would span {span} cells, and the limit is {MAX_EXTENT}"
        raise refusal("dilation", dilation, f"{rule}; use a smaller kernel or dilation")
    if isinstance(padding, str):
        count = -(-size // stride)
        total = max(0, (count - 1) * stride + span - size)
        before = total // 2 if padding == "same" else total - total // 2
        after = total - before
    else:
        before, after = padding
        room = size + before + after - span
        slack = stride - 1 if ceil_mode else 0
        if ceil_mode is True:
            # A last window that starts past the last cell is dropped. No test here involves the
            # size, so one that PyTorch keeps symbolic stays so.
            slack = max(min(slack, span - (0 if mode else after) - 1), -1)
        count = (room + slack) // stride + 1
    if count < 1:
        raise refusal(
            "kernel",
            kernel,
            f"a window spans {span} cells, but axis {axis} has {size} and {before + after} of "
            "padding, so none fits; use a smaller kernel or dilation, or more padding",
        )
    placing = stride, dilation if kernel > 1 else 1, before, after
    return AxisWindow(
        size, count, kernel, *placing, mode=mode if mode and (before or after) else None
    )
