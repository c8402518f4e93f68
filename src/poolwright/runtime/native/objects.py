"""The parts of CPython's and NumPy's objects that native code reads, as their C headers have it."""

from ctypes import Structure, c_char, c_int8, c_int32, c_int64

from poolwright.codegen.values import Value
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words

OWNS_DATA, ALIGNED, WRITEABLE = 0x4, 0x100, 0x400

_HEADER = (("count", c_char * (object.__basicsize__ - WORD)), ("type", c_int64))


class Object(Structure):
    _fields_ = _HEADER


class Sequence(Structure):
    """A tuple or a list. Only a list has `items`; a tuple's follow it in place."""

    _fields_ = (*_HEADER, ("length", c_int64), ("items", c_int64))


class Float(Structure):
    _fields_ = (*_HEADER, ("bits", c_int64))


class Array(Structure):
    _fields_ = (
        *_HEADER,
        ("data", c_int64),
        ("rank", c_int32),
        ("shape", c_int64),
        ("strides", c_int64),
        ("base", c_int64),
        ("dtype", c_int64),
        ("flags", c_int32),
        ("weak_references", c_int64),
        ("buffer_info", c_int64),
        ("handler", c_int64),
    )


class DType(Structure):
    _fields_ = (
        *_HEADER,
        ("scalar_type", c_int64),
        ("kind", c_int8),
        ("number", c_int32),
        ("flags", c_int64),
        ("itemsize", c_int64),
    )


def type_of(thing: Value) -> Value:
    return View(Object, thing).type


def tuple_items(items: Value) -> Words:
    return Words(items + tuple.__basicsize__)


def new_reference(k: NativeBuilder, thing: Value) -> Value:
    k.api("Py_IncRef", thing)
    return thing
