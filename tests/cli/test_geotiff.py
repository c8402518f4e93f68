"""Maps stay where they are on the Earth. GDAL writes the inputs and reads the results."""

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
