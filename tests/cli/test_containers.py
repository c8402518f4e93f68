"""NetCDF, CF data in Zarr, HDF5, NIfTI and folders of slices, against their own readers."""

from pathlib import Path

import netCDF4
import nibabel
import numpy as np
import pyproj
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from PIL import Image

from poolwright import io, reference
from tests.support.compare import assert_same


def placement(path):
    return [(axis.letter, axis.scale, axis.offset, axis.unit) for axis in io.read(path).axes]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i2", {"_FillValue": 7, "scale_factor": 0.5, "add_offset": 10.0}),
        ("i2", {"missing_value": np.int16([7, -3])}),
        ("i2", {"_FillValue": 7, "missing_value": np.int16(100)}),
        ("i2", {"valid_range": np.int16([0, 50])}),
        ("f4", {"valid_max": np.float32(50)}),
        ("f4", {"missing_value": np.float32(7)}),
        ("i1", {"_Unsigned": "true", "_FillValue": 7}),
        ("i1", {"_Unsigned": "true", "_FillValue": -3}),
    ],
)
def test_every_way_of_marking_cells_in_netcdf(command, dtype, attributes, either_way):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("y", 2), file.createDimension("x", 4)
        variable = file.createVariable(
            "v", dtype, ("y", "x"), fill_value=attributes.get("_FillValue")
        )
        variable[:] = [[7, 4, 7, 7], [100, -3, 7, 7]]
        variable.setncatts({name: v for name, v in attributes.items() if name != "_FillValue"})
    with netCDF4.Dataset("in.nc") as file:
        cells = np.ma.asarray(file["v"][:])
    command("pool in.nc out.tif --kernel 2 --op max")
    command("pool in.nc low.tif --kernel 2 --op min")
    for name, extreme in (("out.tif", np.ma.max), ("low.tif", np.ma.min)):
        with rasterio.open(name) as result:
            found = result.read(1, masked=True) * result.scales[0] + result.offsets[0]
        assert found.ravel().tolist() == extreme(cells.reshape(2, 2, 2), (0, 2)).tolist()


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("form", ["nc", 2, 3])
def test_a_cf_grid_becomes_a_geotiff(command, form):
    crs = xr.DataArray(0, attrs=pyproj.CRS("EPSG:32633").to_cf())
    cells = np.float32([[[1, np.nan, 2, 2], [3, 5, 2, 2]]] * 2)
    y, x = ("y", [95.0, 85], {"units": "km"}), ("x", [5.0, 15, 25, 35], {"units": "km"})
    rain = ("time", "y", "x"), cells, {"grid_mapping": "crs", "units": "mm"}
    data = xr.Dataset({"rain": rain, "snow": rain}, {"time": [0, 1], "y": y, "x": x, "crs": crs})
    encoding = {"rain": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -99}}
    name = "in.nc" if form == "nc" else "in.zarr"
    save = data.to_netcdf if form == "nc" else data.to_zarr
    save(name, encoding=encoding, **{} if form == "nc" else {"zarr_format": form})
    assert f"{Path(name, 'rain')}" in command.fails(f"pool {name} out.tif --kernel 2")
    assert "other coordinates" in command.notes(f"pool {name}/rain out.tif --kernel 2")
    with rasterio.open("out.tif") as result:
        assert (result.crs, tuple(result.bounds)) == ("EPSG:32633", (0, 80e3, 40e3, 100e3))
        assert (result.read() * 0.5 + result.offsets[0]).tolist() == [[[3, 2]]] * 2
        assert result.units == ("mm", "mm")
    command(f"pyramid {name}/rain out.zarr")
    assert zarr.load("out.zarr/1").tolist() == [[[3, 2]]] * 2
    assert placement("out.zarr/1")[1:] == [("Y", -20, 90, "kilometer"), ("X", 20, 10, "kilometer")]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_fill_value_marks_nothing(command, zarr_format):
    options = {"zarr_format": zarr_format, "attributes": {"_ARRAY_DIMENSIONS": ["y", "x"]}}
    zarr.create_array("in.zarr", data=np.uint8([[0, 0], [0, 100]]), fill_value=0, **options)
    command("pool in.zarr out.npy --kernel 2")
    assert np.load("out.npy") == 25


def test_flags_are_labels(command):
    cover = ("lat", "lon"), np.uint8([[1, 9], [9, 2]]), {"flag_values": [1, 2, 9]}
    xr.Dataset({"cover": cover}).to_netcdf("in.nc")
    command("pool in.nc out.zarr --kernel 2")
    assert zarr.load("out.zarr") == 9


def test_hdf5(command, rng, either_way):
    x = rng.integers(0, 999, (4, 9, 8)).astype(">u2")
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.h5", "w") as file:
        cells = file.create_dataset("scan/raw", data=x, chunks=(2, 4, 4), compression="gzip")
        cells.attrs.update(element_size_um=[2, 1, 1], note=np.bytes_("fixed"), gain=np.float32(2))
        file["times"] = np.arange(4)
    command("pyramid in.h5 out.zarr --levels 2")
    expected = reference.pyramid(x.astype("u2"), [(1, 2, 2), (2, 2, 2)])
    assert_same([zarr.load(f"out.zarr/{level}") for level in (1, 2)], expected)
    assert zarr.open_array("out.zarr/2").attrs["note"] == "fixed"
    with h5py.File("in.h5", "a") as file:
        file["mask"] = x[0]
    assert str(Path("in.h5/scan/raw")) in command.fails("pyramid in.h5 other.zarr")
    command("pyramid in.h5/mask other.zarr")


@pytest.mark.parametrize("suffix", ["nii", "nii.gz"])
def test_nifti(command, rng, suffix, either_way):
    affine = nibabel.affines.from_matvec(np.diag([0.5, 0.5, 2]), [10, 20, 30])
    scan = nibabel.Nifti1Image(rng.integers(0, 99, (8, 6, 4), "int16"), affine)
    scan.header.set_xyzt_units("mm")
    scan.header.set_slope_inter(2, -100)
    scan.to_filename(f"in.{suffix}")
    command(f"pyramid in.{suffix} out.zarr --levels 1")
    real = nibabel.load(f"in.{suffix}").get_fdata(dtype="float32").T
    assert_same(zarr.load("out.zarr/1"), reference.pyramid(real, (1, 2, 2))[0])
    expected = [("Z", 2, 30), ("Y", 1, 20.25), ("X", 1, 10.25)]
    assert placement("out.zarr/1") == [(*axis, "millimeter") for axis in expected]


def test_an_atlas_that_is_turned(command):
    atlas = nibabel.Nifti1Image(np.uint8([[[1, 9], [9, 2]]]), np.diag([-1, 1, 1, 1]))
    atlas.header.set_intent("label")
    atlas.to_filename("in.nii")
    assert "orientation" in command.notes("pyramid in.nii out.zarr")
    assert zarr.load("out.zarr/1") == 9


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_folder_of_slices(command, rng, suffix, either_way):
    x = rng.integers(0, 256, (12, 9, 8), "uint8")
    Path("slices").mkdir()
    Path("slices/notes.txt").touch()
    for z, plane in enumerate(x):
        Image.fromarray(plane).save(f"slices/z{z}.{suffix}")
    command("pyramid slices slices/out.zarr --pixel-size 1 --chunks 4 --levels 1")
    assert_same([zarr.load(f"slices/out.zarr/{n}") for n in (0, 1)], [x, reference.pyramid(x)[0]])
    command("pool slices stack.tif --kernel 1")
    assert_same(tifffile.imread("stack.tif"), x)
    Image.fromarray(x[0].astype("uint16")).save(f"slices/z7.{suffix}")
    assert f"z7.{suffix} differs" in command.fails("pyramid slices other.zarr")
