"""Operations for which some targets have one instruction that LLVM would not find unaided."""

import struct
from collections.abc import Callable
from typing import Literal

from poolwright.codegen.llvm import overload_suffix
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, F32, F64, I16, I32, I64, U8, U16, U32, Type
from poolwright.codegen.values import Numeric, Value, agree, concatenate, maximum, minimum, select

# The last digit of float64s around this number is worth 1, so their bits count as integers do.
_UNIT_DIGIT, _UNIT_DIGIT_BITS = 1.5 * 2.0**52, 0x4338 << 48


def propagates_nan(target: Target) -> bool:
    """Whether a float maximum that keeps NaN costs no more than one that drops it."""
    return target.isa in ("neon", "ptx")


def float_extreme(a: Value, b: Value, largest: bool, fast: bool = False) -> Value:
    """The larger or smaller float; NaN if either is.

    A `fast` one may drop a NaN on x86, but then raises the invalid-operation flag.
    """
    a, b = agree(a, b)
    k = a.k
    if propagates_nan(k.target):
        name = f"llvm.{'maximum' if largest else 'minimum'}.{overload_suffix(a)}"
        return k.intrinsic(name, a.type, a.lanes, a, b)
    if not k.target.is_x86:
        return select(a.is_nan(), a, (maximum if largest else minimum)(a, b))

    def instruction(a: Value, b: Value) -> Value:
        name = f"{'max' if largest else 'min'}.{'ps' if a.type == F32 else 'pd'}"
        bits = a.lanes * a.type.bits
        if bits == 512:
            current_rounding = k.constant(4, I32)
            return k.intrinsic(
                f"llvm.x86.avx512.{name}.512", a.type, a.lanes, a, b, current_rounding
            )
        family = "avx.{}.256" if bits == 256 else "sse.{}" if a.type == F32 else "sse2.{}"
        return k.intrinsic("llvm.x86." + family.format(name), a.type, a.lanes, a, b)

    result = by_register(instruction, a, b)
    if fast:
        return result
    # All ones is a NaN, and `or` is cheaper than a blend.
    ones = -(a.is_nan() | b.is_nan()).to(a.type.signed)
    return (result.bitcast(a.type.signed) | ones).bitcast(a.type)


def clamped(x: Value, low: Numeric, high: Numeric) -> Value:
    """Limits that the type cannot pass cost nothing. NaN stays NaN."""
    for limit, extreme in ((low, maximum), (high, minimum)):
        if isinstance(limit, int | float) and (
            limit <= x.type.lowest if extreme is maximum else limit >= x.type.highest
        ):
            continue
        bound = x.k.value(limit, x.type, x.lanes)
        native = x.type.is_float and propagates_nan(x.k.target)
        x = float_extreme(bound, x, extreme is maximum) if native else extreme(bound, x)
    return x


def saturated_bytes(x: Value, type: Type, halfway: Callable[[Value], Value]) -> Value:
    """From 32 bits to 16, through a function of each lane, and on to 8.

    AVX2 packs within the halves of a register, and the lanes are put in order only once.
    """
    if x.k.target.isa != "avx2" or x.lanes not in (16, 32):
        return clamped(
            halfway(clamped(x, I16.lowest, I16.highest).to(I16)), type.lowest, type.highest
        ).to(type)
    pairs = ((x.part(i, 8), x.part(i + 8, 8)) for i in range(0, x.lanes, 16))
    short = [halfway(x.k.intrinsic("llvm.x86.avx2.packssdw", I16, 16, *pair)) for pair in pairs]
    name = f"llvm.x86.avx2.pack{'s' if type.is_signed else 'u'}swb"
    packed = x.k.intrinsic(name, type, 32, short[0], short[-1]).bitcast(I32)
    return packed.shuffle([0, 4, 1, 5, 2, 6, 3, 7][: x.lanes // 4]).bitcast(type)


def saturating_sum(a: Value, b: Numeric) -> Value:
    """For signed lanes of up to 16 bits."""
    if a.k.target.is_gpu:
        return clamped(a.to(I32) + a.k.value(b, I32), a.type.lowest, a.type.highest).to(a.type)
    return a.k.intrinsic(f"llvm.sadd.sat.{overload_suffix(a)}", a.type, a.lanes, *agree(a, b))


def pair_sums(a: Value, small: bool = False) -> Value:
    """Adds neighbouring integers into half as many lanes of twice the width.

    `small` promises that an unsigned lane's top bit is clear.
    """
    k, wide = a.k, a.type.doubled

    def arm(a: Value) -> Value:
        result = f"v{a.lanes // 2}i{wide.bits}"
        name = f"llvm.aarch64.neon.{'s' if wide.is_signed else 'u'}addlp.{result}"
        return k.intrinsic(f"{name}.{overload_suffix(a)}", wide, a.lanes // 2, a)

    def x86(a: Value) -> Value:
        ones = k.constant(1, a.type, a.lanes)
        bits = a.lanes * a.type.bits
        if a.type.bits == 8:
            names = {
                128: "ssse3.pmadd.ub.sw.128",
                256: "avx2.pmadd.ub.sw",
                512: "avx512.pmaddubs.w.512",
            }
        else:
            names = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
        operands = (a, ones) if a.type == U8 else (ones, a)
        return k.intrinsic(f"llvm.x86.{names[bits]}", wide, a.lanes // 2, *operands)

    if k.target.isa == "neon":
        return by_register(arm, a)
    multiplies_bytes = a.type.bits == 8 and k.target.isa != "sse2"
    if k.target.is_x86 and (
        multiplies_bytes or (a.type.bits == 16 and (a.type.is_signed or small))
    ):
        return by_register(x86, a)
    both = a.bitcast(wide)
    return (both << a.type.bits >> a.type.bits) + (both >> a.type.bits)


def multiply_high(a: Value, b: Value) -> Value:
    """The upper halves of the products of unsigned 16-bit lanes."""
    a, b = agree(a, b)
    if not a.k.target.is_x86:
        return (a.to(U32) * b.to(U32) >> 16).to(U16)

    def instruction(a: Value, b: Value) -> Value:
        name = {8: "sse2.pmulhu.w", 16: "avx2.pmulhu.w", 32: "avx512.pmulhu.w.512"}[a.lanes]
        return a.k.intrinsic(f"llvm.x86.{name}", U16, a.lanes, a, b)

    return by_register(instruction, a, b)


def short_quotient(x: Value, n: Value | int, largest: int, most_n: int) -> Value:
    """`x // n` in unsigned 16-bit lanes, for `x` up to `largest` and `n` from 1 to `most_n`."""
    k = x.k
    if isinstance(n, int):
        doubles = k.target.isa == "neon" and largest < 1 << 15
        bits = 15 if doubles else 16
        for shift in range(n.bit_length() if n.bit_count() > 1 else 0):
            scale = 1 << bits + shift
            factor = -(-scale // n)
            if (factor * n - scale) * largest < scale:
                high = _multiply_high_doubled if doubles else multiply_high
                return high(x, k.constant(factor, U16, x.lanes)) >> shift
        return x // n
    reciprocal = (65535 / n.to(I32).to(F32)).to(I32).to(U16)
    if (largest + 1) * most_n < 1 << 16:
        return multiply_high(x + 1, reciprocal)
    nearly = multiply_high(x, reciprocal)  # right, or one short
    return nearly + (x - nearly * n >= n).to(U16)


def _multiply_high_doubled(a: Value, b: Value) -> Value:
    """`a * b >> 15` on NEON, for operands below 2**15."""
    name = "llvm.aarch64.neon.sqdmulh.v8i16"
    return by_register(lambda a, b: a.k.intrinsic(name, U16, 8, a, b), a, b)


def with_sign(size: Value, model: Value) -> Value:
    """`size`, negated where `model` is negative. It must be 0 where `model` is."""
    if size.k.target.isa != "avx2" or size.type.bits > 32:
        return select(model < 0, -size, size)

    def instruction(a: Value, b: Value) -> Value:
        suffix = {8: "b", 16: "w", 32: "d"}[a.type.bits]
        wide = a.lanes * a.type.bits == 256
        name = f"avx2.psign.{suffix}" if wide else f"ssse3.psign.{suffix}.128"
        return a.k.intrinsic(f"llvm.x86.{name}", a.type, a.lanes, a, b)

    return by_register(instruction, *agree(size, model))


def narrowed(x: Value, type: Type) -> Value:
    """Converts integers that `type` holds. AVX2 can pack them only with saturation."""
    if x.k.target.isa == "avx2" and (type.bits, x.type.bits, x.lanes) == (8, 32, 32):
        return saturated_bytes(x.to(I32), type, lambda short: short)
    if x.k.target.isa == "avx2" and type.bits < x.type.bits <= 32:
        x = minimum(maximum(x.to(x.type.signed), type.lowest), type.highest)
    return x.to(type)


def small_to_float(a: Value, largest: int, type: Type) -> Value:
    """Converts integers of at most `largest` in size, by way of the cheapest type that fits."""
    if largest < 1 << 31:
        return a.to(I32).to(type)
    if largest < 1 << 51 and not _converts_long_integers(a.k.target):
        return ((a.to(I64) + _UNIT_DIGIT_BITS).bitcast(F64) - _UNIT_DIGIT).to(type)
    return (a.to(I64) if largest < 1 << 63 else a).to(type)


def whole_part(x: Value, largest: int) -> Value:
    """Rounds down positive floats of at most `largest` that are not whole."""
    if largest < 1 << 31:
        return x.to(I32)
    if largest < 1 << 51 and not _converts_long_integers(x.k.target):
        return (x - 0.5 + _UNIT_DIGIT).bitcast(I64) - _UNIT_DIGIT_BITS
    return x.to(I64)


def nearest_whole(x: Value) -> tuple[Value, Value]:
    """For a float64 below 2**51 in size: as a float and as an integer. A tie goes to even."""
    raised = x + _UNIT_DIGIT
    return raised - _UNIT_DIGIT, raised.bitcast(I64) - _UNIT_DIGIT_BITS


def _converts_long_integers(target: Target) -> bool:
    return target.isa not in ("sse2", "avx2")


def divided(x: Value, count: Value | int, reused: bool = True) -> Value:
    """`x / count`, for a whole number. Multiplying by a reciprocal in two parts is faster.

    That rounds as division does for counts below 2**14, and is within an ulp beyond. A CPU gains
    only if the count is `reused` for many vectors.
    """
    k = x.k
    if x.type != F32 or k.target.isa == "sse2" or not (reused or k.target.is_gpu):
        return x / count
    # The first part falls short, so that both have one sign and an infinity stays one.
    short = 1 - 2.0**-20
    if isinstance(count, int):
        if abs(count).bit_count() <= 1:
            return x / count
        (high,) = struct.unpack("f", struct.pack("f", short / count))
        return _fused(x, k.constant(high, F32), x * (1 / count - high))
    if k.target.isa == "ptx":
        lanes = (count.part(lane) for lane in range(count.lanes))
        near = concatenate([k.intrinsic("llvm.nvvm.rcp.approx.ftz.f", F32, 1, n) for n in lanes])
    else:
        near = 1 / count
    first = near * short
    return _fused(x, first, x * (_fused(-first, count, k.constant(1, F32)) * near))


def near_root_of_quotient(a: Value, b: Value) -> Value:
    """`(a / b).sqrt()` to 12 digits, in a fifth of the PTX instructions.

    Both are float64, and either 0 or between 1e-100 and 1e150.
    """
    k = a.k
    product = maximum(k.constant(1e-150, F64), a) * b
    lanes = (product.part(lane) for lane in range(product.lanes))
    near = concatenate([k.intrinsic("llvm.nvvm.rsqrt.approx.ftz.d", F64, 1, x) for x in lanes])
    root, error = a * near, _fused(product * near, near * -0.5, k.constant(0.5, F64))
    return select(b > 0, _fused(root, error, root), root)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, in one instruction and rounded once where the target has that."""
    return a * b + c if a.k.target.isa == "sse2" else _fused(a, b, c)


def _fused(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, rounded once."""
    a, b, c = agree(a, b, c)
    name = "fma" if a.k.target.isa == "opencl" else f"llvm.fma.{overload_suffix(a)}"
    return a.k.intrinsic(name, a.type, a.lanes, a, b, c)


def by_register(instruction: Callable[..., Value], *operands: Value) -> Value:
    """Applies an instruction of 128 bits or a wider register to vectors of any length."""
    lanes, type = operands[0].lanes, operands[0].type
    whole = max(16 // type.size, 1 << (lanes - 1).bit_length())
    step = min(whole, operands[0].k.target.vector_bytes // type.size)
    pieces = []
    for start in range(0, lanes, step):
        picks = [lane if lane < lanes else None for lane in range(start, start + step)]
        pieces.append(instruction(*(operand.shuffle(picks) for operand in operands)))
    return concatenate(pieces).part(0, lanes * pieces[0].lanes // step)


def bit_count(name: Literal["ctpop", "ctlz", "cttz"], a: Value) -> Value:
    """The set bits of an integer; or, on a CPU, the zeros above or below them."""
    if a.k.target.isa == "opencl":
        return a.k.intrinsic({"ctpop": "popcount"}[name], a.type, a.lanes, a)
    zero_is_allowed = [a.k.constant(False, BOOL)] * (name != "ctpop")
    return a.k.intrinsic(f"llvm.{name}.{overload_suffix(a)}", a.type, a.lanes, a, *zero_is_allowed)


def without_lowest(word: Value, count: Value) -> Value:
    """Clears so many of the lowest bits that are set in a 64-bit word, which has more."""
    k = word.k
    if k.target.isa in ("avx2", "avx512"):
        kept = k.constant(-1, word.type) << count.to(word.type)
        return k.intrinsic("llvm.x86.bmi.pdep.64", word.type, 1, kept, word)
    rest = k.variable(word)
    with k.loop(0, count):
        rest.set(rest.get() & rest.get() - 1)
    return rest.get()
