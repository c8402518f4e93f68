"""ONNX Runtime with I/O binding and OpenVINO with shared tensors, on the same small graphs."""

import math
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from poolwright.bench.cases import Array, Case, aligned_empty
from poolwright.bench.measure import Run
from poolwright.bench.peers import dense_input, transposing

_OPERATORS = {"max": "MaxPool", "max_indices": "MaxPool", "avg": "AveragePool", "l2": "LpPool"}
_OPENVINO = "org.openvinotoolkit"
_TYPES = ("float32", "float16", "uint8", "int8")


@transposing
def onnx_runtime(case: Case, threads: int) -> Iterator[Run]:
    quantised = case.op == "avg" and case.is_integer
    if case.op not in _OPERATORS or case.dtype not in _TYPES or (quantised and case.dilation > 1):
        return
    x, copying = dense_input(case)
    outputs = _outputs(case)
    constants = {"scale": np.ones((), np.float32), "zero": np.zeros((), x.dtype)}
    for nodes in [[_quantised_mean(case)]] if quantised else _graphs(case):
        call = ort_call(model_of(nodes, x, outputs, constants), x, outputs, threads)
        yield Run(copying(call), partial(_result, case, outputs), _label(nodes))


def ort_call(model: bytes, x: Array, outputs: dict[str, Array], threads: int) -> Callable[[], Any]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return partial(session.run_with_iobinding, binding)


@transposing
def openvino(case: Case, threads: int) -> Iterator[Run]:
    if case.op not in _OPERATORS or case.dtype not in _TYPES:
        return
    x, copying = dense_input(case)
    outputs = _outputs(case)
    graphs = _graphs(case)
    if case.op == "avg" and case.is_integer:
        graphs.append(_between_quantisers(case, graphs[0]))
    for nodes in graphs:
        call = openvino_call(model_of(nodes, x, outputs, {}), x, outputs, threads)
        yield Run(copying(call), partial(_result, case, outputs), _label(nodes))


def openvino_call(
    model: bytes, x: Array, outputs: dict[str, Array], threads: int
) -> Callable[[], Any]:
    ov, core = _openvino()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    for name, array in {"x": x, **outputs}.items():
        request.set_tensor(name, ov.Tensor(array, shared_memory=True))
    return partial(request.infer, share_outputs=True)


@cache
def _openvino() -> tuple[Any, Any]:
    # OpenVINO reports usage as it is imported, unless it cannot import this.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino, openvino.Core()


def _window(case: Case) -> dict[str, Any]:
    window = {
        "kernel_shape": [w.kernel for w in case.windows],
        "strides": [w.stride for w in case.windows],
        "pads": [w.before for w in case.windows] * 2,
        "ceil_mode": case.ceil_mode,
    }
    if case.dilation > 1:
        window["dilations"] = [w.dilation for w in case.windows]
    return window | {"count_include_pad": case.count_include_pad} if case.op == "avg" else window


def _graphs(case: Case) -> list[list[NodeProto]]:
    """The standard ways to say a case. Engines fold the transposes away where they can."""
    operator, names = _OPERATORS[case.op], list(_outputs(case))
    is_global = case.is_global and case.op in ("avg", "max") and not case.is_integer
    operator, window = (f"Global{operator}", {}) if is_global else (operator, _window(case))
    if not case.channels_last:
        return [[helper.make_node(operator, ["x"], names, **window)]]
    pooled = range(1, len(case.windows) + 1)
    last = len(pooled) + 1
    back = [0, *range(2, last + 1), 1]
    transposed = [
        helper.make_node("Transpose", ["x"], ["first"], perm=[0, last, *pooled]),
        helper.make_node(operator, ["first"], [f"{name}_first" for name in names], **window),
        *(helper.make_node("Transpose", [f"{name}_first"], [name], perm=back) for name in names),
    ]
    if not is_global:
        return [transposed]
    axes = helper.make_node("Constant", [], ["axes"], value_ints=list(pooled))
    reduction = "ReduceMean" if case.op == "avg" else "ReduceMax"
    return [transposed, [axes, helper.make_node(reduction, ["x", "axes"], names)]]


def _between_quantisers(case: Case, nodes: list[NodeProto]) -> list[NodeProto]:
    """Tell OpenVINO that the mean is of codes, so that it stays in 8 bits."""

    def quantise(source: str, target: str) -> NodeProto:
        inputs = [source, "low", "high", "low", "high"]
        return helper.make_node("FakeQuantize", inputs, [target], domain=_OPENVINO, levels=256)

    at = next(i for i, node in enumerate(nodes) if node.op_type == "AveragePool")
    code = helper.np_dtype_to_tensor_dtype(np.dtype(case.dtype))
    limits = {"low": np.iinfo(case.dtype).min, "high": np.iinfo(case.dtype).max}
    quantised = [
        *(helper.make_node("Constant", [], [n], value_float=float(v)) for n, v in limits.items()),
        helper.make_node("Cast", nodes[at].input, ["real"], to=TensorProto.FLOAT),
        quantise("real", "codes"),
        helper.make_node("AveragePool", ["codes"], ["mean"], **_window(case)),
        quantise("mean", "rounded"),
        helper.make_node("Cast", ["rounded"], nodes[at].output, to=code),
    ]
    return [*nodes[:at], *quantised, *nodes[at + 1 :]]


def _quantised_mean(case: Case) -> NodeProto:
    return helper.make_node(
        "QLinearGlobalAveragePool" if case.is_global else "QLinearAveragePool",
        ["x", "scale", "zero", "scale", "zero"],
        ["y"],
        domain="com.microsoft",
        channels_last=case.channels_last,
        **({} if case.is_global else _window(case)),
    )


def _outputs(case: Case) -> dict[str, Array]:
    types = {"y": case.dtype, "indices": "int64"} if case.op == "max_indices" else {"y": case.dtype}
    return {name: aligned_empty(case.batched(case.pooled_shape), t) for name, t in types.items()}


def model_of(
    nodes: list[NodeProto], x: Array, outputs: dict[str, Array], constants: dict[str, Any]
) -> bytes:
    def declare(name: str, array: Array) -> Any:
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element, array.shape)

    graph = helper.make_graph(
        nodes,
        "case",
        [declare("x", x)],
        [declare(name, array) for name, array in outputs.items()],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid(*o) for o in (("", 19), ("com.microsoft", 1), (_OPENVINO, 1))]
    model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
    return model


def _label(nodes: list[NodeProto]) -> str:
    return "+".join(node.op_type for node in nodes)


def _result(case: Case, outputs: dict[str, Array], _: object) -> tuple[Array, ...]:
    values, *indices = (array.reshape(case.pooled_shape) for array in outputs.values())
    plane = math.prod(window.size for window in case.windows)
    return values, *(array % plane for array in indices)
