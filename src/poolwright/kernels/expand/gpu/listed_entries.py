"""im2col over a footprint: each thread finds the taps of a few neighbouring entries in a table."""

import math
from dataclasses import dataclass

from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, item, widest_run
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, Value, assemble, dot
from poolwright.kernels.expand.borders import Outside
from poolwright.kernels.expand.problem import ExpandProblem, Listed
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.operands import Operand, opened

HANDLES = {"footprint"}


@dataclass(frozen=True)
class Entries:
    """The matrix has an axis for the windows and one for the taps of each axis, then the list."""

    operands: tuple[Operand, ...]
    outside: Outside
    byte_swapped: bool
    axes: tuple[Axis[Int], ...]
    listed: Listed
    order: tuple[int, ...]  # of the matrix's axes, outermost first
    counts: tuple[Int, ...]  # of threads, along those
    lanes: int


def misfit(problem: ExpandProblem, target: Target) -> str | None:
    return "every tap is an entry" if problem.footprint is None else None


def cost(problem: ExpandProblem, target: Target) -> float:
    return 0  # it has no rival


def plan(problem: ExpandProblem, target: Target) -> Program:
    axes, listed = problem.axes, problem.listed
    assert listed is not None
    lengths = [n for a in axes for n in (a.count, 1 if a.weight else a.kernel)]
    lengths.append(int(listed.count))
    strides = [*(n for a in axes for n in (a.result, a.tap)), int(listed.step)]
    order = [place for place, length in enumerate(lengths) if length > 1] or [0]
    *outer, inner = sorted(order, key=lambda place: -abs(strides[place]))
    lanes = widest_run(problem.itemsize, lengths[inner], *(strides[place] for place in outer))
    lanes = lanes if strides[inner] == 1 else 1
    *others, first = [lengths[inner] // lanes, *(lengths[place] for place in outer[::-1])]
    entries = Entries(
        operands=problem.operands,
        outside=problem.outside,
        byte_swapped=problem.byte_swapped,
        axes=described(axes),
        listed=listed,
        order=(*outer, inner),
        counts=(Dynamic(first), *others[::-1]),
        lanes=lanes,
    )
    farthest = extent(problem) + lengths[-1] * (abs(strides[-1]) + len(axes))
    return Program((flat_stage(emit, entries, target, first * math.prod(others), farthest),))


def emit(k: GpuKernel, d: Entries) -> None:
    image, matrix = opened(k, d.operands).values()
    strides = [*(n for axis in d.axes for n in (axis.result, axis.tap)), d.listed.step]

    def entry(at: list[Int]) -> Value:
        taps = dict(enumerate(at[1::2])) | d.listed.taps(k, at[-1])
        cells = [axis.start(at[2 * i], taps[i]) for i, axis in enumerate(d.axes)]
        found = [d.outside.find(d.axes, i, cell) for i, cell in enumerate(cells)]
        value = (image + dot([f.cell for f in found], [axis.source for axis in d.axes])).load()
        return d.outside.covered(value.byte_swapped() if d.byte_swapped else value, found)

    with item(k, d.counts) as (*outer, inner):
        points = [
            dict(zip(d.order, (*outer, inner * d.lanes + lane), strict=True))
            for lane in range(d.lanes)
        ]
        lanes = [[point.get(place, 0) for place in range(len(strides))] for point in points]
        vector = assemble([(entry(at), 0) for at in lanes])
        (k.wide(matrix, d.lanes) + dot(lanes[0], strides)).store(vector)
