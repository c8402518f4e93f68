"""What lies in the lanes, and how long bands and stretches are."""

import math
from dataclasses import dataclass

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import ceil_power, cover, floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.transposition import SHUFFLE_BYTES
from poolwright.codegen.values import Int
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import LONGEST_CHAIN, Bounds, Reducer
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.folds import chain
from poolwright.kernels.windows.problem import once


@dataclass(frozen=True)
class Lines:
    pooling: Pooling
    carried: tuple[Axis[Int], ...]
    row: Axis[Int]
    channel: Axis[Int]  # the carried axis whose cells lie side by side in the lanes,
    chunk: int  # so many at a time,
    stretches: int  # for each of so many stretches of the row
    lanes: int
    tile: int  # steps whose cells are loaded together, and transposed
    band: int
    chunks: Int
    segments: Int
    length: Int  # of a segment of the row, in windows

    @property
    def totals(self) -> int:
        """How many bands' totals make up a core."""
        return (self.row.most - self.row.stride) // (self.band * self.row.stride) - 1

    @property
    def spare(self) -> int:
        """The cells of a core that those leave out."""
        return (self.row.most - self.row.stride) % (self.band * self.row.stride)

    @property
    def group(self) -> int:
        """The band of the cores."""
        return max(1, min(self.totals, max(32, math.isqrt(self.totals))))

    @property
    def unrolls(self) -> bool:
        return self.tile > 1 and self.band <= tuning.FEW_TAPS * self.tile

    @property
    def ring(self) -> int:
        return ceil_power(max(1, self.totals))

    @property
    def pieces(self) -> list[range]:
        width = self.chunk * self.stretches
        return cover(width, self.lanes) if width > self.lanes else [range(width)]

    @property
    def additions(self) -> int:
        """That a cell passes through, at most: into a total, that into a core, and backward."""
        total = max(self.band + chain(self.row.stride), chain(self.spare) + self.tile)
        return total + chain(self.totals - self.group) + self.group + self.band

    def scratch_bytes(self, reducer: Reducer) -> int:
        vectors = len(self.pieces) * self.lanes
        return sum(shared.states_bytes(reducer, n * vectors) for n in (self.band, self.ring))


@once
def describe(problem: ReduceProblem, target: Target) -> Lines:
    d = _lines(problem, target, problem.bounds())
    if d.additions > LONGEST_CHAIN:
        return _lines(problem, target, problem.bounds(long_chains=True))
    return d


def _lines(problem: ReduceProblem, target: Target, bounds: Bounds) -> Lines:
    *carried, row = problem.rows_last
    reducer = shared.quickest(problem, bounds, target)
    lanes, steps = shared.register_lanes(reducer), row.kernel // row.stride
    wanted = max(tuning.ROW_SEGMENT, tuning.STRETCH_WINDOWS * steps)
    gathered = min(lanes, 2 * tuning.SCATTERED_LANES)
    is_short = row.count < gathered * wanted
    channel = carried.pop() if carried and (problem.axes[-1].carried or is_short) else UNIT
    most = gathered
    if abs(channel.source) == 1:
        most = lanes * max(1, 2 * tuning.LIVE_VECTORS // shared.registers_for(reducer, lanes))
    chunk = problem.block_of(channel.size, most, lanes)
    filling = gathered // math.gcd(gathered, chunk) if chunk < min(4, gathered) else 1
    stretches = floor_power(max(1, min(filling, row.count // tuning.LINE_BANDS.start)))
    # Lanes that lie a power of two apart would contend for the same cache sets.
    length = stretches * (wanted // 512 * 512 + 72)
    tile = min(
        floor_power(steps - 1),
        floor_power(max(1, tuning.LIVE_VECTORS // len(reducer.identity))),
        _tile(problem, row, chunk * stretches),
    )
    bands = {min(band, steps - 1) // tile * tile for band in tuning.LINE_BANDS}
    return Lines(
        problem.pooling(bounds, shared.is_far(problem, target)),
        tuple(axis.baked() for axis in carried),
        row.baked(strides=abs(row.source) <= tuning.NEAR),
        channel.baked(strides=abs(channel.source) <= tuning.NEAR),
        chunk,
        stretches,
        lanes,
        tile,
        min(sorted(bands), key=lambda band: ((steps - 1) % band + tuning.BAND_STEPS) / band),
        Dynamic(channel.size // chunk),
        Dynamic(max(1, row.count // length)),
        Dynamic(length),
    )


def _tile(problem: ReduceProblem, row: Axis[int], lanes: int) -> int:
    reduction = problem.reduction
    is_plain = reduction.index is None and not (
        reduction.weighs or reduction.checked or reduction.parted
    )
    if not is_plain or (row.source, row.result, row.stride) != (1, 1, 1) or lanes.bit_count() > 1:
        return 1
    return min(lanes, 4, SHUFFLE_BYTES // max(reduction.source.itemsize, reduction.result.itemsize))
