"""Running a binding on the CPU, with XLA's own threads, which would compete with ours."""

import ctypes

from poolwright.codegen.values import Value, maximum, minimum
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words
from poolwright.runtime.native.scheduler import Job
from poolwright.runtime.native.standalone import Lent, run_stage
from poolwright.runtime.native.xla import api
from poolwright.runtime.records import CACHE_LINES, MAX_BUFFERS, LaunchRecord, StageRecord, words
from poolwright.runtime.xla_records import Binding, Frame

_THREAD_COST = 512 << 10  # the least work that pays for waking one more of XLA's threads


class Crew(ctypes.Structure):
    """The helpers of one stage. It is on the heap, since one may come when the call is long over.

    Each takes the `next` lane, if that is below `count`. The last of the `holders` frees it.
    """

    _fields_ = words("holders", "next", "finished", "count", "task", "argument", "frame")


def run_on_host(k: NativeBuilder, frame: Value, binding: Value) -> Value:
    launch = View(LaunchRecord, View(Binding, binding).launch)
    k.return_if(launch.address.equals(0), 0)
    threads = k.call(_thread_count, frame, minimum(launch.threads, k.state.threads))
    size = launch.shared_bytes + threads * launch.lane_bytes
    block = k.api("PyMem_RawMalloc", size + CACHE_LINES)
    with k.when(block.equals(0)):
        k.return_(api.failure(k, frame, "memory", api.RESOURCE_EXHAUSTED))
    shared, flag = (block + CACHE_LINES) & -CACHE_LINES, Words(k.local(WORD))
    buffers = Words(k.local(WORD * MAX_BUFFERS))
    buffers[k.call(api.list_buffers, frame, binding, flag.address, buffers.address)] = shared
    flag[0] = 0

    job = View(Job, (k.local(2 * CACHE_LINES) + CACHE_LINES) & -CACHE_LINES)
    job.buffers, job.deadline = buffers.address, 0
    job.lanes, job.lane_bytes = shared + launch.shared_bytes, launch.lane_bytes
    lent = View(Lent, k.local(ctypes.sizeof(Lent)))
    lent.parallel_for, lent.context = k.address_of(_parallel_for), frame
    with k.loop(0, launch.stage_count) as number:
        stage = View(StageRecord, launch.stages)[number]
        job.stage = stage.address
        lent.threads = minimum(threads, maximum(stage.cost // _THREAD_COST, 1))
        k.call(run_stage, job.address, lent.address)
    k.api("PyMem_RawFree", block)
    return k.call(api.verdict, frame, binding, flag[0])


def _thread_count(k: NativeBuilder, frame: Value, most: Value) -> Value:
    k.return_if(most < 2, 1)
    count = Words(k.local(WORD))
    error, _ = api.ask(k, frame, "thread_count", View(Frame, frame).context, count.address)
    with k.when(error.differs(0)):  # XLA has no threads to lend
        api.ask(k, frame, "drop_error", error)
        k.return_(1)
    return maximum(minimum(most, count[0]), 1)


def _parallel_for(
    k: NativeBuilder, frame: Value, task: Value, argument: Value, count: Value
) -> None:
    """It waits only for helpers that have started, since the others may be queued behind it."""
    crew = View(Crew, k.api("PyMem_RawMalloc", ctypes.sizeof(Crew)))
    with k.when(crew.address.equals(0)):
        k.call(task, argument, 0)
        k.return_(0)
    crew.holders, crew.next, crew.finished, crew.count = 1, 1, 1, count
    crew.task, crew.argument, crew.frame = task, argument, frame
    k.call(_do_lane, crew.address, 0)
    started = minimum(k.atomic_update("xchg", crew.field("next"), count, "monotonic"), count)
    with k.while_(lambda: k.atomic_load(crew.field("finished"), "acquire") < started):
        k.api("sched_yield")
    k.call(_let_go, crew.address)


def _help(k: NativeBuilder, address: Value) -> None:
    crew = View(Crew, address)
    lane = k.atomic_update("add", crew.field("next"), 1, "monotonic")
    with k.when(lane < crew.count):
        k.call(_do_lane, address, lane)
        k.atomic_update("add", crew.field("finished"), 1, "release")
    k.call(_let_go, address)


def _do_lane(k: NativeBuilder, address: Value, lane: Value) -> None:
    """Each thread first calls two more, so that no one spends long on waking the others."""
    crew = View(Crew, address)
    with k.loop(2 * lane + 1, minimum(2 * lane + 3, crew.count)):
        k.atomic_update("add", crew.field("holders"), 1, "monotonic")
        context = View(Frame, crew.frame).context
        error, _ = api.ask(k, crew.frame, "schedule", context, k.address_of(_help), address)
        with k.when(error.differs(0)):
            api.ask(k, crew.frame, "drop_error", error)
            k.call(_let_go, address)
    k.call(crew.task, crew.argument, lane)


def _let_go(k: NativeBuilder, address: Value) -> None:
    with k.when(k.atomic_update("add", View(Crew, address).field("holders"), -1, "acq_rel") < 2):
        k.api("PyMem_RawFree", address)
