"""How windows grow along a row: in passes through memory, or by sliding an exact sum."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.values import Int
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu.shared import register_lanes, registers_for
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.windows.folds import Accumulator
from poolwright.kernels.windows.operands import States


class Pass(NamedTuple):
    """Makes windows of `taps` from the last pass's at `wide` offsets and cells at `single`."""

    taps: int
    wide: Sequence[int]
    single: Sequence[int]


def _effort(passes: Sequence[Pass]) -> int:
    """Storing a pass is worth about a term."""
    return sum(1 + len(p.wide) + len(p.single) for p in passes)


@functools.lru_cache(maxsize=1024)
def row_passes(taps: int, idempotent: bool) -> tuple[Pass, ...]:
    """Each pass makes windows a few times as long as the last did, in the fewest terms."""
    if taps <= tuning.PASS_TERMS:
        return (Pass(taps, [], range(taps)),)

    def ending_with(factor: int) -> tuple[Pass, ...]:
        part = math.ceil(taps / factor) if idempotent else taps // factor
        wide = sorted({min(i * part, taps - part) for i in range(factor)})
        return *row_passes(part, idempotent), Pass(taps, wide, range(factor * part, taps))

    return min(map(ending_with, range(2, tuning.PASS_TERMS + 1)), key=_effort)


def slide_shifts(reducer: Reducer, taps: int, apart: int) -> tuple[int, ...]:
    """How far back each step of `slide` looks, for taps that lie so many states `apart`.

    There are none if passes are better.
    """
    lanes = register_lanes(reducer)
    shifts = tuple(apart << i for i in range((lanes // math.gcd(lanes, apart)).bit_length()))
    kept = sum(math.ceil(shift / lanes) for shift in shifts) * registers_for(reducer, lanes)
    fits = reducer.invertible and kept <= reducer.target.registers
    is_quicker = fits and _effort(row_passes(taps, False)) > tuning.SLIDE_TERMS + len(shifts)
    return shifts if is_quicker else ()


class _Delay:
    """The last few vectors of a stream of states, in registers."""

    def __init__(self, k: CpuKernel, reducer: Reducer, lanes: int, shift: int) -> None:
        self._picks = range(-shift % lanes, -shift % lanes + lanes)
        self._kept = [
            Accumulator(reducer, reducer.unit(k, lanes)) for _ in range(math.ceil(shift / lanes))
        ]

    def earlier(self, latest: State) -> State:
        """The states that came `shift` before these."""
        oldest, following, *_ = *(kept.get() for kept in self._kept), latest
        return tuple(a.shuffle(self._picks, b) for a, b in zip(oldest, following, strict=True))

    def push(self, latest: State) -> None:
        states = [*(kept.get() for kept in self._kept[1:]), latest]
        for kept, state in zip(self._kept, states, strict=True):
            kept.set(state)


def run_up(taps: int, shifts: Sequence[int], lanes: int) -> int:
    """How far beside its row `slide` reads and writes. Before the row must lie the identity."""
    return (taps + 1) * shifts[0] + tuning.TURN_VECTORS * lanes if shifts else 0


def slide(
    k: CpuKernel,
    reducer: Reducer,
    cells: States,
    windows: States,
    length: Int,
    taps: int,
    shifts: Sequence[int],
) -> Iterator[Int]:
    """Loops along a row, filling `windows`, and gives the first state of each turn.

    A window is the one some whole vectors before it, and what has entered and left since. Doubling
    adds up those differences, so the cost does not depend on `taps`.
    """
    lanes, apart = register_lanes(reducer), shifts[0]
    # On AVX2 a shuffle across two vectors takes longer than loading the first doubling's terms.
    loaded = 2 if k.target.isa == "avx2" and len(shifts) > 2 else 1
    delays = [_Delay(k, reducer, lanes, shift) for shift in shifts[loaded - 1 :]]

    def ending(at: Int) -> State:
        return reducer.reduce([cells.read(at - i * apart, lanes) for i in range(loaded)])

    last = (taps - 1) * apart
    with k.loop(-math.ceil(last / lanes) * lanes, length, tuning.TURN_VECTORS * lanes) as first:
        yield first
        firsts = [first + i * lanes for i in range(tuning.TURN_VECTORS)]
        states = [reducer.without(ending(at + last), ending(at - apart)) for at in firsts]
        for delay in delays:  # each for all the vectors, since a shuffle takes long to finish
            for i, change in enumerate(states):
                states[i] = reducer.combine(change, delay.earlier(change))
                delay.push(states[i] if delay is delays[-1] else change)
        for at, state in zip(firsts, states, strict=True):
            windows.store(at, state)
