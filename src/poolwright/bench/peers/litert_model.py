"""LiteRT models of pooling and convolution, built without TensorFlow."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec
from poolwright.ops.patches.conv import Conv
from poolwright.ops.pool import Pool

_POOLS = {"max": "MAX_POOL_2D", "avg": "AVERAGE_POOL_2D", "l2": "L2_POOL_2D"}
_ACTIVATIONS = {None: "NONE", "relu": "RELU", "relu6": "RELU6", (-1, 1): "RELU_N1_TO_1"}


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


class _Chain:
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

    def conv(self, op: Conv) -> None:
        spec, activation = self.spec, _ACTIVATIONS[op.activation]
        fields = {
            "padding": getattr(schema.Padding, op.padding.upper()),
            "fusedActivationFunction": getattr(schema.ActivationFunctionType, activation),
            **dict.fromkeys(("strideH", "strideW"), op.stride),
            **dict.fromkeys(("dilationHFactor", "dilationWFactor"), op.dilation),
        }
        names, weights = ("CONV_2D", "Conv2DOptions"), op.weights
        if is_depthwise := op.groups == spec.shape[-1] > 1:
            names, weights = ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"), weights.swapaxes(0, 3)
            fields["depthMultiplier"] = len(op.weights) // op.groups
        inputs = self.add(*names, fields, op.describe(spec).outputs[0])
        product = spec.quant and Quant(np.float32(spec.quant.scale) * op.weight_quant.scale)
        inputs.append(self.tensor(weights, op.weight_quant, 3 * is_depthwise))
        inputs.append(self.tensor(op.bias, product))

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
    chain = _Chain(TensorSpec(shape, dtype, "NHWC", quant))
    chain.pool(op, kernel, stride, padding)
    return chain.content()


def mean_model(shape: tuple[int, ...], dtype: Any, quant: Quant, out_quant: Quant) -> bytes:
    """The `model_content` for MEAN over the height and width of an NHWC tensor."""
    chain = _Chain(TensorSpec(shape, dtype, "NHWC", quant))
    result = TensorSpec((shape[0], 1, 1, shape[3]), dtype, "NHWC", out_quant)
    inputs = chain.add("MEAN", "ReducerOptions", {"keepDims": True}, result)
    inputs.append(chain.tensor(np.array([1, 2], "<i4"), None))
    return chain.content()


def network(
    spec: TensorSpec, operators: Sequence[Conv | Pool], threads: int = 1, reference: bool = False
) -> Any:
    """An interpreter, on XNNPACK or its own `reference` kernels, for an NHWC input.

    Padding is "same" or "valid", and any `Pool` is a global average.
    """
    chain = _Chain(spec)
    for op in operators:
        if isinstance(op, Conv):
            chain.conv(op)
        else:
            chain.pool("avg", chain.spec.shape[1:3], (1, 1), "valid")
    interpreter = Interpreter(
        model_content=chain.content(),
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
