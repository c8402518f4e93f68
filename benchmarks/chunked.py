"""The `dask` suite: Dask arrays held in memory, from building the graph to the computed result.

Block reductions race `dask.array.coarsen`. The random draws also meet Dask's sliding windows and
PyTorch under `map_blocks`, which gets chunks of whole planes and so needs no halo.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

import poolwright as pw
from benchmarks import draws
from benchmarks.arrays import dense
from poolwright.bench.cases import Case
from poolwright.bench.harness import Run, Suite
from poolwright.bench.ours import call_of

CHUNK_BYTES = 16 << 20
REDUCTIONS = {"max": np.max, "min": np.min, "avg": np.mean, "sum": np.sum, "nanmean": np.nanmean}
BLOCKS = [
    dense("volume-2x2x2", "avg", (256, 512, 512), "uint16", (2, 2, 2)),
    dense("volume-1x2x2", "max", (256, 512, 512), "uint8", (1, 2, 2)),
    dense("volume-4x4x4", "avg", (128, 512, 512), "float32", (4, 4, 4)),
    dense("image-2", "avg", (6000, 6000), "float32", 2),
    dense("image-8", "sum", (8192, 8192), "uint8", 8),
    dense("raster-10", "nanmean", (6000, 6000), "float32", 10),
    dense("raster-100", "avg", (4000, 4000), "float64", 100),
    Case("photo-4", "avg", (4000, 6000, 3), "uint8", "HWC", 4),
]


def chunked(case, axes):
    """The input, with the longest of `axes` halved until a chunk is small, and in whole strides."""
    import dask.array as da

    x = case.input()
    strides = {axis: w.stride for axis, w in zip(case.pooled_axes, case.windows, strict=True)}
    chunk = list(x.shape)
    while math.prod(chunk) * x.itemsize > CHUNK_BYTES and any(chunk[a] > 1 for a in axes):
        longest = max(axes, key=chunk.__getitem__)
        chunk[longest] = -(-chunk[longest] // 2)
    chunk = [-(-n // strides.get(axis, 1)) * strides.get(axis, 1) for axis, n in enumerate(chunk)]
    return da.from_array(x, chunk, name=False).map_blocks(np.copy, meta=x).persist()


def computing(build, threads):
    import dask

    return Run(lambda: dask.compute(build(), scheduler="threads", num_workers=threads)[0])


def ours(case, threads):
    x, (op, options) = chunked(case, case.pooled_axes), call_of(case)
    function = getattr(pw, f"{op}_pool")
    yield computing(partial(function, x, case.kernel, layout=case.layout, **options), threads)


def coarsen(case, threads):
    import dask.array as da

    if case.is_blocks and case.op in REDUCTIONS and "float16" not in case.dtype:
        factors = {axis: w.kernel for axis, w in zip(case.pooled_axes, case.windows, strict=True)}
        x = chunked(case, case.pooled_axes)
        yield computing(partial(da.coarsen, REDUCTIONS[case.op], x, factors, True), threads)


def sliding(case, threads):
    import dask.array as da

    padded = any(w.before or w.overhang > 0 for w in case.windows)
    extreme = case.op in ("max", "min") and case.dilation == 1  # which repeated edges leave alone
    if case.group == "blocks" or case.op not in REDUCTIONS or "float16" in case.dtype:
        return
    if padded and not extreme:
        return
    x, axes, rank = chunked(case, case.pooled_axes), case.pooled_axes, len(case.shape)
    along = dict(zip(axes, case.windows, strict=True))
    pads = [(w.before, max(0, w.overhang)) if (w := along.get(a)) else (0, 0) for a in range(rank)]
    starts = [slice(None, None, along[a].stride if a in along else 1) for a in range(rank)]
    taps = [slice(None, None, case.dilation)] * len(axes)

    def build():
        windows = da.lib.stride_tricks.sliding_window_view(
            da.pad(x, pads, "edge") if padded else x,
            [w.span for w in case.windows],
            axes,
            automatic_rechunk=False,
        )
        return REDUCTIONS[case.op](windows[*starts, *taps], axis=tuple(range(rank, windows.ndim)))

    yield computing(build, threads)


def pytorch(case, threads):
    import torch

    from poolwright.bench.peers.pytorch import _function

    function = _function(case)
    if case.group == "blocks" or not function or case.op == "max_indices" or "bf" in case.dtype:
        return
    torch.set_num_threads(1)

    def pool(block):
        tensor = torch.from_numpy(block.reshape(case.batched(block.shape)))
        tensor = tensor.movedim(-1, 1) if case.channels_last else tensor
        pooled = function(tensor.float() if case.is_integer else tensor)
        pooled = (pooled.movedim(1, -1) if case.channels_last else pooled).numpy()
        return pooled.reshape(pooled.shape[-block.ndim :])

    x = chunked(case, [axis for axis, letter in enumerate(case.layout) if letter in "NC"])
    chunks = [
        (case.pooled_shape[a],) if a in case.pooled_axes else c for a, c in enumerate(x.chunks)
    ]
    meta = np.empty((0,) * x.ndim, "float32" if case.is_integer else x.dtype)
    yield computing(partial(x.map_blocks, pool, chunks=chunks, meta=meta), threads)


def suite(options):
    drawn = [case for case in draws.suite(options).cases if case.op != "im2col"]
    cases = [replace(case, group="blocks") for case in BLOCKS]
    cases += [replace(case, name=f"draw-{case.name}", group="draws") for case in drawn]
    racing = {"poolwright": "ours", "coarsen": "coarsen", "sliding": "sliding", "torch": "pytorch"}
    return Suite("dask", cases, {name: f"{__name__}:{runs}" for name, runs in racing.items()})
