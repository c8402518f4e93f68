"""Compares random calls with the reference, and prints a command that replays each mismatch."""

import argparse
import collections
import contextlib
import itertools
import math
import os
import random
import shlex
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from poolwright import get_num_threads
from tests.fuzz.faults import FAULTS
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Worker
from tests.support import draw
from tests.support.cases import Case
from tests.support.levels import lower_levels


def parse(argv):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=0, help="go on until this many cases have run")
    add("--kernels", type=int, default=0, help="go on until this many distinct kernels have run")
    add("--seconds", type=float, help="stop after this long (60 without --cases or --kernels)")
    add("--failures", type=int, default=10, help="stop after this many mismatches")
    add("--members", type=int, default=12, help="cases for each drawn operator")
    add("--jobs", type=int, default=get_num_threads(), help="processes (default: one a core)")
    add("--device", default="cpu")
    add("--isa", help="one value of POOLWRIGHT_ISA (default: all that run here)")
    add("--only", nargs="+", choices=draw.OPERATIONS, default=draw.OPERATIONS)
    add("--no-shrink", action="store_true", help="report mismatches as drawn")
    add("--plant", choices=FAULTS, help="plant a fault, to see that it is found")
    add("--replay", type=Case.parse, metavar="CASE", help="run one printed case")
    return parser.parse_args(argv)


class Campaign:
    """One run. Each family depends only on the seed and its number, whichever job takes it."""

    def __init__(self, args):
        self.args, self.start = args, time.monotonic()
        self.operations = {name: draw.OPERATIONS[name] for name in args.only}
        # The host's own code, most often, and each lower level.
        lower = lower_levels() if args.device == "cpu" else []
        self.levels = [args.isa] if args.isa else ["", "", *lower]
        self.cases, self.failures, self.kernels = 0, 0, {}
        self.numbers, self.lock, self.stopped = itertools.count(), threading.Lock(), False

    def __str__(self):
        return (
            f"{self.cases} cases over {len(self.kernels)} distinct kernels in "
            f"{time.monotonic() - self.start:.0f} s: {self.failures} mismatches"
        )

    @property
    def over(self):
        args = self.args
        counted = args.cases or args.kernels
        return (
            self.stopped
            or self.failures >= args.failures
            or time.monotonic() - self.start > (args.seconds or (math.inf if counted else 60))
            or (counted and self.cases >= args.cases and len(self.kernels) >= args.kernels)
        )

    def run(self):
        with ThreadPoolExecutor(self.args.jobs) as threads:
            try:
                list(threads.map(self._job, range(self.args.jobs)))
            finally:
                self.stopped = True

    def _job(self, _):
        with contextlib.closing(Worker(self.args.device, FAULTS.get(self.args.plant))) as worker:
            while not self.over:
                number = next(self.numbers)
                self._family(f"{self.args.seed}-{number}", worker)
                if number % 250 == 249:
                    print(self, file=sys.stderr)

    def _family(self, seed, worker):
        worker.isa = random.Random(f"isa-{seed}").choice(self.levels)
        for case in draw.family(seed, self.args.members, self.operations):
            outcome = worker.run(case)
            with self.lock:
                self.cases += 1
                self.failures += bool(outcome.failure)
                self.kernels |= outcome.kernels
            if outcome.failure:
                self._report(case, outcome.failure, worker)
                break

    def _report(self, case, failure, worker):
        if not self.args.no_shrink:
            case, failure = shrink(case, failure, worker)
        device, isa = self.args.device, worker.isa
        options = ["--device", device] * (device != "cpu") + ["--isa", isa] * bool(isa)
        replay = shlex.join([*options, "--replay", str(case)])
        print(f"{failure}\n  python -m tests.fuzz {replay}", flush=True)


def replay(args):
    with contextlib.closing(Worker(args.device, FAULTS.get(args.plant))) as worker:
        worker.isa = args.isa or ""
        outcome = worker.run(args.replay)
    print(outcome.failure or "passed", "on", *sorted(set(outcome.kernels.values())))
    return outcome.failure is not None


def main(argv=None):
    args = parse(argv)
    with tempfile.TemporaryDirectory(prefix="poolwright-") as cache:
        os.environ.update(POOLWRIGHT_CACHE_DIR=cache, OPENBLAS_NUM_THREADS="1")
        if args.replay:
            return replay(args)
        campaign = Campaign(args)
        with contextlib.suppress(KeyboardInterrupt):
            campaign.run()
    by_name = collections.Counter(campaign.kernels.values())
    print(", ".join(f"{name} {count}" for name, count in by_name.most_common()))
    print(campaign)
    return campaign.failures > 0


if __name__ == "__main__":
    sys.exit(main())
