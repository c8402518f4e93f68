"""The processor's floating-point mode and its sticky exception flags, as one word.

On x86 that is MXCSR. On Arm it is FPCR in the high half and FPSR in the low.
"""

from poolwright.codegen.types import F32, I32, I64, U32
from poolwright.codegen.values import Int, Value, maximum
from poolwright.runtime.native.builder import NativeBuilder, cells


def read(k: NativeBuilder) -> Value:
    if k.target.is_x86:
        register = cells(k.local(4), I32)
        k.instruction("llvm.x86.sse.stmxcsr", register)
        return register.load().to(I64)
    control = k.intrinsic("llvm.aarch64.get.fpcr", I64, 1)
    return control << 32 | k.intrinsic("llvm.aarch64.get.fpsr", I64, 1)


def change(k: NativeBuilder, current: Value, wanted: Int) -> None:
    """Writing these registers can drain the pipeline, so they are written only if they differ."""
    wanted = k.value(wanted, I64)
    with k.when(current.differs(wanted)):
        if k.target.is_x86:
            register = cells(k.local(4), I32)
            register.store(wanted.to(I32))
            k.instruction("llvm.x86.sse.ldmxcsr", register)
        else:
            k.instruction("llvm.aarch64.set.fpsr", wanted.to(U32).to(I64))
            with k.when((current >> 32).differs(wanted >> 32)):
                k.instruction("llvm.aarch64.set.fpcr", wanted >> 32)


def standard(k: NativeBuilder) -> int:
    """Round to nearest, keep subnormals, trap nothing. Of the flags, only the usual "inexact"."""
    return 0x1FA0 if k.target.is_x86 else 0x10


def flags_raised_by(k: NativeBuilder, operands: Value, multiply: Value) -> Value:
    """The mode after a product or a plain maximum of two vectors, for the start-up self-test."""
    callers = read(k)
    change(k, callers, standard(k))
    k.call(_exercise, operands, multiply)
    after = read(k)
    change(k, after, callers)
    return after


def _exercise(k: NativeBuilder, operands: Value, multiply: Value) -> None:
    vectors = cells(operands, F32)
    a, b = vectors.load(4), (vectors + 4).load(4)
    with k.when(multiply.differs(0)):
        vectors.store(a * b)
        k.return_(0)
    vectors.store(maximum(a, b))
