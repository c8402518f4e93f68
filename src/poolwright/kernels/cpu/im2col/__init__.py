"""The CPU kernels of im2col."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import Type
from poolwright.codegen.values import Int
from poolwright.kernels.cpu.frame import code, units
from poolwright.kernels.cpu.im2col import lines, listed, transposed, unrolled
from poolwright.kernels.cpu.im2col.nest import Nest
from poolwright.kernels.dynamic import Dynamic, parameters
from poolwright.kernels.program import Program, Stage
from poolwright.kernels.registry import Kernel, Table


@dataclass(frozen=True)
class Bias:
    counts: tuple[Int, ...]
    steps: tuple[Int, ...]
    offset: Int
    bits: int
    type: Type


def _emit_bias(k: CpuKernel, bias: Bias) -> None:
    matrix = k.buffer(1, bias.type) + bias.offset
    for windows in units(k, bias.counts):
        offset = sum(window * step for window, step in zip(windows, bias.steps, strict=True))
        (matrix + offset).store(k.constant(bias.bits, bias.type))


def _with_bias(stage: Callable[[Nest, Target], Stage]) -> Callable[[Nest, Target], Program]:
    def program(nest: Nest, target: Target) -> Program:
        problem, copy = nest.problem, stage(nest, target)
        if problem.bias is None:
            return Program((copy,))
        axes = [axis for axis in problem.axes if axis.window.count > 1]
        axes.sort(key=lambda axis: -abs(axis.patch))
        counts = tuple([Dynamic(axis.window.count) for axis in axes])
        steps = tuple([Dynamic(axis.patch) for axis in axes])
        type, patches = Type("u", 8 * problem.itemsize), math.prod(counts)
        bias = Bias(counts, steps, Dynamic(problem.bias_offset), problem.bias, type)
        ones = Stage(code(_emit_bias, bias, target), parameters(bias), patches, 16 * patches)
        return Program((copy, ones))

    return program


TABLE = Table(
    (
        Kernel(
            "im2col_listed",
            "joins short rows of windows through a list of offsets, and transposes in registers",
            listed.misfit,
            _with_bias(listed.stage),
        ),
        Kernel(
            "im2col_transposed",
            "loads runs of the image, and transposes them in registers",
            transposed.misfit,
            _with_bias(transposed.stage),
        ),
        Kernel(
            "im2col_unrolled",
            "moves a patch at a time, with no loop over its short runs",
            unrolled.misfit,
            _with_bias(unrolled.stage),
        ),
        Kernel(
            "im2col_lines",
            "copies lines of the matrix in vectors, then fills in the borders",
            lambda nest, target: None,
            _with_bias(lines.stage),
        ),
    ),
    Nest.of,
)
