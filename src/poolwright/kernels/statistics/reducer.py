"""What every reducer is: how cells become states, states combine, and a state becomes results.

A reducer knows no loop and no device. It works on values of any number of lanes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from poolwright.codegen.builder import Builder
from poolwright.codegen.idioms import multiply_add
from poolwright.codegen.program import Hazard
from poolwright.codegen.target import Target
from poolwright.codegen.types import F32, F64, I32, Type, storage
from poolwright.codegen.values import Int, Value, minimum, select
from poolwright.core.dtypes import DType
from poolwright.kernels.statistics.statistic import Reduction

if TYPE_CHECKING:
    from poolwright.kernels.statistics.epilogue import PerChannel

State: TypeAlias = tuple[Value, ...]
# A number, a number for each lane, or a run-time value of any integer type.
Factor: TypeAlias = int | tuple[int, ...] | Value

# A float32 sum stays within 1e-5 of exact if no cell passes through more additions than this.
LONGEST_CHAIN = 150
SHORT_POSITION = 0xFFFF
# What the flag of a `checked` reduction is set to.
OVERFLOWED, MET_MARKER, WAS_EMPTY = 1, 2, 3


@dataclass(frozen=True)
class Bounds:
    """What a schedule promises its reducer about the windows."""

    taps: int  # no window has more, padding included
    has_empty: bool = False  # some window may hold no real cell
    has_padding: bool = False  # some window may lose taps to a border
    position: Type = I32  # holds the position of any cell
    long_chains: bool = False  # sums may pass through more than LONGEST_CHAIN additions
    axis_taps: int = 0  # if set, states are `settled` after each axis, and none has more taps
    position_unit: int = 0  # if set, an index is (position - origin) / this
    complete: bool = False  # the tally tells of all the taps that take part, weights included
    short_positions: bool = False  # all are below SHORT_POSITION


class Cells(NamedTuple):
    """Cells as they were loaded, with their mask bytes, positions and weights if there are any."""

    value: Value
    mask: Value | None = None
    position: Value | None = None
    weight: Value | None = None  # a float, in one lane or all; it is not 0 where a cell counts


def decoded(cells: Value, dtype: DType) -> Value:
    """What cells that were loaded from an array of `dtype` stand for."""
    cells = cells if dtype.isnative else cells.byte_swapped()
    return minimum(cells, 1) if dtype.kind == "b" else cells  # Pillow's true is 255


@dataclass(frozen=True)
class Tally:
    """About the windows being finished. Each count is the product of its factors."""

    real: Sequence[Factor]  # cells of the input
    declared: Sequence[Factor]  # those, and taps in declared padding
    origin: Value | None = None  # the position of the first tap
    present: Value | None = None  # the real cells that are not no-data
    weight: Value | None = None  # of all those cells, for `complete` bounds
    located: Callable[[Value], Value] | None = None  # turns a position into an index
    channels: "PerChannel | None" = None  # of a layer

    @property
    def varies(self) -> bool:
        """Whether the counts differ from lane to lane in a way that is not known beforehand."""
        factors = [*self.real, self.present]
        return any(isinstance(factor, Value) and factor.lanes > 1 for factor in factors)

    def cells(self, k: Builder, type: Type) -> Value | int:
        """How many cells took part."""
        return product(k, self.real if self.present is None else [self.present], type)

    def with_padding(self, k: Builder, type: Type) -> Value | int:
        declared = product(k, self.declared, type)
        if self.present is None:
            return declared
        return self.cells(k, type) + (declared - product(k, self.real, type))


def product(k: Builder, factors: Sequence[Factor], type: Type) -> Value | int:
    result: Value | int = 1
    for factor in factors:
        if isinstance(factor, tuple):
            factor = factor[0] if len(set(factor)) == 1 else k.constant(factor, type)
        if isinstance(factor, Value) and factor.type != type:
            # Signed conversions are the cheap ones.
            narrow = type.is_float and factor.type.bits < 32
            factor = (factor.to(I32) if narrow else factor).to(type)
        result = result * factor
    return result


class Reducer(ABC):
    """`combine` is associative and commutative, but for rounding, and `identity` is its unit."""

    identity: tuple[tuple[Type, int | float], ...]
    # Whether taking a cell twice changes nothing.
    idempotent = False
    # Whether rounding makes the result depend on the order of combination.
    inexact = False
    # Whether `without` undoes `combine`, exactly.
    invertible = False
    # Flags that show this reducer's result may be wrong; only a fast one has any.
    hazards = Hazard.NONE
    # Whether `hand_over` can turn a fast state into an exact one.
    hands_over = True
    # How many neighbouring cells `widen_groups` can combine for less than `widen` costs.
    group = 1
    # Whether one instruction of a GPU combines two neighbouring lanes.
    paired = False
    # Whether `add_weighted` applies.
    linear = False
    # Whether `combine` takes tens of instructions.
    heavy = False
    # Whether the last part of a state is the number of its cells.
    counts = False

    def __init__(self, reduction: Reduction, bounds: Bounds, target: Target, fast: bool) -> None:
        self.reduction = reduction
        self.bounds = bounds
        self.target = target
        self.fast = fast
        self.source = storage(reduction.source)
        # If not, `combine` does not apply, and `reduce` or `scan` takes all the taps of a window.
        self.separable = reduction.statistic.separable
        self.identity = self.prepare()

    @abstractmethod
    def prepare(self) -> tuple[tuple[Type, int | float], ...]:
        """Chooses types; returns the type and identity of each part of a state."""

    @abstractmethod
    def widen(self, cells: Cells) -> State: ...

    @abstractmethod
    def combine(self, a: State, b: State) -> State: ...

    @abstractmethod
    def finish(self, state: State, tally: Tally) -> State:
        """The cells of each output buffer."""

    def fault(self, state: State, result: Value) -> Value:
        """For a `checked` reduction: what to set the flag to, or 0."""
        return result.k.constant(0, I32, result.lanes)

    def widen_groups(self, cells: Cells, group: int) -> State:
        """One lane for each `group` neighbouring cells: a power of two, up to `self.group`."""
        return self.widen(cells)

    def add_weighted(self, total: State, state: State, weight: Value) -> State:
        """`combine`, with the weights of all the cells in `state` multiplied by one more."""
        return tuple(
            multiply_add(x, weight.to(x.type), y) for x, y in zip(state, total, strict=True)
        )

    def repeated(self, state: State, times: Int) -> State:
        """For resampling: the state if each cell is taken so many times. This is right for sums."""
        return tuple(part * part.k.value(times, part.type, part.lanes) for part in state)

    def without(self, a: State, b: State) -> State:
        return tuple(x - y for x, y in zip(a, b, strict=True))

    def settled(self, state: State) -> State:
        """The same cells, in the form that rounds least from here on. See `Bounds.axis_taps`."""
        return state

    def hand_over(self, state: State) -> State:
        """The state for an exact reducer to go on with: the same bits, fast or not."""
        return state

    def reduce(self, states: Sequence[State]) -> State:
        """Combines as a tree, which keeps both latency and rounding small."""
        if len(states) == 1:
            return states[0]
        half = (len(states) + 1) // 2
        return self.combine(self.reduce(states[:half]), self.reduce(states[half:]))

    def scan(self, k: Builder, lanes: int, states: Callable[[], Iterator[State]]) -> State:
        """As `reduce`, for a window of any size that is not separable.

        Each call of `states` starts a loop over the window's taps.
        """
        raise NotImplementedError

    def passes(self, taps: float) -> float:
        """About how often `scan` goes over so many taps, to plan by."""
        return 1 + taps / 4

    def reduce_column(self, states: Sequence[State]) -> State:
        """As `reduce`, for real cells whose positions do not fall from one state to the next."""
        return self.reduce(states)

    def unit(self, k: Builder, lanes: int) -> State:
        return tuple(k.constant(number, type, lanes) for type, number in self.identity)

    def only(self, keep: Value, state: State) -> State:
        """The state where `keep` holds, and the identity elsewhere."""
        parts = zip(state, self.identity, strict=True)
        return tuple(select(keep, part, number) for part, (_, number) in parts)

    @property
    def core(self) -> "Reducer":
        """The reducer inside any wrappers."""
        return self

    @property
    def counts_cells(self) -> bool:
        """Whether `finish` may look at its tally's counts."""
        sums_codes = self.reduction.statistic.additive and self.reduction.quant is not None
        return (self.reduction.divides and not self.counts) or sums_codes or self.bounds.has_empty

    @property
    def state_bytes(self) -> int:
        return sum(type.size for type, _ in self.identity)

    def divisor(self, k: Builder, tally: Tally, type: Type) -> Value | int:
        if self.reduction.divisor is not None:
            return k.scalar(self.reduction.divisor, type)
        if self.reduction.count_include_pad:
            return tally.with_padding(k, type)
        return tally.cells(k, type)

    def float_type(self, precise: bool = False) -> Type:
        """The float to compute in: float64 if the data is, or if asked for and available."""
        if F64 in (self.source, storage(self.reduction.result)):
            return F64
        # Float32 cannot place a result within a hundredth of one of 65,536 codes.
        precise |= self.reduction.out_quant is not None and self.reduction.result.itemsize > 1
        return F64 if precise and self.target.float64 else F32
