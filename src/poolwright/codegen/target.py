"""What a kernel may assume about the machine that it is generated for."""

from dataclasses import dataclass
from typing import Literal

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
    # On a GPU: the most threads in one group, and the local memory that they may share.
    group_threads: int = 1024
    local_bytes: int = 48 << 10

    @property
    def vector_bytes(self) -> int:
        return _REGISTER_FILES[self.isa][0]

    @property
    def registers(self) -> int:
        return _REGISTER_FILES[self.isa][1]

    def shortest_tail(self, lanes: int) -> int:
        """A row ends in a vector that overlaps the one before, and is never masked. If it is to be
        shuffled it has this many lanes at least, since LLVM takes narrower ones apart."""
        return lanes if self.isa == "neon" else max(4, lanes // 4)

    @property
    def is_gpu(self) -> bool:
        return self.isa in ("ptx", "opencl")

    @property
    def is_x86(self) -> bool:
        return self.isa in ("sse2", "avx2", "avx512")
