"""Compares random calls with the reference, and prints a command that replays each mismatch."""

import argparse
import collections
import contextlib
import itertools
import math
import random
import shlex
import sys
import tempfile
import time

from poolwright.runtime.targets import host_target
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Worker
from tests.support import draw
from tests.support.cases import Case

# The host's own code, most often, and each lower level that POOLWRIGHT_ISA can ask for.
LOWER_LEVELS = {"avx512": ["avx2", "baseline"], "avx2": ["baseline"]}


def parse(argv):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, help="stop after this many cases")
    parser.add_argument("--seconds", type=float, help="stop after this long (60 without --cases)")
    parser.add_argument("--failures", type=int, default=10, help="stop after this many mismatches")
    parser.add_argument("--members", type=int, default=10, help="cases for each drawn operator")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--isa", help="one value of POOLWRIGHT_ISA (default: all that run here)")
    parser.add_argument("--only", nargs="+", choices=draw.OPERATIONS, default=draw.OPERATIONS)
    parser.add_argument("--no-shrink", action="store_true", help="report mismatches as drawn")
    parser.add_argument("--replay", type=Case.parse, metavar="CASE", help="run one printed case")
    return parser.parse_args(argv)


def main(argv=None):
    args = parse(argv)
    lower = LOWER_LEVELS.get(host_target().isa, []) if args.device == "cpu" else []
    levels = [args.isa] if args.isa else ["", "", *lower]
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory(prefix="poolwright-"))
        workers = {
            isa: stack.enter_context(contextlib.closing(Worker(args.device, isa, cache)))
            for isa in dict.fromkeys(levels)
        }
        if args.replay:
            outcome = workers[levels[0]].run(args.replay)
            print(outcome.failure or "passed", "on", *sorted(set(outcome.kernels.values())))
            return outcome.failure is not None
        return fuzz(args, levels, workers) > 0


def fuzz(args, levels, workers):
    """Returns the number of mismatches."""
    operations = {name: draw.OPERATIONS[name] for name in args.only}
    start, seconds = time.monotonic(), args.seconds or (math.inf if args.cases else 60)
    cases, failures, kernels = 0, 0, {}
    for number in itertools.count():
        over = time.monotonic() - start > seconds or cases >= (args.cases or math.inf)
        if over or failures >= args.failures:
            break
        seed = f"{args.seed}-{number}"
        isa = random.Random(f"isa-{seed}").choice(levels)
        for case in draw.family(seed, args.members, operations):
            outcome = workers[isa].run(case)
            cases += 1
            kernels |= outcome.kernels
            if outcome.failure:
                failures += 1
                report(args, isa, case, outcome.failure, workers[isa])
                break
        if number % 500 == 499:
            print(f"{cases} cases, {len(kernels)} kernels so far", file=sys.stderr)

    by_name = collections.Counter(kernels.values())
    print(", ".join(f"{name} {count}" for name, count in by_name.most_common()))
    print(
        f"{cases} cases over {len(kernels)} distinct kernels in {time.monotonic() - start:.0f} s: "
        f"{failures} mismatches"
    )
    return failures


def report(args, isa, case, failure, worker):
    if not args.no_shrink:
        case, failure = shrink(case, failure, worker)
    options = ["--device", args.device] * (args.device != "cpu") + ["--isa", isa] * bool(isa)
    print(failure)
    print("  python -m tests.fuzz", shlex.join([*options, "--replay", str(case)]), flush=True)


if __name__ == "__main__":
    sys.exit(main())
