"""Where running everything would take too long, the turn decides which part runs."""

import collections
import contextlib
import datetime
import hashlib
import math
import os
import subprocess
from pathlib import Path

VARIABLE = "POOLWRIGHT_TEST_TURN"


def default_turn():
    """Another number for each commit or, outside a checkout, for each day."""
    with contextlib.suppress(OSError, ValueError):
        command = ["git", "log", "-1", "--no-show-signature", "--format=%ct"]
        return int(subprocess.run(command, cwd=Path(__file__).parent, capture_output=True).stdout)
    return datetime.date.today().toordinal()


def turn():
    """That of this run. Its child processes have the same."""
    return int(os.environ.get(VARIABLE) or 0)


def rotated(things, share, turn, name=str):
    """A share of the things, and at least one. Any 1 / `share` turns in a row take them all."""
    shuffled = sorted(things, key=lambda thing: hashlib.sha1(name(thing).encode()).digest())
    count = min(max(1, math.ceil(share * len(shuffled))), len(shuffled))
    return [shuffled[(turn * count + step) % len(shuffled)] for step in range(count)]


def sample(tests, group_and_share, turn):
    """The tests that run on this turn: of each group, its share."""
    groups = collections.defaultdict(list)
    for test in tests:
        groups[group_and_share(test)].append(test)
    return {
        test
        for (_, share), members in groups.items()
        for test in rotated(members, share, turn, lambda test: test.nodeid)
    }


if __name__ == "__main__":
    print(os.environ.get(VARIABLE) or default_turn())
