"""Vectors whose lanes lie anywhere in memory. Each moves in as few pieces as it can."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import TypeGuard

from poolwright.codegen.builder import Builder
from poolwright.codegen.types import Type
from poolwright.codegen.values import Int, Pointer, Value, assemble, concatenate


def are_known(numbers: Sequence[Int]) -> TypeGuard[Sequence[int]]:
    return all(isinstance(number, int) for number in numbers)


def vector_of(k: Builder, numbers: Sequence[Int], type: Type) -> Value:
    if are_known(numbers):
        return k.constant(numbers, type)
    return concatenate([k.value(number, type) for number in numbers])


def any_lane(truths: Value) -> Value:
    if truths.k.target.is_gpu or truths.lanes == 1:
        return functools.reduce(operator.or_, map(truths.part, range(truths.lanes)))
    return truths.bitcast(Type("u", truths.lanes)).differs(0)


def floor_power(number: int) -> int:
    """The largest power of two that is at most `number`."""
    return 1 << number.bit_length() - 1


def ceil_power(number: int) -> int:
    return 1 << (number - 1).bit_length()


def rung(wanted: int, room: int, step: int = 4) -> int:
    """`wanted`, divided by `step` until there is `room`: so few kernels serve every length."""
    while wanted > max(room, 1):
        wanted = max(1, wanted // step)
    return wanted


def cover(length: int, lanes: int, least: int = 1) -> list[range]:
    """Vectors of up to `lanes` over `length` cells. The last may overlap, down to `least` lanes."""
    lanes = min(lanes, floor_power(length))
    pieces = [range(start, start + lanes) for start in range(0, length - lanes + 1, lanes)]
    if rest := length % lanes:
        pieces.append(range(length - min(lanes, max(least, ceil_power(rest))), length))
    return pieces


def gather(pointer: Pointer, offsets: Sequence[Int]) -> Value:
    """Reads nothing outside the range of the offsets."""
    if not are_known(offsets):
        parts = []
        for known, group in itertools.groupby(offsets, lambda offset: isinstance(offset, int)):
            run = list(group)
            parts += [gather(pointer, run)] if known else [(pointer + at).load() for at in run]
        return concatenate(parts)
    low, length = min(offsets), max(offsets) - min(offsets) + 1
    register = pointer.k.target.vector_bytes // pointer.type.size
    runs = _runs(offsets)
    # A vector that is loaded whole and shuffled costs about as much as two small pieces.
    if len(runs) == 1 or 2 * length > register * len(runs):
        return concatenate([(pointer + offsets[lanes[0]]).load(len(lanes)) for lanes in runs])
    loaded: dict[int, tuple[Value, int]] = {}
    for piece in reversed(cover(length, register)):
        vector = (pointer + (low + piece.start)).load(len(piece))
        loaded |= {low + cell: (vector, lane) for lane, cell in enumerate(piece)}
    return assemble([loaded[offset] for offset in offsets])


def scatter(pointer: Pointer, offsets: Sequence[Int], value: Value) -> None:
    """Writes nothing but the cells at the offsets."""
    runs = [[lane] for lane in range(len(offsets))]
    if are_known(offsets):
        order = sorted(range(len(offsets)), key=offsets.__getitem__)
        runs = [[order[i] for i in run] for run in _runs(sorted(offsets))]
    for lanes in runs:
        (pointer + offsets[lanes[0]]).store(value.spread(len(offsets)).shuffle(lanes))


def _runs(offsets: Sequence[int]) -> list[range]:
    """The stretches of lanes whose offsets are consecutive."""
    starts = [i for i, offset in enumerate(offsets) if i == 0 or offset != offsets[i - 1] + 1]
    return list(map(range, starts, [*starts[1:], len(offsets)]))
