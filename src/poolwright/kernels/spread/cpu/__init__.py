"""The CPU kernels that spread, from the most particular to those that fit all that is left."""

from collections.abc import Sequence

from poolwright.kernels.registry import Kernel
from poolwright.kernels.spread.cpu import (
    phases,
    planes,
    row_pattern,
    runs,
    scatter,
    sweep,
    two_passes,
)

KERNELS: Sequence[Kernel] = (
    Kernel(scatter, scatter.misfit),
    Kernel(two_passes, two_passes.misfit),
    Kernel(row_pattern, row_pattern.misfit),
    Kernel(runs, runs.misfit),
    Kernel(sweep, sweep.misfit),
    Kernel(phases),
)
INDEXED = (Kernel(planes),)
