"""Each contender takes a case and its input, a dense CUDA tensor, and gives a `Run` or None."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import torch

import poolwright as pw
from poolwright.bench.peers import pytorch
from poolwright.core.dtypes import as_dtype


class Run(NamedTuple):
    call: Callable
    wait: Callable  # given what the last call returned
    tensor: Callable  # one of the call's results, as a CUDA tensor in the case's layout


def _synchronize(_):
    torch.cuda.synchronize()


def bound(case, x):
    """The plain function call, allocation included."""
    options = {"layout": case.layout}
    if not case.op.startswith("adaptive"):
        options |= {"stride": case.stride or case.kernel, "padding": case.padding}
        options["ceil_mode"] = case.ceil_mode
    if case.op == "max_indices":
        return functools.partial(pw.max_pool, x, case.kernel, return_indices=True, **options)
    function = pw.im2col if case.op == "im2col" else getattr(pw, f"{case.op}_pool")
    return functools.partial(function, x, case.kernel, **options)


def cuda(case, x):
    return Run(bound(case, x), _synchronize, lambda y: y)


def opencl(case, x):
    import pyopencl.array

    queue, pool = _opencl_queue()
    host = x.view(torch.uint8).cpu().numpy().view(as_dtype(case.dtype))
    array = pyopencl.array.to_device(queue, host, allocator=pool)

    def tensor(y):
        return torch.from_numpy(y.get().view("uint8")).cuda().view(getattr(torch, y.dtype.name))

    return Run(bound(case, array), lambda _: queue.finish(), tensor)


@functools.cache
def _opencl_queue():
    import pyopencl.tools

    queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
    return queue, pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))


def eager(case, x, wrap=lambda function: function):
    function = pytorch._function(case)
    if case.is_global:
        reduce = torch.mean if case.op == "avg" else torch.amax
        function = functools.partial(reduce, dim=tuple(range(2, x.ndim)), keepdim=True)
    if not case.channels_last:
        return Run(functools.partial(wrap(function), x), _synchronize, lambda y: y)
    call = functools.partial(wrap(function), x.movedim(-1, 1))
    return Run(call, _synchronize, lambda y: y.movedim(1, -1))


def compiled(case, x):
    torch.compiler.reset()
    return eager(case, x, lambda function: torch.compile(lambda x: function(x), dynamic=False))


def xla(case, x):
    if case.op not in ("max", "avg"):
        return None
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    windows = dict(zip(case.pooled_axes, case.windows, strict=True))
    each = [windows.get(axis) for axis in range(x.ndim)]
    placing = {
        "window_dimensions": [w.kernel if w else 1 for w in each],
        "window_strides": [w.stride if w else 1 for w in each],
        "padding": [(w.before, max(0, w.overhang)) if w else (0, 0) for w in each],
    }

    @jax.jit
    def pool(x):
        if case.op == "max":
            return jax.lax.reduce_window(x, -jax.numpy.inf, jax.lax.max, **placing)
        ones = jax.numpy.ones([w.size if w else 1 for w in each], "float32")
        sums, counts = (
            jax.lax.reduce_window(cells, 0.0, jax.lax.add, **placing)
            for cells in (x.astype("float32"), ones)
        )
        return (sums / counts).astype(x.dtype)

    call = functools.partial(pool, jax.numpy.from_dlpack(x))
    return Run(call, jax.block_until_ready, torch.from_dlpack)


OURS = {"cuda": cuda, "opencl": opencl}
PEERS = {"eager": eager, "compile": compiled, "jax": xla}
