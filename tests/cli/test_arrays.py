"""npy, TIFF and Zarr: options, axes and calibration, in memory and streamed."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

import poolwright as pw
from poolwright.io.files import opened
from tests.support.compare import assert_conforms

LOAD = {"npy": np.load, "tif": tifffile.imread, "zarr": lambda path: zarr.open_array(path)[...]}


@pytest.fixture
def volume(rng):
    return rng.integers(0, 2**16, (6, 16, 32), "uint16")


def assert_halved(path, x, layout="ZYX"):
    result = LOAD[path.rpartition(".")[2]](path)
    assert_conforms(result, "avg_pool", x, 2, ceil_mode=True, layout=layout)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("to", LOAD)
@pytest.mark.parametrize("source", LOAD)
def test_from_any_format_to_any(command, volume, source, to, either_way):
    x = volume[:5, :15]
    {"npy": np.save, "tif": tifffile.imwrite, "zarr": zarr.save}[source](f"in.{source}", x)
    command(f"pool in.{source} out.{to} --kernel 2 --layout ZYX")
    assert_halved(f"out.{to}", x)


@pytest.mark.parametrize("stored", [np.asfortranarray, lambda x: x.astype(">u2")])
def test_npy_in_any_order(command, volume, stored, either_way):
    np.save("in.npy", stored(volume))
    command("pool in.npy out.npy --kernel 2 --layout dhw")
    assert_halved("out.npy", volume)


@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 3, "byteorder": ">"},
        {"compression": "zlib", "tile": (16, 16), "bigtiff": True},
    ],
)
def test_tiff_encodings(command, volume, options, either_way):
    tifffile.imwrite("in.TIF", volume, metadata={"axes": "ZYX"}, **options)
    command("pool in.TIF out.npy --kernel 2")
    assert_halved("out.npy", volume)


@pytest.mark.parametrize("metadata", [None, {}])
def test_a_tiff_saved_page_by_page(command, volume, metadata, either_way):
    for page in volume:
        tifffile.imwrite("in.tif", page, append=True, metadata=metadata)
    assert "--layout" in command.fails("pool in.tif out.tif --kernel 2")
    command("pool in.tif out.tif --kernel 2 --layout NYX")
    assert_halved("out.tif", volume, "NYX")


def test_pages_of_different_sizes_are_not_dropped(command, volume):
    tifffile.imwrite("in.tif", volume[0, :5])
    tifffile.imwrite("in.tif", volume[1], append=True)
    assert "--series" in command.fails("pool in.tif out.tif --kernel 2")
    command("pool in.tif out.tif --kernel 2 --series 1")
    assert_halved("out.tif", volume[1], "YX")


def test_unnamed_axes_are_never_guessed(command):
    np.save("in.npy", np.zeros((8, 8, 3), "uint8"))
    message = command.fails("pool in.npy out.png --kernel 2")
    assert "--layout" in message
    assert "YXC" in message
    assert "3 different letters" in command.fails("pool in.npy out.png --kernel 2 --layout YX")
    command("pool in.npy out.tif --kernel 2 --layout HWC")
    assert "rgb" in command("info out.tif")


def test_imagej_axes_and_calibration(command, volume):
    x, metadata = volume.reshape(3, 2, 16, 32), {"axes": "ZCYX", "spacing": 3, "unit": "um"}
    tifffile.imwrite("in.tif", x, imagej=True, resolution=(4, 4), metadata=metadata)
    command("pool in.tif out.tif --kernel 2")
    assert_halved("out.tif", x, "ZCYX")
    with tifffile.TiffFile("out.tif") as result:
        assert (result.series[0].axes, result.pages[0].resolution) == ("ZCYX", (2, 2))
        assert (result.imagej_metadata["spacing"], result.imagej_metadata["unit"]) == (6, "um")


def test_ome_calibration_survives_zarr(command, volume):
    sizes = {
        "PhysicalSizeZ": 3,
        "PhysicalSizeY": 0.5,
        "PhysicalSizeX": 250,
        "PhysicalSizeXUnit": "nm",
    }
    tifffile.imwrite("in.ome.tif", volume, metadata={"axes": "ZYX", **sizes})
    command("pool in.ome.tif half.zarr --kernel 2")
    command("pool half.zarr out.tif --kernel 1,2,2")
    assert "Z 6 micrometer, Y 2 micrometer, X 1000 nanometer" in command("info out.tif")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_from_xarray(command, zarr_format):
    x = xr.DataArray(
        np.float32([[[1, np.nan, np.nan], [3, 8, np.nan]]]), dims=["time", "lat", "lon"]
    )
    options = {"encoding": {"rain": {"_FillValue": -9}}, "consolidated": False}
    x.assign_attrs(units="mm").to_dataset(name="rain").to_zarr(
        "in.zarr", zarr_format=zarr_format, **options
    )
    assert "rain" in command.fails("pool in.zarr out.zarr --kernel 2")
    zarr.create_group("out.zarr")
    command("pool in.zarr/rain out.zarr/rain.zarr --kernel 2")
    result = xr.open_zarr("out.zarr", consolidated=False)["rain.zarr"]
    np.testing.assert_array_equal(result, [[[4, np.nan]]])
    assert (result.dims, result.attrs["units"]) == (x.dims, "mm")


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("line", "name", "window", "options"),
    [
        (
            "--op max --kernel 3 --stride 1 --padding same",
            "max_pool",
            3,
            {"stride": 1, "padding": "same"},
        ),
        ("--kernel 3,5 --no-ceil-mode --rounding floor", "avg_pool", (3, 5), {"rounding": "floor"}),
        ("--op lp --p 3 --mean --kernel global", "lp_pool", "global", {"p": 3, "mean": True}),
        ("--size 5,keep --dtype float32", "resample", (5, None), {"dtype": "float32"}),
        ("--size 5,7 --op mode", "resample", (5, 7), {"op": "mode"}),
        ("--size 5,7 --op max", "adaptive_max_pool", (5, 7), {}),
        (
            "--op quantile --q 0.25 --method lower --kernel 4",
            "quantile_pool",
            4,
            {"q": 0.25, "method": "lower"},
        ),
        (
            "--op std --ddof 1 --kernel 3 --stride 1 --padding 1 --pad-mode reflect",
            "std_pool",
            3,
            {"ddof": 1, "stride": 1, "padding": 1, "pad_mode": "reflect"},
        ),
        (
            "--op sum --kernel 2 --nodata 3 --min-count 4",
            "sum_pool",
            2,
            {"nodata": 3, "min_count": 4},
        ),
        (
            "--kernel 2 --padding 0:2,2:0 --no-ceil-mode --count-include-pad --quant 0.5,3",
            "avg_pool",
            2,
            {"padding": [(0, 2), (2, 0)], "count_include_pad": True, "quant": pw.Quant(0.5, 3)},
        ),
    ],
)
def test_the_functions_options(command, rng, line, name, window, options, either_way):
    x = rng.integers(0, 9, (16, 32), "uint8")
    np.save("in.npy", x)
    command(f"pool in.npy out.npy {line}")
    assert_conforms(np.load("out.npy"), name, x, window, **options)


def test_indices(command, volume, either_way):
    np.save("in.npy", volume[0])
    command("pool in.npy out.npy --op max --kernel 2 --indices where.npy")
    result = np.load("out.npy"), np.load("where.npy")
    assert_conforms(result, "max_pool", volume[0], 2, return_indices=True)


def test_a_mask_stays_a_mask(command, volume):
    mask = volume[0] > 60000
    tifffile.imwrite("in.tif", mask)
    command("pool in.tif out.tif --op max --kernel 2")
    assert_conforms(tifffile.imread("out.tif"), "max_pool", mask, 2)


def test_a_name_asks_for_ome_tiff(command, volume):
    np.save("in.npy", volume)
    command("pool in.npy out.ome.tif --kernel 2 --layout ZYX")
    with tifffile.TiffFile("out.ome.tif") as file:
        assert (file.is_ome, file.series[0].axes) == (True, "ZYX")


def test_one_input_may_go_to_a_new_folder(command):
    np.save("in.npy", np.ones((2, 2)))
    command("pool in.npy small --kernel 2")
    assert np.load("small/in.npy") == 1


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 2, 37, 41), {"photometric": "minisblack", "rowsperstrip": 5}),
        ((2, 37, 41, 3), {"photometric": "rgb", "tile": (16, 32)}),
        ((2, 3, 37, 41), {"photometric": "rgb", "planarconfig": "separate", "tile": (16, 16)}),
        ((37, 41, 1), {"photometric": "minisblack", "rowsperstrip": 4}),
    ],
)
def test_any_region_of_a_compressed_tiff(command, rng, shape, options):
    x = rng.integers(0, 2**16, shape, "uint16")
    tifffile.imwrite("in.tif", x, compression="zlib", predictor=True, **options)
    cells = opened(Path("in.tif")).data
    for _ in range(30):
        ends = [sorted(rng.choice([0, n - 1, *range(n)], 2).tolist()) for n in x.shape]
        region = tuple(slice(start, stop + 1) for start, stop in ends)
        np.testing.assert_array_equal(cells[region], x[region])
