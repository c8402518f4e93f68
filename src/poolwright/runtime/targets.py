"""Descriptions of the host, of any CPU that LLVM can name, and of NVIDIA GPUs."""

import ctypes
import functools
import os
import re
import sys
from dataclasses import replace

from poolwright.codegen.target import Isa, Target
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.runtime import llvm
from poolwright.runtime.lock import LOCK

# LLVM's loader reads only ELF objects on Windows.
_TRIPLES = {
    "linux": ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"),
    "macos": ("x86_64-apple-macosx11.0", "arm64-apple-macosx11.0"),
    "windows": ("x86_64-pc-windows-msvc-elf", "aarch64-pc-windows-msvc-elf"),
}
# For a linker. With "msvc", x86 code would import `_fltused`; the conventions are the same.
LINKED_TRIPLES = {
    "linux": _TRIPLES["linux"],
    "android": ("x86_64-unknown-linux-android", "aarch64-unknown-linux-android"),
    "macos": _TRIPLES["macos"],
    "ios": ("x86_64-apple-ios13.0-simulator", "arm64-apple-ios13.0"),
    "windows": ("x86_64-pc-windows-gnu", "aarch64-pc-windows-msvc"),
    "none": ("x86_64-unknown-none-elf", "aarch64-unknown-none-elf"),
}
_HOST_SYSTEM = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")

_V3 = {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# By the name that POOLWRIGHT_ISA takes, best first: our name, LLVM's, and the features needed.
_X86_LEVELS: dict[str, tuple[Isa, str, set[str]]] = {
    "avx512": ("avx512", "x86-64-v4", _V4),
    "avx2": ("avx2", "x86-64-v3", _V3),
    "baseline": ("sse2", "x86-64", set()),
}
_NEON_ONLY = "+neon,+fp-armv8,-sve,-sme"
# LLVM shuffles with AMD's `insertq`, which has no AVX form and stalls for 30 ns in AVX code.
_NO_SSE4A = "-sse4a"

_AT_HWCAP = 16
_HWCAP_ASIMDHP, _HWCAP_ASIMDDP = 1 << 10, 1 << 20

_PROBE = """
define void @probe(ptr %bytes, ptr %halves) {
  %b = load <64 x i8>, ptr %bytes
  %b2 = add <64 x i8> %b, %b
  store <64 x i8> %b2, ptr %bytes
  %h = load <8 x half>, ptr %halves
  %h2 = fmul <8 x half> %h, %h
  store <8 x half> %h2, ptr %halves
  ret void
}
define i32 @products(ptr %first, ptr %second) {
  %a = load <32 x i8>, ptr %first
  %b = load <32 x i8>, ptr %second
  %a2 = and <32 x i8> %a, splat (i8 127)
  %a3 = zext <32 x i8> %a2 to <32 x i32>
  %b3 = sext <32 x i8> %b to <32 x i32>
  %c = sext <32 x i8> %a to <32 x i32>
  %mixed = mul <32 x i32> %a3, %b3
  %signed = mul <32 x i32> %c, %b3
  %one = call i32 @llvm.vector.reduce.add.v32i32(<32 x i32> %mixed)
  %two = call i32 @llvm.vector.reduce.add.v32i32(<32 x i32> %signed)
  %both = xor i32 %one, %two
  ret i32 %both
}
"""


def host_target() -> Target:
    """This machine, or the lower x86 level that `POOLWRIGHT_ISA` names."""
    return _host_target(os.environ.get("POOLWRIGHT_ISA", ""))


def named_target(name: str, system: str | None = None) -> Target:
    """The x86-64 or AArch64 CPU that LLVM calls `name`, under `system` (default: this one's)."""
    system = system or _HOST_SYSTEM
    if system not in _TRIPLES:
        raise ValidationError(f"system={system!r} is unknown; use one of {', '.join(_TRIPLES)}")
    is_name = isinstance(name, str) and re.fullmatch(r"(?!help$)[a-z][\w.-]{0,40}", name, re.ASCII)
    found = _probe(name) if is_name else None
    if found is None:
        raise ValidationError(
            f"target={name!r} is not a 64-bit x86 or Arm CPU that LLVM knows; "
            "use a name such as 'cortex-a53', 'neoverse-n1', 'apple-m1', 'x86-64-v3' or 'znver4'"
        )
    isa, halves, products = found
    x86_triple, arm_triple = _TRIPLES[system]
    if isa == "neon":
        return Target(isa, arm_triple, name, _NEON_ONLY, halves, byte_products=products)
    return Target(isa, x86_triple, name, f"+64bit,{_NO_SSE4A}", byte_products=products)


def linked_target(target: Target, system: str) -> Target:
    """The same CPU, for an object that a linker of `system` takes."""
    features = target.features
    if not target.is_x86:
        features += ",+reserve-x18" * (system == "none")  # the other triples say who owns it
        # A Cortex-A53 may run this, and early ones misplace a multiply-add after a load.
        features += ",+fix-cortex-a53-835769" * (not target.byte_products)
    return replace(target, triple=LINKED_TRIPLES[system][not target.is_x86], features=features)


def ptx_target(architecture: str = "sm_80") -> Target:
    """An NVIDIA GPU. The driver compiles PTX for one architecture on any later one."""
    half_maxima = int(architecture.removeprefix("sm_")) >= 80
    return Target("ptx", "nvptx64-nvidia-cuda", architecture, half_arithmetic=half_maxima)


@functools.cache
def _host_target(forced: str) -> Target:
    if forced and forced not in _X86_LEVELS:
        raise ValidationError(
            f"POOLWRIGHT_ISA={forced!r} is unknown; unset it or use one of {', '.join(_X86_LEVELS)}"
        )
    with LOCK:
        binding = llvm.binding()
        triple = binding.get_process_triple() + ("-elf" if _HOST_SYSTEM == "windows" else "")
        cpu = binding.get_host_cpu_name()
        features = binding.get_host_cpu_features()
    if triple.startswith(("aarch64", "arm64")):
        # LLVM's feature list is incomplete here, and under an emulator lacks even NEON.
        half, dot = _arm_host_has(_HWCAP_ASIMDHP), _arm_host_has(_HWCAP_ASIMDDP)
        extras = f"{'+' if half else '-'}fullfp16,{'+' if dot else '-'}dotprod"
        return Target("neon", triple, cpu, f"{_NEON_ONLY},{extras}", half, byte_products=dot)
    if not triple.startswith("x86_64"):
        raise DeviceError(f"poolwright runs on x86-64 and AArch64 CPUs, and this is {triple}")
    present = {name for name, enabled in features.items() if enabled}
    levels = [level for level, (_, _, needed) in _X86_LEVELS.items() if needed <= present]
    if not forced:
        isa, listed = _X86_LEVELS[levels[0]][0], f"{features.flatten()},{_NO_SSE4A}"
        vnni = {"avx512": "avx512vnni", "avx2": "avxvnni"}.get(isa) in present
        return Target(isa, triple, cpu, listed, byte_products=vnni)
    if forced not in levels:
        raise DeviceError(f"POOLWRIGHT_ISA={forced!r} is beyond this CPU; use {levels[0]!r}")
    isa, cpu, _ = _X86_LEVELS[forced]
    return Target(isa, triple, cpu)


def _arm_host_has(capability: int) -> bool:
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & capability)
    return _HOST_SYSTEM == "macos"


@functools.lru_cache(maxsize=256)
def _probe(name: str) -> tuple[Isa, bool, bool] | None:
    """A CPU's instruction set, and whether it multiplies halves and bytes, read from its code.

    LLVM cannot be asked for its names. It warns of one that it does not know, and then uses
    no vector registers (on x86, only in 32-bit mode).
    """
    with open(os.devnull, "wb") as nowhere, llvm.warnings_to(nowhere):
        arm = llvm.assembly(_PROBE, Target("neon", _TRIPLES["linux"][1], name))
        if ".16b" in arm:
            return "neon", re.search(r"fmul\s+v\d+\.8h", arm) is not None, "sdot" in arm
        x86 = llvm.assembly(_PROBE, Target("sse2", "i686-unknown-linux-gnu", name))
    widest = re.search(r"paddb\s+%([xyz])mm", x86)
    isas: dict[str, Isa] = {"x": "sse2", "y": "avx2", "z": "avx512"}
    return (isas[widest[1]], False, "vpdpbusd" in x86) if widest else None
