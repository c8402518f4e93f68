"""The reference and the product agree with PyTorch wherever PyTorch is an oracle."""

import numpy as np
import pytest
import torch
from torch.nn import functional

LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}
SHAPES = {1: (2, 3, 23), 2: (2, 3, 10, 13), 3: (1, 2, 7, 8, 9)}
WINDOWS = [(2, 2, 0), (3, 2, 1), (3, 1, 1), (2, 2, 1), (4, 3, 2), (1, 2, 0)]

ranks = pytest.mark.parametrize("rank", [1, 2, 3])
windows = pytest.mark.parametrize(("kernel", "stride", "padding"), WINDOWS)


def theirs(name, x, *args, **options):
    result = getattr(functional, name)(torch.from_numpy(x), *args, **options)
    return tuple(r.numpy() for r in result) if isinstance(result, tuple) else result.numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-13, strict=True)


def tied(rng, shape):
    return rng.integers(0, 4, shape).astype("float64")


@pytest.mark.sampled(0.25)
@ranks
@windows
@pytest.mark.parametrize(("dilation", "ceil_mode"), [(1, False), (2, True)])
def test_max_and_its_indices(library, rng, rank, kernel, stride, padding, dilation, ceil_mode):
    x = tied(rng, SHAPES[rank])
    options = {"stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}
    np.testing.assert_equal(
        library.max_pool(x, kernel, layout=LAYOUTS[rank], return_indices=True, **options),
        theirs(f"max_pool{rank}d", x, kernel, return_indices=True, **options),
    )


@pytest.mark.sampled(0.25)
@ranks
@windows
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_mean(library, rng, rank, kernel, stride, padding, count_include_pad):
    x = rng.standard_normal(SHAPES[rank])
    options = {"stride": stride, "padding": padding, "count_include_pad": count_include_pad}
    assert_close(
        library.avg_pool(x, kernel, layout=LAYOUTS[rank], ceil_mode=True, **options),
        theirs(f"avg_pool{rank}d", x, kernel, ceil_mode=True, **options),
    )


@pytest.mark.parametrize("divisor", [1, 7])
def test_divisor(library, rng, divisor):
    x = rng.standard_normal(SHAPES[2])
    assert_close(
        library.avg_pool(x, 3, padding=1, ceil_mode=True, layout="NCHW", divisor=divisor),
        theirs("avg_pool2d", x, 3, padding=1, ceil_mode=True, divisor_override=divisor),
    )


def test_integer_mean_truncates_on_request(library, rng):
    x = rng.integers(-1000, 1000, SHAPES[2])
    options = {"padding": 1, "ceil_mode": True, "count_include_pad": True}
    np.testing.assert_equal(
        library.avg_pool(x, 3, layout="NCHW", rounding="trunc", **options),
        theirs("avg_pool2d", x, 3, **options),
    )


@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_lp_of_magnitudes(library, rng, p):
    x = rng.standard_normal(SHAPES[2])
    assert_close(
        library.lp_pool(x, 3, stride=2, p=p, layout="NCHW"), theirs("lp_pool2d", abs(x), p, 3, 2)
    )


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("size", [(4,), (30,), (1, 1), (3, 5), (None, 4), (14, 6), (3, 3, 2)])
def test_adaptive(library, rng, size):
    rank = len(size)
    x, layout = tied(rng, SHAPES[rank]), LAYOUTS[rank]
    assert_close(
        library.adaptive_avg_pool(x, size, layout=layout),
        theirs(f"adaptive_avg_pool{rank}d", x, size),
    )
    np.testing.assert_equal(
        library.adaptive_max_pool(x, size, layout=layout, return_indices=True),
        theirs(f"adaptive_max_pool{rank}d", x, size, return_indices=True),
    )


@ranks
def test_unpool(library, rng, rank):
    x = rng.standard_normal(SHAPES[rank])
    values, indices = theirs(f"max_pool{rank}d", x, 3, 2, return_indices=True)
    np.testing.assert_equal(
        library.max_unpool(values, indices, x.shape, layout=LAYOUTS[rank]),
        theirs(f"max_unpool{rank}d", values, torch.from_numpy(indices), 3, 2, 0, x.shape[2:]),
    )


@pytest.mark.sampled(0.25)
@windows
def test_patches(library, rng, kernel, stride, padding):
    x = rng.standard_normal(SHAPES[2])
    options = {"stride": stride, "padding": padding, "dilation": (1, 2)}
    cols = theirs("unfold", x, kernel, **options)
    np.testing.assert_equal(library.im2col(x, kernel, layout="NCHW", **options), cols)
    assert_close(
        library.col2im(cols, x.shape, kernel, layout="NCHW", **options),
        theirs("fold", cols, x.shape[2:], kernel, **options),
    )


@pytest.mark.sampled(0.25)
@ranks
@pytest.mark.parametrize("groups", [1, 2])
def test_conv_in_both_layouts(library, rng, rank, groups):
    x = rng.standard_normal((2, 4, *SHAPES[rank][2:]))
    weights, bias = rng.standard_normal((6, 4 // groups, *[3, 2, 1][:rank])), rng.standard_normal(6)
    options = {"stride": 2, "padding": 1, "dilation": 2, "groups": groups}
    expected = theirs(f"conv{rank}d", x, *map(torch.from_numpy, (weights, bias)), **options)
    assert_close(library.conv(x, weights, bias, layout=LAYOUTS[rank], **options), expected)

    x, weights, expected = (np.moveaxis(a, 1, -1) for a in (x, weights, expected))
    layout = f"N{LAYOUTS[rank][2:]}C"
    assert_close(library.conv(x, weights, bias, layout=layout, **options), expected)
