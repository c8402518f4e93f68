"""The GPU's pooling kernels."""

from poolwright.kernels.reduce.gpu import (
    axis_passes,
    group_search,
    mode_table,
    ranked_tiles,
    separable_tiles,
    sorted_columns,
    staged_tiles,
    stencil_columns,
    team_loops,
    thread_scans,
    thread_tiles,
)
from poolwright.kernels.selector import Kernel

KERNELS: tuple[Kernel, ...] = (
    thread_tiles,
    staged_tiles,
    stencil_columns,
    team_loops,
    separable_tiles,
    axis_passes,
    mode_table,
    sorted_columns,
    ranked_tiles,
    group_search,
    thread_scans,
)
