"""Pad modes, footprints and weights from the command line, against SciPy."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

SAME = "--stride 1 --padding same --force"
DISK = np.hypot(*np.ogrid[-5:6, -5:6]) <= 5


@pytest.fixture
def x(command, rng):
    np.save("in.npy", cells := rng.random((21, 26)))
    return cells


def test_a_disk_with_a_mode_for_each_axis(command, either_way, x):
    command(f"pool in.npy out.npy --op max --footprint disk:5 --pad-mode edge,wrap {SAME}")
    wide = np.pad(np.pad(x, [(5, 5), (0, 0)], "edge"), [(0, 0), (5, 5)], "wrap")
    expected = ndimage.maximum_filter(wide, footprint=DISK)[5:-5, 5:-5]
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def test_a_gaussian(command, either_way, x):
    command(f"pool in.npy out.npy --weights gaussian:0,1.5 --pad-mode symmetric {SAME}")
    np.testing.assert_allclose(np.load("out.npy"), ndimage.gaussian_filter(x, (0, 1.5)))


def test_weights_from_files(command, either_way, x):
    np.save("taps.npy", taps := np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]]))
    constant = "--pad-mode constant --pad-value 3"
    command(f"pool in.npy out.npy --op sum --weights taps.npy {constant} {SAME}")
    expected = ndimage.correlate(x, taps, mode="constant", cval=3)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-14)
    np.save("areas.npy", areas := np.arange(1, 22)[:, None])
    command("pool in.npy mean.npy --kernel 21,1 --cell-weights areas.npy")
    np.testing.assert_allclose(np.load("mean.npy")[0], np.average(x, 0, areas[:, 0]))


@pytest.mark.parametrize("middle", [0, 255])
def test_weights_and_constant_padding_keep_colours_clean(command, middle):
    pixels = np.uint8([[[200, 0, 0, 255], [200, 255 - middle, 0, middle], [200, 0, 0, 255]]])
    Image.fromarray(pixels).save("in.png")
    command(f"pool in.png out.png --weights gaussian:0,1 --pad-mode constant {SAME}")
    result = np.asarray(Image.open("out.png"))
    assert (result[..., :3] == [200, 0, 0]).all() and result[..., 3].max() < 255
    assert "--pad-value" in command.fails(f"pool in.png out.png --kernel 3 --pad-value 9 {SAME}")


def test_explain_takes_a_footprint(command):
    line = "explain --op max --footprint disk:1 --stride 1 --shape 2,9,9,9 --layout czyx"
    assert "(2, 7, 7, 7)" in command(line)


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        ("--footprint disk:1 --kernel 3", "give either"),
        ("--footprint disk:1,1,1", "one for each of 2"),
        ("--footprint disk:9999", "up to 16777216 taps"),
        ("--footprint disk:-1", "invalid footprint"),
        ("--footprint absent.npy", "no npy file"),
        ("--weights gaussian:nan", "invalid weights"),
        ("--weights gaussian:1 --op max", "does not apply"),
        ("--kernel 3 --pad-mode mirror", "'reflect'"),
        ("--size 3 --pad-mode wrap", "does not apply"),
    ],
)
def test_refusals(command, x, options, mend):
    assert mend in command.fails(f"pool in.npy out.npy {options}")
