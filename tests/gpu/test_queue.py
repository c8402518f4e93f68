"""Launches on an NVIDIA GPU, with a stand-in for the driver."""

import ctypes
from ctypes import c_int64
from types import SimpleNamespace

import pytest

from poolwright.devices import accelerator, cuda


@pytest.mark.unemulated
@pytest.mark.parametrize(("status", "current"), [(0, 11), (0, 0), (700, 12)])
def test_each_grid_is_launched_in_the_gpus_context_until_one_fails(monkeypatch, status, current):
    log = []

    def launch(function, x, y, z, threads, b, c, shared, stream, table, extra):
        assert (y, z, b, c, shared, extra) == (1, 1, 1, 1, 0, 0)
        arguments = [c_int64.from_address(at).value for at in (c_int64 * 4).from_address(table)]
        log.append((function, x, threads, stream, *arguments))
        return status | 1 << 40  # half of the register is undefined

    word = ctypes.CFUNCTYPE(c_int64, c_int64)
    driver = {
        "cuCtxGetCurrent": word(
            lambda at: setattr(c_int64.from_address(at), "value", current) or 0
        ),
        "cuCtxPushCurrent": word(lambda context: log.append(context) or 0),
        "cuCtxPopCurrent": word(lambda _: log.append("pop") or 0),
        "cuLaunchKernel": ctypes.CFUNCTYPE(*[c_int64] * 12)(launch),
    }
    addresses = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in driver.items()}
    monkeypatch.setattr(cuda, "address_of", lambda name: addresses.get(name, 0))
    most = accelerator.MOST_GROUPS
    stage = SimpleNamespace(threads=64, parameters=(-7,), units=most + 5)
    queue = cuda.Queue(SimpleNamespace(context=11, prepare=lambda _: 3), [stage])
    assert queue.run(2, 4096, 1 << 47) == status
    grids = [(3, most, 64, 2, 0, -7, 4096, 1 << 47), (3, 5, 64, 2, most, -7, 4096, 1 << 47)]
    assert log == (grids if current == 11 else [11, *grids[: 1 if status else 2], "pop"])
    with pytest.raises(TypeError):
        queue.run(2, None)
