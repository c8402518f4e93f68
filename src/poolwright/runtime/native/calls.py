"""Finds the program for a call of a public function, without running any Python.

The key of a call is bytes that spell the array's type, shape and strides, then the type and value
of each option. So 3 is not 3.0, 1 is not True, and NaN is NaN.
"""

from poolwright.codegen.values import Value, select
from poolwright.runtime.native.arrays import UNUSUAL, run_on_arrays
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words
from poolwright.runtime.native.entries import record_of
from poolwright.runtime.native.objects import (
    Array,
    DType,
    Float,
    Sequence,
    new_reference,
    tuple_items,
    type_of,
)
from poolwright.runtime.records import LaunchRecord, OperandRecord

# NumPy's 64 axes take half of it. It also bounds the recursion into a list that holds itself.
_KEY_BYTES = 2048


def call(k: NativeBuilder, table: Value, arguments: Value, count: Value) -> Value:
    """`call(x, out, *options)`: the result, or None. The table maps keys to holders."""
    x, out = View(Array, Words(arguments)[0]), Words(arguments)[1]
    with k.when(x.type.equals(k.state.array_type)):
        key = k.call(_key, x.dtype, x.rank, x.shape, x.strides, arguments + 2 * WORD, count - 2)
        k.return_if(key.equals(0), 0)
        holder = k.api("PyDict_GetItem", table, key)
        k.api("Py_DecRef", key)
        with k.when(holder.differs(0)):
            k.api("Py_IncRef", holder)  # another thread may evict it while it runs
            result = k.call(run_on_arrays, record_of(k, holder), x.address, out)
            k.api("Py_DecRef", holder)
            k.return_if(result.differs(UNUSUAL), result)
    return new_reference(k, k.state.none)


def key_of(k: NativeBuilder, holder: Value, arguments: Value, count: Value) -> Value:
    """`key_of(address of a launch, *options)`: the key, or None."""
    launch = View(LaunchRecord, k.api("PyLong_AsVoidPtr", Words(arguments)[0]))
    x = View(OperandRecord, launch.operands)
    return k.call(_key, x.dtype, x.rank, x.shape, x.strides, arguments + WORD, count - 1)


def _key(
    k: NativeBuilder,
    dtype: Value,
    rank: Value,
    shape: Value,
    strides: Value,
    options: Value,
    count: Value,
) -> Value:
    key = Words(k.local(_KEY_BYTES))
    key[0] = rank | View(DType, dtype).kind << 8 | View(DType, dtype).itemsize << 16
    with k.loop(0, rank) as axis:
        length = key[2 * axis + 1] = Words(shape)[axis]
        key[2 * axis + 2] = select(length > 1, Words(strides)[axis], 0)
    start = key.address + (2 * rank + 1) * WORD
    end = k.call(_spell_all, options, count, start, key.address + _KEY_BYTES)
    with k.when(end.equals(0)):
        k.api("PyErr_Clear")
        k.return_(new_reference(k, k.state.none))
    return k.api("PyBytes_FromStringAndSize", key.address, end - key.address)


def _spell_all(k: NativeBuilder, things: Value, count: Value, start: Value, limit: Value) -> Value:
    cursor = k.variable(start)
    with k.loop(0, count) as number:
        cursor.set(k.call(_spell, Words(things)[number], cursor.get(), limit))
        k.leave_unless(cursor.get().differs(0))
    return cursor.get()


def _spell(k: NativeBuilder, thing: Value, cursor: Value, limit: Value) -> Value:
    """Writes one option at `cursor`. Returns where it ends, or 0 if it cannot be spelled."""
    state, kind, words, rest = k.state, type_of(thing), Words(cursor), cursor + 2 * WORD
    k.return_if(rest > limit, 0)
    with k.when(thing.equals(state.none) | kind.equals(state.bool_type)):
        words[0] = thing
        k.return_(cursor + WORD)
    words[0] = kind
    with k.when(kind.equals(state.int_type)):
        words[1] = k.api("PyLong_AsLongLong", thing)
        with k.when(words[1].equals(-1)):
            k.return_if(k.api("PyErr_Occurred").differs(0), 0)
        k.return_(rest)
    with k.when(kind.equals(state.float_type)):
        words[1] = View(Float, thing).bits
        k.return_(rest)
    with k.when(kind.equals(state.type_type)):
        words[1] = thing
        k.return_(rest)
    with k.when(kind.equals(state.str_type)):
        text = k.api("PyUnicode_AsUTF8AndSize", thing, cursor + WORD)
        k.return_if(text.equals(0) | (rest + words[1] > limit), 0)
        k.api("memmove", rest, text, words[1])
        k.return_(rest + words[1])
    is_tuple = kind.equals(state.tuple_type)
    with k.when(is_tuple | kind.equals(state.list_type)):
        items = k.variable(tuple_items(thing).address)
        with k.when(~is_tuple):
            items.set(View(Sequence, thing).items)
        words[1] = View(Sequence, thing).length
        k.return_(k.call(_spell_all, items.get(), words[1], rest, limit))
    flatten = k.api("PyDict_GetItem", state.flatteners, kind)
    k.return_if(flatten.equals(0), 0)
    plain = k.api("PyObject_CallOneArg", flatten, thing)
    k.return_if(plain.equals(0), 0)
    end = k.call(_spell, plain, cursor + WORD, limit)
    k.api("Py_DecRef", plain)
    return end
