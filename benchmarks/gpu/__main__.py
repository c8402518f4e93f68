"""Race poolwright on an NVIDIA GPU against PyTorch, JAX and the bandwidth of a copy."""

import argparse
import math
import statistics
from time import perf_counter

import torch

from benchmarks.gpu import latency
from benchmarks.gpu.cases import SUITES
from benchmarks.gpu.contenders import OURS, PEERS, Run

CONTENDERS = OURS | PEERS
BATCH_SECONDS = 4e-3
BATCHES = 5


def microseconds(run):
    """Calls are queued back to back, so that the host's share is hidden unless it is the larger."""

    def batch(calls):
        start = perf_counter()
        for _ in range(calls):
            result = run.call()
        run.wait(result)
        return (perf_counter() - start) / calls

    batch(3)
    calls = math.ceil(BATCH_SECONDS / batch(2))
    return 1e6 * statistics.median(batch(calls) for _ in range(BATCHES))


def copy_bandwidth():
    """Bytes read and written in a microsecond."""
    source = torch.rand(1 << 28, device="cuda")
    copy = torch.empty_like(source).copy_
    run = Run(lambda: copy(source), lambda _: torch.cuda.synchronize(), None)
    return 2 * source.nbytes / microseconds(run)


def random_input(case):
    x = torch.randn(case.shape, device="cuda").to(getattr(torch, case.dtype))
    torch.cuda.synchronize()
    return x


def results(run):
    run.wait(returned := run.call())
    return [run.tensor(part) for part in (returned if isinstance(returned, tuple) else [returned])]


def race(case, names):
    x, times = random_input(case), {}
    expected = results(PEERS["eager"](case, x))
    for name in names:
        if (run := CONTENDERS[name](case, x)) is not None:
            pairs = zip(results(run), expected, strict=True)
            if all(torch.allclose(*pair, *case.tolerance) for pair in pairs):
                times[name] = microseconds(run)
            elif name in OURS:
                raise SystemExit(f"{name} is wrong on {case.id}")
            else:
                print(f"{name} is left out, since its result differs")
    return times


def summarise(rows):
    for name in filter(rows[0].__contains__, OURS):
        rivals = ["floor", *(peer for peer in (*PEERS, "best") if peer in rows[0])]
        for rival in rivals:
            ratios = [row[name] / row[rival] for row in rows if rival in row]
            mean = statistics.geometric_mean(ratios)
            print(f"{name} / {rival}: {mean:.3f} (1 / {1 / mean:.2f}); at worst {max(ratios):.2f}")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=[*SUITES, "latency"])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--only", default="", help="cases whose names have this text")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no NVIDIA GPU")
    bandwidth, columns = copy_bandwidth(), [*options.contenders, "floor"]
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e6:.2f} TB/s")
    for suite in options.suites or [*SUITES, "latency"]:
        if suite == "latency":
            latency.report()
            continue
        print(f"\n{suite + ', microseconds':44}", *(f"{name:>8}" for name in columns))
        rows = []
        for case in (case for case in SUITES[suite] if options.only in case.id):
            row = race(case, options.contenders) | {"floor": sum(case.traffic()) / bandwidth}
            if peers := [row[name] for name in PEERS if name in row]:
                row["best"] = min(peers)
            cells = (f"{row[name]:8.1f}" if name in row else f"{'-':>8}" for name in columns)
            print(f"{case.id:44}", *cells, flush=True)
            rows.append(row)
        if rows:
            summarise(rows)


if __name__ == "__main__":
    main()
