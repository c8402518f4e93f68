"""The GPU kernels that follow indices: unpooling, and its gradient.

Unpooling makes up to three attempts, each only if the last one failed: that the values came from
blocks that tile the plane; that they came from those or their neighbours; and for any indices.
"""

import math
from dataclasses import replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32
from poolwright.codegen.values import select
from poolwright.kernels.gpu.frame import flat_stage, items, stage
from poolwright.kernels.gpu.indexed import blocks, claims
from poolwright.kernels.gpu.indexed.layout import FLAG, WORKSPACE, Layout, arranged, reach
from poolwright.kernels.indexed.problem import IndexedProblem
from poolwright.kernels.program import Program
from poolwright.kernels.registry import Kernel, Table

_MOST_ATTEMPTS = 3
_TAKEN_EACH = 4


def plan(problem: IndexedProblem, target: Target) -> Program:
    layout, axes = arranged(problem)
    values = math.prod(axis.count for axis in axes)
    if problem.op == "take":
        threads = -(-values // _TAKEN_EACH)
        return Program((flat_stage(emit_take, layout, target, threads, reach(axes)),))
    start = stage(emit_start, None, target, lambda threads: 1, 0, 1, [1])
    hopeful = blocks.stages(layout, axes, target) if values else []
    last = claims.program(layout, axes, target, attempt=len(hopeful))
    return replace(last, stages=(start, *hopeful, *last.stages))


def emit_start(k: GpuKernel, _: None) -> None:
    k.buffer(FLAG, I32).store(k.constant(0, I32))
    k.buffer(WORKSPACE, I32).store(k.constant([i == 0 for i in range(_MOST_ATTEMPTS)], I32))


def emit_take(k: GpuKernel, d: Layout) -> None:
    full, indices, values = d.buffers(k)
    for coordinates in items(k, [axis.count for axis in d.axes], _TAKEN_EACH):
        at = d.spot(coordinates)
        found = d.plane.find(k, d.plane.read_index(indices + at.indices), at)
        named = d.plane.holds(found)
        value = d.plane.cell(full + select(named, found.offset, 0))
        (values + at.values).store(select(named, value, 0))


TABLE = Table((Kernel("index_blocks", "each thread follows one index", lambda *_: None, plan),))
