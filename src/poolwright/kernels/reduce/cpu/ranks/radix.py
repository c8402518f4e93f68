"""Ranks the keys of a patch by a radix sort."""

from collections.abc import Callable

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.idioms import bit_count
from poolwright.codegen.types import I64, U32, U64
from poolwright.codegen.values import Int, Pointer, Value, maximum, minimum, select
from poolwright.kernels import tuning
from poolwright.kernels.windows.operands import Workspace, array_bytes

_DIGITS = 256
_HALF = 0xFFFFFFFF
_ABSENT = 0xFFF0 << 48  # and above: such keys would stretch the range for nothing


def sorter_bytes(length: int) -> int:
    return int(2 * array_bytes(U64, length) + array_bytes(U32, 4 * _DIGITS))


class Sorter:
    """An item has 32 bits of a key above its index. `key(index)` is an unsigned integer.

    Longer keys are sorted by the highest 32 bits in which they differ, and the order is mended by
    insertion. If that takes too long, they are sorted by each half in turn.
    """

    def __init__(
        self, k: CpuKernel, workspace: Workspace, length: Int, key: Callable[[Int], Value]
    ) -> None:
        self.k, self.length, self.key = k, length, key
        self.size = key(0).type.size
        self.items, self.spare = (workspace.array(U64, length) for _ in range(2))
        self.counts = workspace.array(U32, 4 * _DIGITS)
        self.ranks = self.spare.cast(U32)

    def index(self, rank: Int) -> Value:
        return ((self.items + rank).load() & _HALF).to(I64)

    def sort(self, length: Value | None = None) -> None:
        """All the keys that there is room for, or the first few."""
        k, self.length = self.k, self.length if length is None else length
        if self.size <= 4:
            self._by(lambda i: i, lambda key: key)
        else:
            self._long()
        with k.loop(0, self.length) as rank:
            (self.ranks + self.index(rank)).store(k.value(rank, U32))

    def _long(self) -> None:
        k = self.k
        least, most = (k.variable(k.constant(end, U64)) for end in (U64.highest, 0))
        with k.loop(0, self.length) as i:
            key = self.key(i)
            least.set(minimum(least.get(), key))
            most.set(maximum(most.get(), select(key < _ABSENT, key, 0)))
        spread = maximum(most.get(), least.get()) - least.get()
        turn, shift = k.variable(0), maximum(64 - bit_count("ctlz", spread), 32) - 32
        with k.forever():
            first, shifted = (
                turn.get() < 1,
                select(turn.get() < 1, shift, turn.get().to(U64) - 1 << 5),
            )
            ceiling = select(first, k.constant(_HALF, U64), U64.highest)
            self._by(
                lambda i: select(turn.get() < 2, i, self.index(i)),
                lambda key: minimum(key - least.get() >> shifted, ceiling),
            )
            turn.set(turn.get() + 1)
            with k.when(first):
                turn.set(select(self._mended(), 3, 1))
            k.leave_unless(turn.get() < 3)

    def _mended(self) -> Value:
        k, moves = self.k, self.k.variable(self.length * tuning.MENDING_MOVES)
        with k.loop(1, self.length) as i:
            item = (self.items + i).load()
            with k.when(((self.items + (i - 1)).load() ^ item) <= _HALF):
                key, place = self.key((item & _HALF).to(I64)), k.variable(i)
                with k.forever():
                    k.leave_unless(place.get() > 0)
                    k.leave_unless(self.key(self.index(place.get() - 1)) > key)
                    (self.items + place.get()).store((self.items + (place.get() - 1)).load())
                    place.set(place.get() - 1)
                (self.items + place.get()).store(item)
                moves.set(moves.get() - (i - place.get()))
            k.leave_unless(moves.get() >= 0)
        return moves.get() >= 0

    def _by(self, index: Callable[[Int], Int], part: Callable[[Value], Value]) -> None:
        """A stable sort by this `part` of each key, from the order that `index` gives."""
        k, passes = self.k, min(self.size, 4)
        tables = [self.counts + digit * _DIGITS for digit in range(passes)]
        arrays = (self.spare, self.items) if passes % 2 else (self.items, self.spare)

        def counted(item: Value, digit: int) -> Value:
            count: Pointer = tables[digit] + (item >> 32 + 8 * digit & 255).to(I64)
            before = count.load()
            count.store(before + 1)
            return before

        with k.loop(0, passes * _DIGITS, 8) as i:
            (self.counts + i).store(k.constant(0, U32, 8))
        with k.loop(0, self.length) as i:
            item = part(self.key(index(i))).to(U64) << 32 | k.value(index(i), U64)
            (arrays[0] + i).store(item)
            for digit in range(passes):
                counted(item, digit)
        totals = [k.variable(k.constant(0, U32)) for _ in tables]
        with k.loop(0, _DIGITS) as i:
            for table, total in zip(tables, totals, strict=True):
                count = (table + i).load()
                (table + i).store(total.get())
                total.set(total.get() + count)
        for digit in range(passes):
            with k.loop(0, self.length) as i:
                item = (arrays[digit % 2] + i).load()
                (arrays[1 - digit % 2] + counted(item, digit).to(I64)).store(item)
