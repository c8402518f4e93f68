"""The numbers of a convolution of 8-bit codes: its scales, and the range of its sums."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poolwright.core.activation import UNLIMITED, Limits, cell_limits
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import DType, integer_range
from poolwright.core.errors import ValidationError
from poolwright.core.limits import MAX_CODE_SUM, MAX_SCALE, MIN_SCALE
from poolwright.core.quant import Quant, checked_quant
from poolwright.core.spec import TensorSpec
from poolwright.kernels.statistics.epilogue import (
    Epilogue,
    FixedScaling,
    FloatScaling,
    fixed_factors,
)

ROUNDINGS = ("litert", "xnnpack", "onnxruntime")
CODES = (np.dtype("int8"), np.dtype("uint8"))
_SUMS = np.dtype("int32")


class Scaling(NamedTuple):
    """`factors` are the epilogue's, and last the weights' zero points."""

    epilogue: Epilogue
    factors: NDArray[np.int32]
    out_quant: Quant | None


def checked_scaling(
    spec: TensorSpec,
    weights: TensorSpec,
    weight_quant: object,
    out_quant: object,
    limits: Limits,
    rounding: str,
) -> Scaling:
    assert spec.quant is not None
    scales, zero_points = _per_channel(weight_quant, weights)
    if out_quant is None:
        if limits != UNLIMITED:
            raise refusal("activation", limits, "it limits codes, not sums; pass out_quant= too")
        return Scaling(Epilogue(_SUMS), zero_points[None], None)
    result = checked_quant("out_quant", out_quant, spec.dtype)
    codes = cell_limits(limits, spec.dtype, result, rounding)
    epilogue: Epilogue
    with np.errstate(all="ignore"):
        before, after = np.float32(spec.quant.scale), np.float32(result.scale)
        if rounding == "litert":
            # Its older kernels, for uint8, multiply the two scales in float32.
            products = scales * (before if spec.dtype.kind == "u" else np.float64(before))
            factors = fixed_factors(products.astype(np.float64) / after)
            epilogue = FixedScaling(spec.dtype, codes, result.zero_point, bool(factors.min() < 0))
        else:
            factors = np.minimum(before * scales / after, np.float32(2**31)).view(np.int32)[None]
            epilogue = FloatScaling(spec.dtype, codes, result.zero_point)
    return Scaling(epilogue, np.array([*factors, zero_points]), result)


def _per_channel(quant: object, weights: TensorSpec) -> tuple[NDArray[Any], NDArray[Any]]:
    if weights.dtype not in CODES:
        raise refusal("weights.dtype", weights.dtype.name, "with quant= it must be int8 or uint8")
    if not isinstance(quant, Quant):
        raise refusal("weight_quant", quant, "with quant= it must be a poolwright.Quant too")
    outputs = weights.shape[0]

    def each(name: str, kinds: str, low: float, high: float) -> NDArray[Any]:
        given = getattr(quant, name)
        try:
            numbers = np.asarray(given)
        except (ValueError, TypeError, RuntimeError):
            numbers = np.asarray(None)
        fits = numbers.dtype.kind in kinds and numbers.shape in ((), (1,), (outputs,))
        if not fits or not ((wide := numbers.astype(float)) >= low).all() or (wide > high).any():
            rule = f"it must be one number, or one for each of {outputs} output channels"
            raise refusal(f"weight_quant.{name}", given, f"{rule}, from {low} to {high}")
        return np.broadcast_to(numbers, outputs)

    zero_points = each("zero_point", "iu", *integer_range(weights.dtype))
    return each("scale", "fiu", MIN_SCALE, MAX_SCALE).astype(np.float32), zero_points.astype(_SUMS)


def require_sums_fit(
    source: DType,
    zero_point: int,
    weights: NDArray[Any],
    centres: NDArray[Any],
    bias: NDArray[Any] | None = None,
) -> None:
    """Refuses a layer for which some input would take a sum out of int32."""
    low, high = (end - zero_point for end in integer_range(source))
    starts = np.zeros(1) if bias is None else bias.astype(float)
    if weights[:1].size * 255 * 255 + np.abs(starts).max(initial=0) <= MAX_CODE_SUM:
        return
    steps = weights.reshape(len(weights), -1) - centres[:, None]
    up, down = steps.clip(min=0).sum(axis=1, dtype=float), steps.clip(max=0).sum(1, dtype=float)
    reach = np.maximum(starts + up * high + down * low, -(starts + up * low + down * high))
    if reach.max() > MAX_CODE_SUM:
        raise ValidationError(
            f"the sum for output channel {reach.argmax()} could reach {reach.max():.0f}, and "
            f"int32 holds {MAX_CODE_SUM}; use a smaller bias, fewer input channels, or floats"
        )
