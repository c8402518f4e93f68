"""Pooling to a given size. The functions follow the pattern of `pooling`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from poolwright.codegen.rounding import Rounding
from poolwright.core.quant import Quant
from poolwright.functional.dispatch import dispatch
from poolwright.runtime.calls import calls

Size: TypeAlias = int | Sequence[int | None] | Mapping[Any, int | None]


def adaptive_avg_pool(
    x: Any,
    size: Size,
    *,
    layout: str | None = None,
    nodata: float | None = None,
    min_count: int = 1,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    rounding: Rounding = "half_away",
    dtype: Any = None,
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """Means over as many windows as `size` asks for. None in `size` keeps an axis.

    >>> adaptive_avg_pool([1.0, 2.0, 3.0, 4.0, 5.0], 2)
    array([2., 4.])

    Of O windows over I cells, number i covers floor(i * I / O) up to ceil((i + 1) * I / O).
    """
    call = (
        x, out, "adaptive_avg", size, layout, nodata, min_count, quant, out_quant, rounding, dtype,
        empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(adaptive_avg_pool, call) if result is None else result


def adaptive_max_pool(
    x: Any,
    size: Size,
    *,
    layout: str | None = None,
    nodata: float | None = None,
    min_count: int = 1,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    return_indices: bool | str = False,
    index_dtype: Any = "int64",
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The largest cell of each of the windows of `adaptive_avg_pool`.

    >>> adaptive_max_pool([1, 2, 3, 4, 5], 2)
    array([3, 5])
    """
    call = (
        x, out, "adaptive_max", size, layout, nodata, min_count, quant, out_quant, return_indices,
        index_dtype, empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(adaptive_max_pool, call) if result is None else result
