"""Medians have no parts to merge, so a window's chunks are gathered."""

import numpy as np
import pytest

import poolwright as pw

da, xr = pytest.importorskip("dask.array"), pytest.importorskip("xarray")


def test_medians_of_chunks_are_those_of_the_whole(rng):
    x = rng.normal(size=(3, 40, 50))
    lazy = da.from_array(x, (2, 7, 16))
    whole = pw.median_pool(lazy, "global", layout="CHW").compute()
    np.testing.assert_array_equal(whole, np.median(x, (1, 2), keepdims=True))
    labelled = xr.DataArray(lazy, dims=["band", "y", "x"])
    got = pw.quantile_pool(labelled, {"y": 10, "x": 5}, 0.3, method="lower")
    blocks = np.quantile(x.reshape(3, 4, 10, 10, 5), 0.3, (2, 4), method="lower")
    np.testing.assert_array_equal(got.values, blocks)


def test_a_pyramid_of_medians_pools_the_input_itself(rng):
    x = rng.integers(0, 1000, (32, 64)).astype("uint16")
    for source in (x, da.from_array(x, 12)):
        for level in map(np.asarray, pw.pyramid(source, op="median")):
            rows, columns = level.shape
            blocks = x.reshape(rows, 32 // rows, columns, -1)
            np.testing.assert_array_equal(level, np.rint(np.median(blocks, (1, 3))))
