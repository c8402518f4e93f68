"""Compiled programs: threads, errors, dropped plans, and other processes."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from tests.support.compare import assert_same

jax = pytest.importorskip("jax")

from jax.experimental import serialize_executable  # noqa: E402

from poolwright.devices import xla  # noqa: E402

pytestmark = pytest.mark.unemulated


def largest(library, x):
    return library.max_pool(x, 2, layout="NHWC")


def on_host(array):
    return jax.device_put(array, jax.devices("cpu")[0])


@pytest.fixture
def loads(monkeypatch):
    """The device of each plan that is made for a handler."""
    import poolwright.jax  # noqa: F401

    devices, load = [], xla.LOADERS["step"]
    monkeypatch.setitem(xla.LOADERS, "step", lambda *call: devices.append(call[-1]) or load(*call))
    return devices


def test_threads_share_a_program_and_none_needs_python(rng, loads):
    inputs = rng.standard_normal((4, 3, 128, 128, 16)).astype("float32")
    inputs[1, :, ::31, 5] = np.nan  # which only the exact kernel gets right
    program = jax.jit(partial(largest, pw)).lower(on_host(inputs[0])).compile()
    assert loads == ["cpu"]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: np.asarray(program(x)), [*map(on_host, inputs)] * 8))
    assert_same(results, [largest(reference, x) for x in inputs] * 8)
    assert loads == ["cpu"]


def test_a_program_outlives_its_plan(rng, loads, monkeypatch):
    monkeypatch.setattr(xla.table().record, "mask", 1)  # two slots
    inputs = [rng.integers(0, 99, (count, 4, 4, 1), "uint8") for count in range(1, 5)]
    program, kept = jax.jit(partial(largest, pw)), len(xla.table().bound)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: np.asarray(program(on_host(x))), inputs * 10))
    assert_same(results, [largest(reference, x) for x in inputs] * 10)
    assert len(loads) > len(inputs)
    assert len(xla.table().bound) <= kept + 2


def test_a_kernel_can_refuse_what_it_reads(platform):
    unpool = jax.jit(lambda indices: pw.max_unpool(indices + 0.5, indices, (4,)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="name a cell of its own plane"):
        unpool(np.int32([1, 4])).block_until_ready()
    assert unpool(np.int32([1, 3])).tolist() == [0, 1.5, 0, 3.5]


def test_a_plan_with_workspace(platform, rng):
    x = rng.integers(0, 1000, (1, 600, 700, 1), "int32")
    mean = partial(pw.avg_pool, kernel="global", layout="NHWC")
    assert jax.jit(mean)(x).item() == reference.avg_pool(x, "global", layout="NHWC").item()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"number": np.int64(3)}, "did not make this foreign call"),
        ({"call": xla.call_text("step", '["pool",[["op","best"]],null,[0]]')}, "op='best'"),
    ],
)
def test_a_call_that_cannot_be_made_is_an_error(loads, attributes, message):
    x = on_host(np.ones(2, "float32"))
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.ffi.ffi_call("poolwright", jax.typeof(x))(x, **attributes).block_until_ready()


OTHER_PROCESS = """
import pickle, sys
import jax, poolwright.jax
from jax.experimental.serialize_executable import deserialize_and_load

saved, x = pickle.load(sys.stdin.buffer)
program = deserialize_and_load(*saved, backend="cpu", execution_devices=jax.devices("cpu")[:1])
print(program(x).tolist())
"""


def test_a_saved_program_runs_in_another_process(rng):
    x = rng.integers(0, 99, (2, 4, 4, 1), "uint8")
    saved = serialize_executable.serialize(
        jax.jit(partial(largest, pw)).lower(on_host(x)).compile()
    )
    command = [sys.executable, "-c", OTHER_PROCESS]
    done = subprocess.run(command, input=pickle.dumps((saved, x)), capture_output=True, check=True)
    assert done.stdout.decode().strip() == str(largest(reference, x).tolist())
