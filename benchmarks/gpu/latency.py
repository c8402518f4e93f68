"""What a small call costs the host, and what a first call costs."""

import os
import statistics
import subprocess
import sys
import tempfile
from time import perf_counter

import torch
from torch.nn import functional

import poolwright as pw

FIRST_CALLS = """
import time, torch
x = torch.randn(8, 64, 112, 112, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
import cuda.bindings.driver, poolwright as pw
print(f"{time.perf_counter() - start:.3f}")
start = time.perf_counter()
for call in (pw.max_pool, pw.avg_pool):
    call(x, 3, stride=2, padding=1, layout="NCHW")
    torch.cuda.synchronize()
    print(f"{time.perf_counter() - start:.3f}")
    start = time.perf_counter()
"""


def host_microseconds(call):
    def batch():
        torch.cuda.synchronize()
        start = perf_counter()
        for _ in range(200):
            call()
        return (perf_counter() - start) / 200

    return 1e6 * statistics.median(batch() for _ in range(21))


def report():
    import cupy

    x = torch.randn(1, 6, 28, 28, device="cuda")
    array = cupy.from_dlpack(x)
    plan = pw.Pool("max", 2).configure(pw.TensorSpec(x.shape, "float32", "NCHW"), device="cuda")
    calls = {
        "max_pool, PyTorch": lambda: pw.max_pool(x, 2, layout="NCHW"),
        "max_pool, CuPy": lambda: pw.max_pool(array, 2, layout="NCHW"),
        "plan.run, PyTorch": lambda: plan.run(x),
        "im2col, PyTorch": lambda: pw.im2col(x, 3, layout="NCHW"),
        "PyTorch's own max_pool2d": lambda: functional.max_pool2d(x, 2),
    }
    print("\nhost time of a small call, microseconds")
    for name, call in calls.items():
        print(f"{name:44} {host_microseconds(call):8.1f}")

    print("\nseconds for the imports, for a first call, and for one with another kernel")
    with tempfile.TemporaryDirectory() as folder:
        caches = {"POOLWRIGHT_CACHE_DIR": f"{folder}/ours", "CUDA_CACHE_PATH": f"{folder}/driver"}
        for name in ("empty caches", "a later process"):
            command = [sys.executable, "-c", FIRST_CALLS]
            seconds = subprocess.check_output(command, env=os.environ | caches, text=True).split()
            print(f"{name:44}", *(f"{each:>8}" for each in seconds))
