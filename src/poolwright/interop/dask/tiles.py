"""Regrouping chunks into tiles that hold whole blocks of a pyramid's first levels.

A tile is a group of whole chunks, less a rim where the group's edge cuts through blocks. The rims
make thin tiles of their own, the seams. So no chunk waits in memory for a neighbour in another
group, in whatever order Dask reads them.
"""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from poolwright.core.levels import Level

_MOST_IN_SEAMS = 0.25  # of all cells
_LARGE_BLOCK = 512  # cells; the parts of larger blocks cost less than seams do
_MOST_JOINED_CHUNKS = 4  # however large they are, if even the first level needs that


class AxisTiles(NamedTuple):
    group_edges: list[int]
    edges: list[int]
    result_edges: list[int]  # those that remain if each seam goes with the tile before it
    in_seams: float


def tiling(
    chunk_edges: Sequence[Sequence[int]], levels: Sequence[Level], most_cells: int
) -> tuple[int, list[AxisTiles]]:
    """How many of `levels` have their blocks within tiles, and the tiles along each axis."""
    sides = [max(map(int.__sub__, edges[1:], edges)) for edges in chunk_edges]
    depths = range(len(levels), 0, -1)
    cells = [math.prod(min(w.kernel, w.size) for w in level) for level in levels]
    attempts = [
        *((d, most_cells, 0) for d in depths if d == len(levels) or cells[d - 1] >= _LARGE_BLOCK),
        # Thin seams first, since they wait in memory.
        *((d, most_cells, _MOST_IN_SEAMS) for d in depths if d == 1 or cells[d - 2] < _LARGE_BLOCK),
        (1, _MOST_JOINED_CHUNKS * math.prod(sides), _MOST_IN_SEAMS),
    ]
    for depth, room, in_seams in attempts:
        tiles = _grown(chunk_edges, [w.kernel for w in levels[depth - 1]], list(sides), room)
        if sum(along.in_seams for along in tiles) <= in_seams:
            return depth, tiles
    return 0, [_along(edges, 1, 0) for edges in chunk_edges]


def _grown(
    chunk_edges: Sequence[Sequence[int]], block: list[int], sides: list[int], room: int
) -> list[AxisTiles]:
    """Doubles the groups along the axis with most in seams, while they have room."""
    tiles = list(map(_along, chunk_edges, block, sides))
    while 2 * math.prod(sides) <= room and any(along.in_seams for along in tiles):
        axis = max(range(len(sides)), key=lambda a: (tiles[a].in_seams, block[a] / sides[a]))
        sides[axis] = min(2 * sides[axis], chunk_edges[axis][-1])
        tiles[axis] = _along(chunk_edges[axis], block[axis], sides[axis])
    return tiles


def _along(chunk_edges: Sequence[int], block: int, side: int) -> AxisTiles:
    """A group ends at the first edge between blocks, or else before it grows past `side`."""
    size, start = chunk_edges[-1], 0
    groups, ends, seams = [0], {0}, {}
    while start < size:
        first = bisect.bisect(chunk_edges, start)
        near = chunk_edges[first : max(first + 1, bisect.bisect(chunk_edges, start + side))]
        start = next((edge for edge in near if edge % block == 0 or edge == size), near[-1])
        end = min(size, -(-start // block) * block)
        groups.append(start)
        ends.add(end)
        if end != start:
            seam = start // block * block
            seams[seam] = end - seam
    return AxisTiles(groups, sorted(ends | seams.keys()), sorted(ends), sum(seams.values()) / size)
