"""The pooling functions. Each is its statistic's, with the keywords that editors are to show."""

from typing import Any, Unpack

from poolwright.core.arguments import choice, is_default, refusal
from poolwright.core.keywords import (
    Axes,
    Cells,
    CellWeighted,
    Divided,
    Kernel,
    PooledArrays,
    Size,
    Typed,
    Weighted,
    Window,
)
from poolwright.core.signatures import declared, with_defaults
from poolwright.functional.dispatch import function_of, pooling_function
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.extremes import Indexed
from poolwright.kernels.statistics.norm import NormKeywords
from poolwright.kernels.statistics.quantile import Interpolated
from poolwright.kernels.statistics.sums import Rounded
from poolwright.kernels.statistics.variance import SpreadKeywords


class Sliding(Window, Cells, PooledArrays): ...


class Extreme(Sliding, Indexed): ...


class Mean(Sliding, Weighted, Divided, Rounded): ...


class Total(Sliding, Weighted, Typed): ...


class Voted(Sliding, Weighted): ...


class Norm(Sliding, NormKeywords): ...


class Spread(Sliding, Weighted, SpreadKeywords): ...


class Median(Sliding, Rounded): ...


class Quantile(Sliding, Interpolated): ...


class AdaptiveExtreme(Axes, Cells, PooledArrays, Indexed): ...


class AdaptiveMean(Axes, CellWeighted, Cells, PooledArrays, Rounded): ...


@pooling_function
def max_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Extreme]) -> Any:
    """The largest cell of each window, and with `return_indices` where it is.

    >>> max_pool([[1, 2, 5, 0], [3, 4, 1, 1]], 2)
    array([[4, 5]])
    >>> max_pool([1, 9, 2, 3], 3, stride=1, padding="same", return_indices=True)
    (array([9, 9, 9, 3]), array([1, 1, 1, 3]))

    `stride` defaults to `kernel`. Without a `layout` such as "NCHW", every axis is pooled.
    Padding takes no part, and a NaN wins its window. `empty` is what a window without cells gives.
    """


@pooling_function
def min_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Extreme]) -> Any:
    """The smallest cell of each window. The keywords are those of `max_pool`.

    >>> min_pool([[1, 2, 5, 0], [3, 4, 1, 1]], 2)
    array([[1, 0]])
    """


@pooling_function
def avg_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Mean]) -> Any:
    """The mean of each window, in the type of `x` unless `dtype` names another.

    >>> avg_pool([1.0, 2.0, -9999.0, 4.0, 7.0], 2, ceil_mode=True, nodata=-9999)
    array([1.5, 4. , 7. ])

    The divisor is the number of real cells; `count_include_pad` adds the taps in the padding,
    and `divisor` replaces it. An integer mean is the exact quotient, rounded once by `rounding`.
    """


@pooling_function
def sum_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Total]) -> Any:
    """The sum of each window. Integers widen as in `numpy.sum`, and float16 to float32.

    >>> sum_pool([True, True, False, True], 2)
    array([2, 1])
    """


@pooling_function
def lp_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Norm]) -> Any:
    """The p-norm of each window, for any p above 0, infinity included.

    >>> lp_pool([3.0, -4.0, 0.0, 2.0], 2)
    array([5., 2.])

    With `mean`, the sum of powers is first divided as in `avg_pool`.
    """


@pooling_function
def var_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Spread]) -> Any:
    """The variance of each window: its squared deviations over its cells less `ddof`.

    >>> var_pool([1e9, 1e9 + 2, 5.0, 5.0], 2)
    array([1., 0.])

    It is never negative, is exactly 0 for equal cells, and loses no digits to the data's offset.
    """


@pooling_function
def std_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Spread]) -> Any:
    """The standard deviation of each window, which is the root of `var_pool`.

    >>> std_pool([1.0, 3.0, 5.0, 9.0], 3, stride=1, ddof=1).round(2)
    array([2.  , 3.06])
    """


@pooling_function
def median_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Median]) -> Any:
    """The median of each window, as `numpy.median`. An integer result is rounded as a mean is.

    >>> median_pool([1, 90, 3, 4, 8], 3, stride=1, padding="same")
    array([46,  3,  4,  4,  6])
    """


@pooling_function
def quantile_pool(
    x: Any, kernel: Kernel | None = None, q: float | None = None, **keywords: Unpack[Quantile]
) -> Any:
    """The quantile `q`, from 0 to 1, of each window, as `numpy.quantile`.

    >>> quantile_pool([1.0, 90.0, 3.0, 5.0], 4, 0.25)
    array([2.5])

    `method` is "linear", "lower", "higher", "nearest" or "midpoint". Rank r of n cells is
    `q=r / (n - 1)` with "nearest".
    """


@pooling_function
def mode_pool(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Voted]) -> Any:
    """The most frequent value of each window. The smallest wins a tie.

    >>> mode_pool([[7, 7, 5, 2], [1, 7, 2, 5]], 2)
    array([[7, 2]])
    """


@pooling_function
def adaptive_avg_pool(x: Any, size: Size, **keywords: Unpack[AdaptiveMean]) -> Any:
    """Means over as many windows as `size` asks for. None in `size` keeps an axis.

    >>> adaptive_avg_pool([1.0, 2.0, 3.0, 4.0, 5.0], 2)
    array([2., 4.])

    Of O windows over I cells, number i covers floor(i * I / O) up to ceil((i + 1) * I / O).
    """


@pooling_function
def adaptive_max_pool(x: Any, size: Size, **keywords: Unpack[AdaptiveExtreme]) -> Any:
    """The largest cell of each of the windows of `adaptive_avg_pool`.

    >>> adaptive_max_pool([1, 2, 3, 4, 5], 2)
    array([3, 5])
    """


@with_defaults
def resample(x: Any, size: Size, *, op: str = "avg", **keywords: Unpack[AdaptiveMean]) -> Any:
    """`size` results along each pooled axis. A cell weighs the share of it that a result covers.

    >>> resample([1.0, 2.0, 1.0], 2).round(3)
    array([1.333, 1.333])
    >>> resample([6.0, 3.0], 3, op="sum")
    array([4., 3., 2.])

    "avg" keeps the mean, "sum" keeps the total, and "mode" is the label with the most area.
    """
    resampling = [name for name, statistic in STATISTICS.items() if statistic.resamples]
    function, given = function_of(f"area_{choice('op', op, resampling)}"), {}
    for name, value in keywords.items():
        if not is_default(value, declared(AdaptiveMean)[name].default):
            if name not in (function.__kwdefaults__ or ()):
                raise refusal(name, value, f"resampling by {op!r} has no such option; drop it")
            given[name] = value
    return function(x, size, **given)
