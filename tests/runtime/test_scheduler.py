"""Every unit is done once, on the threads allowed, in the standard float mode."""

import ctypes
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolwright as pw
from poolwright.codegen.program import Code, Hazard, Stage
from poolwright.codegen.types import I64
from poolwright.runtime import hazards, launch
from poolwright.runtime.records import STATE
from poolwright.runtime.threads import thread_limit
from tests.runtime.child import linux_only
from tests.runtime.programs import (
    HEAVY,
    code,
    executable,
    square,
    squarer,
    threads_seen,
    visitor,
)

pytestmark = pytest.mark.unsampled

SLOW = 20_000  # steps of a unit, so that a thousand units give any worker time to join


def most_threads_seen(exe, log, **options):
    seen = []
    for _ in range(5):
        exe.run(log, **options)
        seen.append(threads_seen(log))
    return max(seen)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("cost", [1, 300_000, HEAVY])
def test_every_unit_is_done_once(threads, cost):
    pw.set_num_threads(threads)
    for units in [0, 1, 2, 3, 5, 8, 9, 63, 1000, 4099]:
        exe, log = visitor(units, cost=cost)
        for _ in range(20):
            exe.run(log)
        assert (log[:, 0] == 20).all()


def test_a_call_of_many_time_slices_does_every_unit_once():
    exe, log = visitor(2000, steps=200_000)
    exe.run(log)
    assert (log[:, 0] == 1).all()


def test_heavy_work_is_shared_and_light_work_is_not():
    assert 2 <= most_threads_seen(*visitor(1000, SLOW)) <= 4
    assert most_threads_seen(*visitor(1000, SLOW, cost=launch.THREAD_COST)) == 1


def test_the_clock_that_times_the_spinning_tells_short_calls_apart():
    (exe, log), times = visitor(10), set()
    for _ in range(200):
        exe.run(log)
        times.add(STATE.last_job_time)
    assert len(times) == 200


def test_a_call_can_be_held_to_one_thread():
    assert most_threads_seen(*visitor(1000, SLOW), threads=1) == 1


def test_a_thread_limit_holds_for_its_own_thread_and_block():
    with thread_limit(1), ThreadPoolExecutor(1) as other:
        with thread_limit(2):
            assert most_threads_seen(*visitor(1000, SLOW)) == 2
        assert most_threads_seen(*visitor(1000, SLOW)) == 1
        assert other.submit(most_threads_seen, *visitor(1000, SLOW)).result() > 1
    assert most_threads_seen(*visitor(1000, SLOW)) > 1


def test_a_part_does_only_its_units():
    exe, log = visitor(10)
    exe.run(log, part=(3, 7))
    exe.run(log, part=(9, 9))
    assert log[:, 0].tolist() == [0, 0, 0, 1, 1, 1, 1, 0, 0, 0]
    for part in [(-1, 3), (5, 4), (0, 11)]:
        with pytest.raises(ValueError, match="outside"):
            exe.run(log, part=part)


def stash(k, unit):
    (k.buffer(2, I64) + unit).store((k.buffer(0, I64) + unit).load())


def fetch_reversed(k, unit):
    (k.buffer(1, I64) + unit).store((k.buffer(2, I64) + (k.parameter(0) - unit)).load())


def reverser(x):
    """Each unit of the second stage reads what another thread wrote in the first."""
    stages = [Stage(code(body), (x.size - 1,), x.size, 1 << 20) for body in (stash, fetch_reversed)]
    return executable(stages, [x], [x], shared_bytes=x.nbytes)


def test_a_stage_sees_all_of_the_one_before():
    x = np.arange(5000)
    run = reverser(x).entry(None)
    for _ in range(500):
        x += 1
        assert np.array_equal(run(x), x[::-1])


@pytest.mark.parametrize("one_plan", [True, False])
def test_python_threads_share_plans_workspace_and_pool(one_plan):
    with pw.MemoryGroup():
        runs = [reverser(np.arange(50_000)).entry(None) for _ in range(6)]

    def hammer(number):
        x = np.arange(50_000) * (number + 1)
        return all(np.array_equal(runs[0 if one_plan else number](x), x[::-1]) for _ in range(100))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(hammer, range(6)))


def test_the_thread_count_may_change_during_a_run():
    exe, log = visitor(300, steps=2000)
    done = threading.Event()

    def fiddle():
        count = 0
        while not done.wait(0.0002):
            count += 1
            pw.set_num_threads(count % 8 + 1)

    with ThreadPoolExecutor(1) as pool:
        fiddling = pool.submit(fiddle)
        for _ in range(100):
            exe.run(log)
        done.set()
        fiddling.result()
    assert (log[:, 0] == 100).all()


@pytest.mark.parametrize("n", [0, -1, 257, 2.0, True, "2", None])
def test_a_bad_thread_count_is_refused(n):
    with pytest.raises(pw.ValidationError, match="1 to 256"):
        pw.set_num_threads(n)


SIGNALLING_NAN = np.array(0x7FA00000, np.uint32).view(np.float32)
needs_flags = pytest.mark.skipif("not hazards.flags_are_kept()", reason="no exception flags here")


@needs_flags
@pytest.mark.parametrize(
    ("hazard", "value"),
    [(Hazard.OVERFLOW, 1e30), (Hazard.UNDERFLOW, 1e-30), (Hazard.INVALID, SIGNALLING_NAN)],
)
def test_only_the_pieces_that_raise_a_hazard_are_redone(hazard, value):
    x = np.full(1000, 3, np.float32)
    x[[0, 500, 999]] = value
    run = squarer(x, HEAVY, hazard).entry(None)
    for _ in range(2):  # before and after the exact kernel is compiled
        assert np.flatnonzero(run(x) != 9).tolist() == [0, 500, 999]
        assert (run(x)[[0, 500, 999]] == -1).all()
    assert (squarer(x, HEAVY, ~hazard).entry(None)(x) != -1).all()


@needs_flags
def test_a_flag_of_the_callers_is_no_hazard_and_a_failed_compile_is_an_exception():
    def broken():
        raise ZeroDivisionError

    x = np.full(4, 3, np.float32)
    stage = Stage(code(square), (), 4, 1, 0, Hazard.OVERFLOW, Code("test broken", broken))
    run = executable([stage], [x], [x]).entry(None)
    huge = 1e308
    assert huge * huge == np.inf
    y = run(x)
    assert (y == 9).all()
    with pytest.raises(ZeroDivisionError):
        run(x * 1e30)


def test_without_flags_the_careful_kernel_does_everything(monkeypatch):
    monkeypatch.setattr(hazards, "flags_are_kept", lambda: False)
    x = np.ones(5, np.float32)
    assert (squarer(x, 1, Hazard.OVERFLOW).entry(None)(x) == -1).all()


def test_this_machine_keeps_flags():
    """Else every float kernel would quietly be the slow one."""
    assert hazards.flags_are_kept()


@linux_only
def test_kernels_ignore_the_callers_float_mode_and_leave_it_alone(rng):
    libm = ctypes.CDLL("libm.so.6")
    upward, all_but_inexact = (0x800, 0x1D) if platform.machine() == "x86_64" else (0x400000, 0xF)
    x = rng.random(10_000, np.float32)
    x[0] = 1e-25
    nearest = x * x
    run = squarer(x, HEAVY).entry(None)
    libm.fesetround(upward)
    try:
        libm.feclearexcept(all_but_inexact)
        y = run(x)
        flags = libm.fetestexcept(all_but_inexact)
        rounded_up = x * x
    finally:
        libm.fesetround(0)
    assert np.array_equal(y, nearest)
    assert flags == 0
    assert not np.array_equal(rounded_up, nearest)
