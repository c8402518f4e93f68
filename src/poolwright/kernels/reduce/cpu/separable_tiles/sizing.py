"""The shape of the tiles, and the workspace that they need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.lanes import ceil_power, cover, rung
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64
from poolwright.codegen.values import Int, ceil_div
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.cpu import shared
from poolwright.kernels.reduce.cpu.separable_tiles.along import run_up, slide_shifts
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.reducer import LONGEST_CHAIN, Reducer
from poolwright.kernels.windows.axis import UNIT, Axis
from poolwright.kernels.windows.folds import chain
from poolwright.kernels.windows.operands import array_bytes
from poolwright.kernels.windows.problem import once

_LONGEST_BAND = 100  # keeps a running sum's chain of additions short enough for float32
_PASS_CHAIN = 4  # additions that a cell passes through in one pass along a row

# Unrolled: `step` windows at a time in registers. Looped: one window at a time.
# Running: running combinations backward and forward from the cells that a whole band shares.
# Sliding: for exact sums alone, adds the rows that enter a window and takes off those that leave.
Method = Literal["unrolled", "looped", "running", "sliding"]
CORE_ROWS = 8  # that the running method reads at a time


@dataclass(frozen=True)
class Level:
    """An outer axis. Its windows are done in `bands`, and handed on `group` at a time."""

    axis: Axis[Int]
    method: Method
    step: int
    group: int
    band: Int
    bands: Int
    reach: Int  # no band has more cells

    @property
    def kept_rows(self) -> Int:
        """Rows of states that last from one window to the next."""
        return self.band + 1 if self.method == "running" else int(self.method == "sliding")


@dataclass(frozen=True)
class Tiles:
    pooling: Pooling
    carried: tuple[Axis[Int], ...]
    levels: tuple[Level, ...]
    row: Axis[Int]
    channel: Axis[Int]
    chunk: int  # channels in a tile
    chunks: Int
    columns: Int  # tiles along a row
    width: Int  # no tile has more windows along a row
    pitch: Int  # states from one row of a tile to the next
    short_rows: bool  # a tile has whole rows, whose length is baked in
    across: bool  # vectors run along each window of a row, and are then folded across
    foresees: bool  # a row of results is fetched while the passes along the row run
    unrolled: bool  # taps lie whole vectors apart, so neighbouring windows share registers
    shifts: tuple[int, ...]  # if there are any, sums slide along a row
    lanes: int
    pixels_in: int  # that one turn of a loop along a row reads,
    pixels_out: int  # and writes

    @property
    def counts(self) -> list[Int]:
        """What the units of work count through."""
        bands = (level.bands for level in self.levels)
        return [*(axis.count for axis in self.carried), self.chunks, self.columns, *bands]

    @property
    def slack(self) -> int:
        """The states beside a tile that whole vectors may touch."""
        return math.ceil(run_up(self.row.most, self.shifts, self.lanes) / 64 + 1) * 64

    def slots_of(self, pixels: int) -> int:
        """The room that the vectors of a turn take when they are stored apart."""
        pieces = cover(pixels * self.chunk, self.lanes)
        return len(pieces) * (self.lanes if pixels > 1 else len(pieces[0]))

    def item(self, depth: int) -> Int:
        """The states that one window of a level leaves for the levels inside it."""
        return math.prod([level.reach for level in self.levels[depth + 1 :]], start=self.pitch)

    def slots(self, depth: int) -> Int:
        """The same, when vectors that overlap in a row are stored apart."""
        turns = ceil_div(self.pitch, self.pixels_in * self.chunk)
        border = self.row.border
        singles = border.before + border.after + self.pixels_in if border else 0
        row = turns * self.slots_of(self.pixels_in) + singles * self.slots_of(1)
        return self.item(depth) // self.pitch * row

    @property
    def rows_at_once(self) -> int:
        """Short rows pass through `rows` together, so that no load waits for a store."""
        return self.levels[-1].group if self.short_rows else 1

    @property
    def packs_windows(self) -> bool:
        """Whether several windows of the row, with their shares, lie side by side in a vector."""
        return bool(self.row.shares) and self.across and self.row.most in (2, self.lanes // 2)

    @property
    def pairs_pixels(self) -> bool:
        """Whether each window of the row is parts of two small pixels, as in enlarging a photo."""
        return bool(self.row.shares) and not self.across and self.row.most == 2

    @property
    def shares(self) -> Int:
        """The room for those of a window of the row, which whole vectors may read."""
        if self.packs_windows or self.pairs_pixels:
            return self.row.most
        return (self.row.kernel + 1 + self.lanes) // 4 * 4 if self.row.shares else 0

    def scratch_bytes(self, reducer: Reducer) -> int:
        lengths = [self.pitch * self.rows_at_once + 2 * self.slack] * 2
        for depth, level in enumerate(self.levels):
            lengths.append(level.group * self.item(depth) + 2 * self.slack)
            lengths.append(level.kept_rows * self.slots(depth))
        states = sum(shared.states_bytes(reducer, int(length)) for length in lengths)
        states += int(array_bytes(reducer.identity[0][0], self.width * self.shares))
        return states + 3 * int(array_bytes(I64, self.width))


def _fewest_cells(row: Axis[int], windows: int) -> int:
    """No tile of so many windows has fewer real cells."""
    w = row.in_memory
    if w.adaptive:
        return max(1, int(windows * w.parts.window // w.parts.cell))
    before, beyond = w.before, max(0, w.overhang)
    lost = before + beyond if windows == w.count else max(before, beyond)
    return max(1, min(w.size, row.spanned(windows) - lost))


@once
def size_tiles(problem: ReduceProblem, target: Target) -> Tiles:
    """Starts large, and shrinks whichever side loses least to the cells that neighbours share."""
    sizer = Sizer(problem, shared.sketch(problem, target))
    width, bands = sizer.widest(), [band_of(axis, sizer.reducer) for axis in sizer.pooled]
    while True:
        tiles = sizer.describe(width, bands)
        size = tiles.scratch_bytes(sizer.reducer)
        sides = [
            band / max(1, axis.overlap) if band > 1 else 0
            for axis, band in zip(sizer.pooled, bands, strict=True)
        ]
        may_narrow = width * sizer.chunk >= 16 * sizer.lanes and sizer.per_window >= 1
        along = width / max(1, sizer.sharing) / 2 if may_narrow else 0
        if size <= tuning.tile_bytes(target) or max(along, *sides) < (
            1.5 if size <= tuning.MOST_WORKSPACE else 0.01
        ):
            return tiles
        if along > max(sides):
            width = math.ceil(width / 2)
        else:
            bands[sides.index(max(sides))] //= 2


class Sizer:
    def __init__(self, problem: ReduceProblem, reducer: Reducer) -> None:
        self.problem, self.reducer = problem, reducer
        *outer, self.row, self.channel = problem.with_channels
        self.lanes = shared.register_lanes(reducer)
        # Down a series of wide rows, running combinations beat doubling.
        if problem.is_line and self.channel.size >= 8 * self.lanes:
            outer, self.row, self.channel = [*outer, self.row], self.channel, UNIT
        self.carried = [axis for axis in outer if axis.carried]
        self.pooled = [axis for axis in outer if not axis.carried]
        self.pooled = self.pooled or [self.carried.pop() if self.carried else UNIT]
        self.vectors = max(1, tuning.LIVE_VECTORS // shared.registers_for(reducer, self.lanes))
        channels, vectors = self.channel.size, self.vectors
        if (
            problem.outputs // channels < tuning.FEW_PIXELS
        ):  # the channels must give threads their work
            narrow = tuning.NARROW_CHUNK_BYTES // reducer.target.vector_bytes
            vectors = min(vectors, max(narrow, channels // (self.lanes * tuning.ENOUGH_UNITS // 2)))
        self.chunk = problem.block_of(channels, vectors * self.lanes, self.lanes)
        w = self.row.window
        self.per_window = w.size / w.count if w.adaptive else w.stride
        self.sharing = 1 if w.adaptive else w.span / w.stride
        far_apart = self.per_window >= min(self.lanes / 2, tuning.FAR_APART) and self.sharing <= 3
        # No constant shuffle picks out adaptive windows, however close they lie.
        self.across = (far_apart or w.adaptive) and self.chunk == w.dilation == 1
        is_regular = not (self.across or w.adaptive)
        self.unrolled = is_regular and self.chunk % self.lanes == 0 and _shares(self.row)
        self.unrolled &= self.row.most <= tuning.SHARED_TAPS and not reducer.heavy
        self.together = step_of(self.row, self.row.count, reducer)
        slides = is_regular and not self.unrolled
        self.shifts = slide_shifts(reducer, w.kernel, w.dilation * self.chunk) if slides else ()
        writes = 1 + (self.row.most == 2) if self.across else shared.narrowing(reducer)
        self.writes = tuning.TURN_VECTORS if self.per_window == 1 else writes  # vectors in a turn

    def widest(self) -> int:
        """The windows along a row that a tile has if there is room."""
        if self.per_window < 1:
            return self.row.count
        # Where windows share little, long reads matter more than the cache.
        row_bytes = tuning.near_bytes(
            self.reducer.target, 1 / 4 if self.sharing > tuning.SHARES else 1
        )
        filling = row_bytes / (self.chunk * self.reducer.state_bytes * self.per_window)
        return math.ceil(max(filling, 8 * self.sharing, 8 * self.lanes / self.chunk))

    def describe(self, width: int, bands: Sequence[int]) -> Tiles:
        problem, row, chunk, lanes = self.problem, self.row, self.chunk, self.lanes
        count, channels, target = row.count, self.channel.size, self.reducer.target
        columns = max(1, round(count / width))
        widest, fewest = math.ceil(count / columns), count // columns
        baked = columns == 1 and shared.bakes_rows(problem, row) and not row.shares
        pitch, gap = row.spanned(widest) * chunk, lanes + run_up(row.most, self.shifts, lanes)
        pitch = pitch if baked else Dynamic(_spread(pitch + gap, lanes))
        row_bytes = pitch * self.reducer.state_bytes
        levels = tuple(
            _level(axis, band, self.reducer, row_bytes if baked and axis is self.pooled[-1] else 0)
            for axis, band in zip(self.pooled, bands, strict=True)
        )
        is_known = channels == chunk or problem.bakes_channels(channels)
        row_axis = row.baked(
            size=baked, strides=is_known and abs(row.source) <= tuning.NEAR * channels
        )
        if self.across and row.most <= lanes * (tuning.TURN_VECTORS if row.shares else 1):
            # Then a known number of vectors holds any window.
            most = min(ceil_power(row.most), math.ceil(row.most / lanes) * lanes)
            row_axis = replace(row_axis, most=min(row_axis.most, most))
        elif row.shares and row.most == 2 and chunk <= min(tuning.COLOURS, lanes):
            row_axis = replace(row_axis, most=2)
        additions = sum(map(_chain, levels)) + self._row_chain(row_axis)
        bounds = problem.bounds([*(v.axis for v in levels), row_axis], additions > LONGEST_CHAIN)
        if not problem.whole:
            bounds = replace(bounds, axis_taps=max(row_axis.most, *(v.axis.most for v in levels)))
        method, cells = levels[0].method, _fewest_cells(row, fewest)
        # Methods that keep no rows read many at once, which keeps a cache busy but not memory.
        waits = levels[0].kept_rows != 0 or shared.is_remote(problem, target)
        waits |= bool(self.pooled[0].shares) and self.pooled[0].most > tuning.MOST_STREAMS
        is_dense = problem.finishes and not baked and row.stride == 1 and row.result == chunk
        return Tiles(
            problem.pooling(
                bounds, waits and row.source == chunk and shared.is_far(problem, target)
            ),
            tuple(axis.baked() for axis in self.carried),
            levels,
            row_axis,
            self.channel.baked(size=is_known, strides=abs(self.channel.source) <= tuning.NEAR),
            chunk,
            channels // chunk if is_known else Dynamic(channels // chunk),
            1 if baked else Dynamic(columns),
            widest if baked else Dynamic(widest),
            pitch,
            baked,
            self.across,
            is_dense and shared.is_remote(problem, target),
            self.unrolled,
            self.shifts,
            lanes,
            self.pixels(row.in_memory.size if baked else cells, tuning.TILE_READS[method], cells),
            self.written(fewest),
        )

    def written(self, windows: int) -> int:
        """How many of so many windows one turn writes."""
        if self.unrolled and self.problem.is_fleeting:
            return rung(self.together, windows)
        if self.unrolled:
            return math.ceil(windows / math.ceil(windows / self.together))
        return self.pixels(windows, self.writes, windows)

    def _row_chain(self, row: Axis[Int]) -> int:
        if row.adaptive or self.across or self.unrolled:
            return chain(row.most)
        return _PASS_CHAIN * self.row.most.bit_length() // 2

    def pixels(self, length: int, vectors: int, most: int) -> int:
        """The pixels of one turn of a loop: a short row whole, else about so many vectors."""
        chunk, lanes, vectors = self.chunk, self.lanes, min(vectors, self.vectors)
        is_fleeting = self.problem.is_fleeting
        if length <= most and length * chunk <= (vectors + 2) * lanes and not is_fleeting:
            return length
        whole = lanes // math.gcd(lanes, chunk)
        if whole * chunk <= 4 * lanes:
            pixels = whole * max(1, vectors * lanes // (whole * chunk))
        else:
            pixels = max(1, 4 * lanes // chunk)
        return rung(pixels, most) if is_fleeting else min(pixels, most)


def method_of(axis: Axis[int], reducer: Reducer) -> Method:
    sharing = axis.overlap if axis.dilation == 1 else 1
    is_small = axis.size <= tuning.TILE_BAND and axis.most <= tuning.SHARED_TAPS
    if axis.shares:
        return "looped"
    if reducer.invertible and sharing > tuning.SLIDES and not (is_small or axis.adaptive):
        return "sliding"
    # States of many parts leave too few registers to share rows in.
    runs = tuning.SLIDES if len(reducer.identity) > 3 else tuning.RUNS
    if costs.crowd(axis.source * reducer.source.size, axis.spanned(tuning.TURN_VECTORS)):
        runs = tuning.TURN_VECTORS
    if axis.size > tuning.BAKED_ROW and sharing > runs:
        return "running"
    if not axis.adaptive and axis.most <= (
        tuning.SHARED_TAPS if sharing > tuning.SHARES else tuning.LONE_TAPS
    ):
        return "unrolled"
    return "looped" if axis.most <= tuning.MOST_TAPS and sharing < 4 else "running"


def band_of(axis: Axis[int], reducer: Reducer) -> int:
    w, method = axis.window, method_of(axis, reducer)
    if method == "sliding":  # a band starts by adding up a whole window
        few = 4 * w.kernel // w.stride
        return min(w.count, max(2 * tuning.TILE_BAND, few, min(3 * few, w.count // 8)))
    if w.shares:  # a unit of work may have to fill in the tables of the row
        return max(1, min(w.count // tuning.FEWEST_CHUNKS, 8 * tuning.TILE_BAND // axis.most))
    if method != "running":
        return min(
            w.count,
            tuning.TILE_BAND
            if axis.overlap > tuning.SHARES
            else max(1, 4 * tuning.TILE_BAND // axis.most),
        )
    if w.adaptive or w.dilation > 1:
        return 1
    # The windows of a band must have a cell in common.
    return min(w.count, math.ceil(w.kernel / w.stride), _LONGEST_BAND)


def _shares(axis: Axis[int]) -> bool:
    return axis.dilation == 1 and axis.overlap > tuning.SHARES


def step_of(axis: Axis[int], band: int, reducer: Reducer) -> int:
    """How many windows the unrolled method takes at once."""
    most = tuning.LIVE_VECTORS if axis.kernel >= tuning.FEW_TAPS else tuning.TURN_VECTORS
    return min(band, max(1, most // len(reducer.identity))) if _shares(axis) else 1


def _level(axis: Axis[int], band: int, reducer: Reducer, row_bytes: int) -> Level:
    """`row_bytes` is 0 but for the last level of tiles whose rows are baked in."""
    w, method = axis.window, method_of(axis, reducer)
    step = step_of(axis, band, reducer) if method == "unrolled" else 1
    room = tuning.near_bytes(reducer.target, 3 / 8)
    is_small_plane = band == w.count and 0 < w.count * row_bytes <= room
    if is_small_plane and method == "unrolled" and not axis.carried:
        baked = axis.baked(size=True, strides=True)
        return Level(baked, method, band if _shares(axis) else 1, band, band, 1, w.size)
    rows = min(8, room // row_bytes) if row_bytes else 0
    bands, cells = math.ceil(w.count / band), min(w.size, axis.spanned(band))
    group = step * max(1, rows // step)
    return Level(axis.baked(), method, step, group, Dynamic(band), Dynamic(bands), Dynamic(cells))


def _chain(level: Level) -> int:
    if level.method != "running":
        return chain(level.axis.most) if level.method == "looped" else level.axis.most
    return (
        CORE_ROWS
        + level.axis.most // CORE_ROWS
        + int(level.band)
        + chain(level.axis.stride) * (int(level.band) > 1)
    )


def _spread(pitch: int, lanes: int) -> int:
    """An odd number of pairs of vectors, so that rows do not contend for the same cache sets."""
    return (math.ceil(pitch / (2 * lanes)) | 1) * 2 * lanes
