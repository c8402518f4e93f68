"""The GPU kernels that follow indices: unpooling, and its gradient.

Unpooling first supposes that the values came from blocks that tile the plane, and each thread
writes one block. Only if an index strays from its block do the later stages do anything: there
the values claim their cells by an atomic maximum, so that the last of duplicates wins.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, U8, U32, U64, Type
from poolwright.codegen.values import Int, Pointer, Truth, concatenate, minimum, select
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.gpu.describe import LONGEST_BAKED
from poolwright.kernels.gpu.frame import Emitter, flat_stage, item, stage, unravel, widest_run
from poolwright.kernels.indexed.planes import Axis, Plane, Spot, merged
from poolwright.kernels.indexed.problem import IndexedAxis, IndexedProblem
from poolwright.kernels.program import GpuStage, Program
from poolwright.kernels.registry import Kernel, Table

_MOST_BLOCK_CELLS = 64
# A stage that may have nothing to do has no more threads than fill a GPU once; they loop.
_MOST_THREADS = 1 << 18
_FLAG, _WORKSPACE = 3, 4  # buffers
_OWNERS_START = 16  # bytes into the workspace, which begins with the mark of a stray index


@dataclass(frozen=True)
class Layout:
    """`axes` run from the outermost in memory; `rank` lists the pooled ones in logical order."""

    plane: Plane
    axes: tuple[Axis, ...]
    rank: tuple[int, ...]
    # For the first stage of unpooling:
    block: tuple[int, ...] = ()
    blocks: tuple[Int, ...] = ()
    exact: bool = False  # whether each value has a whole block, and each block a value
    run: int = 1
    # For the later ones. A cell's owner is the number of its value in the plane, plus one.
    owner: Type = U32
    owner_strides: tuple[Int, ...] = ()
    in_place: bool = False  # the owners are kept in the cells themselves
    threads: Int = 0


def plan(problem: IndexedProblem, target: Target) -> Program:
    carried, _ = merged(problem)
    pooled = [a for a in problem.axes if a.pooled and (a.size, a.count) != (1, 1)]
    pooled = pooled or [IndexedAxis(1, 1, 1, 1, 1, 1, True)]
    listed, takes = [*pooled, *carried], problem.op == "take"
    order = sorted(range(len(listed)), key=lambda i: -_nearness(listed[i], takes))
    axes = [listed[i] for i in order]
    rank = tuple(map(order.index, range(len(pooled))))
    described = _described(axes)
    plane = Plane(tuple(described[i] for i in rank), problem.dtype, problem.index)
    layout = Layout(plane, described, rank)
    cells, values = (math.prod(getattr(a, name) for a in axes) for name in ("size", "count"))
    steps = (max(abs(a.full), abs(a.values), abs(a.indices), a.weight) for a in axes)
    spans = sum(2 * max(a.size, a.count) * step for a, step in zip(axes, steps, strict=True))
    reach = 2 * max(spans, cells, values) + _MOST_THREADS
    if takes:
        return Program((flat_stage(emit_take, layout, target, values, reach),))

    itemsize = problem.dtype.itemsize
    owner = U32 if math.prod(axis.count for axis in pooled) < U32.highest else U64
    in_place = itemsize >= owner.size
    strides = [math.prod(later.size for later in axes[i + 1 :]) for i in range(len(axes))]
    if in_place:
        strides = [axis.full * (itemsize // owner.size) for axis in axes]
    later = replace(
        layout, owner=owner, owner_strides=tuple(map(Dynamic, strides)), in_place=in_place
    )

    def looping(emit: Emitter, items: int) -> GpuStage:
        threads = max(1, min(items, _MOST_THREADS))
        d = replace(later, threads=Dynamic(threads))
        return flat_stage(emit, d, target, threads, reach)

    # Without values, there is nothing for a block to read.
    stages = [stage(emit_start, not values, target, lambda threads: 1, 0, 1, [1])]
    if values:
        first = _blocked(layout, axes, itemsize)
        stages.append(flat_stage(emit_blocks, first, target, math.prod(first.blocks), reach))
    stages += [looping(emit_clear, cells), *[looping(emit_claim, values)] * bool(values)]
    stages.append(looping(emit_gather, cells))
    room = _OWNERS_START + (0 if in_place else cells * owner.size)
    return Program(tuple(stages), shared_bytes=room)


def _nearness(axis: IndexedAxis[int], takes: bool) -> float:
    """Threads follow the array that is written."""
    length, stride = (axis.count, axis.values) if takes else (axis.size, axis.full)
    return abs(stride) * (length > 1) or math.inf


def _described(axes: Sequence[IndexedAxis[int]]) -> tuple[Axis, ...]:
    """The batch and long axes are left to run time, as are the strides that step over those."""
    result: list[Axis] = []
    number: type[int] = int
    for a in reversed(axes):
        is_batch = a is axes[0] and not a.pooled
        length = Dynamic if is_batch or max(a.size, a.count) > LONGEST_BAKED else int
        strides = map(number, (a.full, a.values, a.indices))
        weight = a.weight if a.pooled else number(a.weight)
        result.append(IndexedAxis(length(a.size), length(a.count), *strides, weight, a.pooled))
        number = length if number is int else number
    return tuple(reversed(result))


def _blocked(layout: Layout, axes: Sequence[IndexedAxis[int]], itemsize: int) -> Layout:
    block = [max(1, round(axis.size / axis.count)) for axis in axes]
    if math.prod(block) > _MOST_BLOCK_CELLS:
        block = [1] * len(axes)
    pairs = list(zip(axes, block, strict=True))
    counts = [max(axis.count, -(-axis.size // length)) for axis, length in pairs]
    *outer, inner = axes
    run = widest_run(itemsize, block[-1], inner.size, *(axis.full for axis in outer))
    return replace(
        layout,
        block=tuple(block),
        blocks=tuple(type(a.size)(n) for a, n in zip(layout.axes, counts, strict=True)),
        exact=all(axis.size == axis.count * length for axis, length in pairs),
        run=run if inner.full == 1 else 1,
    )


def _spot(d: Layout, coordinates: Sequence[Int]) -> Spot:
    at = Spot()
    for axis, coordinate in zip(d.axes, coordinates, strict=True):
        at = at.along(axis, coordinate)
    return at


def _dot(coordinates: Sequence[Int], strides: Sequence[Int]) -> Int:
    return sum(i * stride for i, stride in zip(coordinates, strides, strict=True))


def _buffers(k: GpuKernel, d: Layout) -> tuple[Pointer, Pointer, Pointer]:
    return d.plane.buffers(lambda n, type: (k.buffer if n == 2 else k.source)(n, type))


def emit_take(k: GpuKernel, d: Layout) -> None:
    full, indices, values = _buffers(k, d)
    with item(k, [axis.count for axis in d.axes]) as coordinates:
        at = _spot(d, coordinates)
        found = d.plane.find(k, d.plane.read_index(indices + at.indices), at)
        value = k.variable(k.constant(0, full.type))
        with k.when(d.plane.holds(found)):
            value.set(d.plane.cell(full + found.offset))
        (values + at.values).store(value.get())


def emit_start(k: GpuKernel, strays: bool) -> None:
    k.buffer(_FLAG, I32).store(k.constant(0, I32))
    k.buffer(_WORKSPACE, I32).store(k.constant(strays, I32))


def emit_blocks(k: GpuKernel, d: Layout) -> None:
    values, indices, full = _buffers(k, d)
    with item(k, d.blocks) as blocks:
        present: Truth = True
        listed = list(blocks)
        for i in d.rank * (not d.exact):
            present &= blocks[i] < d.axes[i].count
            listed[i] = minimum(blocks[i], d.axes[i].count - 1)
        at = _spot(d, listed)
        index, value = d.plane.read_index(indices + at.indices), d.plane.cell(values + at.values)
        named = index.differs(-1) & present
        firsts = [block * length for block, length in zip(blocks, d.block, strict=True)]
        weights, strides = ([getattr(a, name) for a in d.axes] for name in ("weight", "full"))
        type = U64 if 64 in (k.index.bits, index.type.bits) else U32
        distance = index.to(type.signed).to(type) - k.value(_dot(firsts, weights), type)
        start, placed = k.wide(full, d.run) + _dot(firsts, strides), k.variable(~named)
        *outer, inner = d.block
        for *row, first in itertools.product(*map(range, outer), range(0, inner, d.run)):
            with ExitStack() as conditions:
                for i in d.rank * (not d.exact):
                    is_real = firsts[i] + [*row, first][i] < d.axes[i].size
                    conditions.enter_context(k.when(is_real))
                lanes = []
                for lane in range(first, first + d.run):
                    step = sum([*row, lane][i] * weights[i] for i in d.rank)
                    hit = distance.equals(step) & named
                    placed.set(placed.get() | hit)
                    lanes.append(select(hit, value, 0))
                (start + _dot([*row, first], strides)).store(concatenate(lanes))
        with k.when(~placed.get()):
            k.buffer(_WORKSPACE, I32).store(k.constant(1, I32))


@contextmanager
def _if_strays(k: GpuKernel, d: Layout, counts: Sequence[Int]) -> Iterator[list[Int]]:
    """Loops over this thread's share of the items, if the blocks did not do."""
    me = k.group * k.threads + k.thread
    with k.when(k.source(_WORKSPACE, I32).load().differs(0) & (me < d.threads)):
        with k.loop(me, math.prod(counts), d.threads) as number:
            yield unravel(number, counts)


def _owners(k: GpuKernel, d: Layout) -> Pointer:
    if d.in_place:
        return k.buffer(2, d.owner)
    return (k.buffer(_WORKSPACE, U8) + _OWNERS_START).cast(d.owner)


def emit_clear(k: GpuKernel, d: Layout) -> None:
    with _if_strays(k, d, [axis.size for axis in d.axes]) as cell:
        (_owners(k, d) + _dot(cell, d.owner_strides)).store(k.constant(0, d.owner))


def emit_claim(k: GpuKernel, d: Layout) -> None:
    axes = tuple(replace(a, full=step) for a, step in zip(d.axes, d.owner_strides, strict=True))
    plane = replace(d.plane, axes=tuple(axes[i] for i in d.rank))
    with _if_strays(k, d, [axis.count for axis in axes]) as coordinates:
        at = _spot(replace(d, axes=axes), coordinates)
        index = plane.read_index(_buffers(k, d)[1] + at.indices)
        found = plane.find(k, index, at)
        number: Int = 0
        for i in d.rank:
            number = number * axes[i].count + coordinates[i]
        with k.when(plane.holds(found)):
            k.atomic("max", _owners(k, d) + found.offset, number + 1)
        with k.when(~plane.holds(found) & index.differs(-1)):
            k.buffer(_FLAG, I32).store(k.constant(1, I32))


def emit_gather(k: GpuKernel, d: Layout) -> None:
    values, _, full = _buffers(k, d)
    with _if_strays(k, d, [axis.size for axis in d.axes]) as cell:
        owner = (_owners(k, d) + _dot(cell, d.owner_strides)).load().to(k.index)
        value = k.variable(k.constant(0, full.type))
        with k.when(owner > 0):
            listed = list(cell)
            counts = [d.axes[i].count for i in d.rank]
            for i, coordinate in zip(d.rank, unravel(owner - 1, counts), strict=True):
                listed[i] = coordinate
            value.set(d.plane.cell(values + _spot(d, listed).values))
        (full + _dot(cell, [axis.full for axis in d.axes])).store(value.get())


TABLE = Table((Kernel("index_blocks", "each thread follows one index", lambda *_: None, plan),))
