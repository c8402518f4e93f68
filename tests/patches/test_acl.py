"""The im2col grid and validation cases of the Arm Compute Library, in NumPy's order of axes."""

import itertools

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import stored, values
from tests.support.compare import assert_same, check

SHAPES = [(1, 11, 11, 11), (1, 16, 16, 16), (1, 7, 13, 27), (2, 17, 27, 31), (4, 5, 13, 27)]
SHAPES += [(5, 5, 11, 11)]
KERNELS = [(3, 3), (1, 3), (5, 1), (5, 5), (7, 7)]
STRIDES_AND_PADS = [(1, 0), (1, 1), (2, (2, 0))]
QUANT = pw.Quant(0.5, 10)
# Each as (type, layout, options).
VARIANTS = [
    ("float32", "NCHW", {"bias": True}),
    ("uint8", "NHWC", {"quant": QUANT}),
    ("float16", "NHWC", {"bias": True, "channel_pad": 3}),
    ("int8", "NCHW", {"quant": QUANT}),
    ("float32", "NHWC", {}),
    ("bfloat16", "NCHW", {}),
    ("uint8", "NHWC", {"quant": QUANT, "channel_pad": 3}),
]
GRID = list(itertools.product(SHAPES, KERNELS, STRIDES_AND_PADS))


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("number", range(len(GRID)))
def test_grid(rng, device, number):
    """Every geometry, with the variants in turn; 7 is coprime to each side of the grid."""
    shape, kernel, (stride, padding) = GRID[number]
    dtype, layout, options = VARIANTS[number % len(VARIANTS)]
    x = values(rng, [shape["NCHW".index(letter)] for letter in layout], dtype)
    window = {"stride": stride, "padding": padding, "patches": "rows"}
    assert check("im2col", x, kernel, layout=layout, device=device, **window, **options) is not None


def test_rows_with_padding_between_them(rng, device):
    x = stored(values(rng, (13, 27, 7), "float32"), gaps=[0, 2, 5])
    check("im2col", x, 3, layout="HWC", device=device)


def test_groups_are_consecutive_channels(rng, device):
    x, options = values(rng, (2, 6, 7, 9), "float32"), {"patches": "rows", "bias": True}
    y = pw.im2col(x, 3, groups=3, layout="NCHW", device=device, **options)
    each = [pw.reference.im2col(part, 3, layout="NCHW", **options) for part in np.split(x, 3, 1)]
    assert_same(y, np.stack(each, 1))


def test_its_col2im_is_the_case_of_one_tap(rng, device):
    cols = values(rng, (2, 35, 11), "float32")
    y = pw.col2im(cols, (2, 11, 5, 7), 1, layout="NCHW", patches="rows", device=device)
    assert_same(y, cols.swapaxes(1, 2).reshape(2, 11, 5, 7))


@pytest.mark.parametrize(
    ("source", "result", "options", "reason"),
    [
        (((2, 12, 10), "uint8", "CHW"), ((80, 19), "float16"), {"bias": True}, "out.dtype"),
        (((2, 12, 10), "float32", "CHW"), ((80, 19), "float16"), {"bias": True}, "out.dtype"),
        (((2, 12, 10), "uint8", "CHW", QUANT), ((80, 19), "uint8"), {"bias": True}, "bias=True"),
        (((2, 12, 10), "uint8", "CHW", QUANT), ((2, 10, 4, 3), "uint8"), {}, "out.shape"),
        (((2, 2, 12, 10), "uint8", "NCHW", QUANT), ((2, 80, 18), "uint8"), {}, ""),
        (((2, 2, 12, 10), "float32", "NCHW"), ((2, 80, 45), "float32"), {"channel_pad": 3},
         "channel_pad"),
        (((2, 10, 12, 2), "float32", "NHWC"), ((2, 80, 45), "float32"), {"channel_pad": 3}, ""),
        (((2, 12, 10), "float32", "CHW"), ((80, 18), "float32"), {"dilation": 0}, "dilation"),
        (((2, 2, 10), "float32", "CHW"), ((8, 18), "float32"), {}, "kernel"),
        (((4, 12, 10), "float32", "CHW"), ((3, 80, 12), "float32"), {"groups": 3}, "groups=3"),
    ],
)  # fmt: skip
def test_validation(source, result, options, reason):
    operator = pw.Im2Col(3, patches="rows", **options)
    status = operator.validate(pw.TensorSpec(*source), pw.TensorSpec(*result))
    assert bool(status) == (not reason)
    assert status or reason in status.reason
