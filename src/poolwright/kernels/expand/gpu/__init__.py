"""The GPU kernel of im2col."""

from collections.abc import Sequence

from poolwright.kernels.expand.gpu import entry_blocks
from poolwright.kernels.registry import Kernel

KERNELS: Sequence[Kernel] = (Kernel(entry_blocks),)
