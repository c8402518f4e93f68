"""What the tiles cost: each level for each of its rows, and then the way along them."""

import math

from poolwright.codegen.lanes import ceil_power, cover
from poolwright.codegen.target import Target
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.separable_tiles.along import row_passes
from poolwright.kernels.reduce.cpu.separable_tiles.sizing import Sizer, band_of, method_of, step_of
from poolwright.kernels.reduce.cpu.steps import Steps, steps_of
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.tuning import PRICES


def cost(problem: ReduceProblem, target: Target) -> float:
    s = steps_of(problem, target)
    z = Sizer(problem, s.reducer)
    row, chunk, columns = z.row, z.chunk, max(1, round(z.row.count / z.widest()))
    width, baked = math.ceil(row.count / columns), columns == 1 and shared.bakes_rows(problem, row)
    cells, chunks = min(row.size, row.spanned(width)), math.ceil(z.channel.size / chunk)
    tiles = columns * chunks * math.prod(axis.size for axis in z.carried)
    rows: float = tiles * math.prod(axis.size for axis in z.pooled)
    step = z.channel.source if chunk > 1 else row.source
    load = s.load + costs.gather(target, s.lanes, step, s.itemsize)
    load += (1 < chunk < s.lanes and row.source != chunk * step) * costs.pieced(s.lanes, chunk)
    # The first unit fills in the tables of a row's windows.
    total = s.far * (0.7 + 1.3 * (chunks > 1)) + (8 + row.adaptive * width) * PRICES.row
    if chunks > 1 and not s.far:  # pieces of pixels are not foreseen from the second cache either
        total += problem.source_bytes / tuning.CACHE_LINE * PRICES.near_line
    for axis in z.pooled:
        method, band, taps = (
            method_of(axis, s.reducer),
            band_of(axis, s.reducer),
            costs.mean_cells(axis),
        )
        pixels = z.pixels(cells, tuning.TILE_READS[method], cells)
        turns, loads, keeping, finding = math.ceil(cells / pixels), taps, s.write, PRICES.window
        if method == "unrolled":
            together = step_of(axis, band, s.reducer)
            (loads, combines), finding = costs.slid(axis, together), 0
            is_baked = baked and axis.count <= band and axis is z.pooled[-1]
            keeping += (
                (not (s.reducer.idempotent or is_baked))
                * min(loads, axis.before / together)
                * s.blank
            )
        elif method == "looped":
            combines, finding = taps, finding + turns * PRICES.loop
        else:
            loads = combines = (2 * axis.stride * (band - 1) + taps) / band
            keeping = (
                s.read + 2 * s.write if method == "sliding" else 3 * (s.read + s.combine + s.write)
            )
            finding += (axis.stride > 1) * 2 * turns * PRICES.loop
        vectors = turns * len(cover(pixels * chunk, s.lanes))
        each = vectors * (loads * load + combines * s.combine + keeping) + finding
        if axis is z.pooled[0] and taps * cells * z.channel.size * s.itemsize > tuning.near_bytes(
            target, 3 / 4
        ):
            each += loads * cells * chunk * s.itemsize / tuning.CACHE_LINE * PRICES.near_line / 2
        rows, tiles, load = (
            rows * axis.count / axis.size,
            tiles * math.ceil(axis.count / band),
            s.read,
        )
        total += rows * (each + (axis is not z.pooled[-1]) * PRICES.loop)
    return total + rows * (_along(s, z, width) + (not baked) * PRICES.row) + tiles * PRICES.window


def _along(s: Steps, z: Sizer, width: int) -> float:
    """For one row of a tile."""
    row, chunk, lanes, target = z.row, z.chunk, s.lanes, s.reducer.target
    pixels = z.written(width)
    vectors = math.ceil(width / pixels) * len(cover(pixels * chunk, lanes))
    edges = 1 if row.adaptive else row.clipped * min(1, 2 * pixels / row.count)
    total = vectors * ((1 - edges) * s.finish + edges * s.edge)
    total += vectors * (chunk > 1 and chunk % lanes > 0 and row.stride == 1) * 2 * PRICES.store
    total += ((z.channel if chunk > 1 else row).result != 1) * width * chunk * PRICES.lane
    if z.across:
        used = min(lanes, max(4, ceil_power(row.most)))
        each = (
            math.ceil(row.most / used) * (s.read + s.combine)
            + (row.adaptive and row.most > lanes) * PRICES.loop
        )
        return total + width * (each + 2 * s.parts * (1 + (used > 8)) * PRICES.shuffle + s.combine)
    if row.adaptive:
        tap = math.ceil(chunk / lanes) * (s.read + s.combine) + PRICES.loop
        return total + width * (int(z.per_window) + 2) * tap
    if z.unrolled:
        loads, combines = costs.slid(row, pixels)
        return total + vectors * (loads * s.read + combines * s.combine)
    *early, last = (len(p.wide) + len(p.single) for p in row_passes(row.most, s.reducer.idempotent))
    if z.shifts:  # two loads, and then half a term for each shift
        early, last = [2 + len(z.shifts) // 2], 1
    elif row.stride > 1 and chunk < lanes and row.most > 2:
        early, last = [*early, last], 1
    pick = costs.gather(target, lanes, row.stride, s.size, baked=True)
    if chunk > 1:
        sources = min(row.stride, lanes / chunk + 1) * (row.stride > 1 and chunk % lanes > 0)
        pick = sources * costs.shuffle(target, s.size)
    term = s.parts * PRICES.split_load + s.combine
    total += row.spanned(width) * chunk / lanes * (sum(early) * term + len(early) * s.write)
    return total + vectors * last * (s.parts * pick + term)
