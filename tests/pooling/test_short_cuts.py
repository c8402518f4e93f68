"""Calls that take a quicker way than the general one, at the limits of that way."""

import numpy as np
import pytest

import poolwright as pw
from tests.support.compare import check
from tests.support.probes import favouring, forget_plans


@pytest.mark.parametrize("rounding", ["half_away", "half_even", "trunc", "floor"])
@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.sampled(0.5)
def test_means_of_long_integers_round_exactly(rng, dtype, rounding):
    ends = np.iinfo(dtype)
    bases = np.array([ends.min, ends.max - 9, ends.min // 2**31, 2**32 - 4, 2**53 + 1], dtype)
    near = rng.choice(bases, 50).repeat(12) + rng.integers(0, 10, 600).astype(dtype)
    small = rng.integers(max(ends.min, -3), 4, 300).astype(dtype)
    x = np.concatenate([near, small, rng.integers(ends.min, ends.max, 300, dtype)])
    check("avg_pool", x, 6, stride=1, padding=3, rounding=rounding, nodata=1)


@pytest.mark.parametrize("taps", [2**17 - 1, 2**17 + 1])
def test_a_long_mean_just_below_and_above_a_half(taps):
    x = np.full((2, taps), 2**63 - 2)
    x[0, : taps // 2] += 1
    x[1, : taps // 2 + 1] += 1
    assert pw.avg_pool(x, (1, taps)).ravel().tolist() == [2**63 - 2, 2**63 - 1]


@pytest.mark.parametrize("shape", [(301, 333), (21, 50, 70), (3, 30_001)])
def test_a_large_mask_in_the_other_order(rng, shape):
    x, mask = rng.random(shape, "float32"), rng.random(shape) < 0.5
    window = (2,) * len(shape)
    expected = pw.sum_pool(np.ma.MaskedArray(x, mask), window)
    backward = np.asfortranarray(mask[::-1])[::-1]
    for cells, absent in ((x, backward), (np.asfortranarray(x), mask)):
        got = pw.sum_pool(np.ma.MaskedArray(cells, absent), window)
        np.testing.assert_array_equal(got.mask, expected.mask)
        np.testing.assert_allclose(got.filled(0), expected.filled(0), 1e-6)


@pytest.mark.parametrize("separable", [True, False])
def test_a_weighted_deviation_by_columns_keeps_its_digits(device, rng, separable):
    x, bell = 1e9 + rng.random((20, 70)), np.exp(-(np.linspace(-5, 5, 7) ** 2))
    x[:9, :9] = 3
    weights = (bell, bell[1:]) if separable else np.outer(bell, bell[1:])
    forget_plans()
    with favouring("stencil_columns"):
        check("std_pool", x, weights=weights, stride=1, padding="same", device=device)


@pytest.mark.parametrize(
    ("dtype", "p"), [("float32", 3), ("float32", 1.5), ("float32", 1.01), ("float64", 7.3)]
)
@pytest.mark.sampled(0.5)
def test_an_lp_of_any_magnitude_is_the_same_beside_any_other_windows(rng, dtype, p):
    ends = np.finfo(dtype)
    sizes = 2.0 ** np.linspace(ends.minexp - ends.nmant, ends.maxexp - 3, 300)
    x = (np.r_[0, np.inf, np.nan, sizes][:, None] * rng.uniform(0.5, 1, (303, 4))).astype(dtype)
    together = check("lp_pool", x, (1, 4), p=p)
    for row, expected in zip(x, together, strict=True):
        alone = pw.lp_pool(np.tile(row, (len(x), 1)), (1, 4), p=p)
        np.testing.assert_array_equal(alone[0], expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "window", "options"),
    [
        ((9000,), "uint8", 100, {}),
        ((700_000,), "int8", "global", {}),
        ((30, 300), "float16", (7, 70), {"padding": (2, 0), "return_indices": "window"}),
        ((300, 30), "int16", (64, 4), {"padding": (0, 1), "pad_mode": "constant", "pad_value": 3}),
    ],
)
def test_the_first_of_equal_narrow_extremes_in_a_long_block(rng, shape, dtype, window, options):
    x = (rng.integers(0, 300, shape) // 97).astype(dtype, order="CF"[shape[0] == 300])
    x[(-1,) * x.ndim] = np.nan if "float" in dtype else 9
    forget_plans()
    with favouring("global_chunks" if window == "global" else "window_vectors"):
        for name in ("max_pool", "min_pool"):
            check(name, x, window, **{"return_indices": True} | options)


@pytest.mark.parametrize(
    ("shape", "dtype", "window", "options"),
    [
        ((30, 700, 1), "float32", {"weights": (5, 9)}, {}),
        ((9, 300, 3), "uint8", {"footprint": (7, 5)}, {"stride": (1, 2), "ceil_mode": True}),
        ((12, 14, 130), "float32", {"weights": (5, 3)}, {"dilation": (1, 2)}),
        ((8, 40, 13), "int16", {"footprint": (3, 7)}, {"pad_mode": ("wrap", None)}),
    ],
)
def test_a_mean_over_a_stencil_at_the_edges_of_any_channels(rng, shape, dtype, window, options):
    x, ((name, sides),) = (100 * rng.random(shape)).astype(dtype), window.items()
    options = {"stride": 1, "padding": 2, name: rng.integers(1, 4, sides)} | options
    options[name][1, 0] = 0
    forget_plans()
    with favouring("stencil_columns"):
        check("avg_pool", x, layout="HWC", **options)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_an_enlarged_photo_keeps_each_cell_to_its_own_pixels(rng, dtype):
    x = (255 * rng.random((7, 90, 3))).astype(dtype)
    x[3, 30] = np.inf if dtype == "float32" else 255
    check("resample", x, (9, 210), layout="HWC")
