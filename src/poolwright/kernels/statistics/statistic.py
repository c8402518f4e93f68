"""What a statistic tells the rest of poolwright about itself, and a call's use of one."""

from __future__ import annotations

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypedDict, cast, get_args

import numpy as np

from poolwright.codegen.dynamic import Givens
from poolwright.codegen.rounding import Rounding
from poolwright.codegen.target import Target
from poolwright.codegen.values import Given, Value, is_nan
from poolwright.core.dtypes import DType, integer_range, is_float, native
from poolwright.core.limits import MAX_TAPS
from poolwright.core.quant import Quant
from poolwright.core.signatures import Keyword, declared

if TYPE_CHECKING:
    from poolwright.kernels.statistics.epilogue import Numbers
    from poolwright.kernels.statistics.reducer import Bounds, Reducer


# Inference runtimes, whose quantised arithmetic `rounding=` may name.
Runtime = Literal["litert", "xnnpack", "onnxruntime"]
RUNTIMES: tuple[Runtime, ...] = get_args(Runtime)

STATISTICS: dict[str, Statistic] = {}
# Taps that a reducer can be given at once, in registers.
MOST_AT_ONCE = 32


class NoKeywords(TypedDict): ...


class Linear:
    """The derivative of a sum of the cells, over the divisor if there is one."""


class AtIndex:
    """The derivative of picking the cell that the index names."""


class Sloped(NamedTuple):
    """`slope(cells, results, reduction)` is the derivative by each cell, times any divisor.

    `of_arrays(xp, cells, results)` is the same in a framework's namespace, which can differentiate
    it again. With a `power` it is ±|cell / result| to that power, and so has two factors.
    """

    slope: Callable[[Value, Value, Reduction], Value]
    of_arrays: Callable[[Any, Any, Any], Any]
    power: float | None = None


class Composed(NamedTuple):
    """`rule(xp, pool, x)` is the statistic again, in the namespace `xp` and `pool(name, x)`."""

    rule: Callable[[Any, Callable[[str, Any], Any], Any], Any]


class Ranked(NamedTuple):
    """The derivative of the one or two cells that make this quantile."""

    q: float
    method: str


Derivative = Linear | AtIndex | Sloped | Composed | Ranked


class Statistic(ABC):
    """What becomes of a window. Schedules, frameworks and the command ask; none knows its name."""

    name: ClassVar[str]
    edition: ClassVar[str] = ""
    # A `TypedDict` of its keywords, beyond those of the window and of absent cells.
    takes: ClassVar[type] = NoKeywords
    adaptive: ClassVar[bool] = False  # it has a function for adaptive windows too
    resamples: ClassVar[bool] = False  # and for windows that cut through cells
    separable: ClassVar[bool] = True  # the states of a window's parts can be merged
    keeps_range: ClassVar[bool] = False  # the result lies between the least and greatest cell
    picks: ClassVar[bool] = False  # the result is one of the cells
    votes: ClassVar[bool] = False  # cells are labels, and their counts decide
    ranks: ClassVar[bool] = False  # the result is a quantile
    additive: ClassVar[bool] = False  # the result is the cells' total, and exact for integers
    squares: ClassVar[bool] = False  # the result is in the square of the cells' units
    # Pooling its results again gives what one pooling of all their cells would.
    nests: ClassVar[bool] = False
    # The weights that its reducers can take in `Cells.weight`.
    weighs: ClassVar[Literal["none", "positive", "any"]] = "none"

    @property
    def keywords(self) -> dict[str, Keyword]:
        return declared(self.takes)

    @property
    def own_keywords(self) -> list[Keyword]:
        """Those that it checks and reads by itself."""
        return [keyword for keyword in self.keywords.values() if keyword.check]

    @abstractmethod
    def reducer(self, reduction: Reduction, bounds: Bounds, target: Target) -> type[Reducer]: ...

    @abstractmethod
    def define(self, cells: Any, **keywords: Any) -> Any:
        """The result in plain NumPy, from the `Cells` of `poolwright.reference`."""

    def derivative(self, own: Mapping[str, Any]) -> Derivative | None:
        """Given the values of its own keywords."""
        return None

    def result_type(self, source: DType) -> DType:
        """For cells that are not quantised, unless `dtype=` names another."""
        return native(source)

    def divides(self, own: Mapping[str, Any]) -> bool:
        """Whether it divides by the number of cells, or by what the call has in its place."""
        return False

    def when_empty(self, reduction: Reduction) -> int | float | None:
        """The result for a window without cells, if the reducer alone would not give it."""
        return None

    def deferred(self, reduction: Reduction, givens: Givens, sorts: bool) -> dict[str, Any]:
        """Those of its own keywords that wait until run time, each as it `givens.add`s it.

        It may add numbers that follow from them too. See `givens.deferred`.
        """
        return {}

    def most_taps(self, source: DType) -> int:
        return MAX_TAPS

    def __repr__(self) -> str:
        return self.name + self.edition

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (type(self),)


def register(statistic: type[Statistic]) -> type[Statistic]:
    """A class decorator that makes a statistic known by its name."""
    statistic.edition = _edition(statistic)  # on the class, to go with it to other processes
    STATISTICS[statistic.name] = statistic()
    return statistic


def _registered(statistic: type[Statistic]) -> Statistic:
    return STATISTICS.setdefault(statistic.name, statistic())


def _edition(statistic: type[Statistic]) -> str:
    """The kernel cache notices changes to poolwright's source, but not to a file outside it."""
    if statistic.__module__.startswith("poolwright."):
        return ""
    import hashlib  # it is slow to import

    try:
        source = inspect.findsource(statistic.reducer)[0]
    except OSError:  # it was typed at a prompt
        source = [os.urandom(16).hex()]
    return "@" + hashlib.sha256("".join(source).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Reduction:
    """A statistic with the checked keywords of one call.

    `nodata` is exact in `source`, and `marker` in `result`; both are Python numbers. `out_quant`
    is set exactly when `quant` is and the result holds codes. A reducer, and a kernel, may find
    a `Given` in place of any number.
    """

    statistic: Statistic
    source: DType  # may be byte-swapped
    result: DType
    index: DType | None = None
    settings: tuple[tuple[str, Any], ...] = ()  # the values of the statistic's own keywords
    count_include_pad: bool = False
    divisor: int | None = None  # replaces the count of cells in a mean
    rounding: Rounding = "half_away"
    runtime: Runtime | None = None  # set only where its arithmetic differs from `rounding`
    in_order: bool = False  # the taps must be combined one by one, in row-major order
    nodata: int | float | None = None
    masked: bool = False
    min_count: int = 1
    empty: int | float | None = None
    quant: Quant | None = None
    out_quant: Quant | None = None
    pad_value: int | float = 0
    footprint: bool = False  # some taps take no part
    weighted: bool = False  # taps have weights, and those of 0 take no part
    needs_double: bool = field(default=False, repr=False)  # to apply those weights
    cell_weights: DType | None = None
    float_shares: bool = False  # the shares of cells are weights, and not repeats
    layer: Numbers | None = None  # each channel has its own weights and bias, as in a network
    limits: tuple[float, float] | None = None  # of valid results, from `activation`
    refuses_empty: bool = False  # a window in which nothing takes part sets the flag
    refuses_overflow: bool = False  # an integer total that the result cannot hold sets the flag
    parted: bool = False  # states travel between calls, so they count cells and suit any CPU
    givens: Givens | None = field(default=None, compare=False, repr=False)

    @property
    def own(self) -> dict[str, Any]:
        return dict(self.settings)

    @property
    def divides(self) -> bool:
        return self.statistic.divides(self.own) or self.divisor is not None

    @property
    def derivative(self) -> Derivative | None:
        return self.statistic.derivative(self.own)

    @property
    def skips(self) -> bool:
        """Whether some cells may be absent."""
        return self.nodata is not None or self.masked

    @property
    def weighs(self) -> bool:
        return self.weighted or self.float_shares or self.cell_weights is not None

    @property
    def counts(self) -> bool:
        """Whether the state must count the cells that took part."""
        return self.skips or self.footprint or self.weighs or self.parted

    @property
    def when_empty(self) -> int | float | None:
        """The statistic's result for a window without cells, within any limits."""
        value = self.statistic.when_empty(self)
        if value is None or self.limits is None or is_nan(value):
            return value
        if any(isinstance(limit, Given) for limit in self.limits):
            return cast(float, Given("when_empty"))
        return min(max(value, self.limits[0]), self.limits[1])

    @property
    def marker(self) -> int | float | None:
        """The result of a window that has too few cells."""
        return self.nodata if self.empty is None or self.statistic.picks else self.empty

    @property
    def avoided(self) -> int | float | None:
        """The number that no valid result may be, since it would read as absent."""
        is_marker = self.nodata is not None and self.empty is None and not is_nan(self.nodata)
        return self.nodata if is_marker else None

    @property
    def beside_avoided(self) -> tuple[Any, Any]:
        """The nearest other results, below and above it if there are such."""
        marker, dtype = self.avoided, self.result
        assert marker is not None
        if isinstance(marker, Given):
            return Given("below"), Given("above")
        if is_float(dtype):
            with np.errstate(over="ignore"):
                steps = np.nextafter(np.array(marker, dtype), np.array([-np.inf, np.inf], dtype))
            near = steps[np.isfinite(steps)].tolist()
        else:
            lowest, highest = integer_range(dtype)
            near = [n for n in (int(marker) - 1, int(marker) + 1) if lowest <= n <= highest]
        return near[0], near[-1]

    @property
    def factor(self) -> Any:
        """From steps of the input's codes to those of the result's, or to real numbers."""
        assert self.quant is not None
        scale, unit = self.quant.scale, 1 if self.out_quant is None else self.out_quant.scale
        return 1 if scale == unit else Given("factor") if isinstance(scale, Given) else scale / unit

    @property
    def is_exact_total(self) -> bool:
        is_whole = self.source.kind in "biu" and (self.result.kind in "iu" or not self.weighs)
        return self.statistic.additive and is_whole and self.quant is None

    @property
    def refuses_marker(self) -> bool:
        """Whether a total that cannot move off `avoided` may meet it, and then sets the flag."""
        all_above = self.avoided == 0 and self.source.kind != "i" and not self.weighs
        return self.is_exact_total and self.avoided is not None and not (self.masked or all_above)

    @property
    def checked(self) -> bool:
        """Whether the last output is a flag, which a result that must be refused sets."""
        return self.refuses_overflow or self.refuses_marker or self.refuses_empty
