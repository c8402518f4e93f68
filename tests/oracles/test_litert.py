"""The reference and the product equal LiteRT's reference kernels, bit for bit on codes."""

import numpy as np
import pytest

from poolwright.core.quant import Quant
from tests.oracles.runtimes import litert_pool

WINDOWS = [
    ((2, 2), (2, 2), "valid"),
    ((3, 3), (2, 2), "same"),
    ((2, 3), (1, 2), "same"),
    ((4, 6), (3, 1), "same"),
    ((12, 13), (1, 1), "valid"),
]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(("kernel", "stride", "padding"), WINDOWS)
@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize(
    ("dtype", "zero_point"),
    [("uint8", 0), ("uint8", 131), ("int8", -128), ("int8", 0), ("int8", 37), ("int16", 0)],
)
def test_codes(library, dtype, zero_point, op, kernel, stride, padding):
    info = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(info.min, info.max, (2, 12, 13, 35), dtype, endpoint=True)
    quant = Quant(0.125, zero_point)
    pool = getattr(library, f"{op}_pool")
    np.testing.assert_array_equal(
        pool(x, kernel, stride=stride, padding=padding, layout="NHWC", quant=quant),
        litert_pool(op, x, kernel, stride, padding, quant),
        strict=True,
    )


@pytest.mark.parametrize(("kernel", "stride", "padding"), WINDOWS)
def test_l2(library, kernel, stride, padding):
    x = np.random.default_rng(0).standard_normal((2, 12, 13, 5), "float32")
    np.testing.assert_allclose(
        library.lp_pool(x, kernel, stride=stride, padding=padding, layout="NHWC", mean=True),
        litert_pool("l2", x, kernel, stride, padding),
        rtol=1e-5,
    )
