"""The GPU kernel of im2col."""

from poolwright.kernels.expand.gpu import entry_blocks
from poolwright.kernels.registry import Kernel

KERNELS: tuple[Kernel, ...] = (entry_blocks,)
