"""How much memory there is. A system that overcommits grants more, then kills the process."""

import functools
import os
import sys
from contextlib import suppress

from poolwright.runtime.cores import control_groups, text_of


@functools.cache
def memory_capacity(root: str = "/") -> int:
    """The machine's memory in bytes, or the tightest limit of this process's control groups."""
    limits = [sys.maxsize]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in control_groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int(text_of(folder, name)))
    return min(limits)
