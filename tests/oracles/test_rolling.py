"""`rolling` against pandas, xarray and Bottleneck."""

import bottleneck as bn
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import poolwright as pw

NAN = np.nan


def prices(*shape, seed=0):
    """With scattered gaps, and one long one."""
    rng = np.random.default_rng(seed)
    x = 100 + rng.normal(size=shape).cumsum(0)
    x[rng.random(shape) < 0.05] = NAN
    x[20:32] = NAN
    return x


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("op", "method", "options", "window", "center", "least"),
    [
        ("avg", "mean", {}, 5, False, None),
        ("avg", "mean", {}, 4, True, 2),
        ("avg", "mean", {}, 10**12, False, 1),
        ("sum", "sum", {}, 6, True, 0),
        ("min", "min", {}, 3, False, 0),
        ("max", "max", {}, 100, True, 40),
        ("max", "max", {}, 100, False, None),
        ("std", "std", {"ddof": 1}, 7, False, 1),
        ("var", "var", {"ddof": 2}, 4, False, 1),
        ("median", "median", {}, 8, True, 3),
        ("quantile", "quantile", {"q": 0.3}, 5, False, 2),
    ],
)
def test_a_series_has_the_values_and_labels_that_pandas_gives(
    op, method, options, window, center, least
):
    x = pd.Series(prices(60), pd.date_range("2020", periods=60), name="close")
    expected = getattr(x.rolling(window, center=center, min_periods=least), method)(**options)
    for _ in range(2):  # the second call is found in the cache
        result = pw.rolling(x, window, op, center=center, min_count=least, **options)
        pd.testing.assert_series_equal(result, expected, rtol=1e-8)


def test_columns_of_any_number_type_give_float64():
    frame = pd.DataFrame(
        {
            "whole": [3, 1, 4, 1, 5],
            "single": np.float32([2, 7, NAN, 8, 2]),
            "flag": [True, False, True, True, False],
            "nullable": pd.array([1, None, 3, 4, 5], "Int64"),
            "maybe": pd.array([True, None, False, True, True], "boolean"),
            "boxed": np.array([1, 2.5, None, 4, 5], object),
        },
        index=list("abcde"),
    )
    expected = frame.rolling(2, min_periods=1).mean()
    pd.testing.assert_frame_equal(pw.rolling(frame, 2, min_count=1), expected)
    for name in frame:
        pd.testing.assert_series_equal(pw.rolling(frame[name], 2, min_count=1), expected[name])
    boxed = pw.rolling(frame.astype(object), 2, min_count=1)  # with pandas.NA in it
    pd.testing.assert_frame_equal(boxed, expected)
    across = pw.rolling(expected.T, 2, axis="columns")
    pd.testing.assert_frame_equal(across, expected.rolling(2).mean().T)


@pytest.mark.parametrize(
    "column", [["1", "2"], pd.date_range("2020", periods=2), pd.Categorical([1, 2]), [1j, 2]]
)
def test_a_column_that_is_no_number_is_named(column):
    with pytest.raises(pw.ValidationError, match="column 'odd'"):
        pw.rolling(pd.DataFrame({"fine": [1.0, 2.0], "odd": column}), 2)


def test_nothing_in_gives_nothing_out():
    for shape in ((0,), (0, 3), (4, 0)):
        result = pw.rolling(np.zeros(shape, "int32"), 3)
        assert (result.shape, result.dtype) == (shape, np.float64)
    frame = pd.DataFrame({"a": np.zeros(0)})
    pd.testing.assert_frame_equal(pw.rolling(frame, 3), frame.rolling(3).mean())
    assert pw.rolling(xr.DataArray(np.zeros((2, 0)), dims=["a", "t"]), 3, axis="t").shape == (2, 0)


@pytest.mark.parametrize(
    ("op", "dtype", "order", "axis"),
    [("std", "float64", "C", 0), ("max", "float32", "F", -1), ("sum", "int32", "C", 1)],
)
def test_arrays_have_the_values_and_types_that_bottleneck_gives(op, dtype, order, axis):
    x = prices(70, 50)
    x = np.array(np.nan_to_num(x) if dtype == "int32" else x, dtype, order=order)
    expected = getattr(bn, f"move_{op}")(x, 25, 10, axis)
    for out in (None, None, np.empty_like(expected)):
        result = pw.rolling(x, 25, op, axis=axis, min_count=10, out=out)
        assert_allclose(result, expected, 1e-9, strict=True)
        assert out is None or result is out


def test_an_infinity_is_a_value_of_its_own_windows_only():
    x = [1, np.inf, 2, 4, 1e300, 6, 8]
    assert_array_equal(pw.rolling(x, 2), [NAN, np.inf, np.inf, 3, 5e299, 5e299, 7])


def test_nodata_and_masks_are_gaps_too():
    expected = [1, 1, NAN, 4, 5]
    assert_array_equal(pw.rolling(np.int16([1, -9, -9, 4, 6]), 2, min_count=1, nodata=-9), expected)
    assert_array_equal(pw.rolling([1, NAN, -9, 4, 6], 2, min_count=1, nodata=-9), expected)
    masked = pw.rolling(np.ma.masked_equal([1, 0, 0, 4, 6], 0), 2, min_count=1)
    assert masked.tolist() == [1, 1, None, 4, 5]


def test_weights_for_taps_and_for_cells():
    x, volume = pd.Series(prices(60)), np.arange(1.0, 61)
    expected = x.rolling(3, win_type="triang").mean()
    assert_allclose(pw.rolling(x, 3, weights=[1, 2, 1]), expected)
    assert_allclose(pw.rolling([1.0, 2, 5, 8], 3, weights=[1, 0, 3]), [NAN, NAN, 4, 6.5])
    expected = (x * volume).rolling(3).sum() / pd.Series(volume).rolling(3).sum()
    assert_allclose(pw.rolling(x, 3, cell_weights=volume), expected)


def test_a_dataset_keeps_its_labels_and_stays_lazy():
    data = xr.Dataset(
        {
            "rain": (("time", "site"), prices(40, 3).astype("float32"), {"units": "mm"}),
            "visits": ("time", np.arange(40) % 7),
            "height": ("site", [5, 6, 7]),
        },
        {"time": pd.date_range("2020", periods=40), "site": list("abc")},
        {"title": "gauges"},
    )
    expected = data.rolling(time=4, center=True, min_periods=1).mean()
    result = pw.rolling(data, 4, axis="time", center=True, min_count=1)
    xr.testing.assert_allclose(result, expected)
    assert [result[name].dtype for name in data] == ["float32", "float64", "int64"]
    assert (result.attrs, result.rain.attrs) == (data.attrs, data.rain.attrs)
    xr.testing.assert_identical(pw.rolling(data.rain, 4, center=True, min_count=1), result.rain)
    lazy = pw.rolling(data.chunk(time=20), 4, axis="time", center=True, min_count=1)
    assert lazy.chunks["time"] == (20, 20)
    xr.testing.assert_allclose(lazy, expected)
    with pytest.raises(pw.ValidationError, match="axis=0: it must be one of the dimensions"):
        pw.rolling(data, 4)


def test_a_dask_array_keeps_chunks_that_are_shorter_than_the_window():
    x = da.arange(24, chunks=6)
    result = pw.rolling(x, 9, "sum")
    assert result.chunks == x.chunks
    assert_array_equal(result.compute(), bn.move_sum(x.compute(), 9), strict=True)


def test_a_tensor_gets_gradients():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 3, NAN, 4, 8], requires_grad=True)
    result = pw.rolling(x, 2, "max")
    assert_array_equal(result.detach(), [NAN, 3, NAN, NAN, 8])
    result.nansum().backward()
    assert x.grad.tolist() == [0, 1, 0, 0, 1]
    with pytest.raises(pw.ValidationError, match="requires gradients"):
        pw.rolling(x, 2)
    assert pw.rolling(torch.arange(3), 2)[1:].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    "bad",
    [
        {"window": 0},
        {"window": "7D"},
        {"window": 2.0},
        {"op": "adaptive_avg"},
        {"axis": 1},
        {"center": "yes"},
        {"min_count": 3},
        {"min_count": -1},
        {"stride": 2},
        {"ddof": 1},
        {"dtype": "int32"},
        {"weights": [1, 2, 3]},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(pw.ValidationError, match=f"^{next(iter(bad))}="):
        pw.rolling(np.zeros(5), **{"window": 2} | bad)
