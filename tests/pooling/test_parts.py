"""Windows that are pooled in parts, whose states are then merged, equal those pooled whole."""

import numpy as np
import pytest

import poolwright as pw
from poolwright.core.window import AxisWindow
from poolwright.ops.parts import PoolPart
from tests.support.arrays import sprinkle, values
from tests.support.compare import assert_conforms


def run(operator, *arrays):
    specs = [pw.TensorSpec(a.shape, a.dtype, strides=a.strides) for a in arrays]
    result = operator.configure(specs).run(*arrays)
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("op", "dtype", "options"),
    [
        ("max", "float16", {"return_indices": "tensor"}),
        ("min", "bfloat16", {}),
        ("avg", "uint8", {"nodata": 3, "rounding": "half_even"}),
        ("avg", "float32", {}),
        ("sum", "int64", {"dtype": "int64"}),
        ("lp", "float64", {"mean": True}),
    ],
    ids=str,
)
def test_parts_of_unequal_size(rng, op, dtype, options):
    x = sprinkle(rng, values(rng, (11, 120), dtype), np.array([3], dtype))
    whole = pw.Pool(op, (11, 3), **options).resolve(pw.TensorSpec(x.shape, x.dtype))
    parts = []
    for top, rows in ((0, 2), (2, 8), (10, 1)):
        windows = AxisWindow(rows, 1, rows, rows), whole.windows[1]
        part = PoolPart(whole, windows, reads_states=False, finishes=False, origin=top * 120)
        parts.append(run(part, x[top : top + rows]))

    def merged(parts, finishes):
        windows = AxisWindow(2, 1, 2, 2), AxisWindow(40, 40)
        stacked = map(np.concatenate, zip(*parts, strict=True))
        return run(PoolPart(whole, windows, reads_states=True, finishes=finishes), *stacked)

    result = merged([parts[2], merged(parts[:2], False)], True)
    assert_conforms(result if result[1:] else result[0], f"{op}_pool", x, (11, 3), **options)
