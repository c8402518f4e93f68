"""Each thread follows one index, or writes the block of cells near one.

Unpooling makes up to three attempts, each only if the last one failed: that the values came from
blocks that tile the plane; that they came from those or their neighbours; and for any indices.
"""

import math
from dataclasses import replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, items, stage
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32
from poolwright.codegen.values import select
from poolwright.kernels import tuning
from poolwright.kernels.spread.gpu.index_blocks import atomic, nearby
from poolwright.kernels.spread.gpu.index_blocks.walk import Walk, arranged, farthest
from poolwright.kernels.spread.problem import IndexedProblem
from poolwright.kernels.windows.operands import FLAG, opened

_MOST_ATTEMPTS = 3


def plan(problem: IndexedProblem, target: Target) -> Program:
    walk, axes = arranged(problem)
    values = math.prod(axis.count for axis in axes)
    if problem.op == "take":
        threads = -(-values // tuning.THREAD_INDICES)
        return Program((flat_stage(emit_take, walk, target, threads, farthest(axes)),))
    start = stage(emit_start, walk, target, lambda threads: 1, 0, 1, [1])
    hopeful = nearby.stages(walk, axes, target) if values else []
    last = atomic.program(walk, axes, target, attempt=len(hopeful))
    return replace(last, stages=(start, *hopeful, *last.stages), checked=True)


def emit_start(k: GpuKernel, d: Walk) -> None:
    opened(k, d.plane.operands)[FLAG].store(k.constant(0, I32))
    k.buffer(d.workspace, I32).store(k.constant([i == 0 for i in range(_MOST_ATTEMPTS)], I32))


def emit_take(k: GpuKernel, d: Walk) -> None:
    full, indices, values = d.buffers(k)
    for coordinates in items(k, [axis.count for axis in d.axes], tuning.THREAD_INDICES):
        at = d.spot(coordinates)
        found = d.plane.find(k, d.plane.read_index(indices + at.indices), at)
        named = d.plane.holds(found)
        value = d.plane.cell(full + select(named, found.offset, 0))
        (values + at.values).store(select(named, value, 0))
