"""Long moving windows, against cumulative sums, SciPy and the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolwright as pw
from tests.support.arrays import stored, values
from tests.support.compare import check
from tests.support.probes import favouring


def moving(op, x, window, **options):
    operator = pw.Pool(op, window, stride=1, padding=[(window - 1, 0)], axes=0, **options)
    with favouring("running_lines"):
        plan = operator.configure(pw.TensorSpec(x.shape, x.dtype, strides=x.strides))
    assert plan.name == "running_lines"
    return plan.run(x)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("shape", "order", "window"),
    [
        ((50_001,), "C", 50),
        ((300_000,), "C", 1000),
        ((250_000,), "C", 100_000),
        ((9000, 3), "C", 2500),
        ((9000, 37), "C", 5000),
        ((700, 21), "F", 200),
    ],
)
def test_a_moving_mean_skips_absent_cells(rng, shape, order, window):
    x = np.array(rng.integers(0, 1000, shape), float, order=order)
    x[rng.random(shape) < 0.3] = np.nan
    total, count = (np.cumsum(a, 0) for a in (np.nan_to_num(x), ~np.isnan(x)))
    for running in (total, count):
        running[window:] -= running[:-window].copy()
    expected = np.where(count >= window // 2, total / count.clip(1), np.nan)
    assert_array_equal(moving("avg", x, window, nodata=np.nan, min_count=window // 2), expected)


@pytest.mark.parametrize("window", [1000, 30_000])
def test_odd_cells_touch_only_their_own_windows(window):
    x = np.full(400_000, 0.1, "float32")
    x[[50_000, 150_000, 250_000]] = np.nan, np.inf, 3e38
    expected = np.full(len(x), 0.1)
    for at, result in ((50_000, np.nan), (150_000, np.inf), (250_000, 3e38 / window)):
        expected[at : at + window] = result
    assert_allclose(moving("avg", x, window), expected, rtol=1e-5)
    assert_array_equal(moving("std", x, window) == 0, expected == 0.1)


def test_a_moving_maximum_is_scipys(rng):
    ndimage = pytest.importorskip("scipy.ndimage")
    x = rng.standard_normal(200_000).cumsum()
    expected = ndimage.maximum_filter1d(x, 20_001, mode="nearest", origin=10_000)
    assert_array_equal(moving("max", x, 20_001, nodata=np.nan), expected)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("std_pool", "float64", {"padding": "same", "pad_mode": "reflect"}),
        ("var_pool", "float32", {"padding": 400, "stride": 3}),
        ("min_pool", "float64", {"padding": "same", "return_indices": "window"}),
        ("avg_pool", "float64", {"padding": 90, "count_include_pad": True, "nodata": 0}),
        ("lp_pool", "float32", {"p": 3, "padding": 90, "pad_mode": "constant", "pad_value": 1}),
    ],
)
def test_any_statistic_and_border(rng, name, dtype, options):
    step = -2 if "p" in options else 1
    x = stored(values(rng, (2, 700), dtype, "special"), steps=[1, step])
    with favouring("running_lines"):
        check(name, np.ma.masked_greater(x, 2), 301, axes=1, **{"stride": 1} | options)
