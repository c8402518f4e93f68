"""Each match with a runtime that the manual claims for quantised means, against that runtime."""

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.runtime.targets import host_target
from tests.oracles.runtimes import litert_mean, litert_pool, onnx_runtime
from tests.support.compare import assert_same
from tests.support.memory import SIDES
from tests.support.probes import forget_plans, launches_repeated

FIRST, LAST = {"layout": "NCHW"}, {"layout": "NHWC"}
SEEDS = range(3)
# On Arm, the runtimes' compilers may fuse a product and a sum.
pytestmark = pytest.mark.skipif(not host_target().is_x86, reason="the matches are with x86-64")


def drawn(seed, dtype, shape):
    """Codes, and scales that are equal, a power of two apart, or unrelated. Zero points are odd."""
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    scale = rng.uniform(0.01, 0.2)
    zeros = [0, 0] if dtype == "int16" else (rng.integers(info.min, info.max, 2) // 2 | 1).tolist()
    quant = pw.Quant(scale, zeros[0])
    others = pw.Quant(scale / 4, zeros[1]), pw.Quant(scale * rng.uniform(0.3, 2), zeros[1])
    codes = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    return codes, {"quant": quant, "out_quant": (quant, *others)[seed % 3]}


@pytest.fixture
def pool(library, device):
    if library is pw:
        return lambda *args, **options: pw.avg_pool(*args, **options, device=device)
    return library.avg_pool


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
def test_a_global_mean_is_literts(pool, runtime, dtype, seed):
    x, scales = drawn(seed, dtype, (2, (7, 2, 4)[seed], (7, 14)[seed % 2], 500))
    wanted = litert_mean(x, **scales, delegates=runtime == "xnnpack")
    assert_same(pool(x, "global", rounding=runtime, **scales, **LAST), wanted)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("window", [(2, 2, "valid"), (3, 2, "same"), (6, 1, "valid")])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
def test_a_mean_of_windows_is_literts(library, runtime, dtype, window):
    x, scales = drawn(0, dtype, (2, 6, 6, 50))
    kernel, stride, padding = window
    options = {"stride": stride, "padding": padding, **scales, **LAST}
    wanted = litert_pool(
        "avg",
        x,
        (kernel,) * 2,
        (stride,) * 2,
        padding,
        scales["quant"],
        delegates=runtime == "xnnpack",
    )
    assert_same(library.avg_pool(x, kernel, rounding=runtime, **options), wanted)
    assert_same(library.avg_pool(x, kernel, **options), wanted)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_global_mean_is_onnx_runtimes(pool, dtype, seed):
    x, scales = drawn(seed, dtype, (2, 500, (7, 2, 4)[seed], 6))
    options = {"rounding": "onnxruntime", **scales, **FIRST}
    assert_same(pool(x, "global", **options), onnx_runtime("GlobalAveragePool", x, **scales))
    whole = f"AveragePool<kernel_shape={list(x.shape[2:])}>"
    assert_same(pool(x, x.shape[2:], **options), onnx_runtime(whole, x, **scales))


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(12))
def test_a_mean_of_windows_is_onnx_runtimes_in_any_memory_order(pool, seed):
    rank, kernel = (2, 2, 1, 3)[seed % 4], (2, 3, 8, 2, 4, 6)[seed % 6]
    x, scales = drawn(seed, ("int8", "uint8")[seed % 2], (2, 24, *[kernel + 5] * rank))
    stride, padding, padded = (2, 1, 3)[seed % 3], seed // 4 % 2, seed % 5 < 2
    ceil_mode = seed > 5
    node = (
        f"AveragePool<kernel_shape={[kernel] * rank}, strides={[stride] * rank}, "
        f"pads={[padding] * 2 * rank}, count_include_pad={padded:d}, ceil_mode={ceil_mode:d}>"
    )
    wanted = onnx_runtime(node, x, **scales)
    options = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode, **scales}
    options |= {"count_include_pad": padded, "layout": "NC" + "DHW"[-rank:]}
    last = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)
    for view in (x, (last, np.asfortranarray(x))[seed % 2]):
        assert_same(pool(view, kernel, rounding="onnxruntime", **options), wanted)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_adding_in_order_stays_inside_its_buffers(layout, side):
    x, scales = drawn(1, "uint8", (2, 7, 9, 24))
    options = {"padding": 1, "ceil_mode": True, "layout": layout, "rounding": "onnxruntime"}
    forget_plans()
    with launches_repeated(side):
        found = pw.avg_pool(x, 4, **options, **scales)
    assert_same(found, reference.avg_pool(x, 4, **options, **scales))


@pytest.mark.parametrize("zero_point", [0, 7])
def test_half_even_is_onnxs_own_three_operators_at_a_power_of_two(library, zero_point):
    x, quant = drawn(0, "int8", (2, 9, 8, 8))[0], pw.Quant(0.125, zero_point)
    wanted = onnx_runtime("AveragePool<kernel_shape=[2, 2]>", x, quant, quant, fuses=False)
    options = {"stride": 1, "quant": quant, **FIRST}
    assert_same(library.avg_pool(x, 2, rounding="half_even", **options), wanted)


def test_an_adaptive_mean_to_one_cell_is_a_global_one(library):
    x, scales = drawn(0, "int8", (2, 4, 7, 500))
    found = library.adaptive_avg_pool(x, 1, rounding="litert", **scales, **LAST)
    assert_same(found, litert_mean(x, **scales, delegates=False))


@pytest.mark.parametrize(
    ("runtime", "change"),
    [
        ("litert", {"quant": None}),
        ("litert", {"out_quant": pw.Quant(0.3)}),
        ("xnnpack", {"dtype": "float32"}),
        ("onnxruntime", {"nodata": 0}),
        ("onnxruntime", {"divisor": 3}),
        ("onnxruntime", {"x": np.zeros(6, "int16")}),
        ("litert", {"x": np.broadcast_to(np.int8(0), 2**24), "kernel": "global"}),
    ],
)
def test_a_mean_that_the_runtime_lacks_is_refused(runtime, change):
    call = {"x": np.zeros(6, "int8"), "kernel": 2, "quant": pw.Quant(0.5)} | change
    with pytest.raises(pw.ValidationError, match=f"rounding='{runtime}'"):
        pw.avg_pool(**call, rounding=runtime)


def test_a_chunk_is_never_taken_for_a_whole_image():
    x = pytest.importorskip("dask.array").zeros(8, chunks=2, dtype="int8")
    with pytest.raises(pw.ValidationError, match="in memory"):
        pw.avg_pool(x, 2, quant=pw.Quant(0.5), rounding="onnxruntime")
