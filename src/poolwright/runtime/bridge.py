"""Loads the native runtime, hands it CPython's and NumPy's functions, and wraps its entries."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from poolwright.codegen.program import Code
from poolwright.codegen.target import Target
from poolwright.core.errors import DeviceError
from poolwright.runtime import loader
from poolwright.runtime.layouts import layouts_hold, numpy_function
from poolwright.runtime.lock import LOCK
from poolwright.runtime.records import NUMPY_FUNCTIONS, PYTHON_FUNCTIONS, STATE, python_api
from poolwright.runtime.targets import host_target

_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x2

T = TypeVar("T")


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("routine", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _MemoryHandler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`. It is never the current one, so nobody asks it for zeros."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def immortal(thing: T) -> T:
    """Keeps an object for native code, even through the interpreter's clean-up."""
    python_api("Py_IncRef", id(thing))
    return thing


def library_text(name: str, target: Target) -> str:
    from poolwright.runtime.native.builder import module_text
    from poolwright.runtime.native.libraries import LIBRARIES

    return module_text(target, LIBRARIES[name])


def routine_address(routine: str, library: str = "core") -> int:
    with LOCK:
        return _library(library)(routine)


def builtin(routine: str, holder: object = None, library: str = "core") -> Callable[..., Any]:
    """A native entry as a Python function, whose first C argument is `holder`.

    The core's entries read Python's objects, and so are only for where `layouts_hold`.
    """
    return _new_builtin(_definition(routine, library), holder, None)  # type: ignore[no-any-return]


@functools.cache
def _definition(routine: str, library: str) -> _MethodDefinition:
    routine_address("work")  # the core library binds the functions that entries call
    flags = _METH_FASTCALL | (_METH_KEYWORDS if routine == "run" else 0)
    return immortal(_MethodDefinition(routine.encode(), routine_address(routine, library), flags))


@functools.cache
def _library(name: str) -> Callable[[str], int]:
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        raise DeviceError("poolwright needs the GIL; start Python with PYTHON_GIL=1")
    host = host_target()
    # It gains nothing from vectors, and so one copy serves every CPU and POOLWRIGHT_ISA.
    target = Target("sse2", host.triple) if host.is_x86 else Target("neon", host.triple)
    key = f"runtime {name} {object.__basicsize__}"
    code = Code(key, lambda: library_text(name, target), plain=True)
    library = immortal(loader.load(code, target))
    ctypes.c_int64.from_address(library.address("state")).value = ctypes.addressof(STATE)
    if name == "core":
        _bind_functions()
        _bind_objects(library.address)
    return library.address


def _bind_functions() -> None:
    functions = {name: ctypes.pythonapi[name] for name in PYTHON_FUNCTIONS}
    if sys.platform == "win32":
        functions["sched_yield"] = ctypes.WinDLL("kernel32")["SwitchToThread"]
    else:
        functions |= {name: ctypes.CDLL(None)[name] for name in ("sched_yield", "madvise")}
    for name, function in (*functions.items(), ("memmove", ctypes.memmove)):
        setattr(STATE, name, ctypes.cast(function, ctypes.c_void_p).value)
    for name, place in NUMPY_FUNCTIONS.items() if layouts_hold() else ():
        setattr(STATE, name, numpy_function(place))


def _bind_objects(address_of: Callable[[str], int]) -> None:
    for kind in (int, float, str, tuple, list, dict, bool, type):
        setattr(STATE, f"{kind.__name__}_type", id(kind))
    STATE.none, STATE.array_type = id(None), id(np.ndarray)
    STATE.id_function = id(immortal(id))
    STATE.exception, STATE.type_error = id(Exception), id(TypeError)
    STATE.out_name = id(immortal(sys.intern("out")))
    STATE.work, STATE.give_block = address_of("work"), address_of("give_block")
    handler = immortal(_MemoryHandler(b"poolwright", 1))
    handler.malloc, handler.free = address_of("take_block"), STATE.give_block
    handler.realloc = address_of("resize_block")
    name = immortal(ctypes.create_string_buffer(b"mem_handler"))
    STATE.handler = python_api(
        "PyCapsule_New", ctypes.addressof(handler), ctypes.addressof(name), 0
    )
