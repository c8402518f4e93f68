"""Quantised models of one operator, run by LiteRT and by ONNX Runtime."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import poolwright as pw
from poolwright.bench.peers.litert_model import Chain, pool_model


def _interpret(model, x, delegates):
    resolver = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(1)


def litert_pool(op, x, kernel, stride, padding, quant=None, delegates=False):
    """If it `delegates`, as it does by default, XNNPACK runs what it can."""
    return _interpret(
        pool_model(op, x.shape, x.dtype, kernel, stride, padding, quant), x, delegates
    )


def litert_mean(x, quant, out_quant, delegates):
    return _interpret(mean_model(x.shape, x.dtype, quant, out_quant), x, delegates)


def onnx_runtime(node, x, quant, out_quant, fuses=True):
    """`node` between DequantizeLinear and QuantizeLinear, which by default it `fuses` into one."""
    onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    scales = ", ".join(
        f"float {name}_scale = {{{np.float32(q.scale):.9e}}}, "
        f"{x.dtype} {name}_zero = {{{q.zero_point}}}"
        for name, q in (("x", quant), ("y", out_quant))
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        g ({x.dtype}{list(x.shape)} x) => ({x.dtype}[{",".join("?" * x.ndim)}] y) <{scales}> {{
            real = DequantizeLinear(x, x_scale, x_zero)
            mean = {node}(real)
            y = QuantizeLinear(mean, y_scale, y_zero)
        }}""")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not fuses:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def mean_model(shape, dtype, quant, out_quant):
    """The `model_content` for MEAN over the height and width of an NHWC tensor."""
    chain = Chain(pw.TensorSpec(shape, dtype, "NHWC", quant))
    result = pw.TensorSpec((shape[0], 1, 1, shape[3]), dtype, "NHWC", out_quant)
    inputs = chain.add("MEAN", "ReducerOptions", {"keepDims": True}, result)
    inputs.append(chain.tensor(np.array([1, 2], "<i4"), None))
    return chain.content()
