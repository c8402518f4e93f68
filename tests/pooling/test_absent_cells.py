"""Empty windows, nodata and masks."""

import math

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import sprinkle, values
from tests.support.compare import assert_same, check

NAN, INF = math.nan, math.inf
OPERATIONS = ["max_pool", "min_pool", "avg_pool", "sum_pool", "lp_pool", "mode_pool"]
ONE_EMPTY_WINDOW = {"padding": [(2, 0)]}


@pytest.mark.parametrize(
    ("name", "dtype", "options", "expected"),
    [
        ("max_pool", "float32", {}, -INF),
        ("min_pool", "float32", {}, INF),
        ("max_pool", "int8", {}, -128),
        ("min_pool", "uint16", {}, 65535),
        ("sum_pool", "float32", {}, 0),
        ("lp_pool", "float32", {}, 0),
        ("avg_pool", "float32", {}, NAN),
        ("avg_pool", "uint8", {"count_include_pad": True}, 0),
        ("mode_pool", "float32", {}, NAN),
        ("sum_pool", "int16", {"nodata": -9}, -9),
        ("avg_pool", "uint8", {"nodata": 255}, 255),
        ("max_pool", "float32", {"empty": 0}, 0),
        ("max_pool", "int16", {"nodata": -9, "empty": 7}, 7),
    ],
    ids=str,
)
def test_a_window_with_no_cell(device, name, dtype, options, expected):
    y = check(name, np.array([3, 4], dtype), 2, device=device, **ONE_EMPTY_WINDOW, **options)
    np.testing.assert_equal(y[0], expected)


@pytest.mark.parametrize("name", ["avg_pool", "mode_pool"])
def test_nan_in_an_integer_result_is_refused(name):
    with pytest.raises(pw.ValidationError):
        getattr(pw, name)(np.uint8([3, 4]), 2, **ONE_EMPTY_WINDOW)


def test_dilation_can_step_over_the_whole_input(device):
    options = {"dilation": 3, "stride": 1, "padding": 2, "return_indices": True}
    y, indices = check("max_pool", np.float32([5]), 2, device=device, **options)
    assert (y.tolist(), indices.tolist()) == ([-INF, -INF], [-1, -1])


@pytest.mark.parametrize(("min_count", "expected"), [(1, [2, 6, -9]), (2, [2, -9, -9])])
def test_nodata_counts_in_neither_sum_nor_divisor(device, min_count, expected):
    x = np.int16([1, -9, 3, -9, -9, 6, -9, -9, -9])
    y = check("avg_pool", x, 3, nodata=-9, min_count=min_count, device=device)
    assert y.tolist() == expected


def test_nodata_is_cast_to_the_type_of_the_input(device):
    x = np.float32([-9999.9, 1])
    assert check("avg_pool", x, 2, nodata=-9999.9, device=device).tolist() == [1]


def test_nodata_is_compared_in_all_64_bits(device):
    x = np.uint64([2**64 - 1, 2**64 - 2])
    assert check("max_pool", x, 2, nodata=2**64 - 1, device=device).tolist() == [2**64 - 2]


def test_nan_still_spreads_when_nodata_is_a_number(device):
    y = check("max_pool", np.float32([0, NAN, 0, -1]), 2, nodata=0, device=device)
    assert_same(y, np.float32([NAN, -1]))


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(("dtype", "nodata"), [("float32", NAN), ("uint8", 0)])
def test_a_mask_acts_as_nodata_does(device, rng, name, dtype, nodata):
    options = {"stride": 2, "padding": 1, "min_count": 2, "device": device}
    for _ in range(6):
        x = sprinkle(rng, values(rng, (7, 45), dtype), np.array([nodata], dtype))
        masked = np.ma.MaskedArray(x, (x != x) | (x == nodata))
        y = check(name, masked, 3, **options).filled(nodata)
        np.testing.assert_allclose(y, check(name, x, 3, nodata=nodata, **options), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "dtype", "cells", "options", "expected"),
    [
        ("avg_pool", "int16", [-1, 1, 0], {"nodata": 0}, 1),
        ("avg_pool", "int16", [-3, 1, 1], {"nodata": 0}, -1),
        ("avg_pool", "int64", [-3, 1, 1], {"nodata": 0}, -1),
        ("avg_pool", "int64", [3, -1, -1], {"nodata": 0}, 1),
        ("avg_pool", "uint8", [99, 99, 101], {"nodata": 100}, 99),
        ("avg_pool", "uint8", [1, 1, 1], {"nodata": 0, "divisor": 9}, 1),
        ("avg_pool", "float32", [1, 3, 2], {"nodata": 2}, 2 + 2**-22),
        ("avg_pool", "float16", [-1, 1, 0], {"nodata": 0}, 2**-24),
        ("avg_pool", "bfloat16", [1, 3 - 2**-6, 2], {"nodata": 2}, 2 - 2**-7),
        ("sum_pool", "float64", [1, 1, 2], {"nodata": 2}, 2 + 2**-51),
        ("sum_pool", "float32", [200, 200, 1], {"nodata": 255, "dtype": "uint8"}, 254),
        ("lp_pool", "float32", [3, 4, 5], {"nodata": 5}, 5 + 2**-21),
        (
            "max_pool",
            "uint8",
            [7, 9, 1],
            {"nodata": 2, "quant": pw.Quant(1), "out_quant": pw.Quant(4)},
            3,
        ),
        ("avg_pool", "int16", [-1, 1, 0], {"nodata": 0, "empty": -9}, 0),
    ],
    ids=str,
)
def test_a_valid_result_never_reads_as_absent(device, name, dtype, cells, options, expected):
    x = np.tile(np.array(cells, dtype), 50)
    assert check(name, x, 3, device=device, **options).tolist() == [expected] * 50


def test_an_integer_sum_that_meets_nodata_is_refused_unless_something_else_marks(device):
    x = np.uint8([1, 2] * 40 + [200, 55, 255, 255, 255, 9])
    with pytest.raises(pw.ValidationError, match="empty="):
        pw.sum_pool(x, 2, nodata=255, device=device)
    assert pw.sum_pool(x[-4:], 2, nodata=255, device=device).tolist() == [255, 9]
    marked = check("sum_pool", x, 2, nodata=255, min_count=2, empty=999, device=device)
    assert marked[-3:].tolist() == [255, 999, 999]
    masked = check("sum_pool", np.ma.array(x), 2, nodata=255, device=device)
    assert masked[-3:].tolist() == [255, None, 9]


def test_empty_stands_in_for_nan_in_an_integer_result():
    assert pw.avg_pool(np.uint8([3, 5]), 2, empty=7, **ONE_EMPTY_WINDOW).tolist() == [7, 4]
