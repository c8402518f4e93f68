"""OME-TIFF and ImageJ's TIFF. ome-types judges the results against OME's schema."""

import uuid

import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from PIL import Image

from poolwright import reference
from tests.support.compare import assert_same

NAMES = ['nuclei & "µ"', "<actin>"]


def ome_pixels(path):
    with tifffile.TiffFile(path) as file:
        return ome_types.from_xml(file.ome_metadata, validate=True).images[0].pixels


@pytest.fixture
def stack(command, rng):
    x = rng.integers(0, 4096, (2, 3, 40, 50), "uint16")
    about = {"axes": "CZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    about["Channel"] = {
        "Name": NAMES,
        "Color": [65535, -16776961],
        "EmissionWavelength": [461, 600],
    }
    about["Plane"] = {"PositionX": [2] * 6, "PositionXUnit": ["mm"] * 6}
    tifffile.imwrite("in.ome.tif", x, photometric="minisblack", metadata=about)
    return x


@pytest.mark.parametrize("through", ["ome.tif", "zarr"])
def test_channels_and_positions_are_carried(command, stack, through):
    command(f"pool in.ome.tif half.{through} --kernel 1,2,2")
    command(f"pool half.{through} out.ome.tif --kernel 1")
    pixels = ome_pixels("out.ome.tif")
    channels = [(c.name, c.color.as_rgb_tuple(), c.emission_wavelength) for c in pixels.channels]
    assert channels == [(NAMES[0], (0, 0, 255), 461), (NAMES[1], (255, 0, 0), 600)]
    assert (pixels.physical_size_x, pixels.physical_size_z) == (1, 2)
    assert pixels.planes[0].position_x == pytest.approx(2000.25)


def test_channels_reach_ome_zarr_and_come_back(command, stack):
    command("pyramid in.ome.tif out.zarr --levels 1")
    about = zarr.open_group("out.zarr").attrs["ome"]
    channels = about["omero"]["channels"]
    assert [(c["label"], c["color"]) for c in channels] == [
        (NAMES[0], "0000FF"),
        (NAMES[1], "FF0000"),
    ]
    assert channels[1]["window"]["end"] == stack[1].max()
    steps = about["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert steps[1]["translation"] == pytest.approx([0, 0, 0, 2000])
    command("pool out.zarr back.tif --kernel 1")
    assert [channel.name for channel in ome_pixels("back.tif").channels] == NAMES


def test_what_a_format_cannot_hold_is_named(command, stack):
    assert "without the pixel size; channel names" in command.notes(
        "pool in.ome.tif o.npy --kernel 2"
    )


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("codec", ["deflate:1", "zstd", "lzw", "none"])
def test_a_pyramidal_ome_tiff(command, stack, codec, either_way):
    command(f"pyramid in.ome.tif out.ome.tif --chunks 16 --codec {codec}")
    assert [channel.name for channel in ome_pixels("out.ome.tif").channels] == NAMES
    with tifffile.TiffFile("out.ome.tif") as file:
        levels = [level.asarray() for level in file.series[0].levels]
        assert codec.split(":")[0].upper() in file.pages[0].compression.name
    assert_same(levels, [stack, *reference.pyramid(stack, (1, 2, 2), levels=2, layout="CZYX")])


def test_a_slide_in_colour(command, rng):
    x = rng.integers(0, 256, (40, 50, 3), "uint8")
    Image.fromarray(x).save("in.png")
    command("pyramid in.png out.ome.tif --levels 2 --pixel-size 250 --unit nm")
    assert ome_pixels("out.ome.tif").physical_size_x_unit.value == "nm"
    levels = [tifffile.imread("out.ome.tif", level=level) for level in range(3)]
    assert_same(levels, [x, *reference.pyramid(x, levels=2, layout="YXC")])


def test_sizes_of_zero_are_unknown(command):
    about = {"axes": "TYX", "TimeIncrement": 0.0, "PhysicalSizeX": 0}
    tifffile.imwrite("in.ome.tif", np.zeros((2, 8, 8), "uint16"), metadata=about)
    assert "spacing" not in command("info in.ome.tif")


def test_metadata_in_a_companion_file_is_named(command):
    root = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
    xml = f'{root}<BinaryOnly MetadataFile="a.companion.ome" UUID="urn:uuid:2"/></OME>'
    tifffile.imwrite("in.ome.tif", np.ones((4, 4), "uint8"), description=xml, metadata=None)
    assert "companion" in command.notes("pool in.ome.tif out.tif --kernel 2")
    assert tifffile.imread("out.tif").tolist() == [[1, 1], [1, 1]]


def test_a_display_table_leaves_intensities(command):
    table = np.uint16([np.arange(256)[::-1], np.arange(256), np.zeros(256)]) * 256
    tifffile.imwrite("in.tif", np.uint8([[90, 110]]), imagej=True, colormap=table)
    command("pool in.tif out.tif --kernel 2")
    command("pool in.tif out.png --kernel 2")
    for name in ("out.tif", "out.png"):
        picture = Image.open(name)
        assert (picture.getpixel((0, 0)), picture.convert("RGB").getpixel((0, 0))) == (
            100,
            (155, 100, 0),
        )


def test_imagej_channels(command):
    ramp, dark = np.arange(256, dtype="u1"), np.zeros(256, "u1")
    tables = [np.stack([dark, ramp, dark]), np.stack([ramp, dark, ramp])]
    about = {"axes": "CYX", "mode": "composite", "LUTs": tables, "Ranges": (0, 9, 2, 70)}
    about |= {"Labels": NAMES, "unit": "um", "xorigin": -10}
    tifffile.imwrite("in.tif", np.ones((2, 4, 4), "u2"), imagej=True, metadata=about)
    command("pool in.tif out.tif --kernel 2")
    with tifffile.TiffFile("out.tif") as file:
        kept = file.imagej_metadata
    assert (kept["mode"], kept["Ranges"], kept["Labels"]) == ("composite", (0, 9, 2, 70), NAMES)
    assert kept["xorigin"] == -5.25
    np.testing.assert_array_equal(kept["LUTs"], tables)
    command("pyramid in.tif out.zarr")
    shown = zarr.open_group("out.zarr").attrs["ome"]["omero"]["channels"][1]
    assert (shown["label"], shown["color"], shown["window"]["end"]) == (NAMES[1], "FF00FF", 70)


def test_calibrated_values_keep_their_meaning(command):
    line = {"axes": "YX", "cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "HU"}
    tifffile.imwrite("in.tif", np.full((2, 2), 32808, "uint16"), imagej=True, metadata=line)
    command("pool in.tif out.tif --kernel 2")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.asarray().item(), *map(file.imagej_metadata.get, ("c0", "vunit"))) == (
            32808,
            -32768,
            "HU",
        )
    command("pool in.tif sum.npy --kernel 2 --op sum")
    command("pyramid in.tif out.zarr")
    assert (np.load("sum.npy").item(), zarr.load("out.zarr/1").item()) == (160, 40)
    assert "packing" in command.fails("pool in.tif out.png --kernel 2")


def test_an_image_in_several_files(command, rng, either_way):
    x = rng.integers(0, 256, (2, 20, 30), "uint8")
    links = [
        ome_types.model.TiffData(
            first_z=z,
            plane_count=1,
            uuid={"file_name": f"{z}.ome.tif", "value": f"urn:uuid:{uuid.UUID(int=z)}"},
        )
        for z in range(2)
    ]
    sizes = {"size_x": 30, "size_y": 20, "size_z": 2, "size_c": 1, "size_t": 1}
    pixels = ome_types.model.Pixels(
        dimension_order="XYZCT", type="uint8", tiff_data_blocks=links, **sizes
    )
    for z, link in enumerate(links):
        xml = ome_types.OME(images=[{"pixels": pixels}], uuid=link.uuid.value).to_xml()
        tifffile.imwrite(f"{z}.ome.tif", x[z], description=xml, metadata=None, rowsperstrip=4)
    command("pool 0.ome.tif out.npy --kernel 2")
    assert_same(np.load("out.npy"), reference.avg_pool(x, 2))
