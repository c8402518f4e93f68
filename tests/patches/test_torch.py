"""PyTorch's unfold, fold and convolutions as oracles."""

import numpy as np
import pytest

import poolwright as pw
from tests.support.compare import assert_same

torch = pytest.importorskip("torch")
F = torch.nn.functional

WINDOWS = [
    (3, {"padding": 1}),
    (7, {"stride": 2, "padding": 3}),
    (4, {"stride": 4}),
    ((2, 5), {"stride": (3, 1), "padding": (2, 0), "dilation": (2, 3)}),
]
LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def whole_numbers(rng, shape):
    """Their sums are exact in any order."""
    return rng.integers(-8, 9, shape).astype("float32")


def channels_last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def as_rows(columns, channels):
    """(N, C*K, L) as (N, L, K*C)."""
    batch, _, count = columns.shape
    return (
        columns.reshape(batch, channels, -1, count).transpose(0, 3, 2, 1).reshape(batch, count, -1)
    )


@pytest.mark.parametrize(("kernel", "window"), WINDOWS)
def test_unfold(rng, device, kernel, window):
    x = whole_numbers(rng, (2, 5, 17, 38))
    expected = F.unfold(torch.from_numpy(x), kernel, **window).numpy()
    assert_same(pw.im2col(x, kernel, layout="NCHW", device=device, **window), expected)
    rows = pw.im2col(channels_last(x), kernel, layout="NHWC", device=device, **window)
    assert_same(rows, as_rows(expected, 5))


@pytest.mark.parametrize(("kernel", "window"), WINDOWS)
def test_fold(rng, device, kernel, window):
    cols = whole_numbers(rng, F.unfold(torch.zeros(2, 5, 17, 38), kernel, **window).shape)
    expected = F.fold(torch.from_numpy(cols), (17, 38), kernel, **window).numpy()
    window = {**window, "device": device}
    assert_same(pw.col2im(cols, (2, 5, 17, 38), kernel, layout="NCHW", **window), expected)
    last = pw.col2im(as_rows(cols, 5), (2, 17, 38, 5), kernel, layout="NHWC", **window)
    assert_same(last, channels_last(expected))


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("rank", LAYOUTS)
@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (3, {"padding": 1}),
        (1, {}),
        (2, {"stride": 2, "padding": 2, "dilation": 3, "groups": 2}),
        (3, {"padding": "same", "groups": 6}),
    ],
)
def test_conv(rng, rank, kernel, options):
    x = whole_numbers(rng, (2, 6, *(5, 9, 14)[-rank:]))
    weights = whole_numbers(rng, (12, 6 // options.get("groups", 1), *[kernel] * rank))
    bias = whole_numbers(rng, 12)
    expected = getattr(F, f"conv{rank}d")(*map(torch.from_numpy, (x, weights, bias)), **options)
    first, last = LAYOUTS[rank]
    assert_same(pw.conv(x, weights, bias, layout=first, **options), expected.numpy())
    y = pw.conv(channels_last(x), channels_last(weights), bias, layout=last, **options)
    assert_same(y, channels_last(expected.numpy()))


def test_tensors_give_tensors(rng):
    x, weights = (torch.from_numpy(whole_numbers(rng, s)) for s in ((1, 2, 6, 9), (4, 2, 3, 3)))
    for _ in range(2):  # the second call is served from a cache
        cols = pw.im2col(x, 3, layout="NCHW")
        assert torch.equal(cols, F.unfold(x, 3))
        assert torch.equal(pw.col2im(cols, x.shape, 3, layout="NCHW"), F.fold(cols, (6, 9), 3))
        assert torch.equal(pw.conv(x, weights, layout="NCHW"), F.conv2d(x, weights))
