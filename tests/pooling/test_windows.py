"""Pad modes, footprints, weights and axes, judged by NumPy's padding, SciPy and ACL's rules."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import poolwright as pw
from poolwright.core.geometry import PAD_MODES
from tests.support.compare import assert_same, check

SAME = {"stride": 1, "padding": "same"}
SCIPY_MODES = {
    "constant": "constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "wrap",
}
HOOK = np.array([[1, 1, 0, 0, 0], [0, 1, 0, 0, 1], [0, 1, 1, 0, 0]], bool)
close = np.testing.assert_allclose


@pytest.fixture
def ndimage():
    return pytest.importorskip("scipy.ndimage")


def padded(x, pads, mode, value=7):
    return np.pad(x, pads, mode, **{"constant_values": value} if mode == "constant" else {})


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *zip(
            ["max_pool", "avg_pool", "mode_pool", "median_pool", "im2col"], PAD_MODES, strict=True
        ),
        *zip(["std_pool", "lp_pool", "im2col", "sum_pool", "min_pool"], PAD_MODES, strict=True),
    ],
)
def test_a_mode_is_the_call_on_the_padded_array(name, mode, rng, device):
    """The first axis is shorter than its pads."""
    x, pads = rng.integers(0, 9, (3, 41), "uint8"), [(7, 4), (1, 2)]
    function, window = getattr(pw, name), {"stride": (2, 1), "dilation": (1, 2), "ceil_mode": True}
    actual = function(x, 3, padding=pads, pad_mode=mode, pad_value=7, device=device, **window)
    close(actual, function(padded(x, pads, mode), 3, **window), rtol=1e-6)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("mode", PAD_MODES)
def test_filters_equal_scipys(mode, rng, ndimage):
    x, weights = rng.standard_normal((13, 37)), rng.standard_normal(HOOK.shape) * HOOK
    ours = SAME | {"pad_mode": mode, "pad_value": 0.5}
    theirs = {"mode": SCIPY_MODES[mode], "cval": 0.5}
    largest = ndimage.maximum_filter(x, footprint=HOOK, **theirs)
    assert_same(pw.max_pool(x, footprint=HOOK, **ours), largest)
    close(
        pw.sum_pool(x, weights=weights, **ours), ndimage.correlate(x, weights, **theirs), 0, 1e-13
    )
    bell = np.exp(-(np.arange(-4, 5) ** 2) / 2)
    smooth = ndimage.gaussian_filter(x, 1, **theirs)
    close(pw.avg_pool(x, weights=(bell, bell), **ours), smooth, 0, 1e-13)


@pytest.mark.parametrize(("op", "statistic"), [("median", np.median), ("std", np.std)])
def test_a_footprint_skips_padding_and_absent_cells(op, statistic, rng, ndimage):
    x = np.where(rng.random((7, 19)) < 0.1, np.nan, rng.random((7, 19)))
    expected = ndimage.generic_filter(
        x, lambda c: statistic(c[c == c]), footprint=HOOK, mode="constant", cval=np.nan
    )
    close(getattr(pw, f"{op}_pool")(x, footprint=HOOK, nodata=np.nan, **SAME), expected, 1e-9)


@pytest.mark.parametrize("mode", PAD_MODES)
def test_an_index_names_the_cell_that_was_read(mode, rng):
    x = rng.permutation(20).reshape(4, 5) * 2
    values, indices = pw.max_pool(x, 3, padding=2, pad_mode=mode, pad_value=21, return_indices=True)
    assert_same(values, np.where(indices < 0, 21, x.ravel()[indices]))
    assert (indices < 0).any() == (mode == "constant")


def test_acls_borders_do_what_plain_padding_does(rng):
    """Its OpenCL pooling replicates the edge for a maximum, and else fills in a constant."""
    x = rng.integers(0, 256, (1, 2, 13, 27), "uint8")
    window = {"stride": (2, 1), "padding": 1, "layout": "NCHW"}
    for border in ({"pad_mode": "edge"}, {"pad_mode": "constant", "pad_value": 0}):
        assert_same(pw.max_pool(x, 3, **window, **border), pw.max_pool(x, 3, **window))
    window["quant"] = pw.Quant(0.2, 10)
    filled = pw.avg_pool(x, 3, pad_mode="constant", pad_value=10, **window)
    assert_same(filled, pw.avg_pool(x, 3, count_include_pad=True, **window))


def test_arguments_follow_the_order_of_axes(rng):
    x = rng.random((9, 2, 8))
    cells = sliding_window_view(padded(x, [(0, 0), (0, 0), (1, 1)], "wrap"), (5, 3), (0, 2))[::2]
    window = {"axes": (-1, 0), "stride": (1, 2), "padding": (1, 0), "pad_mode": ("wrap", None)}
    assert_same(pw.min_pool(x, footprint=HOOK, **window), cells[..., HOOK.T].min(-1))
    patches = cells[..., HOOK.T].transpose(1, 0, 2, 3).reshape(2, -1, HOOK.sum())
    assert_same(pw.im2col(x, footprint=HOOK, **window), patches)
    weights, cols = rng.random((2, 3)) + 1, pw.im2col(x, (2, 3), axes=(2, 0))
    blend = {"axes": (2, 0), "weights": weights}
    close(pw.col2im(cols, x.shape, (2, 3), overlap="mean", **blend), x)
    close(pw.col2im(cols, x.shape, (2, 3), **blend)[0, :, 1], x[0, :, 1] * weights[:, 0].sum())
    assert_same(
        pw.pyramid(x, (4, 2), axes=(2, 0), op="max"), pw.pyramid(x, (2, 4), layout="YCX", op="max")
    )


def test_weights_of_cells_and_taps_multiply(rng):
    x, areas, taps = rng.random((4, 6)), rng.random((4, 1)), rng.random((2, 3))
    cells, weights = (np.broadcast_to(a, x.shape).reshape(2, 2, 2, 3) for a in (x, areas))
    expected = np.average(cells, (1, 3), weights * taps[:, None])
    close(pw.avg_pool(x, weights=taps, cell_weights=areas), expected)
    first, second, _ = pw.pyramid(x, cell_weights=areas)
    close(first, pw.avg_pool(x, 2, cell_weights=areas))
    close(second[0, 0], np.average(x[:, :4], weights=areas * np.ones(4)))


@pytest.mark.parametrize("name", ["footprint", "weights"])
def test_counted_padding_is_zeros_under_the_taps_that_take_part(name, rng, ndimage):
    x, taps = rng.random((5, 9)), HOOK * np.arange(1, 6)
    weights = HOOK if name == "footprint" else taps
    expected = ndimage.correlate(x, weights / weights.sum(), mode="constant")
    close(pw.avg_pool(x, count_include_pad=True, **{name: taps}, **SAME), expected)


def test_an_array_that_changes_in_place_is_read_again():
    x, taps = np.arange(4.0), np.array([1, 0])
    assert pw.max_pool(x, footprint=taps).tolist() == [0, 2]
    taps[:] = 0, 1
    assert pw.max_pool(x, footprint=taps).tolist() == [1, 3]
    assert pw.sum_pool(np.ones((2, 2)), weights=[[1, 2], [3, 4]]) == 10
    assert pw.sum_pool(np.ones((2, 2)), weights=([1, 2], [3, 4])) == 21


BAD_TAPS = [
    np.zeros((2, 2)),
    np.ones((0, 2)),
    np.ones(3),
    [[1, np.nan]],
    [[1, np.inf]],
    [[1j]],
    [[1], [1, 1]],
    [["a"]],
    [[None]],
    "disk",
    3,
    np.ones((9, 9)),
    np.ma.masked_equal([[1, 2]], 2),
    np.broadcast_to(True, (2**13, 2**12)),
]
BAD = [
    *({name: taps} for name in ("footprint", "weights") for taps in BAD_TAPS),
    {"weights": ([1, 1], [0, 0])},
    {"weights": ([1, 1], [[1], [1, 1]])},
    {"weights": [[1, -1]]},
    {"weights": [[1]], "footprint": [[1]]},
    {"footprint": [[1]], "kernel": 1},
    {},
    *(
        {"kernel": 2, "pad_mode": mode}
        for mode in ("mirror", 1, ["wrap"], ("wrap", 2), {0: "edge"})
    ),
    *({"kernel": 2, "pad_value": value} for value in (256, -1, 0.5, np.nan, "0", None, [1])),
    *({"kernel": 2, "axes": axes} for axes in (2, -3, (0, -2), (), 0.0, "x", [[0]], True)),
    {"kernel": 2, "axes": 0, "layout": "HW"},
    *({"kernel": 2, "cell_weights": w} for w in ([1, 2], np.ones((1, 4, 5)), "a", [1j], [[1], []])),
    {"footprint": HOOK, "padding": 1, "count_include_pad": True, "nodata": 1},
]


@pytest.mark.parametrize("options", BAD, ids=range(len(BAD)))
def test_bad_windows_are_refused(options):
    x = np.ones((4, 5), "uint8")
    with pytest.raises(pw.ValidationError):
        pw.avg_pool(x, **options)
    assert "layout" in options or not pw.Pool("avg", **options).validate(
        pw.TensorSpec((4, 5), "u1")
    )
    if options.keys() <= pw.im2col.__kwdefaults__.keys() | {"kernel"}:
        with pytest.raises(pw.ValidationError):
            pw.im2col(x, **options)


def test_a_statistic_takes_only_the_weights_that_it_can_use():
    x = np.ones(4)
    with pytest.raises(pw.ValidationError, match="must not be negative"):
        pw.var_pool(x, weights=[2, -1])
    with pytest.raises(pw.ValidationError, match="no weights"):
        pw.pyramid(x, op="max", cell_weights=x)
    assert (
        "no such option" in pw.Pool("max", weights=[1]).validate(pw.TensorSpec((4,), "u1")).reason
    )


@pytest.mark.parametrize(("dtype", "power"), [("float32", 20), ("float64", 200)])
@pytest.mark.parametrize("sign", [-1, 1])
def test_weights_of_any_scale(dtype, power, sign):
    x, weights = (
        np.full(40, 10.0 ** (sign * power), dtype),
        np.full(3, 10.0 ** (sign * power * 1.5)),
    )
    np.testing.assert_allclose(pw.avg_pool(x, weights=weights), x[0], 1e-6)
    tiny = np.full(3, 10.0 ** (-sign * 50))
    np.testing.assert_allclose(pw.sum_pool(x, weights=tiny), 3 * float(x[0]) * tiny[0], 1e-6)


def test_a_weighted_mean_of_the_largest_floats(device):
    x = np.array([1.5e308, 1e308])
    for keywords in ({"kernel": 2, "cell_weights": [3, 1]}, {"weights": [3, 1], "nodata": 0}):
        np.testing.assert_allclose(pw.avg_pool(x, device=device, **keywords), [1.375e308])


def test_a_border_leaves_no_padding_to_count():
    options = {"padding": 1, "pad_mode": "edge", "nodata": 1, "count_include_pad": True}
    check("avg_pool", np.arange(20, dtype="float32").reshape(4, 5), footprint=HOOK, **options)


def test_counted_padding_weighs_what_the_nearest_cell_does(device):
    options = {"stride": 1, "padding": 1, "count_include_pad": True, "device": device}
    y = check("avg_pool", np.float32([6, 12, 3]), 3, cell_weights=np.float32([1, 2, 4]), **options)
    np.testing.assert_allclose(y, [30 / 4, 42 / 7, 36 / 10], 1e-6)
