"""LiteRT models of pooling, built without TensorFlow."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec
from poolwright.ops.pool import Pool

_POOLS = {"max": "MAX_POOL_2D", "avg": "AVERAGE_POOL_2D", "l2": "L2_POOL_2D"}


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


class Chain:
    """Operators on NHWC tensors, each reading the result of the one before."""

    def __init__(self, spec: TensorSpec) -> None:
        self.tensors: list[Any] = []
        self.steps: list[Any] = []
        self.codes: list[Any] = []
        self.buffers = [schema.BufferT()]
        self.spec, self.last = spec, self.tensor(spec, spec.quant)

    def tensor(self, array: Any, quant: Quant | None, channel_axis: int = 0) -> int:
        """`array` is a constant, or a spec."""
        type = getattr(schema.TensorType, array.dtype.name.upper())
        tensor = _table(schema.TensorT, name="", shape=list(array.shape), type=type)
        if quant is not None:
            scales = np.ravel(quant.scale).astype(np.float32)
            tensor.quantization = _table(
                schema.QuantizationParametersT,
                scale=scales,
                zeroPoint=[quant.zero_point] * len(scales),
                quantizedDimension=channel_axis,
            )
        if isinstance(array, np.ndarray):
            tensor.buffer = len(self.buffers)
            self.buffers.append(_table(schema.BufferT, data=array.ravel().view("uint8")))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add(self, name: str, options: str, fields: dict[str, Any], result: TensorSpec) -> list[int]:
        """Gives the operator's inputs, for the caller to add any constants to."""
        code, inputs = getattr(schema.BuiltinOperator, name), [self.last]
        self.spec, self.last = result, self.tensor(result, result.quant)
        step = _table(
            schema.OperatorT,
            opcodeIndex=len(self.codes),
            inputs=inputs,
            outputs=[self.last],
            builtinOptionsType=getattr(schema.BuiltinOptions, options),
            builtinOptions=_table(getattr(schema, f"{options}T"), **fields),
        )
        self.steps.append(step)
        self.codes.append(
            _table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)
        )
        return inputs

    def pool(self, op: str, kernel: Sequence[int], stride: Sequence[int], padding: str) -> None:
        fields = dict(
            zip(
                ("filterHeight", "filterWidth", "strideH", "strideW"),
                (*kernel, *stride),
                strict=True,
            )
        )
        fields["padding"] = getattr(schema.Padding, padding.upper())
        (result,) = Pool("max", kernel, stride=stride, padding=padding).describe(self.spec).outputs
        self.add(_POOLS[op], "Pool2DOptions", fields, result)

    def content(self) -> bytes:
        ends = {"inputs": [0], "outputs": [self.last]}
        graph = _table(schema.SubGraphT, tensors=self.tensors, operators=self.steps, **ends)
        parts = {"operatorCodes": self.codes, "subgraphs": [graph], "buffers": self.buffers}
        builder = flatbuffers.Builder()
        model = _table(schema.ModelT, version=3, **parts)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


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
    chain = Chain(TensorSpec(shape, dtype, "NHWC", quant))
    chain.pool(op, kernel, stride, padding)
    return chain.content()
