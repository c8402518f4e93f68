"""Combines each window's taps one by one in row-major order, for a result that depends on it."""

import math
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, item
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.units import stage, units
from poolwright.codegen.values import Int
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.folds import Accumulator, each
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.places import Place, slot_of, steps
from poolwright.kernels.windows.taps import real_cells


@dataclass(frozen=True)
class Windows:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    lanes: int  # neighbouring results, along a carried innermost axis

    @property
    def counts(self) -> list[Int]:
        return [*(axis.count for axis in self.axes[:-1]), self.axes[-1].count // self.lanes]


def plan(problem: ReduceProblem, target: Target) -> Program:
    axes, inner = described(problem.axes), problem.axes[-1]
    lanes = math.gcd(inner.size, target.vector_bytes) if inner.carried and not target.is_gpu else 1
    d = Windows(problem.pooling(problem.bounds(axes)), axes, lanes)
    if target.is_gpu:
        return Program((flat_stage(emit_threads, d, target, problem.outputs, extent(problem)),))
    count = problem.outputs // lanes
    return Program(
        (stage(emit_units, d, target, count, count * problem.taps * target.vector_bytes),)
    )


def emit_units(k: CpuKernel, d: Windows) -> None:
    for windows in units(k, d.counts):
        _pool(k, d, windows)


def emit_threads(k: GpuKernel, d: Windows) -> None:
    with item(k, d.counts) as windows:
        _pool(k, d, windows)


def _pool(k: CpuKernel | GpuKernel, d: Windows, windows: list[Int]) -> None:
    reducer, source, output = d.pooling.open(k, fast=False)
    windows[-1] *= d.lanes
    places, slots = steps(d.axes[-1], d.lanes)
    total = Accumulator(reducer, reducer.unit(k, d.lanes))
    for at in each(k, real_cells(d.axes, windows), Place()):
        total.add(source.load(at, places))
    output.store(slot_of(d.axes, windows), slots, total.get())
