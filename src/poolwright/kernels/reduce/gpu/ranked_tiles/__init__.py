"""Quantiles and modes of large windows: a group sorts a tile once, and windows count through it.

A cell keeps its coordinates as it is sorted. Each 32 ranks then become a word for each bit of those
coordinates, so that a few logical operations find which of 32 cells a window has.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.groups import stage
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.gpu import tilings
from poolwright.kernels.reduce.gpu.ranked_tiles.counting import emit
from poolwright.kernels.reduce.gpu.ranked_tiles.tile import WORD, Box, RankedTiles, Shape
from poolwright.kernels.reduce.gpu.runs import Run
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.problem import once

HANDLES = {"borders", "footprint", "scans"}


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    if not (problem.reduction.statistic.ranks or problem.reduction.statistic.votes):
        return "it is only for quantiles and modes"
    if any(axis.adaptive for axis in problem.axes):
        return "adaptive windows differ in length"
    return None if _best(problem, target) else "the window is too large or too ragged for a tile"


def cost(problem: ReduceProblem, target: Target) -> float:
    found = _best(problem, target)
    assert found is not None
    return found[0]


def plan(problem: ReduceProblem, target: Target) -> Program:
    found = _best(problem, target)
    assert found is not None
    shape, axes = found[1], described(problem.axes)
    tiles, size, rooms = _tiles(problem, shape), _bytes(problem, shape), 0
    if size > target.local_bytes:
        rooms = Dynamic(min(tiles, max(1, tuning.MOST_WORKSPACE // size)))
    d = RankedTiles(
        problem.pooling(problem.bounds(axes), taps=False, sorts=False), axes, shape, rooms
    )
    farthest = max(extent(problem) + shape.cells * max(a.dilation for a in axes), tiles)
    threads, farthest = _threads(shape, rooms > 0), max(farthest, rooms * size)
    only = stage(emit, d, target, lambda _: rooms or tiles, farthest, threads)
    sides = " x ".join(str(1 << bits) for bits in shape.bits if bits)
    text = f"tiles of {sides} cells; {math.prod(shape.block)} windows to a thread"
    return Program((only,), rooms * size, explanation=text)


def _tiles(problem: ReduceProblem, shape: Shape) -> int:
    return math.prod(int(run.count(problem.axes[run.number])) for run in shape.runs)


def _bytes(problem: ReduceProblem, shape: Shape) -> int:
    return shape.cells * (problem.reduction.source.itemsize + shape.tag.size)


def _threads(shape: Shape, in_workspace: bool) -> int:
    blocks = math.prod(shape.blocks)
    return 512 if in_workspace else tilings.threads_for(max(blocks, shape.cells // 32))


def _boxes(problem: ReduceProblem) -> tuple[Box, ...]:
    """That between them hold each tap once."""
    if problem.stencil is None:
        return (tuple((0, axis.most) for axis in problem.axes),)
    edges = np.argwhere(np.diff(problem.stencil != 0, prepend=False, append=False)).tolist()
    boxes = [
        (*((i, i + 1) for i in outer), (start, stop[-1]))
        for (*outer, start), stop in zip(edges[::2], edges[1::2], strict=True)
    ]
    for n in reversed(range(len(problem.axes) - 1)):
        joined: list[Box] = []
        for box in sorted(boxes, key=lambda box: (box[:n] + box[n + 1 :], box[n])):
            last = joined[-1] if joined else ()
            if last[:n] + last[n + 1 :] == box[:n] + box[n + 1 :] and last[n][1] == box[n][0]:
                box = (*box[:n], (joined.pop()[n][0], box[n][1]), *box[n + 1 :])
            joined.append(box)
        boxes = joined
    return tuple(boxes)


@once
def _best(problem: ReduceProblem, target: Target) -> tuple[float, Shape] | None:
    priced = ((_cycles(problem, target, shape), shape) for shape in _shapes(problem))
    return min(priced, key=lambda pair: pair[0], default=None)


def _shapes(problem: ReduceProblem) -> Iterator[Shape]:
    boxes, options = _boxes(problem), []
    if len(boxes) > tuning.RANKED_BOXES:
        return
    for number, axis in enumerate(problem.axes):
        one, sides = Run.of(number, axis, 1), []
        for bits in itertools.count((axis.most - 1).bit_length()):
            most = -(-axis.count // one.phases)
            windows = min(most, ((1 << bits) - axis.most) // one.step + 1)
            sides.append((bits, replace(one, windows=windows)))
            if windows == most or axis.most == 1 or len(sides) == 4:
                break
        options.append(sides)
    for choice in itertools.product(*options):
        bits_of_each, runs = zip(*choice, strict=True)
        if WORD <= 1 << sum(bits_of_each) <= tuning.MOST_RANKED_GROUP_CELLS:
            for windows in tuning.RANKED_BLOCKS[: 1 if len(boxes) > 8 else None]:
                yield Shape(bits_of_each, runs, _block(runs, windows), boxes)


def _block(runs: Sequence[Run], windows: int) -> tuple[int, ...]:
    """Of about so many, and as square as it can be."""
    block = [1] * len(runs)
    for i in [*reversed(range(len(runs)))] * windows.bit_length():
        if 2 * block[i] <= runs[i].windows and math.prod(block) < windows:
            block[i] *= 2
    return tuple(block)


def _cycles(problem: ReduceProblem, target: Target, shape: Shape) -> float:
    """The weights were fitted to times on an H200."""
    in_workspace, bits = _bytes(problem, shape) > target.local_bytes, sum(shape.bits)
    passes = sum(-(-level // 3) for level in range(4, bits + 1))
    each = 13 + 13 * (problem.reduction.source.itemsize == 8) + 390 * in_workspace
    sorting = max(shape.cells, 256) * (440 + each * passes)
    windows, boxes, words = math.prod(shape.block), len(shape.boxes), shape.cells / WORD
    word = 6 * bits + 10 * sum(shape.block) * math.sqrt(boxes)
    word += windows * (3.6 * boxes + 7 * problem.reduction.statistic.votes)
    counting = -(-math.prod(shape.blocks) // tuning.WARP) * tuning.WARP * words * word
    threads = _threads(shape, in_workspace)
    work = (sorting + counting) / threads + windows * (630 + 4 * words)
    return costs.launch(_tiles(problem, shape) * threads, work)
