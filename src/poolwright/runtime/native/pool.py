"""The workers, and how a caller shares a job with them. No routine here holds the GIL.

A worker and the one caller that has the pool talk through the worker's `status` alone:

    IDLE -> ASLEEP          the worker, after spinning for a while
    IDLE, ASLEEP -> INVITED the caller, who rings the alarm if it was ASLEEP
    INVITED -> WORKING      the worker
    INVITED -> IDLE         the caller, when the job ran out first: it never waits for a latecomer
    WORKING -> IDLE         the worker

Why this is right under weak ordering, as on Arm:

- Where both sides may move (from IDLE and from INVITED), each uses one atomic read-modify-write,
  so exactly one wins. Nothing needs two locations to be seen in the same order.
- The caller writes the job, its inputs and `job`, then invites with *release*. The worker uses
  `job` only after its *acquiring* move to WORKING, so it sees all of that, even if the invitation
  it takes is a later one than it first noticed.
- The worker writes its results, then returns to IDLE with *release*. The caller goes on only after
  an *acquiring* read of IDLE (or of ASLEEP, which is released later), so it sees every result,
  and the worker no longer touches the job.
- The alarm is a lock used as a semaphore, and is released once for each move out of ASLEEP. A ring
  that comes before the worker waits is kept, so no wake-up is lost.
"""

from poolwright.codegen.types import I32
from poolwright.codegen.values import Value
from poolwright.runtime.native.builder import NativeBuilder, View
from poolwright.runtime.native.scheduler import SLICE_NANOSECONDS, Job
from poolwright.runtime.records import StageRecord, WorkerRecord

_IDLE, _ASLEEP, _INVITED, _WORKING = range(4)

_SPIN_NANOSECONDS = 5_000  # then a waiting thread offers its core to others
_YIELD_NANOSECONDS = 300_000  # and then it sleeps
_NAP_MICROSECONDS = 50
_WAKE_COST = 6 << 20  # a lone job below this is over before a sleeper could help


def share(k: NativeBuilder, address: Value, lane: Value) -> None:
    """As `work`, with a worker invited to each of the other lanes."""
    job = View(Job, address)
    workers = View(WorkerRecord, k.state.field("workers"))
    now = job.deadline - SLICE_NANOSECONDS
    in_burst = now - k.state.last_job_time < _YIELD_NANOSECONDS
    k.state.last_job_time = now
    wake = in_burst | (View(StageRecord, job.stage).cost >= _WAKE_COST)
    with k.loop(1, job.lane_count) as number:
        worker = workers[number]
        status = worker.field("status")
        with k.when(wake | k.atomic_load(status, "monotonic").differs(_ASLEEP)):
            k.atomic_store(worker.field("job"), address, "monotonic")
            with k.when(k.atomic_update("xchg", status, _INVITED, "acq_rel").equals(_ASLEEP)):
                k.api("PyThread_release_lock", worker.alarm)

    k.call(k.state.work, address, lane)

    with k.loop(1, job.lane_count) as number:
        status = workers[number].field("status")
        with k.when(k.atomic_load(status, "monotonic").equals(_INVITED)):
            k.atomic_replace(status, _INVITED, _IDLE)
        with k.while_(lambda: k.call(_await_change, status, _WORKING).equals(_WORKING)):
            if not k.target.is_windows:  # whose shortest nap is 15 ms
                k.api("PyThread_acquire_lock_timed", k.state.held_lock, _NAP_MICROSECONDS, 0)


def serve(k: NativeBuilder, address: Value) -> None:
    """The life of a worker."""
    worker = View(WorkerRecord, address)
    status = worker.field("status")
    with k.forever():
        with k.when(k.call(_await_change, status, _IDLE).equals(_IDLE)):
            with k.when(k.atomic_replace(status, _IDLE, _ASLEEP)):
                k.api("PyThread_acquire_lock", worker.alarm, 1)
        k.prefetch(k.atomic_load(worker.field("job"), "monotonic"))
        with k.when(k.atomic_replace(status, _INVITED, _WORKING)):
            k.call(k.state.work, worker.job, worker.number)
            k.atomic_store(status, _IDLE, "release")


def _await_change(k: NativeBuilder, status: Value, old: Value) -> None:
    """Returns the status once it is not `old`, or `old` when it is time to sleep."""
    start = k.now()
    with k.forever():
        seen = k.atomic_load(status, "acquire")
        k.return_if(seen.differs(old), seen)
        waited = k.now() - start
        k.return_if(waited > _YIELD_NANOSECONDS, old)
        with k.when(waited > _SPIN_NANOSECONDS):
            k.api("sched_yield")
        if k.target.is_x86:
            k.instruction("llvm.x86.sse2.pause")
        else:
            k.instruction("llvm.aarch64.hint", k.constant(1, I32))  # yield
