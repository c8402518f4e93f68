"""Parts of a patch matrix, and matrices that are too large to have whole."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from tests.support.arrays import values
from tests.support.compare import assert_same

CASES = [
    ("NCHW", (2, 4, 7, 9), {"padding": 1, "groups": 2, "bias": True}),
    ("NHWC", (2, 7, 9, 3), {"stride": 2, "padding": 5, "channel_pad": 1}),
    ("W", (50,), {"dilation": 2, "patches": "columns"}),
    ("NHWC", (1, 4, 5, 3), {"padding": 6, "pad_mode": ("wrap", "reflect"), "stride": 2}),
    ("CHW", (2, 5, 6), {"padding": 1, "pad_mode": ("constant", "edge"), "pad_value": 7}),
]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("count", [1, 2, 5, 10**6])
@pytest.mark.parametrize(("layout", "shape", "options"), CASES)
def test_parts_make_up_the_matrix(rng, device, layout, shape, options, count):
    x = values(rng, shape, "int16")
    expected = reference.im2col(x, 3, layout=layout, **options)
    plan = pw.Im2Col(3, **options).configure(pw.TensorSpec(shape, x.dtype, layout), device=device)
    parts, writes = plan.window.split(count), np.zeros(expected.shape, int)
    assert len(parts) == min(count, len(plan.window))
    for part in parts:
        writes[part.index] += 1
    assert (writes == 1).all()
    for part in parts[:: -max(1, len(parts) // 3)]:
        assert_same(plan.run(x, window=part), expected[part.index])


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(("layout", "shape", "options"), CASES)
def test_a_part_writes_only_its_own_cells_of_out(rng, layout, shape, options):
    x = values(rng, shape, "int16")
    expected = reference.im2col(x, 3, layout=layout, **options)
    plan = pw.Im2Col(3, **options).configure(pw.TensorSpec(shape, x.dtype, layout))
    first, *rest = plan.window.split(4)
    out, wanted = np.full_like(expected, 77), np.full_like(expected, 77)
    wanted[first.index] = expected[first.index]
    assert_same(plan.run(x, out=out, window=first), wanted)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda part: plan.run(x, out=out, window=part), rest))
    assert_same(out, expected)


def test_a_matrix_that_cannot_fit_is_refused_and_can_be_streamed(rng):
    row = values(rng, 100_030, "float64")
    x = np.broadcast_to(row, (100_030, 100_030))
    with pytest.raises(pw.ValidationError, match=r"76,880.0 GB.*plan.window.split"):
        pw.im2col(x, 31)
    plan = pw.Im2Col(31).configure(pw.TensorSpec(x.shape, x.dtype, strides=x.strides))
    part = plan.window.split(1000)[-1].split(10**4)[-1]
    assert part.index[0] == slice(10**10 - 1000, 10**10)
    assert_same(plan.run(x, window=part), reference.im2col(x[-31:, -1030:], 31))


@pytest.mark.parametrize("edges", [(2, 9), (0, 0), (-7, 7), (0, 10**6), (0.0, 7.0)], ids=str)
def test_a_window_that_is_no_part_is_refused(edges):
    plan = pw.Im2Col(3).configure(pw.TensorSpec((9, 9), "int8"))
    window = type(plan.window)(*edges, plan.window.patches)
    with pytest.raises(pw.ValidationError, match=r"plan\.window\.split"):
        plan.run(np.zeros((9, 9), "int8"), window=window)
