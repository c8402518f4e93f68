"""Variances and deviations, against exact fractions and NumPy."""

import statistics

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import poolwright as pw
from tests.support.arrays import DTYPES, values
from tests.support.compare import check


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_type_gives_numpys_variance(library, rng, dtype):
    x = values(rng, (9, 40), dtype)
    expected = sliding_window_view(x.astype(float), (3, 5)).var((2, 3), ddof=1)
    actual = library.var_pool(x, (3, 5), stride=1, ddof=1)
    wide = dtype == "float64" or dtype.endswith(("int32", "int64"))
    assert actual.dtype == ("float64" if wide else "float32")
    assert_allclose(actual, expected, rtol=1e-9 if wide else 1e-4)


@pytest.mark.parametrize(
    ("dtype", "offset", "step"),
    [
        ("float32", 2.0**23, 1),
        ("float32", 3e38, 2.0**104),
        ("float64", 2.0**52, 1),
        ("float64", -1e308, 2.0**971),
        ("float64", 1e-300, 1e-306),
        ("uint16", 65530, 1),
        ("int32", -(2**31), 1),
        ("int64", 2**62 + 500, 1),
        ("uint64", 2**64 - 9, 1),
    ],
)
def test_an_offset_costs_no_digits(device, rng, dtype, offset, step):
    steps = rng.integers(0, 3, (3, 2000)) * (rng.random((3, 2000)) < [[1], [0.002], [0]])
    x = np.array(offset, dtype) + steps.astype(dtype) * np.array(step, dtype)
    expected = [[statistics.pstdev(row)] for row in x.tolist()]
    actual = pw.std_pool(x, (1, 2000), device=device)
    assert_allclose(actual, expected, rtol=1e-4 if actual.itemsize == 4 else 1e-9)
    assert actual[2] == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("cells", [225, 100_000, 3_000_000])
def test_a_spike_in_the_first_cell_magnifies_no_rounding(device, dtype, cells):
    x = np.full(cells, 0.1, dtype)
    x[0] = 1234.567
    expected = (float(x[0]) - float(x[1])) ** 2 * (cells - 1) / cells**2
    actual = pw.var_pool(x, cells, device=device)
    assert_allclose(actual, expected, rtol=1e-4 if dtype == "float32" else 1e-9)


def test_odd_cells_touch_only_their_own_windows(device):
    x = np.tile([1.0, 3.0], 40)
    x[[10, 30, 50]] = np.nan, np.inf, 1e300
    expected = np.ones(79)
    expected[[9, 10, 29, 30]], expected[[49, 50]] = np.nan, 5e299
    assert_allclose(pw.std_pool(x, 2, stride=1, device=device), expected, rtol=1e-12)
    assert_array_equal(pw.var_pool([np.inf, np.nan, 1e308], 1, device=device), [np.nan, np.nan, 0])


def test_weights_count_as_repeats(library, rng):
    x, taps, areas = 1e8 + rng.random(40), rng.integers(1, 4, 5), rng.integers(1, 4, 40)
    windows = zip(*(sliding_window_view(a, 5) for a in (x - 1e8, areas)), strict=True)
    expected = [np.cov(cells, fweights=taps * area) for cells, area in windows]
    actual = library.var_pool(x, weights=taps, cell_weights=areas, stride=1, ddof=1)
    assert_allclose(actual, expected, rtol=1e-9)
    assert_allclose(library.var_pool([1e6, 0.3, 0.3], weights=[1e-20, 1, 1]), 0.5e-8, rtol=1e-6)


def test_too_few_cells_for_ddof(library):
    x = np.array([1.0, -9.0, 2.0, 4.0, -9.0, -9.0])
    assert_array_equal(library.var_pool(x, 2, nodata=-9, ddof=1), [np.nan, 2, -9])
    assert_array_equal(library.var_pool(x, 2, nodata=-9, ddof=1, min_count=2), [-9, 2, -9])


@pytest.mark.parametrize("name", ["var_pool", "std_pool"])
def test_codes_have_the_spread_of_their_real_values(device, rng, name):
    codes, quant = values(rng, (8, 30), "uint8"), pw.Quant(0.05, 100)
    actual = check(name, codes, 4, quant=quant, dtype="float32", device=device)
    blocks = (codes[:, :28].reshape(2, 4, 7, 4) - 100.0) * 0.05
    assert_allclose(actual, getattr(blocks, name[:3])((1, 3)), rtol=1e-4)


def test_attributes_say_what_was_done():
    xr = pytest.importorskip("xarray")
    x = xr.DataArray([1.0, 3.0], dims="t", attrs={"units": "m s-1", "cell_methods": "z: mean"})
    assert pw.var_pool(x, 2).attrs == {"units": "(m s-1)2", "cell_methods": "z: mean t: variance"}
    assert [*pw.std_pool(x, 2).attrs.values()] == ["m s-1", "z: mean t: standard_deviation"]


@pytest.mark.parametrize("ddof", [-1, np.nan, np.inf, "1", None])
def test_a_bad_ddof_is_refused(ddof):
    with pytest.raises(pw.ValidationError, match="ddof="):
        pw.std_pool([1.0, 2.0], 2, ddof=ddof)


@pytest.mark.parametrize("name", ["var", "std"])
def test_gradients_are_pytorchs(rng, name):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.standard_normal((6, 9)) + 1e6, requires_grad=True)
    with torch.no_grad():
        x[:3, :3] = 7
    actual = getattr(pw, f"{name}_pool")(x, 3, stride=2, ddof=1)
    expected = getattr(x.unfold(0, 3, 2).unfold(1, 3, 2), name)((2, 3))
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))
    noise = torch.tensor(rng.standard_normal(9), requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: getattr(pw, f"{name}_pool")(x, 3), noise)
    assert pw.std_pool(noise.float(), 3).dtype == torch.float32


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("window", [(5, 5), (4, 8), (15, 15), (1, 63), (40, 50)])
def test_float32_sums_keep_the_bound_in_sliding_windows(rng, window):
    """Bands of spikes on a flat field, of noise in the last digit, and at the ends of the range."""
    shape = (60, 300)
    spikes = np.where(rng.random(shape) < 0.5 / np.prod(window), 1234.567, 0.1)
    ripples = 2.0**23 + (rng.random(shape) < rng.random((60, 1)) ** 4)
    ends = [rng.uniform(-1, 1, shape) * scale for scale in (3e38, 1e-22, 1e-36)]
    x = np.concatenate([spikes, ripples, *ends]).astype("float32")
    some = sliding_window_view(x.astype(float), window)[::3, ::17]
    expected = (some - some[..., :1, :1]).std((2, 3))
    assert_allclose(pw.std_pool(x, window, stride=1)[::3, ::17], expected, rtol=2e-5)
