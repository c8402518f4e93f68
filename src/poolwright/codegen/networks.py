"""Comparison networks that sort and merge, cut down to the outputs that are wanted."""

from collections.abc import Callable, Iterator, Sequence

from poolwright.codegen.values import Value, maximum, minimum


class Network:
    """Wires are numbers: first the inputs, then the smaller and larger of each comparison."""

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self._pairs: list[tuple[int, int]] = []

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
        even, odd = self._odd_even(a[::2], b[::2]), self._odd_even(a[1::2], b[1::2])
        pairs = [wire for pair in zip(odd, even[1:], strict=False) for wire in self._compare(*pair)]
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
        """The values of each group of outputs in turn. Inputs are loaded as late as they can be."""
        values: dict[int, Value] = {}
        waiting = self.needed([wire for group in outputs for wire in group])[::-1]

        def value(wire: int) -> Value:
            return values[wire] if wire in values else values.setdefault(wire, load(wire))

        for group in outputs:
            while waiting and waiting[-1] <= max(group):
                pair, larger = divmod(waiting[-1] - self._inputs, 2)
                extreme = maximum if larger else minimum
                values[waiting.pop()] = extreme(*map(value, self._pairs[pair]))
            yield list(map(value, group))
