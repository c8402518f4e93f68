"""Tiny programs that show what the runtime does with a kernel."""

import numpy as np

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.program import Code, Hazard, Program, Stage
from poolwright.codegen.types import F32, I64
from poolwright.devices.cpu import Executable, Operand
from poolwright.runtime.targets import host_target

HEAVY = 1 << 30  # a cost that makes any stage use every thread, in pieces of few units


def operand(array):
    return Operand(array.dtype, array.shape, array.strides)


def code(body, key=None):
    """`body(k, unit)` is one unit of work."""

    def text():
        k = CpuKernel(host_target())
        with k.loop(k.first, k.last) as unit:
            body(k, unit)
        return k.text()

    return Code(key or f"test {body.__name__}", text)


def executable(stages, inputs, outputs, shared_bytes=0):
    program = Program(tuple(stages), shared_bytes)
    return Executable(program, [*map(operand, inputs)], [*map(operand, outputs)])


def square(k, unit):
    cell = (k.buffer(0, F32) + unit).load()
    (k.buffer(1, F32) + unit).store(cell * cell)


def mark(k, unit):
    (k.buffer(1, F32) + unit).store(k.constant(-1, F32))


def squarer(x, cost=1, hazards=Hazard.NONE):
    """Squares a dense float32 array. Its exact kernel writes -1, to show where it ran."""
    exact = code(mark) if hazards else None
    return executable([Stage(code(square), (), x.size, cost, 0, hazards, exact)], [x], [x])


def visit(k, unit):
    """Dawdles for parameter 0 steps, counts the visit, and notes the thread's scratch."""
    noise = k.variable(unit)
    with k.loop(0, k.parameter(0)):
        noise.set(noise.get() * noise.get() + 1)
    k.scratch.cast(I64).store(noise.get())
    row = k.buffer(0, I64) + 2 * unit
    row.store(row.load() + 1)
    (row + 1).store(k.first.like(k.printer.assign("ptrtoint ptr %scratch to i64")))


def visitor(units, steps=0, cost=HEAVY):
    """An executable and its log, which has a row of (visits, scratch address) for each unit."""
    log = np.zeros((units, 2), np.int64)
    return executable([Stage(code(visit), (steps,), units, cost, 8)], [], [log]), log


def threads_seen(log):
    return len(np.unique(log[:, 1]))
