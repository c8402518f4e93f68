"""Which cell an index names, and how it is numbered."""

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import values
from tests.support.compare import assert_same, check


@pytest.mark.parametrize(
    ("layout", "kind", "expected"),
    [
        ("NCHW", True, 14),
        ("NCHW", "spatial", 14),
        ("NCHW", "image", 2 * 20 + 14),
        ("NCHW", "tensor", 60 + 2 * 20 + 14),
        ("NCHW", "window", 1 * 3 + 2),
        ("NHWC", "spatial", 14),
        ("NHWC", "image", 14 * 3 + 2),
        ("NHWC", "tensor", 60 + 14 * 3 + 2),
    ],
)
def test_kinds(device, layout, kind, expected):
    x = np.zeros((2, 3, 4, 5), "float32")
    x[1, 2, 2, 4] = 1
    x = x.transpose(["NCHW".index(axis) for axis in layout]).copy()
    options = {"stride": (2, 3), "padding": 1, "layout": layout, "return_indices": kind}
    y, indices = check("max_pool", x, 3, device=device, **options)
    assert indices[y == 1].tolist() == [expected]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", ["max_pool", "min_pool"])
@pytest.mark.parametrize("kernel", [2, (3, 4), 17, "global"], ids=str)
def test_the_first_in_logical_order_wins(device, rng, kernel, name, order):
    for nans in (0, 0.2):
        x = np.where(rng.random((18, 37)) < nans, np.nan, rng.integers(0, 3, (18, 37)))
        x = np.array(x, "float32", order=order)
        stride = None if kernel == "global" else 1
        check(name, x, kernel, stride=stride, return_indices=True, device=device)


def test_a_tie_across_a_diagonal_and_between_nans(device):
    for value in (1, np.nan):
        x = np.float32([[0, value], [value, 0]])
        assert check("max_pool", x, 2, return_indices=True, device=device)[1].item() == 1


def test_zeros_of_either_sign_tie(device):
    x = np.float32([-0.0, 0.0, 0.0, -0.0])
    assert check("max_pool", x, 2, return_indices=True, device=device)[1].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("index_dtype", "none"), [("int64", -1), ("int32", -1), ("uint32", 2**32 - 1)]
)
def test_an_empty_window_has_index_minus_one(device, index_dtype, none):
    options = {"padding": [(2, 0)], "return_indices": True, "index_dtype": index_dtype}
    assert check("max_pool", np.int8([1, 2]), 2, device=device, **options)[1].tolist() == [none, 1]


@pytest.mark.parametrize("cells", [129, 257, 32_769, 65_537])
def test_tap_numbers_outgrow_the_type_of_the_values(device, cells):
    x = np.zeros((2, cells), "uint8")
    x[:, -1] = 1
    _, indices = pw.max_pool(x, cells, layout="CW", return_indices="window", device=device)
    assert (indices == cells - 1).all()


@pytest.mark.parametrize("kind", ["spatial", "image", "tensor"])
def test_unpooling_puts_each_maximum_back(device, rng, kind):
    x, options = abs(values(rng, (2, 6, 8, 5), "float32")), {"layout": "NHWC", "device": device}
    y, indices = pw.max_pool(x, 2, return_indices=kind, **options)
    expected = np.where(x == y.repeat(2, 1).repeat(2, 2), x, 0)
    assert_same(pw.max_unpool(y, indices, x.shape, index_kind=kind, **options), expected)
