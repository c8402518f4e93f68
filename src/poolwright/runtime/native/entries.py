"""The routines that Python calls, all as `METH_FASTCALL` functions.

The `self` of each is a tuple: the address of its record, then whatever must stay alive.
"""

from poolwright.codegen.values import Value, select
from poolwright.runtime.layouts import Array, Tuple
from poolwright.runtime.native.arrays import UNUSUAL, new_array, run_on_arrays
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words, is_true
from poolwright.runtime.native.objects import new_reference, tuple_items, type_of
from poolwright.runtime.native.scheduler import execute
from poolwright.runtime.records import MAX_BUFFERS, LaunchRecord


def record_of(k: NativeBuilder, holder: Value) -> Value:
    return k.api("PyLong_AsVoidPtr", tuple_items(holder)[0])


def allocate(k: NativeBuilder, holder: Value, arguments: Value, count: Value) -> Value:
    """`allocate(address of an operand)`"""
    return k.call(new_array, k.api("PyLong_AsVoidPtr", Words(arguments)[0]))


def launch(k: NativeBuilder, holder: Value, arguments: Value, count: Value) -> Value:
    """`launch(first, last, threads, *buffers)`, where a buffer is an address or an array."""
    record = View(LaunchRecord, record_of(k, holder))
    with k.when(count.differs(3 + record.input_count + record.output_count)):
        k.api("PyErr_SetNone", k.state.type_error)
        k.return_(0)
    words = Words(k.local(WORD * (3 + MAX_BUFFERS)))
    with k.loop(0, count) as number:
        words[number] = k.call(_as_word, Words(arguments)[number])
    k.return_if(k.api("PyErr_Occurred").differs(0), 0)
    buffers = words.address + 3 * WORD
    k.return_if(k.call(execute, record.address, buffers, words[0], words[1], words[2]) < 0, 0)
    return new_reference(k, k.state.none)


def _as_word(k: NativeBuilder, thing: Value) -> Value:
    with k.when(type_of(thing).differs(k.state.int_type)):
        with k.when(is_true(k.api("PyType_IsSubtype", type_of(thing), k.state.array_type))):
            k.return_(View(Array, thing).data)
    return k.api("PyLong_AsLongLong", thing)


def run(k: NativeBuilder, holder: Value, arguments: Value, count: Value, names: Value) -> Value:
    """`run(x, out=None)`. Any other call goes to the fallback, the holder's second item."""
    given = k.variable(count)
    with k.when(names.differs(0)):
        only_out = View(Tuple, names).length.equals(1) & count.equals(1)
        given.set(0)
        with k.when(only_out):
            given.set(select(tuple_items(names)[0].equals(k.state.out_name), 2, 0))
    with k.when(given.get().equals(1) | given.get().equals(2)):
        out = select(given.get().equals(1), k.state.none, Words(arguments)[given.get() - 1])
        result = k.call(run_on_arrays, record_of(k, holder), Words(arguments)[0], out)
        k.return_if(result.differs(UNUSUAL), result)
    return k.api("PyObject_Vectorcall", tuple_items(holder)[1], arguments, count, names)
