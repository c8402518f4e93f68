"""PNG and JPEG as cameras and editors save them."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from poolwright import reference

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def pixels(path):
    return imagecodecs.png_decode(Path(path).read_bytes())


def halved(x):
    return reference.avg_pool(x, 2, ceil_mode=True, layout="HWC"[: x.ndim])


@pytest.mark.parametrize("shape", [(7, 9), (7, 9, 3)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_png_keeps_its_depth_and_its_edges(command, rng, shape, dtype):
    x = rng.integers(0, np.iinfo(dtype).max, shape, dtype)
    Path("in.png").write_bytes(imagecodecs.png_encode(x))
    command("pool in.png out.png --kernel 2")
    np.testing.assert_array_equal(pixels("out.png"), halved(x), strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_orientation_is_applied(command, rng, orientation, suffix):
    exif = Image.Exif()
    exif[274], exif[271] = orientation, "camera"
    stored = Image.fromarray(rng.integers(0, 256, (7, 9, 3), "uint8"))
    stored.save(f"in.{suffix}", exif=exif)
    command(f"pool in.{suffix} out.png --kernel 2")
    with Image.open(f"in.{suffix}") as source, Image.open("out.png") as result:
        np.testing.assert_array_equal(result, halved(np.asarray(ImageOps.exif_transpose(source))))
        assert dict(result.getexif()) == ({} if suffix == "tif" else {271: "camera"})


def paletted(path, **options):
    picture = Image.fromarray(np.uint8([[0, 2, 1, 1], [0, 2, 1, 0]]))
    picture.putpalette([*RED, *GREEN, *BLUE])
    picture.save(path, **options)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_palette_is_expanded_except_for_mode(command, suffix, either_way):
    paletted(f"in.{suffix}")
    command(f"pool in.{suffix} mean.png --kernel 2")
    assert pixels("mean.png").tolist() == [[[128, 0, 128], [64, 191, 0]]]
    command(f"pool in.{suffix} mode.{suffix} --kernel 2 --op mode")
    with Image.open(f"mode.{suffix}") as result:
        assert (result.mode, np.asarray(result).tolist()) == ("P", [[0, 1]])
        assert np.asarray(result.convert("RGB")).tolist() == [[list(RED), list(GREEN)]]


def test_a_transparent_palette_entry(command):
    paletted("in.png", transparency=0)
    command("pool in.png mean.png --kernel 2")
    assert pixels("mean.png").tolist() == [[[*BLUE, 128], [*GREEN, 191]]]
    command("pool in.png mode.png --kernel 2 --op mode")
    assert pixels("mode.png").tolist() == [[[*RED, 0], [*GREEN, 255]]]


def test_the_mode_of_colours_is_one_of_them(command, either_way):
    Image.fromarray(np.uint8([[RED, GREEN], [BLUE, GREEN]])).save("in.png")
    command("pool in.png out.png --kernel 2 --op mode")
    assert pixels("out.png").tolist() == [[list(GREEN)]]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("avg", [[175, 75, 25, 85], [9, 9, 9, 0]]),
        ("max", [[200, 150, 100, 255], [9, 9, 9, 0]]),
        ("min", [[100, 50, 0, 0], [9, 9, 9, 0]]),
    ],
)
def test_transparent_pixels_lend_no_colour(command, op, expected, either_way):
    x = np.full((2, 4, 4), (9, 9, 9, 0), "uint8")
    x[:, :2] = [[(200, 50, 0, 255), (0, 0, 0, 0)], [(100, 150, 100, 85), (255, 255, 255, 0)]]
    Image.fromarray(x).save("in.png")
    command(f"pool in.png out.png --kernel 2 --op {op}")
    assert pixels("out.png").tolist() == [expected]


def test_alpha_weighting_rounds_exactly(command, rng):
    x = rng.integers(0, 8, (30, 30, 2), "uint16") + np.uint16([65000, 1])
    tifffile.imwrite("in.tif", x, photometric="minisblack", extrasamples=["unassalpha"])
    command("pool in.tif out.png --kernel 3")
    grey, alpha = x.astype(int).transpose(2, 0, 1)
    total, weight = reference.sum_pool(grey * alpha, 3), reference.sum_pool(alpha, 3)
    assert (2 * (total % weight) == weight).any()
    np.testing.assert_array_equal(pixels("out.png")[..., 0], (2 * total + weight) // (2 * weight))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_the_colour_profile_is_kept(command, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (9, 7), (200, 100, 50)).save("in.png", icc_profile=profile)
    command(f"pool in.png out.{suffix} --kernel 2")
    with Image.open(f"out.{suffix}") as result:
        assert result.info["icc_profile"] == profile
        np.testing.assert_allclose(result, np.full((4, 5, 3), (200, 100, 50)), atol=1)


def test_a_deep_png_keeps_its_profile(command):
    tifffile.imwrite("in.tif", np.ones((7, 9, 3), "uint16"), photometric="rgb", iccprofile=b"icc")
    command("pool in.tif out.png --kernel 2")
    with Image.open("out.png") as result:
        assert result.info["icc_profile"] == b"icc"


def test_a_cmyk_jpeg_is_not_taken_for_rgba(command):
    Image.new("CMYK", (9, 7), (0, 255, 255, 0)).save("in.jpg")
    command("pool in.jpg out.png --kernel 2")
    np.testing.assert_allclose(pixels("out.png"), np.full((4, 5, 3), RED), atol=2)


def test_a_folder_with_awkward_names(command, rng):
    x = rng.integers(0, 256, (7, 9, 3), "uint8")
    folder, names = Path("mes photos"), ["Été à Noël.PNG", "IMG 1.TIFF", "b.JPG"]
    folder.mkdir()
    for name in names:
        Image.fromarray(x).save(folder / name)
    (folder / "notes.txt").write_text("skipped")
    (folder / "._b.JPG").write_text("skipped")
    command("pool --kernel 2", folder, "petites é")
    assert sorted(path.name for path in Path("petites é").iterdir()) == sorted(names)
    np.testing.assert_array_equal(pixels("petites é/Été à Noël.PNG"), halved(x))
    command("pool --kernel 2 --format npy", folder, "arrays")
    np.testing.assert_array_equal(np.load("arrays/IMG 1.npy"), halved(x))


def test_one_bad_file_does_not_stop_a_folder(command):
    Path("in").mkdir()
    Path("in/a.png").write_text("no picture")
    Image.new("L", (9, 7)).save("in/b.png")
    assert "a.png" in command.fails("pool in out --kernel 2")
    assert [path.name for path in Path("out").iterdir()] == ["b.png"]


@pytest.mark.parametrize(
    ("line", "mend"),
    [("out.jpg", "transparency"), ("out.png --op sum", "--dtype uint16")],
)
def test_what_a_picture_cannot_hold_is_refused(command, line, mend):
    Image.new("RGBA", (4, 2)).save("in.png")
    assert mend in command.fails(f"pool in.png {line} --kernel 2")


def test_an_animation_is_refused(command):
    Image.new("L", (4, 4)).save("in.png", save_all=True, append_images=[Image.new("L", (4, 4), 9)])
    assert "animated" in command.fails("pool in.png out.png --kernel 2")


def test_a_scan_of_one_bit_becomes_grey(command):
    Image.fromarray(np.array([[1, 1, 1, 0], [1, 1, 0, 0]], bool)).save(
        "a.tif", compression="group4"
    )
    command("pool a.tif out.png --kernel 2")
    np.testing.assert_array_equal(pixels("out.png"), [[255, 64]])


def test_deep_colour_keeps_its_look_in_a_jpeg(command):
    Path("a.png").write_bytes(imagecodecs.png_encode(np.full((8, 8, 3), 100 * 257, "uint16")))
    command("pool a.png out.jpg --kernel 2")
    np.testing.assert_array_equal(Image.open("out.jpg"), np.full((4, 4, 3), 100))


def test_gamma_is_kept(command):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    Image.new("RGB", (4, 4)).save("a.png", pnginfo=chunks)
    command("pool a.png out.png --kernel 2")
    assert Image.open("out.png").info["gamma"] == 1


def test_exif_is_kept_without_the_old_size(command):
    exif, tags = Image.Exif(), ExifTags.Base
    exif[ExifTags.IFD.Exif] = {tags.ExifImageWidth: 8, tags.DateTimeOriginal: "2020:01:01 10:00:00"}
    Image.new("RGB", (8, 8)).save("a.jpg", exif=exif)
    command("pool a.jpg out.jpg --kernel 2")
    kept = Image.open("out.jpg").getexif().get_ifd(ExifTags.IFD.Exif)
    assert kept == {tags.DateTimeOriginal: "2020:01:01 10:00:00"}


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_must_end_but_may_have_a_trailer(command, rng, progressive):
    """Phones append a video, and put a thumbnail with an end of its own in front."""
    picture = Image.fromarray(rng.integers(0, 256, (32, 32, 3), "uint8"))
    picture.save("a.jpg", comment=b"\xff\xd9", progressive=progressive)
    whole, expected = Path("a.jpg").read_bytes(), np.asarray(Image.open("a.jpg"))
    Path("a.jpg").write_bytes(whole + b"ftypmp42" * 99)
    command("pool a.jpg out.png --kernel 2")
    np.testing.assert_allclose(pixels("out.png"), halved(expected), atol=1)
    Path("a.jpg").write_bytes(whole[:-40])
    assert "ends before" in command.fails("pool a.jpg cut.png --kernel 2")


def test_a_stack_of_colour_pages_is_offered_layouts_that_fit(command):
    page = Image.new("RGB", (4, 4))
    page.save("a.tif", save_all=True, append_images=[page])
    assert "NYXS" in command.fails("pool a.tif out.tif --kernel 2")
    command("pool a.tif out.tif --kernel 2 --layout NYXS")
    assert tifffile.imread("out.tif").shape == (2, 2, 2, 3)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_gps_position_is_kept_only_when_asked(command, suffix):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo], exif[271] = {1: "N", 2: (48.0, 51.0, 30.0)}, "camera"
    Image.new("RGB", (8, 8)).save("a.jpg", exif=exif)
    command(f"pool a.jpg out.{suffix} --kernel 2")
    assert dict(Image.open(f"out.{suffix}").getexif()) == {271: "camera"}
    command(f"pool a.jpg out.{suffix} --kernel 2 --keep-gps --force")
    assert Image.open(f"out.{suffix}").getexif().get_ifd(ExifTags.IFD.GPSInfo)[2] == (48, 51, 30)


def test_colour_chunks_are_kept_or_named(command):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([9, 16, 0, 1]))
    chunks.add(b"sRGB", b"\1")
    Image.new("RGB", (4, 4)).save("a.png", pnginfo=chunks)
    command("pool a.png out.png --kernel 2")
    assert b"cICP\x09\x10\0\1" in Path("out.png").read_bytes()
    assert Image.open("out.png").info["srgb"] == 1
    assert "without the colour chunks" in command.notes("pool a.png out.jpg --kernel 2")
    command("pool a.png out.jpg --kernel 2 --force --drop-metadata")


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_white_stays_white_at_any_depth(command, bits, photometric, suffix):
    white = np.full(
        (8, 8), 0 if photometric == "miniswhite" else 2**bits - 1, "u1" if bits > 1 else "?"
    )
    tifffile.imwrite("a.tif", white, bitspersample=bits, photometric=photometric)
    command(f"pool a.tif out.{suffix} --kernel 2 --op max")
    assert Image.open(f"out.{suffix}").convert("L").getextrema() == (255, 255)


def test_a_spare_sample_never_becomes_alpha(command):
    cells = np.full((2, 2, 5), (90, 80, 70, 0, 200), "uint8")
    tifffile.imwrite(
        "a.tif",
        cells,
        photometric="rgb",
        planarconfig="contig",
        extrasamples=["unspecified", "unassalpha"],
    )
    assert "extra samples" in command.notes("pool a.tif out.png --kernel 2")
    assert pixels("out.png").tolist() == [[[90, 80, 70, 200]]]
    tifffile.imwrite(
        "b.tif",
        cells[..., :2],
        photometric="minisblack",
        planarconfig="contig",
        extrasamples=["unspecified"],
    )
    assert "2 channels" in command.fails("pool b.tif b.png --kernel 2")


def test_each_page_has_its_own_palette(command):
    pages = [Image.new("P", (2, 2)) for _ in range(2)]
    for page, colour in zip(pages, (RED, BLUE), strict=True):
        page.putpalette(colour)
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    command("pool a.tif out.tif --kernel 2 --layout NYX")
    assert tifffile.imread("out.tif").reshape(2, 3).tolist() == [list(RED), list(BLUE)]


def test_deep_grey_keeps_its_look_in_a_jpeg(command):
    imagecodecs.imwrite("a.png", np.full((4, 4), 100 * 257, "uint16"))
    command("pool a.png out.jpg --kernel 2")
    assert Image.open("out.jpg").getextrema() == (100, 100)


def test_wildcards_that_no_shell_has_expanded(command):
    for name in ("é1.png", "é2.png", "other.png", "[x].png"):
        Image.new("L", (4, 4)).save(name)
    command("pool é*.png [x].png out --kernel 2")
    assert sorted(path.name for path in Path("out").iterdir()) == ["[x].png", "é1.png", "é2.png"]


@pytest.mark.parametrize(("source", "to"), [("png", "jpg"), ("jpg", "tif"), ("tif", "png")])
def test_a_scan_keeps_its_size_on_paper(command, source, to):
    Image.new("L", (8, 8)).save(f"a.{source}", dpi=(600, 300))
    command(f"pool a.{source} out.{to} --kernel 2")
    assert [round(dots) for dots in Image.open(f"out.{to}").info["dpi"]] == [300, 150]
