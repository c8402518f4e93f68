"""A loop over sizes compiles a dozen kernels at most, and layers keep kernels of their own."""

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.runtime.targets import named_target
from tests.kernels.examples import HALVING, SAME, program_of
from tests.support.cases import Case
from tests.support.probes import favouring, forget_plans, kernels_selected

pytestmark = pytest.mark.unemulated

MOST = 12
TARGET = named_target("x86-64-v3")
SIZES = [*range(2, 20), *range(20, 80, 3), *range(80, 600, 37)]
LOOPS = {
    "length": ("W", lambda n: [n]),
    "image": ("HW", lambda n: [n, n]),
    "photo": ("HWC", lambda n: [n, n + 3, 3]),
    "planes": ("NCHW", lambda n: [1, 3, n, n]),
    "series": ("NCW", lambda n: [2, 5, n]),
    "batch": ("NCHW", lambda n: [n, 16, 14, 14]),
    "channels": ("NCHW", lambda n: [1, n, 14, 14]),
}
CALLS = {
    "halved": ("max_pool", "float32", 2, {}),
    "stem": ("max_pool", "float32", 3, HALVING),
    "smoothed": ("avg_pool", "uint8", 3, SAME),
    "wide": ("avg_pool", "float32", 9, SAME | {"pad_mode": "symmetric"}),
    "global": ("avg_pool", "float32", "global", {}),
    "median": ("median_pool", "uint8", 3, SAME),
    "weights": ("sum_pool", "float32", 5, SAME | {"weights": "drawn"}),
    "im2col": ("im2col", "float32", 3, {"padding": 1}),
    "col2im": ("col2im", "float32", 3, {"padding": 1}),
    "gradient": ("gradient", "float32", 2, {"op": "max"}),
}


def kernels_for(call, layout, shapes):
    name, dtype, window, options = CALLS[call]
    cases = (Case(name, shape, dtype, window, options | {"layout": layout}) for shape in shapes)
    programs = filter(None, (program_of(case, TARGET) for case in cases))
    return {stage.code.key for program in programs for stage in program.stages}


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("call", CALLS)
def test_a_loop_over_sizes_needs_few_kernels(call, loop):
    layout, shape = LOOPS[loop]
    sizes = SIZES[::4] if loop in ("batch", "channels") else SIZES
    assert 0 < len(kernels_for(call, layout, map(shape, sizes))) <= MOST


def test_odd_counts_of_channels_share_kernels():
    shapes = ([1, 20, 20, n] for n in range(97, 600, 6))
    assert 0 < len(kernels_for("stem", "NHWC", shapes)) <= MOST


def test_the_planes_of_layers_have_kernels_of_their_own():
    assert len(kernels_for("stem", "NCHW", ([1, 64, n, n] for n in (7, 14, 28, 56)))) == 4


@pytest.mark.parametrize("name", ["rolling", "uniform_filter1d", "maximum_filter"])
def test_series_of_every_length(name, rng):
    from poolwright import ndimage

    function = getattr(pw if name == "rolling" else ndimage, name)
    forget_plans()
    with kernels_selected() as kernels:
        for size in SIZES:
            function(rng.random(size), 5)
    assert 0 < len(kernels) <= MOST


@pytest.mark.parametrize("padding", [0, 1, (2, 0), (0, 2)])
@pytest.mark.parametrize("mode", [None, "reflect"])
def test_the_blocks_of_a_short_row_overlap(padding, mode, rng):
    options = {"stride": 1, "padding": [padding], "pad_mode": mode}
    with favouring("small_window_rows"):
        forget_plans()
        for size in (*range(10, 28), 40, 47, 48, 49):
            x = rng.integers(0, 99, size).astype("float32")
            expected = reference.sum_pool(x, 3, **options)
            np.testing.assert_array_equal(pw.sum_pool(x, 3, **options), expected)
    forget_plans()
