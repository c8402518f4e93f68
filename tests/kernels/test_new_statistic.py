"""The reducer that the architecture page adds works under every schedule, on every device."""

import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from poolwright import reference
from poolwright.kernels.statistics import STATISTICS

EXAMPLE = Path(__file__).parents[2] / "examples" / "new_statistic.py"


@pytest.mark.parametrize(
    ("layout", "shape", "dtype", "window"),
    [
        ("HW", (20, 70), "float32", 3),
        ("HWC", (9, 9, 40), "float16", 3),
        ("HW", (40, 50), "uint8", 15),
    ],
)
def test_range_is_the_maximum_less_the_minimum(device, rng, layout, shape, dtype, window):
    x = rng.integers(0, 200, shape).astype(dtype)
    options = {"stride": 1, "padding": "same", "layout": layout}
    expected = reference.max_pool(x, window, **options) - reference.min_pool(x, window, **options)
    with mock.patch.dict(STATISTICS):
        relief = runpy.run_path(str(EXAMPLE))["relief"]
        np.testing.assert_array_equal(relief(x, window, layout, device), expected, strict=True)
