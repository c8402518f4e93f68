"""Unpooling where each value lies near its own block of cells. A thread writes a whole block."""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, widest_run
from poolwright.codegen.program import GpuStage
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, I32, I64
from poolwright.codegen.values import Int, Value, concatenate, dot, maximum, minimum, select
from poolwright.kernels import tuning
from poolwright.kernels.spread.gpu.index_blocks.walk import Walk, attempting, farthest, looping
from poolwright.kernels.spread.indices import Spot
from poolwright.kernels.windows.axis import Axis


@dataclass(frozen=True)
class Nearby:
    """A block takes values from as many blocks away as the number of the attempt."""

    walk: Walk
    lengths: tuple[int, ...]
    counts: tuple[Int, ...]
    exact: bool  # whether each value has a whole block, and each block a value
    run: int


@dataclass(frozen=True)
class Offer:
    at: Spot
    index: Value
    value: Value


def stages(walk: Walk, axes: Sequence[Axis[int]], target: Target) -> list[GpuStage]:
    lengths = [max(1, round(axis.size / axis.count)) for axis in axes]
    pairs = list(zip(axes, lengths, strict=True))
    counts = [max(axis.count, -(-axis.size // length)) for axis, length in pairs]
    varies = (isinstance(axis.size, Dynamic) for axis in walk.axes)
    marked = tuple(Dynamic(n) if free else n for free, n in zip(varies, counts, strict=True))
    exact = all(axis.size == axis.count * length for axis, length in pairs)
    *outer, inner = axes
    run = widest_run(walk.plane.dtype.itemsize, lengths[-1], inner.size, *(a.source for a in outer))
    cells, found = math.prod(lengths), []
    for attempt in (0, 1):
        if (
            cells > tuning.THREAD_CELLS
            or cells * (2 * attempt + 1) ** len(walk.rank) > tuning.THREAD_COMPARISONS
        ):
            break
        each = looping(walk, attempt, math.prod(counts))
        d = Nearby(each, tuple(lengths), marked, exact, run if inner.source == 1 else 1)
        found.append(flat_stage(emit, d, target, int(each.threads), farthest(axes)))
    return found


def emit(k: GpuKernel, d: Nearby) -> None:
    walk, failed = d.walk, k.variable(k.constant(False, BOOL))
    with attempting(k, walk, d.counts) as block:
        near = range(-walk.attempt, walk.attempt + 1)
        shifts = itertools.product(near, repeat=len(walk.rank))
        offers = [_offer(k, d, block, shift) for shift in shifts]
        _write(k, d, [i * length for i, length in zip(block, d.lengths, strict=True)], offers)
        own = offers[len(offers) // 2]
        failed.set(own.index.differs(-1) & ~_is_near(k, d, own, block))
        k.leave_unless(~failed.get())
    with k.when(failed.get()):
        (k.buffer(walk.workspace, I32) + (walk.attempt + 1)).store(k.constant(1, I32))


def _offer(k: GpuKernel, d: Nearby, block: Sequence[Int], shift: Sequence[int]) -> Offer:
    """The value of a block near by. Beyond an edge, the last one is offered again."""
    walk, listed = d.walk, list(block)
    for i, step in zip(walk.rank, shift, strict=True):
        listed[i] = maximum(listed[i] + step, 0) if step < 0 else listed[i] + step
        if step > 0 or not d.exact:
            listed[i] = minimum(listed[i], walk.axes[i].count - 1)
    at, (values, indices, _) = walk.spot(listed), walk.buffers(k)
    index = walk.plane.read_index(indices + at.indices)
    return Offer(at, index, walk.plane.cell(values + at.values))


def _write(k: GpuKernel, d: Nearby, firsts: Sequence[Int], offers: Sequence[Offer]) -> None:
    """Each cell of the block takes the last offer that names it."""
    walk, type = d.walk, offers[0].index.type
    weights, strides = [a.index for a in walk.axes], [a.source for a in walk.axes]
    full = k.wide(walk.buffers(k)[2], d.run) + dot(firsts, strides)
    corner = k.value(dot(firsts, weights), I64 if 64 in (k.index.bits, type.bits) else I32)
    # How far each index lies from the corner's. No cell lies before that.
    steps = [select(o.index.equals(-1), -1, o.index.to(corner.type) - corner) for o in offers]

    def cell(place: Sequence[int]) -> Value:
        step, value = sum(place[i] * weights[i] for i in walk.rank), k.constant(0, full.type)
        for offer, named in zip(offers, steps, strict=True):
            value = select(named.equals(step), offer.value, value)
        return value

    *outer, inner = d.lengths
    for *row, first in itertools.product(*map(range, outer), range(0, inner, d.run)):
        cells = concatenate([cell([*row, first + lane]) for lane in range(d.run)])
        with ExitStack() as conditions:
            for i in walk.rank * (not d.exact):
                conditions.enter_context(k.when(firsts[i] + [*row, first][i] < walk.axes[i].size))
            (full + dot([*row, first], strides)).store(cells)


def _is_near(k: GpuKernel, d: Nearby, offer: Offer, block: Sequence[Int]) -> Value:
    """Whether the offer names a cell of one of the blocks that look at it."""
    walk, at = d.walk, offer.at._replace(full=0)
    near = walk.plane.holds(walk.plane.find(k, offer.index, at))
    for i in walk.rank:
        # Where only this axis has a stride, the offset of a cell is its coordinate.
        alone = walk.with_strides([int(j == i) for j in range(len(block))])
        own = minimum(block[i], walk.axes[i].count - 1)
        apart = alone.plane.find(k, offer.index, at).offset - (own - walk.attempt) * d.lengths[i]
        near &= (apart >= 0) & (apart < (2 * walk.attempt + 1) * d.lengths[i])
    return near
