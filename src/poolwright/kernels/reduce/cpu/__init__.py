"""The CPU's pooling kernels."""

from poolwright.kernels.reduce.cpu import (
    channel_filters,
    channel_vectors,
    global_chunks,
    mode_rounds,
    mode_table,
    narrow_channels,
    running_lines,
    separable_tiles,
    small_planes,
    small_window_rows,
    stencil_columns,
    window_lanes,
    window_vectors,
)
from poolwright.kernels.reduce.cpu.ranks import (
    column_histograms,
    ranked_tiles,
    sorted_tiles,
    window_search,
)
from poolwright.kernels.registry import Kernel

KERNELS: tuple[Kernel, ...] = (
    global_chunks,
    channel_vectors,
    window_vectors,
    small_planes,
    small_window_rows,
    narrow_channels,
    separable_tiles,
    running_lines,
    mode_rounds,
    mode_table,
    stencil_columns,
    sorted_tiles,
    column_histograms,
    ranked_tiles,
    window_search,
    window_lanes,
    channel_filters,
)
