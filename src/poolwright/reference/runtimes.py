"""Quantised means as inference runtimes work them out."""

import math
from typing import Any

import numpy as np

from poolwright.core.quant import Quant
from poolwright.reference.reductions import Cells
from poolwright.reference.windows import pooled_axes

RUNTIMES = ("litert", "xnnpack", "onnxruntime")
single = np.float32


def runtime_mean(
    cells: Cells,
    may_be_global: bool,
    padding: Any,
    rounding: str,
    count_include_pad: bool = False,
    **_: Any,
) -> Any:
    """`may_be_global` is for kernel="global" and for adaptive windows."""
    assert cells.quant is not None and cells.out_quant is not None
    quants, taps = (cells.quant, cells.out_quant), cells.taps.astype("int64")
    image = math.prod(cells.shape[axis] for axis in pooled_axes(cells.layout, len(cells.shape)))
    is_whole = taps.shape[-1] == image and cells.present.all()
    is_padded = not isinstance(padding, str) and any(
        map(np.any, padding if np.iterable(padding) else [padding])
    )
    if rounding == "onnxruntime" and (is_padded or not is_whole):
        steps = np.where(cells.present, taps - cells.quant.zero_point, 0)
        counts = np.where(count_include_pad, taps.shape[-1], cells.count)
        codes = _mean_in_order(steps, counts, *quants)
    elif is_whole and (may_be_global or rounding == "onnxruntime"):
        runtime = "litert" if cells.dtype.itemsize > 1 else rounding
        codes = _global_mean(runtime, taps.sum(-1), image, *quants)
    else:
        return cells.mean(count_include_pad)
    return codes.clip(np.iinfo(cells.dtype).min, np.iinfo(cells.dtype).max).astype(cells.dtype)


def _global_mean(runtime: str, total: Any, n: int, quant: Quant, out_quant: Quant) -> Any:
    """The unsaturated codes, from the int64 `total` of `n` codes."""
    scale, out_scale = single(quant.scale), single(out_quant.scale)
    steps = total - n * quant.zero_point
    if runtime == "onnxruntime":
        factor = scale / (out_scale * single(n))
        return np.rint(steps.astype(single) * factor) + out_quant.zero_point
    if runtime == "xnnpack":
        factor = scale / out_scale * (single(1) / single(n))
        offset = single(out_quant.zero_point) - single(quant.zero_point) * single(n) * factor
        return np.rint(total.astype(single) * factor + offset)
    fraction, exponent = math.frexp(float(scale) / float(out_scale))
    multiplier = int(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    room = min(int(math.log2(n)), 31 + exponent)
    multiplier, exponent = multiplier * 2**room // n, exponent - room
    product = (steps * 2 ** max(exponent, 0) * multiplier + 2**30) // 2**31
    size = np.floor(abs(product) / 2 ** max(-exponent, 0) + 0.5)
    return np.sign(product) * size + out_quant.zero_point


def _mean_in_order(steps: Any, counts: Any, quant: Quant, out_quant: Quant) -> Any:
    """ONNX Runtime's for windows. The last axis of `steps` has each tap less the zero point."""
    total = np.add.accumulate(steps.astype(single) * single(quant.scale), axis=-1)[..., -1]
    mean = total / counts.astype(single)
    return np.rint(mean / single(out_quant.scale) + single(out_quant.zero_point))
