"""Quantised means in the arithmetic of inference runtimes, bit for bit.

A runtime has one operator for windows and another for a global mean, and they round differently.
Each keeps scales in float32. The `divisor` of a global mean's reduction is its number of cells.
"""

import math

import numpy as np

from poolwright.codegen.idioms import narrowed
from poolwright.codegen.rounding import rounded
from poolwright.codegen.types import F32, F64, I32, I64, Type, storage
from poolwright.codegen.values import Given, Value, maximum, minimum, select
from poolwright.core.dtypes import integer_range
from poolwright.kernels.statistics.reducer import Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import encode_integer
from poolwright.kernels.statistics.statistic import Reduction

# See `numbers_for`.
_FACTOR, _SHIFT, _OFFSET, _OUT_SCALE = (
    Given(f"runtime's {name}") for name in ("factor", "shift", "offset", "scale")
)


def fixed_point(factor: float) -> tuple[int, int]:
    """LiteRT's form of a factor: `multiplier` / 2**31 * 2**`shift`."""
    fraction, shift = math.frexp(factor)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = multiplier // 2, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def times_fixed_point(x: Value, multiplier: Given, shift: Value) -> Value:
    """For `x` within int32. It rounds twice: the product half up, and the shift half away."""
    x = x.to(I64) << minimum(maximum(shift, 0), 31)
    x = minimum(maximum(x, I32.lowest), I32.highest).to(I32).to(I64)
    high = x * x.k.value(multiplier, I32).to(I64) + (1 << 30) >> 31
    right = maximum(-shift, 0)
    size = abs(high) + (x.k.constant(1, I64) << right >> 1) >> right
    return select(high < 0, -size, size)


class _Codes(Reducer):
    """Sums codes in int32, and has the steps of float32 arithmetic."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        quant, out_quant = self.reduction.quant, self.reduction.out_quant
        assert quant is not None and out_quant is not None
        self.zero, self.out_zero = quant.zero_point, out_quant.zero_point
        return ((I32, 0),)

    def widen(self, cells: Cells) -> State:
        return (cells.value.to(I32),)

    def combine(self, a: State, b: State) -> State:
        return (a[0] + b[0],)

    def operand(self, x: Value) -> Value:
        """OpenCL may fuse float32 steps, or divide them roughly. In float64, each rounds alike."""
        return x.to(F32).to(F64 if self.target.isa == "opencl" else F32)

    def code(self, x: Value, zero_point: int = 0) -> State:
        lowest, highest = integer_range(self.reduction.result)
        type = storage(self.reduction.result)
        whole = rounded(x.to(F32), "half_even", lowest, highest, type, zero_point)
        return (narrowed(whole + zero_point, type),)


class LiteRtMean(_Codes):
    """The reference MEAN folds the division into a fixed-point factor."""

    def finish(self, state: State, tally: Tally) -> State:
        mean = times_fixed_point(state[0] - _OFFSET, _FACTOR, state[0].k.value(_SHIFT, I64))
        return (encode_integer(mean + self.out_zero, -(2**32), 2**32, self.reduction.result),)


class XnnpackMean(_Codes):
    """It scales the sum of the bare codes, and adds one offset for both zero points."""

    def finish(self, state: State, tally: Tally) -> State:
        return self.code(self.operand(self.operand(state[0]) * _FACTOR) + _OFFSET)


class OnnxRuntimeMean(_Codes):
    """QLinearGlobalAveragePool adds the zero point after it has rounded."""

    def finish(self, state: State, tally: Tally) -> State:
        return self.code(self.operand(state[0] - _OFFSET) * _FACTOR, self.out_zero)


class OnnxRuntimeWindow(_Codes):
    """QLinearAveragePool adds real values one by one, so their order decides each tie."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        super().prepare()
        return ((F32, 0.0),)

    def widen(self, cells: Cells) -> State:
        return ((self.operand(cells.value.to(I32) - self.zero) * _FACTOR).to(F32),)

    def combine(self, a: State, b: State) -> State:
        return ((self.operand(a[0]) + self.operand(b[0])).to(F32),)

    def finish(self, state: State, tally: Tally) -> State:
        total = self.operand(state[0])
        mean = self.operand(total / self.divisor(total.k, tally, total.type))
        return self.code(self.operand(mean / _OUT_SCALE) + self.out_zero)


def reducer_for(reduction: Reduction) -> type[Reducer]:
    if reduction.in_order:
        return OnnxRuntimeWindow
    means = {"litert": LiteRtMean, "xnnpack": XnnpackMean, "onnxruntime": OnnxRuntimeMean}
    return means[str(reduction.runtime)]


@np.errstate(all="ignore")
def numbers_for(reduction: Reduction) -> dict[str, int | float]:
    """What the runtime works out before it looks at any cell."""
    quant, out_quant, cells = reduction.quant, reduction.out_quant, reduction.divisor or 1
    assert quant is not None and out_quant is not None
    scale, out_scale, count = np.array([quant.scale, out_quant.scale, cells], np.float32)
    numbers = {_OFFSET: cells * quant.zero_point}
    if reduction.in_order:
        numbers = {_FACTOR: float(scale), _OUT_SCALE: float(out_scale)}
    elif reduction.runtime == "litert":
        multiplier, shift = fixed_point(float(scale) / float(out_scale))
        room = min(cells.bit_length() - 1, 31 + shift)
        numbers |= {_FACTOR: (multiplier << room) // cells, _SHIFT: shift - room}
    elif reduction.runtime == "xnnpack":
        factor = scale / out_scale * (1 / count)
        offset = np.float32(out_quant.zero_point) - np.float32(quant.zero_point) * count * factor
        numbers = {_FACTOR: float(factor), _OFFSET: float(offset)}
    else:
        numbers[_FACTOR] = float(scale / (out_scale * count))
    return {given.name: number for given, number in numbers.items()}
