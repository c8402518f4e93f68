"""The numbers of a layer of a network: its bias, its limits, and how a runtime requantises it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from poolwright.codegen.builder import Builder
from poolwright.codegen.dynamic import Givens
from poolwright.codegen.halves import from_float, to_float
from poolwright.codegen.idioms import clamped, saturated_bytes, saturating_sum
from poolwright.codegen.lanes import gather
from poolwright.codegen.products import fraction_of
from poolwright.codegen.types import F32, F64, I16, I32, Type, storage
from poolwright.codegen.values import Int, Pointer, Value, maximum, select
from poolwright.core.dtypes import DType
from poolwright.kernels.statistics.givens import deferred_limits
from poolwright.kernels.statistics.reducer import decoded
from poolwright.kernels.statistics.results import cell
from poolwright.kernels.statistics.runtimes import fixed_point

# The last digit of float32s around this number is worth 1.
_UNIT_DIGIT, _UNIT_DIGIT_BITS = 1.5 * 2.0**23, 0x4B40 << 16
_BEYOND_CODES = 1 << 10  # steps from a zero point at which any 8-bit code has saturated


@dataclass(frozen=True)
class Epilogue:
    """Gives floats, or integer sums as they are. `limits` are cells of the result."""

    result: DType
    limits: tuple[float, float] = (-math.inf, math.inf)
    rows: ClassVar[int] = 0  # of factors

    def cells(self, sums: Value, factor: Callable[[int], Value]) -> Value:
        """`factor(i)` is row i of the table of factors, for the channels of the sums."""
        sums = clamped(sums, *self.limits)
        return from_float(sums, self.result) if sums.type.is_float else sums

    def deferred(self, givens: Givens) -> "Epilogue":
        """With its numbers left to run time."""
        return replace(self, limits=deferred_limits(givens, self.limits, self.result))


@dataclass(frozen=True)
class _Scaling(Epilogue):
    """Gives codes."""

    zero_point: int = 0

    def deferred(self, givens: Givens) -> Epilogue:
        """A lower limit at the zero point, as a ReLU has, stays equal to it."""
        low, high = deferred_limits(givens, self.limits, self.result)
        zero = givens.add("out_zero", self.zero_point)
        is_relu = self.limits[0] == self.zero_point
        return replace(self, limits=(zero if is_relu else low, high), zero_point=zero)


@dataclass(frozen=True)
class FloatScaling(_Scaling):
    """One product in float32, rounded to even. The factors are the scales' bits."""

    rows = 1

    def cells(self, sums: Value, factor: Callable[[int], Value]) -> Value:
        k = sums.k
        low, high = (k.value(limit, F32) - self.zero_point for limit in self.limits)
        steps = clamped(sums.to(F32) * factor(0).bitcast(F32), low, high)
        offset = _UNIT_DIGIT_BITS - k.scalar(self.zero_point, I32)
        codes = (steps + _UNIT_DIGIT).bitcast(I32) - offset
        return saturated_bytes(codes, storage(self.result), lambda short: short)


@dataclass(frozen=True)
class FixedScaling(_Scaling):
    """A product with a 31-bit fraction, rounded up, and a shift that rounds away from zero.

    The factors are the fractions, and how far to shift right before the last, rounding, bit.
    """

    lifts: bool = False  # some scale is a half or more, so that its shift is to the left
    rows = 2

    def cells(self, sums: Value, factor: Callable[[int], Value]) -> Value:
        shift, type = factor(1), storage(self.result)
        if self.lifts:
            held = clamped(sums, -_BEYOND_CODES, _BEYOND_CODES) << maximum(-1 - shift, 0)
            sums = select(shift < 0, held, sums)
        product = halves = fraction_of(sums, factor(0))
        if self.limits[0] != self.zero_point:  # else a negative result is cut off anyway
            halves += product >> 31
        if self.lifts:
            halves = select(shift < 0, product * 2, halves >> maximum(shift, 0))
        else:
            halves >>= shift
        offset = 2 * sums.k.scalar(self.zero_point, I16) + 1
        codes = saturated_bytes(halves, type, lambda short: saturating_sum(short, offset) >> 1)
        return clamped(codes, *self.limits)


@dataclass(frozen=True)
class Numbers:
    """The types of a layer's arrays, and how its sums begin and end."""

    source: DType
    weights: DType
    bias: DType | None
    bias_stride: int
    outputs: int  # channels
    epilogue: Epilogue
    zero_point: int | None = None  # of cells that are codes
    weight_zero_point: int | None = 0  # None if it differs from channel to channel
    pad_value: float = 0

    def deferred(self, givens: Givens) -> "Numbers":
        """For a kernel's description, beside the `givens`."""
        names = [name for name in ("zero_point", "pad_value") if getattr(self, name)]
        changes = {name: givens.add(name, getattr(self, name)) for name in names}
        return replace(self, epilogue=self.epilogue.deferred(givens), **changes)

    @property
    def sums(self) -> Type:
        if self.zero_point is not None:
            return I32
        return F64 if self.source.itemsize == 8 else F32

    def padding(self, k: Builder) -> Value:
        """`pad_value`, as it would be loaded."""
        stored = cell(k, self.pad_value, self.source)
        return stored if self.source.isnative else stored.byte_swapped()

    def number(self, loaded: Value, type: Type) -> Value:
        """A cell's value, or its code."""
        return to_float(decoded(loaded, self.source), self.source, type)


@dataclass(frozen=True)
class PerChannel:
    """What a layer has for the output channels that lie these `lanes` from the `first`.

    The table "factors" has the epilogue's rows, and then one of the weights' zero points.
    """

    numbers: Numbers
    arrays: Mapping[str, Pointer]
    first: Int
    lanes: Sequence[Int]

    def factor(self, row: int) -> Value:
        return self._load(self.arrays["factors"] + row * self.numbers.outputs, 1)

    def zero_points(self) -> Int:
        """Those of the weights."""
        zero = self.numbers.weight_zero_point
        return self.factor(self.numbers.epilogue.rows) if zero is None else zero

    def weights(self, loaded: Value, type: Type) -> Value:
        numbers, centre = self.numbers, self.zero_points()
        weights = to_float(decoded(loaded, numbers.weights), numbers.weights, type)
        return weights - (centre if isinstance(centre, int) else centre.to(type))

    def bias(self, type: Type) -> Value:
        if (dtype := self.numbers.bias) is None:
            return self.arrays["cells"].k.constant(0, type, len(self.lanes))
        bias = self._load(self.arrays["bias"], self.numbers.bias_stride)
        return to_float(decoded(bias, dtype), dtype, type)

    def finish(self, sums: Value) -> Value:
        """The results, from sums that lack the bias."""
        sums = sums if self.numbers.zero_point is None else sums.to(I32)
        sums = sums if self.numbers.bias is None else sums + self.bias(sums.type)
        return self.numbers.epilogue.cells(sums, self.factor)

    def _load(self, array: Pointer, stride: int) -> Value:
        own = list(dict.fromkeys(self.lanes))
        loaded = gather(array + self.first * stride, [lane * stride for lane in own])
        return loaded.shuffle([own.index(lane) for lane in self.lanes])


def fixed_factors(scales: NDArray[Any]) -> NDArray[np.int32]:
    """The table for `FixedScaling`, from scales in float64."""
    pairs = map(fixed_point, np.minimum(scales, _BEYOND_CODES).tolist())
    rows = [(fraction, -1 - shift if fraction else 0) for fraction, shift in pairs]
    return np.array(rows, np.int32).reshape(-1, 2).T
