"""One thread follows the indices of a plane in order, which settles duplicates.

Zeros are written just ahead of the indices, so each cell of the result leaves the cache once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.halves import from_float, to_float
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32, F64, I32, I64, U32, U64, is_half, storage
from poolwright.codegen.units import overlapping, stage, units
from poolwright.codegen.values import Int, Pointer, Value, is_number, minimum
from poolwright.kernels import tuning
from poolwright.kernels.spread.indices import Found, Plane, Spot, flattened, parted
from poolwright.kernels.spread.problem import IndexedProblem
from poolwright.kernels.windows.axis import STRIDES, UNIT, Axis
from poolwright.kernels.windows.operands import opened


@dataclass(frozen=True)
class Planes:
    """A unit is one of `blocks` stretches of `block` channels, in one plane.

    If `dense`, a unit's cells have no gaps between them, and the first pooled axis is outermost.
    """

    op: str
    outer: tuple[Axis[Int], ...]
    plane: Plane
    channels: Axis[Int]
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


def plan(problem: IndexedProblem, target: Target) -> Program:
    planes, count, cost = _arranged(problem, target)
    return Program((stage(_emit, planes, target, count, cost, 4 * planes.cells * planes.widened),))


def adds_exactly(problem: IndexedProblem, target: Target) -> bool:
    """16-bit floats are summed in scratch memory, so a plane must be dense and not too large."""
    if not is_half(problem.dtype):
        return True
    planes = _arranged(problem, target)[0]
    return planes.dense and planes.cells <= tuning.LARGEST_PLANE


def _arranged(problem: IndexedProblem, target: Target) -> tuple[Planes, int, int]:
    """With the number of units, and their cost."""
    outer, pooled = parted(problem)
    pooled = flattened(pooled)
    nearest = min(abs(axis.source) for axis in pooled)
    has_channels = bool(outer) and abs(outer[-1].source) < nearest
    channels = outer.pop() if has_channels else replace(UNIT, result=0)
    planes, itemsize = math.prod(axis.size for axis in outer), problem.dtype.itemsize
    block = channels.size
    if planes < tuning.ENOUGH_PLANES and not (problem.op == "add" and is_half(problem.dtype)):
        block = min(block, tuning.CHANNEL_BLOCK // itemsize)
    blocks = -(-channels.size // block)
    cells, dense = block, channels.source == 1
    for axis in reversed(pooled):
        dense &= axis.source == cells
        cells *= axis.size
    ahead = tuning.near_bytes(target, 1 / 4) // (itemsize * abs(pooled[0].source) or 1) + 1
    description = Planes(
        problem.op,
        tuple(map(_baked, outer)),
        Plane(tuple(map(_baked, pooled)), problem.operands, problem.dtype, problem.index),
        _baked(channels) if has_channels else replace(_baked(channels), size=1, count=1),
        Dynamic(block) if has_channels else 1,
        Dynamic(blocks) if has_channels else 1,
        dense,
        Dynamic(ahead),
        Dynamic(cells),
    )
    values = block * math.prod(axis.count for axis in pooled)
    cost = planes * blocks * (cells * itemsize + values * tuning.INDEX_BYTES)
    return description, planes * blocks, cost


def _baked(axis: Axis[int]) -> Axis[Int]:
    """Steps of 1, and those that indices are divided by, are baked in."""
    names = (
        name
        for name in STRIDES
        if getattr(axis, name) == 1 or (name, axis.adaptive) == ("index", True)
    )
    return axis.baked(*names)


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
            _narrow(k, planes, opened(k, planes.plane.operands)["written"] + at.full)


def _spots(k: CpuKernel, at: Spot, axes: Sequence[Axis[Int]]) -> Iterator[Spot]:
    """Loops over the values along these axes, in row-major order."""
    if not axes:
        yield at
        return
    with k.loop(0, axes[0].count) as step:
        yield from _spots(k, at.along(axes[0], step), axes[1:])


def _take(k: CpuKernel, planes: Planes, start: Spot, channels: Axis[Int]) -> None:
    plane = planes.plane
    full, indices, values = opened(k, plane.operands).values()
    for at in _spots(k, start, [*plane.axes, channels]):
        found = plane.find(k, plane.read_index(indices + at.indices), at)
        value = k.variable(k.constant(0, full.type))
        with k.when(plane.holds(found)):
            value.set(plane.cell(full + found.offset))
        (values + at.values).store(value.get())


def _put(k: CpuKernel, planes: Planes, start: Spot, channels: Axis[Int]) -> None:
    plane, leading = planes.plane, planes.plane.axes[0]
    values, indices, full, *flags = opened(k, plane.operands).values()
    if planes.widened:
        full, start = k.scratch.cast(U32), start._replace(full=0)
    zeroed = k.variable(k.constant(0, U64))

    def zero_up_to(stop: Int) -> None:
        done = zeroed.get().to(I64)
        first = full + (start.full + done * leading.source)
        if planes.dense:
            _zero(k, first, [((stop - done) * leading.source, 1)])
        else:
            rest = [(axis.size, axis.source) for axis in (*plane.axes[1:], channels)]
            _zero(k, first, [(stop - done, leading.source), *rest])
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
            for flag in flags:
                with k.when(~plane.holds(found) & index.differs(-1)):
                    flag.store(k.constant(1, I32))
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
    if not rest and is_number(stride, 1):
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
