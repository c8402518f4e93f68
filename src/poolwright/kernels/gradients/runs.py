"""The gradient of a run of cells along the innermost axis, on any device."""

from collections.abc import Iterator, Sequence

from poolwright.codegen.types import U32, U64
from poolwright.codegen.values import Int, Operand, Pointer, Value
from poolwright.kernels.access import Place
from poolwright.kernels.axes import Axis
from poolwright.kernels.gradients.cover import Reach, each
from poolwright.kernels.gradients.shares import Shares, Sum


class Line:
    """The cells that have these coordinates on the `outer` axes."""

    def __init__(self, shares: Shares, outer: Sequence[Reach], cells: Sequence[Int]) -> None:
        self.shares = shares
        self._axes = [reach.axis for reach in outer]
        self._holders = [reach.holding(cell) for reach, cell in zip(outer, cells, strict=True)]
        self._place = Place()
        for axis, cell in zip(self._axes, cells, strict=True):
            self._place = self._place.along(axis, cell)

    def windows(self) -> Iterator[tuple[Int, Int]]:
        """Loops over the lines of windows that hold it, giving each one's offset and divisor."""
        for windows in each(self.shares.k, self._holders):
            offset: Int = 0
            divisor: Int = 1
            for axis, window in zip(self._axes, windows, strict=True):
                offset += window * axis.result
                divisor *= self.shares.divisor(axis, window)
            yield offset, divisor

    def sums(
        self, axis: Axis, start: Int, pieces: Sequence[range], channels: int = 1
    ) -> Iterator[list[Sum]]:
        """Gives a sum for each piece, and then stores them. Pieces count from step `start` of an
        axis that has `channels` cells to a step."""
        at, sums = self._place.along(axis, start), []
        for piece in pieces:
            steps, skip = divmod(piece.start, channels)
            first = at.along(axis, steps)
            sums.append(self.shares.start(first, len(piece), axis.weight, channels, skip))
        yield sums
        for done in sums:
            self.shares.finish(done)


def carried(line: Line, inner: Reach, start: Int, pieces: Sequence[range]) -> None:
    """Along a carried axis, a vector of cells takes its shares from a vector of windows."""
    shares = line.shares
    for sums in line.sums(inner.axis, start, pieces):
        for offset, divisor in line.windows():
            scale = shares.scale(divisor)
            for to, piece in zip(sums, pieces, strict=True):

                def read(array: Pointer, at: Int = offset + start, piece: range = piece) -> Value:
                    return shares.load(array + at + piece.start, len(piece))

                shares.add(to, read, scale)


def swept(line: Line, inner: Reach, start: Int, pieces: Sequence[range]) -> None:
    """Along a pooled axis, each window that meets the run gives to all the lanes that it holds."""
    shares, axis = line.shares, inner.axis
    cells = range(pieces[0].start, pieces[-1].stop)
    if len(cells) == 1:
        holders = inner.holding(start + cells.start)
    else:
        holders = inner.touching(start + cells.start, len(cells))
    # An index only ever names a cell of its own window.
    masked = len(cells) > 1 and not inner.single and shares.reduction.index is None
    for sums in line.sums(axis, start, pieces):
        for offset, divisor in line.windows():
            for (window,) in each(shares.k, [holders]):
                scale: Operand = shares.scale(divisor * shares.divisor(axis, window))

                def read(array: Pointer, at: Int = offset + window * axis.result) -> Value:
                    return shares.load(array + at, 1)

                for to, piece in zip(sums, pieces, strict=True):
                    held = _held(shares, axis, window, start, piece) if masked else None
                    shares.add(to, read, scale, held)


def _held(shares: Shares, axis: Axis, window: Int, start: Int, piece: range) -> Value:
    """Which cells of a piece are taps of the window."""
    k = shares.k
    type = U32 if axis.most * axis.dilation < 2**31 else U64
    span = axis.cells(window)[1] if axis.adaptive else (axis.kernel - 1) * axis.dilation + 1
    # A cell before the window wraps round to a large distance.
    distance = k.constant(piece, type) + k.value(start - axis.start(window), type)
    inside = distance < k.value(span, type)
    return inside & (distance % axis.dilation).equals(0) if axis.dilation > 1 else inside
