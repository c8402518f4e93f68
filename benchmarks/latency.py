"""What the runtime costs: calls, start-up, growth, Ctrl-C, threads and too many processes.

python -m benchmarks.latency [section ...]
"""

import argparse
import gc
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path

import numpy as np

import poolwright as pw

LAYER = "x = np.ones((1, 64, 112, 112), 'float32')"
POOL_LAYER = "pw.max_pool(x, 3, stride=2, padding=1, layout='NCHW')"

FIRST_RESULT = f"""
import time, numpy as np
{LAYER}
start = time.perf_counter()
import poolwright as pw
imported = time.perf_counter()
{POOL_LAYER}
print(imported - start, time.perf_counter() - start)
"""

THROUGHPUT = f"""
import time, numpy as np, poolwright as pw
{LAYER}
{POOL_LAYER}
print(flush=True)
input()
calls, end = 0, time.perf_counter() + 1
while time.perf_counter() < end:
    {POOL_LAYER}
    calls += 1
print(calls)
"""


def report(what, value, unit):
    print(f"{what:<62}{value:>10.3f} {unit}", flush=True)


def microseconds(call, number):
    return statistics.median(timeit.repeat(call, number=number, repeat=15)) / number * 1e6


def calls():
    x = np.ones((1, 1, 4, 4), np.float32)
    plan = pw.Pool("max", 2).configure(pw.TensorSpec(x.shape, x.dtype, layout="NCHW"))
    y = plan.run(x)
    for what, call in {
        "max_pool(tiny, 2, layout='NCHW')": lambda: pw.max_pool(x, 2, layout="NCHW"),
        "avg_pool(tiny, 2, layout='NCHW')": lambda: pw.avg_pool(x, 2, layout="NCHW"),
        "plan.run(tiny)": lambda: plan.run(x),
        "plan.run(tiny, out=y)": lambda: plan.run(x, out=y),
        "numpy.empty_like(y), for scale": lambda: np.empty_like(y),
    }.items():
        report(what, microseconds(call, 10_000), "µs")


def start():
    """Beyond NumPy's import, in fresh processes, on a ResNet layer."""
    times = {"empty": [], "warm": []}
    with tempfile.TemporaryDirectory() as folder:

        def first_result(cache):
            environment = os.environ | {
                "POOLWRIGHT_CACHE_DIR": f"{folder}/{cache}",
                "PYTHONPYCACHEPREFIX": folder,
                "PYTHONDONTWRITEBYTECODE": "",
            }
            output = subprocess.check_output([sys.executable, "-c", FIRST_RESULT], env=environment)
            return [float(number) for number in output.split()]

        first_result("other")  # writes Python's bytecode, as installing does
        for trial in range(7):
            for samples in times.values():
                samples.append(first_result(trial))
    report("import", np.median(times["warm"], axis=0)[0], "s")
    for cache, samples in times.items():
        report(f"import to first result, {cache} cache", np.median(samples, axis=0)[1], "s")


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def growth():
    """Resident memory (Linux only), measured once the caches have had time to fill."""
    image = np.ones((400, 400), np.float32)
    tiny = image[:4, :4].copy()
    shapes = [(height, width) for height in range(200, 320) for width in range(200, 300)]

    def repeat(count):
        for _ in range(count):
            pw.max_pool(tiny, 2)

    def crop(sizes):
        for height, width in sizes:
            pw.max_pool(image[:height, :width], 2)

    repeat(1000)
    before = resident_mib()
    repeat(1_000_000)
    report("growth over 1,000,000 calls", resident_mib() - before, "MiB")
    crop(shapes[:2000])
    before, begun = resident_mib(), time.perf_counter()
    crop(shapes[2000:])
    report("first call on a new shape", (time.perf_counter() - begun) / 10_000 * 1e6, "µs")
    report("growth over 10,000 shapes, after 2,000", resident_mib() - before, "MiB")


def size():
    for batch in (1, 10, 100):
        x = np.ones((batch, 64, 112, 112), np.float32)
        taken = microseconds(lambda x=x: pw.max_pool(x, 3, stride=2, padding=1, layout="NCHW"), 2)
        report(f"ResNet layer, batch {batch}, for each image", taken / batch, "µs")


def interrupt():
    x = np.broadcast_to(np.arange(4000, dtype=np.float32), (4000, 4000))
    sent = []

    def send():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    plan = pw.Pool("mode", 9, stride=1).configure(
        pw.TensorSpec(x.shape, x.dtype, strides=x.strides)
    )
    delays = []
    for trial in range(8):
        try:
            threading.Timer(0.1 + 0.01 * trial, send).start()
            while True:
                plan.run(x)
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - sent[-1])
    report("Ctrl-C in a long call, worst of 8", max(delays), "s")


def threads():
    """Speed-up over one thread: in a loop, and for lone calls that find the workers asleep."""
    count = pw.get_num_threads()
    for channels in (4, 8, 16, 32, 64, 128, 256, 512, 2048):
        x = np.ones((1, channels, 56, 56), np.float32)

        def call(x=x):
            return pw.max_pool(x, 3, stride=2, padding=1, layout="NCHW")

        looped, lone = {1: [], count: []}, {1: [], count: []}
        for _ in range(25):
            for n in looped:
                pw.set_num_threads(n)
                looped[n].append(min(timeit.repeat(call, number=10, repeat=2)) / 10)
                for _ in range(2):
                    time.sleep(0.001)
                    lone[n].append(timeit.timeit(call, number=1))
        for how, times in (("looped", looped), ("lone", lone)):
            one, many = (statistics.median(times[n]) for n in (1, count))
            report(f"{count} threads on {one * 1e6:.1f} µs of work, {how}", one / many, "x")


def crowding():
    """Total throughput of processes that each use every core."""
    cores = pw.get_num_threads()
    for count in (1, cores, 2 * cores):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        children = [
            subprocess.Popen([sys.executable, "-c", THROUGHPUT], **pipes) for _ in range(count)
        ]
        for child in children:
            child.stdout.readline()
        for child in children:
            print(file=child.stdin, flush=True)
        total = sum(int(child.communicate()[0]) for child in children)
        report(f"{count} x {cores} threads on a ResNet layer", total, "calls/s")


SECTIONS = {f.__name__: f for f in (calls, start, growth, size, interrupt, threads, crowding)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m benchmarks.latency", description=__doc__.split("\n")[0]
    )
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"no section is called {unknown.pop()!r}")
    for name in names:
        SECTIONS[name]()
