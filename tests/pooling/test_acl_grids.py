"""The parameter grids on which the Arm Compute Library tests its own pooling.

Shapes are NCHW; windows, strides and pads are (height, width). The large grid runs on small
shapes, and each point of a grid on one shape in turn, since the shapes mostly share a kernel.
"""

import itertools

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import values
from tests.support.compare import check

SHAPES = [(1, 1, 9, 9), (1, 2, 13, 27), (3, 1, 64, 128), (4, 3, 9, 9), (4, 2, 13, 27), (5, 3, 9, 9)]
UNIT, WIDE = ((1, 1), (0, 0)), ((1, 2), (0, 0))
TALL, HALVING, PADDED = ((2, 1), (1, 1)), ((2, 2), (0, 1)), ((1, 1), (1, 1))
OPERATIONS = {
    "max": ("max_pool", {}),
    "avg": ("avg_pool", {}),
    "avg-with-pad": ("avg_pool", {"count_include_pad": True}),
    "l2": ("lp_pool", {"mean": True}),
    "l2-with-pad": ("lp_pool", {"mean": True, "count_include_pad": True}),
}

layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])


def grid(*axes):
    """Every combination, with the next shape in turn. Counting padding needs some to count."""
    points = [
        (op, kernel, stride, padding, *rest)
        for op, kernel, (stride, padding), *rest in itertools.product(*axes)
        if any(padding) or "with-pad" not in op
    ]
    return [(shape, *point) for shape, point in zip(itertools.cycle(SHAPES), points)]


def run(device, rng, layout, shape, op, kernel, stride, padding, dtype="float32", **options):
    name, own = OPERATIONS[op]
    x = values(rng, [shape["NCHW".index(axis)] for axis in layout], dtype)
    options |= {"stride": stride, "padding": padding, "layout": layout, "device": device}
    return check(name, x, kernel, **own, **options)


@pytest.mark.sampled(0.25)
@layouts
@pytest.mark.parametrize(
    "point",
    grid(OPERATIONS, [2, 3], [UNIT, WIDE], ["float32", "float16"])
    + grid(OPERATIONS, [2, 3, 7, (7, 3), (8, 7)], [UNIT, TALL, HALVING], ["float32"]),
    ids=str,
)
def test_floats(device, rng, layout, point):
    run(device, rng, layout, *point)


@pytest.mark.sampled(0.25)
@layouts
@pytest.mark.parametrize("point", grid(["max", "avg"], [2, 3, (7, 3), 7], [UNIT, TALL]), ids=str)
def test_quantised(device, rng, layout, point):
    dtype, sign = ("uint8", 1) if point[0][1] == 1 else ("int8", -1)
    for scale, zero_point in [(0.2, 10), (0.1, 5), (2, 3)]:
        quant, out_quant = pw.Quant(0.2, sign * 10), pw.Quant(scale, sign * zero_point)
        run(device, rng, layout, *point, dtype, quant=quant, out_quant=out_quant)


@layouts
@pytest.mark.parametrize("point", grid(["max"], [2], [UNIT, WIDE], ["float32", "float16"]), ids=str)
def test_indices(device, rng, layout, point):
    run(device, rng, layout, *point, return_indices="image", index_dtype="uint32")


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("point", grid(["max"], [2, 3, 7], [UNIT, WIDE, PADDED]), ids=str)
def test_kernel_indices(device, rng, point):
    run(device, rng, "NHWC", *point, return_indices="window", index_dtype="uint32")


@layouts
def test_special_layers(device, rng, layout):
    run(device, rng, layout, (1, 1, 52, 60), "avg", 100, 5, 50)
    run(device, rng, layout, (1, 32, 112, 112), "max", 3, 2, [(0, 1), (0, 1)])
    run(device, rng, layout, (1, 832, 14, 14), "max", 2, 1, 0, ceil_mode="keep")


@layouts
@pytest.mark.parametrize(
    ("shape", "op", "kernel", "padding", "corner"),
    [
        ((1, 1, 2, 2), "max", 2, 2, -np.inf),
        ((1, 4, 2, 2), "avg-with-pad", 3, 4, 0),
        ((1, 2, 5, 3), "l2-with-pad", 2, 3, 0),
        ((1, 3, 20, 10), "max", (6, 3), (6, 3), -np.inf),
    ],
)
def test_windows_wholly_in_padding(device, rng, layout, shape, op, kernel, padding, corner):
    assert run(device, rng, layout, shape, op, kernel, 1, padding)[0, 0, 0, 0] == corner


def test_signed_mean_of_one_cell_is_the_identity(device):
    x = np.arange(-9, 9, dtype="int8").reshape(1, 1, 1, 18)
    y = pw.avg_pool(x, 1, layout="NHWC", quant=pw.Quant(0.25, 0), device=device)
    np.testing.assert_array_equal(y, x, strict=True)
