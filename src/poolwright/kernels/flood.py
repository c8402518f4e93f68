"""Floods the open cells that can be reached from any seed, in place, on a CPU.

The buffers are the cells, with a margin of closed ones, and a stack with room for those that
are open. Each cell is visited once, where repeated dilations would go over them all for each step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import Dynamic, Table
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64, U8
from poolwright.codegen.units import stage
from poolwright.codegen.values import Int, Pointer

CLOSED, OPEN, SEED, FLOODED = range(4)


@dataclass(frozen=True)
class Flood:
    cells: Int
    neighbours: Int
    steps: Table  # to each of those


def plan(cells: int, steps: Sequence[int], target: Target) -> Program:
    d = Flood(Dynamic(cells), Dynamic(len(steps)), Table(np.array(steps, np.int64)))
    return Program((stage(emit, d, target, 1, 16 * cells * len(steps)),), name="flood")


def emit(k: CpuKernel, d: Flood) -> None:
    cells, stack = k.buffer(0, U8), k.buffer(1, I64)
    with k.loop(0, d.cells) as seed, k.when((cells + seed).load().equals(SEED)):
        here, height = k.variable(seed), k.variable(0)
        with k.forever():
            with k.loop(0, d.neighbours) as i:
                cell = here.get() + (cast(Pointer, d.steps) + i).load()
                with k.when((cells + cell).load().equals(OPEN)):
                    (cells + cell).store(k.constant(FLOODED, U8))
                    (stack + height.get()).store(cell)
                    height.set(height.get() + 1)
            k.leave_unless(height.get() > 0)
            height.set(height.get() - 1)
            here.set((stack + height.get()).load())
