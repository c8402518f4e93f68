"""The pooling functions.

Each lists its keywords once more, in the same order, for the native cache: a tuple is the
only form cheap enough for a call that takes a microsecond in all.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from poolwright.codegen.rounding import Rounding
from poolwright.core.quant import Quant
from poolwright.functional.dispatch import dispatch
from poolwright.runtime.calls import calls

# One number for all pooled axes, one for each, or for xarray one for each named dimension.
Sizes: TypeAlias = int | Sequence[int] | Mapping[Any, int]
Kernel: TypeAlias = Sizes | Literal["global"]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]] | Mapping[Any, Any]
CeilMode: TypeAlias = bool | Literal["keep"]


def max_pool(
    x: Any,
    kernel: Kernel,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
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
    """The largest cell of each window, and with `return_indices` where it is.

    >>> max_pool([[1, 2, 5, 0], [3, 4, 1, 1]], 2)
    array([[4, 5]])
    >>> max_pool([1, 9, 2, 3], 3, stride=1, padding="same", return_indices=True)
    (array([9, 9, 9, 3]), array([1, 1, 1, 3]))

    `stride` defaults to `kernel`. Without a `layout` such as "NCHW", every axis is pooled.
    Padding takes no part, and a NaN wins its window. `empty` is what a window without cells gives.
    """
    call = (
        x, out, "max", kernel, stride, padding, dilation, ceil_mode, layout, nodata, min_count,
        quant, out_quant, return_indices, index_dtype, empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(max_pool, call) if result is None else result


def min_pool(
    x: Any,
    kernel: Kernel,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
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
    """The smallest cell of each window. The keywords are those of `max_pool`.

    >>> min_pool([[1, 2, 5, 0], [3, 4, 1, 1]], 2)
    array([[1, 0]])
    """
    call = (
        x, out, "min", kernel, stride, padding, dilation, ceil_mode, layout, nodata, min_count,
        quant, out_quant, return_indices, index_dtype, empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(min_pool, call) if result is None else result


def avg_pool(
    x: Any,
    kernel: Kernel,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    layout: str | None = None,
    nodata: float | None = None,
    min_count: int = 1,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    count_include_pad: bool = False,
    divisor: int | None = None,
    rounding: Rounding = "half_away",
    dtype: Any = None,
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The mean of each window, in the type of `x` unless `dtype` names another.

    >>> avg_pool([1.0, 2.0, -9999.0, 4.0, 7.0], 2, ceil_mode=True, nodata=-9999)
    array([1.5, 4. , 7. ])

    The divisor is the number of real cells; `count_include_pad` adds the taps in the padding,
    and `divisor` replaces it. An integer mean is the exact quotient, rounded once by `rounding`.
    """
    call = (
        x, out, "avg", kernel, stride, padding, dilation, ceil_mode, layout, nodata, min_count,
        quant, out_quant, count_include_pad, divisor, rounding, dtype, empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(avg_pool, call) if result is None else result


def sum_pool(
    x: Any,
    kernel: Kernel,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    layout: str | None = None,
    nodata: float | None = None,
    min_count: int = 1,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    dtype: Any = None,
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The sum of each window. Integers widen as in `numpy.sum`, and float16 to float32.

    >>> sum_pool([True, True, False, True], 2)
    array([2, 1])
    """
    call = (
        x, out, "sum", kernel, stride, padding, dilation, ceil_mode, layout, nodata, min_count,
        quant, out_quant, dtype, empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(sum_pool, call) if result is None else result


def lp_pool(
    x: Any,
    kernel: Kernel,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    layout: str | None = None,
    nodata: float | None = None,
    min_count: int = 1,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    p: float = 2,
    mean: bool = False,
    count_include_pad: bool = False,
    dtype: Any = None,
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The p-norm of each window, for any p above 0, infinity included.

    >>> lp_pool([3.0, -4.0, 0.0, 2.0], 2)
    array([5., 2.])

    With `mean`, the sum of powers is first divided as in `avg_pool`.
    """
    call = (
        x, out, "lp", kernel, stride, padding, dilation, ceil_mode, layout, nodata, min_count,
        quant, out_quant, p, mean, count_include_pad, dtype, empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(lp_pool, call) if result is None else result


def mode_pool(
    x: Any,
    kernel: Kernel,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    layout: str | None = None,
    nodata: float | None = None,
    min_count: int = 1,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The most frequent value of each window. The smallest wins a tie.

    >>> mode_pool([[7, 7, 5, 2], [1, 7, 2, 5]], 2)
    array([[7, 2]])
    """
    call = (
        x, out, "mode", kernel, stride, padding, dilation, ceil_mode, layout, nodata, min_count,
        quant, out_quant, empty, device,
    )  # fmt: skip
    result = calls.call(*call)
    return dispatch(mode_pool, call) if result is None else result
