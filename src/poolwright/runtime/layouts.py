"""The parts of CPython's and NumPy's objects that native code reads, and a check that they hold.

They are as the C headers have them. Where they do not hold, native code is given only addresses,
and Python does the rest of each call.
"""

import functools
import struct
from ctypes import Structure, c_char, c_int8, c_int32, c_int64, sizeof
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from poolwright.runtime.records import python_api

OWNS_DATA, ALIGNED, WRITEABLE = 0x4, 0x100, 0x400

_WORD = sizeof(c_int64)
_HEADER = (("count", c_char * (object.__basicsize__ - _WORD)), ("type", c_int64))


class Object(Structure):
    _fields_ = _HEADER


class Tuple(Structure):
    """Its items follow, from `tuple.__basicsize__` on."""

    _fields_ = (*_HEADER, ("length", c_int64))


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


def numpy_function(place: int) -> int:
    """An entry of NumPy's table of C functions."""
    table = python_api("PyCapsule_GetPointer", id(_multiarray_umath._ARRAY_API), 0)
    return c_int64.from_address(table + _WORD * place).value


@functools.cache
def layouts_hold() -> bool:
    """Compares what the structures read in real objects with what Python says of them."""
    items, (bits,) = (None, True, ...), struct.unpack("q", struct.pack("d", 0.1))
    dtype, owner = np.dtype("uint16"), np.empty((3, 5), "uint16")
    view, frozen = owner[1:, ::2], np.frombuffer(bytes(9), dtype, offset=1)
    return (
        np.__version__.startswith("2.")  # the places in its table hold within a major version
        and _has(items, Tuple, length=len(items))
        and _words(id(items) + tuple.__basicsize__, len(items)) == tuple(map(id, items))
        and _has(0.1, Float, bits=bits)
        and _has(dtype, DType, kind=ord(dtype.kind), number=dtype.num, itemsize=dtype.itemsize)
        and all(map(_array_holds, (owner, view, frozen)))
    )


def _array_holds(array: Any) -> bool:
    base, data = 0 if array.base is None else id(array.base), array.ctypes.data
    if not _has(array, Array, data=data, rank=array.ndim, base=base, dtype=id(array.dtype)):
        return False
    read, flags = Array.from_address(id(array)), array.flags
    bits = OWNS_DATA * flags.owndata | ALIGNED * flags.aligned | WRITEABLE * flags.writeable
    return bool(
        read.flags & (OWNS_DATA | ALIGNED | WRITEABLE) == bits
        and bool(read.handler) == flags.owndata
        and read.strides == read.shape + _WORD * array.ndim  # only then are they followed
        and _words(read.shape, 2 * array.ndim) == array.shape + array.strides
    )


def _has(thing: object, layout: type[Structure], **fields: int) -> bool:
    if sizeof(layout) > type(thing).__basicsize__:
        return False
    read = layout.from_address(id(thing))
    fields["type"] = id(type(thing))
    return all(getattr(read, name) == value for name, value in fields.items())


def _words(address: int, count: int) -> tuple[int, ...]:
    return tuple((c_int64 * count).from_address(address))
