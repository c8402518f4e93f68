"""How an image and its patch matrix correspond."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Protocol

from poolwright.core.arguments import choice, integer, refusal
from poolwright.core.keywords import Window
from poolwright.core.layout import pooled_axes
from poolwright.core.limits import MAX_EXTENT
from poolwright.core.signatures import declared
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels.windows.axis import Axis
from poolwright.ops.placing import placed


class WindowKeywords(Protocol):
    """As the user gave them."""

    stride: Any
    padding: Any
    dilation: Any


@dataclass(frozen=True)
class Patches:
    """`windows` has an entry for each axis of the image, and the other tuples name such axes.

    Along the channels, a window is a group and its taps are the channels of that group.
    """

    windows: tuple[AxisWindow, ...]
    batch: tuple[int, ...]
    channel: tuple[int, ...]  # one axis, or none
    pooled: tuple[int, ...]
    columns: bool
    bias: bool = False
    footprint: bytes = b""  # a flag for each tap of the pooled axes, unless all are entries

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        layout: str | None,
        kernel: Any,
        given: WindowKeywords,
        ceil_mode: Any = False,
        patches: Any = None,
    ) -> "Patches":
        """`given` may also have `axes`, `pad_mode` and `footprint`."""
        if given.stride is None:
            raise refusal("stride", None, "it must be an integer, or one for each axis")
        window = {name: getattr(given, name, None) for name in declared(Window)}
        window |= {"kernel": kernel, "ceil_mode": ceil_mode}
        windows, layout, taps = placed(SimpleNamespace(**window), shape, layout, default_stride=1)
        pooled = pooled_axes(layout, len(shape))
        channel = tuple(axis for axis, letter in enumerate(layout or "") if letter == "C")
        batch = tuple(axis for axis in range(len(shape)) if axis not in pooled + channel)
        plain = cls(
            windows, batch, channel, pooled, False, footprint=taps[0].tobytes() if taps else b""
        ).grouped(1)
        if patches is None:
            return replace(plain, columns=plain.channels_first)
        return replace(plain, columns=choice("patches", patches, ("rows", "columns")) == "columns")

    def grouped(self, groups: Any, channel_pad: Any = 0) -> "Patches":
        groups = integer("groups", groups, 1, MAX_EXTENT)
        pad = integer("channel_pad", channel_pad, 0, MAX_EXTENT)
        if not self.channel:
            for name, value, default in (("groups", groups, 1), ("channel_pad", pad, 0)):
                if value != default:
                    raise refusal(name, value, "it needs channels; pass a layout that has a C")
            return self
        if pad and self.channels_first:
            rule = "only channels that follow the pooled axes can be padded, as in 'NHWC'"
            raise refusal("channel_pad", pad, rule)
        (axis,) = self.channel
        size = self.windows[axis].size
        each, rest = divmod(size + pad, groups)
        if rest:
            raise refusal("groups", groups, f"it must divide the {size + pad} channels")
        window = AxisWindow(size, groups, each, max(each, 1), after=pad)
        return replace(self, windows=(*self.windows[:axis], window, *self.windows[axis + 1 :]))

    @property
    def channels_first(self) -> bool:
        return bool(self.channel) and self.channel[0] < self.pooled[0]

    @property
    def tap_axes(self) -> tuple[int, ...]:
        """The axes that a patch counts through, outermost first."""
        return self.channel + self.pooled if self.channels_first else self.pooled + self.channel

    @property
    def leading(self) -> tuple[int, ...]:
        """The axes that come before the matrices in the result: the batch, and any groups."""
        return self.batch + tuple(axis for axis in self.channel if self.windows[axis].count > 1)

    def counts(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple([self.windows[axis].count for axis in axes])

    def kernels(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple([self.windows[axis].kernel for axis in axes])

    @property
    def patch_length(self) -> int:
        return math.prod(self.kernels(self.channel)) * self.taps

    @property
    def taps(self) -> int:
        """How many entries a patch has for each channel."""
        return self.footprint.count(1) or math.prod(self.kernels(self.pooled))

    def entry_step(self, within: int) -> int:
        """From one of those to the next."""
        return within if self.channels_first else within * math.prod(self.kernels(self.channel))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the patch matrix."""
        matrix = math.prod(self.counts(self.pooled)), self.patch_length + self.bias
        return (*self.counts(self.leading), *(matrix[::-1] if self.columns else matrix))

    def steps(self, matrix: Sequence[int]) -> tuple[dict[int, int], int]:
        """From the matrix's strides: those between the windows of each axis, and within a patch."""
        *leading, between, within = matrix
        if self.columns:
            between, within = within, between
        pooled = dense_strides(self.counts(self.pooled), between)
        return dict(zip(self.leading + self.pooled, (*leading, *pooled), strict=True)), within

    def axes(
        self, image: Sequence[int], between: dict[int, int], within: int
    ) -> tuple[Axis[int], ...]:
        """For a kernel, given the image's strides and the matrix's `steps`, all in elements."""
        strides = dense_strides(self.kernels(self.pooled))
        flat = dict(zip(self.pooled, strides, strict=True))
        taps = dict.fromkeys(self.channel, within * (self.taps if self.channels_first else 1))
        if not self.footprint:
            taps, flat = taps | {a: step * self.entry_step(within) for a, step in flat.items()}, {}
        each = enumerate(zip(self.windows, image, strict=True))
        return tuple(
            [
                Axis.of(
                    w,
                    source=step,
                    result=between.get(i, 0),
                    tap=taps.get(i, 0),
                    weight=flat.get(i, 0),
                )
                for i, (w, step) in each
            ]
        )

    def cropped(
        self, windows: dict[int, range], taps: dict[int, range]
    ) -> tuple["Patches", tuple[slice, ...]]:
        """Only these windows and taps of the axes that are named, and the cells that they read."""
        cropped, cells = [], []
        for axis, w in enumerate(self.windows):
            some, these = windows.get(axis, range(w.count)), taps.get(axis, range(w.kernel))
            first = some[0] * w.stride + these[0] * w.dilation - w.before
            stop = some[-1] * w.stride + these[-1] * w.dilation - w.before + 1
            if w.mode and (first < 0 or stop > w.size) and first < w.size + w.after:
                # The border may repeat any cell. Windows that start late have negative padding.
                cropped.append(replace(w, count=len(some), kernel=len(these), before=-first))
                cells.append(slice(None))
                continue
            low, high = max(first, 0), min(stop, w.size)
            before = low - first
            if low >= high:  # all padding, so any one cell will do if it lies past the last tap
                low, high, before = 0, 1, stop - first
            cropped.append(
                AxisWindow(high - low, len(some), len(these), w.stride, w.dilation, before)
            )
            cells.append(slice(low, high))
        return replace(self, windows=tuple(cropped)), tuple(cells)
