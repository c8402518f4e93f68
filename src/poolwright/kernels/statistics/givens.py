"""Leaves a call's numbers to run time, so that a new `nodata` or scale needs no new kernel.

A number stays in the code only where the code's form depends on it, as on a NaN or a 0.
"""

import math
from dataclasses import replace
from typing import Any

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.rounding import is_moderate
from poolwright.codegen.types import storage
from poolwright.core.dtypes import DType, integer_range, is_float
from poolwright.core.quant import Quant
from poolwright.kernels.statistics.statistic import Reduction

# A divisor's class decides the type of an integer sum.
_DIVISORS = (2**7 - 1, 2**8 - 1, 2**14 - 1, 2**23 - 1, 2**31 - 1, 2**40 - 1, 2**63 - 1)
_SHIFTS = (None, 1, 2, 4, 8, 16)


def deferred(reduction: Reduction, sorts: bool = True) -> Reduction:
    """For a kernel's description: the same, with a `Given` for each number that can wait.

    A kernel that `sorts` with comparison networks needs to know which ranks are wanted.
    """
    if reduction.givens is not None:
        return reduction
    givens = Givens()
    changes: dict[str, Any] = {}
    for name in ("nodata", "empty", "pad_value"):
        if not _is_special(number := getattr(reduction, name)):
            changes[name] = givens.add(name, number)
    if reduction.avoided is not None and "nodata" in changes:
        for name, number in zip(("below", "above"), reduction.beside_avoided, strict=True):
            givens.add(name, number)
    if reduction.min_count > 1:
        changes["min_count"] = givens.add("min_count", reduction.min_count)
    if (divisor := reduction.divisor) and divisor not in _SHIFTS:
        changes["divisor"] = givens.add(
            "divisor", divisor, min(n for n in _DIVISORS if n >= divisor)
        )
        givens.add("1 / divisor", 1 / divisor)
        # These divide any number below 2**15: by the upper half of a product, and a shift.
        shift = (divisor - 1).bit_length() - 1
        givens.add("divisor's factor", -(-(1 << 16 + shift) // divisor))
        givens.add("divisor's shift", shift)
    if reduction.limits is not None:
        changes["limits"] = deferred_limits(givens, reduction.limits, reduction.result)
        if reduction.when_empty is not None:
            givens.add("when_empty", reduction.when_empty)
    if reduction.quant is not None:
        changes |= _quantisation(givens, reduction, reduction.quant)
    if reduction.layer is not None:
        changes["layer"] = reduction.layer.deferred(givens)
    if own := reduction.statistic.deferred(reduction, givens, sorts):
        changes["settings"] = tuple((reduction.own | own).items())
    return replace(reduction, givens=givens, **changes) if givens.numbers else reduction


def deferred_limits(givens: Givens, limits: tuple[float, float], dtype: DType) -> Any:
    """Those that no cell of this type can pass cost nothing."""
    ends = (-math.inf, math.inf) if is_float(dtype) else integer_range(dtype)
    return tuple(
        limit
        if limit == end or math.isinf(limit) or _is_special(limit)
        else givens.add(name, limit)
        for name, limit, end in zip(("low", "high"), limits, ends, strict=True)
    )


def _is_special(number: float | None) -> bool:
    return number is None or math.isnan(number) or (number == 0 and math.copysign(1, number) > 0)


def _quantisation(givens: Givens, reduction: Reduction, quant: Quant) -> dict[str, Quant]:
    """What is equal on both sides stays so, since it has one name."""

    def zero_point(name: str, number: int, dtype: DType) -> Any:
        return number and givens.add(
            name, number, int(max(-storage(dtype).lowest, storage(dtype).highest))
        )

    if not (is_moderate(quant.scale) and is_moderate(reduction.factor)):
        return {}
    givens.add("factor", reduction.factor)
    own = Quant(
        givens.add("scale", quant.scale), zero_point("zero", quant.zero_point, reduction.source)
    )
    if (out := reduction.out_quant) is None:
        return {"quant": own}
    scale = own.scale if out.scale == quant.scale else givens.add("out_scale", out.scale)
    same = out == quant
    zero = own.zero_point if same else zero_point("out_zero", out.zero_point, reduction.result)
    return {"quant": own, "out_quant": Quant(scale, zero)}
