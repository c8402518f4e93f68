"""Unpooling for any indices. Values claim their cells by an atomic maximum, so the last wins.

A cell's owner is the number of its value in the plane, plus one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, unravel
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, U8, U32, U64, Type
from poolwright.codegen.values import Int, Pointer, dot, maximum
from poolwright.core.strides import dense_strides
from poolwright.kernels.spread.gpu.index_blocks.walk import Walk, attempting, farthest, looping
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import FLAG, opened

_START = 16  # of the owners in the workspace, in bytes


@dataclass(frozen=True)
class Owners:
    walk: Walk
    owner: Type
    strides: tuple[Int, ...]  # of the owners
    in_place: bool  # whether they are kept in the cells themselves


def program(walk: Walk, axes: Sequence[Axis[int]], target: Target, attempt: int) -> Program:
    itemsize, sizes = walk.plane.dtype.itemsize, [axis.size for axis in axes]
    owner = U32 if math.prod(axes[i].count for i in walk.rank) < U32.highest else U64
    in_place = itemsize >= owner.size
    strides = (
        [a.source * (itemsize // owner.size) for a in axes] if in_place else dense_strides(sizes)
    )
    cells, values = math.prod(sizes), math.prod(axis.count for axis in axes)
    stages = []
    for emit, count in ((emit_clear, cells), (emit_claim, values), (emit_gather, cells)):
        d = Owners(looping(walk, attempt, count), owner, tuple(map(Dynamic, strides)), in_place)
        if count:
            stages.append(flat_stage(emit, d, target, int(d.walk.threads), farthest(axes)))
    return Program(tuple(stages), shared_bytes=_START + (0 if in_place else cells * owner.size))


def _owners(k: GpuKernel, d: Owners) -> Pointer:
    return (d.walk.buffers(k)[2] if d.in_place else k.buffer(d.walk.workspace, U8) + _START).cast(
        d.owner
    )


def emit_clear(k: GpuKernel, d: Owners) -> None:
    with attempting(k, d.walk, [axis.size for axis in d.walk.axes]) as cell:
        (_owners(k, d) + dot(cell, d.strides)).store(k.constant(0, d.owner))


def emit_claim(k: GpuKernel, d: Owners) -> None:
    walk = d.walk.with_strides(d.strides)
    with attempting(k, walk, [axis.count for axis in walk.axes]) as coordinates:
        at, plane = walk.spot(coordinates), walk.plane
        index = plane.read_index(walk.buffers(k)[1] + at.indices)
        found = plane.find(k, index, at)
        number: Int = 0
        for i in walk.rank:
            number = number * walk.axes[i].count + coordinates[i]
        with k.when(plane.holds(found)):
            k.atomic("max", _owners(k, d) + found.offset, number + 1)
        with k.when(~plane.holds(found) & index.differs(-1)):
            opened(k, plane.operands)[FLAG].store(k.constant(1, I32))


def emit_gather(k: GpuKernel, d: Owners) -> None:
    walk, (values, _, full) = d.walk, d.walk.buffers(k)
    with attempting(k, walk, [axis.size for axis in walk.axes]) as cell:
        owner = (_owners(k, d) + dot(cell, d.strides)).load().to(k.index)
        value = k.variable(k.constant(0, full.type))
        with k.when(owner > 0):
            listed, counts = list(cell), [walk.axes[i].count for i in walk.rank]
            # With no values there is no owner, and nothing may divide by their number.
            counts = [maximum(count, 1) for count in counts]
            for i, coordinate in zip(walk.rank, unravel(owner - 1, counts), strict=True):
                listed[i] = coordinate
            value.set(walk.plane.cell(values + walk.spot(listed).values))
        (full + dot(cell, [axis.source for axis in walk.axes])).store(value.get())
