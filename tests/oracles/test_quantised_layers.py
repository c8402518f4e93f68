"""Convolutions of codes, bit for bit against the runtime that each `rounding` names."""

import numpy as np
import pytest

import poolwright as pw
from tests.support.compare import assert_same

# Channels, output channels, kernel, stride and groups.
LAYERS = [(3, 16, 3, 2, 1), (20, 24, 1, 1, 1), (24, 24, 3, 1, 24), (5, 10, 5, 2, 5)]
# Scales that are powers of two give ties, and large ones are shifts to the left.
SCALES = ["drawn", "ties", "large"]


def drawn(rng, layer, dtype, scales, per_channel):
    channels, outputs, kernel, stride, groups = layer
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    zero, out_zero, centre = rng.integers(ends[0] + 20, ends[1] - 20, 3).tolist()
    centre *= dtype == "uint8"
    spread = {"drawn": 127, "ties": 4, "large": 1}[scales]

    def codes(middle, shape):
        return (
            (middle + rng.integers(-spread, spread + 1, shape))
            .clip(*ends)
            .clip(max=ends[1] - 1)
            .astype(dtype)
        )

    x, weights = (
        codes(zero, (2, 40, 41, channels)),
        codes(centre, (outputs, kernel, kernel, channels // groups)),
    )
    count = outputs if per_channel else 1
    if scales == "ties":
        before, own, after = 0.25, 2.0 ** -rng.integers(1, 5, count), 0.5
    else:
        before, after = rng.uniform(0.02, 0.05, 2)
        own = rng.uniform(0.3, 1, count) * (
            4 if scales == "large" else 0.01 / np.sqrt(weights[0].size)
        )
    options = {
        "stride": stride,
        "groups": groups,
        "padding": "same",
        "weight_quant": pw.Quant(np.float32(own), centre),
        "out_quant": pw.Quant(float(after), out_zero),
    }
    bias = rng.integers(-9 * spread, 9 * spread, outputs, "int32")
    return x, weights, bias, pw.Quant(float(before), zero), options


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("rounding", ["litert", "xnnpack"])
def test_litert(rounding, layer, dtype, scales):
    pytest.importorskip("ai_edge_litert")
    from examples.litert_network import network, output_of

    rng = np.random.default_rng([*layer, len(dtype), len(scales)])
    x, weights, bias, quant, options = drawn(rng, layer, dtype, scales, dtype == "int8")
    options["activation"] = (None, "relu", "relu6", (-1, 1))[rng.integers(4)]
    op, spec = (
        pw.Conv(weights, bias, rounding=rounding, **options),
        pw.TensorSpec(x.shape, dtype, "NHWC", quant),
    )
    interpreter = network(spec, [op], reference=rounding == "litert")
    is_delegated = interpreter._get_ops_details()[-1]["op_name"] == "DELEGATE"
    if is_delegated != (rounding == "xnnpack"):
        assert dtype == "uint8" and layer[-1] > 1
        pytest.skip("LiteRT does not hand depthwise layers of uint8 to XNNPACK")
    expected = output_of(interpreter, x)
    assert len(np.unique(expected)) > 2
    assert_same(op.configure(spec).run(x), expected)
    keywords = {"layout": "NHWC", "quant": quant, "rounding": rounding, **options}
    assert_same(pw.reference.conv(x, weights, bias, **keywords), expected)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("layer", LAYERS)
def test_onnx_runtime(library, layer, dtype, scales):
    pytest.importorskip("onnxruntime")
    from onnx.helper import make_node

    from poolwright.bench.peers.onnx_engines import model_of, ort_call

    rng = np.random.default_rng([*layer, len(dtype), len(scales)])
    x, weights, bias, quant, options = drawn(rng, layer, dtype, scales, per_channel=True)
    x, weights = (np.ascontiguousarray(array.transpose(0, 3, 1, 2)) for array in (x, weights))
    y = library.conv(
        x, weights, bias, layout="NCHW", quant=quant, rounding="onnxruntime", **options
    )
    constants = {"w": weights, "b": bias}
    for name, q in {"x": quant, "w": options["weight_quant"], "y": options["out_quant"]}.items():
        constants |= {f"{name}s": np.float32(q.scale), f"{name}z": np.array(q.zero_point, dtype)}
    placing = {"strides": [options["stride"]] * 2, "auto_pad": "SAME_UPPER", "group": layer[-1]}
    node = make_node(
        "QLinearConv", ["x", "xs", "xz", "w", "ws", "wz", "ys", "yz", "b"], ["y"], **placing
    )
    outputs = {"y": np.empty(y.shape, dtype)}
    ort_call(model_of([node], x, outputs, constants), x, outputs, 1)()
    assert_same(y, outputs["y"])
