"""Blending one slab of tiles after another, and writing the rows that are finished."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from poolwright.core.arguments import as_integer, refusal
from poolwright.core.dtypes import as_dtype
from poolwright.interop.tiles import kinds
from poolwright.interop.tiles.blending import (
    Canvas,
    Job,
    Mapper,
    Sheet,
    rounded_for,
    shared_frame,
    spread_weights,
    tile_count,
)
from poolwright.interop.tiles.tiling import Block, Frame, Returned, Run, Tiling

# A wider slab, on its way to a store, is cut into columns. Tiles on a cut are then mapped twice.
MOST_SLAB_BYTES = 512 << 20


def map_slabs(mapper: Mapper, x: Any, out: Any, progress: bool) -> Any:
    tiling, like = mapper.tiling, kinds.workplace_of(x)
    blocks, grain = _blocks(tiling, x, out)
    jobs = list(itertools.product(np.ndindex(tiling.images), blocks))
    results = mapper.results(x, jobs)
    if progress:
        from tqdm.auto import tqdm

        results = iter(tqdm(results, total=tile_count(jobs), unit="tile"))
    results = itertools.chain([next(results)], results)
    returned = mapper.returned
    assert returned is not None
    shape = tiling.shape(returned.frame)
    if out is not None and tuple(out.shape) != shape:
        raise refusal("out.shape", tuple(out.shape), f"the result's is {shape}; give out the same")
    result = kinds.empty(shape, returned.dtype, kinds.home_of(x)) if out is None else out
    # A caller's array gets only finished cells, whatever goes wrong.
    in_place = out is None and returned.dtype == returned.precision
    weights = spread_weights(tiling, returned, like)
    for job in jobs:
        _blend(job, results, weights, returned, result, in_place, grain)
    next(results, None)  # which closes the bar
    return kinds.as_given(result, x) if out is None else out


def _blend(
    job: Job,
    results: Iterator[Any],
    weights: Any,
    returned: Returned,
    result: Any,
    in_place: bool,
    grain: int,
) -> None:
    image, (down, *across) = job
    frame, extents = returned.frame.folded, [run.extent for run in across]

    def sheet(rows: int, frame: Frame) -> Sheet:
        return Sheet.over([slice(0, rows), *extents], frame, returned.precision, weights)

    if in_place:
        shape = frame.sized([run.wanted.stop for run in job[1]])
        whole = kinds.brought(result, weights)[image].reshape(shape)
        means = Sheet(whole, frame, [0] * len(job[1]))
    else:
        means = sheet(_height(down, grain), frame)
    canvas = Canvas(means, totals := sheet(down.side, shared_frame(frame)), kinds.team_for(result))
    totals.array[...] = 0
    for top, following in itertools.zip_longest(down.starts, down.starts[1:]):
        canvas.add_tiles((down._replace(starts=[top]), *across), results, weights)
        stop = top + down.side
        done = stop if following is None else following - following % grain
        if not in_place and done > means.origin[0]:
            cells = [slice(means.origin[0], done), *[run.wanted for run in across]]
            rows = means[cells].reshape(returned.frame.sized([c.stop - c.start for c in cells]))
            _write(result, (*image, *returned.frame.cut(cells)), rows)
            means.scroll(done, stop)
        if following is not None:
            totals.scroll(following, stop)
            totals.array[:, stop - following :] = 0


def _height(down: Run, grain: int) -> int:
    """Finished rows wait for the others of their chunk."""
    return down.side + max(start % grain for start in down.starts)


def _write(result: Any, index: tuple[Any, ...], rows: Any) -> None:
    rows = kinds.brought(rows, kinds.home_of(result))
    result[index] = rounded_for(as_dtype(result.dtype), rows)


def _blocks(tiling: Tiling, x: Any, out: Any) -> tuple[list[Block], int]:
    """The columns, and the rows that are written together. Both suit the chunks of `out`."""
    down, *across = whole = tiling.whole
    if out is None or type(out) is np.ndarray or kinds.home_of(out) is not kinds.HOST:
        return [whole], 1
    grains = _grains(tiling, out)
    grain = grains[0] if grains[0] <= down.side else 1
    cells = math.prod(tiling.images) * math.prod(run.wanted.stop for run in whole)
    read = math.prod(x.shape) // cells * as_dtype(x.dtype, "x.dtype").itemsize * down.side
    size, channels = max(4, out.dtype.itemsize), math.prod(out.shape) // cells
    sharing = channels if tuple(out.shape[-1:]) != (whole[-1].wanted.stop,) else 1
    column_bytes = read + size * (channels * _height(down, grain) + sharing * down.side)

    def widest(runs: list[Run]) -> int:
        return max(run.starts[-1] + run.side - run.starts[0] for run in runs)

    def divided(axis: int) -> list[Run] | None:
        """The axis in one more part, if those are still worth the tiles that they share."""
        run, count, unit = across[axis], len(parts[axis]) + 1, grains[axis + 1]
        if (size := run.wanted.stop) // count < run.side:
            return None
        unit = unit if unit <= size // count else 1
        edges = [*(round(size * i / count / unit) * unit for i in range(count)), size]
        return [run.touching(*pair) for pair in itertools.pairwise(edges)]

    parts = [[run] for run in across]
    while column_bytes * math.prod(map(widest, parts)) > MOST_SLAB_BYTES:
        if not (finer := {axis: runs for axis in range(len(parts)) if (runs := divided(axis))}):
            break
        axis = max(finer, key=lambda axis: widest(parts[axis]) / across[axis].side)
        parts[axis] = finer[axis]
    return [(down, *runs) for runs in itertools.product(*parts)], grain


def _grains(tiling: Tiling, out: Any) -> list[int]:
    """The sides of its chunks along the tiled axes, which are found by their lengths."""
    chunks = getattr(out, "shards", None) or getattr(out, "chunks", None) or [1] * len(out.shape)
    axes = iter(list(zip(out.shape, chunks, strict=True))[len(tiling.images) :])
    sizes = [run.wanted.stop for run in tiling.whole]
    return [next((as_integer(c) or 1 for n, c in axes if n == size), 1) for size in sizes]
