"""Exact sums and means of integers."""

from poolwright.codegen.idioms import (
    multiply_add,
    multiply_high,
    nearest_whole,
    pair_sums,
    short_quotient,
    small_to_float,
    whole_part,
    with_sign,
)
from poolwright.codegen.rounding import Rounding
from poolwright.codegen.types import F32, F64, I32, I64, U16, U64, Type, storage
from poolwright.codegen.values import Given, Int, Value, is_number, maximum, select, size_bound
from poolwright.core.dtypes import integer_range, is_float
from poolwright.kernels.statistics.reducer import OVERFLOWED, Bounds, Cells, Reducer, State, Tally
from poolwright.kernels.statistics.results import encode_integer, encode_real, off_marker
from poolwright.kernels.statistics.statistic import Reduction

_FLOAT_DIVISOR = 1 << 17  # below this, float64 can do a long division in digits of 32 bits


def _largest_cell(reduction: Reduction) -> int:
    lowest, highest = integer_range(reduction.source)
    return max(-lowest, highest)


def needs_two_words(reduction: Reduction, bounds: Bounds) -> bool:
    return _largest_cell(reduction) * bounds.taps >= 1 << 62


class IntegerSum(Reducer):
    """Sums in the narrowest type that cannot overflow, and divides exactly."""

    invertible = True

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        reduction = self.reduction
        quant, out_quant = reduction.quant, reduction.out_quant
        # Codes average as plain integers do, unless the zero point has a part to play.
        self.centred = quant is not None and (
            quant != out_quant
            or not reduction.divides
            or reduction.rounding == "half_even"
            or reduction.divisor is not None
            or (reduction.count_include_pad and self.bounds.has_padding)
        )
        self.most_divisor = max(self.bounds.taps, size_bound(reduction.divisor or 0))
        reach, room = _largest_cell(reduction), 1  # to round, and for the result's zero point
        if quant is not None and self.centred:
            reach = (1 << self.source.bits) - 1 if quant.zero_point else reach
            room += size_bound(out_quant.zero_point) if out_quant else 0
        self.largest = reach * self.bounds.taps + room * self.most_divisor - 1
        kind = "i" if self.centred else self.source.kind
        fitting = (type for bits in (16, 32) if self.largest <= (type := Type(kind, bits)).highest)
        self.type = next(fitting, Type(kind, 64))
        self.group = min(4, self.type.bits // self.source.bits)
        return ((self.type, 0),)

    def widen(self, cells: Cells) -> State:
        return (cells.value.to(self.type),)

    def widen_groups(self, cells: Cells, group: int) -> State:
        sums = cells.value
        for step in range(group.bit_length() - 1):
            sums = pair_sums(sums, small=step > 0)
        return (sums.to(self.type),)

    def combine(self, a: State, b: State) -> State:
        return tuple(x + y for x, y in zip(a, b, strict=True))

    def finish(self, state: State, tally: Tally) -> State:
        (total,), k, reduction = state, state[0].k, self.reduction
        quant, out_quant = reduction.quant, reduction.out_quant
        if quant is not None and self.centred:
            total = total - tally.cells(k, self.type) * k.scalar(quant.zero_point, self.type)
        if is_float(reduction.result) or (quant and out_quant and quant.scale != out_quant.scale):
            type = self.float_type(precise=self.largest >= 1 << 24 and self.source.bits > 8)
            return (self._from_real(small_to_float(total, self.largest, type), tally),)
        divisor = self._whole_divisor(total, tally)
        zero_point = k.scalar(out_quant.zero_point if out_quant and self.centred else 0, self.type)
        if reduction.rounding != "half_even":
            total, zero_point = total + divisor * zero_point, 0
        quotient = self._quotient(total, divisor, reduction.rounding)
        result = self._saturated(quotient + zero_point)
        return (off_marker(result, quotient * divisor > total, reduction),)

    def _from_real(self, total: Value, tally: Tally) -> Value:
        if self.reduction.divides:
            total = total / self.divisor(total.k, tally, total.type)
        return encode_real(total, self.reduction)

    def _whole_divisor(self, total: Value, tally: Tally) -> Int:
        if not self.reduction.divides:
            return 1
        divisor = self.divisor(total.k, tally, self.type)
        if self.reduction.divisor is None and self.bounds.has_empty:
            return maximum(divisor, 1)  # such a window's result is replaced
        return divisor

    def _saturated(self, result: Value) -> Value:
        reduction = self.reduction
        within_source = reduction.divides and reduction.divisor is None
        if within_source and reduction.quant == reduction.out_quant:
            lowest, highest = integer_range(reduction.source)
        else:
            lowest, highest = -self.largest, self.largest
        return encode_integer(result, lowest, highest, reduction.result)

    def _quotient(self, total: Value, divisor: Int, rounding: Rounding) -> Value:
        if is_number(divisor, 1):
            return total
        unsigned, signed = total.type.unsigned, total.type.is_signed
        n = divisor if isinstance(divisor, int) else divisor.to(unsigned)
        size = abs(total).to(unsigned)
        shifts_to_even = rounding == "half_even" and isinstance(n, int) and n.bit_count() == 1
        if shifts_to_even:
            size = size + ((n >> 1) - 1) + (size // n & 1)
        elif rounding.startswith("half"):
            size = size + (n >> 1)
        elif rounding == "floor" and signed:
            size = select(total < 0, size + (n - 1), size)
        quotient = self._floor_divide(size, n)
        if rounding == "half_even" and not shifts_to_even and (isinstance(n, Value) or n % 2 == 0):
            tie = (size - quotient * n | n & 1).equals(0)
            quotient = select(tie, quotient & ~1, quotient)
        quotient = quotient.to(total.type)
        return with_sign(quotient, total) if signed else quotient

    def _floor_divide(self, size: Value, n: Int) -> Value:
        """No vector unit divides integers, so this multiplies by a reciprocal, exactly."""
        type = F32 if self.largest < 1 << 22 else F64
        if self.target.isa == "opencl":  # whose float division need not round correctly
            return size // n
        is_small = self.source.bits <= 16 and self.reduction.divisor is None
        is_small &= self.largest + self.most_divisor <= I32.highest
        if isinstance(n, int):
            compiler_does_well = self.target.is_gpu or (type == F64 and not is_small)
            if n.bit_count() == 1 or (size.type.bits < 64 and compiler_does_well):
                return size // n
        if type == F64 and is_small:  # such a mean has few digits: float32 finds it or the next
            size, n = size.to(I32), size.k.value(n, I32, n.lanes if isinstance(n, Value) else 1)
            quotient = (size.to(F32) * ((1 + 2.0**-22) / n.to(F32))).to(I32)
            return (quotient - (quotient * n > size).to(I32)).to(self.type.unsigned)
        if (
            size.type == U16
            and self.largest < 1 << 15
            and isinstance(self.reduction.divisor, Given)
        ):
            factor = size.k.value(Given("divisor's factor"), U16)
            return multiply_high(size, factor) >> size.k.value(Given("divisor's shift"), U16)
        if size.type == U16:
            return short_quotient(size, n, self.largest, self.most_divisor)
        if self.largest >= 1 << 50 or (type == F64 and not self.target.float64):
            return size // n
        n = size.k.value(n, size.type) if isinstance(n, int) else n
        reciprocal = 1 / small_to_float(n, self.most_divisor, type)
        quotient = (small_to_float(size, self.largest, type) + 0.5) * reciprocal
        return whole_part(quotient, self.largest).to(size.type)


class TwoWordSum(IntegerSum):
    """Sums the upper and lower halves of the cells apart, and divides them by long division."""

    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        # So many lower halves would overflow, unless they carry as they go.
        self.carries = self.source.bits == 64 and self.bounds.taps >= 1 << 31
        self.half = 41 if self.carries else self.source.bits // 2
        self.type = I64
        self.most_divisor = max(self.bounds.taps, size_bound(self.reduction.divisor or 0))
        self.largest = 1 << 64
        return ((I64, 0), (I64, 0))

    def widen(self, cells: Cells) -> State:
        return (cells.value >> self.half).to(I64), (cells.value & (1 << self.half) - 1).to(I64)

    def widen_groups(self, cells: Cells, group: int) -> State:
        return self.widen(cells)

    def combine(self, a: State, b: State) -> State:
        return self._carried(*super().combine(a, b)) if self.carries else super().combine(a, b)

    def _carried(self, high: Value, low: Value) -> State:
        return high + (low >> self.half), low & (1 << self.half) - 1

    def fault(self, state: State, result: Value) -> Value:
        if not self.reduction.refuses_overflow:
            return super().fault(state, result)
        high, _ = self._carried(*state)
        lowest, highest = integer_range(self.reduction.result)
        beyond = (high < lowest >> self.half) | (high > highest >> self.half)
        return beyond.to(I32) * OVERFLOWED

    def _mean_in_floats(self, state: State, divisor: Int) -> Value:
        """Every step is exact but the last division, and that cannot cross a half."""
        k, rounding, base = state[0].k, self.reduction.rounding, 2.0**self.half
        most = self.bounds.taps << self.half
        high, low = (small_to_float(part, most, F64) for part in state)
        n = small_to_float(k.value(divisor, I64, getattr(divisor, "lanes", 1)), most, F64)
        upper, whole_upper = nearest_whole(high * (1 / n))
        rest = multiply_add(multiply_add(-upper, n, high), k.constant(base, F64), low)
        biased, down = rest, (1 - n) * 0.5
        if rounding == "floor":
            biased += down
        elif rounding != "half_even":
            bias = down if rounding == "trunc" else k.constant(0.25, F64)
            is_negative = multiply_add(high, k.constant(base, F64), low) < 0
            biased += select(is_negative, -bias, bias) if self.source.is_signed else bias
        lower, whole_lower = nearest_whole(biased / n)
        result = ((whole_upper << self.half) + whole_lower).to(self.source)
        return off_marker(result, lower * n > rest, self.reduction)

    def finish(self, state: State, tally: Tally) -> State:
        reduction, half = self.reduction, self.half
        divisor = self._whole_divisor(state[0], tally)
        is_plain = reduction.divisor is None and storage(reduction.result) == self.source
        if is_plain and reduction.refuses_overflow:  # so there is nothing to saturate
            return (((state[0] << half) + state[1]).to(self.source),)
        is_short = self.bounds.taps < _FLOAT_DIVISOR and not self.target.is_gpu
        if is_plain and is_short and reduction.divides:
            return (self._mean_in_floats(state, divisor),)
        high, low = self._carried(*state)
        if is_float(reduction.result):
            type = self.float_type(precise=True)
            return (self._from_real(high.to(type) * 2.0**half + low.to(type), tally),)
        upper = self._quotient(high, divisor, "floor")
        rest = (high - upper * divisor << half) + low
        # Rounding needs to know only the sign of the upper word, which is even once shifted.
        stand_in = select(upper < 0, upper.k.constant(-(1 << half), I64), 0)
        lower = self._quotient(rest + stand_in * divisor, divisor, reduction.rounding) - stand_in
        rounded_up = lower * divisor > rest
        upper, lower = self._carried(upper, lower)
        lowest, highest = integer_range(reduction.result)
        whole = ((upper << half) + lower).to(I64 if lowest else U64)
        beyond = select(upper > highest >> half, highest, whole)
        whole = select(upper < lowest >> half, lowest, beyond)
        result = encode_integer(whole, -self.largest, self.largest, reduction.result)
        return (off_marker(result, rounded_up, reduction),)
