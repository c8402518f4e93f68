"""Memory for large PyTorch results on the host.

Faulting in fresh pages can take many times as long as pooling into them. So the latest storages
are kept, and one is used again once nothing else refers to it. They are PyTorch's own: NumPy's
memory would give tensors that cannot be resized.
"""

import ctypes
import mmap
import sys
import threading

from torch import UntypedStorage

from poolwright.arrays.torch_internals import storage_users

_MOST_KEPT, _MOST_KEPT_BYTES = 16, 256 << 20
_HUGE_BYTES = 4 << 20

_kept: list[UntypedStorage] = []  # the latest first
_in_use = threading.Lock()


def take(nbytes: int) -> UntypedStorage:
    # Never waiting keeps this safe in a child of fork.
    if _UNHELD[0] is None or nbytes > _MOST_KEPT_BYTES or not _in_use.acquire(blocking=False):
        return _fresh(nbytes)
    try:
        for place in range(len(_kept)):
            if _kept[place].nbytes() == nbytes and _holders(_kept, place) == _UNHELD:
                storage = _kept.pop(place)
                if storage.resizable() and not storage.is_shared():
                    _kept.insert(0, storage)
                    return storage
                break
        _kept.insert(0, _fresh(nbytes))
        while len(_kept) > _MOST_KEPT or sum([s.nbytes() for s in _kept]) > _MOST_KEPT_BYTES:
            _kept.pop()
        return _kept[0]
    finally:
        _in_use.release()


def _holders(storages: list[UntypedStorage], place: int) -> tuple[int | None, int]:
    """The references to a storage from C++, where tensors are, and from Python."""
    return storage_users(storages[place]), sys.getrefcount(storages[place])


def _fresh(nbytes: int) -> UntypedStorage:
    storage = UntypedStorage(nbytes, device="cpu")  # type: ignore[no-untyped-call]
    if sys.platform == "linux" and nbytes >= _HUGE_BYTES:
        start = ctypes.c_void_p(storage.data_ptr() & -mmap.PAGESIZE)
        ctypes.pythonapi.madvise(start, ctypes.c_size_t(nbytes), mmap.MADV_HUGEPAGE)
    return storage


_UNHELD = _holders([_fresh(1)], 0)
