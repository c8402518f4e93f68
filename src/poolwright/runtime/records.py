"""The memory that Python and the native runtime share. Python fills it in; native code reads it.

A field that names a Python object borrows it: whoever owns the record keeps the object alive.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from ctypes import Structure, c_int64

MAX_THREADS = 256
MAX_BUFFERS = 20
SPARE_BLOCKS = 8
CACHE_LINES = 128  # bytes that keep two threads' data apart: processors fetch lines in pairs
WORKSPACE_ALIGNMENT = 4096
FRAME_BYTES = 16 << 10  # the most stack that a kernel takes: half of the least that a thread has

# Only from 3.13 has CPython a public clock that needs no GIL. Before that, too, its "monotonic"
# clock moves in steps of 15 ms on Windows.
CLOCK = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounter"

PYTHON_FUNCTIONS = (
    CLOCK,
    "Py_DecRef",
    "Py_IncRef",
    "PyBytes_FromStringAndSize",
    "PyDict_GetItem",
    "PyDict_Next",
    "PyErr_CheckSignals",
    "PyErr_Clear",
    "PyErr_ExceptionMatches",
    "PyErr_NoMemory",
    "PyErr_Occurred",
    "PyErr_SetNone",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyLong_AsLongLong",
    "PyLong_AsLongLongAndOverflow",
    "PyLong_AsVoidPtr",
    "PyLong_FromLongLong",
    "PyMem_RawFree",
    "PyMem_RawMalloc",
    "PyObject_CallOneArg",
    "PyObject_Vectorcall",
    "PyThread_acquire_lock",
    "PyThread_acquire_lock_timed",
    "PyThread_release_lock",
    "PyThread_tss_get",
    "PyTuple_New",
    "PyType_IsSubtype",
    "PyUnicode_AsUTF8AndSize",
)
# Their places in NumPy's table of C functions.
NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
SYSTEM_FUNCTIONS = ("madvise", "memmove", "sched_yield")
CUDA_FUNCTIONS = (
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuLaunchKernel",
    "cuMemcpyDtoHAsync",
    "cuStreamSynchronize",
)


def words(*names: str) -> list[tuple[str, type]]:
    return [(name, c_int64) for name in names]


class OperandRecord(Structure):
    """An array that a program reads or writes. Its bytes lie from `data + low` to `data + high`."""

    _fields_ = words("dtype", "rank", "shape", "strides", "low", "high")


class StageRecord(Structure):
    _fields_ = words(
        "kernel",
        "exact",  # 0 until `owner` is called to compile it
        "owner",
        "hazards",  # as bits of the processor's status register
        "parameters",
        "units",
        "part_units",  # how many of them each part of the program has
        "cost",
        "piece",  # the most units to hand to one call of the kernel
        "crumb",  # how many units are not worth moving to another core; may be 0
        "threads",  # the most that pay
    )


class WorkspaceRecord(Structure):
    """A block of `size` bytes, at least `reserved` once it exists and never above `limit`."""

    _fields_ = words("block", "size", "reserved", "limit", "alignment", "busy")


class LaunchRecord(Structure):
    _fields_ = words(
        "stages",
        "stage_count",
        "operands",
        "input_count",
        "output_count",
        "threads",
        "workspace",
        "shared_bytes",
        "lane_bytes",  # a thread's cursor and scratch
    )


class GridRecord(Structure):
    """One launch on a GPU. Its buffers follow the `numbers` as arguments."""

    _fields_ = words("function", "groups", "threads", "numbers", "number_count")


class QueueRecord(Structure):
    """A program's launches, the context of their GPU, and functions of CUDA's driver."""

    _fields_ = words("grids", "grid_count", "context", *CUDA_FUNCTIONS)


class WorkerRecord(Structure):
    _fields_ = (
        *words("status", "job", "number", "alarm"),
        ("padding", ctypes.c_char * (CACHE_LINES - 32)),
    )


class State(Structure):
    """Everything global. Only `workers`, and what never changes, is touched without the GIL."""

    _fields_ = (
        ("workers", WorkerRecord * MAX_THREADS),
        *words(*PYTHON_FUNCTIONS, *NUMPY_FUNCTIONS, *SYSTEM_FUNCTIONS),
        *words("none", "array_type", "int_type", "float_type", "str_type", "tuple_type"),
        *words("list_type", "dict_type", "bool_type", "type_type", "id_function"),
        *words("exception", "type_error", "out_name"),
        *words("work", "share", "give_block"),
        *words("share_in_team", "serve_in_team", "GOMP_parallel", "omp_get_thread_num"),
        *words("start_workers", "handler", "flatteners", "flatten", "held_lock", "xla_table"),
        ("padding", ctypes.c_char * CACHE_LINES),
        *words("threads", "thread_limit_key", "worker_count", "pool_busy", "last_job_time"),
        *words("spare_bytes", "next_spare"),
        ("spares", c_int64 * SPARE_BLOCKS),
    )


def python_api(name: str, *arguments: int) -> int:
    """Calls a function of CPython's that takes and returns machine words."""
    return int(_python_function(name, len(arguments))(*arguments))


@functools.cache
def _python_function(name: str, arguments: int) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(c_int64, *[c_int64] * arguments)((name, ctypes.pythonapi))


def _immortal_state() -> State:
    """Never freed, as workers and NumPy's last arrays outlive the interpreter's clean-up."""
    address = python_api("PyMem_RawCalloc", 1, ctypes.sizeof(State) + CACHE_LINES)
    return State.from_address(address + -address % CACHE_LINES)


STATE = _immortal_state()
