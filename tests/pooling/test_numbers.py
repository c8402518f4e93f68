"""Types, rounding, accuracy and range."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import poolwright as pw
from poolwright import reference
from tests.support.arrays import DTYPES, FLAVOURS, FLOATS, INTEGERS, values
from tests.support.compare import assert_same, check

NAN, INF = math.nan, math.inf


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["max", "min", "avg", "sum", "lp", "mode"])
def test_every_type(device, rng, op, dtype):
    for flavour in FLAVOURS:
        x = values(rng, (5, 70), dtype, flavour)
        check(f"{op}_pool", x, (2, 3), stride=2, padding=1, device=device)


@pytest.mark.parametrize(
    ("name", "source", "result"),
    [
        ("sum_pool", "uint8", "uint64"),
        ("sum_pool", "int32", "int64"),
        ("sum_pool", "bool", "int64"),
        ("sum_pool", "float16", "float32"),
        ("sum_pool", "bfloat16", "bfloat16"),
        ("avg_pool", "bool", "float32"),
        ("avg_pool", "int16", "int16"),
        ("lp_pool", "int64", "float32"),
        ("max_pool", "bool", "bool"),
    ],
)
def test_result_type(name, source, result):
    assert getattr(pw, name)(np.ones(4, source), 2).dtype == result


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("half_away", [-3, -2, -1, 1, 2, 3]),
        ("half_even", [-2, -2, 0, 0, 2, 2]),
        ("trunc", [-2, -1, 0, 0, 1, 2]),
        ("floor", [-3, -2, -1, 0, 1, 2]),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_rounding_of_ties(device, dtype, rounding, expected):
    x = np.array([[-5, -3, -1, 1, 3, 5], [0] * 6], dtype)
    assert check("avg_pool", x, (2, 1), rounding=rounding, device=device).tolist() == [expected]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("rounding", ["half_away", "half_even", "trunc", "floor"])
@pytest.mark.parametrize(
    ("dtype", "cells"), [("uint8", 9), ("int8", 6), ("uint8", 49), ("int8", 258)]
)
def test_every_sum_is_divided_exactly(device, dtype, cells, rounding):
    """Division by multiplication is apt to be wrong for only a few numerators."""
    low = np.iinfo(dtype).min
    sums = np.arange(0, 255 * cells + 1, 1 if cells < 100 else 43)
    x = (sums + np.arange(cells)[:, None]) // cells + low
    check("avg_pool", x.astype(dtype), (cells, 1), rounding=rounding, device=device)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("cells", [2, 257, 70_000])
def test_integer_means_do_not_overflow(device, dtype, cells):
    for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        assert pw.avg_pool(np.full(cells, limit, dtype), "global", device=device) == limit


@pytest.mark.parametrize(
    ("dtype", "cells"),
    [("int64", [2**62, 2**62]), ("int64", [-(2**63), -1]), ("uint64", [2**64 - 1, 1])],
)
def test_a_sum_past_64_bits_is_refused_or_saturates(device, dtype, cells):
    x = np.array([1, 2] * 40 + cells, dtype)
    with pytest.raises(pw.ValidationError, match="dtype="):
        pw.sum_pool(x, 2, device=device)
    limit = np.iinfo(dtype).min if cells[0] < 0 else np.iinfo(dtype).max
    assert pw.sum_pool(x, 2, dtype=dtype, device=device).tolist() == [3] * 40 + [limit]
    assert pw.sum_pool(x[:-2], 2, device=device).tolist() == [3] * 40


def test_a_sum_may_pass_64_bits_on_the_way(device):
    x = np.int64([2**63 - 1, 2**63 - 1, -(2**63), 1])
    assert pw.sum_pool(x, 4, device=device).item() == 2**63 - 1


def test_a_64_bit_sum_is_exact_in_a_window_of_billions_of_taps():
    x = np.int64([[2**62, 2**41 - 1, -5], [-(2**61), 2**41 - 1, 2**32]])
    y = pw.sum_pool(x, (2**16, 2**16), padding=[(0, 2**16 - 2), (0, 2**16 - 3)])
    assert y.item() == sum(x.ravel().tolist())


def test_a_byte_sum_past_32_bits():
    x = np.full((4200, 4200), 255, "uint8")
    assert pw.sum_pool(x, "global").item() == 255 * x.size > 2**32
    assert pw.avg_pool(x, "global").item() == 255


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("int8", [1, -1, 3, 0, 127, -128, 127, -128, 0]),
        ("uint64", [1, 0, 3, 0, 300, 0, 2**64 - 1, 0, 0]),
    ],
)
def test_an_integer_dtype_rounds_saturates_and_zeroes_nan(device, dtype, expected):
    below_half = np.nextafter(np.float32(0.5), np.float32(0))
    x = np.float32([0.5, -0.5, 2.5, below_half, 300, -300, INF, -INF, NAN])
    assert pw.sum_pool(x, 1, dtype=dtype, device=device).tolist() == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rounds_once(device, dtype):
    """Each small term alone is lost beside 1."""
    eps = float(ml_dtypes.finfo(dtype).eps)
    x = np.array([1, eps / 2, eps / 2, eps], dtype)
    assert float(pw.avg_pool(x, 4, device=device)[0]) == (1 + 2 * eps) / 4


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("shape", "layout", "kernel", "stride"),
    [
        ((2, 224, 224), "CHW", "global", None),
        ((224, 224, 17), "HWC", "global", None),
        ((3_000_000,), "W", "global", None),
        ((300_000, 3), "WC", "global", None),
        ((600, 600), "HW", 300, None),
        ((100_020,), "W", 100_000, 1),
        ((20_003, 20), "HW", (20_000, 2), 1),
    ],
    ids=str,
)
def test_long_float32_sums_stay_within_the_bound(device, shape, layout, kernel, stride):
    """Equal terms make rounding errors add up, where random ones would cancel."""
    x = np.full(shape, 0.1, "float32")
    options = {"stride": stride, "layout": layout, "device": device}
    assert_allclose(pw.avg_pool(x, kernel, **options), np.float32(0.1), rtol=1e-5)
    assert_allclose(pw.lp_pool(x, kernel, mean=True, **options), np.float32(0.1), rtol=1e-5)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (25, 1), ("global", None)])
@pytest.mark.parametrize(
    ("name", "options"),
    [("avg_pool", {}), ("lp_pool", {"mean": True}), ("lp_pool", {"mean": True, "p": 7.5})],
    ids=["avg", "l2", "lp"],
)
def test_a_mean_neither_overflows_nor_vanishes(device, name, options, kernel, stride, dtype):
    info = ml_dtypes.finfo(dtype)
    for value in (
        float(info.max) * 0.75,
        float(info.smallest_normal),
        float(info.smallest_subnormal) * 4,
    ):
        x = np.full((26, 40), value, dtype)
        y = check(name, x, kernel, stride=stride, device=device, **options)
        assert_allclose(y.astype(float), float(x[0, 0]), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("max_pool", [NAN, INF, -INF, INF, NAN]),
        ("min_pool", [NAN, 1, -INF, -INF, NAN]),
        ("avg_pool", [NAN, INF, -INF, NAN, NAN]),
        ("lp_pool", [NAN, INF, INF, INF, NAN]),
        ("mode_pool", [NAN, 1, -INF, -INF, NAN]),
    ],
)
def test_nan_and_infinities(device, name, expected):
    x = np.float32([1, NAN, INF, 1, -INF, -INF, INF, -INF, NAN, INF])
    assert_same(check(name, x, 2, device=device), np.float32(expected))


def test_the_smallest_value_wins_a_tie_for_the_mode(device):
    x = np.int16([7, 7, -3, -3, 9, 8, 7, 6, 5, 1, 5, 2])
    assert check("mode_pool", x, 4, device=device).tolist() == [-3, 6, 5]


@pytest.mark.parametrize(("rounding", "expected"), [("half_away", [-2, 3]), ("half_even", [-1, 3])])
def test_where_the_zero_point_enters_the_rounding(device, rounding, expected):
    x = np.int8([-2, -1, 2, 3])
    y = check("avg_pool", x, 2, quant=pw.Quant(0.3, 1), rounding=rounding, device=device)
    assert y.tolist() == expected


def test_quantised_results_saturate_or_come_out_real(device):
    x, quant = np.uint8([0, 2, 250, 254]), pw.Quant(0.5, 10)
    finer = pw.Quant(0.125, 5)
    assert check("max_pool", x, 2, quant=quant, out_quant=finer, device=device).tolist() == [0, 255]
    assert check("sum_pool", x, 2, quant=quant, dtype="float32", device=device).tolist() == [
        -9,
        242,
    ]


@pytest.mark.parametrize(("dtype", "p"), [("float32", 7), ("float64", 0.5)])
def test_an_lp_of_subnormals_rounds_once(device, rng, dtype, p):
    x = (rng.integers(1, 200, (40, 9)) * np.finfo(dtype).smallest_subnormal).astype(dtype)
    check("lp_pool", x, (1, 9), p=p, device=device)


def test_the_mean_of_one_largest_cell(device):
    x = np.tile(np.uint16([65535, 0, 65534]), 30)
    assert_same(check("avg_pool", x, 1, nodata=0, device=device), x)


@pytest.mark.parametrize("window", [2, 6, 17])
def test_the_mode_of_an_empty_window_is_nan_at_any_size(device, window):
    x = np.ones((window, window), "float32")
    y = check("mode_pool", x, window, padding=[(window, 0), (0, 0)], device=device)
    assert_same(y, np.float32([[NAN], [1]]))


@pytest.mark.parametrize(
    ("name", "options"), [("lp_pool", {"p": 3}), ("avg_pool", {}), ("max_pool", {})]
)
def test_sixteen_bit_codes_are_requantised_within_their_bound(device, rng, name, options):
    x = rng.integers(0, 30000, (200, 500)).astype("int16")
    quants = {"quant": pw.Quant(0.2, 0), "out_quant": pw.Quant(0.11, -32768)}
    check(name, x, (1, 2), **quants, **options, device=device)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [("float32", "uint8"), ("float32", "int16"), ("float32", "uint32"), ("float64", "int64")],
)
@pytest.mark.parametrize("rounding", ["half_away", "half_even", "trunc", "floor"])
def test_floats_round_rightly_beside_every_kind_of_half(source, dtype, rounding):
    halves = np.array([0, 0.5, 1.5, 254.5, 2**22 + 0.5, 2**23 + 1, 2**52 + 1, np.inf], source)
    x = np.concatenate([np.nextafter(halves, np.array(side, source)) for side in (0, np.inf)])
    x = np.concatenate([x, halves, -x, -halves, [np.nan]], dtype=source)
    options = {"dtype": dtype, "rounding": rounding}
    assert_same(pw.avg_pool(x, 1, **options), reference.avg_pool(x, 1, **options))
