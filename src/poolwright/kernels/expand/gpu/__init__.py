"""The GPU kernels of im2col."""

from poolwright.kernels.expand.gpu import entry_blocks, listed_entries
from poolwright.kernels.selector import Kernel

KERNELS: tuple[Kernel, ...] = (entry_blocks, listed_entries)
