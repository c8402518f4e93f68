"""Zarr arrays that earlier releases wrote open whole. The samples are from commit 91bacd8."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine


@pytest.fixture(autouse=True)
def samples(command):
    folder, copy = Path(__file__).parent / "samples", shutil.copy  # Wine cannot run `copy2`
    shutil.copytree(folder, ".", copy_function=copy, dirs_exist_ok=True)


@pytest.mark.parametrize("through_zarr", [False, True])
def test_a_map_with_its_bands(command, through_zarr):
    command("pool map.zarr again.zarr --kernel 1")
    command(f"pool {'again' if through_zarr else 'map'}.zarr out.tif --kernel 1")
    with rasterio.open("out.tif") as result:
        assert (result.crs, result.transform) == ("EPSG:32633", Affine(20, 0, 500, 0, -40, 900))
        assert result.descriptions == ("height", "depth")
        cells = result.read(masked=True) * np.reshape(result.scales, (2, 1, 1))
    assert cells.tolist() == [[[None, 4.5], [10.5, 12.5]], [[None, 10.25], [13.25, 14.25]]]


def test_a_turned_grid_of_points(command):
    command("pool turned.zarr out.tif --kernel 1")
    with rasterio.open("out.tif") as result:
        assert result.transform.almost_equals(Affine(16, 12, 500, 12, -16, 900))
        assert (result.nodata, result.tags()["AREA_OR_POINT"]) == (-9, "Point")


def test_control_points(command):
    command("pool points.zarr out.tif --kernel 1")
    with rasterio.open("out.tif") as result:
        points, crs = result.gcps
    assert [(p.row, p.col, p.x, p.y) for p in points] == [(0, 0, 1, 2), (2, 0, 3, 4), (0, 2, 5, 6)]
    assert crs == "EPSG:32633"


@pytest.mark.parametrize(
    ("name", "mean"), [("alpha", (200, 0, 0, 128)), ("palette", (100, 50, 25))]
)
def test_colours(command, name, mean):
    command(f"pool {name}.zarr out.png --kernel 2")
    assert Image.open("out.png").getpixel((0, 0)) == mean
