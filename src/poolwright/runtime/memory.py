"""Results and workspace."""

import ctypes
import functools
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar, Token
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from poolwright.runtime import bridge
from poolwright.runtime.layouts import layouts_hold
from poolwright.runtime.records import STATE, WORKSPACE_ALIGNMENT, OperandRecord, WorkspaceRecord

_DEFAULT_WORKSPACE_LIMIT = 16 << 20
_BLOCK_ROUTINE = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class Operand(NamedTuple):
    """An array that a program reads or writes. Strides are in bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class OperandTable:
    """Operands, as native code reads them."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self._records = (OperandRecord * len(operands))()
        self._dtypes = [np.dtype(operand.dtype) for operand in operands]
        numbers = [number for _, shape, strides in operands for number in (*shape, *strides)]
        self._numbers = (ctypes.c_int64 * len(numbers))(*numbers)
        self.address = ctypes.addressof(self._records)
        cursor = ctypes.addressof(self._numbers)
        for number, (_, shape, strides) in enumerate(operands):
            dtype, rank = self._dtypes[number], len(shape)
            low = high = 0
            if all(shape):
                spans = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
                low = sum(span for span in spans if span < 0)
                high = sum(spans) - low + dtype.itemsize
            high = min(high, sys.maxsize // 2)  # too much to allocate, but it must not wrap
            record = OperandRecord(id(dtype), rank, cursor, cursor + 8 * rank, low, high)
            self._records[number] = record
            cursor += 16 * rank


@functools.cache
def _allocator() -> Callable[[int], NDArray[Any]]:
    return bridge.builtin("allocate")


def empty(
    shape: Sequence[int], dtype: DTypeLike, strides: Sequence[int] | None = None
) -> NDArray[Any]:
    """As `numpy.empty`, but 64-byte aligned, and a large array reuses pages that were just freed.

    `strides` are dense in some order of the axes; by default in C order.
    """
    return maker(shape, dtype, strides)()


def maker(
    shape: Sequence[int], dtype: DTypeLike, strides: Sequence[int] | None = None
) -> Callable[[], NDArray[Any]]:
    """A quick function that gives such an array each time."""
    dtype = np.dtype(dtype)
    if strides is None:
        strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not layouts_hold():
        return lambda: np.ndarray(shape, dtype, strides=strides)
    table, allocate = OperandTable([Operand(dtype, tuple(shape), tuple(strides))]), _allocator()
    return lambda: allocate(table.address)


class MemoryGroup:
    """Plans that are configured inside the group share one 4096-aligned workspace.

    >>> import poolwright as pw
    >>> spec = pw.TensorSpec((1, 8, 56, 56), "float32", layout="NCHW")
    >>> with pw.MemoryGroup() as group:
    ...     plans = [pw.Pool(op, 3).configure(spec) for op in ("max", "avg")]
    >>> group.nbytes == max(plan.workspace_bytes for plan in plans)
    True

    The workspace is allocated at the first run, and freed with the last of the plans and the group.
    A run that finds it in use by another thread takes memory of its own for that call.
    """

    def __init__(self) -> None:
        self.record = WorkspaceRecord(limit=sys.maxsize, alignment=WORKSPACE_ALIGNMENT)
        self._tokens: list[Token[MemoryGroup]] = []
        weakref.finalize(self, _free, self.record).atexit = False

    def __enter__(self) -> Self:
        self._tokens.append(_active.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reset(self._tokens.pop())

    @property
    def nbytes(self) -> int:
        """The size of the workspace: the most that any of the plans needs."""
        return int(max(self.record.reserved, self.record.size))

    @property
    def address(self) -> int:
        """Where the workspace lies, or 0 before the first run."""
        return int(self.record.block + -self.record.block % WORKSPACE_ALIGNMENT)


def join_group(nbytes: int) -> MemoryGroup:
    """The group of a plan that is being configured and needs `nbytes`."""
    group = _active.get()
    if group is not _DEFAULT_GROUP:
        group.record.reserved = max(group.record.reserved, nbytes)
    return group


def _free(record: WorkspaceRecord) -> None:
    if record.block:
        _BLOCK_ROUTINE(STATE.give_block)(0, record.block)


# Plans outside any group share this one, which grows as they run but keeps only so much.
_DEFAULT_GROUP = MemoryGroup()
_DEFAULT_GROUP.record.limit = _DEFAULT_WORKSPACE_LIMIT
_active = ContextVar("poolwright memory group", default=_DEFAULT_GROUP)
