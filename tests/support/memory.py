"""Arrays next to pages that cannot be read, so that a stray access is a crash."""

import ctypes
import functools
import mmap
import os

import numpy as np
import pytest

FILLER = 0xA5
SIDES = ("start", "end")

_PAGE_NOACCESS = 1


@functools.cache
def _system():
    return ctypes.WinDLL("kernel32") if os.name == "nt" else ctypes.CDLL(None)


def _forbid(address, size):
    span = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if os.name == "nt":
        assert _system().VirtualProtect(*span, _PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong()))
    else:
        assert not _system().mprotect(*span, 0)


def guarded_bytes(size, side):
    """`size` bytes of FILLER whose "start" or "end" is flush against an unreadable page."""
    page = mmap.PAGESIZE
    room = -(-size // page) * page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), "uint8")
    block[page:-page] = FILLER
    for offset in (0, page + room):
        _forbid(block.ctypes.data + offset, page)
    start = page if side == "start" else page + room - size
    return block[start : start + size]


class Guarded:
    """`array` has the shape, type and strides of `like`, and lies in guarded memory.

    `skew` moves it that many bytes from the guard, to make it unaligned.
    """

    def __init__(self, like, side, skew=0):
        reaches = [(n - 1) * stride for n, stride in zip(like.shape, like.strides, strict=True)]
        size = sum(map(abs, reaches)) + like.itemsize if like.size else 0
        self.bytes = guarded_bytes(size + skew, side)
        self._offset = -sum(r for r in reaches if r < 0) if like.size else 0
        self._offset += skew if side == "start" else 0
        self.array = np.ndarray(like.shape, like.dtype, self.bytes, self._offset, like.strides)

    def assert_gaps_untouched(self):
        """Nothing was written between the cells of the array."""
        rest, cells = self.bytes.copy(), self.array
        shape, strides = (*cells.shape, cells.itemsize), (*cells.strides, 1)
        np.ndarray(shape, "uint8", rest, self._offset, strides)[...] = FILLER
        assert (rest == FILLER).all(), "bytes between the cells were written"


def guarded(x, side):
    """A copy of x with the same strides, flush against an unreadable page at that side."""
    copy = Guarded(x, side).array
    copy[...] = x
    return copy


def sparse_zeros(size):
    """`size` zero bytes that take no memory until they are written."""
    if os.name == "nt":
        pytest.skip("Windows sets memory aside for all that it maps")
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0)
    return np.frombuffer(mmap.mmap(-1, size, flags), "uint8")
