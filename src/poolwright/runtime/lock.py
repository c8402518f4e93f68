"""The one lock around compiling, loading and the runtime's bookkeeping.

`fork` waits for it, so that no child inherits a lock held by a thread that the child lacks.
"""

import os
import threading
from typing import Any

LOCK = threading.RLock()

# Locks that are only ever taken after LOCK, or alone. They are added while holding LOCK.
inner_locks: list[Any] = []


def _before_fork() -> None:
    LOCK.acquire()
    for lock in inner_locks:
        lock.__enter__()


def _after_fork() -> None:
    for lock in reversed(inner_locks):
        lock.__exit__(None, None, None)
    LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
