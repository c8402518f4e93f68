"""Counts and prices that the estimates of several kernels share. See `selector` for the unit."""

import math
from collections.abc import Iterable

from poolwright.codegen.target import Target
from poolwright.codegen.values import Int
from poolwright.kernels import tuning
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis


def mean_cells(axis: Axis[int]) -> float:
    """How many real cells a window has."""
    if axis.adaptive:
        return (axis.size + axis.count - math.gcd(axis.size, axis.count)) / axis.count
    lost = (axis.before**2 + axis.overhang**2) / (2 * axis.stride * axis.dilation * axis.count)
    return max(1, min(axis.most_cells, axis.kernel - lost))


def interior(*axes: Axis[int]) -> float:
    """The share of the windows that touch no padding."""
    return math.prod([max(0, 1 - (a.leading + a.trailing) / a.count) for a in axes])


def slid(axis: Axis[int], windows: int) -> tuple[float, float]:
    """The loads and the combines for each window, when `folds.sliding` takes so many at once."""
    taps, step = axis.most, axis.stride
    loads = min(taps, axis.spanned(windows) / windows)
    shared = (taps - 1 + step * (windows * math.log2(windows) - windows + 1)) / windows
    return loads, min(taps - 1, shared) if axis.dilation == 1 else taps - 1


def crowd(apart: int, rows: int) -> bool:
    """Whether rows so many bytes apart, read side by side, push each other out of the cache."""
    return rows * math.gcd(apart, tuning.PAGE_BYTES) >= tuning.CACHE_WAYS * tuning.PAGE_BYTES


def shuffle(target: Target, size: int) -> float:
    """For lanes of so many bytes."""
    return PRICES.shuffle if size >= target.shuffled_bytes else PRICES.narrow_shuffle


def gather(target: Target, lanes: int, step: int, size: int, baked: bool | None = None) -> float:
    """What it adds to a load that its lanes, of `size` bytes, lie `step` apart."""
    if step in (0, 1) or lanes == 1:
        return 0
    apart, is_near = abs(step) * size / target.vector_bytes, abs(step) <= tuning.NEAR
    if apart <= 0.5 and (is_near if baked is None else baked):
        return max(1, apart * lanes) * (PRICES.load + shuffle(target, size))
    return lanes * PRICES.lane


def pieced(lanes: int, run: int) -> float:
    """What it adds to a load that its lanes are neighbours only in runs of this length."""
    return (lanes / run + 1) * run.bit_count() * PRICES.shuffle


def launch(threads: float, instructions: float, loads: float = 0, stores: float = 0) -> float:
    """A stage on a GPU, with what one thread does. Its accesses count by their `spread`.

    However few the threads are, it waits for all the instructions of one.
    """
    each = instructions * PRICES.issue + loads * PRICES.loaded + stores * PRICES.stored
    return PRICES.launch + threads * each + instructions * PRICES.latency


def spread(axes: Iterable[tuple[Int, int]], most: int = 2 * tuning.CACHE_LINE) -> float:
    """The bytes that a warp touches for each thread, in pieces of `most`. Along each axis, from the
    outermost, there are so many threads, so many bytes apart."""
    widest, inside = 0.0, 1
    for threads, apart in reversed(list(axes)):
        if int(threads) > 1 and inside < tuning.WARP:
            widest, inside = max(widest, min(abs(apart) / inside, most)), inside * int(threads)
    return widest
