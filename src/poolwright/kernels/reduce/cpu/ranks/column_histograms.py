"""Quantiles of bytes in large windows, from a histogram of each column, at a cost that is constant.

This is Perreault and Hébert's method. A column has running counts of the upper halves of its
bytes, and for each of those, of the lower halves. A window's are the sums of its columns', and the
finer ones are brought up to date only when the quantile lies among them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.idioms import bit_count
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64, U8, U16
from poolwright.codegen.units import overlapping, units
from poolwright.codegen.values import Int, Pointer, Value, dot, minimum, select
from poolwright.kernels import tuning
from poolwright.kernels.reduce.cpu.ranks import keys
from poolwright.kernels.reduce.cpu.ranks.keys import Keys
from poolwright.kernels.reduce.cpu.ranks.patch import Patch
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics.quantile import ranks_of
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import Span
from poolwright.kernels.windows.operands import Workspace
from poolwright.kernels.windows.places import steps

HANDLES = {"borders", "scans"}
_BINS = 16
_WIDEST = 1 << 12  # taps of a row
_FINISHED = 16  # windows at a time


@dataclass(frozen=True)
class Histograms:
    pooling: Pooling
    patch: Patch  # one line of the first outer axis
    lines: Int
    height: Int
    width: Int
    ramps: Table  # what a digit adds to running counts


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if problem.reduction.source.itemsize > 1:
        return "it is only for bytes"
    down, row = _axes(problem)[0], _axes(problem)[-1]
    if down is row or any(a.stride * a.dilation > 1 or a.most == 1 for a in (down, row)):
        return "the windows do not slide along two axes"
    if row.most > _WIDEST or problem.taps >= 1 << 31:
        return "the window is too large"
    return "a row has too few windows" if row.count < _FINISHED else None


def _axes(problem: ReduceProblem) -> list[Axis[int]]:
    *outer, row = problem.rows_last
    return [*sorted(outer, key=lambda axis: -axis.overlap), row]


def _tile(problem: ReduceProblem) -> tuple[int, int]:
    down, *_, row = _axes(problem)
    sides = ((down, max(128, 4 * down.most)), (row, max(384, 2 * row.most)))
    height, width = (-(-a.count // max(1, round(a.count / side))) for a, side in sides)
    return height, width


def cost(problem: ReduceProblem, target: Target) -> float:
    (down, *_, row), (height, width) = _axes(problem), _tile(problem)
    lines = problem.taps / (down.most * row.most) * (2 + down.most / height)
    return problem.outputs * (22 + (1 + row.most / width) * 4 * lines + 8 * row.most / width)


def plan(problem: ReduceProblem, target: Target) -> Program:
    (down, *others, row), (height, width) = _axes(problem), _tile(problem)
    outer, pitch = tuple(axis.baked(taps=False) for axis in (down, *others)), width + row.most - 1
    patch = Patch(
        outer,
        (1, *(axis.kernel for axis in outer[1:])),
        (1, *(axis.dilation for axis in others)),
        row.baked(strides=abs(row.source) <= tuning.NEAR, taps=False),
        Dynamic(pitch),
        _FINISHED,
    )
    pooling = problem.pooling(problem.bounds([*outer, patch.row]), sorts=False)
    lines, type = math.prod(axis.most for axis in others), "i2" if problem.taps < 1 << 15 else "i4"
    ramps = np.triu(np.ones((_BINS + 1, _BINS), type))
    d = Histograms(pooling, patch, Dynamic(lines), Dynamic(height), Dynamic(width), Table(ramps))
    room = Keys.bytes(pooling.reducer(target), lines * pitch, U8)
    room += (pitch + 3) * (_BINS + 1) * _BINS * ramps.itemsize + 8 * width + 1024
    count = -(-down.count // height) * -(-row.count // width) * math.prod(a.count for a in others)
    text = f"tiles of {height} x {width} windows"
    return keys.program(emit, d, target, count, text, room, cost(problem, target))


def emit(k: CpuKernel, d: Histograms, fast: bool) -> None:
    columns, (down, *others), row = _Columns(k, d), d.patch.outer, d.patch.row
    sides = ((down, d.height), (row, d.width))
    tiles = [(axis.count + (size - 1)) // size for axis, size in sides]
    for band, strip, *windows in units(k, [*tiles, *(axis.count for axis in others)]):
        top, left = minimum(band * d.height, down.count - d.height), strip * d.width
        left = minimum(left, row.count - d.width)
        starts = [axis.start(window) for axis, window in zip(others, windows, strict=True)]
        corner = dot([*windows, left], [axis.result for axis in (*others, row)])
        columns.clear()
        with k.loop(top + 1 - down.kernel, top + d.height) as window:
            columns.count([down.end(window) - 1, *starts], row.start(left), 1)
            with k.when(window >= top):
                columns.slide(corner + window * down.result)
                columns.count([down.start(window), *starts], row.start(left), -1)


class _Columns:
    """Level 16 of a histogram is its coarse one."""

    def __init__(self, k: CpuKernel, d: Histograms) -> None:
        self.k, self.d, workspace = k, d, Workspace(k.scratch)
        self.reducer, self.source, self.output = d.pooling.open(k, fast=False)
        self.ranks, self.ramps = ranks_of(self.reducer), cast(Pointer, d.ramps)
        self.staged = Keys(workspace, self.reducer, d.lines * d.patch.pitch, U8)
        type, levels = self.ramps.type, _BINS + 1
        self.zero, self.level = k.constant(0, type, _BINS), d.patch.pitch * _BINS
        self.columns = workspace.array(type, levels * self.level)
        self.fine = workspace.array(type, _BINS * _BINS)
        self.coarse = workspace.array(type, 2 * _BINS) + _BINS  # after a zero
        self.dates = workspace.array(I64, _BINS)  # the window that each fine level is for
        self.found = [workspace.array(U8, d.width) for _ in range(1 + self.ranks.point.blends)]
        self.counts = workspace.array(type, d.width)

    def clear(self) -> None:
        (self.coarse + -_BINS).store(self.zero)
        with self.k.loop(0, (_BINS + 1) * self.level, _BINS) as i:
            (self.columns + i).store(self.zero)

    def _column(self, level: Int, column: Int) -> Pointer:
        return self.columns + (level * self.level + column * _BINS)

    def count(self, starts: Sequence[Int], origin: Int, sign: int) -> None:
        k, d, cells = self.k, self.d, Span(origin, origin + self.d.patch.pitch)
        states = d.patch.states(k, self.reducer, self.source, starts, cells)
        self.staged.fill(k, ((at - origin, state) for at, state in states), d.patch.lanes)
        with k.loop(0, d.lines) as line, k.loop(0, d.patch.pitch) as column:
            cell = line * d.patch.pitch + column
            byte = self.ranks.ordinal((self.staged.keys + cell).load()).to(I64)
            # An absent cell has the highest key, whose digits are one short of adding nothing.
            absent = (
                self.staged.flaws.read(cell, 1)[0].to(I64) if keys.may_lack(self.reducer) else 0
            )
            for level, digit in ((_BINS, byte >> 4), (byte >> 4, byte & 15)):
                counts, ramp = self._column(level, column), self.ramps + (digit + absent) * _BINS
                counts.store(counts.load(_BINS) + ramp.load(_BINS) * sign)

    def _summed(self, level: Int, first: Int, count: Int) -> Value:
        total = self.k.variable(self.zero)
        with self.k.loop(first, first + count) as column:
            total.set(total.get() + self._column(level, column).load(_BINS))
        return total.get()

    def slide(self, result: Int) -> None:
        k, d, row = self.k, self.d, self.d.patch.row
        coarse = k.variable(self._summed(_BINS, 0, row.kernel - 1))
        self.dates.store(k.constant(-_WIDEST, I64, _BINS))
        taps = d.lines * d.patch.outer[0].kernel * row.kernel
        with k.loop(0, d.width) as x:
            counts = coarse.get() + self._column(_BINS, x + (row.kernel - 1)).load(_BINS)
            coarse.set(counts - self._column(_BINS, x).load(_BINS))
            self.coarse.store(counts)
            lacks = keys.may_lack(self.reducer)
            count = (self.coarse + (_BINS - 1)).load() if lacks else k.value(taps, counts.type)
            (self.counts + x).store(count)
            rank, between, _ = self.ranks.locate(count)
            (self.found[0] + x).store(self._byte(x, counts, rank))
            for second in self.found[1:]:
                with k.when(between):
                    (second + x).store(self._byte(x, counts, rank + 1))
        for x in overlapping(k, 0, d.width, _FINISHED):
            ranked = [self.ranks.of_ordinal((bytes + x).load(_FINISHED)) for bytes in self.found]
            counter, slots = self.ranks.counter, steps(row, _FINISHED)[1]
            absent = k.value(taps, counter) - (self.counts + x).load(_FINISHED).to(counter)
            at = result + x * row.result
            keys.finish(self.reducer, self.output, at, slots, ranked, taps, (absent,))

    def _byte(self, x: Int, coarse: Value, rank: Value) -> Value:
        k, span = self.k, self.d.patch.row.kernel
        upper = minimum(_digit(coarse, rank), _BINS - 1)  # a window may have no cells
        date, fine = (
            (self.dates + upper).load(),
            k.variable((self.fine + upper * _BINS).load(_BINS)),
        )
        stale = 2 * (x - date) > span
        with k.when(stale):
            fine.set(self._summed(upper, x, span))
        with k.loop(select(stale, x, date), x) as old:
            entering, leaving = (self._column(upper, at).load(_BINS) for at in (old + span, old))
            fine.set(fine.get() + (entering - leaving))
        (self.dates + upper).store(k.value(x, I64))
        (self.fine + upper * _BINS).store(fine.get())
        return (upper << 4 | _digit(fine.get(), rank - (self.coarse + (upper - 1)).load())).to(U8)


def _digit(counts: Value, rank: Value) -> Value:
    return _BINS - bit_count("ctpop", (counts > rank).bitcast(U16).to(I64))
