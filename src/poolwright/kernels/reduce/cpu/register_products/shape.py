"""How a layer's product is cut: into register tiles, slices of a sum, and units of work."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolwright.codegen.lanes import floor_power
from poolwright.codegen.products import Product
from poolwright.codegen.target import Target
from poolwright.codegen.types import storage
from poolwright.core.strides import dense_strides
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu.boxes import staged_cells
from poolwright.kernels.reduce.layer import Layer
from poolwright.kernels.statistics.epilogue import Numbers


@dataclass(frozen=True)
class Tiling:
    """A panel is `width` filters. Each step multiplies `step` cells of a window by all of them.

    The cells of a window lie in runs: the channels, of all the last axis's taps if `joined`.
    Filters that would not fill a vector take `fold` lanes each, which are added in the end.
    """

    product: Product
    lanes: int
    fold: int
    width: int
    joined: bool
    sizes: tuple[int, ...]  # the taps of each axis, and the channels
    slice: tuple[int, ...]  # those that are summed at once

    @property
    def step(self) -> int:
        return self.product.pack * self.fold

    def vectors(self, filters: int) -> int:
        return -(-filters * self.fold // self.lanes)

    def padded(self, filters: int) -> int:
        return self.vectors(filters) * self.lanes // self.fold

    @property
    def depth(self) -> int:
        return self.length(self.sizes)

    def run(self, sizes: Sequence[int]) -> int:
        """How many steps a run of a slice takes."""
        return -(-math.prod(sizes[-1 - self.joined :]) // self.step)

    def runs(self, sizes: Sequence[int]) -> Sequence[int]:
        """The taps of a slice that each start a run."""
        return sizes[: -1 - self.joined]

    def length(self, sizes: Sequence[int]) -> int:
        """Of a packed filter, or of a slice of one."""
        return math.prod(self.runs(sizes)) * self.run(sizes) * self.step

    def strides(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """From a tap or a channel to the next, in that."""
        between = dense_strides(self.runs(sizes), self.run(sizes) * self.step)
        return *between, *dense_strides(sizes[-1 - self.joined :])


def tiling(layer: Layer, target: Target) -> Tiling:
    product, row, channels = _product(layer, target), layer.axes[-1], layer.channels.kernel
    lanes, filters = target.vector_bytes // product.sums.size, layer.filters.size
    sizes = (*(axis.kernel for axis in layer.axes), channels)
    some = _slice(sizes, tuning.SLICE_BYTES // max(product.cells.size, 2), lanes * product.pack)
    # A stride beyond the taps has each tap staged apart.
    joined = row.dilation == 1 and row.stride <= some[-2] and some[-1] == channels
    is_ragged = joined and channels < tuning.FEW_CHANNELS and some[-2] == row.kernel
    # A weight of 0 would not cancel a NaN, so only a run of integers may end in part of a step.
    run = -(-channels * (row.kernel if is_ragged else 1) // product.pack)
    # So few windows cannot pay for transposing weights, and vectors run along each filter instead.
    is_lone = math.prod(axis.count for axis in layer.axes) <= tuning.LONE_WINDOWS
    is_lone = is_lone and run % lanes == 0 and layer.depth >= tuning.FOLDED_DEPTH * product.pack
    fold = math.gcd(floor_power(max(lanes // filters, 1)), run)
    fold = lanes if product.mixes or is_lone else fold
    joined &= is_ragged or channels % (fold * product.pack) == 0
    vectors = -(-filters * fold // lanes)
    most = 4 if target.registers > 16 or is_lone else 3 if vectors % 6 == 3 else 2
    width = min(filters, -(-vectors // -(-vectors // most)) * lanes // fold)
    return Tiling(product, lanes, fold, width, joined, sizes, some)


def _slice(sizes: Sequence[int], most: int, step: int) -> tuple[int, ...]:
    """The channels are cut first, since their slices stage no cell twice; then the outer taps."""
    some = list(sizes)
    for level in (-1, *range(len(sizes) - 1)):
        unit = step if level == -1 else 1
        units = -(-sizes[level] // unit)
        room = max(1, most * some[level] // math.prod(some) // unit)
        if math.prod(some) > most:
            some[level] = min(sizes[level], -(-units // -(-units // room)) * unit)
    return tuple(some)


def _product(layer: Layer, target: Target) -> Product:
    numbers, weights = layer.numbers, layer.constants.get("weights")
    if numbers.zero_point is None:
        return Product(numbers.sums, numbers.sums, numbers.sums)
    suit = layer.channels.kernel % target.vector_bytes == 0 and layer.depth >= tuning.FOLDED_DEPTH
    suit = suit and weights is not None and weights.min() > storage(numbers.weights).lowest
    return Product.of_codes(target, suit)


def weight_centre(numbers: Numbers, product: Product) -> int | None:
    """What is taken from the weights as they are packed, or None for each filter's zero point.

    Bytes have room only for the middle code. The sum of a window's cells then makes up the rest.
    """
    if product.weights.bits > 8:
        return numbers.weight_zero_point
    return 0 if numbers.weights.kind == "i" else 128


def tile_height(t: Tiling, filters: int, fewest: int, target: Target) -> int:
    """How many windows share the loads of a panel, in a box that has `fewest` or one row more."""
    vectors = t.vectors(filters)
    if target.is_x86:
        spare = 3 if t.product.pack == 2 else 2 if target.isa == "sse2" else 1
        most = (target.registers - vectors - spare) // vectors
    else:  # a register holds several steps' cells of each window, and maybe one each product
        most = (target.registers - vectors - 1) // (vectors * (1 + t.product.mixes) + 1)
    most = min(most, tuning.TILE_POINTERS, fewest)
    heights = range(most, -(-most * 4 // 5) - 1, -1)
    return min(heights, key=lambda height: -(-fewest // height) * (height + tuning.TILE_START))


def reads_in_place(layer: Layer, t: Tiling) -> bool:
    source, row, channels = layer.numbers.source, layer.axes[-1], layer.channels
    as_it_is = source.isnative and storage(source) == t.product.cells
    runs = not (t.joined and row.kernel > 1) or row.source == channels.kernel
    whole = channels.kernel * (row.kernel if t.joined else 1) % t.step == 0
    padded = any(axis.clipped or axis.border for axis in layer.axes)
    return as_it_is and runs and whole and not padded and 1 in (channels.source, channels.kernel)


@dataclass(frozen=True)
class Cut:
    """A unit of work is a box of windows, for a block of the filters of some groups."""

    parts: tuple[int, ...]  # boxes along each axis
    block: int
    groups: int
    units: int
    work: float  # of all units, in multiply-adds of whole vectors


def cut(layer: Layer, t: Tiling, target: Target) -> Cut:
    """The cheapest, counting the time that a thread waits for the last unit to finish."""

    def time(cut: Cut) -> float:
        filters = layer.filters.size
        largest = min(cut.block, filters) * -(-filters // cut.block) / filters / cut.units
        uneven = largest - 1 / (cut.units + cut.units % 2)  # between two threads
        return cut.work * (1 + tuning.WAITING * largest + uneven)

    return min(_cuts(layer, t, target), key=time)


def _cuts(layer: Layer, t: Tiling, target: Target) -> Iterator[Cut]:
    filters, groups = layer.filters.size, layer.channels.count
    panels, is_sliced = -(-filters // t.width), t.length(t.slice) < t.depth
    weights = groups * t.vectors(filters) * t.depth // t.step
    passes = 1 + (layer.channels.weight != 1 or t.product.weights.bits == 16)
    fetching = tuning.FETCHING if "weights" in layer.constants else passes * tuning.PACKING
    stages, least_height = not reads_in_place(layer, t), tuning.PRODUCT_CHAINS / t.vectors(t.width)
    together = math.gcd(groups, floor_power(max(tuning.UNIT_FILTERS // filters, 1)))
    for parts in _boxes(layer):
        counts = [-(-axis.count // part) for axis, part in zip(layer.axes, parts, strict=True)]
        boxes, windows = math.prod(parts), math.prod(counts)
        cells = math.prod(map(staged_cells, layer.axes, counts, t.slice)) * t.slice[-1]
        fewest = math.prod(a.count // part for a, part in zip(layer.axes, parts, strict=True))
        height = tile_height(t, t.width, fewest, target)
        tiles = -(-windows // height) * max(height + tuning.TILE_START, least_height)
        staged = cells * t.product.cells.size / target.vector_bytes * t.depth / t.length(t.slice)
        staging = staged * groups * (tuning.STAGING * stages + 1)
        for each in {-(-panels >> halvings) for halvings in range(panels.bit_length() + 1)}:
            sums = windows * (each if is_sliced else 1) * t.width * t.product.sums.size
            fullness = (cells * t.product.cells.size + sums) / tuning.box_bytes(target)
            if fullness > tuning.FULLEST_BOX and windows * each > 1:
                continue
            blocks = -(-panels // each)
            units = boxes * blocks * groups // together
            work = weights * (tiles + fetching) + staging * blocks
            work *= boxes * (1 + tuning.FULL_BOX * max(0, fullness - 1))
            yield Cut(parts, each * t.width, together, units, work + units * tuning.STARTING)


def _boxes(layer: Layer) -> set[tuple[int, ...]]:
    """Ways to part the axes. A box is whole along the last few, and one window thick before."""
    found = set()
    for size in range(2 * tuning.BOX_WINDOWS.bit_length() - 1):
        room, parts = int(2 ** (size / 2)), []
        for axis in reversed(layer.axes):
            parts.append(-(-axis.count // max(room, 1)))
            room //= axis.count
        found.add(tuple(reversed(parts)))
    return found
