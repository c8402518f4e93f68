"""The call cache's keys and look-ups, which run no Python for the usual arguments.

A key is bytes that spell the type and value of each part of a call. So 3 is not 3.0, 1 is not
True, and NaN is NaN. A NumPy array that comes first is spelled by its type, shape and strides.
"""

from poolwright.codegen.values import Int, Value, select
from poolwright.runtime.layouts import Array, DType, Float, Tuple
from poolwright.runtime.native.arrays import UNUSUAL, run_on_arrays
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words, is_true
from poolwright.runtime.native.entries import record_of
from poolwright.runtime.native.objects import new_reference, tuple_items, type_of

# NumPy's 64 axes take a third of it. It also bounds the recursion into a list that holds itself.
_KEY_BYTES = 3072


def call(k: NativeBuilder, table: Value, arguments: Value, count: Value) -> Value:
    """`call(x, out, *options)`: the result, or None."""
    x, out = Words(arguments)[0], Words(arguments)[1]
    with k.when(type_of(x).equals(k.state.array_type)):
        entry = _entry(k, table, x, arguments + 2 * WORD, count - 2)
        with k.when(entry.differs(0)):
            k.api("Py_IncRef", entry)  # another thread may evict it while it runs
            result = k.call(run_on_arrays, record_of(k, entry), x, out)
            k.api("Py_DecRef", entry)
            k.return_if(result.differs(UNUSUAL), result)
    return new_reference(k, k.state.none)


def find(k: NativeBuilder, table: Value, arguments: Value, count: Value) -> Value:
    """`find(subject, *options)`: the second item of the entry, or None."""
    entry = _entry(k, table, Words(arguments)[0], arguments + WORD, count - 1)
    with k.when(entry.differs(0)):
        k.return_(new_reference(k, tuple_items(entry)[1]))
    return new_reference(k, k.state.none)


def key_of(k: NativeBuilder, holder: Value, arguments: Value, count: Value) -> Value:
    """`key_of(subject, *options)`: the key, or None."""
    return k.call(_key, Words(arguments)[0], arguments + WORD, count - 1)


def _entry(k: NativeBuilder, table: Value, subject: Value, options: Value, count: Int) -> Value:
    """A borrowed reference, or 0. On an exception it returns from the routine that it is in."""
    key = k.call(_key, subject, options, count)
    k.return_if(key.equals(0), 0)
    entry = k.api("PyDict_GetItem", table, key)
    k.api("Py_DecRef", key)
    return entry


def _key(k: NativeBuilder, subject: Value, options: Value, count: Value) -> Value:
    key = Words(k.local(_KEY_BYTES))
    limit, end = key.address + _KEY_BYTES, k.variable(key.address)
    is_array = type_of(subject).equals(k.state.array_type)
    with k.when(is_array):
        x = View(Array, subject)
        key[0] = x.rank | View(DType, x.dtype).kind << 8 | View(DType, x.dtype).itemsize << 16
        with k.loop(0, x.rank) as axis:
            length = key[2 * axis + 1] = Words(x.shape)[axis]
            key[2 * axis + 2] = select(length > 1, Words(x.strides)[axis], 0)
        end.set(key.address + (2 * x.rank + 1) * WORD)
    with k.when(~is_array):
        key[0] = -1  # as no array begins
        end.set(k.call(_spell, subject, key.address + WORD, limit))
    with k.when(end.get().differs(0)):
        end.set(k.call(_spell_all, options, count, end.get(), limit))
    with k.when(end.get().equals(0)):
        with k.when(k.api("PyErr_Occurred").differs(0)):  # Ctrl-C is passed on
            k.return_if(~is_true(k.api("PyErr_ExceptionMatches", k.state.exception)), 0)
            k.api("PyErr_Clear")
        k.return_(new_reference(k, k.state.none))
    return k.api("PyBytes_FromStringAndSize", key.address, end.get() - key.address)


def _spell_all(k: NativeBuilder, things: Value, count: Value, start: Value, limit: Value) -> Value:
    cursor = k.variable(start)
    with k.loop(0, count) as number:
        cursor.set(k.call(_spell, Words(things)[number], cursor.get(), limit))
        k.leave_unless(cursor.get().differs(0))
    return cursor.get()


def _spell_dict(k: NativeBuilder, thing: Value, start: Value, limit: Value) -> Value:
    place, item, cursor = Words(k.local(WORD)), Words(k.local(2 * WORD)), k.variable(start + WORD)
    place[0] = Words(start)[0] = 0
    following = (thing, place.address, item.address, item.address + WORD)
    with k.while_(lambda: is_true(k.api("PyDict_Next", *following))):
        Words(start)[0] += 1
        cursor.set(k.call(_spell_all, item.address, 2, cursor.get(), limit))
        k.leave_unless(cursor.get().differs(0))
    return cursor.get()


def _spell(k: NativeBuilder, thing: Value, cursor: Value, limit: Value) -> Value:
    """Writes one value at `cursor`. Returns where it ends, or 0 if it cannot be spelled."""
    state, kind, words, rest = k.state, type_of(thing), Words(cursor), cursor + 2 * WORD
    k.return_if(rest > limit, 0)
    with k.when(thing.equals(state.none) | kind.equals(state.bool_type)):
        words[0] = thing
        k.return_(cursor + WORD)
    words[0] = kind
    with k.when(kind.equals(state.int_type)):
        overflow = Words(k.local(WORD))
        words[1] = k.api("PyLong_AsLongLongAndOverflow", thing, overflow.address)
        k.return_if(~is_true(overflow[0]), rest)
        words[0] = 0  # it is flattened, and so must not read as a short one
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
    with k.when(kind.equals(state.dict_type)):
        k.return_(k.call(_spell_dict, thing, cursor + WORD, limit))
    flattener = k.variable(state.tuple_type)
    with k.when(kind.differs(state.tuple_type)):
        flattener.set(k.api("PyDict_GetItem", state.flatteners, kind))
    known = flattener.get()
    # The two usual flatteners need not be called.
    with k.when(known.equals(state.id_function)):
        words[1] = thing
        k.return_(rest)
    with k.when(known.equals(state.tuple_type) & kind.differs(state.list_type)):
        words[1] = View(Tuple, thing).length
        k.return_(k.call(_spell_all, tuple_items(thing).address, words[1], rest, limit))
    plain = k.api("PyObject_CallOneArg", select(known.equals(0), state.flatten, known), thing)
    k.return_if(plain.equals(0), 0)
    end = k.call(_spell, plain, cursor + WORD, limit)
    k.api("Py_DecRef", plain)
    return end
