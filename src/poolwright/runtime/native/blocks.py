"""Aligned memory for results and workspace. The routines have the shape of NumPy's allocator.

The system hands large blocks out as fresh pages, and faulting those in can cost more than pooling
into them. So the last few large blocks that were freed are kept as spares, which the GIL guards.
"""

import ctypes
import sys

from poolwright.codegen.values import Value, minimum
from poolwright.runtime.native.builder import NativeBuilder, View, Words
from poolwright.runtime.records import SPARE_BLOCKS, words

_ALIGNMENT = 64
_LARGE_BYTES = 128 << 10
_SPARE_LIMIT_BYTES = 256 << 20
_HUGE_BYTES = 4 << 20
_PAGE = 4096
_MADV_HUGEPAGE = 14


class _Header(ctypes.Structure):
    """What lies just before a block."""

    _fields_ = words("allocation", "size")


def _header(block: Value) -> View:
    return View(_Header, block)[-1]


def take_block(k: NativeBuilder, context: Value, size: Value) -> Value:
    """Returns 0 if there is no such memory."""
    spares = Words(k.state.field("spares"))
    with k.when(size >= _LARGE_BYTES):
        with k.loop(1, SPARE_BLOCKS + 1) as age:  # the newest is likeliest to be in the cache
            slot = (k.state.next_spare - age) % SPARE_BLOCKS
            spare = spares[slot]
            with k.when(spare.differs(0)):
                excess = _header(spare).size - size
                with k.when((excess >= 0) & (excess <= size // 8)):
                    spares[slot] = 0
                    k.state.spare_bytes -= _header(spare).size
                    k.return_(spare)
    margin = _ALIGNMENT + ctypes.sizeof(_Header)
    allocation = k.api("PyMem_RawMalloc", size + margin)
    k.return_if(allocation.equals(0), 0)
    block = (allocation + margin) & -_ALIGNMENT
    _header(block).allocation, _header(block).size = allocation, size
    if sys.platform == "linux":
        with k.when(size >= _HUGE_BYTES):
            k.api("madvise", block & -_PAGE, size, _MADV_HUGEPAGE)
    return block


def give_block(k: NativeBuilder, context: Value, block: Value) -> None:
    k.return_if(block.equals(0), 0)
    size = _header(block).size
    with k.when((size < _LARGE_BYTES) | (size > _SPARE_LIMIT_BYTES)):
        k.api("PyMem_RawFree", _header(block).allocation)
        k.return_(0)
    k.state.spare_bytes += size
    spares = Words(k.state.field("spares"))
    with k.forever():  # frees the oldest until this one fits
        slot = k.state.next_spare % SPARE_BLOCKS
        k.state.next_spare += 1
        with k.when(spares[slot].differs(0)):
            k.state.spare_bytes -= _header(spares[slot]).size
            k.api("PyMem_RawFree", _header(spares[slot]).allocation)
            spares[slot] = 0
        with k.when(k.state.spare_bytes <= _SPARE_LIMIT_BYTES):
            spares[slot] = block
            k.return_(0)


def resize_block(k: NativeBuilder, context: Value, block: Value, size: Value) -> Value:
    resized = k.call(take_block, context, size)
    with k.when(resized.differs(0) & block.differs(0)):
        k.api("memmove", resized, block, minimum(size, _header(block).size))
        k.call(give_block, context, block)
    return resized
