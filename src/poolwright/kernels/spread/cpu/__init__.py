"""The CPU kernels that spread."""

from poolwright.kernels.selector import Kernel
from poolwright.kernels.spread.cpu import (
    phases,
    planes,
    row_pattern,
    runs,
    scatter,
    sweep,
    two_passes,
)

KERNELS: tuple[Kernel, ...] = (runs, row_pattern, scatter, two_passes, sweep, phases)
INDEXED = (planes,)
