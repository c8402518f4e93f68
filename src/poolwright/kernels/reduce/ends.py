"""Where a pooling kernel takes its states from, and what it does with them in the end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from poolwright.codegen.builder import Builder
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Table
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.halves import to_float
from poolwright.codegen.lanes import gather, scatter, vector_of
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, U8
from poolwright.codegen.values import Int, Pointer, Value, is_number, maximum, select
from poolwright.kernels import tuning
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.epilogue import PerChannel
from poolwright.kernels.statistics.reducer import Bounds, Cells, Reducer, State, Tally, decoded
from poolwright.kernels.statistics.results import cell
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import (
    FLAG,
    Operand,
    Pointers,
    States,
    inputs,
    opened,
    outputs,
    report,
)
from poolwright.kernels.windows.places import Place, Slot
from poolwright.kernels.windows.taps import Source


@dataclass(frozen=True)
class Input:
    """The input. With a `group`, each lane stands for that many neighbouring cells.

    With a `pixel` of several channels, lanes are one channel of neighbouring pixels.
    """

    reducer: Reducer
    arrays: Pointers
    stencil: Pointer | None
    origin: Int
    group: int
    pixel: int

    def load(self, at: Place, lanes: Sequence[Place]) -> State:
        state = self.widen(self.read(at, lanes))
        return state if is_number(at.share, 1) else self.reducer.repeated(state, at.share)

    def widen(self, cells: Cells) -> State:
        if self.group > 1:
            return self.reducer.widen_groups(cells, self.group)
        return self.reducer.widen(cells)

    def read(self, at: Place, lanes: Sequence[Place]) -> Cells:
        reduction = self.reducer.reduction
        offsets = [lane.offset + i * self.pixel for lane in lanes for i in range(self.group)]
        if self.pixel > 1:
            channel, length = int(offsets[0]) % self.pixel, len(offsets) * self.pixel
            pixels = (self.arrays["cells"] + (at.offset + offsets[0] - channel)).load(length)
            value = pixels.shuffle(range(channel, length, self.pixel))
        else:
            value = gather(self.arrays["cells"] + at.offset, offsets)
        value = decoded(value, reduction.source)
        k, mask, position = value.k, None, None
        if "mask" in self.arrays:
            mask = gather(self.arrays["mask"] + at.offset, offsets)
        for padding in _constant(k, at, lanes):
            value = select(padding, self._pad(value), value)
            mask = None if mask is None else select(padding, 0, mask)
        if reduction.layer is not None:
            own = PerChannel(reduction.layer, self.arrays, at.position, [p.position for p in lanes])
            weights = self.arrays["weights"] + (at.area + at.weight)
            loaded = gather(weights, [lane.area for lane in lanes])
            return Cells(value, weight=own.weights(loaded, self.reducer.identity[0][0]))
        if (weight := self._weight(at, lanes)) is not None:
            idle = weight.equals(0).to(U8).spread(value.lanes)
            mask = idle if mask is None else mask | idle
        if reduction.index is not None:
            type = self.reducer.bounds.position
            steps = vector_of(k, [lane.position for lane in lanes], type)
            position = steps + k.value(at.position + self.origin, type)
        return Cells(value, mask, position, weight if reduction.weighs else None)

    def _pad(self, like: Value) -> Value:
        k, reduction = like.k, self.reducer.reduction
        pad = cell(k, reduction.pad_value, reduction.source).spread(like.lanes)
        if not k.target.is_gpu or reduction.index is None or like.type.size > 2:
            return pad
        # NVIDIA's assembler fuses a 16-bit maximum and comparison with a constant, and gets the
        # comparison wrong. The origin's sign is a 0 that it cannot know.
        origin, bits = k.value(self.origin, k.index), like.type.signed
        zero = (origin >> origin.type.bits - 1).to(bits)
        return (pad.bitcast(bits) ^ zero).bitcast(like.type)

    def _weight(self, at: Place, lanes: Sequence[Place]) -> Value | None:
        of_tap = None if self.stencil is None else (self.stencil + at.weight).load()
        if (dtype := self.reducer.reduction.cell_weights) is None:
            return of_tap
        alike = all(is_number(lane.area, 0) for lane in lanes)
        cells = gather(
            self.arrays["areas"] + at.area, [0] if alike else [lane.area for lane in lanes]
        )
        weight = to_float(decoded(cells, dtype), dtype, self.reducer.float_type(precise=True))
        return weight if of_tap is None else weight * of_tap.to(weight.type)


def _constant(k: Builder, at: Place, lanes: Sequence[Place]) -> Iterator[Value]:
    """Which lanes hold `pad_value`: all of them, and each by itself."""
    for places in ([at], lanes):
        if not all(isinstance(place.outside, int) and place.outside >= 0 for place in places):
            yield vector_of(k, [place.outside < 0 for place in places], BOOL)


@dataclass(frozen=True)
class Output:
    """The result, with its indices and mask if it has them."""

    reducer: Reducer
    pointers: Sequence[Pointer]
    flag: Pointer | None
    indexed: tuple[Axis[Int], ...]
    inputs: Pointers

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
        layer, located = self.reducer.reduction.layer, self._located if self.indexed else None
        origins = at.origin, [lane.origin for lane in lanes]
        own = None if layer is None else PerChannel(layer, self.inputs, *origins)
        tally = Tally(at.real, at.declared, origin, weight=at.weight, located=located, channels=own)
        return self.reducer.finish(state, tally)

    def _located(self, position: Value) -> Value:
        """From an index into the padded array to that of the cell which was read."""
        rest = maximum(position, 0).to(position.k.index)
        index, outside = rest * 0, position.to(rest.type)
        for axis in self.indexed:
            real, constant = axis.find(rest // axis.index)
            rest, index, outside = rest % axis.index, index + real * axis.source, outside | constant
        return select(outside < 0, -1, index)


@dataclass(frozen=True)
class PartialOutput:
    """Stands in for `Output` in a kernel whose states another will finish."""

    reducer: Reducer
    states: States

    def store(self, at: Slot, lanes: Sequence[Slot], state: State) -> None:
        for part, value in zip(self.states.parts, self.reducer.hand_over(state), strict=True):
            scatter(part + at.offset, [lane.offset for lane in lanes], value)


Sink = Output | PartialOutput


@dataclass(frozen=True)
class Pooling:
    """The part of a kernel's description that every schedule has."""

    reduction: Reduction
    bounds: Bounds
    operands: tuple[Operand, ...]
    origin: Int  # the position of cell (0, ..., 0)
    stencil: Table | None  # the weight of each tap
    indexed: tuple[Axis[Int], ...]  # see `ReduceProblem`
    prefetches: bool = False
    tables: tuple[tuple[str, Any], ...] = ()

    def reducer(self, target: Target, fast: bool = False) -> Reducer:
        return make_reducer(self.reduction, self.bounds, target, fast)

    def open(
        self, k: CpuKernel | GpuKernel, fast: bool, group: int = 1, pixel: int = 1
    ) -> tuple[Reducer, Source, Sink]:
        reducer = self.reducer(k.target, fast)
        source = self.source(reducer, opened(k, inputs(self.operands)), group, pixel)
        return reducer, source, self.sink(reducer, opened(k, outputs(self.operands)))

    def source(self, reducer: Reducer, arrays: Pointers, group: int = 1, pixel: int = 1) -> Source:
        if "cells" not in arrays:
            return States(tuple(arrays.values()))
        stencil = cast(Pointer | None, self.stencil)
        return Input(reducer, arrays | dict(self.tables), stencil, self.origin, group, pixel)

    def prefetch(self, k: CpuKernel, at: Place, cells: int, ahead: Int) -> None:
        """Asks for the memory that lies some cells `ahead` of those that are being read."""
        if self.prefetches:
            (source,) = opened(k, self.operands[:1]).values()
            for offset in range(0, cells, tuning.CACHE_LINE // source.type.size):
                k.prefetch(source + (at.offset + ahead + offset))

    def prefetch_results(self, k: CpuKernel, offset: Int, results: int) -> None:
        """The same for some that will soon be written."""
        (target,) = opened(k, outputs(self.operands)[:1]).values()
        for i in range(0, results, tuning.CACHE_LINE // target.type.size):
            k.prefetch(target + (offset + i))

    def sink(self, reducer: Reducer, arrays: Pointers) -> Sink:
        if "results" not in arrays:
            return PartialOutput(reducer, States(tuple(arrays.values())))
        results = [pointer for name, pointer in arrays.items() if name != FLAG]
        k = cast(CpuKernel, results[0].k)
        reads = opened(k, inputs(self.operands)) | dict(self.tables) if self.reduction.layer else {}
        return Output(reducer, results, arrays.get(FLAG), self.indexed, reads)
