"""How conv cuts its work, and what it refuses."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.ops.patches import tiling
from tests.patches.draw import conv_call
from tests.support.arrays import values
from tests.support.compare import assert_conforms, assert_same, check

MOST_WORKSPACE = 16_000_000


def plan_for(shape, weights, layout, dtype="float32", **options):
    specs = pw.TensorSpec(shape, dtype, layout), pw.TensorSpec(weights, dtype)
    return pw.Conv(**options).configure(specs, target="x86-64")


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(
    ("shape", "weights", "layout", "options"),
    [
        ((64, 256, 2000, 2000), (512, 256, 7, 7), "NCHW", {}),
        ((8, 300, 300, 300, 64), (64, 5, 5, 5, 64), "NDHWC", {}),
        ((1, 10**9, 1), (1, 10**7, 1), "NWC", {}),
        ((1, 4000, 3), (10**7, 3, 3), "NWC", {}),
        ((1, 10**6, 500), (10**6, 10**6, 3), "NCW", {}),
        ((1, 500, 500, 10**5), (10**5, 61, 61, 1), "NHWC", {"groups": 10**5}),
    ],
)
def test_the_workspace_is_bounded(shape, weights, layout, options, dtype):
    assert 0 < plan_for(shape, weights, layout, dtype, **options).workspace_bytes < MOST_WORKSPACE


def test_a_run_takes_its_workspace_from_the_group(rng):
    x, weights = values(rng, (1, 16, 200, 200), "float32"), values(rng, (4, 16, 3, 3), "float32")
    with pw.MemoryGroup() as group:
        plan = pw.Conv(weights).configure(pw.TensorSpec(x.shape, x.dtype, "NCHW"))
    out = plan.run(x)
    assert group.address and group.nbytes == plan.workspace_bytes
    tracemalloc.start()
    plan.run(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < plan.workspace_bytes / 4


def test_one_tap_with_channels_last_skips_im2col():
    plan = plan_for((2, 56, 56, 64), (32, 1, 1, 64), "NHWC")
    assert (plan.name, plan.workspace_bytes) == ("conv_direct", 0)
    assert plan_for((2, 56, 56, 64), (32, 1, 1, 64), "NHWC", stride=2).name == "conv_tiled"


@pytest.mark.parametrize("seed", range(100, 112))
def test_tiles_that_cut_windows_taps_and_outputs(seed, monkeypatch):
    for name, size in {"_CACHED_BYTES": 2048, "_MOST_TILE_BYTES": 4096}.items():
        monkeypatch.setattr(tiling, name, size)
    monkeypatch.setattr(tiling, "_MOST_RESULT_BYTES", 256)
    x, arrays, options = conv_call(np.random.default_rng(seed))
    spec = pw.TensorSpec(x.shape, x.dtype, options.pop("layout"), strides=x.strides)
    y = pw.Conv(*arrays, **options).configure(spec).run(x)
    assert_conforms(y, "conv", x, *arrays, layout=spec.layout, **options)


def test_a_plan_keeps_its_own_weights_and_serves_many_threads(rng):
    images = rng.integers(-9, 9, (6, 40, 40, 8)).astype("float32")
    weights, bias = images[0, :9, :3].reshape(3, 3, 3, 8).copy(), np.float32([1, 2, 3])
    expected = reference.conv(images, weights, bias, layout="NHWC")
    plan = pw.Conv(weights, bias).configure(pw.TensorSpec(images.shape[1:], "float32", "HWC"))
    weights[...] = bias[...] = 0
    with ThreadPoolExecutor(3) as threads:
        assert_same(np.stack(list(threads.map(plan.run, images))), expected)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_out_may_be_a_view(rng, layout):
    x, weights = values(rng, (6, 6, 6), "float32"), values(rng, (6, 6, 6, 6), "float32")
    room = np.zeros((6, 8, 12), "float32")
    out = pw.conv(x, weights, padding="same", layout=layout, out=room[::-1, 1:7, ::2])
    assert_conforms(out, "conv", x, weights, padding="same", layout=layout)
    out[...] = 0
    assert not room.any()


def test_a_nan_reaches_only_its_own_windows():
    x = np.float32([[1, 2, np.nan, 4, 5, 6]])
    y = check("conv", x, np.ones((1, 1, 2), "float32"), np.float32([1]), layout="CW")
    assert_same(y, np.float32([[4, np.nan, np.nan, 10, 12]]))


def test_an_empty_batch():
    assert pw.conv(np.ones((0, 2, 5)), np.ones((3, 2, 2)), layout="NCW").shape == (0, 3, 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.ones((4, 9), "int32")}, "conv takes floats"),
        ({"x": np.ma.ones((4, 9))}, "mask"),
        ({"layout": "HW"}, "needs a C"),
        ({"weights": np.ones((6, 3, 4))}, r"\(O, I/groups, \*kernel\)"),
        ({"weights": np.ones((6, 4))}, "1 axes of kernel"),
        ({"weights": np.ones((5, 2, 3)), "groups": 2}, "multiple of 2"),
        ({"weights": np.ones((6, 4, 10))}, "kernel"),
        ({"groups": 3}, "divide the 4 channels"),
        ({"bias": np.ones(4)}, "one number for each output channel"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(pw.ValidationError, match=message):
        pw.conv(**{"x": np.ones((4, 9)), "weights": np.ones((6, 4, 3)), "layout": "CW"} | changes)
