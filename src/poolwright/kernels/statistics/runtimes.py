"""Quantised means in the arithmetic of inference runtimes, bit for bit.

A runtime has one operator for windows and another for a global mean, and they round differently.
Each keeps scales in float32. The `divisor` of a global mean's reduction is its number of cells.
"""

import math

import numpy as np

from poolwright.codegen.idioms import narrowed
from poolwright.codegen.rounding import rounded
from poolwright.codegen.types import F32, F64, I32, I64, Type, storage
from poolwright.codegen.values import Value, maximum, minimum, select
from poolwright.core.dtypes import integer_range
from poolwright.kernels.statistics.reducer import Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import encode_integer


def fixed_point(factor: float) -> tuple[int, int]:
    """LiteRT's form of a factor: `multiplier` / 2**31 * 2**`shift`."""
    fraction, shift = math.frexp(factor)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = multiplier // 2, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def times_fixed_point(x: Value, multiplier: int, shift: int) -> Value:
    """For `x` within int32. It rounds twice: the product half up, and the shift half away."""
    x = x.to(I64)
    if shift > 0:
        x = minimum(maximum(x << min(shift, 31), I32.lowest), I32.highest)
    high, right = x * multiplier + (1 << 30) >> 31, max(-shift, 0)
    size = abs(high) + (1 << right >> 1) >> right
    return select(high < 0, -size, size)


class _Codes(Reducer):
    """Sums codes in int32, and has the steps of float32 arithmetic."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        quant, out_quant = self.reduction.quant, self.reduction.out_quant
        assert quant is not None and out_quant is not None
        self.scale, self.out_scale = np.float32(quant.scale), np.float32(out_quant.scale)
        self.zero, self.out_zero = quant.zero_point, out_quant.zero_point
        self.cells = self.reduction.divisor or 1
        return ((I32, 0),)

    def widen(self, cells: Cells) -> State:
        return (cells.value.to(I32),)

    def combine(self, a: State, b: State) -> State:
        return (a[0] + b[0],)

    def operand(self, x: Value) -> Value:
        """OpenCL may fuse float32 steps, or divide them roughly. In float64, each rounds alike."""
        return x.to(F32).to(F64 if self.target.isa == "opencl" else F32)

    def code(self, x: Value, zero_point: int = 0) -> State:
        lowest, highest = (end - zero_point for end in integer_range(self.reduction.result))
        type = storage(self.reduction.result)
        whole = rounded(x.to(F32), "half_even", lowest, highest, type)
        return (narrowed(whole + zero_point, type),)


class LiteRtMean(_Codes):
    """The reference MEAN folds the division into a fixed-point factor."""

    def finish(self, state: State, tally: Tally) -> State:
        multiplier, shift = fixed_point(float(self.scale) / float(self.out_scale))
        room = min(self.cells.bit_length() - 1, 31 + shift)
        steps = state[0] - self.cells * self.zero
        mean = times_fixed_point(steps, (multiplier << room) // self.cells, shift - room)
        return (encode_integer(mean + self.out_zero, -(2**32), 2**32, self.reduction.result),)


class XnnpackMean(_Codes):
    """It scales the sum of the bare codes, and adds one offset for both zero points."""

    def finish(self, state: State, tally: Tally) -> State:
        cells = np.float32(self.cells)
        with np.errstate(all="ignore"):
            factor = self.scale / self.out_scale * (1 / cells)
            offset = np.float32(self.out_zero) - np.float32(self.zero) * cells * factor
        return self.code(self.operand(self.operand(state[0]) * float(factor)) + float(offset))


class OnnxRuntimeMean(_Codes):
    """QLinearGlobalAveragePool adds the zero point after it has rounded."""

    def finish(self, state: State, tally: Tally) -> State:
        with np.errstate(all="ignore"):
            factor = self.scale / (self.out_scale * np.float32(self.cells))
        steps = self.operand(state[0] - self.cells * self.zero)
        return self.code(steps * float(factor), self.out_zero)


class OnnxRuntimeWindow(_Codes):
    """QLinearAveragePool adds real values one by one, so their order decides each tie."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        super().prepare()
        return ((F32, 0.0),)

    def widen(self, cells: Cells) -> State:
        return ((self.operand(cells.value.to(I32) - self.zero) * float(self.scale)).to(F32),)

    def combine(self, a: State, b: State) -> State:
        return ((self.operand(a[0]) + self.operand(b[0])).to(F32),)

    def finish(self, state: State, tally: Tally) -> State:
        total = self.operand(state[0])
        mean = self.operand(total / self.divisor(total.k, tally, total.type))
        return self.code(self.operand(mean / float(self.out_scale)) + self.out_zero)


GLOBAL_MEANS: dict[str, type[Reducer]] = {
    "litert": LiteRtMean,
    "xnnpack": XnnpackMean,
    "onnxruntime": OnnxRuntimeMean,
}
