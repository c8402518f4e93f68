"""The gradient along a pooled innermost axis, where it is known which window holds which lane.

A long row is a head, a stretch that repeats, and a tail. The kernel is built for a model row that
has the stretch once, so rows of many lengths share it. A few channels may lie within each
cell of the row; a vector then holds those of several cells.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from poolwright.codegen.lanes import ceil_power, cover, gather
from poolwright.codegen.types import BOOL
from poolwright.codegen.values import Int, Operand, Pointer, Value
from poolwright.kernels.axes import Axis, Strided
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.gradients.cover import Holders, Reach
from poolwright.kernels.gradients.runs import Line

_VECTORS = 8  # sums that are kept in registers at once
_MOST_TERMS = 96  # vectors times the windows of each, in the code


@dataclass(frozen=True)
class Row:
    """The `period` cells that follow the `head` of the `model` come `repeats` times."""

    model: Reach
    channels: int
    head: int = 0
    period: int = 0
    repeats: Int = 1

    @classmethod
    def of(cls, strided: Strided, lanes: int, channels: int) -> "Row":
        w, whole_vectors = strided.window, lanes // math.gcd(lanes, channels)
        head = -(-w.span // whole_vectors) * whole_vectors
        period = math.lcm(w.stride, whole_vectors)
        period *= max(1, 4 * lanes // (period * channels))
        tail = w.span + max(0, -w.overhang)
        repeats = (w.size - head - tail) // period
        if w.adaptive or repeats < 2:
            return cls(Reach.of(strided, size=True, strides=True), channels)
        dropped = (repeats - 1) * period
        model = replace(w, size=w.size - dropped, count=w.count - dropped // w.stride)
        reach = Reach.of(strided._replace(window=model), size=True, strides=True)
        return cls(reach, channels, head, period, Dynamic(repeats))


def misfit(strided: Strided, lanes: int, channels: int = 1) -> str | None:
    if strided.whole:
        return "one window holds the whole row"
    w = strided.window
    layers = -(-w.count // w.size) + 1 if w.adaptive else -(-w.kernel // w.stride) * w.dilation
    vectors = -(-cast(int, Row.of(strided, lanes, channels).model.axis.size) * channels // lanes)
    return "the code would be too long" if vectors * layers > _MOST_TERMS else None


def emit(line: Line, row: Row, lanes: int) -> None:
    if row.period:
        _stretch(line, row, range(row.head), 0, lanes)
        with line.shares.k.loop(0, row.repeats) as turn:
            _stretch(line, row, range(row.head, row.head + row.period), turn, lanes)
    tail = range(row.head + row.period, cast(int, row.model.axis.size))
    _stretch(line, row, tail, row.repeats - 1, lanes)


def _stretch(line: Line, row: Row, cells: range, turns: Int, lanes: int) -> None:
    """These cells of the model row, which lie `turns` periods further on in the real one."""
    shares, axis, period, channels = line.shares, row.model.axis, row.period, row.channels
    elements = range(cells.start * channels, cells.stop * channels)
    pieces = [elements[piece.start : piece.stop] for piece in cover(len(elements), lanes)]
    for first in range(0, len(pieces), _VECTORS):
        block = pieces[first : first + _VECTORS]
        for sums in line.sums(axis, turns * period, block, channels):
            for offset, divisor in line.windows():
                at = offset + turns * (period // axis.stride * axis.result)
                scale = shares.scale(divisor)
                for to, piece in zip(sums, block, strict=True):
                    own = [element % channels for element in piece]
                    for layer in _layers(row.model, [element // channels for element in piece]):
                        held = [window is not None for window in layer]
                        shares.add(
                            to,
                            functools.partial(_read, axis, at, layer, own),
                            _scales(line, axis, layer, scale),
                            None if all(held) else shares.k.constant(held, BOOL),
                        )


def _layers(model: Reach, cells: Sequence[int]) -> list[list[int | None]]:
    """The windows that hold the cells, as vectors that have one or none in each lane."""
    axis, windows = model.axis, model.windows
    if windows is None or windows.tiled:
        found = [model.holding(cell) for cell in cells]
    else:
        # Windows that do not exist keep their places, so that the others stay side by side.
        back = windows.cover_steps[0]
        found = [Holders(window, count, -back) for window, _, count in map(windows.phase, cells)]
    numbers = cast(list[tuple[int, int, int]], found)
    lanes = [range(first, first + count * step, step) for first, count, step in numbers]
    real = range(cast(int, axis.count))
    layers = [
        [lane[n] if n < len(lane) and lane[n] in real else None for lane in lanes]
        for n in range(max(map(len, lanes)))
    ]
    return [layer for layer in layers if layer.count(None) < len(layer)]


def _read(
    axis: Axis, offset: Int, layer: Sequence[int | None], channels: Sequence[int], array: Pointer
) -> Value:
    step = cast(int, axis.result)
    places = [w if w is None else w * step + c for w, c in zip(layer, channels, strict=True)]
    known = [place for place in places if place is not None]
    low, length = min(known), (cast(int, axis.count) - 1) * step + max(channels) + 1
    width = ceil_power(max(known) - low + 1)
    if width > min(length, 2 * len(layer) if step > 1 else len(layer)):
        return gather(array + offset, [low if place is None else place for place in places])
    low = min(low, length - width)
    return (array + offset + low).load(width).shuffle([place and place - low for place in places])


def _scales(line: Line, axis: Axis, layer: Sequence[int | None], outer: Operand) -> Operand:
    shares = line.shares
    own = {w: 1 / cast(int, shares.divisor(axis, w)) for w in layer if w is not None}
    if len(set(own.values())) == 1:
        return outer * max(own.values())
    return shares.k.constant([0 if w is None else own[w] for w in layer], shares.type) * outer
