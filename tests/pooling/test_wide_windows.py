"""Images too large for the plain reference, so that there are many tiles and bands each way."""

import random

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from tests.support.probes import favouring


def along(x, axis, window, identity, combine):
    """One axis, one tap at a time."""
    kernel, stride, pads = window
    x = np.moveaxis(x, axis, 0)
    x = np.pad(x, [pads] + [(0, 0)] * (x.ndim - 1), constant_values=identity)
    result = x[: len(x) - kernel + 1 : stride].copy()
    for tap in range(1, kernel):
        combine(result, x[tap : len(x) - kernel + 1 + tap : stride], out=result)
    return np.moveaxis(result, 0, axis)


def separable(x, windows, identity, combine):
    for axis, window in enumerate(windows):
        x = along(x, axis, window, identity, combine)
    return x


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(24))
def test_tiles_meet_without_a_seam(seed):
    draw = random.Random(seed)
    layout, shape = draw.choice(
        [
            ("HW", [draw.randint(20, 60), draw.randint(5000, 9000)]),
            ("HW", [draw.randint(260, 500), draw.randint(200, 700)]),
            ("HWC", [draw.randint(30, 90), draw.randint(900, 1500), draw.choice([3, 5])]),
            ("DHW", [draw.randint(35, 80) for _ in "DHW"]),
            ("WC", [draw.randint(300, 900), draw.randint(60, 400)]),
        ]
    )
    windows = []
    for size in shape[: len(layout.removesuffix("C"))]:
        kernel = draw.randint(6, min(size, draw.choice([14, 40, 130])))
        pads = draw.randrange(kernel), draw.randrange(kernel)
        windows.append((kernel, draw.choice([1, 1, 1, 2, 3, kernel]), draw.choice([(0, 0), pads])))
    kernel, stride, padding = map(list, zip(*windows, strict=True))
    options = {"stride": stride, "padding": padding, "layout": layout}
    dtype = draw.choice(["uint8", "int8", "uint16", "float32"])
    x = np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)

    exact = x.astype("int32")
    if seed % 3:
        total = separable(exact, windows, 0, np.add)
        cells = separable(np.ones_like(exact), windows, 0, np.add)
        expected = total / cells if dtype == "float32" else (2 * total + cells) // (2 * cells)
        np.testing.assert_allclose(pw.avg_pool(x, kernel, **options), expected, rtol=1e-6)
    else:
        x[np.random.default_rng(seed).random(shape) > 2 / np.prod(kernel)] = 0  # or all would be 99
        expected = separable(x, windows, 0, np.maximum)
        np.testing.assert_array_equal(pw.max_pool(x, kernel, **options), expected, strict=True)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(12))
def test_sums_slide_along_rows(seed):
    draw, name = random.Random(seed), ["avg_pool", "sum_pool", "std_pool"][seed % 3]
    shape = draw.choice([1, 3]), draw.randint(9, 20), draw.choice([70, 333, 2500])
    shape += (draw.choice([1, 1, 2, 3, 4, 8]),)
    dtype = draw.choice(["uint8", "int8", "uint16", "int16"])
    limits = np.iinfo(dtype)
    x = np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    kernel = draw.choice([3, 5, 9]), draw.randint(23, 35)
    options = draw.choice([{}, {"pad_mode": "reflect"}, {"nodata": 3}, {"dilation": (1, 2)}])
    options |= {"stride": draw.choice([1, 1, 2]), "padding": draw.choice(["same", 0])}
    with favouring("separable_tiles"):
        result = getattr(pw, name)(x, kernel, layout="NHWC", **options)
    expected = getattr(reference, name)(x, kernel, layout="NHWC", **options)
    np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)


def test_a_mean_of_words_rounds_at_every_step():
    """Sums on both sides of each tie, up to the largest, which float32 cannot tell apart."""
    taps, means = 441, np.arange(65535)
    for extra, expected in (220, means), (221, means + 1):
        x = (means + (np.arange(taps)[:, None] < extra)).astype("uint16")
        np.testing.assert_array_equal(pw.avg_pool(x, taps, axes=0)[0], expected)


@pytest.mark.parametrize(
    "name, shape, dtype, kernel, options",
    [
        ("avg_pool", (1, 21, 23, 1001), "float32", (11, 9), {"padding": 3, "ceil_mode": True}),
        ("avg_pool", (2, 2, 700, 530), "int8", (2, 37), {"nodata": 7, "dilation": (1, 2)}),
        ("max_pool", (1, 30, 30, 300), "float32", (30, 30), {"return_indices": True}),
        ("std_pool", (1, 19, 19, 777), "float32", (10, 10), {"padding": 2, "pad_mode": "wrap"}),
    ],
)
def test_wide_pixels_are_read_in_streams(name, shape, dtype, kernel, options):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
    with favouring("channel_vectors"):
        result = getattr(pw, name)(x, kernel, layout="NHWC", **options)
    expected = getattr(reference, name)(x, kernel, layout="NHWC", **options)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)
