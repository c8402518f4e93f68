"""Pad modes, footprints, weights and axes of labelled arrays, with xarray's own as oracles."""

import numpy as np
import pytest
import xarray as xr

import poolwright as pw
from poolwright.core.geometry import PAD_MODES

SAME = {"stride": 1, "padding": "same"}
HOOK = xr.DataArray([[1, 1, 0], [0, 1, 0], [0, 2, 0]], dims=("lon", "lat"))


@pytest.fixture(params=[None, 4])
def field(request, rng):
    coords = {"lat": np.linspace(50, 0, 6), "lon": np.arange(0.0, 360, 45)}
    field = xr.DataArray(rng.random((2, 6, 8)), coords, ("time", "lat", "lon"))
    field[0, 2, 7] = np.nan
    return field.chunk(request.param) if request.param else field


def around(field):
    rolling = field.rolling(lon=3, lat=3, center=True)
    return rolling.construct(lon="dx", lat="dy"), HOOK.rename(lon="dx", lat="dy")


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("mode", PAD_MODES)
def test_a_mode_for_one_dimension(field, mode):
    padded = field.compute().pad(
        lon=1, mode=mode, constant_values=0 if mode == "constant" else None
    )
    expected = (
        padded.rolling(lon=3, lat=3, center=True, min_periods=1).mean().isel(lon=slice(1, -1))
    )
    actual = pw.avg_pool(field, {"lat": 3, "lon": 3}, pad_mode={"lon": mode}, **SAME)
    xr.testing.assert_allclose(actual, expected)
    halved = pw.avg_pool(
        field, 3, axes=("lon", "lat"), stride=(2, 1), padding=1, pad_mode=(mode, None)
    )
    xr.testing.assert_allclose(halved, expected.isel(lon=slice(None, None, 2)))


def test_a_footprint_and_weights_are_aligned_by_name(field):
    cells, hook = around(field)
    largest = cells.where(hook > 0).max(hook.dims)
    xr.testing.assert_equal(pw.max_pool(field, footprint=HOOK, **SAME), largest)
    by_axes = pw.max_pool(field, footprint=HOOK.values, axes=HOOK.dims, **SAME)
    xr.testing.assert_equal(by_axes, largest)
    mean = pw.avg_pool(field.to_dataset(name="a"), weights=HOOK, **SAME).a
    xr.testing.assert_allclose(mean, cells.weighted(hook).mean(hook.dims))
    spoilt = (around(field.isnull())[0].fillna(0) * hook).sum(hook.dims) > 0
    strict = pw.avg_pool(field, weights=HOOK, skipna=False, **SAME)
    xr.testing.assert_allclose(strict, mean.where(~spoilt))


def test_weights_for_each_dimension(field):
    factors = {"lon": [1, 2, 4], "lat": [3, 1, 1]}
    parts = tuple(xr.DataArray(values, dims=dim) for dim, values in factors.items())
    expected = pw.sum_pool(field, weights=parts[0] * parts[1], stride={"lat": 1})
    assert expected.shape == (2, 4, 2)
    for weights in (factors, parts):
        xr.testing.assert_allclose(pw.sum_pool(field, weights=weights, stride={"lat": 1}), expected)


def test_cell_weights_are_aligned_by_name_and_label(field):
    areas = np.cos(np.deg2rad(field.lat))
    options = {"axes": ("lat", "lon"), "cell_weights": areas[::-1]}
    mean = pw.avg_pool(field, "global", **options).squeeze(drop=True)
    xr.testing.assert_allclose(mean, field.weighted(areas).mean(("lat", "lon")))
    first, *_, last = pw.pyramid(field, **options)
    totals = [(f * areas).coarsen(lat=2, lon=2).sum() for f in (field, field.notnull())]
    xr.testing.assert_allclose(first, totals[0] / totals[1])
    xr.testing.assert_allclose(last.squeeze(drop=True), mean)


def test_too_few_cells_under_a_footprint_give_nan():
    counts = xr.DataArray([1, 2, 3], dims="x")
    total = pw.sum_pool(counts, footprint=[1, 0, 1], min_count=2, **SAME)
    np.testing.assert_equal(total.values, [np.nan, 4, np.nan])
    total = pw.sum_pool(counts, footprint=[1, 0, 1], min_count=2, pad_mode="wrap", **SAME)
    assert total.dtype == np.int64 and total.values.tolist() == [5, 4, 3]


def test_constant_padding_of_complex_cells_is_real():
    total = pw.sum_pool(xr.DataArray([1j]), 3, padding=1, pad_mode="constant", pad_value=2)
    assert total.item() == 4 + 1j


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        ({"footprint": HOOK.rename(lon="x")}, "among the dimensions"),
        ({"footprint": HOOK, "axes": "lat"}, "drop axes"),
        ({"footprint": HOOK, "kernel": 3}, "one of kernel, footprint and weights"),
        ({"footprint": HOOK, "stride": (1, 2)}, "dict by dimension"),
        ({"kernel": 2, "axes": ("lat", "lat")}, "each once"),
        ({"kernel": {"lat": 2}, "pad_mode": {"lon": "wrap"}}, "among the pooled"),
        ({"kernel": {"lat": 2}, "cell_weights": HOOK}, "cell_weights.sizes"),
        ({"kernel": {"lat": 2}, "cell_weights": xr.DataArray([1], {"lat": [7]})}, "its labels"),
    ],
)
def test_refusals(field, options, mend):
    with pytest.raises(pw.ValidationError, match=mend):
        pw.avg_pool(field, **options)


def test_a_variable_needs_every_dimension_of_a_footprint(field):
    with pytest.raises(pw.ValidationError, match="some are missing"):
        pw.max_pool(xr.Dataset({"all": field, "zonal": field.mean("lon")}), footprint=HOOK)
