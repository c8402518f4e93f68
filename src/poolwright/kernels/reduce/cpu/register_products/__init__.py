"""A product in register tiles of windows by filters, whose loads do the im2col."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.codegen.dynamic import Dynamic, Givens, Table
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, storage
from poolwright.codegen.units import stage
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu import boxes
from poolwright.kernels.reduce.cpu.register_products import panels, shape
from poolwright.kernels.reduce.cpu.register_products.tiles import Offsets, Products, emit, zero_cell
from poolwright.kernels.reduce.layer import Layer
from poolwright.kernels.windows.operands import array_bytes

HANDLES = {"borders"}


def plan(layer: Layer, target: Target) -> Program:
    t, numbers, axes = shape.tiling(layer, target), layer.numbers, layer.axes
    cut, filters, product = shape.cut(layer, t, target), layer.filters, t.product
    stages = not shape.reads_in_place(layer, t)
    sides, cells = boxes.sides(axes, cut.parts, t.slice[:-1], t.slice[-1])
    if not stages:
        sides, cells = boxes.in_place(axes, cut.parts), 0
    counts = [-(-axis.count // part) for axis, part in zip(axes, cut.parts, strict=True)]
    fewest = math.prod(axis.count // part for axis, part in zip(axes, cut.parts, strict=True))
    widths = {t.width, filters.size % t.width or t.width}
    heights = tuple((w, shape.tile_height(t, w, fewest, target)) for w in sorted(widths))
    windows = math.prod(counts) + max(height for _, height in heights)  # the last tile overlaps
    unstages = filters.result != 1 and filters.size > 1

    constants, packer = dict(layer.constants), None
    if "weights" in constants:
        constants["weights"] = panels.packed(layer, t)
        constants["bias"] = _starts(layer, t)
        numbers = replace(numbers, bias=constants["bias"].dtype, bias_stride=1)
    else:
        strides = *(axis.weight for axis in axes), layer.channels.weight
        packer = panels.Packer(t, numbers.weights, strides, filters.weight)
    length = t.length(t.slice)
    is_narrow = not packer and constants["weights"].itemsize < product.weights.size
    widens = is_narrow and fewest > tuning.WIDENING_TILES * heights[-1][1]
    panel = t.padded(t.width) * length if packer or widens else 0
    # The last slice may be ragged where the others are not.
    needs_rows = packer and (t.slice != t.sizes or packer.needs_rows(t.slice))
    scratch = (
        (product.cells, cells + t.step),
        (product.weights, panel),
        (product.weights, panel if needs_rows else 0),
        (product.sums, windows * t.padded(cut.block) if length < t.depth else 0),
        (storage(numbers.epilogue.result), windows * t.width if unstages else 0),
        (I32, windows if shape.weight_centre(numbers, product) != numbers.weight_zero_point else 0),
    )
    givens = Givens()
    description = Products(
        tiling=t,
        numbers=numbers.deferred(givens),
        givens=givens,
        zero=(zero := zero_cell(numbers, product)) and givens.add("zero cell", zero),
        operands=layer.operands,
        constants=tuple((name, Table(array)) for name, array in constants.items()),
        sides=sides,
        stages=stages,
        channels=layer.channels.kernel,
        channel_stride=boxes.loose(layer.channels.source),
        groups=layer.channels.count,
        groups_together=cut.groups,
        filters=filters.size,
        filter_stride=boxes.loose(filters.result),
        block=cut.block,
        heights=heights,
        cells=_offsets(counts, [int(side.window) for side in sides]),
        results=None if unstages else _offsets(counts, [axis.result for axis in axes]),
        flat=boxes.flat_sides(axes, cut.parts),
        prefetches=numbers.outputs * t.depth * product.weights.size > tuning.tile_bytes(target),
        packer=packer,
        widens=widens,
        scratch=tuple((type, Dynamic(size)) for type, size in scratch),
    )
    room = sum(int(array_bytes(*array)) for array in scratch)
    only = stage(emit, description, target, cut.units, cut.work * tuning.PRODUCT_BYTES, room)
    text = (
        f"tiles of {heights[-1][1]} windows by {t.width} filters, in {product.cells} products; "
        f"boxes of {math.prod(counts)} windows, {'staged' if stages else 'read in place'}"
    )
    return Program((boxes.bounded(only),), explanation=text)


def _starts(layer: Layer, t: shape.Tiling) -> NDArray[Any]:
    """What each sum starts from: the bias, less what cells at their zero point add."""
    dtype = panels.numpy_type(t.product.sums)
    bias = layer.constants.get("bias", np.zeros(layer.channels.count * layer.filters.size))
    with np.errstate(over="ignore"):
        starts: NDArray[Any] = bias.astype(dtype)
    if zero := zero_cell(layer.numbers, t.product):
        starts -= zero * panels.centred(layer, t, I32).sum(axis=2, dtype=dtype).ravel()
    return starts


def _offsets(counts: list[int], steps: list[int]) -> Offsets:
    """Of the windows of a box."""
    offsets = np.tensordot(steps, np.indices(counts, np.int64), 1).ravel()
    step = int(offsets[min(1, len(offsets) - 1)])
    if (offsets == step * np.arange(len(offsets))).all():
        return Offsets(step)
    return Offsets(0, Table(offsets.astype(np.int32) if abs(offsets).max() < 2**31 else offsets))
