"""Labelled arrays, with xarray's own `coarsen` as the oracle."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import poolwright as pw
from poolwright import reference

BLOCKS = {"lon": 4, "lat": 2}


@pytest.fixture
def field(rng):
    values = rng.random((3, 6, 10)).astype("float32")
    values[rng.random(values.shape) < 0.3] = np.nan
    values[0, :2, :4] = np.nan
    coords = {
        "time": xr.date_range("2020-01-01", periods=3),
        "lat": ("lat", np.linspace(50, 45, 6), {"units": "degrees_north"}),
        "lon": np.arange(10),
        "height": 2.0,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "rain", {"units": "mm"})


@pytest.mark.parametrize(("op", "method"), [("avg", "mean"), ("max", "max"), ("min", "min")])
def test_equals_coarsen(field, op, method):
    result = getattr(pw, f"{op}_pool")(field, BLOCKS)
    xr.testing.assert_allclose(result, getattr(field.coarsen(BLOCKS, boundary="trim"), method)())
    assert (result.name, result.attrs) == ("rain", {"units": "mm"})
    assert result.lat.attrs == {"units": "degrees_north"}


def test_a_layout_does_what_names_do(field):
    xr.testing.assert_identical(
        pw.avg_pool(field, (2, 4), layout="TYX"), pw.avg_pool(field, BLOCKS)
    )


def test_stays_lazy(field):
    result = pw.avg_pool(field.chunk(lat=4), BLOCKS)
    assert isinstance(result.data, da.Array)
    xr.testing.assert_allclose(result.compute(), pw.avg_pool(field, BLOCKS))


def test_fill_values_and_nan_are_both_absent():
    marked = {"_FillValue": np.float32(-9), "missing_value": -8}
    x = xr.DataArray(np.float32([1, -9, np.nan, 4, -8, np.nan]), dims="x", attrs=marked)
    assert pw.avg_pool(x, {"x": 2}).values.tolist() == [1, 4, -9]
    counts = xr.DataArray(np.int16([1, -9, 3, 4]), dims="x", attrs={"_FillValue": np.int16(-9)})
    total = pw.sum_pool(counts, {"x": 2})
    assert total.values.tolist() == [1, 7]
    assert total.attrs["_FillValue"].dtype == total.dtype
    assert pw.sum_pool(counts, {"x": 2}, nodata=4).values.tolist() == [-8, 3]


@pytest.mark.parametrize(
    ("along", "options", "centres"),
    [
        ([0, 10, 20, 30, 40], {"ceil_mode": True}, [5, 25, 45]),
        ([0, 10, 20, 30, 40], {"padding": 1}, [-5, 15, 35]),
        ([0, 10, 20, 30, 40], {"stride": {"x": 1}, "dilation": 3}, [15, 25]),
        ([0, 1, 4, 9, 16], {"ceil_mode": True}, [0.5, 6.5, 16]),
        (list("abcde"), {"ceil_mode": True}, list("ace")),
    ],
)
def test_coordinates_are_window_centres(along, options, centres):
    x = xr.DataArray(np.zeros(5, "float32"), {"x": along})
    assert pw.max_pool(x, {"x": 2}, **options).x.values.tolist() == centres


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("step", ["D", "MS"])
def test_times_are_window_centres(calendar, step):
    x = xr.DataArray(
        np.zeros(4), {"t": xr.date_range("2021-01-01", None, 4, step, calendar=calendar)}
    )
    assert pw.max_pool(x, {"t": 2}).t.values.tolist() == x.coarsen(t=2).max().t.values.tolist()


def test_coordinates_of_two_dimensions(field):
    field = field.assign_coords(distance=field.lat * 3 + field.lon**2)
    expected = field.coarsen(lat=2, lon=2).max()
    xr.testing.assert_allclose(pw.max_pool(field, {"lat": 2, "lon": 2}), expected)


def test_adaptive_global_and_pyramid(field):
    assert pw.adaptive_avg_pool(field, {"lon": 4}).lon.values.tolist() == [0.75, 3.25, 5.75, 8.25]
    whole = pw.max_pool(field, {"lat": "global", "lon": "global"})
    np.testing.assert_array_equal(whole[:, 0, 0], field.max(["lat", "lon"]))
    assert [level.sizes["lat"] for level in pw.pyramid(field, {"lat": 2})] == [3, 2, 1]


def test_indices(field):
    _, indices = pw.max_pool(field, BLOCKS, return_indices=True)
    _, expected = reference.max_pool(
        field.values, (2, 4), layout="CHW", nodata=np.nan, return_indices=True
    )
    np.testing.assert_array_equal(indices, expected)
    assert indices.dims == field.dims


def test_a_dataset(field):
    x = xr.Dataset(
        {"rain": field, "zonal": field.isel(lon=0, drop=True), "day": ("time", [1, 2, 3])}
    )
    x.attrs["title"] = "weather"
    result = pw.avg_pool(x, BLOCKS)
    xr.testing.assert_allclose(result, x.coarsen(BLOCKS, boundary="trim").mean())
    assert result.attrs == x.attrs


@pytest.mark.parametrize("decoded", [False, True])
def test_cell_bounds_become_window_bounds(field, decoded):
    x = field.to_dataset().assign(edges=(("lat", "side"), field.lat.values[:, None] + [0.5, -0.5]))
    x.lat.attrs["bounds"] = "edges"
    x = xr.decode_cf(x, decode_coords="all") if decoded else x
    result = pw.max_pool(x, {"lat": 4}, ceil_mode=True)
    np.testing.assert_array_equal(result.edges, [[50.5, 46.5], [46.5, 44.5]])
    assert (result.lat.attrs | result.lat.encoding)["bounds"] == "edges"


def test_more_dimensions_than_layouts_have_letters():
    x = xr.DataArray(np.arange(64.0).reshape((2,) * 6), dims=list("abcdef"))
    xr.testing.assert_equal(pw.max_pool(x, {"c": 2}), x.coarsen(c=2).max())


@pytest.mark.parametrize(
    ("call", "mend"),
    [
        (lambda x: pw.max_pool(x, {"latitude": 2}), "'time', 'lat', 'lon'"),
        (lambda x: pw.max_pool(x, 2), "layout"),
        (lambda x: pw.max_pool(x, BLOCKS, layout="TYX"), "drop layout"),
        (lambda x: pw.max_pool(x, BLOCKS, stride=(1, 2)), "dict by dimension"),
        (lambda x: pw.max_pool(x, BLOCKS, stride={"time": 2}), "pooled dimensions"),
        (lambda x: pw.max_pool(x.to_dataset(), 2), "needs a dict"),
        (lambda x: pw.max_pool(x, BLOCKS, out=x), "drop out"),
        (lambda x: pw.im2col(x, 2, layout="CHW"), r"x\.values"),
    ],
)
def test_refusals(field, call, mend):
    with pytest.raises(pw.ValidationError, match=mend):
        call(field)
