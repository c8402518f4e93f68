"""Queueing a program's kernels on a CUDA stream."""

from poolwright.codegen.types import I32, I64
from poolwright.codegen.values import Value
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words, is_true
from poolwright.runtime.records import MAX_BUFFERS, GridRecord, QueueRecord

_MOST_ARGUMENTS = 1024  # CUDA passes a kernel at most 4 KB


def queue(k: NativeBuilder, holder: Value, arguments: Value, count: Value) -> Value:
    """`queue(stream, *addresses)` gives the driver's status. `holder` is the record's address.

    The GIL is let go, since a launch waits while the stream is full.
    """
    record = View(QueueRecord, k.api("PyLong_AsVoidPtr", holder))
    with k.when((count < 1) | (count > MAX_BUFFERS)):
        k.api("PyErr_SetNone", k.state.type_error)
        k.return_(0)
    words = Words(k.local(WORD * (1 + MAX_BUFFERS)))
    with k.loop(0, count) as number:
        words[number] = k.api("PyLong_AsVoidPtr", Words(arguments)[number])
    k.return_if(k.api("PyErr_Occurred").differs(0), 0)
    thread = k.api("PyEval_SaveThread")
    current, status = Words(k.local(WORD)), k.variable(k.value(0, I64))
    # A new thread has no context, and the caller's may be another GPU's.
    is_foreign = is_true(k.call(record.cuCtxGetCurrent, current.address))
    is_foreign |= current[0].differs(record.context)
    with k.when(is_foreign):
        status.set(k.call(record.cuCtxPushCurrent, record.context))
    with k.when(~is_true(status.get())):
        status.set(k.call(launch_grids, record.address, words[0], words.address + WORD))
        with k.when(is_foreign):
            k.call(record.cuCtxPopCurrent, current.address)
    k.api("PyEval_RestoreThread", thread)
    return k.api("PyLong_FromLongLong", status.get().to(I32).to(I64))


def launch_grids(k: NativeBuilder, address: Value, stream: Value, buffers: Value) -> Value:
    """In the current context. It stops at the first that fails, and gives that one's status."""
    record = View(QueueRecord, address)
    arguments = Words(k.local(WORD * (_MOST_ARGUMENTS + MAX_BUFFERS)))
    with k.loop(0, record.grid_count) as number:
        grid = View(GridRecord, record.grids)[number]
        with k.loop(0, grid.number_count) as place:
            arguments[place] = grid.numbers + WORD * place
        with k.loop(0, MAX_BUFFERS) as place:
            arguments[grid.number_count + place] = buffers + WORD * place
        shape = grid.groups, 1, 1, grid.threads, 1, 1, 0
        status = k.call(record.cuLaunchKernel, grid.function, *shape, stream, arguments.address, 0)
        k.return_if(is_true(status), status)
    return k.value(0, I64)
