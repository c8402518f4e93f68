"""Every variable of an xarray object is pooled or refused, and its attributes stay true."""

import copy

import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr
from rasterio.control import GroundControlPoint

import poolwright as pw

pytestmark = pytest.mark.filterwarnings("ignore:Use `@`", "ignore:Transform that is non-rect")


def line(values, **attrs):
    return xr.DataArray(values, dims="x", name="v", attrs=attrs)


@pytest.fixture
def stored(tmp_path):
    """Writes an array, and reads it as netCDF4 does: masked by its fills and its valid range."""

    def through_a_file(array):
        array.to_netcdf(tmp_path / "out.nc")
        with netCDF4.Dataset(tmp_path / "out.nc") as file:
            return file["v"][:].tolist()

    return through_a_file


@pytest.mark.parametrize("lazy", [False, True])
def test_durations_dates_and_complex_numbers(lazy):
    hours = np.array([1, 9, 2, "NaT", 4, "NaT", "NaT", "NaT", "NaT"], "m8[h]").astype("m8[ns]")
    waves = np.complex64([1, 9j, 2, complex(np.nan, 7), 4j, 2, 0, 0, 0])
    x = xr.Dataset(
        {"sun": line(hours), "z": line(waves), "at": line(np.datetime64("2000") + hours)}
    )
    expected, x = x.coarsen(x=3), x.chunk(2) if lazy else x
    mean = pw.avg_pool(x, {"x": 3}).compute()
    xr.testing.assert_allclose(mean.z, expected.mean().z)
    np.testing.assert_array_equal(mean.sun, np.array([4, 4, "NaT"], "m8[h]"))
    np.testing.assert_array_equal(mean["at"], np.datetime64("2000") + mean.sun)
    total = pw.sum_pool(x[["sun", "z"]], {"x": 3}).compute()
    np.testing.assert_array_equal(total.sun, np.array([12, 4, "NaT"], "m8[h]"))
    assert (total.z.values.tolist(), total.z.dtype) == ([3 + 9j, 2 + 4j, 0], "complex64")


def test_dates_in_a_time_zone():
    days = pd.date_range("2020", periods=4, tz="Asia/Tokyo")
    result = pw.max_pool(xr.Dataset({"at": ("x", days)}), {"x": 2})
    assert list(result["at"].data) == [days[1], days[3]]


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (pw.avg_pool, ["a", "b"]),
        (pw.mode_pool, pd.Categorical(["a", "b"])),
        (pw.max_pool, [1j, 2j]),
        (pw.sum_pool, pd.date_range("2000", periods=2)),
        (pw.lp_pool, pd.to_timedelta([1, 2], "h")),
    ],
)
def test_what_cannot_be_pooled_is_refused_by_name(function, values):
    x = xr.Dataset({"fine": ("x", [1.0, 2]), "odd": ("x", values), "note": "text"})
    with pytest.raises(pw.ValidationError, match="'odd'"):
        function(x, {"x": 2})
    assert function(x.drop_vars("odd"), {"x": 2}).note == "text"


def test_min_count_beside_integers():
    x = xr.Dataset({"a": line([1, np.nan, 2, 3, 4]), "b": line(np.uint8([1, 3, 5, 7, 9]))})
    whole = pw.avg_pool(x, {"x": 2}, min_count=2)
    assert (whole.b.values.tolist(), whole.b.dtype) == ([2, 6], "uint8")
    partial = pw.avg_pool(x, {"x": 2}, min_count=2, ceil_mode=True)
    np.testing.assert_array_equal(partial.to_dataarray(), [[np.nan, 2.5, np.nan], [2, 6, np.nan]])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("dtype", "fill"), [("uint8", 255), ("int16", 0), ("int64", -1)])
def test_a_sum_gets_a_marker_that_none_reaches(dtype, fill, lazy, stored):
    x = line(np.array([fill - 55, 55, fill, fill], dtype), _FillValue=fill, missing_value=fill)
    x = x.chunk(1) if lazy else x
    assert stored(pw.sum_pool(x, {"x": 2})) == [fill, None]
    assert [stored(level) for level in pw.pyramid(x, op="sum")] == [[fill, None], [fill]]


def test_nodata_labels_the_result(stored):
    assert stored(pw.avg_pool(line([4, 4, 3, 5]), {"x": 2}, nodata=4)) == [None, 5]


def test_ranges_and_flags_stay_where_they_hold(stored):
    attrs = {"valid_range": np.uint8([1, 100]), "flag_values": [1, 80], "actual_range": [1, 80]}
    x = line(np.uint8([80, 80, 1, 80]), units="mm", cell_methods="time: sum", **attrs)
    assert stored(pw.sum_pool(x, {"x": 2})) == [160, 81]
    assert stored(pw.avg_pool(x, {"x": 2}, divisor=1)) == [160, 81]
    assert pw.mode_pool(x, {"x": 2}).attrs.keys() == x.attrs.keys() - {"actual_range"}
    mean = pw.avg_pool(x, {"x": 2}, dtype="float32").attrs
    assert (mean.keys(), mean["valid_range"].dtype) == (
        {"units", "cell_methods", "valid_range"},
        "f4",
    )
    assert mean["cell_methods"] == "time: sum x: mean"


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("scale", [0.5, -0.5])
@pytest.mark.parametrize("name", ["sum", "max", "avg"])
def test_packed_cells(name, scale, decode, stored, tmp_path):
    packing = {"scale_factor": scale, "add_offset": 200.0, "valid_range": np.int16([0, 50])}
    codes = line(np.int16([2, 4, -1, 8, -1, -1]), _FillValue=np.int16(-1), **packing)
    codes.to_netcdf(tmp_path / "in.nc", encoding={"v": {"zlib": True, "chunksizes": [6]}})
    x = xr.load_dataarray(tmp_path / "in.nc", mask_and_scale=decode)
    result = getattr(pw, f"{name}_pool")(x, {"x": 2})
    first = {"sum": sum, "max": max, "avg": np.mean}[name]([200 + 2 * scale, 200 + 4 * scale])
    assert stored(result) == [first, 200 + 8 * scale, None]
    assert result.encoding["zlib"]
    assert name != "max" or result.encoding["dtype"] == "int16"


def test_a_variance_squares_the_scale_and_the_units(stored):
    result = pw.var_pool(line(np.int16([2, 6]), scale_factor=0.5, units="m/s"), {"x": 2})
    assert (stored(result), result.units) == ([1], "(m/s)2")


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_valid_mean_is_stored_neither_as_the_fill_nor_rounded(dtype, stored):
    x = line(np.float32([-1, 1, 1, 2, np.nan, np.nan]))
    x.encoding = {"_FillValue": 0, "dtype": dtype}
    assert stored(pw.avg_pool(x, {"x": 2})) == [pytest.approx(0, abs=1e-30), 1.5, None]


@pytest.fixture
def raster(tmp_path):
    def opened(transform, **options):
        cells = np.arange(70, dtype="int16").reshape(1, 7, 10)
        cells[0, :2, :2] = -9
        profile = {"crs": "EPSG:32633", "transform": transform, "nodata": -9, "dtype": "int16"}
        with rasterio.open(tmp_path / "in.tif", "w", "GTiff", 10, 7, 1, **profile) as file:
            file.write(cells)
        with rioxarray.open_rasterio(tmp_path / "in.tif", **options) as x:
            return x.load()

    return opened


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("turn", [0, 30])
@pytest.mark.parametrize(
    ("call", "shift", "scale"),
    [
        (lambda x: pw.sum_pool(x, {"y": 2, "x": 2}, ceil_mode=True), (0, 0), (2, 2)),
        (lambda x: pw.max_pool(x, {"x": 3}, stride=2, padding=1), (-0.5, 0), (2, 1)),
        (lambda x: pw.avg_pool(x, {"y": 2, "x": 2}, stride=1, padding="same"), (0, 0), (1, 1)),
        (lambda x: pw.adaptive_avg_pool(x, {"y": 1, "x": 4}), (0, 0), (2.5, 7)),
        (lambda x: pw.pyramid(x, {"y": 2, "x": 2}, op="mode")[-1], (0, 0), (16, 16)),
    ],
)
def test_a_raster_stays_in_place(call, shift, scale, turn, masked, raster, tmp_path):
    affine = rasterio.Affine
    transform = affine(10, 0, 500, 0, -20, 900) * affine.rotation(turn)
    x = raster(transform, masked=masked)
    before = copy.deepcopy(x)
    result = call(x)
    xr.testing.assert_identical(x, before)
    result.rio.to_raster(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.transform.almost_equals(
            transform * affine.translation(*shift) * affine.scale(*scale)
        )
        assert file.crs == x.rio.crs
        cells = file.read(masked=True).astype(float).filled(np.nan)
    np.testing.assert_array_equal(cells, result.where(result != result.rio.nodata))


def test_other_descriptions_of_the_grid():
    attrs = {"transform": (10, 0, 5, 0, -10, 9), "res": (10, 10), "spatial_resolution": "10 m"}
    x = xr.DataArray(np.ones((4, 6)), {"y": ("y", np.arange(4), {"resolution": 1})}, ("y", "x"))
    x = x.assign_attrs(attrs).rio.write_gcps([GroundControlPoint(4, 3, 7, 8)], "EPSG:4326")
    result = pw.avg_pool(x.to_dataset(name="v").assign_attrs(attrs), {"y": 2, "x": 3})
    assert result.attrs == {"transform": (30, 0, 5, 0, -20, 9), "res": (30, 20)}
    assert result.attrs.items() <= result.v.attrs.items()
    assert result.y.attrs == {"resolution": 2}
    assert [(point.row, point.col) for point in result.rio.get_gcps()] == [(2, 1)]
    assert attrs.items() <= pw.avg_pool(x, {"x": 3}, stride=1, padding=1).attrs.items()


@pytest.mark.parametrize("min_count", [1, 2])
@pytest.mark.parametrize("function", [pw.avg_pool, pw.max_pool])
def test_skipna(function, min_count):
    x = xr.Dataset({"a": line([1, np.nan, 2, 2]), "b": line([1, -9, 5, 5], _FillValue=-9)})
    result = function(x, {"x": 2}, skipna=False, min_count=min_count)
    np.testing.assert_array_equal(result.to_dataarray(), [[np.nan, 2], [-9, 5]])
