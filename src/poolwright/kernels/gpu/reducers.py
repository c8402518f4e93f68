"""Reducers that suit a GPU better than the common ones, and the choice of one."""

from poolwright.codegen.ptx import PtxPrinter
from poolwright.codegen.target import Target
from poolwright.codegen.types import F16, I32, U16, U32, Type, is_half
from poolwright.codegen.values import concatenate, maximum, minimum, select
from poolwright.kernels.problem import Reduction
from poolwright.kernels.reducers import make_reducer
from poolwright.kernels.reducers.base import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.reducers.extremes import Extreme, IndexedExtreme


class BfloatExtreme(Reducer):
    """NVIDIA GPUs that compare float16 compare bfloat16 too. The state is a cell's bits."""

    idempotent = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        return ((U16, 0xFF80 if self.reduction.op == "max" else 0x7F80),)

    def widen(self, cells: Cells) -> State:
        return (cells.value,)

    def combine(self, a: State, b: State) -> State:
        printer, paired = a[0].k.printer, a[0].lanes % 2 == 0
        assert isinstance(printer, PtxPrinter)
        name = f"{self.reduction.op}.NaN.bf16{'x2' * paired}"
        x, y = (side[0].bitcast(U32 if paired else U16) for side in (a, b))
        pairs = ((x.part(i), y.part(i)) for i in range(x.lanes))
        words = [x.like(printer.instruction(name, x, y)) for x, y in pairs]
        return (concatenate(words).bitcast(U16),)

    def finish(self, state: State, tally: Tally) -> State:
        return state


class PackedExtreme(IndexedExtreme):
    """A key of up to 16 bits and a position below `NOWHERE` share a word, and one comparison."""

    NOWHERE = 0xFFFF

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        super().prepare()
        self.type = self.order.type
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


def reducer_for(
    reduction: Reduction, bounds: Bounds, target: Target, short_positions: bool = False
) -> Reducer:
    """With `short_positions`, those of all cells are below `PackedExtreme.NOWHERE`."""
    common = make_reducer(reduction, bounds, target)
    if type(common) is IndexedExtreme and reduction.source.itemsize <= 2 and short_positions:
        return PackedExtreme(reduction, bounds, target, hasty=False)
    is_bfloat = is_half(reduction.source) and reduction.source.kind != "f"
    if type(common) is Extreme and is_bfloat and target.half_arithmetic:
        return BfloatExtreme(reduction, bounds, target, hasty=False)
    return common


def works_on_pairs(reducer: Reducer) -> bool:
    """Whether one instruction combines two neighbouring lanes."""
    return isinstance(reducer, BfloatExtreme) or reducer.identity[0][0] == F16
