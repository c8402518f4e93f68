"""How many threads to use when nobody has said."""

import math
import os
from contextlib import suppress

from poolwright.runtime.records import MAX_THREADS


def default_thread_count() -> int:
    """`POOLWRIGHT_NUM_THREADS`, or else the cores we may use, capped by `OMP_NUM_THREADS`."""
    limits = [_count_in("OMP_NUM_THREADS"), _allowed_cores(), quota_cores()]
    count = _count_in("POOLWRIGHT_NUM_THREADS") or min(filter(None, limits))
    return min(count, MAX_THREADS)


def _count_in(variable: str) -> int | None:
    outermost = os.environ.get(variable, "").split(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else None


def _allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def quota_cores(root: str = "/") -> int | None:
    """The tightest CPU quota of this process's control groups and their parents, rounded up."""
    quotas = []
    for folder in control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                text = " ".join(text_of(folder, name) for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def text_of(folder: str, name: str) -> str:
    with open(os.path.join(folder, name)) as file:  # pathlib is slow to import
        return file.read()


def control_groups(root: str, controller: str) -> list[str]:
    folders = []
    with suppress(OSError):
        for line in text_of(root, "proc/self/cgroup").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                path = list(filter(None, name.split("/")))
                mount = os.path.join(root, "sys/fs/cgroup", controller if controllers else "")
                folders += [os.path.join(mount, *path[:depth]) for depth in range(len(path) + 1)]
    return folders
