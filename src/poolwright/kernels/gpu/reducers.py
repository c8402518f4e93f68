"""Reducers that suit a GPU better than the common ones, and the choice of one."""

from poolwright.codegen.ptx import PtxPrinter
from poolwright.codegen.target import Target
from poolwright.codegen.types import F16, U16, U32, Type, is_half
from poolwright.codegen.values import concatenate
from poolwright.kernels.problem import Reduction
from poolwright.kernels.reducers import make_reducer
from poolwright.kernels.reducers.base import Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.reducers.extremes import Extreme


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


def reducer_for(reduction: Reduction, bounds: Bounds, target: Target) -> Reducer:
    common = make_reducer(reduction, bounds, target)
    is_bfloat = is_half(reduction.source) and reduction.source.kind != "f"
    if type(common) is Extreme and is_bfloat and target.half_arithmetic:
        return BfloatExtreme(reduction, bounds, target, hasty=False)
    return common


def works_on_pairs(reducer: Reducer) -> bool:
    """Whether one instruction combines two neighbouring lanes."""
    return isinstance(reducer, BfloatExtreme) or reducer.identity[0][0] == F16
