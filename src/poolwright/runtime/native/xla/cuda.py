"""Queueing a binding's kernels on XLA's stream."""

from poolwright.codegen.values import Value
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words, is_true
from poolwright.runtime.native.cuda import launch_grids
from poolwright.runtime.native.xla import api
from poolwright.runtime.records import MAX_BUFFERS, QueueRecord
from poolwright.runtime.xla_records import Binding, Frame

_FLAG_ROOM = 256  # which leaves the workspace after it aligned
_ALIGNMENT = 16  # XLA refuses to be asked for more


def run_on_gpu(k: NativeBuilder, frame: Value, address: Value) -> Value:
    """XLA's allocator follows its stream, so the workspace is given back while kernels wait."""
    binding = View(Binding, address)
    with k.when(_only_launches(binding)):
        k.return_(k.call(_launch, frame, address, 0))
    size = _FLAG_ROOM + binding.workspace_bytes
    block = api.require(k, frame, "allocate", size, _ALIGNMENT, 0)
    error = k.call(_launch, frame, address, block)
    ignored, _ = api.ask(k, frame, "free", View(Frame, frame).context, size, block)
    with k.when(ignored.differs(0)):
        api.ask(k, frame, "drop_error", ignored)
    return error


def run_recordable(k: NativeBuilder, frame: Value, address: Value) -> Value:
    """A graph outlives the call, and may outlive the binding and its constants."""
    binding = View(Binding, address)
    with k.when(~_only_launches(binding) | binding.constant_count.differs(0)):
        k.return_(api.failure(k, frame, "graph", api.INTERNAL))
    return k.call(_launch, frame, address, 0)


def _only_launches(binding: View) -> Value:
    return binding.workspace_bytes.equals(0) & binding.refusals.equals(0)


def _launch(k: NativeBuilder, frame: Value, address: Value, block: Value) -> Value:
    """`block` has the flag, and then the workspace. A call with a flag waits to read it."""
    binding, stream = View(Binding, address), api.require(k, frame, "stream", 0)
    k.return_if(binding.queue.equals(0), 0)
    driver, flag = View(QueueRecord, binding.queue), Words(k.local(WORD))
    buffers, flag[0] = Words(k.local(WORD * MAX_BUFFERS)), 0
    count = k.call(api.list_buffers, frame, address, block, buffers.address)
    buffers[count] = block + _FLAG_ROOM
    status = k.variable(k.call(driver.cuCtxPushCurrent, driver.context))
    with k.when(~is_true(status.get())):
        status.set(k.call(launch_grids, binding.queue, stream, buffers.address))
        with k.when(~is_true(status.get()) & binding.refusals.differs(0)):
            copied = k.call(driver.cuMemcpyDtoHAsync, flag.address, block, 4, stream)
            status.set(copied | k.call(driver.cuStreamSynchronize, stream))
        k.call(driver.cuCtxPopCurrent, k.local(WORD))
    with k.when(is_true(status.get())):
        k.return_(api.failure(k, frame, "cuda", api.INTERNAL))
    return k.call(api.verdict, frame, address, flag[0])
