"""Multiplying and adding, each with a target's best instruction for it."""

from dataclasses import dataclass

from poolwright.codegen.idioms import by_register, multiply_add, pair_sums
from poolwright.codegen.llvm import overload_suffix
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32, I8, I16, I32, I64, U8, Type
from poolwright.codegen.values import Value, agree

_PAIR_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


@dataclass(frozen=True)
class Product:
    """Each lane of the `sums` takes the products of `pack` neighbouring cells and weights.

    Where it `mixes`, they may go to any lane, so all of a register's lanes must be one filter's.
    """

    cells: Type
    weights: Type
    sums: Type
    pack: int = 1
    mixes: bool = False

    @staticmethod
    def of_codes(target: Target, pairs_suit: bool) -> "Product":
        """Exact in 32 bits. AVX2's instruction for bytes saturates, so it takes 16-bit pairs.

        Plain NEON can add two products of bytes in 16 bits, unless a weight is -128. That is
        twice as fast where the additions overlap with the products, and else no gain.
        """
        if target.byte_products:
            return Product(U8 if target.is_x86 else I8, I8, I32, 4)
        if pairs_suit and not target.is_x86 and not target.in_order:
            return Product(I8, I8, I32, 4, mixes=True)
        return Product(I16, I16, I32, 2 if target.is_x86 else 1)


def accumulated(sums: Value, cells: Value, weights: Value) -> Value:
    """One register of sums, as a `Product` describes it."""
    k, lanes = sums.k, sums.lanes
    if sums.type.is_float:
        return multiply_add(cells, weights, sums)
    if cells.lanes == lanes:
        return _fenced(sums + cells.to(I32) * weights.to(I32))
    if cells.type == I16:
        name = f"llvm.x86.{_PAIR_PRODUCTS[lanes]}"
        return _fenced(sums + k.intrinsic(name, I32, lanes, cells, weights))
    if not k.target.is_x86 and not k.target.byte_products:
        low, high = (cells.part(i, 8).to(I16) * weights.part(i, 8).to(I16) for i in (0, 8))
        return _fenced(sums + pair_sums(low + high))
    if not k.target.is_x86:
        return k.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", I32, 4, sums, weights, cells)
    name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    return k.intrinsic(name, I32, lanes, sums, cells.bitcast(I32), weights.bitcast(I32))


def _fenced(sums: Value) -> Value:
    """LLVM would reorder a chain of integer additions, and then run out of registers."""
    bits = sums.bitcast(F32)
    name = f"llvm.arithmetic.fence.{overload_suffix(bits)}"
    return sums.k.intrinsic(name, F32, bits.lanes, bits).bitcast(I32)


def fraction_of(x: Value, fraction: Value) -> Value:
    """`x * fraction / 2**31` in 32-bit lanes, with halves rounded up. `fraction` is positive."""
    x, fraction = agree(x, fraction)
    k = x.k
    if k.target.isa == "neon":
        name = "llvm.aarch64.neon.sqrdmulh.v4i32"
        return by_register(lambda a, b: k.intrinsic(name, I32, 4, a, b), x, fraction)
    if not k.target.is_x86:
        return (x.to(I64) * fraction.to(I64) + (1 << 30) >> 31).to(I32)

    def even_lanes(a: Value, b: Value) -> Value:
        a, b = (value.bitcast(I64) << 32 >> 32 for value in (a, b))
        return a * b + (1 << 30)

    def interleaved(a: Value, b: Value) -> Value:
        odd = [lane | 1 for lane in range(a.lanes)]
        low = (even_lanes(a, b).bitcast(I64.unsigned) >> 31).bitcast(I32)
        high = (even_lanes(a.shuffle(odd), b.shuffle(odd)) << 1).bitcast(I32)
        return low.shuffle([lane + lane % 2 * a.lanes for lane in range(a.lanes)], high)

    return by_register(interleaved, x, fraction)
