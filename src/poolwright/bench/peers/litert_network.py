"""A chain of poolwright's operators as a LiteRT model, built without TensorFlow."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from poolwright.bench.peers.litert_model import _table
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec
from poolwright.ops.patches.conv import Conv
from poolwright.ops.pool import Pool

_ACTIVATIONS = {None: "NONE", "relu": "RELU", "relu6": "RELU6", (-1, 1): "RELU_N1_TO_1"}


class _Graph:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.buffers = [schema.BufferT()]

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

    def conv(self, op: Conv, spec: TensorSpec) -> tuple[int, str, Any, list[int]]:
        """The operator's code, the name of its options, those options, and its constants."""
        is_depthwise = op.groups == spec.shape[-1] > 1
        weights = op.weights.transpose(3, 1, 2, 0) if is_depthwise else op.weights
        product = spec.quant and Quant(np.float32(spec.quant.scale) * op.weight_quant.scale)
        constants = [
            self.tensor(weights, op.weight_quant, 3 * is_depthwise),
            self.tensor(op.bias, product),
        ]
        fields = {
            "padding": getattr(schema.Padding, op.padding.upper()),
            "fusedActivationFunction": getattr(
                schema.ActivationFunctionType, _ACTIVATIONS[op.activation]
            ),
            **dict.fromkeys(("strideH", "strideW"), op.stride),
            **dict.fromkeys(("dilationHFactor", "dilationWFactor"), op.dilation),
        }
        if not is_depthwise:
            return schema.BuiltinOperator.CONV_2D, "Conv2DOptions", fields, constants
        fields["depthMultiplier"] = len(op.weights) // op.groups
        return schema.BuiltinOperator.DEPTHWISE_CONV_2D, "DepthwiseConv2DOptions", fields, constants


def network(
    spec: TensorSpec, operators: Sequence[Conv | Pool], threads: int = 1, reference: bool = False
) -> Any:
    """An interpreter, on XNNPACK or its own `reference` kernels, for an NHWC input.

    Padding is "same" or "valid", and any `Pool` is a global average.
    """
    graph, steps = _Graph(), []
    codes: list[Any] = []
    last = graph.tensor(spec, spec.quant)
    for op in operators:
        if isinstance(op, Conv):
            code, name, fields, constants = graph.conv(op, spec)
        else:
            code, name, constants = schema.BuiltinOperator.AVERAGE_POOL_2D, "Pool2DOptions", []
            fields = {"padding": schema.Padding.VALID, "strideH": 1, "strideW": 1}
            fields |= {"filterHeight": spec.shape[1], "filterWidth": spec.shape[2]}
        (spec,) = op.describe(spec).outputs
        inputs, last = [last, *constants], graph.tensor(spec, spec.quant)
        steps.append(
            _table(
                schema.OperatorT,
                opcodeIndex=len(codes),
                inputs=inputs,
                outputs=[last],
                builtinOptionsType=getattr(schema.BuiltinOptions, name),
                builtinOptions=_table(getattr(schema, f"{name}T"), **fields),
            )
        )
        codes.append(_table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code))
    ends = {"inputs": [0], "outputs": [last]}
    whole = _table(schema.SubGraphT, tensors=graph.tensors, operators=steps, **ends)
    model = _table(
        schema.ModelT, version=3, operatorCodes=codes, subgraphs=[whole], buffers=graph.buffers
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()),
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType["BUILTIN_REF" if reference else "AUTO"],
    )
    interpreter.allocate_tensors()
    return interpreter


def output_of(interpreter: Any, x: Any = None) -> Any:
    """For the input `x`, or of the last run."""
    if x is not None:
        interpreter.set_tensor(0, x)
        interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
