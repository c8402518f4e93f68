"""Inputs that other pooling libraries have got wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolwright as pw
from tests.support.compare import check


@pytest.mark.parametrize(
    ("shape", "kernel", "padding", "ceil_mode", "expected"),
    [
        ((1, 1, 6, 7), 1, 0, True, (3, 4)),
        ((1, 3, 5, 5), 2, 1, True, (3, 3)),
        ((1, 3, 5, 5), 2, 1, "keep", (4, 4)),
    ],
)
def test_ceil_mode_and_the_last_window(device, rng, shape, kernel, padding, ceil_mode, expected):
    x = rng.standard_normal(shape, "float32")
    options = {"stride": 2, "padding": padding, "ceil_mode": ceil_mode, "layout": "NCHW"}
    y = check("max_pool", x, kernel, device=device, **options)
    assert y.shape[2:] == expected
    assert np.isfinite(y).all() == (ceil_mode is True)


def test_overhang_is_not_counted_as_padding(device):
    x = np.arange(1, 17, dtype="float32").reshape(4, 4)
    y = pw.avg_pool(
        x, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=True, device=device
    )
    assert_allclose(y, [[14 / 9, 10 / 3, 2], [19 / 3, 11, 6], [4.5, 7.5, 4]], rtol=1e-6)


def test_same_padding_of_an_input_shorter_than_the_window(device):
    y = pw.avg_pool(np.float32([10, 20]), 3, stride=2, padding="same", device=device)
    assert y.tolist() == [15]


def test_padding_above_half_the_kernel_but_within_its_span(device, rng):
    x = rng.standard_normal((1000, 1000), "float32")
    assert check("max_pool", x, 3, stride=2, padding=2, dilation=10, device=device).shape == (
        492,
        492,
    )


def test_adaptive_windows_overlap(device, rng):
    x, spans = rng.random((10, 10), "float32"), [slice(0, 4), slice(3, 7), slice(6, 10)]
    expected = [[x[rows, columns].mean() for columns in spans] for rows in spans]
    assert_allclose(pw.adaptive_avg_pool(x, 3, device=device), expected, rtol=1e-6)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65])
def test_nan_reaches_every_channel(device, channels):
    for row, column in np.ndindex(2, 2):
        x = np.ones((1, 2, 2, channels), "float32")
        x[0, row, column] = np.nan
        assert np.isnan(pw.max_pool(x, 2, layout="NHWC", device=device)).all()


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_pool", np.float32(-np.inf)),
        ("min_pool", np.float32(np.inf)),
        ("max_pool", np.int8(-128)),
    ],
)
def test_the_identity_still_has_an_index(device, name, value, layout):
    x = np.full((1, 3, 3, 3), value)
    values, indices = getattr(pw, name)(
        x, 3, padding=1, layout=layout, return_indices=True, device=device
    )
    assert (values == value).all()
    assert (indices == 0).all()


@pytest.mark.parametrize("kernel", [5, 21])
@pytest.mark.parametrize("name", ["avg_pool", "sum_pool", "max_pool", "lp_pool"])
def test_one_bad_cell_changes_only_its_own_windows(device, rng, name, kernel):
    x = rng.random((51, 51), "float32")
    clean = getattr(pw, name)(x, kernel, stride=1, device=device)
    holding = np.zeros(clean.shape, bool)
    holding[26 - kernel : 26, 26 - kernel : 26] = True
    for bad in (np.nan, np.inf, 1e30):
        x[25, 25] = bad
        assert_array_equal(check(name, x, kernel, stride=1, device=device) != clean, holding)


def test_the_later_duplicate_wins_in_unpooling(device):
    values, indices = np.float32([[1, 2], [3, 4]]), np.array([[1, 6], [1, 5]])
    y = pw.max_unpool(values, indices, (4, 4), device=device)
    assert y.ravel().tolist() == [0, 3, 0, 0, 0, 4, 2] + [0] * 9


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((1, 12, 12, 5), "NHWC"), *(((1, 2, 4, width), "NCHW") for width in range(2, 8))],
)
def test_int8_max_of_negative_values(device, rng, shape, layout):
    x = rng.integers(-128, 0, shape, "int8")
    assert (check("max_pool", x, 2, layout=layout, device=device) < 0).all()


@pytest.mark.parametrize(("dtype", "value", "side"), [("uint8", 255, 17), ("float16", 1, 64)])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_a_narrow_type_does_not_limit_the_sum(device, layout, dtype, value, side):
    x = np.full((side, side, side), value, dtype)
    assert (pw.avg_pool(x, side, layout=layout, device=device) == value).all()


def test_quantised_padding_is_the_zero_point(device):
    x = np.full((2, 2), 50, "uint8")
    options = {"padding": 1, "count_include_pad": True, "quant": pw.Quant(0.5, 10)}
    assert (pw.avg_pool(x, 2, device=device, **options) == (50 + 3 * 10) / 4).all()


def test_a_transposed_view_with_dilation(device, rng):
    x = rng.standard_normal((1, 5, 5, 3)).transpose(0, 3, 1, 2)
    y = pw.max_pool(x, 3, stride=1, dilation=2, layout="NCHW", device=device)
    assert_array_equal(y, x[..., ::2, ::2].max((2, 3), keepdims=True))


@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "mode_pool"])
@pytest.mark.parametrize(
    ("shape", "expected"), [((0, 3, 4, 4), (0, 3, 2, 2)), ((2, 0, 4, 4), (2, 0, 2, 2))]
)
def test_an_empty_carried_axis(device, name, shape, expected):
    assert getattr(pw, name)(np.zeros(shape), 2, layout="NCHW", device=device).shape == expected
