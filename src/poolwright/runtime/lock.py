"""The one lock around compiling, loading and the runtime's bookkeeping, and what `fork` waits for.

A child must inherit no lock that is held by a thread which the child lacks. Python's own count
too: a first call imports modules, and each has a lock for as long as it loads.
"""

import _imp
import functools
import os
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType
from typing import Any

LOCK = threading.RLock()

# Locks that are only ever taken after LOCK, or alone. They are added while holding LOCK.
inner_locks: list[Any] = []

# The other thread's import may be waiting for the thread that forks, so there must be a limit.
_PATIENCE_SECONDS = 30
_CACHED_PROPERTY = functools.cached_property.__get__.__code__  # noqa: TID251

_forking = threading.local()


def _holds_a_lock_for_us(frame: FrameType | None) -> bool:
    """Whether a thread is in an import, or a library's `cached_property`, that we set off."""
    is_locked = False
    while frame is not None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if code is _CACHED_PROPERTY or code.co_filename.startswith("<frozen importlib."):
            is_locked = True
        elif module.partition(".")[0] == "poolwright" and (is_locked or code.co_name == "<module>"):
            return True
        frame = frame.f_back
    return False


def _before_fork() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        with ExitStack() as held:
            held.enter_context(LOCK)
            for lock in inner_locks:
                held.enter_context(lock)
            _imp.acquire_lock()  # so that no import begins between this look and the fork
            held.callback(_imp.release_lock)
            others = sys._current_frames()
            del others[threading.get_ident()]
            if not any(map(_holds_a_lock_for_us, others.values())) or time.monotonic() > deadline:
                _forking.held = held.pop_all()
                return
        time.sleep(0.001)


def _after_fork() -> None:
    vars(_forking).pop("held", ExitStack()).close()  # there is none after Ctrl-C in the wait


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
