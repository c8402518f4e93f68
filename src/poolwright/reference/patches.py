"""im2col, col2im and convolution."""

import math
from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.reference import numbers
from poolwright.reference.numbers import Array
from poolwright.reference.windows import letters, listed_axes, pooled_axes, sliding_windows


def _channels_first(layout: str | None, rank: int) -> bool:
    return 0 <= letters(layout, rank).find("C") < pooled_axes(layout, rank)[0]


def _taps(
    x: Array, kernel: Any, fill: Any, layout: str | None, pad_value: Any = 0, **window: Any
) -> Array:
    """Every tap, shaped (*batch, C, *windows, K)."""
    windows = sliding_windows(x.shape, kernel, layout=layout, **window)
    dtype = x.dtype.newbyteorder("=")
    cells = np.where(windows.constant, np.array(pad_value, dtype), windows.gather(x.astype(dtype)))
    taps = np.where(windows.real, cells, np.array(fill, dtype))
    names, pooled = letters(layout, x.ndim), pooled_axes(layout, x.ndim)
    batch = [axis for axis, name in enumerate(names) if name in "NTS"]
    if "C" in names:
        return taps.transpose(*batch, names.index("C"), *pooled, x.ndim)
    return np.expand_dims(taps.transpose(*batch, *pooled, x.ndim), len(batch))


def im2col(
    x: Any,
    kernel: Any = None,
    *,
    stride: Any = 1,
    layout: str | None = None,
    patches: str | None = None,
    bias: bool = False,
    groups: int = 1,
    channel_pad: int = 0,
    quant: Quant | None = None,
    **window: Any,
) -> Array:
    """The patch matrix. `**window` takes the other keywords about windows."""
    x = np.asarray(x)
    fill = quant.zero_point if quant else 0
    axes = listed_axes(window.get("axes"), layout, x.ndim)
    if window.get("axes") is not None:
        layout = "".join("SX"[axis in axes] for axis in range(x.ndim))
    taps = _taps(x, kernel, fill, layout, stride=stride, **window)
    if (footprint := window.get("footprint")) is not None:
        taps = taps[..., np.transpose(footprint, np.argsort(axes)).ravel() != 0]
    rank = len(pooled_axes(layout, x.ndim))
    *batch, channels = taps.shape[: -rank - 1]
    count, size = math.prod(taps.shape[-rank - 1 : -1]), taps.shape[-1]

    extra = np.full((*batch, channel_pad, count, size), fill, taps.dtype)
    taps = np.concatenate([taps.reshape(*batch, channels, count, size), extra], -3)
    channels = (channels + channel_pad) // groups
    taps = taps.reshape(*batch, groups, channels, count, size)
    first = _channels_first(layout, x.ndim)
    rows = np.moveaxis(taps, -3, -2 if first else -1)
    rows = rows.reshape(*batch, groups, count, channels * size)
    if bias:
        rows = np.concatenate([rows, np.ones((*rows.shape[:-1], 1), rows.dtype)], -1)
    if groups == 1:
        rows = rows.squeeze(-3)
    as_columns = first if patches is None else patches == "columns"
    return np.ascontiguousarray(rows.swapaxes(-1, -2) if as_columns else rows)


def col2im(
    cols: Any,
    shape: tuple[int, ...],
    kernel: Any,
    *,
    layout: str | None = None,
    patches: str | None = None,
    overlap: str = "sum",
    weights: Any = None,
    **window: Any,
) -> Array:
    """Adds each entry of `cols` to the cell that `im2col` would have taken it from."""
    cols = np.asarray(cols)
    source, size = cols.dtype.newbyteorder("="), math.prod(shape)
    result = numbers.sum_type(source) if overlap == "sum" else numbers.mean_type(source)
    numbered = np.arange(1, size + 1).reshape(shape)  # 0 is left for the padding
    cell = im2col(numbered, kernel, layout=layout, patches=patches, **window)

    def scatter(values: Array) -> Array:
        total = np.zeros(size + 1, values.dtype)
        np.add.at(total, cell, values)
        return total[1:].reshape(shape)

    weight = np.ones(cols.shape, "int64")
    if weights is not None:
        order = np.argsort(listed_axes(window.get("axes"), layout, len(shape)))
        first = _channels_first(layout, len(shape))
        flat = np.transpose(weights, order).ravel().astype(float)
        as_columns = first if patches is None else patches == "columns"
        channels = cols.shape[-2 if as_columns else -1] // flat.size
        patch = np.tile(flat, channels) if first else np.repeat(flat, channels)
        weight = weight * (patch[:, None] if as_columns else patch)
    divisor = scatter(weight) if overlap == "mean" else np.ones(shape, "int64")
    if not divisor.all():
        raise ValidationError("a cell that no window covers has no mean")
    if weights is None and not numbers.is_float(source):
        total = scatter(cols.astype(object))
        if overlap == "mean":
            return numbers.from_quotient(total, divisor, result)
        if ((wrapped := scatter(cols.astype(result))) != total).any():
            raise ValidationError(f"a sum passes the range of {result}")
        return wrapped
    with np.errstate(all="ignore"):
        quotient = scatter(cols.astype(np.longdouble) * weight) / divisor
        return numbers.from_float(quotient.astype(float), result)


def conv(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    groups: int = 1,
    layout: str,
    activation: Any = None,
    quant: Quant | None = None,
    weight_quant: Quant | None = None,
    out_quant: Quant | None = None,
    rounding: str = "litert",
    **window: Any,
) -> Array:
    """Cross-correlation. Weights are (O, I/groups, *k), or (O, *k, I/groups) channels-last."""
    x, weights = np.asarray(x), np.asarray(weights).astype(float)
    names, pooled = letters(layout, x.ndim), pooled_axes(layout, x.ndim)
    if not _channels_first(layout, x.ndim):
        weights = np.moveaxis(weights, -1, 1)
    if weight_quant is not None:
        weights = (weights.T - weight_quant.zero_point).T
    outputs, channels, *kernel = weights.shape
    zero = quant.zero_point if quant else 0
    taps = _taps(x, kernel, zero, layout, stride=stride, **window).astype(float) - zero
    batch, counts = taps.shape[: -len(pooled) - 2], taps.shape[-len(pooled) - 1 : -1]

    taps = taps.reshape(*batch, groups, channels, math.prod(counts), math.prod(kernel))
    weights = weights.reshape(groups, outputs // groups, channels, math.prod(kernel))
    y = np.einsum("...gclk,gock->...gol", taps, weights).reshape(*batch, outputs, -1)
    if bias is not None:
        y = y + np.asarray(bias).astype(float)[:, None]
    limits = numbers.activation_limits(activation)
    if quant is None or weight_quant is None:
        y = numbers.from_float(y.clip(*limits), x.dtype.newbyteorder("="))
    elif out_quant is None:
        y = y.astype("int32")
    else:
        scales = np.float32(quant.scale), np.float32(np.reshape(weight_quant.scale, (-1, 1)))
        y = _requantised(y, *scales, out_quant, rounding, x.dtype)
        y = y.clip(*numbers.code_limits(limits, out_quant, x.dtype, rounding)).astype(x.dtype)
    y = y.reshape(*batch, outputs, *counts)
    places = [axis for axis, name in enumerate(names) if name in "NTS"]
    return np.asarray(y.transpose(np.argsort([*places, names.index("C"), *pooled])))


def _requantised(
    sums: Array, scale: Any, weight_scales: Any, out_quant: Quant, rounding: str, dtype: Any
) -> Array:
    """Codes that are not yet saturated. The scales are float32."""
    out_scale = np.float32(out_quant.scale)
    if rounding != "litert":
        steps = np.rint(sums.astype("float32") * (scale * weight_scales / out_scale))
        return np.asarray(steps + out_quant.zero_point)
    products = scale * (weight_scales if dtype == "uint8" else weight_scales.astype(float))
    fractions, exponents = np.frexp(products.astype(float) / out_scale)
    whole = np.frompyfunc(int, 1, 1)
    multipliers = whole(fractions * 2**31 + 0.5)
    exponents = exponents + (multipliers == 2**31)
    multipliers = np.where(multipliers == 2**31, 2**30, multipliers)
    left, right = (2 ** whole(shift.clip(0)) for shift in (exponents, -exponents))
    high = (whole(sums) * left * multipliers + 2**30) // 2**31
    return np.asarray(numbers.round_quotient(high, right, "half_away") + out_quant.zero_point)
