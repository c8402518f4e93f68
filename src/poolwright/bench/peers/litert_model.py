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
    quantization = quant and _table(
        schema.QuantizationParametersT, scale=[quant.scale], zeroPoint=[quant.zero_point]
    )
    tensors = [
        _table(
            schema.TensorT,
            name=name,
            shape=list(extents),
            type=getattr(schema.TensorType, np.dtype(dtype).name.upper()),
            quantization=quantization,
        )
        for name, extents in (("x", shape), ("y", (batch, *counts, channels)))
    ]
    options = _table(
        schema.Pool2DOptionsT,
        padding=getattr(schema.Padding, padding.upper()),
        filterHeight=kernel[0],
        filterWidth=kernel[1],
        strideH=stride[0],
        strideW=stride[1],
    )
    operator = _table(
        schema.OperatorT,
        inputs=[0],
        outputs=[1],
        builtinOptionsType=schema.BuiltinOptions.Pool2DOptions,
        builtinOptions=options,
    )
    code = _OPERATORS[op]
    graph = _table(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[1], operators=[operator])
    model = _table(
        schema.ModelT,
        version=3,
        operatorCodes=[_table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[graph],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
