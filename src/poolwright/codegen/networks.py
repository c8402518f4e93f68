"""Comparison networks that sort and merge, cut down to the outputs that are wanted."""

from collections.abc import Callable, Iterator, Sequence

from poolwright.codegen.ptx import PtxPrinter
from poolwright.codegen.types import I32
from poolwright.codegen.values import Value, maximum, minimum

_BLOCK = 12  # wires that stay in registers on any CPU
_TRANSPARENT = 400  # instructions


class Network:
    """Wires are numbers: first the inputs, then the smaller and larger of each comparison."""

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self._pairs: list[tuple[int, int]] = []
        self._blocks: dict[int, range] = {}  # of a pair: those that fit the registers with it

    def sort(self, wires: Sequence[int], keep: range | None = None) -> list[int]:
        if len(wires) == 1:
            return list(wires)
        half = len(wires) // 2
        return self.merge(self.sort(wires[:half]), self.sort(wires[half:]), keep)

    def merge(self, a: Sequence[int], b: Sequence[int], keep: range | None = None) -> list[int]:
        """The ranks to `keep` of two sorted lists."""
        keep = keep or range(len(a) + len(b))
        too_small = [max(0, keep.start - len(other)) for other in (b, a)]
        merged = self._odd_even(a[too_small[0] : keep.stop], b[too_small[1] : keep.stop])
        return merged[keep.start - sum(too_small) : keep.stop - sum(too_small)]

    def _odd_even(self, a: Sequence[int], b: Sequence[int]) -> list[int]:
        """Batcher's merge."""
        if not a or not b:
            return [*a, *b]
        if len(a) == len(b) == 1:
            return self._compare(a[0], b[0])
        first = len(self._pairs)
        even, odd = self._odd_even(a[::2], b[::2]), self._odd_even(a[1::2], b[1::2])
        pairs = [wire for pair in zip(odd, even[1:], strict=False) for wire in self._compare(*pair)]
        if len(a) + len(b) <= _BLOCK:
            block = range(first, len(self._pairs))
            self._blocks |= dict.fromkeys(block, block)
        return [even[0], *pairs, *even[len(odd) + 1 :], *odd[len(even) - 1 :]]

    def _compare(self, a: int, b: int) -> list[int]:
        self._pairs.append((a, b))
        larger = self._inputs + 2 * len(self._pairs) - 1
        return [larger - 1, larger]

    def needed(self, outputs: Sequence[int]) -> list[int]:
        """The wires, other than inputs, that these depend on. Each costs one instruction."""
        live = set(outputs)
        for wire in range(max(outputs), self._inputs - 1, -1):
            if wire in live:
                live.update(self._pairs[(wire - self._inputs) // 2])
        return sorted(wire for wire in live if wire >= self._inputs)

    def run(
        self, load: Callable[[int], Value], outputs: Sequence[Sequence[int]]
    ) -> Iterator[list[Value]]:
        """The values of each group of outputs in turn. Each comparison waits until it is wanted,
        so that a long merge goes through memory once, between its blocks and its last layers."""
        values: dict[int, Value] = {}
        waiting = set(self.needed([wire for group in outputs for wire in group]))
        extreme = _opaque_extreme if len(waiting) > _TRANSPARENT else _extreme

        def compare(pair: int) -> None:
            for wire, name in enumerate(("min", "max"), self._inputs + 2 * pair):
                if wire in waiting:
                    waiting.remove(wire)
                    values[wire] = extreme(name, *map(value, self._pairs[pair]))

        def value(wire: int) -> Value:
            if wire < self._inputs and wire not in values:
                values[wire] = load(wire)
            elif wire not in values:
                own = (wire - self._inputs) // 2
                for pair in self._blocks.get(own, [own]):
                    compare(pair)
            return values[wire]

        for group in outputs:
            found = list(map(value, group))
            yield [each.to(values[min(values)].type) for each in found]  # that of the inputs


def _extreme(name: str, a: Value, b: Value) -> Value:
    return minimum(a, b) if name == "min" else maximum(a, b)


def _opaque_extreme(name: str, a: Value, b: Value) -> Value:
    """For PTX, LLVM would spend half a minute trying to reassociate a large network."""
    printer = a.k.printer
    if not isinstance(printer, PtxPrinter) or a.lanes > 1:
        return _extreme(name, a, b)
    x, y = (side.to(I32 if side.type.bits < 32 else side.type) for side in (a, b))
    full = f"{name}.{'s' if x.type.is_signed else 'u'}{x.type.bits}"
    return x.like(printer.instruction(full, x, y))


def butterfly(values: Sequence[Value]) -> list[Value]:
    """Sorts a power of two of values that rise and then fall: some layers of a bitonic merge."""
    if len(values) == 1:
        return list(values)
    low, high = values[: len(values) // 2], values[len(values) // 2 :]
    pairs = [(minimum(a, b), maximum(a, b)) for a, b in zip(low, high, strict=True)]
    return [value for half in zip(*pairs, strict=True) for value in butterfly(half)]
