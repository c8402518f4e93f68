"""`--device cuda`: a suite's cases, grown past a GPU's cache, and the contenders for them.

Calls are queued back to back, so that the host's share is hidden unless it is the larger. The
floor is a copy of as many bytes. "poolwright-first" is a first call, with empty caches.
"""

import atexit
import functools
import math
import shutil
import tempfile
from dataclasses import replace

import numpy as np

import poolwright as pw
from benchmarks.filters.job import Job
from benchmarks.xla import reduce_window
from poolwright.bench.cases import Case
from poolwright.bench.harness import OURS, Run
from poolwright.bench.ours import operator_of, plain_call
from poolwright.core.dtypes import as_dtype
from poolwright.devices import find_device

TRAFFIC_BYTES = 1 << 29
TINY_BYTES = 1 << 15  # such a case is left as it is, to show what a call costs the host
FILTER_CELLS = 1 << 24
SAMPLE_CELLS = 1 << 16

LAYERS = {
    f"{OURS}-first": "first",
    OURS: "ours",
    f"{OURS}-opencl": "opencl",
    "eager": "eager",
    "compiled": "compiled",
    "jax": "xla",
    "floor": "floor",
}
FILTERS = {f"{OURS}-first": "first", OURS: "ours", "cupy": "cupy_filter", "floor": "floor"}


def setting():
    device = find_device("cuda")
    return {"gpu": device.model, "driver": device.driver}


def moved(make):
    """The suite that `make` gives, on the GPU. It is empty if its cases are only for a CPU."""

    def suite(options):
        found = make(options)
        if found.name == "jax":
            return replace(found, cases=[*found.cases, *_grown_steps(found.cases)])
        if found.name == "torch":
            from benchmarks import pytorch_cuda

            return pytorch_cuda.suite()
        if found.name == "filters":
            cases, racing = [_grown_job(job) for job in found.cases], FILTERS
        else:
            is_plain = found.contenders.get(OURS) == "poolwright.bench.ours:runs"
            cases, racing = [*map(_grown, _with_halves(found.cases * is_plain))], LAYERS
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
        environment = {
            "POOLWRIGHT_CACHE_DIR": f"{folder}/ours",
            "CUDA_CACHE_PATH": f"{folder}/driver",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        contenders = {name: f"{__name__}:{function}" for name, function in racing.items()}
        cases = list({case.id: case for case in cases}.values())
        return replace(found, cases=cases, contenders=contenders, environment=environment)

    return suite


def _with_halves(cases):
    for case in cases:
        yield replace(case, view="")
        if case.dtype == "float32" and "N" in case.layout:
            yield replace(case, view="", dtype="float16")


def _grown(case):
    """A larger batch, or else a larger image."""
    if sum(case.traffic()) < TINY_BYTES:
        return case
    axes = [0] if "N" in case.layout else case.pooled_axes
    return replace(case, shape=_scaled(case.shape, axes, TRAFFIC_BYTES / sum(case.traffic())))


def _grown_steps(jobs):
    for job in (job for job in jobs if job.case.op != "network"):
        for dtype in ("float32", "bfloat16"):
            yield replace(job, case=_grown(replace(job.case, dtype=dtype)), source="large-")


def _grown_job(job):
    axes = [axis for axis, size in enumerate(job.shape) if size > 4]
    return replace(job, shape=_scaled(job.shape, axes, FILTER_CELLS / math.prod(job.shape)))


def _scaled(shape, axes, times):
    factor = max(1, round(times ** (1 / len(axes))))
    return tuple(size * (factor if axis in axes else 1) for axis, size in enumerate(shape))


def _tensor(case):
    """The same in every process."""
    import torch

    torch.manual_seed(case.seed)
    x = torch.rand(case.shape, device="cuda")
    if case.op == "nanmean":
        x[x < 0.1] = math.nan
    x = x < 0.5 / case.taps if case.dtype == "bool" else x * 100 if case.is_integer else x
    x = x.to(getattr(torch, case.dtype))
    torch.cuda.synchronize()
    return x


@functools.lru_cache(maxsize=8)
def _image(shape, dtype, absent):
    import cupy

    return cupy.asarray(Job("", shape, dtype, None, {}, absent=absent).input())


def _queued(call, tensor=lambda y: y, **more):
    """Only a sample of each result comes to the host. `tensor` gives it in the case's layout."""
    import torch

    def sample(returned):
        found = []
        for part in returned if isinstance(returned, tuple) else [returned]:
            y = torch.from_dlpack(tensor(part))
            cells = y.reshape(-1)[:: y.numel() // SAMPLE_CELLS | 1].double()
            found += [np.array(y.shape), cells.cpu().numpy()]
        return tuple(found)

    torch.cuda.synchronize()
    return Run(call, sample, **{"wait": lambda _: torch.cuda.synchronize()} | more)


def _our_call(case):
    if isinstance(case, Case):
        return plain_call(case, _tensor(case))
    return functools.partial(case.ours, _image(case.shape, case.dtype, case.absent))


def first(case, threads):
    yield _queued(_our_call(case), cold=True)


def ours(case, threads):
    label = ""
    if isinstance(case, Case):
        spec = pw.TensorSpec(case.shape, case.dtype, layout=case.layout)
        label = operator_of(case).configure(spec, device="cuda").name
    yield _queued(_our_call(case), label=label)


def floor(case, threads):
    import torch

    if isinstance(case, Case):
        size = sum(case.traffic())
    else:
        size = _image(case.shape, case.dtype, case.absent).nbytes + _our_call(case)().nbytes
    source = torch.rand(size // 8, device="cuda")
    call = functools.partial(torch.empty_like(source).copy_, source)
    yield replace(_queued(call), result=lambda _: None)


def opencl(case, threads):
    import pyopencl.array
    import torch

    queue, pool = _opencl_queue()
    host = _tensor(case).view(torch.uint8).cpu().numpy().view(as_dtype(case.dtype))
    x = pyopencl.array.to_device(queue, host, allocator=pool)

    def tensor(y):
        return torch.from_numpy(y.get().view("uint8")).view(getattr(torch, y.dtype.name))

    yield _queued(plain_call(case, x), tensor, wait=lambda _: queue.finish())


@functools.cache
def _opencl_queue():
    import pyopencl.tools

    queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
    return queue, pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))


def _is_layer(case):
    """The frameworks visit every tap, which would take minutes on wide windows."""
    is_wide = case.taps * math.prod(case.pooled_shape) > 256 * math.prod(case.shape)
    return "N" in case.layout and not case.is_integer and not is_wide


def eager(case, threads, wrap=lambda function: function):
    import torch

    from poolwright.bench.peers import pytorch

    if not _is_layer(case) or (function := pytorch._function(case)) is None:
        return
    x = _tensor(case)
    if case.is_global and case.op in ("avg", "max"):
        reduce = torch.mean if case.op == "avg" else torch.amax
        function = functools.partial(reduce, dim=tuple(range(2, x.ndim)), keepdim=True)
    axis = -1 if case.channels_last else 1
    call = functools.partial(wrap(function), x.movedim(axis, 1))
    yield _queued(call, lambda y: y.movedim(1, axis))


def compiled(case, threads):
    import torch

    torch.compiler.reset()
    return eager(case, threads, lambda f: torch.compile(lambda x: f(x), dynamic=False))


def xla(case, threads):
    import jax

    if case.op not in ("max", "avg") or not _is_layer(case):
        return
    pool = jax.jit(functools.partial(reduce_window, case))
    call = functools.partial(pool, jax.numpy.from_dlpack(_tensor(case)))
    yield _queued(call, wait=jax.block_until_ready)


def cupy_filter(job, threads):
    """Where CuPy's `ndimage` has the job's filter."""
    import cupy
    from cupyx.scipy import ndimage

    x, name = _image(job.shape, job.dtype, job.absent), getattr(job.ours, "name", "")
    given = getattr(job.ours, "keywords", {})
    given = {key: cupy.asarray(v) if isinstance(v, np.ndarray) else v for key, v in given.items()}
    name = name.removeprefix("poolwright.")
    if name.startswith("ndimage."):
        yield _queued(functools.partial(getattr(ndimage, name[8:]), x, **given))
    modes = {"edge": "nearest", "reflect": "mirror", None: name == "max_pool" and "nearest"}
    mode = modes.get(given.get("pad_mode"))
    if given.get("padding") != "same" or not mode or "layout" in given:
        return
    size = next(iter(job.ours.arguments), given.get("kernel"))
    window = {"footprint": given["footprint"]} if "footprint" in given else {"size": size}

    def weighted():
        if "footprint" in given:
            return ndimage.correlate(x, given["footprint"] / given["footprint"].sum(), mode=mode)
        if not isinstance(given["weights"], tuple):
            return ndimage.correlate(x, given["weights"], mode=mode)
        y = x
        for axis, taps in enumerate(given["weights"]):
            y = ndimage.correlate1d(y, cupy.asarray(taps / taps.sum()), axis, mode=mode)
        return y

    def mean(x):
        return ndimage.uniform_filter(x, size, mode=mode)

    def deviation():
        """By the formula that loses digits."""
        y = x.astype("float32", copy=False)
        return cupy.sqrt((mean(y * y) - mean(y) ** 2).clip(0))

    calls = {
        "median_pool": lambda: ndimage.median_filter(x, **window, mode=mode),
        "max_pool": lambda: ndimage.maximum_filter(x, **window, mode=mode),
        "avg_pool": weighted if size is None else lambda: mean(x),
        "sum_pool": weighted,
        "std_pool": deviation,
    }
    if name in calls:
        yield _queued(calls[name])
