"""`poolwright.onnx` against ONNX's own node cases and its reference evaluator."""

import importlib

import numpy as np
import pytest

import poolwright as pw
from tests.support.compare import assert_same

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case import node as node_cases  # noqa: E402
from onnx.helper import make_node  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

import poolwright.onnx as backend  # noqa: E402

# ONNX's reference counts cells past the padding here. ONNX Runtime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    """Importing an operator's module makes its cases; `collect_testcases` would make them all."""
    pytest.importorskip("onnx", "1.24")  # older ones have fewer cases
    for operator in backend.new_ops:
        if not operator.op_domain:
            importlib.import_module(f"{node_cases.__name__}.{operator.__name__.lower()}")
    return node_cases._NodeTestCases


def failures(cases, run):
    def passes(case, inputs, wanted):
        return all(
            (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, case.rtol, case.atol)
            for a, b in zip(run(case.model, inputs), wanted, strict=True)
        )

    assert len(cases) >= 77
    return [case.name for case in cases if not all(passes(case, *each) for each in case.data_sets)]


def test_the_backend_passes_onnxs_node_cases(cases):
    assert failures(cases, backend.run_model) == [DISPUTED]


def test_new_ops_pass_onnxs_node_cases(cases):
    def run(model, inputs):
        named = {each.name: array for each, array in zip(model.graph.input, inputs, strict=True)}
        return ReferenceEvaluator(model, new_ops=backend.new_ops).run(None, named)

    assert failures(cases, run) == [DISPUTED]


def model_of(nodes):
    text = '<ir_version: 10, opset_import: ["": 22]> g (float[n,c,h,w] x) => (float[n,c,a,b] y)'
    return onnx.parser.parse_model(f"{text} {nodes}")


ROUND_TRIP = """<int64[4] size = {2, 3, 5, 7}> {
    v, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(v, i, size)
}"""


def test_a_graph_takes_its_inputs_in_any_form(device, rng):
    x = rng.random((2, 3, 5, 7), np.float32)
    pair = pw.reference.max_pool(x, 2, layout="NCHW", return_indices=True)
    wanted = pw.reference.max_unpool(*pair, x.shape, layout="NCHW")
    assert backend.supports_device(device.upper())
    prepared = backend.prepare(model_of(ROUND_TRIP), device.upper())
    for inputs in (x, [x], {"x": x}):
        assert_same(prepared.run(inputs)["y"], wanted)
    for inputs in ([], [x, x], {"z": x}):
        with pytest.raises(pw.ValidationError, match="the model takes"):
            prepared.run(inputs)


def test_a_whole_model_runs_in_the_evaluator_alone(rng):
    model = model_of("""{
        a = Relu(x)
        b = AveragePool<kernel_shape = [3, 3], auto_pad = "SAME_UPPER">(a)
        c = GlobalMaxPool(b)
        y = Sub(b, c)
    }""")
    inputs = {"x": rng.normal(size=(2, 3, 6, 5)).astype("float32")}
    evaluator = ReferenceEvaluator(model, new_ops=backend.new_ops)
    assert [type(node) in backend.new_ops for node in evaluator.rt_nodes_] == [0, 1, 1, 0]
    wanted = ReferenceEvaluator(model).run(None, inputs)
    np.testing.assert_allclose(evaluator.run(None, inputs), wanted, atol=1e-6)
    assert not backend.Backend.is_compatible(model)
    with pytest.raises(pw.ValidationError, match=r"Relu.*new_ops"):
        backend.prepare(model)


@pytest.mark.parametrize("sizes", [(9,), (5, 7), (4, 5, 6)])
def test_column_major_indices_name_the_maxima(rng, sizes):
    x = rng.random((2, 3, *sizes), np.float32)
    node = make_node("MaxPool", ["x"], ["y", "i"], kernel_shape=[2] * len(sizes), storage_order=1)
    values, indices = backend.run_node(node, [x])
    assert_same(x.transpose(0, 1, *range(x.ndim - 1, 1, -1)).ravel()[indices], values)


def test_unpooling_may_cross_planes():
    node = make_node("MaxUnpool", ["x", "i"], ["y"], kernel_shape=[2])
    x = np.float32([[[1], [2]]])
    assert_same(
        backend.run_node(node, [x, np.int64([[[3], [0]]])]).y, np.float32([[[2, 0], [0, 1]]])
    )
    with pytest.raises(pw.ValidationError, match="indices"):
        backend.run_node(node, [x, np.int64([[[4], [0]]])])


def runtime_and_ours(node, inputs):
    """ONNX Runtime's result; and ours, from the backend and from the evaluator."""
    runtime = pytest.importorskip("onnxruntime")
    named = dict(zip(node.input, map(np.asarray, inputs), strict=True))
    ours = backend.run_node(node, named).y

    def declared(name, array):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, array.shape)

    sources = [declared(*each) for each in named.items()]
    graph = onnx.helper.make_graph([node], "node", sources, [declared("y", ours)])
    opsets = [onnx.helper.make_opsetid(*each) for each in (("", 19), ("com.microsoft", 1))]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    assert_same(backend.run_model(model, named).y, ours)
    assert_same(ReferenceEvaluator(model, new_ops=backend.new_ops).run(None, named)[0], ours)
    return runtime.InferenceSession(model.SerializeToString()).run(None, named)[0], ours


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("operator", "window"),
    [
        ("QLinearGlobalAveragePool", {}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    ],
)
def test_quantised_averages_are_onnx_runtimes(rng, operator, window, dtype, channels_last):
    x = rng.integers(0, 256, (2, 9, 8, 7)).astype(dtype)
    quants = np.float32(0.03), np.array(7, dtype), np.float32(0.02), np.array(11, dtype)
    attributes = {"domain": "com.microsoft", "channels_last": channels_last, **window}
    node = make_node(operator, ["x", "a", "b", "c", "d"], ["y"], **attributes)
    assert_same(*runtime_and_ours(node, [x, *quants]))


def test_a_quantised_convolution_is_onnx_runtimes_in_either_type(rng):
    x, weights = (rng.integers(0, 256, s, "uint8") for s in ((2, 4, 9, 8), (6, 2, 3, 2)))
    scales, zero = rng.uniform(0.001, 0.002, 6).astype("float32"), np.uint8(120)
    bias = rng.integers(-999, 999, 6, "int32")
    inputs = [x, np.float32(0.5), zero, weights, scales, zero, np.float32(0.4), np.uint8(130), bias]
    node = make_node("QLinearConv", list("abcdefghi"), ["y"], group=2, auto_pad="SAME_LOWER")
    theirs, ours = runtime_and_ours(node, inputs)
    assert_same(ours, theirs)
    inputs[7] = np.int8(2)
    assert_same(backend.run_node(node, inputs).y, (theirs.astype(int) - 128).astype("int8"))


def test_col2im_keeps_its_type():
    node = make_node("Col2Im", ["x", "image", "block"], ["y"])
    inputs = [np.ones((1, 2, 2), "float16"), np.int64([3]), np.int64([2])]
    assert_same(backend.run_node(node, inputs).y, np.float16([[[1, 2, 1]]]))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"pads": [1]}, "pads"), ({"strides": [0]}, "stride"), ({"auto_pad": "SAME"}, "auto_pad")],
)
def test_a_bad_attribute_is_refused(attributes, message):
    node = make_node("MaxPool", ["x"], ["y"], kernel_shape=[2], **attributes)
    with pytest.raises(pw.ValidationError, match=message):
        backend.run_node(node, [np.ones((1, 1, 4), "float32")])


def test_an_integer_col2im_never_wraps():
    node = make_node("Col2Im", ["columns", "image", "block"], ["y"])
    shapes = np.int64([1, 3]), np.int64([1, 2])
    columns = np.uint8([[[1, 100], [100, 1]]])
    assert backend.run_node(node, [columns, *shapes])[0].ravel().tolist() == [1, 200, 1]
    with pytest.raises(pw.ValidationError, match="wider"):
        backend.run_node(node, [columns * 2, *shapes])
