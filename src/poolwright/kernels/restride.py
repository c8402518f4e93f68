"""Copies an array to other strides or another byte order, where NumPy is not there to do it."""

from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.program import Stage
from poolwright.codegen.target import Target
from poolwright.codegen.types import U8, Type
from poolwright.codegen.units import stage, stretches
from poolwright.codegen.values import dot
from poolwright.core.spec import TensorSpec


@dataclass(frozen=True)
class Copy:
    shape: tuple[int, ...]
    sides: tuple[tuple[int, tuple[int, ...]], ...]  # the buffer and byte strides: from, and to
    cell: Type
    swaps: bool


def copy(source: TensorSpec, result: TensorSpec, buffers: tuple[int, int], target: Target) -> Stage:
    order, specs = result.order, (source, result)
    strides = [tuple(spec.strides[axis] for axis in order) for spec in specs]
    description = Copy(
        shape=tuple(result.shape[axis] for axis in order),
        sides=tuple(zip(buffers, strides, strict=True)),
        cell=Type("u", 8 * result.dtype.itemsize),
        swaps=source.dtype.isnative != result.dtype.isnative,
    )
    return stage(emit, description, target, result.size, 2 * result.nbytes)


def emit(k: CpuKernel, d: Copy) -> None:
    for outer, start, stop in stretches(k, d.shape):
        with k.loop(start, stop) as inner:
            place = [*outer, inner][: len(d.shape)]
            source, result = (
                (k.buffer(number, U8) + dot(place, strides)).cast(d.cell)
                for number, strides in d.sides
            )
            result.store(source.load().byte_swapped() if d.swaps else source.load())
