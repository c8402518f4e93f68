"""What the weights of taps and of cells mean for a pooling call."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poolwright.arrays import adapter_for
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import FLOAT32, DType, as_dtype, integer_range, is_float, native
from poolwright.core.spec import TensorSpec
from poolwright.kernels.statistics.statistic import Reduction, Statistic
from poolwright.ops.placing import Placed

_EXACT = 2**53  # weighted sums are in float64


def cell_weights_spec(value: Any, shape: tuple[int, ...]) -> TensorSpec | None:
    """Of the input, or of the copy that a plan keeps."""
    if value is None:
        return None
    view = (
        value.checked()
        if isinstance(value, TensorSpec)
        else adapter_for(value).view(value, "cell_weights")
    )
    lengths = zip(view.shape[::-1], shape[::-1], strict=False)
    if len(view.shape) > len(shape) or any(own not in (1, size) for own, size in lengths):
        raise refusal("cell_weights.shape", view.shape, f"it must broadcast to that of x, {shape}")
    if isinstance(view, TensorSpec):
        return view
    return TensorSpec(view.shape, native(as_dtype(view.dtype, "cell_weights.dtype")))


def area_strides(areas: TensorSpec | None, shape: Sequence[int]) -> list[int]:
    pairs = zip(areas.shape, areas.element_strides, strict=True) if areas else ()
    steps = [stride * (size > 1) for size, stride in pairs]
    return [0] * (len(shape) - len(steps)) + steps


def check_weights(statistic: Statistic, placing: Placed, given: Any) -> None:
    if statistic.weighs == "positive" and any(array.min() < 0 for array in placing.weights):
        raise refusal("weights", given, f"those of {statistic.name!r} must not be negative")
    if statistic.keeps_range and not all(array.sum() for array in placing.weights):
        raise refusal("weights", given, "they add up to 0, so there is no mean; use sum_pool")


def total_dtype(
    source: DType, weights: Sequence["np.ndarray[Any, Any]"] = (), areas: DType | None = None
) -> DType:
    """The default type of a weighted sum of integers."""
    if areas is not None or not weights or is_float(weights[0].dtype):
        return FLOAT32 if source.itemsize <= 2 else np.dtype("float64")
    reach = math.prod(abs(array.astype(float)).sum() for array in weights)
    if reach * max(map(abs, integer_range(source))) > _EXACT:
        rule = f"such a sum of {source.name} may lose digits past 2**53; pass dtype= to allow that"
        raise refusal("weights", weights[0], rule)
    return np.dtype("int64")


def may_be_empty(placing: Placed) -> bool:
    """Whether some window may have no tap that both takes part and lies on a cell."""
    always = []  # for each axis, the taps that are real in every window
    for w in (window.padded for window in placing.windows):
        early, late = (max(0, -(-cells // w.dilation)) for cells in (w.before, w.overhang))
        always.append(slice(early, max(0, w.kernel - late)))
    if len(placing.weights) == 1:
        return not placing.weights[0][tuple(always)].any()
    return not all(array[taps].any() for array, taps in zip(placing.weights, always, strict=True))


def within_range(placing: Placed, reduction: Reduction) -> tuple[Placed, Reduction]:
    """Weights far from 1 are scaled where only their ratios count, and else ask for float64."""
    if not reduction.weighted:
        return placing, reduction
    weights = placing.weights
    if reduction.statistic.keeps_range and not reduction.divisor and is_float(weights[0].dtype):
        powers = [math.frexp(abs(array).max())[1] for array in weights]
        if max(map(abs, powers)) > 8:
            weights = tuple(map(np.ldexp, weights, np.negative(powers)))
    sizes = [float(abs(array).sum(dtype=float)) for array in weights]
    # Float32 must hold the weights and their products, and tell whole results from halves.
    needs_double = not all(2.0**-30 < size < 2.0**30 for size in (*sizes, math.prod(sizes)))
    if reduction.result.kind in "iu":
        needs_double |= reduction.source.itemsize > 1 or math.prod(sizes) > 2**14
    return placing._replace(weights=weights), replace(reduction, needs_double=needs_double)


def with_padding_counted(placing: Placed, reduction: Reduction) -> tuple[Placed, Reduction]:
    """Where taps differ, `count_include_pad` is done by padding with real zeros."""
    if not (
        reduction.count_include_pad and reduction.divides and (placing.weights or reduction.weighs)
    ):
        return placing, reduction
    if all(w.mode or not (w.before or w.after) for w in placing.windows):
        return placing, replace(reduction, count_include_pad=False)
    zero = reduction.quant.zero_point if reduction.quant else 0
    is_other = reduction.pad_value != zero and any(w.mode == "constant" for w in placing.windows)
    if reduction.skips or is_other:
        rule = "beside these absent cells or this pad_value it is unclear what padding weighs"
        raise refusal("count_include_pad", True, f"{rule}; use pad_mode='constant'")
    windows = tuple(
        replace(w, mode=w.mode or "constant") if w.before or w.after else w for w in placing.windows
    )
    return placing._replace(windows=windows), replace(
        reduction, count_include_pad=False, pad_value=zero
    )
