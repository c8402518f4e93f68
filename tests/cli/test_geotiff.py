"""Maps stay where they are on the Earth. GDAL writes the inputs and reads the results."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from rasterio.transform import Affine, RPCTransformer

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


def masked(path):
    with rasterio.open(path) as file:
        return file.read(masked=True)


def physical(path):
    with rasterio.open(path) as file:
        scales, offsets = np.reshape([file.scales, file.offsets], (2, -1, 1, 1))
        return file.read(masked=True) * scales + offsets


def test_a_sensor_model_follows_the_cells(command, heights):
    ones, terms = np.eye(20)[0].tolist(), np.eye(20)
    model = RPC(
        0, 1, 50, 0.1, ones, (-terms[2]).tolist(), 7, 8, 10, 0.1, ones, terms[1].tolist(), 8, 9
    )
    save(heights, crs=None, transform=None, rpcs=model)
    command("pool in.tif out.tif --kernel 2,4")
    with rasterio.open("out.tif") as result, RPCTransformer(result.rpcs) as new:
        with RPCTransformer(model) as old:
            before, after = (each.rowcol(10.03, 50.02, op=float) for each in (old, new))
    np.testing.assert_allclose(np.multiply(after, (2, 4)), before)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize(
    ("bands", "dtype", "interleave"),
    [
        (1, "u1", "pixel"),
        (3, "u1", "pixel"),
        (5, "u2", "band"),
        (2, "i2", "pixel"),
        (1, "f4", "band"),
    ],
)
def test_a_mask_stays_one(command, rng, bands, dtype, interleave, internal, either_way):
    x = rng.integers(0, 256, (bands, 16, 32)).astype(dtype)
    hidden = rng.random(x.shape[1:]) < 0.7
    save(x, interleave=interleave)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open("in.tif", "r+") as file:
        file.write_mask(~hidden)
    command("pool in.tif out.tif --kernel 2")
    assert_conforms(masked("out.tif"), "avg_pool", masked("in.tif"), 2, layout="CHW")


def test_one_valid_cell_keeps_a_large_window(command):
    save(np.full((3, 64, 64), 7, "u1"))
    with rasterio.open("in.tif", "r+") as file:
        file.write(np.full((3, 1, 1), 90, "u1"), window=((0, 1), (0, 1)))
        file.write_mask(np.arange(64 * 64).reshape(64, 64) == 0)
    for op in ("avg", "mode", "min", "sum"):
        command(f"pool in.tif out.tif --kernel 64,32 --op {op} --force")
        assert masked("out.tif").tolist() == [[[90, None]]] * 3


def test_a_colour_that_marks_absent_pixels(command):
    save(np.uint8([[[1, 1]], [[2, 2]], [[3, 9]]]))
    with rasterio.open("in.tif", "r+") as file:
        file.update_tags(NODATA_VALUES="1 2 3")
    command("pool in.tif out.tif --kernel 2")
    assert masked("out.tif").ravel().tolist() == [1, 2, 9]


@pytest.mark.parametrize("at", [1, 3, 4])
def test_alpha_wherever_it_lies(command, at):
    x = np.tile(np.uint8([[[10, 30]]]), (5, 1, 1))
    x[at] = 255, 0
    save(x, photometric="minisblack")
    with rasterio.open("in.tif", "r+") as file:
        kinds = [ColorInterp.gray] + [ColorInterp.undefined] * 4
        file.colorinterp = [ColorInterp.alpha if n == at else kinds[n] for n in range(5)]
    command("pool in.tif out.tif --kernel 2")
    command("pool in.tif bands.tif --kernel 2 --ignore-alpha")
    with rasterio.open("out.tif") as result, rasterio.open("bands.tif") as bands:
        assert result.read().ravel().tolist() == [128 if n == at else 10 for n in range(5)]
        assert bands.read().ravel().tolist() == [128 if n == at else 20 for n in range(5)]
        assert result.colorinterp[at] == ColorInterp.alpha
        assert ColorInterp.alpha not in bands.colorinterp


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("scale", [0.5, -2])
@pytest.mark.parametrize("op", ["avg", "max", "min", "sum", "lp"])
def test_packed_cells_keep_their_meaning(command, op, scale, either_way):
    save(np.int16([[[2, 4], [12, -9]]]), nodata=-9)
    with rasterio.open("in.tif", "r+") as file:
        file.scales, file.offsets, file.units = [scale], [100], ["K"]
    command(f"pool in.tif out.tif --kernel 2 --op {op}")
    real = np.array([2, 4, 12]) * scale + 100
    expected = {"avg": np.mean, "max": max, "min": min, "sum": sum, "lp": np.linalg.norm}[op](real)
    assert physical("out.tif").item() == pytest.approx(expected)
    assert rasterio.open("out.tif").units == ("K",)


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 255), ("i2", 0), ("i4", -1)])
def test_no_sum_reads_as_absent(command, dtype, nodata, either_way):
    save(np.array([[[nodata - 7, 7, nodata, nodata]]], dtype), nodata=nodata)
    with rasterio.open("in.tif", "r+") as file:
        file.scales = [1]
    command("pool in.tif out.tif --kernel 2 --op sum")
    command("pool out.tif again.tif --kernel 1 --op max")
    assert masked("out.tif").tolist() == masked("again.tif").tolist() == [[[nodata, None]]]


def test_names_tags_and_an_unusual_crs(command, heights):
    crs = rasterio.CRS.from_string("+proj=ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10 +R=6371000")
    save(heights, crs=crs)
    with rasterio.open("in.tif", "r+") as file:
        file.descriptions = ["höhe <m>", "b & c"]
        file.update_tags(TIFFTAG_COPYRIGHT="mine", sensor="é")
        file.update_tags(2, wavelength="0.5")
    command("pool in.tif out.tif --kernel 2")
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as result:
        for name in ("crs", "descriptions"):
            assert getattr(result, name) == getattr(source, name)
        assert result.tags().items() >= source.tags().items()
        assert result.tags(2) == {"wavelength": "0.5"}
    save(heights)
    command("pool in.tif out.tif --kernel 2 --force")
    assert rasterio.open("out.tif").crs == "EPSG:32633"


def test_zarr_says_where_it_lies_in_common_terms(command, heights):
    save(heights[:1])
    command("pool in.tif out.zarr --kernel 2")
    about = zarr.open_array("out.zarr").attrs
    assert rasterio.CRS.from_wkt(about["proj:wkt2"]) == "EPSG:32633"
    assert about["spatial:transform"] == [60, 0, 500_000, 0, -40, 4_000_000]
    assert about["scale_factor"] == 0.1
    del about["poolwright"]
    command("pool out.zarr back.tif --kernel 2")
    with rasterio.open("back.tif") as result:
        assert (result.crs, result.res) == ("EPSG:32633", (120, 80))


def test_classes_keep_their_palette(command):
    save(np.uint8([[[1, 1], [7, 0]]]), nodata=0)
    with rasterio.open("in.tif", "r+") as file:
        file.write_colormap(1, {1: (10, 20, 30), 7: (40, 50, 60)})
        file.update_tags(1, LAYER_TYPE="thematic")
    command("pool in.tif out.tif --kernel 2")
    with rasterio.open("out.tif") as result:
        assert (result.read().item(), result.colormap(1)[7]) == (1, (40, 50, 60, 255))


def test_overviews_are_not_images(command, heights):
    save(np.tile(heights, (1, 20, 20)))
    with rasterio.open("in.tif", "r+") as file:
        file.build_overviews([7, 32])
    command("pool in.tif out.tif --kernel 2")
    assert masked("out.tif").shape == (2, 150, 160)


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


def test_lerc_keeps_its_absent_cells(command):
    save(np.float32([[[1, np.nan], [3, 5]]]), compress="lerc", nodata=np.nan)
    command("pool in.tif out.tif --kernel 2")
    assert masked("out.tif").item() == 3


@pytest.mark.parametrize(
    ("name", "sidecar"),
    [("in.tif", "in.tfw"), ("in.tif", "in.TFW"), ("in.png", "in.pgw"), ("in.jpg", "in.wld")],
)
def test_a_world_file(command, name, sidecar):
    Image.new("L", (4, 4), 9).save(name)
    Path(sidecar).write_text("30\n0\n0\n-30\n15\n-15\n")
    assert "georeference" in command.fails(f"pool {name} out.png --kernel 2")
    command(f"pool {name} out.tif --kernel 2")
    with rasterio.open("out.tif") as result:
        assert (result.transform, result.read().tolist()) == (Affine.scale(60, -60), [[[9, 9]] * 2])


def test_notes_beside_a_file_overrule_it(command):
    save(np.int16([[[1, -9]], [[5, 1]]]), nodata=5)
    bands = [
        f'<PAMRasterBand band="{n}"><NoDataValue>-9</NoDataValue></PAMRasterBand>' for n in "12"
    ]
    notes = f"<PAMDataset><SRS>EPSG:32634</SRS>{''.join(bands)}</PAMDataset>"
    Path("in.tif.aux.xml").write_text(notes)
    command("pool in.tif out.tif --kernel 2")
    assert (rasterio.open("out.tif").crs, masked("out.tif").ravel().tolist()) == (
        "EPSG:32634",
        [1, 3],
    )


def test_a_replaced_raster_leaves_no_stale_sidecar(command, heights):
    save(heights)
    for name in ("out.tif.aux.xml", "out.tif.ovr", "out.tif.msk", "out.tfw", "out.tab"):
        Path(name).touch()
    assert "--force" in command.fails("pool in.tif out.tif --kernel 2")
    command("pool in.tif out.tif --kernel 2 --force")
    assert sorted(path.name for path in Path().glob("out*")) == ["out.tab", "out.tif"]


def test_a_namesake_keeps_its_world_file(command):
    Image.new("L", (4, 4)).save("map.png")
    Path("map.wld").write_text("30\n0\n0\n-30\n15\n-15\n")
    command("pool map.png map.tif --kernel 2 --force")
    assert Path("map.wld").exists()
    assert rasterio.open("map.tif").res == (60, 60)


def test_sidecars_that_add_nothing_are_ignored(command, heights):
    save(heights, tfw="yes")
    assert Path("in.tfw").exists()
    Path("in.tif.aux.xml").write_text("<PAMDataset><Histograms/></PAMDataset>")
    command("pool in.tif out.tif --kernel 2")


def test_a_negative_no_data_value_is_no_option(command):
    np.save("in.npy", np.float32([[-3.4e38, 2], [4, -3.4e38]]))
    command("pool in.npy out.npy --kernel 2 --nodata -3.4e38")
    assert np.load("out.npy") == 3
