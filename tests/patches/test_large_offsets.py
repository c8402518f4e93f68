"""Offsets past 2^32, in memory that is mapped but mostly never touched."""

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from tests.pooling.test_large_offsets import spread
from tests.support.arrays import values
from tests.support.compare import assert_same
from tests.support.memory import sparse_zeros

FORMS = [(layout, patches) for layout in ("CHW", "HWC") for patches in ("rows", "columns")]


def far_apart(x):
    """Copies of x that span more than 2^32 cells along each axis in turn, and one backward."""
    yield from (spread(x, axis) for axis in range(x.ndim - 1))
    yield spread(x[::-1], 0)[::-1]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(("layout", "patches"), FORMS)
def test_im2col(rng, layout, patches):
    x, options = values(rng, (9, 10, 20), "uint8"), {"layout": layout, "patches": patches}
    expected = reference.im2col(x, 3, padding=1, **options)
    for view in far_apart(x):
        assert_same(pw.im2col(view, 3, padding=1, **options), expected)
    for out in far_apart(np.zeros_like(expected)):
        assert_same(pw.im2col(x, 3, padding=1, out=out, **options), expected)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(("layout", "patches"), FORMS)
def test_col2im(rng, layout, patches):
    shape, options = (9, 10, 20), {"layout": layout, "patches": patches, "padding": 1}
    cols = values(rng, reference.im2col(np.zeros(shape), 3, **options).shape, "uint8")
    expected = reference.col2im(cols, shape, 3, overlap="mean", **options)
    for view in far_apart(cols):
        assert_same(pw.col2im(view, shape, 3, overlap="mean", **options), expected)
    for out in far_apart(np.zeros_like(expected)):
        assert_same(pw.col2im(cols, shape, 3, overlap="mean", out=out, **options), expected)


def test_the_last_part_of_a_dense_matrix_of_more_than_2_to_the_32_cells(rng):
    x = values(rng, (2100, 2100), "uint8")
    plan = pw.Im2Col(32).configure(pw.TensorSpec(x.shape, x.dtype))
    out = sparse_zeros(plan.output.size).reshape(plan.output.shape)
    assert out.size > 2**32
    part = plan.window.split(2069)[-1]
    plan.run(x, out=out, window=part)
    assert_same(out[part.index], reference.im2col(x[-32:], 32))


def test_an_axis_of_more_than_2_to_the_32_cells():
    x = sparse_zeros(2**32 + 2**30 + 4)
    x[-4:] = 1, 2, 3, 4
    assert pw.im2col(x, 4, stride=2**30).tolist() == [[0] * 4] * 5 + [[1, 2, 3, 4]]


def test_conv(rng):
    x, weights = (rng.integers(-4, 5, s).astype("float16") for s in ((3, 6, 9), (2, 3, 3, 3)))
    expected = reference.conv(x, weights, padding=1, layout="CHW")
    assert_same(pw.conv(spread(x, 0), weights, padding=1, layout="CHW"), expected)
