"""Thread settings, and the starting of workers."""

import ctypes
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from poolwright.core.errors import ValidationError
from poolwright.runtime import bridge
from poolwright.runtime.cores import default_thread_count
from poolwright.runtime.lock import LOCK
from poolwright.runtime.records import MAX_THREADS, STATE, WorkerRecord, python_api


def set_num_threads(n: int) -> None:
    """Use at most `n` threads for a call, the caller's included. Results do not depend on it.

    >>> import poolwright as pw
    >>> before = pw.get_num_threads()
    >>> pw.set_num_threads(1)
    >>> pw.get_num_threads()
    1
    >>> pw.set_num_threads(before)
    """
    STATE.threads = _thread_count(n)


def get_num_threads() -> int:
    """The most threads that a call uses.

    >>> import poolwright as pw
    >>> pw.get_num_threads() >= 1
    True
    """
    return int(STATE.threads)


@contextmanager
def thread_limit(n: int) -> Iterator[None]:
    """Calls that this thread makes inside the block use at most `n` threads."""
    key = STATE.thread_limit_key
    before = python_api("PyThread_tss_get", key)
    python_api("PyThread_tss_set", key, _thread_count(n))
    try:
        yield
    finally:
        python_api("PyThread_tss_set", key, before)


def use_openmp(library: str) -> None:
    """Lets launches run on the OpenMP threads of the shared `library`, if it has any."""
    with suppress(OSError, AttributeError):
        for name in ("GOMP_parallel", "omp_get_thread_num"):
            function = getattr(ctypes.CDLL(library), name)
            setattr(STATE, name, ctypes.cast(function, ctypes.c_void_p).value)
        for name in ("serve_in_team", "share_in_team"):
            setattr(STATE, name, bridge.routine_address(name, "team"))


def _thread_count(n: int) -> int:
    with suppress(TypeError):
        if not isinstance(n, bool) and 1 <= operator.index(n) <= MAX_THREADS:
            return operator.index(n)
    raise ValidationError(
        f"n={n!r} is not a number of threads; pass an integer from 1 to {MAX_THREADS}"
    )


def _held_lock() -> int:
    lock = python_api("PyThread_allocate_lock")
    python_api("PyThread_acquire_lock", lock, 0)
    return lock


def _start_workers(count: int) -> None:
    """Native code calls this when a job could use more workers than there are."""
    with LOCK:
        STATE.share = bridge.routine_address("share", "pool")
        serve = bridge.routine_address("serve", "pool")
        while (number := STATE.worker_count + 1) <= count:
            STATE.workers[number] = WorkerRecord(number=number, alarm=_held_lock())
            # Counted first: two threads on one record would be wrong, while a worker that never
            # starts (after Ctrl-C here, or as the system refuses) is only always late.
            STATE.worker_count = number
            python_api("PyThread_start_new_thread", serve, ctypes.addressof(STATE.workers[number]))


def _forget_workers() -> None:
    """A child of `fork` has no workers, and starts its own when it needs them.

    OpenMP would wait for its lost threads for ever, so the child does without it.
    """
    STATE.worker_count = STATE.pool_busy = STATE.share_in_team = 0
    STATE.held_lock = _held_lock()


def _register_with_threadpoolctl() -> None:
    try:
        import threadpoolctl
    except ImportError:
        return
    if not hasattr(threadpoolctl, "register"):  # before version 3.2
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "poolwright"
        # It finds controllers by shared library. We have none, so NumPy's stands in.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            set_num_threads(max(1, min(num_threads, MAX_THREADS)))

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)
    with suppress(AttributeError):  # newer versions remember that the library had no controller
        threadpoolctl._CDLL_CACHE._controller_cache.clear()


STATE.threads = default_thread_count()
STATE.start_workers = id(bridge.immortal(_start_workers))
STATE.held_lock = _held_lock()
STATE.thread_limit_key = python_api("PyThread_tss_alloc")
python_api("PyThread_tss_create", STATE.thread_limit_key)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
_register_with_threadpoolctl()
