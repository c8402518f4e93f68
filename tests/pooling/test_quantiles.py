"""Medians and quantiles, against NumPy and SciPy."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import poolwright as pw

METHODS = ["linear", "lower", "higher", "nearest", "midpoint"]
SAME = {"stride": 1, "padding": "same"}


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("window", "q"), [(4, 0.5), (11, 0.35), (101, 0.29)])
def test_quantiles_are_those_of_numpy(device, rng, method, window, q):
    x = rng.normal(size=400)
    x[rng.integers(0, 300, 20)] = np.nan
    windows, options = sliding_window_view(x, window), {"stride": 1, "device": device}
    for nodata, oracle in ((None, np.quantile), (np.nan, np.nanquantile)):
        got = pw.quantile_pool(x, window, q, method=method, nodata=nodata, **options)
        np.testing.assert_allclose(got, oracle(windows, q, axis=1, method=method), 1e-14, 1e-15)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("dtype", "size", "rank", "mode", "theirs"),
    [
        ("uint8", 3, 4, "edge", "nearest"),
        ("int16", 7, 5, "symmetric", "reflect"),
        ("float32", 5, 23, "reflect", "mirror"),
        ("int64", 21, 220, "wrap", "wrap"),
        ("uint8", 19, 300, "constant", "constant"),
    ],
)
def test_rank_filters_are_those_of_scipy(device, rng, dtype, size, rank, mode, theirs):
    ndimage = pytest.importorskip("scipy.ndimage")
    x, options = rng.integers(0, 250, (40, 70)).astype(dtype), SAME | {"device": device}
    disk = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3
    got = pw.quantile_pool(
        x, size, rank / (size**2 - 1), method="nearest", pad_mode=mode, **options
    )
    np.testing.assert_array_equal(got, ndimage.rank_filter(x, rank, size, mode=theirs), strict=True)
    got = pw.median_pool(x, footprint=disk, pad_mode=mode, **options)
    np.testing.assert_array_equal(got, ndimage.median_filter(x, footprint=disk, mode=theirs))


def test_the_ends_of_a_type_neither_overflow_nor_lose_digits(device):
    most, huge = 2**63 - 1, np.finfo("float32").max
    whole = np.array([most, most - 3, -most - 1, most, most, most - 10])
    assert pw.median_pool(whole, 2, device=device).tolist() == [most - 1, -1, most - 5]
    assert pw.quantile_pool(whole[4:], 2, 0.25, device=device).tolist() == [most - 7]
    x = np.array([huge, huge, -huge, huge, np.inf, np.inf, 1, np.inf], "float32")
    assert pw.median_pool(x, 2, device=device).tolist() == [huge, 0, np.inf, np.inf]
    assert pw.quantile_pool(x, 2, 0.75, device=device).tolist() == [huge, huge / 2, np.inf, np.inf]


@pytest.mark.parametrize("q", [None, -0.1, 1.5, 50, math.nan, "0.5", [0.25, 0.75], 1j])
def test_a_bad_q_is_refused(q):
    with pytest.raises(pw.ValidationError, match="from 0 to 1"):
        pw.quantile_pool([1.0, 2.0], 2, q)


def test_a_bad_method_is_refused():
    with pytest.raises(pw.ValidationError, match="midpoint"):
        pw.quantile_pool([1.0, 2.0], 2, 0.5, method="hazen")
