"""Runs the stages of a program, in pieces, on the calling thread and the pool.

Each thread has a lane: a cursor over its own contiguous range of units, and scratch. It drains
that range first, so that repeated calls find their data in the same core's cache, and then helps
with the others. Routines that are called with the GIL return 0, or -1 with an exception set.
"""

import ctypes

from poolwright.codegen.types import I64
from poolwright.codegen.values import Int, Value, ceil_div, maximum, minimum, select
from poolwright.runtime.native import float_mode
from poolwright.runtime.native.blocks import give_block, take_block
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words, is_true
from poolwright.runtime.records import (
    CACHE_LINES,
    FRAME_BYTES,
    WORKSPACE_ALIGNMENT,
    LaunchRecord,
    StageRecord,
    WorkspaceRecord,
    words,
)

SLICE_NANOSECONDS = 80_000_000  # between looks for Ctrl-C
_KEEP_GIL_COST = 32 << 10  # about a microsecond: too short to be worth handing the GIL over

_PAGE = 4096
GROWN_STACK = FRAME_BYTES + _PAGE

_OUT_OF_TIME, _NEEDS_CAREFUL = 1, 2


class Job(ctypes.Structure):
    """One stage of one call, in one cache line. Only `stop` changes while threads work on it."""

    _fields_ = words(
        "stop", "deadline", "stage", "exact", "buffers", "lanes", "lane_count", "lane_bytes"
    )


class Cursor(ctypes.Structure):
    """The units of a lane that nobody has taken, and whether its own thread is there."""

    _fields_ = words("next", "end", "attended")


def execute(
    k: NativeBuilder, record: Value, buffers: Value, first: Value, last: Value, cap: Value
) -> Value:
    """Runs parts `first` to `last` - 1 of every stage (all if `last` < 0) on `cap` threads at most.

    `buffers` has room for the address of the shared workspace after the operands'. A negative `cap`
    asks for that many of the caller's OpenMP team, if `threads.use_openmp` has found one.
    """
    launch = View(LaunchRecord, record)
    threads = k.variable(1)
    in_team = (cap < 0) & k.state.share_in_team.differs(0)
    with k.when((launch.threads > 1) & (last < 0)):
        threads.set(k.call(_muster, launch.threads, abs(cap), in_team))
        k.return_if(threads.get() < 0, -1)

    size = launch.shared_bytes + threads.get() * launch.lane_bytes
    workspace = View(WorkspaceRecord, launch.workspace)
    borrowed = workspace.busy.equals(0) & (size <= workspace.limit)
    block = k.variable(workspace.block)
    with k.when(~borrowed | (size > workspace.size)):
        fresh_size = select(borrowed, maximum(workspace.reserved, size), size)
        block.set(k.call(take_block, 0, fresh_size + WORKSPACE_ALIGNMENT))
        with k.when(block.get().equals(0)):
            k.api("PyErr_NoMemory")
            k.return_(-1)
        with k.when(borrowed):
            k.call(give_block, 0, workspace.block)
            workspace.block, workspace.size = block.get(), fresh_size
    workspace.busy |= borrowed.to(I64)

    shared = (block.get() + (workspace.alignment - 1)) & -workspace.alignment
    Words(buffers)[launch.input_count + launch.output_count] = shared
    job = View(Job, (k.local(2 * CACHE_LINES) + CACHE_LINES) & -CACHE_LINES)
    job.buffers, job.lanes = buffers, shared + launch.shared_bytes
    job.lane_bytes = launch.lane_bytes
    status = k.variable(0)
    with k.loop(0, launch.stage_count) as number:
        stage = View(StageRecord, launch.stages)[number]
        job.stage, job.lane_count = stage.address, minimum(stage.threads, threads.get())
        end = select(last < 0, stage.units, last * stage.part_units)
        status.set(k.call(_run_stage, job.address, first * stage.part_units, end, in_team))
        k.leave_unless(status.get().equals(0))

    workspace.busy &= ~borrowed.to(I64)
    with k.when(~borrowed):
        k.call(give_block, 0, block.get())
    return status.get()


def _muster(k: NativeBuilder, useful: Value, cap: Value, in_team: Value) -> Value:
    """How many threads this call may use. Starts those that are missing."""
    wanted = select(in_team.differs(0), useful, minimum(useful, k.state.threads))
    for limit in (cap, k.api("PyThread_tss_get", k.state.thread_limit_key)):
        wanted = select(limit > 0, minimum(wanted, limit), wanted)
    k.return_if(in_team.differs(0), wanted)
    with k.when(wanted > k.state.worker_count + 1):
        k.return_if(k.call(_call_python, k.state.start_workers, wanted - 1) < 0, -1)
    return minimum(wanted, k.state.worker_count + 1)


def _call_python(k: NativeBuilder, function: Value, number: Value) -> int:
    argument = k.api("PyLong_FromLongLong", number)
    k.return_if(argument.equals(0), -1)
    result = k.api("PyObject_CallOneArg", function, argument)
    k.api("Py_DecRef", argument)
    k.return_if(result.equals(0), -1)
    k.api("Py_DecRef", result)
    return 0


def _run_stage(k: NativeBuilder, address: Value, first: Value, last: Value, in_team: Value) -> None:
    """Works in slices of time. Between them no other thread is in the job, so Python may do
    anything there: raise, fork, call poolwright again, or end this thread at exit."""
    job = View(Job, address)
    stage = View(StageRecord, job.stage)
    with k.forever():
        deal(k, job, first, last)
        job.exact = stage.exact
        with k.forever():
            _run_slice(k, job, in_team.differs(0) & k.state.share_in_team.differs(0))
            k.return_if(job.stop.equals(0), 0)
            k.return_if(is_true(k.api("PyErr_CheckSignals")), -1)
            k.leave_unless(job.stop.equals(_OUT_OF_TIME))
        k.return_if(k.call(_call_python, stage.owner, 0) < 0, -1)


def deal(k: NativeBuilder, job: View, first: Value, last: Value) -> None:
    """The caller gets a crumb more than the workers, who start about that much later."""
    start = minimum(first + View(StageRecord, job.stage).crumb, last)
    share = ceil_div(last - start, job.lane_count)
    with k.loop(0, job.lane_count) as lane:
        cursor = _cursor(job, lane)
        cursor.next = select(lane > 0, start + lane * share, first)
        cursor.end = minimum(start + (lane + 1) * share, last)
        cursor.attended = False


def _cursor(job: View, lane: Int) -> View:
    return View(Cursor, job.lanes + lane * job.lane_bytes)


def _run_slice(k: NativeBuilder, job: View, in_team: Value) -> None:
    """A caller that finds the pool taken works alone. `pool_busy` is guarded by the GIL."""
    job.stop, job.deadline = 0, 0
    thread, pooled, routine = k.variable(0), k.variable(0), k.variable(k.state.work)
    with k.when(View(StageRecord, job.stage).cost > _KEEP_GIL_COST):
        job.deadline = k.now() + SLICE_NANOSECONDS
        enough = job.lane_count <= k.state.worker_count + 1  # a child of fork has none
        pooled.set((job.lane_count > 1) & enough & k.state.pool_busy.equals(0) & ~in_team)
        unpooled = select(in_team & (job.lane_count > 1), k.state.share_in_team, k.state.work)
        routine.set(select(pooled.get().differs(0), k.state.share, unpooled))
        k.state.pool_busy |= pooled.get()
        thread.set(k.api("PyEval_SaveThread"))
    k.call(routine.get(), job.address, 0)
    with k.when(thread.get().differs(0)):
        k.api("PyEval_RestoreThread", thread.get())
        k.state.pool_busy &= ~pooled.get()


def work(k: NativeBuilder, address: Value, lane: Value) -> None:
    """Does pieces of a job until none is left or the job is stopped.

    The cursors need no ordering: an atomic addition hands each piece to exactly one thread, and
    no piece reads what another writes. Joining and leaving the job order everything else.
    """
    job = View(Job, address)
    stage, own = View(StageRecord, job.stage), _cursor(job, lane)
    k.prefetch(job.buffers)
    k.atomic_store(own.field("attended"), True, "monotonic")
    callers_mode = prepare_thread(k)
    with k.loop(lane, lane + job.lane_count) as turn:
        cursor = _cursor(job, select(turn < job.lane_count, turn, turn - job.lane_count))
        with k.while_(lambda: k.atomic_load(job.field("stop"), "monotonic").equals(0)):
            left = cursor.end - k.atomic_load(cursor.field("next"), "monotonic")
            # A last crumb is left to its own thread, which has the data and is about to get to it.
            attended = k.atomic_load(cursor.field("attended"), "monotonic").differs(False)
            k.leave_unless(left > select(attended & (turn > lane), stage.crumb, 0))
            # Pieces shrink towards the end, so that threads finish together.
            halve = (job.lane_count > 1) & (left > 2 * stage.crumb)
            piece = minimum(select(halve, ceil_div(left, 2), left), stage.piece)
            first = k.atomic_update("add", cursor.field("next"), piece, "monotonic")
            k.leave_unless(first < cursor.end)
            do_piece(k, job, own.address + CACHE_LINES, first, minimum(first + piece, cursor.end))
    with k.when(k.atomic_load(job.field("stop"), "monotonic").differs(0)):
        k.atomic_store(own.field("attended"), False, "monotonic")
    float_mode.change(k, float_mode.read(k), callers_mode)


def prepare_thread(k: NativeBuilder) -> Value:
    """Makes this thread fit to run kernels, and gives the floating-point mode to go back to."""
    if k.target.is_windows:
        _grow_stack(k)
    callers_mode = float_mode.read(k)
    float_mode.change(k, callers_mode, float_mode.standard(k))
    return callers_mode


def _grow_stack(k: NativeBuilder) -> None:
    """Windows adds a page to a stack when the one next to it is touched, and kills a thread that
    skips one. A compiler's own probe would be a call that nothing links."""
    top = k.local(WORD)
    for depth in range(_PAGE, GROWN_STACK + _PAGE, _PAGE):
        k.atomic_load(top - depth, "acquire")


def do_piece(k: NativeBuilder, job: View, scratch: Value, first: Value, last: Value) -> None:
    stage = View(StageRecord, job.stage)
    arguments = (job.buffers, stage.parameters, scratch, first, last)
    k.call(stage.kernel, *arguments)
    with k.when(stage.hazards.differs(0)):
        with k.when((float_mode.read(k) & stage.hazards).differs(0)):
            with k.when(job.exact.equals(0)):
                k.atomic_update("or", job.field("stop"), _NEEDS_CAREFUL, "monotonic")
            with k.when(job.exact.differs(0)):
                k.call(job.exact, *arguments)
            float_mode.change(k, float_mode.read(k), float_mode.standard(k))
    if k.hosted:
        with k.when(job.deadline.differs(0)), k.when(k.now() > job.deadline):
            k.atomic_update("or", job.field("stop"), _OUT_OF_TIME, "monotonic")
