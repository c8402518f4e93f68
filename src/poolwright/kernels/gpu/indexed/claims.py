"""Unpooling for any indices. Values claim their cells by an atomic maximum, so the last wins.

A cell's owner is the number of its value in the plane, plus one.
"""

import math
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, U8, U32, U64, Type
from poolwright.codegen.values import Int, Pointer, maximum
from poolwright.core.strides import dense_strides
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.gpu.frame import flat_stage, unravel
from poolwright.kernels.gpu.indexed.layout import (
    FLAG,
    WORKSPACE,
    Layout,
    Numbers,
    attempting,
    dot,
    looping,
    reach,
)
from poolwright.kernels.program import Program

_START = 16  # of the owners in the workspace, in bytes


@dataclass(frozen=True)
class Claims:
    layout: Layout
    owner: Type
    strides: tuple[Int, ...]  # of the owners
    in_place: bool  # whether they are kept in the cells themselves


def program(layout: Layout, axes: Numbers, target: Target, attempt: int) -> Program:
    itemsize, sizes = layout.plane.dtype.itemsize, [axis.size for axis in axes]
    owner = U32 if math.prod(axes[i].count for i in layout.rank) < U32.highest else U64
    in_place = itemsize >= owner.size
    strides = (
        [a.full * (itemsize // owner.size) for a in axes] if in_place else dense_strides(sizes)
    )
    cells, values = math.prod(sizes), math.prod(axis.count for axis in axes)
    stages = []
    for emit, count in ((emit_clear, cells), (emit_claim, values), (emit_gather, cells)):
        d = Claims(looping(layout, attempt, count), owner, tuple(map(Dynamic, strides)), in_place)
        if count:
            stages.append(flat_stage(emit, d, target, int(d.layout.threads), reach(axes)))
    return Program(tuple(stages), shared_bytes=_START + (0 if in_place else cells * owner.size))


def _owners(k: GpuKernel, d: Claims) -> Pointer:
    return k.buffer(2, d.owner) if d.in_place else (k.buffer(WORKSPACE, U8) + _START).cast(d.owner)


def emit_clear(k: GpuKernel, d: Claims) -> None:
    with attempting(k, d.layout, [axis.size for axis in d.layout.axes]) as cell:
        (_owners(k, d) + dot(cell, d.strides)).store(k.constant(0, d.owner))


def emit_claim(k: GpuKernel, d: Claims) -> None:
    layout = d.layout.with_strides(d.strides)
    with attempting(k, layout, [axis.count for axis in layout.axes]) as coordinates:
        at, plane = layout.spot(coordinates), layout.plane
        index = plane.read_index(layout.buffers(k)[1] + at.indices)
        found = plane.find(k, index, at)
        number: Int = 0
        for i in layout.rank:
            number = number * layout.axes[i].count + coordinates[i]
        with k.when(plane.holds(found)):
            k.atomic("max", _owners(k, d) + found.offset, number + 1)
        with k.when(~plane.holds(found) & index.differs(-1)):
            k.buffer(FLAG, I32).store(k.constant(1, I32))


def emit_gather(k: GpuKernel, d: Claims) -> None:
    layout, (values, _, full) = d.layout, d.layout.buffers(k)
    with attempting(k, layout, [axis.size for axis in layout.axes]) as cell:
        owner = (_owners(k, d) + dot(cell, d.strides)).load().to(k.index)
        value = k.variable(k.constant(0, full.type))
        with k.when(owner > 0):
            listed, counts = list(cell), [layout.axes[i].count for i in layout.rank]
            # With no values there is no owner, and nothing may divide by their number.
            counts = [maximum(count, 1) for count in counts]
            for i, coordinate in zip(layout.rank, unravel(owner - 1, counts), strict=True):
                listed[i] = coordinate
            value.set(layout.plane.cell(values + layout.spot(listed).values))
        (full + dot(cell, [axis.full for axis in layout.axes])).store(value.get())
