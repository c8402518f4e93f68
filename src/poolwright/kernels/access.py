"""How schedules reach memory: the input, the outputs, and unfinished states."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from poolwright.codegen.lanes import gather, scatter, vector_of
from poolwright.codegen.types import I32, U8, Type, storage
from poolwright.codegen.values import Int, Pointer, Value, maximum, minimum
from poolwright.kernels.axes import Axis
from poolwright.kernels.statistics.reducer import Cells, Factor, Reducer, State, Tally


class Place(NamedTuple):
    """A cell, or the step from one to another: the offset in memory, and the position (index)."""

    offset: Int = 0
    position: Int = 0

    def along(self, axis: Axis, cells: Int) -> Place:
        return Place(self.offset + cells * axis.source, self.position + cells * axis.weight)

    def plus(self, step: Place) -> Place:
        return Place(self.offset + step.offset, self.position + step.position)


def run(lanes: int) -> list[Place]:
    """The steps to neighbouring cells."""
    return [Place(lane) for lane in range(lanes)]


@dataclass(frozen=True)
class Slot:
    """A result, or a vector of them: the offset in the outputs, and what `Tally` wants to know."""

    offset: Int = 0
    origin: Int = 0
    real: tuple[Factor, ...] = ()
    declared: tuple[Factor, ...] = ()

    def along(self, axis: Axis, window: Int) -> Slot:
        return self.shifted(axis, window).counting(axis.cells(window)[1], axis.declared(window))

    def shifted(self, axis: Axis, window: Int) -> Slot:
        origin = self.origin + axis.start(window) * axis.weight
        return replace(self, offset=self.offset + window * axis.result, origin=origin)

    def counting(self, real: Factor, declared: Factor) -> Slot:
        return replace(self, real=(*self.real, real), declared=(*self.declared, declared))


class Source(Protocol):
    def load(self, at: Place, lanes: Sequence[Place]) -> State:
        """The states of the cells that lie these steps from `at`."""


class Input:
    """The input. With a `group`, each lane stands for that many neighbouring cells.

    With a `pixel` of several channels, lanes are one channel of neighbouring pixels.
    """

    def __init__(
        self,
        reducer: Reducer,
        buffer: Callable[[int, Type], Pointer],
        group: int = 1,
        pixel: int = 1,
    ) -> None:
        self.reducer = reducer
        self.group, self.pixel = group, pixel
        self.cells = buffer(0, reducer.source)
        self.mask = buffer(1, U8) if reducer.reduction.masked else None

    def load(self, at: Place, lanes: Sequence[Place]) -> State:
        return self.widen(self.read(at, lanes))

    def widen(self, cells: Cells) -> State:
        if self.group > 1:
            return self.reducer.widen_groups(cells, self.group)
        return self.reducer.widen(cells)

    def read(self, at: Place, lanes: Sequence[Place]) -> Cells:
        reduction = self.reducer.reduction
        offsets = [lane.offset + i * self.pixel for lane in lanes for i in range(self.group)]
        if self.pixel > 1:
            channel, length = int(offsets[0]) % self.pixel, len(offsets) * self.pixel
            pixels = (self.cells + (at.offset + offsets[0] - channel)).load(length)
            value = pixels.shuffle(range(channel, length, self.pixel))
        else:
            value = gather(self.cells + at.offset, offsets)
        if not reduction.source.isnative:
            value = value.byte_swapped()
        if reduction.source.kind == "b":
            value = minimum(value, 1)  # Pillow's true is 255
        mask = None if self.mask is None else gather(self.mask + at.offset, offsets)
        if reduction.index is None:
            return Cells(value, mask)
        type = self.reducer.bounds.position
        steps = vector_of(value.k, [lane.position for lane in lanes], type)
        return Cells(value, mask, steps + value.k.value(at.position, type))


class Output:
    """The result, with its indices and mask if it has them."""

    def __init__(self, reducer: Reducer, buffer: Callable[[int, Type], Pointer]) -> None:
        reduction = self.reduction = reducer.reduction
        self.reducer = reducer
        types = [storage(d) for d in (reduction.result, reduction.index) if d is not None]
        types += [U8] * reduction.masked
        first = 1 + reduction.masked
        self.pointers = [buffer(first + i, type) for i, type in enumerate(types)]
        self.flag = buffer(first + len(types), I32) if reduction.checked else None
        self.next_buffer = first + len(types) + reduction.checked

    def store(self, at: Slot, lanes: Sequence[Slot], state: State) -> None:
        """Finishes the windows that lie these steps from `at`, whose own counts are ignored."""
        offsets = [lane.offset for lane in lanes]
        results = self.finish(at, lanes, state)
        for pointer, value in zip(self.pointers, results, strict=True):
            scatter(pointer + at.offset, offsets, value)
        if self.flag is not None:
            report(self.flag, self.reducer.fault(state, results[0]))

    def finish(self, at: Slot, lanes: Sequence[Slot], state: State) -> State:
        k, bounds, origin = state[0].k, self.reducer.bounds, None
        if bounds.position_unit:
            steps = vector_of(k, [lane.origin for lane in lanes], bounds.position)
            origin = steps + k.value(at.origin, bounds.position)
        return self.reducer.finish(state, Tally(at.real, at.declared, origin))


def report(flag: Pointer, faults: Value) -> None:
    """Sets the flag if any lane has a fault. Threads may race, since any fault will do."""
    worst = functools.reduce(maximum, map(faults.part, range(faults.lanes)))
    with flag.k.when(worst.differs(0)):
        flag.store(worst)


def steps(axis: Axis, lanes: int) -> tuple[list[Place], list[Slot]]:
    """The steps to consecutive cells of a carried axis, and to their results."""
    places = [Place().along(axis, lane) for lane in range(lanes)]
    return places, [Slot(lane * axis.result, lane * axis.weight) for lane in range(lanes)]


@dataclass(frozen=True)
class States:
    """Unfinished states in workspace, each part in an array of its own."""

    parts: tuple[Pointer, ...]

    def load(self, at: Place, lanes: Sequence[Place]) -> State:
        offsets = [lane.offset for lane in lanes]
        return tuple(gather(part + at.offset, offsets) for part in self.parts)

    def read(self, offset: Int, lanes: int) -> State:
        return tuple((part + offset).load(lanes) for part in self.parts)

    def store(self, offset: Int, state: State) -> None:
        for part, value in zip(self.parts, state, strict=True):
            (part + offset).store(value)

    def __add__(self, offset: Int) -> States:
        return States(tuple(part + offset for part in self.parts))


@dataclass(frozen=True)
class PartialOutput:
    """Stands in for `Output` in a kernel whose states another will finish."""

    reducer: Reducer
    states: States

    def store(self, at: Slot, lanes: Sequence[Slot], state: State) -> None:
        for part, value in zip(self.states.parts, self.reducer.hand_over(state), strict=True):
            scatter(part + at.offset, [lane.offset for lane in lanes], value)


class Workspace:
    """Deals out arrays, each 64-byte aligned if the start is."""

    def __init__(self, start: Pointer) -> None:
        self._next = start.cast(U8)

    def array(self, type: Type, length: Int) -> Pointer:
        array = self._next.cast(type)
        self._next += array_bytes(type, length)
        return array

    def states(self, reducer: Reducer, length: Int) -> States:
        return States(tuple(self.array(type, length) for type, _ in reducer.identity))


def array_bytes(type: Type, length: Int) -> Int:
    return (length * type.size + 63) // 64 * 64
