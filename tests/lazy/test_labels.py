"""An xarray result means what its coordinates and cell bounds say."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import poolwright as pw

EAST = {"units": "degrees_east"}


def along(coordinate, attrs=None, name="x"):
    return xr.DataArray(np.arange(float(len(coordinate))), {name: (name, coordinate, attrs)})


@pytest.mark.parametrize(
    "coordinate",
    [
        pd.date_range("2000-01-01", periods=6, freq="MS"),
        pd.date_range("2000-03-25", periods=6, tz="Europe/Paris"),
        pd.period_range("2000", periods=6, freq="Y"),
        xr.date_range("2000", periods=6, freq="MS", calendar="noleap"),
        np.float32([0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        np.array([1, 2, 4, 8, 16, 2**60 + 1]),
        list("abcdef"),
    ],
    ids=lambda coordinate: str(getattr(coordinate, "dtype", "text")),
)
@pytest.mark.parametrize("padding", ["same", "same_lower", {"x": (3, 0)}], ids=str)
def test_a_filter_keeps_its_coordinates(coordinate, padding):
    x = along(coordinate).assign_coords(other=("x", [5, 1, 4, 1, 5, 9]))
    smooth = pw.avg_pool(x, {"x": 4}, stride=1, padding=padding)
    xr.testing.assert_identical(smooth.coords.to_dataset(), x.coords.to_dataset())
    assert (smooth.x.dtype, (x - smooth).size) == (x.x.dtype, 6)


def test_each_dimension_keeps_or_moves_on_its_own():
    x = xr.DataArray(np.ones((3, 4)), {"t": [1, 2, 7], "x": [0, 1, 2, 3]})
    result = pw.max_pool(x, {"t": 2, "x": 2}, stride={"t": 1}, padding={"t": (1, 0)})
    assert (result.t.values.tolist(), result.x.values.tolist()) == ([1, 2, 7], [0.5, 2.5])


def test_a_time_zone_stays_across_a_change_of_the_clocks():
    hours = pd.date_range("2021-03-28", periods=5, freq="h", tz="Europe/Paris")
    result = pw.avg_pool(along(hours), {"x": 2}, ceil_mode=True).indexes["x"]
    assert result.tolist() == (hours[::2] + pd.Timedelta("30min")).tolist()
    assert str(result.tz) == "Europe/Paris"


def test_intervals_widen_and_stacked_labels_stay_together():
    bins = pw.sum_pool(along(pd.interval_range(0, 5)), {"x": 2}, ceil_mode=True)
    assert bins.indexes["x"].equals(pd.IntervalIndex.from_breaks([0, 2, 4, 5]))
    stacked = xr.DataArray(np.ones((2, 3)), {"a": [1, 2], "b": [5, 6, 7]}).stack(z=["a", "b"])
    assert pw.sum_pool(stacked, {"z": 3}).indexes["z"].tolist() == [(1, 6), (2, 6)]


def test_a_dimension_without_a_coordinate_gets_none():
    assert not pw.avg_pool(xr.DataArray(np.ones(4), dims="x"), {"x": 2}).coords


@pytest.mark.parametrize("lazy", [False, True])
def test_missing_coordinates_take_no_part(lazy):
    gaps = np.array([np.nan, 1, 3, np.nan, np.nan, np.nan, 6, 8, np.nan])
    times = pd.Timestamp("2000") + pd.to_timedelta(gaps, "D")
    codes = "x", np.nan_to_num(gaps, nan=-9).astype(int), {"_FillValue": -9}
    x = xr.DataArray(np.ones(9), {"depth": ("x", gaps), "when": ("x", times), "code": codes}, "x")
    result = pw.max_pool(x.chunk(2) if lazy else x, {"x": 3})
    np.testing.assert_array_equal(result.depth, [2, np.nan, 7])
    np.testing.assert_array_equal(result.code, [2, -9, 7])
    np.testing.assert_array_equal(
        result.when, np.array(["2000-01-03", "NaT", "2000-01-08"], "M8[D]")
    )


@pytest.mark.parametrize(
    ("longitudes", "centres"),
    [
        ([174, 178, -178, -174, -170], [178, -170]),
        ([-174, -178, 178, 174, 170], [-178, 170]),
        ([358, 2, 6, 10, 14], [2, 14]),
        ([0, 100, 200, 300, 340], [100, 320]),
        ([np.nan, 179, -177, -175, -170], [-179, -172.5]),
    ],
)
def test_longitudes_across_the_seam(longitudes, centres):
    result = pw.avg_pool(along(longitudes, EAST), {"x": 3}, ceil_mode=True)
    assert result.x.values.tolist() == centres
    assert pw.avg_pool(along(longitudes, name="lon"), {"lon": 3}).lon.item() == centres[0]


def test_other_numbers_have_no_seam():
    assert pw.avg_pool(along([179, -179], {"units": "m"}, "lon"), {"lon": 2}).lon.item() == 0


def curvilinear(order, angle):
    """A turned grid across the date line, and the corners of its cells."""
    j, i = np.mgrid[:7, :9]
    nodes = {
        "lon": (176 + i * np.cos(angle) + j * np.sin(angle) + 180) % 360 - 180,
        "lat": j * np.cos(angle) - i * np.sin(angle),
    }

    def grid(rows, columns):
        result = xr.Dataset({"v": (("y", "x"), np.ones((6 // rows, 8 // columns)))})
        for name, all_nodes in nodes.items():
            n = all_nodes[::rows, ::columns]
            corners = np.stack([n[:-1, :-1], n[:-1, 1:], n[1:, 1:], n[1:, :-1]], -1)
            middle = n[:-1, :-1] + ((n[1:, 1:] - n[:-1, :-1] + 180) % 360 - 180) / 2
            result.coords[name] = ("y", "x"), (middle + 180) % 360 - 180, {"bounds": f"{name}_b"}
            result[f"{name}_b"] = ("y", "x", "corner"), corners[..., order]
        return result

    return grid


@pytest.mark.parametrize(
    ("order", "angle"), [([0, 1, 2, 3], np.pi / 4), ([0, 3, 2, 1], 0.3), ([2, 3, 0, 1], 0)], ids=str
)
def test_the_corners_of_a_curvilinear_grid(order, angle):
    grid = curvilinear(order, angle)
    xr.testing.assert_allclose(pw.avg_pool(grid(1, 1), {"y": 3, "x": 2}), grid(3, 2))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
        lazy = pw.avg_pool(grid(1, 1).chunk(4), {"y": 3, "x": 2})
    xr.testing.assert_allclose(lazy.compute(), grid(3, 2))


@pytest.mark.parametrize("dims", [("x", "side"), ("side", "x"), ("t", "x", "side")], ids=str)
@pytest.mark.parametrize("sides", [[0, 1], [1, 0]], ids=str)
def test_bounds_across_the_meridian_in_any_order(dims, sides):
    def dataset(centres, width):
        ends = (np.add.outer(centres, [-width / 2, width / 2]) % 360)[:, sides]
        edges = xr.Variable(("x", "side"), ends).set_dims({"t": 2, "x": len(ends), "side": 2})
        edges = (edges if "t" in dims else edges[0]).transpose(*dims)
        return xr.Dataset({"edges": edges}, {"x": ("x", centres, EAST | {"bounds": "edges"})})

    result = pw.avg_pool(dataset([0.0, 90, 180, 270], 90), {"x": 2})
    xr.testing.assert_identical(result, dataset([45.0, 225], 180))


def test_bounds_widen_only_along_the_axis_that_they_span():
    depth = np.add.outer([1.0, 3, 5, 7], [0, 0.25])
    x = xr.Dataset(
        {"edges": (("z", "x", "side"), depth[..., None] + [-1, 1])},
        {"depth": (("z", "x"), depth, {"bounds": "edges"})},
    )
    edges = pw.avg_pool(x, {"z": 2, "x": 2}).edges
    assert edges.values.tolist() == [[[0.125, 4.125]], [[4.125, 8.125]]]


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_time_bounds_through_a_file(calendar, tmp_path):
    months = xr.date_range("2001", periods=7, freq="MS", calendar=calendar).values
    x = xr.Dataset({"spans": (("time", "side"), np.c_[months[:-1], months[1:]])})
    x["rain"], x.coords["time"] = ("time", np.ones(6)), ("time", months[:-1], {"bounds": "spans"})
    x.time.encoding = {"units": "days since 1900-01-01", "dtype": "int32"}
    x.to_netcdf(tmp_path / "in.nc")
    result = pw.sum_pool(xr.load_dataset(tmp_path / "in.nc"), {"time": 3})
    assert (result.spans.values == [months[[0, 3]], months[[3, 6]]]).all()
    result.to_netcdf(tmp_path / "out.nc")
    stored = xr.load_dataset(tmp_path / "out.nc")
    xr.testing.assert_identical(stored, result)
    assert stored.time.encoding["units"] == "days since 1900-01-01"


def test_the_bounds_of_a_mesh_are_refused_by_name():
    x = xr.Dataset({"corners": (("cell", "n"), np.ones((4, 3)))})
    x.coords["lat"] = "cell", np.arange(4.0), {"bounds": "corners"}
    with pytest.raises(pw.ValidationError, match="'corners'"):
        pw.avg_pool(x, {"cell": 2})


def test_cell_areas_add_up():
    rain = "x", [1.0, 3, 5, 7], {"cell_measures": "area: size"}
    x = xr.Dataset({"rain": rain, "size": ("x", [1.0, 2, 3, 4])})
    for result in pw.avg_pool(x, {"x": 2}), pw.adaptive_max_pool(x, {"x": 2}):
        assert result["size"].values.tolist() == [3, 7]
        assert result.rain.attrs == x.rain.attrs
    assert not pw.avg_pool(x.rain, {"x": 2}).attrs
