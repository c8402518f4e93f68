"""Finding what to run for a call.

A compiled program holds no address, only a text that says what to compute. So it stays right in
another process, after its binding was dropped, and when XLA has cut its buffers into shards.

A thread pins a slot before it reads the content, and Python replaces the content only of a slot
that nobody has pinned. Both go through the one word `pins`, which orders everything else.
"""

from poolwright.codegen.values import Value
from poolwright.runtime.native.builder import NativeBuilder, View, Words
from poolwright.runtime.xla_records import WAYS, Binding, Slot, Table

_CLOSED = -(2**40)
_MULTIPLIER = 0x2545F4914F6CDD1D


def hash_of(k: NativeBuilder, key: Value, length: Value) -> Value:
    total = k.variable(length)
    with k.loop(0, length) as place:
        mixed = (total.get() ^ Words(key)[place]) * _MULTIPLIER
        total.set(mixed ^ (mixed >> 29))
    return total.get()


def pinned(k: NativeBuilder, key: Value, length: Value) -> int:
    """The slot that has this key, which the caller must unpin, or 0."""
    table, hash = View(Table, k.state.xla_table), k.call(hash_of, key, length)
    with k.loop(0, WAYS) as way:
        slot = View(Slot, table.slots)[(hash + way) & table.mask]
        with k.when(k.atomic_load(slot.field("hash"), "monotonic").equals(hash)):
            with k.when(pin(k, slot)), k.when(slot.content.differs(0)):
                k.return_if(k.call(_has_key, slot.content, key, length).differs(0), slot.address)
            unpin(k, slot)
    return 0


def _has_key(k: NativeBuilder, address: Value, key: Value, length: Value) -> int:
    binding = View(Binding, address)
    k.return_if(binding.key_length.differs(length), 0)
    with k.loop(0, length) as place:
        k.return_if(Words(binding.key)[place].differs(Words(key)[place]), 0)
    return 1


def pin(k: NativeBuilder, slot: View) -> Value:
    """Whether the content may be read. Either way the slot must be unpinned."""
    return k.atomic_update("add", slot.field("pins"), 1, "acquire") >= 0


def unpin(k: NativeBuilder, slot: View) -> None:
    k.atomic_update("add", slot.field("pins"), -1, "release")


def replace(k: NativeBuilder, address: Value, hash: Value, content: Value) -> int:
    """Returns whether it could. If so, no thread uses the old content any more."""
    slot = View(Slot, address)
    k.return_if(~k.atomic_replace(slot.field("pins"), 0, _CLOSED), 0)
    slot.content = content
    k.atomic_store(slot.field("hash"), hash, "monotonic")
    k.atomic_update("add", slot.field("pins"), -_CLOSED, "release")
    return 1
