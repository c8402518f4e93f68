"""`activation=` is the plain result, limited."""

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import values
from tests.support.compare import assert_same, check

NAMES = ["max", "avg", "sum", "lp", "median", "std", "mode"]
TYPES = ["float32", "float16", "int8", "float64", "int32", "uint8", "bfloat16"]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(("name", "dtype"), list(zip(NAMES * 2, TYPES + TYPES[::-1], strict=True)))
def test_it_equals_a_clip_afterwards(rng, name, dtype, device):
    x = (values(rng, (5, 20, 40), "float32", "ties") * 3).astype("int8").astype(dtype)
    function, options = getattr(pw, f"{name}_pool"), {"layout": "CHW", "stride": 2, "padding": 1}
    plain = function(x, 3, **options, device=device)
    low, high = np.round(np.quantile(plain.astype(float), [0.3, 0.7])).tolist()
    limited = check(f"{name}_pool", x, 3, **options, activation=(low, high), device=device)
    assert_same(limited, plain.astype(float).clip(low, high).astype(plain.dtype))
    assert (limited != plain).any()


def test_markers_nan_and_indices_are_left_alone(device):
    x = np.float32([-9999, -9999, -3, -1, np.nan, 1, 9, 4])
    y, indices = pw.max_pool(
        x, 2, nodata=-9999, activation="relu6", return_indices=True, device=device
    )
    assert_same(y, np.float32([-9999, 0, np.nan, 6]))
    assert indices.tolist() == [-1, 3, 4, 6]


def test_limits_are_real_numbers():
    codes, quant = np.uint8([0, 2, 14, 14, 200, 210]), pw.Quant(0.5, 10)
    assert pw.avg_pool(codes, 2, quant=quant, activation="relu6").tolist() == [10, 14, 22]
    assert pw.avg_pool(codes, 2, activation=(2.2, 99.9)).tolist() == [3, 14, 99]


def test_chunks_give_the_same(rng):
    da = pytest.importorskip("dask.array")
    x = rng.integers(-9, 9, (40, 40))
    for function, kernel in ((pw.sum_pool, 20), (pw.mode_pool, 20), (pw.avg_pool, 3)):
        lazy = function(da.from_array(x, 7), kernel, activation=(-1, 2))
        assert_same(lazy.compute(), function(x, kernel).clip(-1, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "relu", "nodata": 0}, "would read as nodata"),
        ({"activation": (0.2, 0.8)}, "no int32 lies between"),
        ({"activation": "tanh"}, "'relu', 'relu6'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pw.ValidationError, match=message):
        pw.max_pool(np.int32([1, 2]), 2, **options)
