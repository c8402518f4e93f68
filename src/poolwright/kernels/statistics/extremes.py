"""Maximum and minimum, with or without the index."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict

from poolwright.codegen.idioms import float_extreme
from poolwright.codegen.order import Order
from poolwright.codegen.program import Hazard
from poolwright.codegen.ptx import PtxPrinter
from poolwright.codegen.target import Target
from poolwright.codegen.types import F16, I32, U16, U32, Type, is_half, storage
from poolwright.codegen.values import Value, concatenate, maximum, minimum, select
from poolwright.core.dtypes import integer_range
from poolwright.core.signatures import Default
from poolwright.kernels.statistics.reducer import (
    SHORT_POSITION,
    Bounds,
    Cells,
    Reducer,
    State,
    Tally,
)
from poolwright.kernels.statistics.results import requantised
from poolwright.kernels.statistics.statistic import AtIndex, Reduction, Statistic, register


class Indexed(TypedDict, total=False):
    return_indices: Annotated[bool | str, Default(False)]
    index_dtype: Annotated[Any, Default("int64")]


class _Extreme(Statistic):
    takes = Indexed
    keeps_range = picks = nests = True

    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]:
        source = reduction.source
        if reduction.index is not None:
            packs = target.is_gpu and source.itemsize <= 2 and bounds.short_positions
            return PackedExtreme if packs else IndexedExtreme
        is_bfloat = is_half(source) and source.kind != "f"
        has_instruction = target.isa == "ptx" and target.half_arithmetic
        return BfloatExtreme if is_bfloat and has_instruction else Extreme

    def define(self, cells: Any, **keywords: Any) -> Any:
        return cells.extreme(isinstance(self, Maximum), **keywords)

    def derivative(self, own: Mapping[str, Any]) -> AtIndex:
        return AtIndex()

    def when_empty(self, reduction: Reduction) -> int | None:
        if reduction.quant == reduction.out_quant:
            return None
        return integer_range(reduction.result)[isinstance(self, Minimum)]


@register
class Maximum(_Extreme):
    name = "max"
    adaptive = True


@register
class Minimum(_Extreme):
    name = "min"


class Extreme(Reducer):
    """Compares floats where the target does that well, and integer keys elsewhere."""

    idempotent = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        source = self.reduction.source
        self.largest = isinstance(self.reduction.statistic, Maximum)
        parted = self.reduction.parted
        self.order = Order(source, self.largest, merge=parted or self.reduction.index is not None)
        is_float16 = source.kind == "f" and source.itemsize == 2
        self.paired = is_float16 and self.target.half_arithmetic and not parted
        self.type = F16 if self.paired else self.source
        if not self.type.is_float:
            self.type = self.order.type
            return ((self.type, self.order.opposite),)
        if self.fast and self.target.is_x86:
            self.hazards = Hazard.INVALID
        return ((self.type, -math.inf if self.largest else math.inf),)

    def widen(self, cells: Cells) -> State:
        return (
            cells.value.bitcast(self.type) if self.type.is_float else self.order.key(cells.value),
        )

    def combine(self, a: State, b: State) -> State:
        if self.type.is_float:
            return (float_extreme(a[0], b[0], self.largest, self.fast),)
        return ((maximum if self.largest else minimum)(a[0], b[0]),)

    def finish(self, state: State, tally: Tally) -> State:
        best = state[0].bitcast(self.source) if self.type.is_float else self.order.cells(state[0])
        return (requantised(best, self),)


class IndexedExtreme(Extreme):
    """The state is the extreme and its position. The earlier position wins a tie."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        # All ones stands for no position, since a comparison's mask is that already.
        self.position = self.bounds.position.unsigned
        return (*super().prepare(), (self.position, self.position.highest))

    def widen(self, cells: Cells) -> State:
        assert cells.position is not None
        return (*super().widen(cells), cells.position.to(self.position))

    def combine(self, a: State, b: State) -> State:
        return self._first_of([a, b])

    def reduce(self, states: Sequence[State]) -> State:
        return self._first_of(states) if 1 < len(states) <= 4 else super().reduce(states)

    def reduce_column(self, states: Sequence[State]) -> State:
        if self.type.is_float and not self.hazards:
            return self.reduce(states)
        best, at = states[0]
        for key, position in states[1:]:
            at = select(key > best if self.largest else key < best, position, at)
            (best,) = super().combine((best,), (key,))
        return best, at

    def _first_of(self, states: Sequence[State]) -> State:
        best, _ = functools.reduce(lambda a, b: (*Extreme.combine(self, a, b), a[1]), states)
        places = (select(self._lost(key, best), self.position.highest, at) for key, at in states)
        return best, functools.reduce(minimum, places)

    def _lost(self, key: Value, best: Value) -> Value:
        """A NaN differs from itself, but wins; a fast kernel leaves that to the exact one."""
        may_be_nan = self.type.is_float and not self.hazards
        return key.differs(best) & ~key.is_nan() if may_be_nan else key.differs(best)

    def finish(self, state: State, tally: Tally) -> State:
        assert self.reduction.index is not None
        index = state[1].to(self.bounds.position)
        if self.bounds.position_unit:
            assert tally.origin is not None
            tap = (index - tally.origin) // self.bounds.position_unit
            index = select(index < 0, -1, tap) if self.bounds.has_empty else tap
        if tally.located is not None:
            index = tally.located(index)
        return (*super().finish(state, tally), index.to(storage(self.reduction.index)))


class BfloatExtreme(Reducer):
    """NVIDIA GPUs that compare float16 compare bfloat16 too. The state is a cell's bits."""

    idempotent = paired = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        self.largest = isinstance(self.reduction.statistic, Maximum)
        return ((U16, 0xFF80 if self.largest else 0x7F80),)

    def widen(self, cells: Cells) -> State:
        return (cells.value,)

    def combine(self, a: State, b: State) -> State:
        printer, paired = a[0].k.printer, a[0].lanes % 2 == 0
        assert isinstance(printer, PtxPrinter)
        name = f"{'max' if self.largest else 'min'}.NaN.bf16{'x2' * paired}"
        x, y = (side[0].bitcast(U32 if paired else U16) for side in (a, b))
        pairs = ((x.part(i), y.part(i)) for i in range(x.lanes))
        words = [x.like(printer.instruction(name, x, y)) for x, y in pairs]
        return (concatenate(words).bitcast(U16),)

    def finish(self, state: State, tally: Tally) -> State:
        return state


class PackedExtreme(IndexedExtreme):
    """A key of up to 16 bits and a position below `NOWHERE` share a word, and one comparison."""

    NOWHERE = SHORT_POSITION

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        super().prepare()
        self.type, self.paired = self.order.type, False
        self.word = I32 if self.type.is_signed else U32
        # Where the largest word wins, the earliest position must have the most bits set.
        self.flip = self.NOWHERE * self.largest
        return ((self.word, self.order.opposite << 16 | self.NOWHERE ^ self.flip),)

    def widen(self, cells: Cells) -> State:
        assert cells.position is not None
        key, position = cells.value.to(self.word) << 16, cells.position.to(self.word)
        if is_half(self.reduction.source):
            # As `Order.key`, which would cost twice as much in lanes of 16 bits.
            size, nan = key & 0x7FFF0000, self.order.nan << 16
            key = select(size > abs(self.order.opposite) << 16, nan, select(key < 0, -size, size))
        return (key + (self.NOWHERE - position if self.largest else position),)

    def combine(self, a: State, b: State) -> State:
        return ((maximum if self.largest else minimum)(a[0], b[0]),)

    reduce = Reducer.reduce

    def finish(self, state: State, tally: Tally) -> State:
        position = (state[0] & self.NOWHERE ^ self.flip).to(self.position)
        if self.bounds.has_empty:
            position = select(position.equals(self.NOWHERE), position.type.highest, position)
        return super().finish(((state[0] >> 16).to(self.type), position), tally)
