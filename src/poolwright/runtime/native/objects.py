"""Reading CPython's objects, by the structures of `runtime.layouts`."""

from poolwright.codegen.values import Value
from poolwright.runtime.layouts import Object
from poolwright.runtime.native.builder import NativeBuilder, View, Words


def type_of(thing: Value) -> Value:
    return View(Object, thing).type


def tuple_items(items: Value) -> Words:
    return Words(items + tuple.__basicsize__)


def new_reference(k: NativeBuilder, thing: Value) -> Value:
    k.api("Py_IncRef", thing)
    return thing
