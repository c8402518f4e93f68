"""The handler for NVIDIA GPUs, between stand-ins for XLA and for the driver."""

import ctypes
import itertools
from ctypes import addressof, c_int32, c_int64
from types import SimpleNamespace

import numpy as np
import pytest

from poolwright.devices import accelerator, cuda, xla
from poolwright.runtime import xla_records as records

pytestmark = pytest.mark.unemulated
CONTEXT, STREAM, BLOCK, CONSTANT, X, Y = (number << 12 for number in range(1, 7))
INITIALISE, EXECUTE = 2, 3
_numbers = itertools.count()


def words(address, count):
    return (c_int64 * count).from_address(address)


class Machine:
    """Keeps a `log` of what the handler asks for. Its program has one stage, in two grids."""

    def __init__(self, monkeypatch, workspace=0, flag=None, constants=(), status=0):
        self.log, self.kept, self.flag, self.status = [], [], flag, status
        self.buffer_count = 2 + len(constants) + (flag is not None) + bool(workspace)
        self.text = xla.call_text("mock", str(next(_numbers)))
        stream = SimpleNamespace(allocate=lambda _: accelerator.Block(CONSTANT), finish=list)
        stream.write = lambda block, data: self.log.append(("send", block.address, data.tolist()))
        device = SimpleNamespace(context=CONTEXT, prepare=lambda s: s.number, stream=lambda: stream)
        shape = {"parameters": (-7,), "units": accelerator.MOST_GROUPS + 5}
        stage, unaligned = (SimpleNamespace(number=n, threads=64, **shape) for n in (1, 2))
        executable = SimpleNamespace(
            device=device, stages=[stage], unaligned_stages=[unaligned], workspace_bytes=workspace
        )
        loaded = xla.Loaded(executable, constants, {} if flag is None else {2: "too large"})
        monkeypatch.setitem(xla.LOADERS, "mock", lambda *c: self.log.append(c[-1]) or loaded)
        monkeypatch.setattr(cuda, "address_of", self.pointer)

    def pointer(self, name):
        method = getattr(self, name)
        kind = ctypes.CFUNCTYPE(*[c_int64] * method.__code__.co_argcount)
        self.kept.append(kind(lambda *arguments: method(*arguments) or 0))
        return ctypes.cast(self.kept[-1], ctypes.c_void_p).value

    def cuCtxGetCurrent(self, _):
        self.log.append("ask")

    def cuCtxPushCurrent(self, context):
        self.log.append(("push", context))

    def cuCtxPopCurrent(self, _):
        self.log.append("pop")

    def cuLaunchKernel(self, function, x, y, z, threads, b, c, shared, stream, table, extra):
        assert (y, z, b, c, shared, stream, extra) == (1, 1, 1, 1, 0, STREAM, 0)
        arguments = [words(place, 1)[0] for place in words(table, 2 + self.buffer_count)]
        self.log.append((function, x, threads, *arguments))
        return self.status

    def cuMemcpyDtoHAsync(self, host, source, size, stream):
        assert (source, size, stream) == (BLOCK, 4, STREAM)
        c_int32.from_address(host).value = self.flag

    def cuStreamSynchronize(self, stream):
        self.log.append("wait")

    def new_error(self, request):
        self.log.append(ctypes.string_at(words(request, 3)[2]).decode())
        return 1

    def stream(self, request):
        words(request, 4)[3] = STREAM

    def device_number(self, request):
        c_int32.from_address(request + 24).value = 3

    def allocate(self, request):
        self.log.append(("allocate", *words(request, 6)[3:5]))
        words(request, 6)[5] = BLOCK

    def free(self, request):
        self.log.append(("free", *words(request, 5)[3:]))

    def array(self, *items):
        self.kept.append((c_int64 * len(items))(*items))
        return addressof(self.kept[-1])

    def keep(self, record):
        self.kept.append(record)
        return addressof(record)

    def call(self, handler="on_cuda", stage=EXECUTE, x=X):
        """Gives what was logged meanwhile."""
        names = "new_error", "stream", "device_number", "allocate", "free"
        api = self.keep(records.Api(**{name: self.pointer(name) for name in names}))
        inputs, results = (
            self.array(self.keep(records.Buffer(type=11, data=at, rank=1, shape=self.array(9))))
            for at in (x, Y)
        )
        start = self.keep(ctypes.create_string_buffer(self.text.encode()))
        frame = records.Frame(api=api, stage=stage, input_count=1, inputs=inputs)
        frame.result_count, frame.results = 1, results
        frame.attribute_count, frame.attribute_kinds = 1, self.array(4)
        frame.attributes = self.array(self.keep(records.Text(start, len(self.text))))
        self.log = []
        self.failed = bool(xla.handler(handler)(addressof(frame)))
        return self.log


def launches(function, *buffers):
    most = accelerator.MOST_GROUPS
    grids = (function, most, 64, 0, -7, *buffers), (function, 5, 64, most, -7, *buffers)
    return [("push", CONTEXT), *grids]


@pytest.mark.parametrize("handler", ["on_cuda", "on_cuda_in_graphs"])
def test_kernels_are_loaded_first_and_then_only_queued(monkeypatch, handler):
    machine = Machine(monkeypatch)
    assert machine.call(handler, INITIALISE) == ["cuda:3"]
    assert machine.call(handler) == [*launches(1, X, Y), "pop"]
    assert machine.call(handler, x=X + 4) == ["cuda:3", *launches(2, X + 4, Y), "pop"]
    assert not machine.failed


@pytest.mark.parametrize("flag", [0, 2])
def test_constants_a_flag_and_workspace(monkeypatch, flag):
    machine = Machine(monkeypatch, workspace=1000, flag=flag, constants=[np.uint8([5, 6])])
    assert machine.call(stage=INITIALISE) == ["cuda:3", ("send", CONSTANT, [5, 6])]
    queued = launches(1, X, CONSTANT, Y, BLOCK, BLOCK + 256)
    told = ["too large"] * bool(flag)
    wanted = [("allocate", 1256, 16), *queued, "wait", "pop", *told, ("free", 1256, BLOCK)]
    assert (machine.call(), machine.failed) == (wanted, bool(flag))
    assert machine.call("on_cuda_in_graphs") == [records.TROUBLES["graph"]]


def test_a_failed_launch_is_reported(monkeypatch):
    machine = Machine(monkeypatch, status=700)
    assert machine.call()[1:] == [*launches(1, X, Y)[:2], "pop", records.TROUBLES["cuda"]]
    assert machine.failed
