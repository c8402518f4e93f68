"""Every number that was chosen for speed. `python -m benchmarks.selection --fit` fits the prices.

Sizes follow the target alone, never the machine's state, since the order of a sum follows them.
"""

from dataclasses import dataclass

from poolwright.codegen.lanes import floor_power
from poolwright.codegen.target import Target


@dataclass
class Prices:
    """Cycles for a step, among others that overlap with it. Fitted on AMD's Zen 3 and an H100."""

    operation: float = 0.21  # on a register
    load: float = 0.31
    split_load: float = 0.38  # of a vector that may start anywhere
    store: float = 0.63
    move: float = 2.0  # a load and a store of a vector that may start anywhere
    shuffle: float = 0.4
    narrow_shuffle: float = 0.95  # of lanes that the target cannot move across a register at once
    lane: float = 0.72  # loaded or stored by itself
    spill: float = 0.09  # for each register of a state that has several, in unrolled code
    near_line: float = 0.7  # of memory, from the second cache
    far_line: float = 1.3  # from further away, unless it is fetched in good time
    loop: float = 2  # starting one
    window: float = 13  # finding where one lies
    row: float = 32  # the same for a row of them
    index: float = 3.3  # following one
    vote: float = 6.7  # in a hash table
    rounds: float = 9  # all that the mode makes over a tap, on labels
    launch: float = 8000  # of a stage on a GPU
    issue: float = 4.6e-05  # an instruction of one thread, while the GPU is full
    latency: float = 1.2  # the same, while it is empty
    loaded: float = 7e-06  # a byte of the lines that a warp touches
    stored: float = 0.00016


PRICES = Prices()
LEVEL = 1.02  # on a CPU, estimates within this factor are a tie
SHARED_GAIN = 1.5  # what it is worth that threads can share a call
CHAINS = 3  # independent results that hide the latency of an instruction

# Sharing out work.
ENOUGH_UNITS = 32
UNIT_ENTRIES = 32 << 10  # that a unit of work gathers
ROW_SEGMENT = 1024  # windows in a unit of work, where each has loops of its own
ENOUGH_PLANES = 4  # with fewer, threads share out the channels of indices too,
CHANNEL_BLOCK = 512  # in blocks of these many bytes
LARGEST_PLANE = 1 << 20  # cells, for one thread
INDEX_BYTES = 16  # that could be moved in the time that it takes to follow an index
FEW_PIXELS = 2048  # with fewer, the channels must give threads their work,
NARROW_CHUNK_BYTES = 128  # in chunks as narrow as this
FEWEST_CHUNKS, MOST_CHUNKS = 6, 1024  # of a global window
CHUNK_TAPS, MOST_STATES = 32, 1 << 15  # at least in one, and at most from all of them
FEWEST_CUT_TAPS = 1 << 20  # in all the windows of a problem that is cut into pieces
MOST_PIECES, MOST_PHASES = 4, 1500  # along one axis
PIECE_CYCLES = 30_000  # what one more stage is worth, with the kernel that it may need

# What is baked into a kernel. Other numbers wait until run time, so that shapes share code.
NEAR = 4  # a step of up to so many cells or pixels, which shuffles can take
NEAR_ENTRIES = 64  # the same in a patch matrix
LAYER_PLANES = 16  # with fewer it is an image, which comes in every size, and no layer
BAKED_ROW, BAKED_PIXELS = 256, 20  # of a layer's row, with channels first and last
MANY_ROWS = 4096  # so many short ones are worth a kernel of their own
OWN_KERNEL = 2000  # cycles that a kernel for one size of image must gain, on each colour's plane
BAKED_RUN = 4096  # channels, or the cells of a layer's global window
BAKED_CHANNELS, LAYER_CHANNELS = 8, 16  # so few, or any multiple of so many
MANY_PIXELS = 1024  # worth a kernel of their own, however many channels they have
COLOURS = 4  # a lone image has no more channels

# How much is unrolled, which bounds the time to compile.
MOST_TAPS = 32  # in one piece of code or one loop
FEW_TAPS = 9  # which are unrolled even where loops have enough to do
MOST_ROWS = 16  # of a window, or vectors along one
MOST_WORK = 400  # loads and shuffles of a block of windows, or instructions of a GPU's thread
PLAIN_TAP = 1  # cycles; a dearer one counts for more of that
TURN_WORK = 32  # the same, that a turn of a loop should have
MOST_TERMS = 100  # vectors of a row that spreads, times the windows of each
MOST_MOVES = 48  # of a patch
SORTED_CELLS = 16  # in one step of a sort
MENDING_MOVES = 8  # for each key, before a nearly sorted list is sorted afresh
LONGEST_RUN = 32  # vectors, in a patch

# Vectors at once.
TURN_VECTORS = 4  # in a turn of a loop that has little else to do
LIVE_VECTORS = 8  # that stay in registers through a loop
SCATTERED_LANES = 4  # of a vector that is copied lane by lane; twice that if it is summed
SWEPT_VECTORS = 2  # a sweep wastes work on a long run
MOST_STREAMS = 16  # rows of a matrix that are written at once
TALL = 16  # rows that make a loop worth being the innermost
LONG_RUN = 32  # channels; so many gain nothing by joining the width
MOST_JOINED = 2048  # columns of a transposition
HEAVY_WINDOW = 256  # vectors, beside which folding across the lanes is a small matter
BAND = 4  # rows of windows in a unit of work, if they share loads

# Down the rows of a tile.
TILE_BAND = 32  # windows
SHARES, SLIDES, RUNS = 1.5, 6, 12  # overlaps above which rows are shared, slid and kept running
SHARED_TAPS, LONE_TAPS = 20, 8  # that are unrolled, where rows are shared and where they are not
TILE_READS = {"unrolled": 2, "looped": 8, "running": 4, "sliding": 4}  # vectors in a turn
# Along them.
PASS_TERMS = 5
SLIDE_TERMS = 6  # that sliding an exact sum is worth, and one more for each of its shifts
FAR_APART = 6  # cells from one window to the next, from which each is folded across the lanes

# Convolution.
SLICE_BYTES = 4608  # of a window, summed at once; a panel of weights stays in the second cache
FEW_CHANNELS = 32  # which join the taps of a row even if that leaves a ragged end
BOX_WINDOWS = 1024  # at most, for a product
FULLEST_BOX, FULL_BOX = 2.5, 0.05  # times `box_bytes`, and what each further time adds to the work
UNIT_FILTERS = 128  # a unit of work takes enough small groups to have so many
TILE_START = 0.4  # what loading a tile's weights is worth, in windows
TILE_POINTERS = 10  # to the windows of a tile, each in a general register
PRODUCT_TURNS = (4, 3, 5, 7)  # steps in a turn of its loop: the first that divides them
WIDENING_TILES = 2  # more than so many share one widened copy of a panel of bytes
FOLDED_DEPTH = 64  # products in a sum, that pay for adding up the lanes of a register
LONE_WINDOWS = 4  # of a whole layer, for which weights are best read as they lie
PRODUCT_CHAINS = 8  # sums that keep the multipliers busy
# In multiply-adds of whole vectors: to stage a vector of cells; to fetch one of weights, or to
# pack it; and to start a unit of work.
STAGING, FETCHING, PACKING, STARTING = 4, 2, 8, 400
WAITING = 0.3  # the share of a unit of work for which other threads are idle in the end
PRODUCT_BYTES = 6  # that could be moved in the time of one
FILTER_TAPS = 4096  # that one float32 adds up
FILTER_VECTORS = 2  # of channels, in a box
FILTER_ROW = 3  # vectors of windows, from which a plane is filtered as it lies
FAR_BOX = 1.4  # the price of staging into the second cache, and not the first
LAYER_WORKSPACE = 15_900_000  # bytes, of all threads

# Down running lines.
LINE_BANDS = range(32, 57)  # windows; the longest keeps a band's states in the nearest cache
BAND_STEPS = 12  # what starting a band is worth
STRETCH_WINDOWS = 8  # a stretch starts by combining a whole window, so it is this many long

# Footprints and weights.
STRIP_WINDOWS = 6, 3, 1.5, 0.5  # across and down a strip: the most that its workspace allows
RUNS_DOWN, RUNS_ALONG = (3, 4, 5, 7), (2, 3, 4, 5)  # of terms whose loads neighbouring sums share,
RUN_SHARE = 0.75  # if they leave no more of the loads than this
LOOKED_BACK = 16  # columns, for one that is part of the next
PIXEL_CHANNELS = 8  # that go with the row; more are a row of their own,
STRIP_CHANNELS = 64  # unless a CPU can take them in equal parts of up to so many
EDGE_PRODUCTS = 1 << 23  # that may be spent on the weights of the windows at the edges

# Quantiles.
NETWORK_TAPS = 1100  # of a window that comparison networks sort
NETWORK_MERGE = 80  # cells; a longer merge takes loops
NETWORK_WINDOWS = 64  # in a column whose steps are a table
PATCH_VECTORS = 8  # at least, along a line of a patch
NETWORK_WORK = 3200  # instructions in all of a kernel's networks, which bounds the time to compile
NETWORK_THREAD_TAPS, NETWORK_THREAD_WORK = 225, 6500  # the same on a GPU
RANKED_CELLS = 1 << 17  # of a tile, unless one window has about as many
MOST_RANKED_CELLS = 1 << 25
SEARCHED_CELLS = 1 << 17  # of a window that is copied only once

# Sliding modes.
MODE_WINDOWS = 4096  # of a tile, at least; a small one has few labels
USUAL_LABELS = 8  # in a tile, to plan by
LABEL_BYTES = 3.5  # for each byte of a vector, so many labels are counted sooner than cell by cell,
LABEL_EDGES = 10  # and so many, times the cells of a window's edge, sooner than by its columns
COLUMN_LABELS = 11  # for each cell of a column, with which its histogram still pays

# Pyramids.
LEVEL_TAPS = 64  # of one level, which are unrolled
TILE_LEVELS = 5  # the most in a tile of states
TILE_BLOCK = 4096  # the most cells in a block of any tile's last level
TALLY_TILE = 1 << 18  # cells
BRICK_BYTES = 512  # more make each round dear, and fewer leave more tallies to merge
LISTED_LABELS = 256  # of a block, that are handed on for deeper levels

# Memory.
CACHE_LINE = 64
STREAMS = 8  # that are read side by side
CACHE_WAYS = 8  # lines of the nearest cache that can have the same place in a page
PAGE_BYTES = 4096  # a run this long streams, and is about what arrives while a request waits
USUAL_WORKSPACE, MOST_WORKSPACE = 3 << 20, 64 << 20  # bytes


def near_bytes(target: Target, share: float = 1) -> int:
    """A share of the nearest cache. Sizes between powers of two have gained nothing."""
    return int(floor_power(target.caches.first) * share)


def unit_bytes(target: Target) -> int:
    """What a unit of work reads, unless it goes over that again."""
    return near_bytes(target, 2)


def tile_bytes(target: Target) -> int:
    """Most of the second cache, or of a core's share of the last: small tiles read more twice."""
    return max(target.caches.second, target.caches.last // 32) * 3 // 4


def box_bytes(target: Target) -> int:
    """Of staged cells, which share the second cache with weights."""
    return min(target.caches.second * 5 // 16, 256 << 10)


def level_tile_bytes(target: Target) -> int:
    """Of a pyramid's cells. Their states take a fraction of that, and only those are read twice."""
    return target.caches.second * 4


def streamed_bytes(target: Target) -> int:
    """A result this large is written past the caches."""
    return target.caches.last * 3 // 4


def bytes_per_cycle(target: Target) -> int:
    return 1500 if target.is_gpu else target.vector_bytes


def spare_registers(target: Target) -> int:
    """For the states that a loop carries."""
    return min(16, target.registers * 3 // 4)


# GPUs.
WARP = 32
SECTOR = 32  # bytes; a store to part of one costs as much as to all
LARGEST_GROUP = 256
ENOUGH_THREADS = 1 << 20  # teams grow until there are so many
FEW_THREADS = 1 << 17  # below which a second stage pays, and about what a GPU holds at once
LOOPING_THREADS = 1 << 18  # of a stage that seldom has anything to do
LEAST_TURNS = 8  # of a member of a team
TEAM_RADIX = 8  # states that one member joins
GPU_BAKED = 512  # cells of an axis; dividing by a number that is baked in is cheap
BYTE_TIME = 3.5  # instructions that are issued while memory moves a byte, less a margin
TILE_SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20)
SLAB_BYTES, MOST_SLAB_BYTES = 20 << 10, 30 << 10
STRIP_BYTES = 32 << 10
TILE_PADDING = 256  # states, over all the rows of a tile of wide windows
RUNS_TALL, RUNS_WIDE = (4, 8, 16, 32), (3, 7, 11, 15)  # windows; odd ones share no bank
RUN_STATE_BYTES = 256  # of a run's windows
RUN_TAPS, RUN_WORK = 64, 300  # that are unrolled, and their worth in instructions
RUN_START = 12  # what starting a run is worth, in loads
RUN_TURNS = 4  # a turn of the loop over the others takes this part of so many
LOADS_AT_ONCE = 16
ENOUGH_INSIDE = 0.4  # a share of the tiles, for which code without borders is worth compiling
PARTED_TAPS = 1 << 14  # for each group, where several share a mode or a quantile
MOST_RANKED_GROUP_CELLS = 1 << 20
RANKED_BLOCKS = 4, 8, 16  # windows of a thread
RANKED_BOXES = 100  # that make up a footprint
MOST_LOCAL_SLOTS = 2048  # of a hash table
MOST_TABLE_BYTES = 1 << 30  # of all that groups share, beyond the first
PROCESSORS, PROCESSOR_REGISTERS, PROCESSOR_BYTES = 132, 1 << 16, 227 << 10
# For one thread.
THREAD_STATE_BYTES = 64
THREAD_CELLS = 64
THREAD_BYTES = 32  # of a gradient, whose cells take little work
THREAD_PLANES = 16
THREAD_WINDOWS = 27  # that are unrolled
THREAD_SHARES, SLOPE_EFFORT = 600, 12  # and how many a share counts for if it has a slope
THREAD_COMPARISONS = 250
THREAD_ROWS, THREAD_TERMS = 8, 1500  # of a footprint or weights
WEIGHT_BYTES = 256  # of a kernel's parameters, of which OpenCL promises 1,024
THREAD_INDICES = 4
ENOUGH_STORES, MOST_STORES = 3, 8
