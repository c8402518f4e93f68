"""Results are ordinary arrays, workspace is shared as promised, and nothing grows for ever."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import poolwright as pw
from poolwright.codegen.program import Stage
from poolwright.runtime import loader
from poolwright.runtime.calls import CallCache
from poolwright.runtime.memory import empty
from poolwright.runtime.records import STATE
from poolwright.runtime.targets import host_target
from tests.runtime.programs import HEAVY, code, executable, square, squarer, visit

MIB = 1 << 20


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (3, 5), (300, 500), (3, 1 << 20)])
def test_a_result_is_an_aligned_array_that_owns_its_data(shape):
    y = empty(shape, np.int16)
    y[...] = 7
    assert (type(y), y.shape, y.base) == (np.ndarray, shape, None)
    assert y.flags.owndata and y.flags.writeable and y.flags.c_contiguous and y.flags.aligned
    assert y.ctypes.data % 64 == 0
    assert np.array_equal(pickle.loads(pickle.dumps(y)), y)


def test_a_result_can_be_resized_and_restored_in_place():
    y = empty((5,), np.int64)
    y[:] = range(5)
    y.resize(100_000, refcheck=False)
    assert y[:6].tolist() == [0, 1, 2, 3, 4, 0]
    y.resize(2, refcheck=False)
    assert y.tolist() == [0, 1]
    y.__setstate__(np.arange(7).__reduce__()[2])
    assert y.tolist() == list(range(7))


def test_a_result_may_have_any_order_of_axes():
    assert empty((2, 3, 4), np.uint8, (12, 1, 3)).transpose(0, 2, 1).flags.c_contiguous


@pytest.mark.parametrize("length", [1 << 58, 1 << 62])
def test_a_result_too_large_for_the_machine_is_a_memory_error(length):
    with pytest.raises(MemoryError):
        empty((length,), np.float64)


def test_large_blocks_are_reused_once_freed_and_only_then():
    first = empty((40 * MIB,), np.uint8)
    first[-1] = 123
    view = first[-1:]
    del first
    second = empty((40 * MIB,), np.uint8)
    assert not np.shares_memory(view, second)
    del view
    assert empty((40 * MIB,), np.uint8)[-1] == 123


def test_spare_blocks_are_bounded(rng):
    for size in rng.integers(1, 300 * MIB, 200):
        empty((size,), np.uint8)
        assert 0 <= STATE.spare_bytes <= 256 * MIB


def scratch_user(scratch_bytes):
    log = np.zeros((100, 2), np.int64)
    return executable([Stage(code(visit), (0,), 100, HEAVY, scratch_bytes)], [], [log]), log


def test_plans_of_a_group_share_one_aligned_workspace():
    with pw.MemoryGroup() as group:
        members = [scratch_user(size) for size in (100, 50_000, 3000)]
    outsider = scratch_user(100)
    assert group.nbytes == max(exe.workspace_bytes for exe, _ in members)
    addresses = set()
    for exe, log in (*members, outsider):
        exe.run(log)
        addresses.add(group.address)
        inside = (group.address <= log[:, 1]) & (log[:, 1] < group.address + group.nbytes)
        assert (inside == (exe is not outsider[0])).all()
        assert not (log[:, 1] % 64).any()
    assert [address % 4096 for address in addresses] == [0]


def test_a_workspace_too_large_for_the_machine_is_a_memory_error():
    exe, log = scratch_user(1 << 55)
    with pytest.raises(MemoryError):
        exe.run(log)
    assert not log.any()


def traced_growth(action, repeats):
    """The bytes that stay allocated, and the peak, over the second of two rounds."""
    tracemalloc.start()
    try:
        for _ in range(2):
            gc.collect()
            before = tracemalloc.get_traced_memory()[0]
            tracemalloc.reset_peak()
            for number in range(repeats):
                action(number)
        peak = tracemalloc.get_traced_memory()[1]
        gc.collect()
        return tracemalloc.get_traced_memory()[0] - before, peak - before
    finally:
        tracemalloc.stop()


def test_a_run_with_out_allocates_nothing():
    exe, log = scratch_user(10_000)
    assert traced_growth(lambda _: exe.run(log), 10)[1] < 1000


@pytest.mark.unemulated
def test_memory_is_flat_over_many_calls():
    x, calls = np.ones(8, np.float32), CallCache()
    exe = squarer(x)
    run = exe.entry(None)
    calls.keep_launch(exe.described, x, "max")
    assert traced_growth(lambda _: (run(x), calls.call(x, None, "max")), 10_000)[0] < 1000


@pytest.mark.unemulated
def test_memory_is_flat_over_many_shapes_and_groups():
    calls = CallCache(limit=8)

    def new_shape(number):
        x = np.ones(number + 1, np.float32)
        with pw.MemoryGroup():
            calls.keep_launch(squarer(x).described, x)
        assert calls.call(x, None).all()

    assert traced_growth(new_shape, 300)[0] < 100_000


def test_an_executable_outlives_the_eviction_of_its_kernel():
    x = np.full(4, 3, np.float32)
    kernel = code(square, "test evicted")
    run = executable([Stage(kernel, (), 4, 1)], [x], [x]).entry(None)
    library = weakref.ref(loader.load(kernel, host_target()))
    loader._place.cache_clear()
    assert (run(x) == 9).all()
    assert library() is not None
    del run
    assert library() is None
