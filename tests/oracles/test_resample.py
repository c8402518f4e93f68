"""Resampling by area, against repeated cells, GDAL and OpenCV."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolwright as pw
from poolwright import reference
from tests.support.arrays import values
from tests.support.compare import assert_conforms, check

SIZES = [((30, 70), (9, 16)), ((7, 9), (20, 12)), ((12, 101), (4, 3)), ((5, 6), (10, 6))]


def repeated(x, size):
    """The cells cut into equal parts, and the blocks of those that make up a result."""
    for axis, count in enumerate(size):
        x = x.repeat(count // math.gcd(count, x.shape[axis]), axis)
    return x, [length // count for length, count in zip(x.shape, size, strict=True)]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(("shape", "size"), SIZES)
@pytest.mark.parametrize(("op", "dtype"), [("avg", "uint8"), ("avg", "int64"), ("mode", "int16")])
def test_it_is_exactly_pooling_of_repeated_cells(device, rng, shape, size, op, dtype):
    x = values(rng, shape, dtype, "ties" if op == "mode" else "plain")
    expected = reference.pool(op, *repeated(x, size))
    assert_array_equal(check("resample", x, size, op=op, device=device), expected, strict=True)


@pytest.mark.parametrize(("shape", "size"), SIZES)
@pytest.mark.parametrize("dtype", ["float32", "uint32"])
def test_a_sum_keeps_the_total(device, rng, shape, size, dtype):
    x = rng.integers(0, 1000, shape).astype(dtype)
    total = check("resample", x, size, op="sum", device=device).sum(dtype=float)
    assert_allclose(total, x.sum(dtype=float), rtol=1e-6)


def test_odd_cells_touch_only_the_results_that_cover_them(library):
    x = np.float32([1, np.nan, 1, 1, 1, 1, 1, 3e38, 3e38, np.inf])
    assert_allclose(library.resample(x, 6), [np.nan, np.nan, 1, 1, 2.4e38, np.inf], rtol=1e-6)
    gaps = np.float32([1, -9, -9, -9, 4, 2, 8])
    assert_allclose(library.resample(gaps, 3, nodata=-9), [1, 4, 34 / 7], rtol=1e-6)
    assert_allclose(library.resample(gaps, 3, nodata=-9, min_count=2), [-9, -9, 34 / 7], rtol=1e-6)


@pytest.mark.parametrize("nodata", [None, -9999])
def test_means_are_gdals(library, rng, nodata):
    warp = pytest.importorskip("rasterio.warp")
    scale = pytest.importorskip("rasterio.transform").Affine.scale
    x = np.where(rng.random((50, 70)) < 0.3, -9999, rng.random((50, 70)))
    grids = {"src_transform": scale(30, -30), "dst_transform": scale(100, -100)}
    grids |= {"src_crs": "EPSG:3857", "dst_crs": "EPSG:3857", "src_nodata": nodata}
    expected, _ = warp.reproject(x, np.zeros((15, 21)), resampling=warp.Resampling.average, **grids)
    assert_allclose(library.resample(x, (15, 21), nodata=nodata), expected.squeeze(), rtol=1e-9)


def test_too_many_parts_are_refused():
    x = np.broadcast_to(np.float32(1), (2_000_003, 2_000_003))
    with pytest.raises(pw.ValidationError, match=r"parts of cells.*shares a factor"):
        pw.resample(x, 7)


def test_a_photograph_is_opencvs(rng):
    cv2 = pytest.importorskip("cv2")
    x = rng.random((211, 307, 3), "float32")
    expected = cv2.resize(x, (64, 47), interpolation=cv2.INTER_AREA)
    assert_allclose(pw.resample(x, (47, 64), layout="HWC"), expected, rtol=1e-4)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("op", ["avg", "sum", "mode"])
@pytest.mark.parametrize("size", [(13, 7), (50, 20), (2, 3), (1, 5)])
def test_chunks_change_nothing(rng, op, size):
    dask = pytest.importorskip("dask")
    x = values(rng, (37, 40), "int16", "ties")
    with dask.config.set({"array.chunk-size": "256B"}):  # so that large windows go in parts
        lazy = pw.resample(pytest.importorskip("dask.array").from_array(x, 9), size, op=op)
    assert_conforms(lazy.compute(), "resample", x, size, op=op)


def test_labels_move_to_the_new_grid():
    xr = pytest.importorskip("xarray")
    x = xr.DataArray(np.arange(10.0), {"x": 15.0 + 30 * np.arange(10)})
    assert_allclose(pw.resample(x, {"x": 3}).x, [50, 150, 250])
    finer = pw.resample(x, {"x": 15}, op="sum")
    assert_allclose(finer.x, 10 + 20 * np.arange(15))
    assert_allclose(finer.sum(), 45)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("op", ["avg", "sum"])
@pytest.mark.parametrize("size", [(3, 4), (9, 3), (7, 1)])
def test_gradients(rng, op, size):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.standard_normal((2, 7, 6)), requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: pw.resample(x, size, op=op, layout="CHW"), x, check_forward_ad=True
    )
    areas = torch.tensor(rng.random((7, 1)) + 0.5)
    assert torch.autograd.gradcheck(
        lambda x: pw.resample(x[0], size, op=op, cell_weights=areas), x, fast_mode=True
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"op": "max"}, "op='max'"), ({"op": "mode", "dtype": "float32"}, "dtype=.*no such option")],
)
def test_what_has_no_meaning_by_area_is_refused(options, message):
    with pytest.raises(pw.ValidationError, match=message):
        pw.resample([1, 2, 3], 2, **options)
