"""The CPU kernel that follows indices. One thread does a plane in order, which settles duplicates.

Zeros are written just ahead of the indices, so each cell of the result leaves the cache once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.halves import from_float, to_float
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32, F64, I32, I64, U32, U64, is_half, storage
from poolwright.codegen.values import Int, Pointer, Value, minimum
from poolwright.kernels.cpu.frame import code, overlapping, units
from poolwright.kernels.dynamic import Dynamic, parameters
from poolwright.kernels.indexed.planes import Axis, Found, Plane, Spot, dynamic, merged
from poolwright.kernels.indexed.problem import IndexedAxis, IndexedProblem
from poolwright.kernels.program import Program, Stage
from poolwright.kernels.registry import Kernel, Table

_ZEROED_AHEAD = 8 << 10  # bytes
# With fewer planes than this, threads share out the channels too, in blocks of these many bytes.
_ENOUGH_PLANES, _CHANNEL_BLOCK = 4, 512
_INDEX_COST = 16
_MOST_WIDENED = 1 << 20


@dataclass(frozen=True)
class Planes:
    """A unit is one of `blocks` stretches of `block` channels, in one plane.

    If `dense`, a unit's cells have no gaps between them, and the first pooled axis is outermost.
    """

    op: str
    outer: tuple[Axis, ...]
    plane: Plane
    channels: Axis
    block: Int
    blocks: Int
    dense: bool
    ahead: Int  # steps along the first pooled axis
    cells: int  # in a unit

    @property
    def widened(self) -> bool:
        return self.op == "add" and is_half(self.plane.dtype)

    @property
    def has_channels(self) -> bool:
        return type(self.block) is not int


def program(problem: IndexedProblem, target: Target) -> Program:
    planes, count, cost = _arranged(problem)
    emitted, scratch = code(_emit, planes, target), 4 * planes.cells if planes.widened else 0
    return Program((Stage(emitted, parameters(planes), count, cost, scratch_bytes=scratch),))


def adds_exactly(problem: IndexedProblem) -> bool:
    """16-bit floats are summed in scratch memory, so a plane must be dense and not too large."""
    if not is_half(problem.dtype):
        return True
    planes = _arranged(problem)[0]
    return planes.dense and planes.cells <= _MOST_WIDENED


def _arranged(problem: IndexedProblem) -> tuple[Planes, int, int]:
    """With the number of units, and their cost."""
    outer, pooled = merged(problem)
    nearest = min(abs(axis.full) for axis in pooled)
    has_channels = bool(outer) and abs(outer[-1].full) < nearest
    channels = outer.pop() if has_channels else IndexedAxis(1, 1, 1, 0, 0, 0, False)
    planes, itemsize = math.prod(axis.size for axis in outer), problem.dtype.itemsize
    block = channels.size
    if planes < _ENOUGH_PLANES and not (problem.op == "add" and is_half(problem.dtype)):
        block = min(block, _CHANNEL_BLOCK // itemsize)
    blocks = -(-channels.size // block)
    cells, dense = block, channels.full == 1
    for axis in reversed(pooled):
        dense &= axis.full == cells
        cells *= axis.size
    ahead = _ZEROED_AHEAD // (itemsize * abs(pooled[0].full) or 1) + 1
    description = Planes(
        problem.op,
        tuple(map(dynamic, outer)),
        Plane(tuple(map(dynamic, pooled)), problem.dtype, problem.index),
        dynamic(channels) if has_channels else replace(dynamic(channels), size=1, count=1),
        Dynamic(block) if has_channels else 1,
        Dynamic(blocks) if has_channels else 1,
        dense,
        Dynamic(ahead),
        Dynamic(cells),
    )
    values = block * math.prod(axis.count for axis in pooled)
    cost = planes * blocks * (cells * itemsize + values * _INDEX_COST)
    return description, planes * blocks, cost


def _emit(k: CpuKernel, planes: Planes) -> None:
    for *coordinates, block in units(k, [*(axis.size for axis in planes.outer), planes.blocks]):
        first = block * planes.block
        at = Spot().along(planes.channels, first)
        for axis, coordinate in zip(planes.outer, coordinates, strict=True):
            at = at.along(axis, coordinate)
        count = minimum(planes.block, planes.channels.size - first)
        channels = replace(planes.channels, size=count, count=count)
        (_take if planes.op == "take" else _put)(k, planes, at, channels)
        if planes.widened:
            _narrow(k, planes, k.buffer(2, storage(planes.plane.dtype)) + at.full)


def _spots(k: CpuKernel, at: Spot, axes: Sequence[Axis]) -> Iterator[Spot]:
    """Loops over the values along these axes, in row-major order."""
    if not axes:
        yield at
        return
    with k.loop(0, axes[0].count) as step:
        yield from _spots(k, at.along(axes[0], step), axes[1:])


def _take(k: CpuKernel, planes: Planes, start: Spot, channels: Axis) -> None:
    plane = planes.plane
    full, indices, values = plane.buffers(k.buffer)
    for at in _spots(k, start, [*plane.axes, channels]):
        found = plane.find(k, plane.read_index(indices + at.indices), at)
        value = k.variable(k.constant(0, full.type))
        with k.when(plane.holds(found)):
            value.set(plane.cell(full + found.offset))
        (values + at.values).store(value.get())


def _put(k: CpuKernel, planes: Planes, start: Spot, channels: Axis) -> None:
    plane, leading = planes.plane, planes.plane.axes[0]
    values, indices, full = plane.buffers(k.buffer)
    if planes.widened:
        full, start = k.scratch.cast(U32), start._replace(full=0)
    zeroed = k.variable(k.constant(0, U64))

    def zero_up_to(stop: Int) -> None:
        done = zeroed.get().to(I64)
        first = full + (start.full + done * leading.full)
        if planes.dense:
            _zero(k, first, [((stop - done) * leading.full, 1)])
        else:
            rest = [(axis.size, axis.full) for axis in (*plane.axes[1:], channels)]
            _zero(k, first, [(stop - done, leading.full), *rest])
        zeroed.set(stop)

    def write(found: Found, at: Spot) -> None:
        cell, value = full + found.offset, plane.cell(values + at.values)
        cell.store(_sum(plane, cell.load(), value) if planes.op == "add" else value)

    *outer, inner = [*plane.axes, channels] if planes.has_channels else plane.axes
    for line in _spots(k, start, outer):
        step = k.variable(0)
        with k.forever():
            with k.forever():  # the usual case has a loop to itself, with no branch to take
                k.leave_unless(step.get() < inner.count)
                at = line.along(inner, step.get())
                found = plane.find(k, plane.read_index(indices + at.indices), at)
                k.leave_unless(found.leading < zeroed.get())
                k.leave_unless(found.exact)
                write(found, at)
                step.set(step.get() + 1)
            k.leave_unless(step.get() < inner.count)
            at = line.along(inner, step.get())
            index = plane.read_index(indices + at.indices)
            found = plane.find(k, index, at)
            with k.when(plane.holds(found)):
                zero_up_to(minimum(found.leading.to(I64) + planes.ahead, leading.size))
                write(found, at)
            if planes.op == "put":
                with k.when(~plane.holds(found) & index.differs(-1)):
                    k.buffer(3, I32).store(k.constant(1, I32))
            step.set(step.get() + 1)
    zero_up_to(leading.size)


def _sum(plane: Plane, total: Value, value: Value) -> Value:
    wide = F64 if total.type.bits == 64 else F32
    share = to_float(value.bitcast(storage(plane.dtype)), plane.dtype, wide)
    return (total.bitcast(wide) + share).bitcast(total.type)


def _narrow(k: CpuKernel, planes: Planes, first: Pointer) -> None:
    """Rounds the sums in scratch memory into the result."""
    lanes = k.target.vector_bytes // F32.size
    whole = planes.cells - planes.cells % lanes
    for start, stop, step in ((0, whole, lanes), (whole, planes.cells, 1)):
        with k.loop(start, stop, step) as cell:
            sums = (k.scratch.cast(F32) + cell).load(step)
            (first + cell).store(from_float(sums, planes.plane.dtype))


def _zero(k: CpuKernel, first: Pointer, axes: Sequence[tuple[Int, Int]]) -> None:
    """Clears a box, which is given by each axis's length and stride."""
    (length, stride), *rest = [a for a in axes if not isinstance(a[0], int) or a[0] > 1]
    scalars = length
    if not rest and isinstance(stride, int) and stride == 1:
        lanes = 4 * k.target.vector_bytes // first.type.size
        with k.when(length >= lanes):
            for cell in overlapping(k, 0, length, lanes):
                (first + cell).store(k.constant(0, first.type, lanes))
        scalars = length * k.value(length < lanes, I64)
    with k.loop(0, scalars) as step:
        if rest:
            _zero(k, first + step * stride, rest)
        else:
            (first + step * stride).store(k.constant(0, first.type))


TABLE = Table(
    (Kernel("planes", "follows the indices of each plane in order", lambda *_: None, program),)
)
