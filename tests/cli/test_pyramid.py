"""Pyramids, judged by the reference, ome-zarr-models and rio-cogeo."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image as Picture

from poolwright import reference
from poolwright.io.blocks import Cells
from poolwright.io.formats import tiff
from tests.support.compare import assert_same


def validate(group, version="v05", model="Image"):
    if importlib.util.find_spec("ome_zarr_models"):  # it runs neither in Wine nor on each Python
        getattr(importlib.import_module(f"ome_zarr_models.{version}"), model).from_zarr(group)


def opened(path, model="Image"):
    """The axes, and for each level its cells, scale and translation."""
    group = zarr.open_group(path, mode="r")
    assert group.attrs["ome"]["version"] == "0.5"
    validate(group, model=model)
    (multiscale,) = group.attrs["ome"]["multiscales"]
    cells = [group[level["path"]][...] for level in multiscale["datasets"]]
    steps = [level["coordinateTransformations"] for level in multiscale["datasets"]]
    scales = [scaling["scale"] for scaling, _ in steps]
    shifts = [shifting["translation"] for _, shifting in steps]
    return multiscale["axes"], cells, scales, shifts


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
    assert axes == [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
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
    _, cells, *placement = opened("out.zarr/labels/cells", "ImageLabel")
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
    assert [(axis["name"], axis.get("type")) for axis in axes] == [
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
    (half,) = reference.pyramid(volume[0], levels=1)
    assert_same(cells, [half, *reference.pyramid(half, levels=1)])
    assert (scales, shifts) == ([[2, 2], [4, 4]], [[0.5, 0.5], [1.5, 1.5]])


def test_compressed_planes_are_decoded_once(command, volume, streamed, monkeypatch):
    volume = np.tile(volume, (1, 2, 1))
    tifffile.imwrite("in.tif", volume, photometric="minisblack", compression="lzw")
    regions, read = [], tiff._read
    monkeypatch.setattr(tiff, "_read", lambda *a: regions.append(a[2]) or read(*a))
    command("pyramid in.tif out.zarr --layout ZYX --chunks 2,4,4 --levels 1")
    assert sorted((r[0].start, r[0].stop) for r in regions) == [(0, 1), (1, 2), (2, 3)]
    assert_same(opened("out.zarr")[1][1:], reference.pyramid(volume, (2, 2, 2), levels=1))


@pytest.mark.parametrize(
    ("line", "mend"),
    [
        ("out.zarr", "--layout"),
        ("out.png --layout ZYX", ".zarr"),
        ("out.zarr --layout NCX", "2 or 3 of space"),
        ("out.zarr --layout ZYX --factor 2,2", "each of Z, Y, X"),
        ("out.zarr --layout ZYX --factor 1", "nothing smaller"),
        ("out.zarr --layout ZYX --chunks 4 --shards 6", "multiples"),
        ("out.zarr --layout ZYX --shards 128 --ome-version 0.4", "--shards"),
        ("out.zarr --layout ZYX --codec lzw", "blosc"),
        ("out.zarr --layout ZYX --pixel-size 0", "above 0"),
        ("out.tif --layout ZYX --chunks 10", "multiples of 16"),
        ("out.ome.tif --layout ZYX --factor 2,2,2", "every plane"),
        ("out.tif --layout CYX --labels plane.npy", ".zarr"),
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
    command("pyramid in.zarr out.zarr --levels 1 --factor 2")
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


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ("--pixel-size 4,1,1 --levels 3", [[4, 2, 2], [4, 4, 4], [8, 8, 8]]),
        ("--pixel-size 1.5,1,1 --levels 2", [[1.5, 2, 2], [3, 4, 4]]),
        ("--pixel-size 1.25,1,1 --levels 1", [[2.5, 2, 2]]),
        (
            "--pixel-size 99,1,1",
            [[99, 2, 2], [99, 4, 4], [99, 8, 8], [99, 16, 16], [198, 16, 16], [396, 16, 16]],
        ),
        ("--factor 1,3,2/2", [[1, 3, 2], [2, 6, 4]]),
    ],
)
def test_factors_follow_the_pixel_size_unless_given(command, volume, options, scales):
    np.save("in.npy", volume)
    command(f"pyramid in.npy out.zarr --layout ZYX {options}")
    _, cells, found, _ = opened("out.zarr")
    assert found[1:] == scales
    kernel = np.divide(found[-1], found[0]).astype(int).tolist()
    assert_same(cells[-1], reference.avg_pool(volume, kernel, ceil_mode=True, rounding="half_even"))


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("codec", ["blosc:5", "blosc-lz4", "zstd", "gzip:6", "none"])
@pytest.mark.parametrize("form", ["--ome-version 0.4", "--shards 2,8,12"])
def test_versions_shards_and_codecs(command, volume, codec, form):
    np.save("in.npy", volume)
    np.save("cells.npy", volume > 40000)
    line = f"--layout ZYX --chunks 2,4,4 --levels 2 --labels cells.npy --codec {codec} {form}"
    command(f"pyramid in.npy out.zarr {line}")
    group = zarr.open_group("out.zarr", mode="r")
    validate(group, "v04" if "0.4" in form else "v05")
    about = group["labels"].attrs
    assert about.get("ome", about)["labels"] == ["cells"]
    assert_same([group[n][...] for n in "012"], [volume, *reference.pyramid(volume, levels=2)])
    mask = reference.pyramid((volume > 40000).astype("u1"), op="mode")[1]
    assert_same(group["labels/cells/2"][...], mask)
    assert group["0"].shards == (None if "0.4" in form else (2, 8, 12))
    assert codec.split(":")[0].split("-")[0] in (str(group["0"].compressors).lower() + "none")
    assert len([path for path in Path("out.zarr/0").rglob("[0-9]*") if path.is_file()]) == (
        32 if "0.4" in form else 8
    )


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_inputs_labels_come_along(command, volume, version, either_way):
    labels = (volume[0] % 2 * 8).astype("uint32")
    np.save("in.npy", volume[0])
    np.save("cells.npy", labels)
    command(f"pyramid in.npy first.zarr --labels cells.npy --levels 1 --ome-version {version}")
    attributes = zarr.open_group("first.zarr/labels/cells").attrs
    about, colours = attributes.asdict(), [{"label-value": 8, "rgba": [1, 2, 3, 255]}]
    about.get("ome", about)["image-label"]["colors"] = colours
    attributes.put(about)
    command("pyramid first.zarr out.zarr --pixel-size 3")
    expected = [labels, *reference.pyramid(labels, op="mode")]
    _, cells, scales, _ = opened("out.zarr/labels/cells", "ImageLabel")
    assert_same(cells, expected)
    assert scales == opened("out.zarr")[2]
    assert zarr.open_group("out.zarr/labels/cells").attrs["ome"]["image-label"]["colors"] == colours
    for source in ("first.zarr/labels/cells", "first.zarr/labels/cells/0"):
        command(f"pyramid {source} alone.zarr --force")
        assert_same(opened("alone.zarr", "ImageLabel")[1], expected)
    assert "labels" in command.notes("pool first.zarr small.zarr --kernel 2")


def test_alpha_weighs_the_original_at_every_level(command, rng, either_way):
    x = rng.integers(1, 256, (12, 16, 2), "uint8")
    Picture.fromarray(x).save("in.png")
    command("pyramid in.png out.zarr")
    grey, alpha = x.astype(int).transpose(2, 0, 1)
    totals, weights = (reference.pyramid(each, op="sum") for each in (grey * alpha, alpha))
    means = [
        np.rint(total / weight).astype("u1") for total, weight in zip(totals, weights, strict=True)
    ]
    assert_same([level[0] for level in opened("out.zarr")[1][1:]], means)


def test_white_paper_stays_white(command):
    tifffile.imwrite("in.tif", np.eye(2, dtype=bool)[:1], photometric="miniswhite")
    command("pyramid in.tif out.zarr")
    assert [level.tolist() for level in opened("out.zarr")[1]] == [[[0, 255]], [[128]]]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    "profile",
    [
        {"count": 1, "dtype": "int16", "nodata": 0},
        {"count": 3, "dtype": "uint8", "masked": True, "tiled": True, "compress": "lzw"},
        {"count": 2, "dtype": "float32", "tiled": True, "compress": "zstd", "predictor": 3},
        {
            "count": 2,
            "dtype": "uint16",
            "tiled": True,
            "compress": "deflate",
            "predictor": 2,
            "interleave": "band",
        },
    ],
)
def test_a_cloud_optimised_geotiff(command, rng, profile, either_way, monkeypatch):
    monkeypatch.setattr("poolwright.io.blocks.BLOCK_BYTES", 1 << 18)
    profile, transform = dict(profile), rasterio.Affine(10, 0, 500, 0, -10, 900)
    is_masked = profile.pop("masked", False)
    x = rng.integers(0, 5, (profile["count"], 530, 601)).astype(profile["dtype"])
    with rasterio.open(
        "in.tif", "w", "GTiff", 601, 530, crs="EPSG:32633", transform=transform, **profile
    ) as file:
        file.write(x)
        if is_masked:
            file.write_mask(x[0] > 2)
    command("pyramid in.tif out.tif --levels 2")
    assert pytest.importorskip("rio_cogeo").cog_validate("out.tif", strict=True) == (True, [], [])
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as result:
        assert (result.crs, result.transform, result.nodata) == (
            source.crs,
            transform,
            source.nodata,
        )
        assert result.overviews(1) == [2, 4]
        cells = source.read(masked=True)
    for level, expected in enumerate([cells, *reference.pyramid(cells, levels=2, layout="CYX")]):
        with rasterio.open("out.tif", **{"overview_level": level - 1} if level else {}) as result:
            found = result.read(masked=True)
        np.testing.assert_allclose(
            found.astype(float).filled(-1), expected.astype(float).filled(-1), 1e-6
        )


def test_a_maps_classes_stay_classes_and_its_tiles_are_copied(command, rng):
    x, table = (
        rng.integers(0, 3, (64, 64), "uint8"),
        np.tile(np.arange(256, dtype="u2") * 257, (3, 1)),
    )
    tifffile.imwrite(
        "in.tif", x, colormap=table, tile=(32, 32), compression="zlib", compressionargs={"level": 1}
    )
    command("pyramid in.tif out.tif")
    with tifffile.TiffFile("in.tif") as source, tifffile.TiffFile("out.tif") as result:
        assert result.pages[0].databytecounts == source.pages[0].databytecounts
        assert_same(
            [page.asarray() for page in result.pages], [x, reference.pyramid(x, op="mode")[0]]
        )
        assert_same(result.pages[1].colormap, table)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("output", ["out.zarr", "out.zarr --shards 32", "out.tif", "out.ome.tif"])
@pytest.mark.parametrize("changed", [False, True])
def test_resume_keeps_what_was_written(command, rng, streamed, monkeypatch, output, changed):
    x = rng.integers(0, 256, (64, 64), "uint8")
    np.save("in.npy", x)
    line, name = (
        f"pyramid in.npy {output} --chunks 16 --levels 2 --threads 1 --resume",
        output.split()[0],
    )
    read, reads, write, writes = Cells.__getitem__, iter(range(99)), Path.write_bytes, []
    monkeypatch.setattr(Path, "write_bytes", lambda p, b: writes.append(p.suffix) or write(p, b))
    with monkeypatch.context() as failing:
        failing.setattr(Cells, "__getitem__", lambda *a: 1 / 0 if next(reads) == 12 else read(*a))
        command.fails(line)
    done = writes.count(".part")
    assert done and not Path(name).exists()
    if changed:
        np.save("in.npy", x := x[::-1])
    command(line)
    assert writes.count(".part") == 16 + 4 + 1 + done * changed
    load = (
        zarr.open_group(name).get
        if "zarr" in name
        else lambda n: tifffile.imread(name, level=int(n))
    )
    assert_same([load(n)[...] for n in "012"], [x, *reference.pyramid(x, levels=2)])
    assert len(list(Path().glob(".poolwright-*"))) == changed
