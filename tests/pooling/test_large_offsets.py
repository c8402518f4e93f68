"""Offsets past 2^31 and 2^32, in memory that is mapped but mostly never touched."""

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import values
from tests.support.compare import assert_conforms, assert_same
from tests.support.memory import sparse_zeros

CALLS = {
    "max": ("max_pool", 2, {}),
    "avg": ("avg_pool", 3, {"stride": 1, "padding": 1}),
    "indices": ("max_pool", 2, {"return_indices": "tensor"}),
    "mode": ("mode_pool", 2, {}),
    "global": ("sum_pool", "global", {}),
    "wide": ("min_pool", 21, {"stride": 1, "padding": "same"}),
    "adaptive": ("adaptive_avg_pool", 3, {}),
}


def spread(x, axis):
    """A copy of x whose last cell along `axis` is more than 2^32 cells from its first."""
    strides = list(x.copy().strides)
    strides[axis] = (2**32 // (x.shape[axis] - 1) + x.size) * x.itemsize
    room = sparse_zeros(strides[axis] * x.shape[axis] + x.nbytes)
    copy = np.ndarray(x.shape, x.dtype, room, 0, strides)
    copy[...] = x
    return copy


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("layout", "axis"), [("CHW", 0), ("CHW", 1), ("HWC", 0), ("HWC", 1)])
def test_input_cells_far_apart(rng, layout, axis, call):
    name, window, options = CALLS[call]
    x = values(rng, (4, 6, 70), "uint8")
    for view in (spread(x, axis), spread(x[::-1], axis)[::-1]):
        y = getattr(pw, name)(view, window, layout=layout, **options)
        assert_conforms(y, name, x, window, layout=layout, **options)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_output_cells_far_apart(rng, layout):
    x = values(rng, (8, 6, 70), "uint8")
    expected = pw.max_pool(x, 2, layout=layout)
    out = spread(np.zeros_like(expected), 0)
    pw.max_pool(x, 2, layout=layout, out=out)
    assert_same(out, expected)


@pytest.mark.parametrize("shape", [(2**32 + 2**29 + 2,), (2**16 + 2, 2**16 + 2)], ids=str)
def test_indices_past_32_bits(shape):
    """The stride puts a window in each corner, and one or more in between."""
    x = sparse_zeros(int(np.prod(shape))).reshape(shape)
    x.reshape(-1)[-1] = 9
    y, indices = pw.max_pool(x, 2, stride=[(n - 2) // 4 for n in shape], return_indices=True)
    assert (y.ravel()[-1], indices.ravel()[-1]) == (9, x.size - 1)
    assert y.sum() == 9


@pytest.mark.unemulated
def test_a_window_of_more_than_2_to_the_32_cells(rng):
    row = values(rng, 2**16, "uint8")
    x = np.broadcast_to(row, (2**16 + 1, 2**16))
    assert pw.sum_pool(x, "global").item() == int(row.sum()) * len(x)
