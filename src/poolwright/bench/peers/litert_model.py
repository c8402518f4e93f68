"""LiteRT models of one pooling operator, built without TensorFlow."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from poolwright.core.quant import Quant

_OPERATORS = {
    "max": schema.BuiltinOperator.MAX_POOL_2D,
    "avg": schema.BuiltinOperator.AVERAGE_POOL_2D,
    "l2": schema.BuiltinOperator.L2_POOL_2D,
}


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


def pool_model(
    op: str,
    shape: tuple[int, ...],
    dtype: Any,
    kernel: tuple[int, int],
    stride: tuple[int, int],
    padding: str = "valid",
    quant: Quant | None = None,
) -> bytes:
    """The `model_content` that takes the "max", "avg" or "l2" of an NHWC tensor.

    LiteRT knows no padding but "valid" and "same", and needs `quant` for integers.
    """
    batch, *sizes, channels = shape
    counts = [
        (size - (1 if padding == "same" else k)) // s + 1
        for size, k, s in zip(sizes, kernel, stride, strict=True)
    ]
    tensors = [_tensor(extents, dtype, quant) for extents in (shape, (batch, *counts, channels))]
    options = _table(
        schema.Pool2DOptionsT,
        padding=getattr(schema.Padding, padding.upper()),
        filterHeight=kernel[0],
        filterWidth=kernel[1],
        strideH=stride[0],
        strideW=stride[1],
    )
    return _model(_OPERATORS[op], schema.BuiltinOptions.Pool2DOptions, options, tensors)


def mean_model(shape: tuple[int, ...], dtype: Any, quant: Quant, out_quant: Quant) -> bytes:
    """The `model_content` for MEAN over the height and width of an NHWC tensor."""
    result = _tensor((shape[0], 1, 1, shape[3]), dtype, out_quant)
    axes = _table(schema.TensorT, shape=[2], type=schema.TensorType.INT32, buffer=1)
    constant = _table(schema.BufferT, data=np.array([1, 2], "<i4").view("uint8"))
    options = schema.BuiltinOptions.ReducerOptions, _table(schema.ReducerOptionsT, keepDims=True)
    tensors = [_tensor(shape, dtype, quant), result, axes]
    return _model(schema.BuiltinOperator.MEAN, *options, tensors, constant)


def _tensor(shape: tuple[int, ...], dtype: Any, quant: Quant | None) -> Any:
    quantization = quant and _table(
        schema.QuantizationParametersT, scale=[quant.scale], zeroPoint=[quant.zero_point]
    )
    type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
    return _table(schema.TensorT, name="", shape=list(shape), type=type, quantization=quantization)


def _model(code: int, options_type: int, options: Any, tensors: list[Any], *buffers: Any) -> bytes:
    """Of one operator. The tensors are the input, the result, and then any constants."""
    operator = _table(
        schema.OperatorT,
        inputs=[0, *range(2, len(tensors))],
        outputs=[1],
        builtinOptionsType=options_type,
        builtinOptions=options,
    )
    graph = _table(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[1], operators=[operator])
    model = _table(
        schema.ModelT,
        version=3,
        operatorCodes=[_table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[graph],
        buffers=[schema.BufferT(), *buffers],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
