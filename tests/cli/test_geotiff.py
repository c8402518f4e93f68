"""Maps stay where they are on the Earth. GDAL writes the inputs and reads the results."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

from tests.support.compare import assert_conforms

NORTH_UP = Affine(30, 0, 500_000, 0, -20, 4_000_000)


def save(x, point=False, **profile):
    profile = {"crs": "EPSG:32633", "transform": NORTH_UP} | profile
    count, height, width = x.shape
    with rasterio.open(
        "in.tif", "w", "GTiff", width, height, count, dtype=x.dtype, **profile
    ) as file:
        file.write(x)
        file.scales = [0.1] * count
        file.update_tags(AREA_OR_POINT="Point" if point else "Area")
        file.update_tags(1, STATISTICS_MAXIMUM="99")


@pytest.fixture
def heights(rng):
    x = rng.integers(0, 99, (2, 15, 16), "int16")
    x[rng.random(x.shape) < 0.5] = -9999
    return x


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_no_data_crs_and_scale_are_carried(command, heights, interleave, either_way):
    save(heights, nodata=-9999, interleave=interleave, compress="lzw")
    command("pool in.tif out.tif --kernel 2")
    with rasterio.open("out.tif") as result:
        assert (result.nodata, result.crs, result.scales) == (-9999, "EPSG:32633", (0.1, 0.1))
        assert result.transform == Affine(60, 0, 500_000, 0, -40, 4_000_000)
        assert "STATISTICS_MAXIMUM" not in result.tags(1)
        options = {"layout": "CHW", "ceil_mode": True, "nodata": -9999}
        assert_conforms(result.read(), "avg_pool", heights, 2, **options)


@pytest.mark.parametrize("point", [False, True])
@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP @ Affine.rotation(30)])
@pytest.mark.parametrize(
    ("window", "first", "step"),
    [
        ("--kernel 2,4", (0.5, 1.5), (2, 4)),
        ("--kernel 3 --stride 2 --padding 1 --dilation 2", (1, 1), (2, 2)),
        ("--size 6,4", (0.75, 1.5), (2.5, 4)),
    ],
)
def test_each_cell_lies_at_its_windows_centre(
    command, heights, point, transform, window, first, step
):
    save(heights[:1], point, transform=transform)
    command(f"pool in.tif out.tif --op max {window}")
    with rasterio.open("out.tif") as result:
        for row, column in [(0, 0), (2, 3)]:
            y, x = np.add(first, np.multiply(step, (row, column))) + 0.5
            np.testing.assert_allclose(result.xy(row, column), transform @ (x, y), rtol=1e-12)


def test_control_points_move_with_the_cells(command, heights):
    points = [
        GroundControlPoint(row, col, col * 7, row * 3) for row, col in [(0, 0), (8, 4), (2, 12)]
    ]
    save(heights[:1], transform=None, gcps=points)
    command("pool in.tif out.tif --op max --kernel 2,4")
    with rasterio.open("out.tif") as result:
        moved = [(point.row, point.col, point.x, point.y) for point in result.gcps[0]]
    assert moved == [(0, 0, 0, 0), (4, 1, 28, 24), (1, 3, 84, 6)]


def test_a_map_survives_zarr(command, heights):
    save(heights[:1].astype("float32"), nodata=-9999)
    command("pool in.tif half.zarr --kernel 2")
    command("pool half.zarr out.tif --kernel 2")
    with rasterio.open("out.tif") as result:
        assert (result.nodata, result.crs, result.res) == (-9999, "EPSG:32633", (120, 80))


@pytest.mark.parametrize("text", ["nan", "-3.40282e+38"])
def test_float_no_data(command, text):
    absent = np.nan if text == "nan" else np.finfo("float32").min
    tifffile.imwrite("in.tif", np.float32([[1, absent], [3, 8]]), extratags=[(42113, "s", 0, text)])
    command("pool in.tif out.tif --kernel 2")
    assert tifffile.imread("out.tif").item() == 4


def test_nothing_is_dropped_unasked(command, heights):
    save(heights[:1], nodata=-9999)
    assert "--drop-metadata" in command.fails("pool in.tif out.npy --kernel 2")
    command("pool in.tif out.npy --kernel 2 --drop-metadata")
    assert_conforms(np.load("out.npy"), "avg_pool", heights[0], 2, ceil_mode=True, nodata=-9999)


def test_a_sensor_model_is_refused(command, heights):
    tifffile.imwrite("in.tif", heights[0], extratags=[(50844, "d", 92, [1.0] * 92)])
    assert "orthorectify" in command.fails("pool in.tif out.tif --kernel 2")


@pytest.mark.parametrize(("bands", "interleave"), [(1, "pixel"), (3, "pixel"), (3, "band")])
def test_a_mask_becomes_alpha(command, rng, bands, interleave, either_way):
    x = rng.integers(0, 256, (bands, 16, 32), "uint8")
    hidden = rng.random(x.shape[1:]) < 0.7
    save(x, interleave=interleave)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("in.tif", "r+") as file:
        file.write_mask(~hidden)
    command("pool in.tif out.tif --kernel 2")
    with rasterio.open("out.tif") as file:
        result = file.read(masked=True)[:bands]
    masked = np.ma.MaskedArray(x, np.broadcast_to(hidden, x.shape))
    assert_conforms(result, "avg_pool", masked, 2, layout="CHW")


def test_tiles_that_were_never_written_are_absent(command, either_way):
    lowest = np.finfo("float32").min
    x = np.full((1, 32, 32), lowest)
    x[:, :8, :8] = 5
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    save(x, nodata=lowest, compress="lzw", **tiles)
    with tifffile.TiffFile("in.tif") as file:
        assert 0 in file.pages[0].databytecounts
    command("pool in.tif out.tif --kernel 16")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), [[5, lowest], [lowest, lowest]])


def test_lerc_never_turns_nan_into_zero(command):
    save(np.float32([[[1, np.nan], [3, 5]]]), compress="lerc")
    assert "LERC" in command.fails("pool in.tif out.tif --kernel 2")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.tfw", "30\n0\n0\n-30\n15\n-15\n"),
        ("in.TFW", "30\n0\n0\n-30\n15\n-15\n"),
        ("in.tif.aux.xml", "<PAMDataset><GeoTransform>0,30,0,0,0,-30</GeoTransform></PAMDataset>"),
        ("in.tif.aux.xml", "<PAMDataset><NoDataValue>0</NoDataValue></PAMDataset>"),
        ("in.tif.msk", ""),
    ],
)
def test_what_lies_in_a_sidecar_is_not_dropped_unasked(command, heights, name, text):
    tifffile.imwrite("in.tif", heights[0])
    Path(name).write_text(text)
    assert name.lower() in command.fails("pool in.tif out.tif --kernel 2").lower()
    command("pool in.tif out.tif --kernel 2 --drop-metadata")


def test_sidecars_that_add_nothing_are_ignored(command, heights):
    save(heights, tfw="yes")
    assert Path("in.tfw").exists()
    Path("in.tif.aux.xml").write_text("<PAMDataset><Histograms/></PAMDataset>")
    command("pool in.tif out.tif --kernel 2")


def test_a_negative_no_data_value_is_no_option(command):
    np.save("in.npy", np.float32([[-3.4e38, 2], [4, -3.4e38]]))
    command("pool in.npy out.npy --kernel 2 --nodata -3.4e38")
    assert np.load("out.npy") == 3
