"""How this processor reports the hazards of a fast kernel, and whether it can be trusted to."""

import ctypes
import functools
import math

from poolwright.codegen.program import Hazard
from poolwright.runtime.bridge import routine_address
from poolwright.runtime.targets import host_target

# The flags in x86's MXCSR, and in Arm's FPSR.
_BITS = {Hazard.INVALID: (0x1, 0x1), Hazard.OVERFLOW: (0x8, 0x4), Hazard.UNDERFLOW: (0x10, 0x8)}


@functools.cache
def status_bits(hazards: Hazard, x86: bool) -> int:
    return sum(_BITS[hazard][not x86] for hazard in hazards)


def trials(x86: bool) -> list[tuple[Hazard, float, float, bool]]:
    """The flag that two numbers must raise, in their product or else in their plain maximum."""
    products = [
        (Hazard.NONE, 1.0, 3.0, True),
        (Hazard.INVALID, 0.0, math.inf, True),
        (Hazard.OVERFLOW, 1e30, 1e30, True),
        (Hazard.UNDERFLOW, 1e-30, 1e-30, True),
    ]
    return products + [(Hazard.INVALID, math.nan, 1.0, False)] * x86


@functools.cache
def flags_are_kept() -> bool:
    """Some emulators, and Valgrind, do not raise the flags."""
    x86 = host_target().is_x86
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
    flags_raised_by = prototype(routine_address("flags_raised_by"))
    return all(
        flags_raised_by((ctypes.c_float * 8)(*[a] * 4, *[b] * 4), multiply)
        & status_bits(~Hazard.NONE, x86)
        == status_bits(hazard, x86)
        for hazard, a, b, multiply in trials(x86)
    )
