"""Convolution against the reference: its kernels' edges, its promises, and what it refuses."""

import gc
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.codegen.products import Product
from poolwright.codegen.target import Target
from poolwright.codegen.types import I8, I32, U8
from poolwright.kernels.reduce.cpu.register_products import tiles
from poolwright.runtime.targets import host_target
from tests.patches.draw import filters_for
from tests.support.arrays import values
from tests.support.cases import threads
from tests.support.compare import assert_conforms, assert_same, check
from tests.support.memory import SIDES
from tests.support.probes import forget_plans, launches_repeated, run_guarded

MOST_WORKSPACE = 16_000_000
CODES = {"x": np.ones((4, 9), "int8"), "weights": np.ones((6, 4, 3), "int8")}
CODES |= {"quant": pw.Quant(1), "weight_quant": pw.Quant(1)}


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
    for stage in plan_for(shape, weights, layout, dtype, **options).program.stages:
        assert stage.most_threads >= 16
        assert stage.scratch_bytes * stage.most_threads < MOST_WORKSPACE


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


def planned(x, arrays, options, **configuring):
    keywords = dict(options)
    spec = pw.TensorSpec(
        x.shape, x.dtype, keywords.pop("layout"), keywords.pop("quant", None), x.strides
    )
    return pw.Conv(*arrays, **keywords).configure(spec, **configuring)


def layer(rng, shape, layout, dtype, outputs, kernel, groups=1, **placing):
    channels = shape[layout.index("C")] // groups
    arrays, numbers = filters_for(rng, dtype, layout, channels, outputs, kernel)
    return (
        values(rng, shape, dtype),
        arrays,
        {"layout": layout, "groups": groups, **placing, **numbers},
    )


def check_both_ways(x, arrays, options, side="end", device=None):
    """Packed in the plan or by the kernel, weights give the same bits."""
    forget_plans()
    with launches_repeated(side):
        y = check("conv", x, *arrays, **options, device=device)
    plan = planned(x, arrays, options, device=device)
    assert_same(plan.run(x), y)
    if device is None:
        run_guarded(plan.program, [x], [y], side)
    return plan


# Shape, layout, output channels, kernel, groups, placing.
LAYERS = [
    ((1, 9, 9, 3), "NHWC", 20, (3, 3), 1, {"stride": 2, "padding": 1}),
    ((2, 19, 5, 11), "NCHW", 35, (3, 3), 1, {"padding": "same", "pad_mode": "reflect"}),
    ((2, 5, 7, 32), "NHWC", 24, (1, 1), 1, {}),
    ((6, 7, 16), "HWC", 12, (3, 2), 4, {"dilation": 2, "padding": 2}),
    ((40, 70), "CW", 1, (5,), 1, {"stride": 7}),
    ((3, 4, 5, 6), "DHWC", 8, (2, 2, 3), 1, {"padding": 1, "pad_mode": "wrap"}),
    ((1, 1, 1, 2560), "NHWC", 11, (1, 1), 1, {}),
    ((3, 2, 2, 128), "NHWC", 10, (2, 2), 2, {}),
    ((2, 128, 3), "NCW", 9, (2,), 1, {}),
]
DEPTHWISE = [
    ((1, 9, 17, 40), "NHWC", 40, (3, 3), 40, {"padding": 1}),
    ((2, 21, 7, 7), "NCHW", 21, (5, 5), 21, {"stride": 2, "padding": 2, "pad_mode": "edge"}),
    (
        (3, 9, 70),
        "CHW",
        3,
        (3, 3),
        3,
        {"stride": 2, "padding": 1, "pad_mode": "constant", "pad_value": 3},
    ),
    ((1, 600), "CW", 1, (300,), 1, {}),
    ((6, 6, 4), "HWC", 8, (2, 3), 4, {"dilation": 2, "padding": "same"}),
]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize(
    "number",
    [
        pytest.param(number, marks=[pytest.mark.unsampled] * (number in (0, 1, len(LAYERS))))
        for number in range(len(LAYERS + DEPTHWISE))
    ],
)
def test_layers(number, dtype):
    shape, layout, *filters, placing = (LAYERS + DEPTHWISE)[number]
    rng = np.random.default_rng([number, len(dtype)])
    check_both_ways(*layer(rng, shape, layout, dtype, *filters, **placing), SIDES[number % 2])


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8"])
@pytest.mark.parametrize("number", range(len(DEPTHWISE)))
def test_depthwise_layers_run_on_any_device(number, dtype, device):
    shape, layout, *filters, placing = DEPTHWISE[number]
    rng = np.random.default_rng([number, len(dtype), 1])
    check_both_ways(*layer(rng, shape, layout, dtype, *filters, **placing), device=device)


def test_a_dense_layer_is_refused_on_a_gpu(device):
    if device != "cpu":
        with pytest.raises(pw.ValidationError, match="only a depthwise layer"):
            pw.conv(np.ones((2, 5), "f4"), np.ones((3, 2, 2), "f4"), layout="CW", device=device)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("shape", "layout", "kernel", "placing"),
    [
        ((3, 4, 2501), "HWC", (2, 2), {"padding": 1}),
        ((700, 4, 5), "CHW", (3, 3), {"padding": 1}),
        ((3100, 3), "WC", (3001,), {"stride": 40}),
        ((9000, 2), "WC", (3001,), {"stride": 2900}),
        ((1, 5000), "CW", (4500,), {"stride": 99}),
    ],
)
def test_long_sums_are_taken_in_slices(rng, shape, layout, kernel, placing, dtype):
    outputs = 1 if shape[0] == 1 else 18
    check_both_ways(*layer(rng, shape, layout, dtype, outputs, kernel, **placing))


@pytest.mark.parametrize(("groups", "layout"), [(1, "HWC"), (1, "CHW"), (50, "HWC"), (50, "CHW")])
def test_the_bits_depend_on_neither_threads_nor_parts(rng, groups, layout):
    x, arrays, options = layer(rng, (50, 50, 50), layout, "float32", 50, (3, 3), groups, padding=1)
    plan = planned(x, arrays, options)
    with threads(1):
        y = plan.run(x)
    with threads(3):
        assert_same(plan.run(x), y)
    assert len(plan.window) > 1
    writes = np.zeros(y.shape, int)
    for part in plan.window.split(5):
        out = plan.run(x, out=np.full_like(y, np.nan), window=part)
        assert_same(out[out == out], y[out == out])
        writes += out == out
    assert (writes == 1).all()
    assert_same(pickle.loads(pickle.dumps(plan)).run(x), y)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("groups", [1, 64])
def test_the_largest_codes_do_not_saturate(dtype, groups):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    weights = np.full((64, 3, 64 // groups), -128, "int8")
    quants = {"quant": pw.Quant(1, low), "weight_quant": pw.Quant(1)}
    y = pw.conv(np.full((4, 64), high, dtype), weights, layout="WC", groups=groups, **quants)
    assert_same(y, np.full((2, 64), -128 * 255 * weights[0].size, "int32"))


def test_sums_that_could_overflow_are_refused():
    x, weights = np.full((1, 2), 255, "uint8"), np.int8([[[100, -50]]])
    options = {"layout": "WC", "quant": pw.Quant(1), "weight_quant": pw.Quant(1)}
    for edge, step in ((2**31 - 1 - 255 * 100, 1), (1 - 2**31 + 255 * 50, -1)):
        assert pw.conv(x, weights, [edge], **options) == edge + 255 * 50
        with pytest.raises(pw.ValidationError, match="could reach"):
            pw.conv(x, weights, [edge + step], **options)
        with pytest.raises(pw.ValidationError, match="could reach"):
            planned(x, (weights, [edge + step]), options)
    with pytest.raises(pw.ValidationError, match="could reach"):
        pw.conv(np.ones((1, 70_000), "uint8"), np.full((1, 1, 70_000), 127, "int8"), **options)


@pytest.mark.sampled(0.25)
@pytest.mark.unemulated
@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("x86-64", "pmaddwd"),
        ("znver3", "vpmaddwd.*ymm"),
        ("skylake-avx512", "vpmaddwd.*zmm"),
        ("alderlake", "vpdpbusd.*ymm"),
        ("znver4", "vpdpbusd.*zmm"),
        ("cortex-a53", r"smlal.*\["),
        ("cortex-a72", "sadalp"),
        ("neoverse-n1", r"sdot.*\["),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_each_cpu_gets_its_best_instruction(cpu, instruction, dtype):
    spec = pw.TensorSpec((9, 9, 32), dtype, "HWC", pw.Quant(1, 3))
    quants = {"weight_quant": pw.Quant(0.01, 99 * (dtype == "uint8")), "out_quant": pw.Quant(1)}
    text = pw.Conv(np.ones((64, 3, 3, 32), dtype), **quants).configure(spec, target=cpu).assembly()
    assert re.search(instruction, text)
    assert "maddubs" not in text


@pytest.mark.sampled(0.2)
@pytest.mark.unemulated
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("number", range(5))
def test_the_layout_for_vnni_with_its_instruction_spelt_out(number, dtype, monkeypatch):
    """So that a machine without VNNI checks all that lies around `vpdpbusd`."""

    def four_products(sums, cells, weights):
        assert (cells.type, weights.type) == (U8, I8)
        products = cells.to(I32) * weights.to(I32)
        return sum((products.shuffle(range(i, products.lanes, 4)) for i in range(4)), sums)

    monkeypatch.setattr(Product, "of_codes", lambda *_: Product(U8, I8, I32, 4))
    monkeypatch.setattr(tiles, "accumulated", four_products)
    ragged_last_slice = ((3, 4, 2501), "HWC", 18, (2, 2), {"padding": 1})
    shape, layout, *filters, placing = [*LAYERS[:4], ragged_last_slice][number]
    x, (weights, bias), options = layer(
        np.random.default_rng(number), shape, layout, dtype, *filters, **placing
    )
    middle, scale = 128 * (weights.dtype == "uint8"), options["weight_quant"].scale
    zero_points = middle, middle - 128, middle + np.arange(len(weights)) % 9
    options["weight_quant"] = pw.Quant(scale, zero_points[(number + len(dtype)) % 3])
    check_both_ways(x, (weights, bias), options)
    forget_plans()


@pytest.mark.parametrize("side", [1, 9])
def test_a_plan_holds_8_bit_weights_as_they_came_and_once_packed(side, rng):
    weights = rng.integers(-128, 128, (250, 2, 2, 700), "int8")
    x = rng.integers(-128, 128, (side + 1, side + 1, 700), "int8")
    op = pw.Conv(weights, weight_quant=pw.Quant(1.0))
    spec = pw.TensorSpec(x.shape, "int8", "HWC", pw.Quant(1.0))

    def held():
        gc.collect()
        traces = tracemalloc.take_snapshot().traces
        return sum(trace.size for trace in traces if trace.size >= weights.nbytes) / weights.nbytes

    tracemalloc.start()
    plan = op.configure(spec)
    sums, copies = plan.run(x), held()
    del plan
    left = held()
    tracemalloc.stop()
    assert 2 <= copies < 2.2 and not left
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (2, 2, 700))[:, :, 0]
    assert (sums == np.tensordot(windows, weights.astype(float), [(2, 3, 4), (1, 2, 3)])).all()


@pytest.mark.parametrize(("dtype", "layout", "lowest"), [("int8", "HWC", 0), ("uint8", "CHW", 1)])
def test_weights_at_either_end_with_a_zero_point(rng, dtype, layout, lowest, monkeypatch):
    """On Arm these take dot products, or pairs of products unless a weight is the lowest code."""
    monkeypatch.setattr(Target, "in_order", False)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    shape = (5, 6, 32) if layout == "HWC" else (32, 5, 6)
    x, (weights, bias), options = layer(rng, shape, layout, dtype, 11, (3, 3), padding=1)
    x, weights = (
        rng.choice([least, least, high], array.shape).astype(dtype)
        for array, least in ((x, low), (weights, low + lowest))
    )
    options["weight_quant"] = pw.Quant(options["weight_quant"].scale, high - 60)
    plan = check_both_ways(x, (weights, bias), options)
    if not host_target().is_x86:
        assert ("i8 products" in plan.explain()) == (host_target().byte_products or lowest > 0)


def test_a_plan_keeps_its_own_weights_and_serves_many_threads(rng):
    images = rng.integers(-9, 9, (6, 40, 40, 8)).astype("float32")
    weights, bias = images[0, :9, :3].reshape(3, 3, 3, 8).copy(), np.float32([1, 2, 3])
    expected = reference.conv(images, weights, bias, layout="NHWC")
    plan = pw.Conv(weights, bias).configure(pw.TensorSpec(images.shape[1:], "float32", "HWC"))
    weights[...] = bias[...] = 0
    with ThreadPoolExecutor(3) as pool:
        assert_same(np.stack(list(pool.map(plan.run, images))), expected)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_out_may_be_a_view(rng, layout):
    x, weights = values(rng, (6, 6, 6), "float32"), values(rng, (6, 6, 6, 6), "float32")
    room = np.zeros((6, 8, 12), "float32")
    out = pw.conv(x, weights, padding="same", layout=layout, out=room[::-1, 1:7, ::2])
    assert_conforms(out, "conv", x, weights, padding="same", layout=layout)
    out[...] = 0
    assert not room.any()


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_nan_reaches_its_own_windows_through_any_weight_and_activation(outputs):
    x, weights = np.float32([[1, 2, np.nan, 4, 5, 6]]), np.float32([[[1, 0]]] * outputs)
    y = check("conv", x, weights, np.full(outputs, 1.5), layout="CW", activation="relu6")
    assert_same(y, np.float32([[2.5, np.nan, np.nan, 5.5, 6]] * outputs))


@pytest.mark.parametrize("pad_mode", [None, "constant", "edge"])
@pytest.mark.parametrize("groups", [1, 4])
def test_an_outer_axis_whose_only_window_lies_in_the_padding(rng, groups, pad_mode):
    placing = {"stride": (4, 1), "padding": (1, 0), "pad_mode": pad_mode, "pad_value": 3}
    check_both_ways(*layer(rng, (1, 30, 4), "HWC", "float32", 4, (1, 2), groups, **placing))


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
        ({"activation": "gelu"}, "'relu', 'relu6', or the least"),
        ({"activation": (1, 0)}, "activation"),
        ({"activation": (0, np.nan)}, "activation"),
        ({"rounding": "half_even"}, "litert"),
        ({"out_quant": pw.Quant(1)}, "goes with int8"),
        ({"pad_mode": "mirror"}, "pad_mode"),
        (CODES | {"quant": None}, "with quant="),
        (CODES | {"x": np.ones((4, 9), "int16")}, "int8 and uint8"),
        (CODES | {"weights": np.ones((6, 4, 3))}, "weights.dtype"),
        (CODES | {"bias": np.ones(6)}, "must be integers"),
        (CODES | {"weight_quant": None}, "weight_quant"),
        (CODES | {"weight_quant": pw.Quant(np.ones(5))}, "each of 6 output channels"),
        (CODES | {"weight_quant": pw.Quant([1, 1, 1, 0, 1, 1])}, "weight_quant.scale"),
        (CODES | {"weight_quant": pw.Quant(1, 200)}, "weight_quant.zero_point"),
        (CODES | {"activation": "relu"}, "pass out_quant="),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(pw.ValidationError, match=message):
        pw.conv(**{"x": np.ones((4, 9)), "weights": np.ones((6, 4, 3)), "layout": "CW"} | changes)
