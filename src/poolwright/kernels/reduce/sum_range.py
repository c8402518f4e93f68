"""Finds whether some input could take a sum out of int32, for weights that come at run time."""

from dataclasses import dataclass
from typing import Any

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Table
from poolwright.codegen.program import Stage
from poolwright.codegen.target import Target
from poolwright.codegen.types import F64, I32, I64, storage
from poolwright.codegen.units import offsets, stage, units
from poolwright.codegen.values import maximum, minimum
from poolwright.core.dtypes import integer_range
from poolwright.core.limits import MAX_CODE_SUM
from poolwright.core.spec import TensorSpec
from poolwright.kernels.reduce.layer import Layer


@dataclass(frozen=True)
class Sums:
    weights: TensorSpec  # in buffer 1
    bias: TensorSpec | None  # in buffer 2
    centres: Any  # the weights' zero points
    cells: tuple[int, ...]  # the lowest and the highest, less their zero point
    safe_bias: int  # up to which no weights can be too large
    flag: int


def check(
    layer: Layer, flag: int, target: Target, weights: TensorSpec, bias: TensorSpec | None = None
) -> Stage:
    """If so it sets the buffer `flag` to 1."""
    zero = layer.numbers.zero_point or 0
    cells = tuple(end - zero for end in integer_range(layer.numbers.source))
    centres, safe = Table(layer.constants["factors"][-1]), MAX_CODE_SUM - layer.depth * 255 * 255
    description = Sums(weights, bias, centres, cells, safe, flag)
    return stage(emit, description, target, weights.shape[0], weights.size * (safe < 0))


def emit(k: CpuKernel, d: Sums) -> None:
    (outputs, *taps), (filter_step, *tap_steps) = d.weights.shape, d.weights.element_strides
    for (output,) in units(k, [outputs]):
        start = k.constant(0, F64)
        if d.bias is not None:
            bias = (k.source(2, storage(d.bias.dtype)) + output * d.bias.element_strides[0]).load()
            start = (bias if d.bias.dtype.isnative else bias.byte_swapped()).to(F64)
        with k.when(abs(start) > d.safe_bias):
            weights = k.source(1, storage(d.weights.dtype)) + output * filter_step
            centre, above, below = (d.centres + output).load().to(I64), k.variable(0), k.variable(0)
            for (tap,) in offsets(k, taps, tap_steps):
                step = (weights + tap).load().to(I64) - centre
                above.set(above.get() + maximum(step, 0))
                below.set(below.get() + minimum(step, 0))
            (low, high), up, down = d.cells, above.get().to(F64), below.get().to(F64)
            reach = maximum(start + up * high + down * low, -(start + up * low + down * high))
            with k.when(reach > MAX_CODE_SUM):
                k.buffer(d.flag, I32).store(k.constant(1, I32))
