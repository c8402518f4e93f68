"""The entries: each takes XLA's call frame, and returns 0 or an error."""

from poolwright.codegen.types import I32, I64
from poolwright.codegen.values import Int, Value
from poolwright.core.limits import MAX_RANK
from poolwright.runtime.native.builder import WORD, NativeBuilder, Routine, View, Words, cells
from poolwright.runtime.native.xla import api, cuda, host, table
from poolwright.runtime.xla_records import (
    DIGEST_WORDS,
    HOST,
    KEY_WORDS,
    MESSAGE_BYTES,
    MOST_BUFFERS,
    Api,
    Extension,
    Frame,
    Metadata,
    Slot,
    Table,
    Text,
)

_ASKS_FOR_METADATA = 1
_EXECUTE = 3
_STRING = 4
_FITS_GRAPHS = 1
_GPU_ALIGNMENT = 16


def on_host(k: NativeBuilder, frame: Value) -> Value:
    _introduce(k, frame, 0)
    return k.call(_handle, frame, HOST, k.address_of(host.run_on_host))


def on_cuda(k: NativeBuilder, frame: Value) -> Value:
    return _on_gpu(k, frame, 0, cuda.run_on_gpu)


def on_cuda_in_graphs(k: NativeBuilder, frame: Value) -> Value:
    """For a program that only launches kernels, so that XLA may record it in a CUDA graph."""
    return _on_gpu(k, frame, _FITS_GRAPHS, cuda.run_recordable)


def _on_gpu(k: NativeBuilder, frame: Value, traits: int, run: Routine) -> Value:
    _introduce(k, frame, traits)
    device = api.require(k, frame, "device_number", 0).to(I32).to(I64)
    return k.call(_handle, frame, device, k.address_of(run))


def _introduce(k: NativeBuilder, frame: Value, traits: int) -> None:
    """Answers the call with which XLA asks what a handler is."""
    call = View(Frame, frame)
    extension = View(Extension, call.extension)
    with k.when(call.extension.differs(0)), k.when(extension.kind.equals(_ASKS_FOR_METADATA)):
        metadata = View(Metadata, extension.content)
        metadata.major, metadata.minor, metadata.traits = 0, View(Api, call.api).minor, traits
        k.return_(0)


def _handle(k: NativeBuilder, frame: Value, device: Value, run: Value) -> None:
    """Before a GPU's program starts, XLA calls once more, and the kernels are loaded then."""
    key = k.local(WORD * KEY_WORDS)
    length = k.call(_write_key, frame, device, key)
    with k.when(length.equals(0)):
        k.return_(api.failure(k, frame, "malformed", api.INVALID_ARGUMENT))
    with k.forever():
        slot, error = View(Slot, k.call(table.pinned, key, length)), k.variable(0)
        with k.when(slot.address.differs(0)):
            with k.when(View(Frame, frame).stage.equals(_EXECUTE)):
                error.set(k.call(run, frame, slot.content))
            table.unpin(k, slot)
            k.return_(error.get())
        error.set(k.call(_bind, frame, key, length))
        k.return_if(error.get().differs(0), error.get())


def _text_of(frame: Value) -> View:
    return View(Text, Words(View(Frame, frame).attributes)[0])


def _write_key(k: NativeBuilder, frame: Value, device: Value, address: Value) -> Value:
    """Returns its length, or 0 for a call that is not of our making."""
    call, key, length, low_bits = View(Frame, frame), Words(address), k.variable(2), k.variable(0)
    k.return_if(call.input_count + call.result_count > MOST_BUFFERS, 0)
    k.return_if(call.attribute_count.differs(1), 0)
    k.return_if(cells(call.attribute_kinds, I32).load().differs(_STRING), 0)
    k.return_if(_text_of(frame).length < WORD * DIGEST_WORDS, 0)

    def add(word: Int) -> None:
        key[length.get()] = word
        length.set(length.get() + 1)

    def describe(buffer: View) -> None:
        k.return_if(buffer.rank > MAX_RANK, 0)
        low_bits.set(low_bits.get() | buffer.data)
        add(buffer.type)
        add(buffer.rank)
        with k.loop(0, buffer.rank) as axis:
            add(Words(buffer.shape)[axis])

    for place in range(DIGEST_WORDS):
        add(Words(_text_of(frame).start)[place])
    for kind in ("input", "result"):
        api.for_buffers(k, frame, kind, describe)
    key[0], key[1] = device, device.equals(HOST) | (low_bits.get() & _GPU_ALIGNMENT - 1).equals(0)
    return length.get()


def _bind(k: NativeBuilder, frame: Value, key: Value, length: Value) -> Value:
    """Has Python add a binding. That writes a message if it cannot."""
    gate, text = View(Slot, View(Table, k.state.xla_table).gate), _text_of(frame)
    message, error = k.local(MESSAGE_BYTES), k.variable(0)
    with k.when(table.pin(k, gate)):
        with k.when(gate.content.equals(0)):
            error.set(api.failure(k, frame, "exiting", api.INTERNAL))
        with k.when(gate.content.differs(0)):
            Words(message)[0] = 0
            inputs = View(Frame, frame).input_count
            k.call(gate.content, key, length, inputs, text.start, text.length, message)
            with k.when(Words(message)[0].differs(0)):
                error.set(api.failure(k, frame, message, api.INVALID_ARGUMENT))
    table.unpin(k, gate)
    return error.get()
