"""The CPU's pooling kernels."""

from poolwright.kernels.reduce.cpu import (
    channel_vectors,
    global_chunks,
    narrow_channels,
    plain_pieces,
    running_lines,
    separable_tiles,
    small_planes,
    small_window_rows,
    window_lanes,
    window_vectors,
)
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.selector import Kernel


def kernels_for(problem: ReduceProblem) -> list[Kernel]:
    statistic, is_layer = problem.reduction.statistic, problem.reduction.layer is not None
    return kernels(statistic.votes, statistic.ranks, bool(problem.weights), is_layer)


def kernels(
    votes: bool = True, ranks: bool = True, stencil: bool = True, layer: bool = True
) -> list[Kernel]:
    """Those for one sort of problem are in the table, and so imported, only for that."""
    table = [
        global_chunks,
        channel_vectors,
        window_vectors,
        small_planes,
        small_window_rows,
        narrow_channels,
        separable_tiles,
        running_lines,
    ]
    if votes:
        from poolwright.kernels.reduce.cpu import mode_rounds, mode_table, mode_tiles

        table += mode_rounds, mode_table, mode_tiles
    if stencil:
        from poolwright.kernels.reduce.cpu import stencil_columns

        table.append(stencil_columns)
    if ranks:
        from poolwright.kernels.reduce.cpu.ranks import (
            column_histograms,
            ranked_tiles,
            sorted_tiles,
            window_search,
        )

        table += sorted_tiles, column_histograms, ranked_tiles, window_search
    table += window_lanes, plain_pieces
    if layer:
        from poolwright.kernels.reduce.cpu import channel_filters

        table.append(channel_filters)
    return table
