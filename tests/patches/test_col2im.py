"""col2im as the adjoint and the inverse of im2col."""

import numpy as np
import pytest

import poolwright as pw
from tests.patches.draw import geometry, pick
from tests.support.arrays import values
from tests.support.compare import assert_same, check


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(12))
def test_it_is_the_adjoint_of_im2col(seed, device):
    rng = np.random.default_rng(seed)
    shape, kernel, options = geometry(rng)
    options |= {"patches": pick(rng, ("rows", "columns")), "device": device}
    x = rng.integers(-1000, 1000, shape, "int32")
    patches = pw.im2col(x, kernel, **options)
    y = rng.integers(-1000, 1000, patches.shape, "int32")
    assert np.vdot(patches, y.astype("int64")) == np.vdot(x, pw.col2im(y, shape, kernel, **options))


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16"])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_a_mean_inverts_im2col(rng, device, layout, dtype):
    x = values(rng, (9, 22, 13), dtype)
    options = {"stride": 3, "ceil_mode": True, "layout": layout, "device": device}
    assert_same(pw.col2im(pw.im2col(x, 5, **options), x.shape, 5, overlap="mean", **options), x)


def test_weights_blend_tiles(device):
    tiles, options = np.float32([[0, 0, 0], [8, 8, 8]]), {"weights": [1, 3, 1], "device": device}
    assert pw.col2im(tiles, (4,), 3, **options).tolist() == [0, 8, 24, 8]
    assert pw.col2im(tiles, (4,), 3, overlap="mean", **options).tolist() == [0, 2, 6, 8]


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("channels", [3, 8])
def test_each_channel_of_a_pixel_has_the_same_weight(rng, device, channels, dilation):
    shape, options = (9, 40, channels), {"stride": 3, "dilation": dilation, "layout": "HWC"}
    cols = values(rng, pw.reference.im2col(np.zeros(shape), (4, 7), **options).shape, "float32")
    check("col2im", cols, shape, (4, 7), weights=rng.random((4, 7)), device=device, **options)


def test_new_weights_in_the_same_array_take_effect():
    tiles, weights = np.ones((2, 3), "float32"), np.float32([1, 3, 1])
    assert pw.col2im(tiles, (4,), 3, weights=weights).tolist() == [1, 4, 4, 1]
    weights[0] = 2
    assert pw.col2im(tiles, (4,), 3, weights=weights).tolist() == [2, 5, 4, 1]


def test_what_falls_in_the_padding_is_dropped(device):
    image = pw.col2im(np.ones((45, 4), "float32"), (4, 8), 2, padding=1, device=device)
    assert_same(image, np.full((4, 8), 4, "float32"))


def test_cells_in_no_window_are_zero_in_a_sum_and_have_no_mean(device):
    cols = np.float32([[1, 2], [3, 4]])
    assert pw.col2im(cols, (6,), 2, stride=3, device=device).tolist() == [1, 2, 0, 3, 4, 0]
    with pytest.raises(pw.ValidationError, match="ceil_mode=True"):
        pw.col2im(cols, (5,), 2, stride=2, overlap="mean", device=device)


def test_a_mean_of_huge_values_does_not_overflow(device):
    cols = np.full((40, 3), 3e38, "float32")
    assert np.isfinite(check("col2im", cols, (42,), 3, overlap="mean", device=device)).all()


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_the_bits_do_not_depend_on_the_threads(rng, layout):
    shape, options = (40, 41, 42), {"padding": 2, "layout": layout}
    cols = values(rng, pw.im2col(np.zeros(shape, "int8"), 5, **options).shape, "float32")
    before, results = pw.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            pw.set_num_threads(threads)
            results.add(pw.col2im(cols, shape, 5, **options).tobytes())
    finally:
        pw.set_num_threads(before)
    assert len(results) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 2}, r"cols.shape=\(2, 3\).*have shape \(1, 3\)"),
        ({"overlap": "max"}, "overlap='max'"),
        ({"patches": "cols"}, "patches='cols'"),
        ({"weights": [1, 2]}, "weights.shape"),
        ({"weights": [1, np.nan, 1]}, "finite"),
        ({"weights": [0, 1, 0], "overlap": "mean"}, "add up to 0"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pw.ValidationError, match=message):
        pw.col2im(np.ones((2, 3)), (4,), 3, **options)
