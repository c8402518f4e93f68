"""The GPU kernels that spread. None needs an atomic sum."""

from poolwright.kernels.selector import Kernel
from poolwright.kernels.spread.gpu import cell_gather, gather_tiles, index_blocks, two_passes

KERNELS: tuple[Kernel, ...] = (gather_tiles, cell_gather, two_passes)
INDEXED = (index_blocks,)
