"""The GPU kernels that spread. None needs an atomic sum."""

from collections.abc import Sequence

from poolwright.kernels.registry import Kernel
from poolwright.kernels.spread.gpu import cell_gather, gather_tiles, index_blocks

KERNELS: Sequence[Kernel] = (Kernel(gather_tiles, gather_tiles.misfit), Kernel(cell_gather))
INDEXED = (Kernel(index_blocks),)
