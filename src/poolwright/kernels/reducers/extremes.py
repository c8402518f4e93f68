"""Maximum and minimum, with or without the index."""

import functools
import math
from collections.abc import Sequence

from poolwright.codegen.idioms import float_extreme
from poolwright.codegen.types import F16, I32, Type, storage
from poolwright.codegen.values import Value, maximum, minimum, select
from poolwright.kernels.program import Hazard
from poolwright.kernels.reducers.base import Cells, Reducer, State, Tally
from poolwright.kernels.reducers.order import Order
from poolwright.kernels.reducers.results import encode_real


class Extreme(Reducer):
    """Compares floats where the target does that well, and integer keys elsewhere."""

    idempotent = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        source = self.reduction.source
        self.largest = self.reduction.op == "max"
        self.order = Order(source, self.largest, merge=self.reduction.index is not None)
        is_float16 = source.kind == "f" and source.itemsize == 2
        self.type = F16 if is_float16 and self.target.half_arithmetic else self.source
        if not self.type.is_float:
            self.type = self.order.type
            return ((self.type, self.order.opposite),)
        if self.hasty and self.target.is_x86:
            self.hazards = Hazard.INVALID
        return ((self.type, -math.inf if self.largest else math.inf),)

    def widen(self, cells: Cells) -> State:
        return (
            cells.value.bitcast(self.type) if self.type.is_float else self.order.key(cells.value),
        )

    def combine(self, a: State, b: State) -> State:
        if self.type.is_float:
            return (float_extreme(a[0], b[0], self.largest, self.hasty),)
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
        """A NaN differs from itself, but wins; a hasty kernel leaves that to the careful one."""
        may_be_nan = self.type.is_float and not self.hazards
        return key.differs(best) & ~key.is_nan() if may_be_nan else key.differs(best)

    def finish(self, state: State, tally: Tally) -> State:
        assert self.reduction.index is not None
        index = state[1].to(self.bounds.position)
        if self.bounds.position_unit:
            assert tally.origin is not None
            tap = (index - tally.origin) // self.bounds.position_unit
            index = select(index < 0, -1, tap) if self.bounds.has_empty else tap
        return (*super().finish(state, tally), index.to(storage(self.reduction.index)))


def requantised(cells: Value, reducer: Reducer) -> Value:
    """The result for a cell that was picked out of the input."""
    reduction = reducer.reduction
    if reduction.quant is None or reduction.quant == reduction.out_quant:
        return cells
    steps = cells.to(I32) - reduction.quant.zero_point
    return encode_real(steps.to(reducer.float_type()), reduction)
