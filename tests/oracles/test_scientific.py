"""The reference and the product agree with SciPy, scikit-image and xarray."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats
from skimage import measure, util

KERNELS = [(3, 3), (4, 6), (1, 9), (25, 16), (51, 51)]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("op", ["max", "min"])
def test_sliding_extremes(library, rng, op, kernel):
    x = rng.integers(0, 2**16, (30, 41), "uint16")
    assert_array_equal(
        getattr(library, f"{op}_pool")(x, kernel, stride=1, padding="same_lower"),
        getattr(ndimage, f"{op}imum_filter")(x, kernel, mode="nearest"),
        strict=True,
    )


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("kernel", KERNELS)
def test_sliding_mean(library, rng, kernel):
    x = rng.random((30, 41))
    assert_allclose(
        library.avg_pool(x, kernel, stride=1, padding="same_lower", count_include_pad=True),
        ndimage.uniform_filter(x, kernel, mode="constant"),
        rtol=1e-12,
    )


@pytest.mark.parametrize("block", [(2, 2, 2), (1, 3, 4)])
def test_mode(library, rng, block):
    labels = rng.integers(0, 4, (4, 6, 40), "uint32")
    blocks = util.view_as_blocks(labels, block)
    expected = stats.mode(blocks.reshape(*blocks.shape[:3], -1), axis=-1).mode
    assert_array_equal(library.mode_pool(labels, block), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bool"])
@pytest.mark.parametrize("op", ["sum", "max"])
def test_blocks_with_partial_edges(library, rng, op, dtype):
    x = rng.integers(0, 256, (7, 11, 38)).astype(dtype)
    assert_array_equal(
        getattr(library, f"{op}_pool")(x, (2, 3, 4), ceil_mode=True),
        measure.block_reduce(x, (2, 3, 4), getattr(np, op)),
        strict=True,
    )


@pytest.mark.filterwarnings("ignore:.*(All-NaN|empty slice)")
@pytest.mark.parametrize(("op", "method"), [("avg", "mean"), ("max", "max"), ("min", "min")])
def test_blocks_that_skip_nan(library, rng, op, method):
    x = np.where(rng.random((23, 47)) < 0.8, np.nan, rng.random((23, 47)))
    blocks = xarray.DataArray(x, dims=("y", "x")).coarsen(y=3, x=4, boundary="pad")
    expected = getattr(blocks, method)().values
    assert np.isnan(expected).any()
    actual = getattr(library, f"{op}_pool")(x, (3, 4), ceil_mode=True, nodata=np.nan)
    assert_allclose(actual, expected, rtol=1e-12)


def test_min_count(library, rng):
    x = np.where(rng.random(90) < 0.4, np.nan, rng.random(90))
    expected = xarray.DataArray(x, dims="t").rolling(t=5, min_periods=3).mean().values
    actual = library.avg_pool(x, 5, stride=1, padding=[(4, 0)], nodata=np.nan, min_count=3)
    assert_allclose(actual, expected, rtol=1e-12)


def test_masked_blocks(library, rng):
    x = np.ma.MaskedArray(rng.random((12, 40)), rng.random((12, 40)) < 0.7)
    expected = x.reshape(6, 2, 20, 2).mean((1, 3))
    actual = library.avg_pool(x, 2)
    assert_array_equal(actual.mask, expected.mask)
    assert_allclose(actual.compressed(), expected.compressed(), rtol=1e-12)


def test_an_l1_mean_of_huge_cells_is_finite(library):
    y = library.lp_pool(np.array([1.5e308, -1.1e308]), 2, p=1, mean=True)
    np.testing.assert_allclose(y, [1.3e308], rtol=1e-14)
