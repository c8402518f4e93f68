"""col2im on a GPU. A thread gathers the entries of a cell, so that no sum needs an atomic."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, select
from poolwright.kernels.gpu.frame import flat_stage, item, widest_run
from poolwright.kernels.gpu.patch_axes import described, reach
from poolwright.kernels.patches.arrange import is_carried, merged
from poolwright.kernels.patches.axis import Windows
from poolwright.kernels.patches.overlap import Covered, Entry, Gatherer, Overlap
from poolwright.kernels.patches.problem import Col2ImProblem
from poolwright.kernels.program import Program
from poolwright.kernels.registry import Kernel, Table
from poolwright.kernels.statistics.reducer import State
from poolwright.kernels.taps import blank

_MOST_UNROLLED = 27


@dataclass(frozen=True)
class Gather:
    overlap: Overlap
    axes: tuple[Windows, ...]
    lanes: int  # neighbouring channels in one access
    planes: int  # of the outermost axis for one thread, which then share all index arithmetic


def plan(problem: Col2ImProblem, target: Target) -> Program:
    axes = merged(problem.axes, joins=lambda inner: False)
    *outer, inner = axes
    lanes = planes = 1
    if is_carried(inner) and inner.image == inner.patch == 1:
        strides = [axis.image for axis in outer if axis.window.size > 1]
        strides += [axis.patch for axis in outer if axis.window.count > 1]
        strides += [axis.tap for axis in outer if axis.window.kernel > 1]
        itemsize = max(problem.reduction.source.itemsize, 2)
        lanes = widest_run(itemsize, inner.window.size, *strides)
    if outer and is_carried(outer[0]) and lanes == 1:
        planes = math.gcd(outer[0].window.size, 4)
    overlap = Overlap.of(Col2ImProblem(axes, problem.reduction, problem.weights))
    cells = math.prod(axis.window.size for axis in axes)
    description = Gather(overlap, described(axes), lanes, planes)
    only = flat_stage(emit, description, target, cells // (lanes * planes), reach(axes))
    return Program((only,), explanation=f"{lanes * planes} cells to a thread")


def emit(k: GpuKernel, d: Gather) -> None:
    gatherer = Gatherer(k, d.overlap, lambda *buffer: k.wide(k.buffer(*buffer), d.lanes))
    blocks = [1] * len(d.axes)
    blocks[0] *= d.planes
    blocks[-1] *= d.lanes
    with item(k, [axis.size // n for axis, n in zip(d.axes, blocks, strict=True)]) as coordinates:
        cells = [i * n for i, n in zip(coordinates, blocks, strict=True)]
        covered = gatherer.covered(d.axes, cells)
        steps = [Entry(lane) for lane in range(d.lanes)]

        def term(at: Entry) -> list[State]:
            planes = (at.along(d.axes[0], plane, 0) for plane in range(d.planes))
            return [gatherer.load(plane, steps) for plane in planes]

        if math.prod(d.overlap.most) > _MOST_UNROLLED:
            states = gatherer.total(covered, [d.lanes] * d.planes, term)
        else:
            terms = [
                [blank(gatherer.reducer, outside, state) for state in term(entry)]
                for entry, outside in _entries(covered)
            ]
            states = list(map(gatherer.reducer.reduce, zip(*terms, strict=True)))
        image = gatherer.image + sum(i * axis.image for i, axis in zip(cells, d.axes, strict=True))
        for plane, state in enumerate(states):
            (image + plane * d.axes[0].image).store(gatherer.finish(state, covered))


def _entries(covered: Sequence[Covered]) -> list[tuple[Entry, Int]]:
    """As many as any cell has. Where this cell lacks one, the first of all, and a negative."""
    found = []
    for numbers in itertools.product(*(range(most) for _, _, most in covered)):
        entry = Entry()
        outside: Int = 0
        for (axis, cover, _), number in zip(covered, numbers, strict=True):
            entry = entry.along(axis, *axis.nth(cover, number))
            outside |= cover.count - (number + 1)
        found.append((Entry(*(select(outside < 0, 0, part) for part in entry)), outside))
    return found


TABLE = Table((Kernel("cell_gather", "each thread gathers a cell", lambda *_: None, plan),))
