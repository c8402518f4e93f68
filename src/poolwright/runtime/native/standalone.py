"""Runs a program's stages without Python, on the threads that a C caller lends."""

import ctypes

from poolwright.codegen.program import Hazard
from poolwright.codegen.types import BOOL, F32
from poolwright.codegen.values import Value, minimum
from poolwright.runtime import hazards
from poolwright.runtime.native import float_mode
from poolwright.runtime.native.builder import NativeBuilder, View, cells
from poolwright.runtime.native.scheduler import Job, deal, do_piece, prepare_thread, work
from poolwright.runtime.records import StageRecord, words


class Lent(ctypes.Structure):
    """`parallel_for(context, task, argument, count)`, and how many tasks it may be given."""

    _fields_ = words("threads", "parallel_for", "context")


def run_stage(k: NativeBuilder, address: Value, lent_address: Value) -> None:
    """A task is a lane. Tasks need not run at once, since each takes what the others have left."""
    job, lent = View(Job, address), View(Lent, lent_address)
    stage = View(StageRecord, job.stage)
    job.stop, job.exact = 0, stage.exact
    job.lane_count = minimum(stage.threads, lent.threads)
    with k.when(job.lane_count > 1):
        deal(k, job, k.value(0, k.index), stage.units)
        k.call(lent.parallel_for, lent.context, k.address_of(work), address, job.lane_count)
        k.return_(0)
    # A lone thread needs no cursor, and so no atomics and no room for one.
    callers_mode = prepare_thread(k)
    with k.loop(0, stage.units, stage.piece) as start:
        first = k.value(start, k.index)
        do_piece(k, job, job.lanes, first, minimum(first + stage.piece, stage.units))
    float_mode.change(k, float_mode.read(k), callers_mode)


def flags_are_kept(k: NativeBuilder, needed: Hazard) -> Value:
    """As `hazards.flags_are_kept`, in every call: there is nowhere to keep the answer."""
    kept, operands = k.constant(True, BOOL), k.local(8 * F32.size)
    for hazard, a, b, multiply in hazards.trials(k.target.is_x86):
        if hazard & needed:
            cells(operands, F32).store(k.constant([a] * 4 + [b] * 4, F32))
            raised = k.call(float_mode.flags_raised_by, operands, multiply)
            kept &= (raised & hazards.status_bits(hazard, k.target.is_x86)).differs(0)
    return kept
