"""OME-Zarr pyramids, judged by ome-zarr-models and the reference."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from ome_zarr_models.v05 import Image, ImageLabel
from PIL import Image as Picture

from poolwright import reference
from poolwright.cli import ome_zarr
from tests.support.compare import assert_same


def opened(path, model=Image):
    """The axes, and for each level its cells, scale and translation."""
    group = zarr.open_group(path, mode="r")
    assert group.attrs["ome"]["version"] == "0.5"
    (multiscale,) = model.from_zarr(group).ome_attributes.multiscales
    cells = [group[level.path][...] for level in multiscale.datasets]
    scales = [level.coordinateTransformations[0].scale for level in multiscale.datasets]
    shifts = [level.coordinateTransformations[1].translation for level in multiscale.datasets]
    return multiscale.axes, cells, scales, shifts


@pytest.fixture
def volume(rng):
    return rng.integers(0, 2**16, (3, 15, 16), "uint16")


def test_levels_scales_and_translations(command, volume, streamed):
    sizes = {"PhysicalSizeZ": 5, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    tifffile.imwrite(
        "in.ome.tif", volume, photometric="minisblack", metadata={"axes": "ZYX", **sizes}
    )
    command("pyramid in.ome.tif out.zarr --factor 1,2,2 --chunks 2,4,4")
    axes, cells, scales, shifts = opened("out.zarr")
    assert [(a.name, a.type, a.unit) for a in axes] == [(n, "space", "micrometer") for n in "zyx"]
    assert_same(cells, [volume, *reference.pyramid(volume, (1, 2, 2))])
    assert scales == [[5, side, side] for side in (0.5, 1, 2, 4, 8)]
    assert shifts == [[0, shift, shift] for shift in (0, 0.25, 0.75, 1.75, 3.75)]
    assert [path.name for path in Path().iterdir() if path.name.startswith(".")] == []


def test_an_axis_of_one_cell_stops_growing(command, volume):
    np.save("in.npy", volume)
    command("pyramid in.npy out.zarr --layout ZYX --levels 3")
    _, cells, scales, _ = opened("out.zarr")
    assert_same(cells[1:], reference.pyramid(volume, (2, 2, 2), levels=3))
    assert scales[2:] == [[4, 4, 4], [4, 8, 8]]


def test_labels_go_by_mode_on_the_images_axes(command, volume):
    labels = (volume[0] % 3 * 1000).astype("uint32")
    np.save("in.npy", volume)
    tifffile.imwrite("cells.ome.tif", labels)
    command("pyramid in.npy out.zarr --layout CYX --labels cells.ome.tif --levels 2")
    _, cells, *placement = opened("out.zarr/labels/cells", ImageLabel)
    assert_same(
        [level[0] for level in cells], [labels, *reference.pyramid(labels, levels=2, op="mode")]
    )
    assert tuple(placement) == opened("out.zarr")[2:]
    assert zarr.open_group("out.zarr/labels").attrs["ome"]["labels"] == ["cells"]


def test_a_picture_has_its_channels_first(command, rng):
    x = rng.integers(0, 256, (4, 4, 4), "uint8")
    x[:, :, 3], x[:, ::2] = 255, 0
    Picture.fromarray(x).save("in.png")
    command("pyramid in.png out.zarr")
    axes, cells, _, _ = opened("out.zarr")
    assert [(axis.name, axis.type) for axis in axes] == [
        ("c", "channel"),
        ("y", "space"),
        ("x", "space"),
    ]
    visible = reference.pyramid(x[:, 1::2, :3].transpose(2, 0, 1), (2, 1), layout="CYX")[0]
    assert_same(cells[1][:3], visible)


def test_a_pyramid_is_an_input(command, volume):
    np.save("in.npy", volume[0])
    command("pyramid in.npy first.zarr --levels 1")
    command("pyramid first.zarr/1 second.zarr --levels 1")
    command("pyramid second.zarr third.zarr --levels 1")
    _, cells, scales, shifts = opened("third.zarr")
    assert_same(cells, reference.pyramid(volume[0], levels=2))
    assert (scales, shifts) == ([[2, 2], [4, 4]], [[0.5, 0.5], [1.5, 1.5]])


def test_compressed_planes_are_decoded_once(command, volume, streamed, monkeypatch):
    from poolwright.cli.formats.tiff import TiffSeries

    tifffile.imwrite("in.tif", volume, photometric="minisblack", compression="lzw")
    monkeypatch.setattr(ome_zarr, "_LARGEST_BLOCK_BYTES", 512)
    regions, read = [], TiffSeries.__getitem__
    monkeypatch.setattr(TiffSeries, "__getitem__", lambda *a: regions.append(a[1]) or read(*a))
    command("pyramid in.tif out.zarr --layout ZYX --chunks 2,4,4 --levels 1")
    assert sorted((r[0].start, r[0].stop) for r in regions) == [(0, 1), (1, 2), (2, 3)]
    assert_same(opened("out.zarr")[1][1:], reference.pyramid(volume, (2, 2, 2), levels=1))


@pytest.mark.parametrize(
    ("line", "mend"),
    [
        ("out.zarr", "--layout"),
        ("out.tif --layout ZYX", ".zarr"),
        ("out.zarr --layout NCX", "2 or 3 of space"),
        ("out.zarr --layout ZYX --factor 2,2", "each of Z, Y, X"),
        ("out.zarr --layout ZYX --factor 1", "nothing smaller"),
        ("out.zarr --layout ZYX --labels plane.npy", "does not fit"),
        ("out.zarr --layout CYX --labels floats.npy", "whole number"),
    ],
)
def test_refusals(command, volume, line, mend):
    np.save("in.npy", volume)
    np.save("plane.npy", volume[0])
    np.save("floats.npy", volume[0] / 2)
    assert mend in command.fails(f"pyramid in.npy {line}")
    assert not Path("out.zarr").exists()


def test_version_0_6_is_read(command, volume):
    group = zarr.create_group("in.zarr")
    group.create_array("s0", data=volume)
    steps = [{"type": "scale", "scale": [4, 1, 1]}, {"type": "translation", "translation": [9] * 3}]
    sequence = {"type": "sequence", "output": {"name": "stage"}, "transformations": steps}
    multiscale = {
        "coordinateSystems": [{"name": "stage", "axes": [{"name": name} for name in "zyx"]}],
        "datasets": [{"path": "s0", "coordinateTransformations": [sequence]}],
    }
    group.attrs["ome"] = {"version": "0.6", "multiscales": [multiscale]}
    command("pyramid in.zarr out.zarr --levels 1")
    _, _, scales, shifts = opened("out.zarr")
    assert (scales[1], shifts[1]) == ([8, 2, 2], [11, 9.5, 9.5])


def test_the_levels_of_a_mask_have_one_type(command, either_way):
    np.save("in.npy", np.eye(2, dtype=bool))
    command("pyramid in.npy out.zarr")
    assert_same(opened("out.zarr")[1], [np.uint8([[255, 0], [0, 255]]), np.uint8([[128]])])


def test_mode_keeps_palette_indices_and_their_colours(command, either_way):
    picture = Picture.fromarray(np.uint8([[2, 2], [0, 1]]))
    picture.putpalette([0, 0, 0, 9, 9, 9, 200, 100, 50])
    picture.save("in.png")
    command("pyramid in.png out.zarr --op mode")
    assert_same(opened("out.zarr")[1][1], np.uint8([[2]]))
    command("pool out.zarr/1 out.png --kernel 1")
    assert Picture.open("out.png").getpixel((0, 0)) == (200, 100, 50)
