"""Fork, spawn, signals, exit, settings from the environment, and other libraries in the process."""

import importlib.util
import multiprocessing
import os

import numpy as np
import pytest

import poolwright as pw
from poolwright.runtime.cores import default_thread_count, quota_cores
from tests.runtime.child import linux_only, posix_only, run_child
from tests.runtime.programs import threads_seen, visitor

# qemu 7.2 aborts when a forked child starts a thread.
pytestmark = pytest.mark.unemulated

FORK = """
def fork_and_check():
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        exe, log = visitor(1000, steps=20_000)
        x = np.full(4, 3, np.float32)
        fresh = executable([Stage(code(square, f"test {os.getpid()}"), (), 4, 1)], [x], [x])
        shared = any(exe.run(log) or threads_seen(log) > 1 for _ in range(20))
        os._exit(not (shared and np.ptp(log[:, 0]) == 0 and (fresh.entry(None)(x) == 9).all()))
    assert os.waitpid(pid, 0)[1] == 0

def fork_during(action):
    pw.set_num_threads(3)
    action(-1)
    threading.Thread(target=lambda: [action(n) for n in range(10**6)], daemon=True).start()
    for _ in range(3):
        time.sleep(0.02)
        fork_and_check()
"""


@posix_only
def test_fork_during_a_run():
    run_child(FORK + "exe, log = visitor(1000, 50_000)\nfork_during(lambda _: exe.run(log))")


@posix_only
def test_fork_during_a_compile():
    compile_one = "executable([Stage(code(visit, f'test {os.getpid()} {n}'), (), 0, 1)], [], [])"
    run_child(FORK + f"fork_during(lambda n: {compile_one})")


FIRST_CALLS = {
    "pooling": "pw.max_pool(x, 2)",
    "deferred name": "pw.col2im(pw.im2col(x, 2), x.shape, 2)",
    "bfloat16": "pw.avg_pool(x, 2, dtype='bfloat16')",
    "foreign target": "pw.Pool('avg', 3).configure(pw.TensorSpec([9], 'f4'), target='apple-m1')",
    "dask": "pw.max_pool(sys.modules['dask.array'].from_array(x, 8), 2)",
}


@pytest.mark.sampled(0.25)
@posix_only
@pytest.mark.parametrize("name", FIRST_CALLS)
def test_fork_while_another_threads_first_call_imports(name):
    source = f"""
        import importlib.machinery
        {"import dask.array" if name == "dask" else ""}
        x, loading = np.ones((16, 16), "float32"), threading.Event()
        load = importlib.machinery.SourceFileLoader.exec_module

        def load_slowly(loader, module):
            if not loading.is_set():
                loading.set()
                time.sleep(0.3)
            load(loader, module)

        importlib.machinery.SourceFileLoader.exec_module = load_slowly
        threading.Thread(target=lambda: {FIRST_CALLS[name]}).start()
        assert loading.wait(60)
        if not (child := os.fork()):
            signal.alarm(30)
            {FIRST_CALLS[name]}
            thread = threading.Thread(target=__import__, args=["colorsys"])
            thread.start(), thread.join()
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert run_child(source) == "0"


@posix_only
def test_fork_while_another_thread_works_out_an_attribute():
    source = """
        from poolwright.core.lazy import cached_property

        class Slow:
            @cached_property
            def owner(self):
                if threading.current_thread().daemon:
                    inside.set()
                    time.sleep(60)
                return os.getpid()

        inside, slow = threading.Event(), Slow()
        threading.Thread(target=lambda: slow.owner, daemon=True).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(slow.owner != os.getpid())
        print(os.waitpid(child, 0)[1])
    """
    assert run_child(source) == "0"


def visit_all(units):
    exe, log = visitor(units)
    exe.run(log)
    return int(log[:, 0].sum())


def test_spawn():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(visit_all, [100]).get(120) == 100


def test_exit_with_work_in_flight():
    source = """
        pw.set_num_threads(3)
        x = np.ones(1 << 20, np.float32)
        run = squarer(x, HEAVY).entry(None)
        result = run(x)
        exe, log = visitor(100_000, steps=1_000_000)
        threading.Thread(target=exe.run, args=[log], daemon=True).start()
        threading.Thread(target=lambda: [run(x).size for _ in range(10**9)], daemon=True).start()
        while not log[:, 0].any():
            time.sleep(0.01)
        sys.exit(3)
    """
    run_child(source, status=3)


def test_ctrl_c_ends_a_long_call_and_all_work_on_it():
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for threads in (1, 3):
            pw.set_num_threads(threads)
            exe, log = visitor(100_000, steps=1_000_000)
            def interrupt():
                while not log[:, 0].any():
                    time.sleep(0.01)
                signal.raise_signal(signal.SIGINT)
            threading.Thread(target=interrupt).start()
            try:
                exe.run(log)
            except KeyboardInterrupt:
                done = log[:, 0].sum()
                time.sleep(0.1)
                print(done == log[:, 0].sum() < 5000)
        exe, log = visitor(1000, steps=20_000)
        print(any(exe.run(log) or threads_seen(log) > 1 for _ in range(20)))
    """
    assert run_child(source).split() == ["True"] * 3


@posix_only
def test_a_signal_handler_may_call_and_fork_in_mid_run():
    source = """
        pw.set_num_threads(3)
        exe, log = visitor(1000, steps=500_000)
        inner, inner_log = visitor(100)
        inner.run(inner_log)
        pids = []
        def handler(*_):
            inner.run(inner_log)
            pids.append(os.fork())
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        exe.run(log)
        right = (log[:, 0] == 1).all() and (inner_log[:, 0] == 2).all()
        if pids == [0]:
            os._exit(not right)
        print(right, os.wait()[1])
    """
    assert run_child(source) == "True 0"


@pytest.mark.skipif(os.name != "nt", reason="other systems grow a stack by any step")
def test_a_frame_of_several_pages_does_not_skip_the_guard_of_the_stack():
    source = """
        import ctypes
        from poolwright.runtime.records import FRAME_BYTES

        def deep(size):
            def body(k, unit):
                frame = k.printer.assign(f"alloca [{size} x i8]")
                k.printer.statement(f"store volatile i8 0, ptr {frame}")
                k.buffer(0, I64).store(unit.like(k.printer.assign(f"ptrtoint ptr {frame} to i64")))
            return executable([Stage(code(body, f"test {size}"), (), 1, 1)], [], [depth])

        depth = np.zeros(1, np.int64)
        shallow, deepest = deep(1), deep(FRAME_BYTES - 256)
        shallow.run(depth)
        # Leaves the stack as a new thread has it on Windows. Wine maps it all beforehand.
        guard = (int(depth[0]) & -4096) - 4096
        system, word = ctypes.windll.kernel32, ctypes.c_size_t
        decommit, commit, guarded = 0x4000, 0x1000, 0x104
        assert system.VirtualFree(word(guard - 4 * FRAME_BYTES), word(4 * FRAME_BYTES), decommit)
        assert system.VirtualAlloc(word(guard), word(4096), commit, guarded)
        deepest.run(depth)
        print(guard - depth[0] > 4096, flush=True)
        os._exit(0)
    """
    assert run_child(source) == "True"


@linux_only
def test_workers_start_when_needed_and_sleep_when_idle():
    source = """
        pw.set_num_threads(3)
        before = set(os.listdir("/proc/self/task"))
        workers = lambda: set(os.listdir("/proc/self/task")) - before
        for cost in (1, HEAVY):
            exe, log = visitor(1000, cost=cost)
            exe.run(log)
            print(len(workers()))
        time.sleep(0.5)
        switches = lambda: [
            line for task in sorted(workers()) for line in open(f"/proc/self/task/{task}/status")
            if line.startswith("State") or "ctxt" in line
        ]
        asleep = switches()
        time.sleep(0.2)
        print(asleep == switches(), sum("sleeping" in line for line in asleep))
    """
    assert run_child(source).split() == ["0", "2", "True", "2"]


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"),
    [
        ("", "", 6),
        ("", "2", 2),
        ("", "3,2", 3),
        ("", "64", 6),
        ("9", "2", 9),
        ("0", "many", 6),
        ("100000", "", 256),
    ],
)
def test_the_default_thread_count(monkeypatch, ours, openmp, expected):
    monkeypatch.setenv("POOLWRIGHT_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr("poolwright.runtime.cores.quota_cores", lambda: 6)
    assert default_thread_count() == expected


@linux_only
def test_the_default_thread_count_follows_affinity(monkeypatch):
    monkeypatch.delenv("POOLWRIGHT_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert default_thread_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "5", "cpu/cpu.cfs_period_us": "10"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, None),
    ],
)
def test_container_quotas(tmp_path, group, files, expected):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": group, **tree}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert quota_cores(tmp_path) == expected


def test_threadpoolctl_limits_the_pool():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    exe, log = visitor(1000, steps=20_000)
    with threadpoolctl.threadpool_limits(1):
        exe.run(log)
        assert (pw.get_num_threads(), threads_seen(log)) == (1, 1)
    assert pw.get_num_threads() == 4


NEIGHBOURS = {
    "numba": "import numba\nassert numba.njit(lambda a: a + 1)(1) == 2",
    "torch": "import torch\ntorch.set_flush_denormal(True)\ntorch.ones(500, 500).sum()",
    "pyopencl": """
import pyopencl as cl, pyopencl.array
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
assert (cl.array.zeros(queue, 4, "f4") + 1).get().all()
""",
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_another_compiler_or_thread_pool_shares_the_process(name):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not installed")
    if name == "pyopencl" and not any(str(d).startswith("opencl") for d in pw.devices()):
        pytest.skip("no OpenCL device")
    bits = np.square(np.float32(1e-20)).view(np.uint32)  # subnormal
    check = f"""
x = np.full(1000, 1e-20, np.float32)
exe = executable([Stage(code(square, f"test {{time.time()}}"), (), 1000, HEAVY)], [x], [x])
assert (exe.entry(None)(x).view(np.uint32) == {bits}).all()
"""
    run_child(check + NEIGHBOURS[name] + check)
