"""A lazy pyramid has the levels of the one in memory, and reads each chunk once."""

import collections
import random

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import poolwright as pw
from poolwright.core.levels import resolve_levels
from poolwright.interop.dask.tiles import tiling
from tests.lazy.test_dask import chunks_by_reference, one_thread, random_chunks  # noqa: F401
from tests.support import arrays
from tests.support.compare import assert_conforms


def check_lazy(x, chunks, room, factor, **options):
    with dask.config.set({"array.chunk-size": f"{4 * room * x.itemsize}B"}):
        lazy = pw.pyramid(da.from_array(x, tuple(chunks), name=False), factor, **options)
    levels = list(dask.compute(*lazy))
    assert [(a.shape, a.dtype) for a in lazy] == [(a.shape, a.dtype) for a in levels]
    assert_conforms(levels, "pyramid", x, factor, **options)
    for level in lazy[:2]:
        assert level.blocks[(0,) * x.ndim].compute().shape == tuple(c[0] for c in level.chunks)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(30))
def test_any_chunks(seed, chunks_by_reference):  # noqa: F811
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    layout, shape = choose.choice([("W", (150,)), ("HW", (37, 50)), ("DCW", (21, 2, 45))])
    op = choose.choice(["avg", "avg", "sum", "max", "min", "mode", "mode"])
    dtype = choose.choice(["uint8", "int16", "float16"])
    x, options = arrays.values(rng, shape, dtype, "ties"), {}
    if choose.random() < 0.25:
        x = np.ma.MaskedArray(x, rng.random(shape) < 0.7)
    elif choose.random() < 0.3:
        options["nodata"] = 1
    steps = [tuple(choose.choices([1, 2, 3], k=len(layout.replace("C", "")))) for _ in range(4)]
    factor = choose.choice([2, 2, 3, 20, steps])
    chunks = random_chunks(shape, seed)
    check_lazy(x, chunks, choose.choice([1, 300, 10**6]), factor, op=op, layout=layout, **options)


@pytest.mark.parametrize("op", ["avg", "mode"])
def test_on_kernels(op, rng):
    check_lazy(rng.integers(0, 5, (70, 66), "uint16"), (35, 33), 1, 2, op=op)
    check_lazy(rng.integers(0, 5, (96, 100), "uint16"), (32, 32), 1, 2, op=op, nodata=3)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("op", ["avg", "mode"])
@pytest.mark.parametrize("labelled", [False, True])
def test_each_chunk_is_read_once(op, labelled, chunks_by_reference):  # noqa: F811
    reads = collections.Counter()

    def read(chunk, block_id=None):
        reads[block_id] += 1
        return chunk

    x = da.ones((90, 60), dtype="uint8", chunks=(25, 21)).map_blocks(read, meta=np.uint8([[]]))
    with dask.config.set({"array.chunk-size": "1kB"}):
        levels = pw.pyramid(xr.DataArray(x) if labelled else x, op=op)
    assert len(dask.compute(*levels)) == 7
    assert list(reads.values()) == [1] * 12


@pytest.mark.parametrize("chunk", [(1, 2000, 2000), (64, 64, 64), (101, 101, 101), (2000, 7, 900)])
def test_tiles_stay_small_whatever_the_chunks(chunk):
    shape, room = (2000, 2000, 2000), 2**24
    edges = [[*range(0, size, side), size] for size, side in zip(shape, chunk, strict=True)]
    depth, tiles = tiling(edges, resolve_levels(shape, "DHW", 2, None), room)
    assert depth >= 1
    assert np.prod([np.diff(along.edges).max() for along in tiles]) <= 4 * max(room, np.prod(chunk))


def test_an_empty_batch():
    levels = pw.pyramid(da.zeros((0, 4, 4), dtype="uint8"), layout="NHW", op="sum")
    assert [(a.shape, a.dtype) for a in dask.compute(*levels)] == [
        ((0, 2, 2), "u8"),
        ((0, 1, 1), "u8"),
    ]
