"""What a kernel may assume about the machine that it is generated for."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

Isa = Literal["sse2", "avx2", "avx512", "neon", "ptx", "opencl"]

# Bytes in a vector register (on GPUs, in the widest load), and how many such registers there are.
_REGISTER_FILES: dict[Isa, tuple[int, int]] = {
    "sse2": (16, 16),
    "avx2": (32, 16),
    "avx512": (64, 32),
    "neon": (16, 32),
    "ptx": (16, 16),
    "opencl": (16, 16),
}


class Caches(NamedTuple):
    """Bytes of data that one core can count on."""

    first: int = 32 << 10
    second: int = 1 << 20
    last: int = 32 << 20


# KiB, by how LLVM's name for the CPU starts. Asking the system would not do: on a chip with two
# kinds of core the answer changes from run to run, and the order of a sum would with it.
_CACHES = {
    ("znver5", "znver6"): (48, 1024, 32768),
    ("znver1", "znver2", "znver3"): (32, 512, 32768),
    ("haswell", "broadwell"): (32, 256, 16384),
    ("icelake", "tigerlake", "alderlake", "raptorlake", "meteorlake"): (48, 1280, 24576),
    ("sapphirerapids", "emeraldrapids", "graniterapids"): (48, 2048, 32768),
    ("cortex-a3", "cortex-a5"): (32, 256, 1024),
    ("cortex-a7",): (32, 512, 2048),
    ("neoverse", "cortex-x"): (64, 1024, 32768),
    ("apple",): (64, 3072, 12288),
}


@functools.cache
def _caches(cpu: str) -> Caches:
    known = (sizes for names, sizes in _CACHES.items() if cpu.startswith(names))
    return Caches(*(size << 10 for size in next(known, ())))


@dataclass(frozen=True)
class Target:
    """An instruction set, and LLVM's names for the machine.

    "avx2" is x86-64-v3 (with FMA and F16C) and "avx512" is x86-64-v4.
    """

    isa: Isa
    triple: str = ""
    cpu: str = ""
    features: str = ""
    half_arithmetic: bool = False
    float64: bool = True
    byte_products: bool = False  # one instruction adds four to a 32-bit sum: VNNI, or sdot
    # On a GPU: the most threads in one group, and the local memory that they may share.
    group_threads: int = 1024
    local_bytes: int = 48 << 10

    @property
    def vector_bytes(self) -> int:
        return _REGISTER_FILES[self.isa][0]

    @property
    def registers(self) -> int:
        return _REGISTER_FILES[self.isa][1]

    @property
    def caches(self) -> Caches:
        return _caches(self.cpu)

    @property
    def in_order(self) -> bool:
        return self.cpu.startswith(("cortex-a3", "cortex-a53", "cortex-a55"))

    @property
    def shuffled_bytes(self) -> int:
        """The narrowest lanes that one instruction moves to anywhere in a register."""
        return {"neon": 1, "avx512": 2}.get(self.isa, 4)

    def shortest_tail(self, lanes: int) -> int:
        """A row ends in a vector that overlaps the one before, and is never masked. If it is to be
        shuffled it has this many lanes at least, since LLVM takes narrower ones apart."""
        return lanes if self.isa == "neon" else max(4, lanes // 4)

    @property
    def is_gpu(self) -> bool:
        return self.isa in ("ptx", "opencl")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def is_x86(self) -> bool:
        return self.isa in ("sse2", "avx2", "avx512")
